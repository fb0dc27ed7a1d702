//! Importing, replaying, searching, proving and forgetting.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use hopseal::a2a::TaskState;
use hopseal::{Event, Hop};
use hopseal_tests::{START, acme, agent, shared_folder, trusting};
use serde_json::{Value, json};

use crate::shell::{Run, Shell};

const PERSON: &str = "zoe@example.com";
/// Basic credentials for [`PERSON`], and for `max`.
const LOGINS: [&str; 2] = ["Basic em9lQGV4YW1wbGUuY29tOmh1bnRlcjI=", "Basic bWF4Omh1bnRlcjM="];

fn data(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../a2a/tests/data").join(path)
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn each(run: &Run, pointer: &str) -> Value {
    run.json().iter().map(|line| line.pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn task(id: &str, state: &str) -> Value {
    let artifacts = json!([{"artifactId": "a", "name": "receipt", "parts": [{"text": "paid 10"}]}]);
    json!({"id": id, "contextId": "c-1", "status": {"state": state}, "artifacts": artifacts})
}

fn entry(second: u32, login: &str, path: &str, status: u16, reply: &Value) -> Value {
    let body = json!({"message": {"messageId": "m", "parts": [{"text": format!("pay invoice {second}")}]}});
    json!({
        "startedDateTime": format!("2027-01-01T00:00:{second:02}Z"), "time": 5,
        "request": {
            "method": if path.contains("message") { "POST" } else { "GET" },
            "url": format!("https://billing.example{path}"),
            "headers": [{"name": "authorization", "value": login}],
            "postData": path.contains("message").then(|| json!({"text": body.to_string()})),
        },
        "response": {"status": status, "content": {"text": reply.to_string()}},
    })
}

/// Two people's tasks, of which the first leaves its terminal state; three failed logins; and a page.
fn imported() -> Shell {
    let mut entries = vec![
        entry(1, LOGINS[0], "/message:send", 200, &task("t-1", "TASK_STATE_COMPLETED")),
        entry(2, LOGINS[1], "/message:send", 200, &task("for zoe@example.com", "TASK_STATE_WORKING")),
        entry(3, LOGINS[0], "/tasks/t-1", 200, &task("t-1", "TASK_STATE_WORKING")),
        entry(4, LOGINS[0], "/index.html", 200, &json!("<html>")),
    ];
    entries.extend((5..8).map(|second| entry(second, "Bearer expired", "/message:send", 401, &json!({}))));
    let shell = Shell::new();
    shell.write("day.har", json!({"log": {"entries": entries}}).to_string());
    shell.expect(0, "import --tenant acme day.har");
    shell
}

fn records(shell: &Shell) -> Value {
    each(&shell.expect(0, "verify --json"), "/records")
}

/// A tenant's export, followed by the decoded payload of every hop in it.
fn exported(shell: &Shell, tenant: &str) -> String {
    shell.expect(0, &format!("export --tenant {tenant} --out bundle.jsonl --force"));
    let bundle = shell.read("bundle.jsonl");
    let hops: Vec<Hop> = bundle.split('"').filter_map(|text| text.parse().ok()).collect();
    assert!(!hops.is_empty());
    hops.iter().fold(bundle.clone(), |text, hop| text + &String::from_utf8_lossy(hop.parts()[1]))
}

fn check_recordings(folder: &Path) -> usize {
    let shell = Shell::new();
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let captures: Vec<_> = paths.filter(|path| path.extension().unwrap() == "har").collect();
    let import = |arguments| Run::of(shell.command(arguments).args(&captures).env("HOPSEAL_LOG", "trace"));
    let first = import("import");
    assert_eq!(first.code, 0, "{first:?}");
    let before = records(&shell);
    assert_eq!(each(&import("import --json"), "/recorded"), json!(vec![0; captures.len()]));
    assert_eq!(each(&import("import --json --again"), "/recorded"), json!(vec![0; captures.len()]));
    assert_eq!(records(&shell), before);

    let everything = [first.stdout, first.stderr, exported(&shell, "default")].concat();
    for capture in &captures {
        let expected = read_json(&capture.with_extension("expected.json"));
        for secret in expected["mustNotLeak"].as_array().unwrap() {
            assert!(!everything.contains(secret.as_str().unwrap()), "{secret}");
        }
        for task in expected["tasks"].as_array().unwrap() {
            let names = ["visibleStates", "setBySdk"].into_iter().flat_map(|key| task[key].as_array().unwrap());
            let mut states: Vec<TaskState> = names.map(|name| name.as_str().unwrap().parse().unwrap()).collect();
            states.dedup();
            let [shown] = shell
                .expect(0, &format!("task {} --json", task["taskId"].as_str().unwrap()))
                .json()
                .try_into()
                .unwrap();
            assert_eq!((&shown["states"], &shown["defects"]), (&json!(states), &json!([])), "{capture:?}");
            assert_eq!((&shown["tenant"], &shown["imported"]), (&json!("default"), &json!(true)));
        }
    }
    captures.len()
}

#[test]
fn recordings_are_rebuilt_from_the_log_leak_nothing_and_are_imported_once() {
    assert_eq!(check_recordings(&data("traffic")), 6);
}

#[test]
#[ignore = "needs HOPSEAL_SHARED"]
fn shared_recordings_are_rebuilt_from_the_log_leak_nothing_and_are_imported_once() {
    assert!(check_recordings(&shared_folder().join("a2a/traffic")) > 80);
}

#[test]
fn what_people_see() {
    let shell = imported();
    let commands =
        ["import --tenant acme --again day.har", "task t-1", "find --type security", "findings --auth-failures 3/1m"];
    let text = commands.map(|command| format!("$ hopseal {command}\n{}", shell.run(command).stdout)).join("\n");
    let filters = vec![("[0-9a-f]{32}", "<key>"), ("[0-9a-f]{16}", "<instance>"), ("[0-9a-f]{12}", "<trail>")];
    insta::with_settings!({filters => filters}, { insta::assert_snapshot!(text) });
}

#[test]
fn a_task_is_linked_to_those_that_refer_to_it_with_no_trace_in_common() {
    let shell = Shell::new();
    let name = "traffic/js-to-py1_js_py1_js-rest-diamond";
    shell.write("d.har", std::fs::read_to_string(data(&format!("{name}.har"))).unwrap().replace("traceparent", "x"));
    shell.expect(0, "import d.har");
    let tasks = &read_json(&data(&format!("{name}.expected.json")))["tasks"];
    let shown = shell.expect(0, &format!("task {} --json", tasks[1]["taskId"].as_str().unwrap())).json();
    let links = shown[0]["links"].as_array().unwrap().iter().map(|link| json!([link["relation"], link["task_id"]]));
    assert_eq!(links.collect::<Value>(), json!([["before", tasks[0]["taskId"]], ["after", tasks[4]["taskId"]]]));
}

#[test]
fn a_reported_task_that_differs_exits_1() {
    let shell = imported();
    shell.write("same.json", json!({"result": task("t-1", "completed")}).to_string());
    shell.write("other.json", task("t-1", "failed").to_string().replace("paid 10", "paid 99"));
    shell.expect(0, "task t-1 --compare same.json");
    let differences = &shell.expect(1, "task t-1 --compare other.json --json").json()[0]["differences"];
    assert_eq!((&differences[0]["about"], &differences[1]["about"]), (&json!("state"), &json!("artifact a")));
    shell.expect(2, "task t-1 --compare trust.json");
    shell.expect(2, "task t-2");

    shell.expect(0, "forget --tenant acme --digests");
    shell.expect(0, "task t-1 --compare same.json");
}

#[test]
fn find_takes_clear_names_and_covers_reconciled_hops() {
    let shell = imported();
    let trace = "0af7651916cd43dd8448eb211c80319c";
    let event = Event::new("transition").with("task_id", "r-1").with("to", "canceled").with("principal", PERSON);
    let event = event.with("traceparent", format!("00-{trace}-b7ad6b7169203331-01"));
    shell.write_lines("hops.jsonl", [agent("a").start(&acme(), event).sign(START).unwrap()]);
    shell.write("trust.json", json!({"agents": trusting(&["a"]).agents()}).to_string());
    shell.expect(0, "reconcile --trust trust.json hops.jsonl");

    let find =
        |arguments: &str| each(&shell.expect(0, &format!("find --json --type transition {arguments}")), "/task_id");
    assert_eq!(find(&format!("--principal {PERSON}")), json!(["t-1", "r-1"]));
    for arguments in
        [&format!("--trace {trace}"), "--state TASK_STATE_CANCELED", "--agent https://a.example", "--task r-1"]
    {
        assert_eq!(find(arguments), json!(["r-1"]), "{arguments}");
    }
    assert_eq!(find("--context c-1 --since 2027-01-01T00:00:01Z --until 2027-01-01T00:00:02Z"), json!(["t-1"]));
    assert_eq!(find("--agent https://billing.example --limit 1"), json!(["t-1"]));
    for arguments in ["--tenant globex", "--task r-1 --state working", "--stored-until 2020-01-01"] {
        assert_eq!(find(arguments), json!([]), "{arguments}");
    }
    assert_eq!(each(&shell.expect(0, "task r-1 --json"), "/signed_by_agent"), json!([true]));
    let hidden = Run::of(shell.command("task --json").arg("for zoe@example.com"));
    assert_eq!(each(&hidden, "/states"), json!([["TASK_STATE_WORKING"]]));

    // The new trust file doesn't list the instance, whose imports must stand all the same.
    assert_eq!(each(&shell.expect(0, "task t-1 --json"), "/provenance"), json!(["confirmed"]));
    shell.expect(0, "import --tenant globex day.har");
    assert_eq!(each(&shell.expect(0, "task t-1 --json"), "/tenant"), json!(["acme", "globex"]));
}

#[test]
fn a_body_is_proved_with_the_log_and_then_without_it() {
    let shell = imported();
    shell.write("body.txt", "pay invoice 1");
    shell.write("other.txt", "pay invoice 9");
    let [found] = shell.expect(0, "digest body.txt --task t-1 --json").json().try_into().unwrap();
    assert_eq!((&found["member"], &found["whole"]), (&json!("input_digest"), &json!(true)));
    shell.expect(1, "digest other.txt");

    shell.expect(0, "forget --tenant acme --digests");
    shell.expect(1, "digest body.txt");
    let proof = format!("--data none --check {} --opening {}", found["digest"], found["opening"]).replace('"', "");
    shell.expect(0, &format!("digest body.txt {proof}"));
    shell.expect(1, &format!("digest other.txt {proof}"));
}

#[test]
fn a_forgotten_principal_cannot_be_found_and_the_log_still_verifies() {
    let shell = imported();
    let found = |name: &str| shell.expect(0, &format!("find --json --principal {name}")).json();
    let pseudonym = found(PERSON)[0]["principal"].as_str().unwrap().to_owned();
    let forget = format!("forget --tenant acme --principal {PERSON}");
    shell.expect(0, "retention hold --tenant acme --name matter");
    assert!(shell.expect(2, &forget).stderr.contains("legal hold"));
    assert!(!found(PERSON).is_empty());

    let mentions = exported(&shell, "acme").matches(&pseudonym).count();
    shell.expect(0, &format!("{forget} --despite-holds"));
    shell.expect(1, &forget);
    shell.expect(0, "import --tenant acme day.har");
    assert!(found(PERSON).is_empty() && !found("max").is_empty() && !found(&pseudonym).is_empty());
    shell.expect(0, "verify");
    let after = exported(&shell, "acme");
    assert!(after.contains("erasure") && !after.contains("zoe"));
    assert_eq!(after.matches(&pseudonym).count(), mentions);
}

#[test]
fn a_broken_capture_records_nothing_and_the_others_are_imported() {
    let shell = imported();
    let whole = shell.read("day.har");
    shell.write("cut.har", &whole[..whole.len() - 9]);
    assert!(shell.expect(2, "import --data new cut.har").stderr.contains("cut short"));
    assert!(!shell.path("new").exists());
    let piped = Run::of(
        shell.command("import --data new cut.har - --json").stdin(std::fs::File::open(shell.path("day.har")).unwrap()),
    );
    assert_eq!((piped.code, each(&piped, "/skipped/unrelated/count")), (2, json!([1])));
}

#[test]
fn a_capture_in_utf16_is_the_same_capture() {
    let shell = imported();
    let text = format!("\u{feff}{}", shell.read("day.har"));
    shell.write("wide.har", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert!(shell.expect(0, "import --tenant acme wide.har").stdout.contains("imported already"));
}

#[test]
fn importing_and_forgetting_work_while_a_server_holds_the_folder() {
    let shell = imported();
    let _server = shell.serve("");
    shell.expect(0, "import --tenant globex day.har");
    let find = format!("find --tenant globex --principal {PERSON} --json");
    assert!(!shell.expect(0, &find).json().is_empty());
    shell.expect(0, &format!("forget --tenant globex --principal {PERSON}"));
    assert!(shell.expect(0, &find).json().is_empty());
    shell.expect(0, "verify");
}

fn check_cards(folder: &Path) {
    let shell = Shell::new();
    for (name, expected) in read_json(&folder.join("expected.json")).as_object().unwrap() {
        let run =
            Run::of(shell.command("card verify --json --jwks").arg(folder.join("jwks.json")).arg(folder.join(name)));
        let [shown] = run.json().try_into().unwrap();
        if ["valid", "altered-uncovered"].contains(&expected["verdict"].as_str().unwrap()) {
            let signed: Value = serde_json::from_str(expected["signedPayload"].as_str().unwrap()).unwrap();
            assert_eq!((run.code, &shown["verified"], &shown["card"]), (0, &json!(true), &signed), "{name}");
            assert_eq!(shown["uncovered"].as_array().unwrap().len(), expected["uncovered"].as_array().unwrap().len());
        } else {
            assert_eq!((run.code, &shown["reason"], &shown["card"]), (1, &expected["verdict"], &Value::Null), "{name}");
        }
    }
}

#[test]
fn cards_exit_1_with_their_reason_unless_they_verify() {
    check_cards(&data("cards"));
}

#[test]
#[ignore = "needs HOPSEAL_SHARED"]
fn shared_cards_exit_1_with_their_reason_unless_they_verify() {
    check_cards(&shared_folder().join("a2a/cards"));
}

fn sign_card(shell: &Shell, algorithm: &str, more: &str) {
    shell.write("card.json", std::fs::read(data("cards/bad-signatures-removed.json")).unwrap());
    shell.expect(0, &format!("keygen --kid k-1 --alg {algorithm} --out k.key"));
    let signed = shell.expect(0, &format!("card sign card.json --key k.key --jwks-out keys.json {more}"));
    shell.write("signed.json", signed.stdout);
}

#[test]
fn a_card_that_we_signed_verifies_also_in_a_capture() {
    for algorithm in ["ed25519", "es256"] {
        let shell = Shell::new();
        sign_card(&shell, algorithm, "");
        shell.expect(0, "card verify signed.json --jwks keys.json");
        let served =
            |second, name| entry(second, "", "/.well-known/agent-card.json", 200, &read_json(&shell.path(name)));
        shell.write(
            "c.har",
            json!({"log": {"entries": [served(1, "signed.json"), served(2, "card.json")]}}).to_string(),
        );
        shell.expect(0, "import c.har --jwks keys.json --agent https://billing.example=billing");
        let cards = shell.expect(0, "find --type card --agent billing --json");
        assert_eq!(
            (each(&cards, "/event/outcome"), each(&cards, "/event/kid")),
            (json!(["valid", "unsigned"]), json!(["k-1", null]))
        );
        assert_eq!(each(&shell.expect(1, "findings --json"), "/kind"), json!(["card_unsigned_after_signed"]));
    }
}

#[test]
fn a_jku_is_fetched_only_from_a_listed_origin() {
    let (shell, server) = (Shell::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let origin = format!("http://{}", server.local_addr().unwrap());
    sign_card(&shell, "es256", &format!("--jku {origin}/keys.json"));
    shell.write("none.json", r#"{"keys": []}"#);
    shell.expect(1, "card verify signed.json --jwks none.json");
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());

    server.set_nonblocking(false).unwrap();
    let keys = shell.read("keys.json");
    std::thread::spawn(move || {
        let (mut socket, _) = server.accept().unwrap();
        BufReader::new(&socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).for_each(drop);
        write!(socket, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{keys}", keys.len()).unwrap();
    });
    let run = Run::of(shell.command(&format!("card verify signed.json --jku-origin {origin}")).env("NO_PROXY", "*"));
    assert_eq!(run.code, 0, "{run:?}");
}
