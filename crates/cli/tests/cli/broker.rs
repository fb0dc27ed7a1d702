//! Deliveries through a real broker.

mod health;
mod outages;
mod topology;

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Child;

use hopseal::{Delivery, Event, Trust};
use hopseal_servers::nats::Nats;
use hopseal_tests::{START, Scenario, acme, agent, diamond, trusting, with_broken_signature};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::proxy;
use crate::serving::{Serving, eventually};
use crate::shell::{Run, Shell, in_repository};

/// A shell, with a broker for its commands.
struct Site {
    shell: Shell,
    nats: Nats,
}

/// `hopseal consume` in the background. It is killed when dropped.
struct Consuming(Child);

/// A server, as a probe and Prometheus see it.
struct Watched {
    serving: Serving,
    token: String,
}

impl Site {
    fn new() -> Self {
        Self::with("")
    }

    fn with(configuration: &str) -> Self {
        Self::on(Nats::start_with(configuration).unwrap())
    }

    fn on(nats: Nats) -> Self {
        let site = Self { shell: Shell::new(), nats };
        site.trust("trust.json", &trusting(&["a", "b", "c", "d"]));
        site
    }

    fn trust(&self, name: &str, trust: &Trust) {
        let agents = Vec::from_iter(trust.agents().iter().map(|agent| agent.to_json()));
        self.shell.write(name, format!(r#"{{"agents": [{}]}}"#, agents.join(",")));
    }

    #[track_caller]
    fn expect(&self, code: i32, arguments: &str) -> Run {
        self.shell.expect(code, &format!("{arguments} --nats {}", self.nats.url()))
    }

    fn publish<'a>(&self, deliveries: impl IntoIterator<Item = &'a Delivery>) {
        self.shell.write_lines("in.jsonl", deliveries);
        self.expect(0, "publish in.jsonl");
    }

    fn send(&self, subject: impl AsRef<[u8]>, headers: &str, body: impl AsRef<[u8]>) {
        let answer = self.nats.request(subject, headers, body).unwrap();
        assert!(!answer.contains("error") && !answer.contains("duplicate"), "{answer}");
    }

    fn api(&self, subject: &str, request: Value) -> Value {
        let answer = self.nats.request(format!("$JS.API.{subject}"), "", request.to_string()).unwrap();
        assert!(!answer.contains("\"error\""), "{answer}");
        serde_json::from_str(&answer).unwrap()
    }

    fn backlog(&self) -> u64 {
        let consumer = self.api("CONSUMER.INFO.HOPSEAL.hopseal", json!({}));
        consumer["num_pending"].as_u64().unwrap() + consumer["num_ack_pending"].as_u64().unwrap()
    }

    #[track_caller]
    fn drain(&self, code: i32, arguments: &str) -> Vec<Value> {
        self.expect(code, &format!("consume --drain --json --nats-ack-wait 1s --trust trust.json {arguments}")).json()
    }

    fn consume(&self, output: &str) -> Consuming {
        let arguments = format!("consume --json --nats-ack-wait 1s --trust trust.json --nats {}", self.nats.url());
        Consuming(
            self.shell.command(&arguments).stdout(File::create(self.shell.path(output)).unwrap()).spawn().unwrap(),
        )
    }

    /// Runs `serve --nats`, with its log in the file `log`.
    fn serve(&self, arguments: &str) -> Watched {
        let token = self.shell.token("--role read --tenant *");
        let serve = format!("serve --listen 127.0.0.1:0 --trust trust.json --nats {} {arguments}", self.nats.url());
        let log = File::create(self.shell.path("log")).unwrap();
        Watched { serving: Serving::start(self.shell.command(&serve).stderr(log)), token }
    }

    fn signal_broker(&self, signal: Signal) {
        let pid = Pid::from_raw(self.nats.pid().unwrap().try_into().unwrap()).unwrap();
        kill_process(pid, signal).unwrap();
    }

    /// The whole lines so far.
    fn output(&self, name: &str) -> Vec<Value> {
        self.shell.read(name).lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    fn records(&self) -> u64 {
        self.shell.expect(0, "verify --json").json()[0]["records"].as_u64().unwrap()
    }
}

impl Watched {
    const ACCEPTED: &str = r#"receipts_total{verdict="accept",reason=""}"#;
    const CONNECTED: &str = r#"broker_connected{stream="HOPSEAL"}"#;

    fn get(&self, path: &str) -> (u16, String) {
        let request = self.serving.client(&self.token).request(reqwest::Method::GET, &[path]);
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let response = request.send().await.unwrap();
            (response.status().as_u16(), response.text().await.unwrap())
        })
    }

    #[track_caller]
    fn metric(&self, series: &str) -> u64 {
        let (_, metrics) = self.get("metrics");
        let value = metrics.lines().find_map(|line| line.strip_prefix(&format!("hopseal_{series} ")));
        value.unwrap_or_else(|| panic!("{series} isn't in {metrics}")).parse().unwrap()
    }

    #[track_caller]
    fn wait_for(&self, series: &str, value: u64) {
        eventually(|| (self.metric(series) == value).then_some(()));
    }
}

impl Consuming {
    fn stop(mut self) -> Option<i32> {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        eventually(|| self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Consuming {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn fates(decisions: &[Value]) -> Vec<&str> {
    decisions.iter().map(|decision| decision["reason"].as_str().unwrap_or("accept")).collect()
}

fn diamonds(count: usize) -> Vec<Delivery> {
    (0..count).flat_map(|number| diamond(&acme(), &number.to_string())).collect()
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_hop_redelivered_on_its_siblings_subject_is_a_replay() {
    let (site, [root, from_b, from_c, from_d]) = (Site::new(), diamond(&acme(), "incident"));
    site.publish([&root, &from_b]);
    site.send("hopseal.main.c", "", from_b.hop().to_string());
    // Its line says main/b, and has no say.
    site.send("hopseal.main.c", "", from_b.to_string());
    site.publish([&from_c, &from_d, &from_b]);

    let decisions = site.drain(1, "");
    assert_eq!(fates(&decisions), ["accept", "accept", "replay", "replay", "accept", "accept", "duplicate"]);
    assert_eq!((&decisions[2]["branch"], &decisions[2]["line"]), (&json!("main/c"), &json!(3)));
    assert_eq!(site.shell.expect(0, "show --json").json()[0]["status"], "confirmed");
    assert!(site.drain(0, "").is_empty());
    assert_eq!(site.api("STREAM.INFO.HOPSEAL", json!({}))["state"]["messages"], 0);
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_malformed_messages_are_recorded_and_block_nothing() {
    let (site, [root, from_b, from_c, from_d]) = (Site::new(), diamond(&acme(), "malformed"));
    site.drain(0, "");
    let (before, hop) = (site.records(), from_b.hop().to_string());
    let huge = vec![b'a'; 1_000_000];
    let bad: [(&str, &[u8]); 7] = [
        ("hopseal.other", hop.as_bytes()),
        ("hopseal.main/b", hop.as_bytes()),
        ("hopseal.long.00", hop.as_bytes()),
        ("hopseal.main.b", b""),
        ("hopseal.main.b", b"\xff\xfe"),
        ("hopseal.main.b", b"{\"hop\": 7}"),
        ("hopseal.main.b", &huge),
    ];
    // The second round appends nothing.
    for _ in 0..2 {
        bad.iter().for_each(|(subject, body)| site.send(subject, "", body));
        site.publish([&with_broken_signature(&root)]);
        let decisions = site.drain(1, "");
        assert_eq!(fates(&decisions), [&["malformed"; 7][..], &["bad_signature"]].concat());
        assert!(decisions[0]["explanation"].as_str().unwrap().contains("the subject names no branch"));
        assert_eq!((site.records() - before, site.backlog()), (8, 0));
    }

    site.send("hopseal.main", "", format!("\u{feff}{}\r\n", root.hop()));
    site.send("hopseal.main.b", "Traceparent: x\r\n", format!("{hop}\n"));
    site.publish([&from_c, &from_d]);
    assert_eq!(fates(&site.drain(0, "")), ["accept"; 4]);
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_messages_that_the_client_cannot_parse_block_nothing() {
    let (site, [root, from_b, from_c, from_d]) = (Site::new(), diamond(&acme(), "unparsed"));
    site.publish([&root]);
    site.send("hopseal.main.b", "no colon\r\n", from_b.hop().to_string());
    site.send("hopseal.main.c", "a name: with a space\r\n", from_c.hop().to_string());
    site.send("hopseal.main.\u{2003}x", "", "x");
    // Later servers refuse this one themselves.
    let is_stored = site.nats.request(b"hopseal.main.\xff", "", "x").is_ok_and(|answer| !answer.contains("error"));
    site.publish([&from_d]);

    let decisions = site.drain(1, "");
    let count = |fate| fates(&decisions).iter().filter(|found| **found == fate).count();
    assert_eq!((count("accept"), count("malformed"), site.backlog()), (4, 1 + usize::from(is_stored), 0));
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_the_longest_branch_fits_under_the_longest_prefix() {
    let (site, a, name) = (Site::new(), agent("a"), "n".repeat(64));
    let mut hops = vec![a.start(&acme(), Event::new("call")).open(&name, [a.id()]).sign(START).unwrap()];
    for depth in 2..=64 {
        let hop = a.enter(&hops[depth - 2], &name, Event::new("call"));
        hops.push(if depth < 64 { hop.open(&name, [a.id()]) } else { hop }.sign(START).unwrap());
    }
    assert!(hops[63].branch().as_str().len() > 4096);
    site.shell.write_lines("in.jsonl", &hops);
    let prefix = format!("--nats-prefix {}", vec!["p".repeat(63); 4].join("."));
    site.expect(0, &format!("publish in.jsonl {prefix}"));
    assert_eq!(fates(&site.drain(0, &prefix)), ["accept"; 64]);
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_kills_of_the_consumer_and_the_broker_lose_nothing_and_accept_nothing_twice() {
    let (mut site, hops) = (Site::new(), diamonds(1500));
    site.publish(&hops[..4000]);
    let consuming = site.consume("first");
    eventually(|| site.output("first").pop());
    drop(consuming);

    let consuming = site.consume("second");
    site.publish(&hops[4000..5000]);
    eventually(|| site.output("second").pop());
    site.nats.restart().unwrap();
    site.publish(&hops[5000..]);
    eventually(|| (site.backlog() == 0).then_some(()));
    let shown = site.shell.expect(0, "show --all --json").json();
    assert_eq!(consuming.stop(), Some(0));

    let placed = shown.iter().flat_map(|trail| trail["branches"].as_array().unwrap());
    let mut placed = Vec::from_iter(placed.flat_map(|branch| branch["hops"].as_array().unwrap()).map(Value::to_string));
    placed.sort();
    assert_eq!(placed, Vec::from_iter(BTreeSet::from_iter(hops.iter().map(|hop| format!("\"{}\"", hop.hop().hash())))));
    let decisions = [site.output("first"), site.output("second")].concat();
    let accepted = Vec::from_iter(decisions.iter().filter(|one| one["verdict"] == "accept" && one["reason"].is_null()));
    assert_eq!(BTreeSet::from_iter(accepted.iter().map(|one| one["hash"].to_string())).len(), accepted.len());
    site.records();
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_what_may_be_genuine_outlasts_the_quota_and_blocks_nothing() {
    let (site, [root, from_b, from_c, from_d]) = (Site::new(), diamond(&acme(), "quota"));
    site.trust("trust.json", &trusting(&["a", "c", "d"]));
    site.publish([&root, &from_b, &with_broken_signature(&from_c), &from_c]);
    assert_eq!(fates(&site.drain(1, "--quota 0")), ["accept", "quota_exceeded", "accept"]);
    assert_eq!(site.backlog(), 1);
    assert!(site.drain(3, "--quota 0").is_empty());

    site.trust("trust.json", &trusting(&["a", "b", "c", "d"]));
    site.publish([&from_d]);
    assert_eq!(fates(&site.drain(0, "--quota 0")), ["missing_predecessor", "accept", "accept"]);
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_consumer_can_be_confined_and_run_beside_a_server() {
    let site = Site::new();
    let _serving = site.shell.serve("--trust trust.json");
    site.publish([&diamond(&acme(), "ours")[0], &diamond(&"other".parse().unwrap(), "theirs")[0]]);
    assert_eq!(fates(&site.drain(1, "--nats-tenant acme")), ["accept", "forbidden_tenant"]);
    assert_eq!(site.shell.expect(0, "show --all --json").json().len(), 1);
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_token_for_too_few_tenants_takes_nothing_from_the_broker() {
    let site = Site::new();
    let server = site.shell.serve("--trust trust.json");
    site.publish([&diamond(&acme(), "ours")[0]]);
    let consume = format!("consume --drain --json --server {} --token-file token", server.url);
    for rights in ["--role submit --tenant other", "--role read --tenant *"] {
        site.shell.write("token", site.shell.token(rights));
        assert!(site.expect(4, &consume).stderr.contains("--nats-tenant"));
    }
    site.shell.write("token", site.shell.token("--role submit --tenant acme"));
    assert_eq!(fates(&site.expect(0, &format!("{consume} --nats-tenant acme")).json()), ["accept"]);
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_settings_that_could_lose_hops_are_refused() {
    let site = Site::new();
    site.shell.write_lines("in.jsonl", diamonds(1));
    let with = |mut base: Value, more: Value| {
        base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        base
    };
    let stream = json!({"name": "HOPSEAL", "subjects": ["hopseal.>", "else.>"]});
    for (setting, cause) in [
        (json!({"storage": "memory"}), "in memory"),
        (json!({"max_age": 3_600_000_000_000_u64}), "max_age"),
        (json!({"max_msgs": 10}), "discard"),
        (json!({"max_msgs_per_subject": 1}), "max_msgs_per_subject"),
        (json!({"subjects": ["hopseal.*"]}), "every subject"),
    ] {
        site.api("STREAM.CREATE.HOPSEAL", with(stream.clone(), setting));
        for command in ["publish in.jsonl", "consume --trust trust.json"] {
            assert!(site.expect(2, command).stderr.contains(cause), "{command}: {cause}");
        }
        site.nats.request("$JS.API.STREAM.DELETE.HOPSEAL", "", "").unwrap();
    }

    site.api("STREAM.CREATE.HOPSEAL", with(stream, json!({"max_msgs": 5, "discard": "new"})));
    let make = |name: &str, setting| {
        let config = with(json!({"durable_name": name, "ack_policy": "explicit"}), setting);
        site.api(
            &format!("CONSUMER.DURABLE.CREATE.HOPSEAL.{name}"),
            json!({"stream_name": "HOPSEAL", "config": config}),
        );
    };
    for (name, value) in [
        ("ack_policy", json!("all")),
        ("deliver_policy", json!("new")),
        ("max_deliver", json!(5)),
        ("headers_only", json!(true)),
        ("inactive_threshold", json!(3_600_000_000_000_u64)),
        ("filter_subject", json!("hopseal.main")),
        ("deliver_subject", json!("pushed")),
    ] {
        make(name, json!({name: value}));
        let refusal = site.expect(2, &format!("consume --trust trust.json --nats-consumer {name}")).stderr;
        assert!(refusal.contains(&format!("({name})")), "{refusal}");
    }
    assert!(!site.shell.path("hopseal-data").exists());

    // An operator's own stream and consumer, with small limits and other subjects, serve well.
    site.send("else.where", "", "not ours");
    site.expect(0, "publish in.jsonl");
    assert!(site.expect(2, "publish in.jsonl").stderr.contains("maximum messages"));
    make("small", json!({"filter_subject": "hopseal.>", "max_batch": 3, "max_ack_pending": 2}));
    assert_eq!(fates(&site.drain(0, "--nats-consumer small")), ["accept"; 4]);
    assert_eq!(fates(&site.drain(0, "")), ["duplicate"; 4]);
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_secrets_come_from_files_and_are_never_shown() {
    for (configuration, login) in [
        ("authorization { token: s3cret }", "--nats-token-file"),
        ("authorization { user: signer, password: s3cret }", "--nats-user signer --nats-password-file"),
    ] {
        let site = Site::with(configuration);
        site.shell.write_lines("in.jsonl", diamonds(1));
        site.shell.write("right", "\u{feff}s3cret\r\n");
        site.shell.write("wrong", "s3cret-not");
        site.expect(0, &format!("publish in.jsonl {login} right"));
        let url = site.nats.url();
        for (arguments, cause) in [
            (format!("--nats {url} {login} wrong"), "authorization violation"),
            (format!("--nats {url} --nats-creds wrong"), "JWT and seed"),
            (format!("--nats {}", url.replace("//", "//signer:s3cret@")), "give that in a file"),
            (format!("--nats {} {login} right", url.replace("nats:", "tls:")), "TLS"),
        ] {
            let mut command = site.shell.command(&format!("publish in.jsonl {arguments}"));
            let run = Run::of(command.env("HOPSEAL_LOG", "trace"));
            assert!(run.code == 2 && run.stderr.contains(cause) && !run.stderr.contains("s3cret"), "{run:?}");
        }
    }
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_publish_names_the_lines_that_it_leaves_out() {
    let (site, [root, from_b, ..]) = (Site::new(), diamond(&acme(), "lines"));
    site.shell.write("in.jsonl", format!("\u{feff}{root}\r\n\r\nnonsense\r\n{}", from_b.hop()));
    let run = site.expect(1, "publish in.jsonl");
    assert_eq!(run.stdout, "2 deliveries published, 1 left out\n");
    assert!(run.stderr.starts_with("in.jsonl:3: left out"), "{run:?}");
    assert_eq!(fates(&site.drain(0, "")), ["accept"; 2]);
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_sidecar_keeps_its_backlog_until_the_broker_has_it() {
    let mut site = Site::new();
    site.shell.save("s.pub", "keygen --kid s-1 --out s.key");
    site.shell.expect(0, "trust add --trust trust.json --agent https://s.example --tenant default --key s.pub");
    let settings = format!("agent = 'https://s.example'\nkey = 's.key'\nnats = {{ url = '{}' }}", site.nats.url());
    site.shell.write("sidecar.toml", settings);
    let proxy = "proxy --config sidecar.toml --data spool --trust trust.json --listen 127.0.0.1:0 --upstream";
    let proxy = format!("{proxy} {}", proxy::agent());
    let shell = &site.shell;
    let backlog = || shell.run("coverage --data spool --json").json()[0]["spool_backlog"].as_u64().unwrap();
    let check = || shell.run(&format!("{proxy} --check --json")).json().pop().unwrap()["outcome"].clone();
    assert_eq!(check(), "ok");

    site.nats.kill();
    assert_eq!(check(), "fault");
    let sidecar = Serving::start(&mut shell.command(&proxy));
    proxy::call(&sidecar, "POST /message:send");
    drop(sidecar);
    let sidecar = Serving::start(&mut shell.command(&proxy));
    proxy::call(&sidecar, "GET /tasks/t-1");
    assert!(backlog() >= 3);

    site.nats.restart().unwrap();
    eventually(|| (backlog() == 0).then_some(()));
    assert_eq!(sidecar.stop(Signal::TERM), Some(0));
    site.drain(0, "");
    let task = shell.expect(0, "task t-1 --json").json().remove(0);
    assert_eq!(task["states"], json!(["TASK_STATE_WORKING", "TASK_STATE_COMPLETED"]));
    let shape = |data| Scenario::shape(&shell.expect(0, &format!("show --all --json --data {data}")).json());
    assert_eq!(shape("hopseal-data"), shape("spool"));
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_the_rights_that_the_manual_lists_are_enough() {
    let manual = std::fs::read_to_string(in_repository("docs/jetstream.md")).unwrap();
    let rights = |who: &str| {
        let row = manual.lines().find_map(|line| line.strip_prefix(&format!("| {who} | "))).unwrap();
        Vec::from_iter(row.split('|').next().unwrap().split('`').skip(1).step_by(2))
    };
    let user = |name: &str, rights: Vec<&str>| {
        format!("{{user: {name}, password: pw, permissions: {{publish: {rights:?}, subscribe: '_INBOX.>'}}}}")
    };
    let signer = user("signer", [rights("any signer"), rights("`publish`, a sidecar, `Publisher`")].concat());
    let consumer = user("consumer", [rights("a consumer"), rights("whoever comes first")].concat());
    let site = Site::with(&format!("authorization {{ users: [{signer}, {consumer}] }}"));
    site.shell.write("password", "pw");
    site.shell.write_lines("in.jsonl", diamonds(1));
    let drain = || site.drain(0, "--nats-password-file password --nats-user consumer");
    drain();
    site.expect(0, "publish in.jsonl --nats-password-file password --nats-user signer");
    assert_eq!(fates(&drain()), ["accept"; 4]);
}
