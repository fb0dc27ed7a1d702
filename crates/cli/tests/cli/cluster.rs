//! Several servers on one real database, fed over HTTP and by a real broker.

mod outages;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use hopseal::Tenant;
use hopseal_client::Client;
use hopseal_servers::nats::Nats;
use hopseal_servers::postgres::{Postgres, psql};
use hopseal_tests::{acme, diamond, troubled_lines, trusting};
use reqwest::Method;
use reqwest::header::{COOKIE, SET_COOKIE};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::serving::{Serving, eventually};
use crate::shell::Shell;

const TENANTS: [&str; 5] = ["acme", "bolt", "cord", "dune", "echo"];
const LINES_A_REQUEST: usize = 25;

/// A database, with the folders `one`, `two` and `desk` on it.
struct Site {
    shell: Shell,
    postgres: Postgres,
    token: String,
}

/// What clients were told.
#[derive(Default)]
struct Told {
    accepted: Vec<Value>,
    checkpoints: BTreeSet<String>,
}

impl Site {
    fn new() -> Self {
        let (shell, postgres) = (Shell::new(), Postgres::start().unwrap());
        shell.write("trust.json", serde_json::to_string(&trusting(&["a", "b", "c", "d"])).unwrap());
        shell.write_lines("roots.jsonl", tenants().iter().map(|tenant| diamond(tenant, "first")[0].clone()));
        shell.expect(0, &format!("reconcile --data desk --backend {} --trust trust.json roots.jsonl", postgres.url()));
        shell.expect(0, "cluster enrol --data desk one");
        shell.expect(0, "cluster enrol --data desk two");
        Self { token: shell.token("--data desk --role admin --tenant *"), shell, postgres }
    }

    /// Waits until these servers, and no others, write so many logs each.
    #[track_caller]
    fn await_shares(&self, shares: &[(&Serving, usize)]) {
        let due = BTreeMap::from_iter(shares.iter().map(|(server, logs)| (server.url.clone(), *logs)));
        let share = |member: &Value| {
            let logs = member["tenants"].as_array()?.len() + usize::from(member["leads"] == true);
            Some((member["address"].as_str()?.to_owned(), logs))
        };
        let status = || self.shell.run("cluster status --data desk --json").json();
        eventually(|| (BTreeMap::from_iter(status().iter().filter_map(share)) == due).then_some(()));
    }

    /// Sends lines to any server until they are acknowledged, and then asks that server for a checkpoint.
    fn send(&self, urls: &Mutex<[String; 2]>, mut turn: usize, lines: &[String], told: &mut Told) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (client, receipts) = eventually(|| {
            turn += 1;
            let client = Client::builder(&urls.lock().unwrap()[turn % 2].clone(), &self.token).retries(0);
            let client = client.timeout(Duration::from_secs(8)).build().unwrap();
            let receipts = runtime.block_on(client.submit_all(lines)).ok()?;
            Some((client, receipts))
        });
        assert_eq!(receipts.len(), lines.len());
        let decisions = receipts.iter().flat_map(|receipt| [receipt].into_iter().chain(receipt.redecided()));
        told.accepted.extend(decisions.filter(|one| one.reason().is_none()).map(|one| json!(one.hash)));
        told.checkpoints.extend(runtime.block_on(client.checkpoint(&tenants()[turn % TENANTS.len()])));
    }

    /// Each branch's status, hops and held deliveries, and what was rejected there. No order may change these.
    fn standing(&self, data: &str) -> BTreeMap<String, Value> {
        let hashes =
            |list: &Value| BTreeSet::from_iter(list.as_array().unwrap().iter().map(|one| one["hash"].to_string()));
        let mut standing = BTreeMap::new();
        for trail in self.shell.expect(0, &format!("show --all --json --data {data}")).json() {
            for on in trail["branches"].as_array().unwrap() {
                let branch = json!([on["status"], on["hops"], hashes(&on["held"]), hashes(&on["rejected"])]);
                standing.insert(format!("{} {}", trail["trail"], on["branch"]), branch);
            }
        }
        standing
    }
}

fn tenants() -> Vec<Tenant> {
    TENANTS.map(|name| name.parse().unwrap()).into()
}

#[test]
#[ignore = "needs PostgreSQL and nats-server"]
fn cluster_loses_forks_and_repeats_nothing_while_every_part_fails() {
    fail_every_part("5s", |postgres| postgres.restart().unwrap());
}

#[test]
#[ignore = "needs PostgreSQL and nats-server"]
fn cluster_loses_forks_and_repeats_nothing_in_an_outage_longer_than_its_retries() {
    // Deliveries are retried for six leases.
    fail_every_part("1s", |postgres| {
        postgres.crash().unwrap();
        std::thread::sleep(Duration::from_secs(9));
        postgres.resume().unwrap();
    });
}

fn fail_every_part(lease: &str, outage: impl Fn(&Postgres)) {
    let (site, mut nats) = (Site::new(), Nats::start().unwrap());
    let broker = format!("--nats {}", nats.url());
    site.shell.write("serve.toml", format!("cluster.lease = {lease:?}"));
    let serve =
        |data: &str| site.shell.serve(&format!("--data {data} --config serve.toml {broker} --nats-ack-wait 2s"));
    let (mut one, two) = (serve("one"), serve("two"));
    site.await_shares(&[(&one, 3), (&two, 3)]);

    // The load comes both ways, so a trail's hops race each other through the broker and the two servers.
    let lines = troubled_lines(&tenants(), 1200, 9);
    let (mut by_broker, mut by_http) = (Vec::new(), Vec::new());
    for (at, line) in lines.iter().cloned().enumerate() {
        if at % 2 == 0 && line.starts_with('{') { by_broker.push(line) } else { by_http.push(line) }
    }
    let (mut by_broker, mut by_http) =
        (by_broker.chunks(by_broker.len().div_ceil(4)), by_http.chunks(by_http.len().div_ceil(4)));
    let (urls, told) = (Mutex::new([one.url.clone(), two.url.clone()]), Mutex::new(Told::default()));
    let mut under_load = |fault: &mut dyn FnMut()| {
        site.shell.write_lines("next.jsonl", by_broker.next().unwrap());
        let (lines, (under_way, has_begun)) = (by_http.next().unwrap(), std::sync::mpsc::channel());
        site.shell.expect(0, &format!("publish next.jsonl {broker}"));
        std::thread::scope(|scope| {
            for (turn, lines) in lines.chunks(lines.len().div_ceil(2)).enumerate() {
                let (site, urls, told, under_way) = (&site, &urls, &told, under_way.clone());
                scope.spawn(move || {
                    let mut own = Told::default();
                    for lines in lines.chunks(LINES_A_REQUEST) {
                        site.send(urls, turn, lines, &mut own);
                        let _ = under_way.send(());
                    }
                    let mut told = told.lock().unwrap();
                    told.accepted.append(&mut own.accepted);
                    told.checkpoints.append(&mut own.checkpoints);
                });
            }
            drop(under_way);
            has_begun.recv().unwrap();
            fault();
        });
    };

    under_load(&mut || {
        one.signal(Signal::KILL);
        site.await_shares(&[(&two, 6)]);
        one = serve("one");
        urls.lock().unwrap()[0] = one.url.clone();
    });
    site.await_shares(&[(&one, 3), (&two, 3)]);
    under_load(&mut || {
        two.signal(Signal::STOP);
        site.await_shares(&[(&one, 6)]);
        two.signal(Signal::CONT);
    });
    site.await_shares(&[(&one, 3), (&two, 3)]);
    under_load(&mut || outage(&site.postgres));
    under_load(&mut || nats.restart().unwrap());
    eventually(|| {
        let consumer: Value =
            serde_json::from_str(&nats.request("$JS.API.CONSUMER.INFO.HOPSEAL.hopseal", "", "").ok()?).ok()?;
        (consumer["num_pending"] == 0 && consumer["num_ack_pending"] == 0).then_some(())
    });

    let Told { accepted, checkpoints } = told.into_inner().unwrap();
    assert!(accepted.len() > 1000 && checkpoints.len() > 20, "{} {}", accepted.len(), checkpoints.len());
    assert_eq!(BTreeSet::from_iter(accepted.iter().map(Value::to_string)).len(), accepted.len(), "accepted twice");
    let mut verify = "verify --data desk".to_owned();
    for (number, checkpoint) in checkpoints.iter().enumerate() {
        site.shell.write(&format!("{number}.note"), checkpoint);
        verify += &format!(" --checkpoint {number}.note");
    }
    site.shell.expect(0, &verify);
    site.shell.expect(0, "export --data one --tenant acme --out acme.jsonl");
    site.shell.expect(0, &format!("verify acme.jsonl --key {}", site.shell.expect(0, "key --data two").stdout));

    // Nothing was sent again once it was acknowledged, so whatever had been lost would be missing here.
    site.shell.write_lines("all.jsonl", &lines);
    site.shell.expect(1, "reconcile --data single --trust trust.json roots.jsonl all.jsonl");
    assert_eq!(site.standing("desk"), site.standing("single"));
    assert_eq!([one, two].map(|server| server.stop(Signal::TERM)), [Some(0); 2]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_servers_share_tokens_and_sessions_and_a_standby_steps_in() {
    let site = Site::new();
    let (first, standby) = (site.shell.serve("--data one"), site.shell.serve("--data two --standby"));
    site.await_shares(&[(&first, 6), (&standby, 0)]);
    let [_, from_b, from_c, _] = diamond(&acme(), "first");

    let token = site.shell.token("--data one --role admin --tenant acme --name fresh");
    assert_eq!(standby.client(&token).submit(&from_b).await.unwrap().reason(), None);
    let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy().build().unwrap();
    let signed_in = http.post(format!("{}/ui/sign-in", first.url)).body(format!("token={token}")).send().await.unwrap();
    let cookie = signed_in.headers()[SET_COOKIE].to_str().unwrap().split(';').next().unwrap().to_owned();
    let page = async || http.get(format!("{}/ui", standby.url)).header(COOKIE, &cookie).send().await.unwrap().status();
    assert_eq!(page().await, 200);

    first.stop(Signal::KILL);
    let patient = Client::new(&standby.url, &token).unwrap();
    assert_eq!(patient.submit(&from_c).await.unwrap().reason(), None);
    site.await_shares(&[(&standby, 6)]);

    site.shell.expect(0, "token revoke fresh --data desk");
    let revoked = async {
        while page().await != 401 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), revoked).await.unwrap();

    let refused = site.shell.expect(2, "serve --data one --listen 127.0.0.1:0 --advertise http://one.example");
    assert!(refused.stderr.contains("must be an https URL"), "{refused:?}");
    site.shell.expect(0, "verify --data one");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_builds_nothing_on_a_database_that_lost_a_commit() {
    let site = Site::new();
    let server = site.shell.serve("--data one");
    site.await_shares(&[(&server, 6)]);
    let ([_, from_b, from_c, _], sql) = (diamond(&acme(), "first"), |sql| psql(&site.postgres.url(), sql).unwrap());
    sql("CREATE TABLE earlier AS TABLE hopseal.logs");
    Client::new(&server.url, &site.token).unwrap().submit(&from_b).await.unwrap();

    // As when a standby that lagged is promoted.
    sql("UPDATE hopseal.logs l SET len = e.len, indexed = e.indexed, checkpoint = e.checkpoint FROM earlier e WHERE l.id = e.id;
         DELETE FROM hopseal.blocks b USING earlier e WHERE b.log = e.id AND b.last >= e.len");
    let client = Client::builder(&server.url, &site.token).retries(0).timeout(Duration::from_secs(5)).build().unwrap();
    assert!(client.submit(&from_c).await.is_err());
    let health = async || client.request(Method::GET, &["healthz"]).send().await.unwrap().status();
    let failing = async {
        while health().await != 503 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), failing).await.unwrap();
    assert_eq!(sql("SELECT count(*) FROM hopseal.logs JOIN earlier USING (id, len, checkpoint)").trim(), "6");
}
