//! Each stated limit, just under and far over.

use std::process::Command;

use hopseal::{Delivery, Event, Hop};
use hopseal_tests::{Forger, START, acme, agent};
use serde_json::{Value, json};

use crate::shell::{Run, Shell};

/// Runs a line of shell in which no process may take 1 GiB of memory or a minute of CPU, and returns all that it said.
#[track_caller]
fn capped(shell: &Shell, code: i32, line: &str) -> String {
    let script = format!("ulimit -d 1048576; ulimit -t 60; hopseal() {{ \"$0\" \"$@\"; }}; {line}");
    let mut command = Command::new("sh");
    let run = Run::of(command.args(["-c", &script, env!("CARGO_BIN_EXE_hopseal")]).current_dir(shell.path("")));
    assert_eq!(run.code, code, "{line}\n{:.2000}{:.2000}", run.stdout, run.stderr);
    run.shown()
}

#[track_caller]
fn refused(shell: &Shell, code: i32, line: &str, cause: &str) {
    let said = capped(shell, code, line);
    assert!(said.contains(cause), "{line}\n{said:.2000}");
}

/// A root by A with these members in its payload, and this text among those of its header.
fn root(members: Value, in_header: &str) -> String {
    let mut payload = json!({"v": 1, "iss": "https://a.example", "tenant": "acme", "ts": START, "nonce": "n", "event": {"type": "t"}});
    payload.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    let header = format!(r#"{{{in_header}"alg":"EdDSA","typ":"hop+jws","kid":"a-1","prev":"GENESIS"}}"#);
    Forger("a-1").jws(&header, payload.to_string())
}

#[test]
fn the_largest_hops_reach_a_verified_bundle_and_a_report() {
    let shell = Shell::new();
    let event = (1..32).map(|nth| (format!("k{nth:063}"), "\"".repeat(512))).chain([("type".into(), "t".into())]);
    let open = (0..256).map(|nth| (format!("{nth:064}"), vec!["b"; if nth == 0 { 64 } else { 1 }]));
    let nested = format!(r#""x":{}{},"#, "[".repeat(126), "]".repeat(126));
    let padded = (44_500..).map(|len| root(json!({"nonce": "full"}), &format!(r#""x":"{}","#, "x".repeat(len))));
    let full = padded.take_while(|jws| jws.len() <= Hop::MAX_BYTES).last().unwrap();
    let line = format!(r#"{{"hop":"{full}","x":""}}"#);
    let line = line.replace(r#""""#, &format!(r#""{}""#, "x".repeat(Delivery::MAX_LINE_BYTES - line.len())));
    let others =
        [root(json!({"event": Value::from_iter(event)}), ""), root(json!({"open": Value::from_iter(open)}), "")];
    shell.write_lines("in.jsonl", others.into_iter().chain([root(json!({}), &nested), line]));

    let (a, name) = (agent("a"), "n".repeat(64));
    let first = a.start(&acme(), Event::new("t")).open(&name, [a.id()]).sign(START).unwrap();
    let mut deep = vec![first];
    for depth in 2..=64 {
        let hop = a.enter(&deep[depth - 2], &name, Event::new("t"));
        let hop = if depth < 64 {
            hop.open(&name, [a.id()])
        } else {
            (0..256).fold(hop, |hop, nth| hop.join(&deep[nth % 63]))
        };
        deep.push(hop.sign(START).unwrap());
    }
    shell.write_lines("deep.jsonl", &deep);

    capped(
        &shell,
        0,
        &format!("hopseal reconcile --trust trust.json --submitter {} in.jsonl deep.jsonl", "s".repeat(256)),
    );
    let said = capped(&shell, 0, "hopseal export --tenant acme --out b && hopseal verify b --key $(hopseal key)");
    assert!(said.contains("5 trails confirmed"), "{said}");
    capped(&shell, 0, &format!("hopseal report {} --out r.html", deep[0].hop().hash()));
}

#[test]
fn a_hop_or_a_line_over_a_limit_is_refused_and_the_next_is_read() {
    let shell = Shell::new();
    let many = |count, value: Value| Value::from_iter((0..count).map(|nth| (format!("k{nth}"), value.clone())));
    for (hop, cause) in [
        (root(json!({"nonce": "n".repeat(500_000)}), ""), "the limit is 60000"),
        (root(json!({}), &format!(r#""x":{}{},"#, "[".repeat(20_000), "]".repeat(20_000))), "recursion limit"),
        (root(json!({"event": many(3000, 1.into())}), ""), "more than 32 members"),
        (root(json!({"open": many(2000, json!(["b"]))}), ""), "at most 256 names"),
        (root(json!({"open": {"b": vec!["b"; 9000]}}), ""), "1 to 64 agents"),
        (root(json!({"join": vec!["0".repeat(64); 600]}), ""), "at most 256 hashes"),
        (format!(r#"{{"branch":"main{}","hop":""}}"#, "/a".repeat(400_000)), "at most 64 names"),
    ] {
        shell.write("in.jsonl", hop);
        refused(&shell, 1, "hopseal reconcile --trust trust.json in.jsonl", cause);
    }
    shell.write("in.jsonl", format!("\n{}", root(json!({}), "")));
    let said = capped(&shell, 1, "head -c 1200M /dev/zero | cat - in.jsonl | hopseal reconcile --json -");
    assert!(said.contains("1258291200 bytes") && said.contains(r#""verdict":"accept""#), "{said}");
}

#[test]
fn an_agents_entry_and_a_file_have_their_limits() {
    let shell = Shell::after("honest-diamond");
    let with_tenants = |count| {
        let mut trust: Value = serde_json::from_str(&shell.read("trust.json")).unwrap();
        trust["agents"][0]["tenants"] = (0..count).map(|nth| format!("{nth:0128}")).chain(["acme".into()]).collect();
        shell.write("large.json", trust.to_string());
    };
    with_tenants(456);
    capped(&shell, 0, "hopseal trust apply --trust large.json && hopseal verify");
    with_tenants(20_000);
    refused(&shell, 2, "hopseal trust apply --trust large.json", "over 60000 bytes");

    std::fs::File::create(shell.path("huge")).unwrap().set_len(1 << 36).unwrap();
    for line in [
        "trust list --trust huge",
        "verify --checkpoint huge",
        "verify --key huge",
        "digest huge",
        "card verify huge --jwks huge",
    ] {
        refused(&shell, 2, &format!("hopseal {line}"), "over the limit of 256 MiB");
    }
    refused(&shell, 2, "hopseal trust list --trust - < /dev/zero", "over the limit of 256 MiB");
}

#[test]
fn a_card_has_its_limits_and_long_keys_cost_no_more_than_their_size() {
    let shell = Shell::new();
    shell.write("card.json", r#"{"url": "u"}"#);
    capped(&shell, 0, "hopseal keygen --kid k --out key && hopseal card sign card.json --key key --jwks-out jwks");
    let (sign, verify) =
        ("hopseal card sign card.json --key key > signed.json", "hopseal card verify signed.json --jwks jwks");

    shell.write("card.json", json!({"url": "u", "signatures": vec![json!({}); 63]}).to_string());
    capped(&shell, 0, &format!("{sign} && {verify}"));
    refused(&shell, 2, "hopseal card sign signed.json --key key", "over 64 signatures");
    for (card, cause) in [
        (json!({"signatures": vec![json!({}); 10_000]}).to_string(), "at most 64"),
        (json!({"skills": vec![0; 100_000]}).to_string(), "more than 50000 JSON values"),
        (json!({"name": "n".repeat(20 << 20)}).to_string(), "larger than 4 MiB"),
        ("[".repeat(1 << 20), "recursion limit"),
    ] {
        shell.write("signed.json", card);
        refused(&shell, 1, verify, cause);
    }

    let members = (0..20_000).map(|nth| (nth.to_string(), if nth == 0 { "signed" } else { "" }));
    let params = json!({"k".repeat(200_000): Value::from_iter(members)});
    shell.write("card.json", json!({"url": "u", "capabilities": {"extensions": [{"params": params}]}}).to_string());
    refused(&shell, 0, &format!("{sign} && {verify}"), "not to be trusted: more than can be listed");
}

#[test]
fn a_capture_with_a_very_deep_path_or_very_many_references_is_read() {
    let shell = Shell::new();
    let message =
        json!({"message": {"parts": [], "referenceTaskIds": Vec::from_iter((0..10_000).map(|id| id.to_string()))}});
    let url = format!("https://agent.example{}/message:send", "/@".repeat(30_000));
    let entry = json!({
        "startedDateTime": START.to_string(),
        "request": {"method": "POST", "url": url, "postData": {"text": message.to_string()}},
        "response": {"status": 200, "content": {"text": r#"{"task": {"id": "t", "status": {"state": "working"}}}"#}},
    });
    shell.write("deep.har", json!({"log": {"entries": [entry]}}).to_string());
    capped(&shell, 0, "hopseal import deep.har");
    assert_eq!(shell.expect(0, "find --type reference --json").json().len(), 256);
}

#[test]
fn a_body_of_very_many_small_values_is_digested_in_bounded_memory() {
    let shell = Shell::new();
    let zeros = "0,".repeat(16 << 20);
    let entries = [format!("[{zeros}0]"), format!(r#"[{{"data": [{zeros}0]}}]"#)].map(|parts| {
        let posted = json!({"text": format!(r#"{{"message": {{"parts": {parts}}}}}"#)});
        let request = json!({"method": "POST", "url": "https://agent.example/message:send", "postData": posted});
        json!({"startedDateTime": START.to_string(), "request": request})
    });
    shell.write("large.har", json!({"log": {"entries": entries}}).to_string());
    capped(&shell, 0, "hopseal import large.har");
    assert_eq!(shell.expect(0, "find --type request --json").stdout.matches("input_digest").count(), 2);
}
