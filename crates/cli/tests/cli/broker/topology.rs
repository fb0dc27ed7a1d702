//! Leaf nodes, and streams that an operator has made.

use hopseal_servers::nats::Nats;
use hopseal_tests::{acme, diamond};
use serde_json::{Value, json};

use super::{Site, Watched, diamonds, fates};
use crate::proxy;
use crate::serving::{Serving, eventually};

impl Site {
    fn messages(&self, stream: &str) -> Value {
        self.api(&format!("STREAM.INFO.{stream}"), json!({}))["state"]["messages"].clone()
    }
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_domain_reaches_a_hub_through_a_leaf_node() {
    let (hub, remote) = Nats::start_hub().unwrap();
    let hub = Site::on(hub);
    let leaf = Site::on(Nats::start_leaf(&remote).unwrap());
    leaf.shell.write_lines("in.jsonl", diamonds(1));
    for (domain, cause) in
        [("", "--nats-domain"), ("--nats-domain other", "domain other"), ("--nats-domain a.b", "must match")]
    {
        let run = leaf.expect(2, &format!("publish in.jsonl {domain}"));
        assert!(run.stderr.contains(cause), "{run:?}");
    }

    leaf.expect(0, "publish in.jsonl --nats-domain hub");
    assert_eq!(hub.messages("HOPSEAL"), 4);
    // The client can't receive this one, so it is read through the API and acknowledged by its number.
    hub.send("hopseal.main", "no colon\r\n", diamond(&acme(), "unparsed")[0].hop().to_string());
    let decisions = leaf.drain(0, "--nats-domain hub");
    assert_eq!(fates(&decisions).iter().filter(|fate| **fate == "accept").count(), 5);
    assert_eq!(hub.messages("HOPSEAL"), 0);

    let server = leaf.serve("--nats-domain hub");
    hub.publish(&diamond(&acme(), "served"));
    server.wait_for(Watched::ACCEPTED, 4);
    // The leaf node keeps the connection open.
    drop(hub);
    server.wait_for(Watched::CONNECTED, 0);
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_sidecars_settings_file_names_a_domain() {
    let (hub, remote) = Nats::start_hub().unwrap();
    let hub = Site::on(hub);
    let leaf = Nats::start_leaf(&remote).unwrap();
    let shell = &hub.shell;
    shell.save("s.pub", "keygen --kid s-1 --out s.key");
    shell.expect(0, "trust add --trust trust.json --agent https://s.example --tenant default --key s.pub");
    let nats = format!("nats = {{ url = '{}', domain = 'hub' }}", leaf.url());
    shell.write("sidecar.toml", format!("agent = 'https://s.example'\nkey = 's.key'\n{nats}"));
    hub.drain(0, "");

    let proxy = "proxy --config sidecar.toml --data spool --trust trust.json --listen 127.0.0.1:0 --upstream";
    let sidecar = Serving::start(&mut shell.command(&format!("{proxy} {}", proxy::agent())));
    proxy::call(&sidecar, "POST /message:send");
    eventually(|| (hub.backlog() > 0).then_some(()));
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_lone_leaf_node_keeps_one_copy() {
    let (_hub, remote) = Nats::start_hub().unwrap();
    let leaf = Site::on(Nats::start_leaf(&format!("{remote}server_name: edge\njetstream {{ domain: edge }}")).unwrap());
    leaf.shell.write_lines("in.jsonl", diamonds(1));
    let run = leaf.expect(2, "publish in.jsonl --nats-replicas 3");
    assert!(run.stderr.contains("--nats-replicas"), "{run:?}");

    leaf.expect(0, "publish in.jsonl");
    assert_eq!(leaf.api("STREAM.INFO.HOPSEAL", json!({}))["config"]["num_replicas"], 1);
    assert_eq!(fates(&leaf.drain(0, "")), ["accept"; 4]);
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_an_interest_stream_gets_its_first_consumer() {
    let site = Site::new();
    site.api("STREAM.CREATE.HOPSEAL", json!({"name": "HOPSEAL", "subjects": ["hopseal.>"], "retention": "interest"}));
    site.shell.write_lines("in.jsonl", diamonds(1));
    assert!(site.expect(2, "publish in.jsonl").stderr.contains("no consumer"));

    site.drain(0, "");
    site.expect(0, "publish in.jsonl");
    assert_eq!(fates(&site.drain(0, "")), ["accept"; 4]);
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_copy_of_a_stream_must_have_every_branch_under_the_prefix() {
    let site = Site::new();
    site.api("STREAM.CREATE.EDGE", json!({"name": "EDGE", "subjects": ["eu.>", "else.>"]}));
    site.shell.write_lines("in.jsonl", diamonds(1));
    site.expect(0, "publish in.jsonl --nats-stream EDGE --nats-prefix eu");
    site.send("else.where", "", "not ours");
    let refusal = |arguments: &str| site.expect(2, &format!("consume --drain --trust trust.json {arguments}")).stderr;

    let source = json!({"name": "EDGE"});
    for (name, kind, from) in [("SOURCED", "sources", json!([source])), ("MIRROR", "mirror", source)] {
        site.api(&format!("STREAM.CREATE.{name}"), json!({"name": name, kind: from}));
        eventually(|| (site.messages(name) == 5).then_some(()));
        let stream = format!("--nats-stream {name}");
        assert!(refusal(&stream).contains(r#"has a hop on "eu.main""#));
        assert_eq!(fates(&site.drain(0, &format!("{stream} --nats-prefix eu --data {name}"))), ["accept"; 4]);
        let run = site.expect(2, &format!("publish in.jsonl {stream} --nats-prefix eu"));
        assert!(run.stderr.contains("every subject"), "{run:?}");
    }
    for (name, filter, cause) in [("SOME", "eu.main", "only some branches"), ("NONE", "else.>", "every subject")] {
        let sources = json!([{"name": "EDGE", "filter_subject": filter}]);
        site.api(&format!("STREAM.CREATE.{name}"), json!({"name": name, "sources": sources}));
        assert!(refusal(&format!("--nats-stream {name} --nats-prefix eu")).contains(cause), "{cause}");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_hop_that_is_stored_outside_the_prefix_is_never_acknowledged() {
    let site = Site::new();
    let stream = |subject| json!({"name": "HOPSEAL", "subjects": [subject], "retention": "workqueue"});
    // This leaves the messages as a subject transform does that has since been removed.
    site.api("STREAM.CREATE.HOPSEAL", stream("eu.hopseal.>"));
    site.send("eu.hopseal.main", "", diamond(&acme(), "rewritten")[0].hop().to_string());
    site.send("eu.hopseal.main", "", "no hop");
    site.api("STREAM.UPDATE.HOPSEAL", stream("hopseal.>"));
    site.publish(&diamonds(1));

    assert_eq!(fates(&site.drain(1, "")), ["malformed", "accept", "accept", "accept", "accept"]);
    assert_eq!(site.messages("HOPSEAL"), 1);
    assert!(site.drain(3, "").is_empty());
}

#[test]
#[ignore = "needs nats-server"]
fn cluster_a_stream_that_is_made_unsafe_pauses_its_consumer_until_it_is_mended() {
    let site = Site::new();
    let server = site.serve("");
    server.wait_for(Watched::CONNECTED, 1);
    let safe = site.api("STREAM.INFO.HOPSEAL", json!({}))["config"].clone();
    let mut expiring = safe.clone();
    expiring["max_age"] = json!(3_600_000_000_000_u64);
    site.api("STREAM.UPDATE.HOPSEAL", expiring);
    server.wait_for(Watched::CONNECTED, 0);

    site.api("STREAM.UPDATE.HOPSEAL", safe);
    site.publish(&diamonds(1));
    server.wait_for(Watched::ACCEPTED, 4);
}
