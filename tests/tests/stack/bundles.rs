//! Evidence bundles: what they hold, what they keep out, and that no change to one goes unnoticed.

use hopseal::BranchStatus::{Confirmed, Forked, ProvenanceUnconfirmed};
use hopseal::evidence::{BundleCheck, BundleError, BundleHeader, Scope, verify_bundle};
use hopseal::{Delivery, Error, Event, Hash, Tenants, Trust};
use hopseal_tests::{DAY, START, acme, agent, diamond, on, queue, trusting};
use serde_json::Value;

use crate::quarantine::with_key_of_b;
use crate::rig::Rig;
use crate::world::MEMBERS;

/// The incident, between other trails of its tenant and of another. D's hop waits for C's, which is returned.
async fn incident() -> (Rig, Scope, Delivery) {
    let tenants = || [acme(), "globex".parse().unwrap()].into_iter().collect::<Tenants>();
    let rig =
        Rig::new(MEMBERS.iter().chain(&["bystander"]).map(|name| agent(name).member(tenants()).unwrap()).collect())
            .await;
    let [root, from_b, from_c, from_d] = diamond(&acme(), "incident");
    for (n, delivery) in [&root, &from_b, &on("main/c", from_b.hop()), &from_d].into_iter().enumerate() {
        let other = |tenant| agent("bystander").start(&tenant, Event::new("unrelated")).sign(START).unwrap();
        rig.send_all([delivery, &other(acme()), &other("globex".parse().unwrap())]).await;
        rig.send_all(&diamond(&acme(), &n.to_string())).await;
    }
    (rig, Scope::Trail(root.hop().hash()), from_c)
}

fn joined(lines: &[&str]) -> String {
    lines.iter().map(|line| format!("{line}\n")).collect()
}

#[tokio::test]
async fn a_trails_bundle_reveals_nothing_of_other_trails_or_tenants() {
    let (rig, scope, from_c) = incident().await;
    let (bundle, whole) = (rig.bundle(scope).await, rig.bundle(Scope::Tenant).await);
    assert!(whole.contains("bystander") && !whole.contains("globex"));
    assert!(!bundle.contains("bystander") && !bundle.contains("globex") && !bundle.contains("c-1"));
    let trails: Vec<_> =
        bundle.match_indices("\"trail\":\"").map(|(at, key)| &bundle[at + key.len()..][..64]).collect();
    assert_eq!(trails, vec![from_c.hop().trail().root.to_string(); 5]);

    let report = rig.audit(&bundle);
    assert_eq!((report.is_ok(), report.records, report.provenance.status()), (true, 7, ProvenanceUnconfirmed));
    assert_eq!(report.provenance.troubled, [rig.history(&from_c).await.view.with_hashes()]);
    assert_eq!(report.bundle.unwrap().as_of, START);
    assert!(matches!(rig.export(&acme(), Scope::Trail(Hash([0; 32])), Vec::new()).await, Err(Error::NoSuchTrail(_))));
}

#[tokio::test]
async fn every_line_removed_repeated_swapped_or_cut_fails_at_that_line() {
    let (rig, scope, _) = incident().await;
    for bundle in [rig.bundle(scope).await, rig.bundle(Scope::Tenant).await] {
        let lines: Vec<_> = bundle.lines().collect();
        for at in 0..lines.len() {
            let (before, after) = (&lines[..at], &lines[at + 1..]);
            let mut damaged = vec![
                (joined(&[before, after].concat()), (at + 1).min(lines.len() - 1)),
                (joined(&[before, &[lines[at]; 2], after].concat()), at + 2),
                (joined(before), at.max(1)),
                (joined(before) + &lines[at][..lines[at].len() / 2], at + 1),
            ];
            damaged.extend(
                after.split_first().map(|(next, rest)| (joined(&[before, &[next, lines[at]], rest].concat()), at + 1)),
            );
            for (which, (damaged, place)) in damaged.into_iter().enumerate() {
                let places: Vec<_> = rig.audit(&damaged).findings.into_iter().map(|finding| finding.place).collect();
                assert_eq!(places, [format!("line {place}")], "damage {which} to line {}", at + 1);
            }
        }
    }
}

/// Every way to change one value inside `json`, or to add or drop a member.
fn variations(json: &Value) -> Vec<Value> {
    let inside = |key: &dyn Fn(&mut Value) -> &mut Value| {
        let replaced = |new| {
            let mut copy = json.clone();
            *key(&mut copy) = new;
            copy
        };
        variations(key(&mut json.clone())).into_iter().map(replaced).collect::<Vec<_>>()
    };
    match json {
        Value::Null => vec!["replay".into()],
        Value::Bool(flag) => vec![(!flag).into()],
        Value::Number(number) => vec![(number.as_u64().unwrap() ^ 1).into()],
        Value::String(text) if text == "reject" || text == "quarantine" => vec!["accept".into()],
        Value::String(text) => {
            let flipped = |at: usize| {
                format!("{}{}{}", &text[..at], if &text[at..=at] == "0" { "1" } else { "0" }, &text[at + 1..]).into()
            };
            [0, text.len() / 2, text.len() - 3]
                .into_iter()
                .filter(|at| text.get(*at..=*at).is_some())
                .map(flipped)
                .collect()
        }
        Value::Array(items) => (0..items.len()).flat_map(|at| inside(&|list| &mut list[at])).collect(),
        Value::Object(members) => {
            let without = |key: &String| {
                members.iter().filter(|(other, _)| *other != key).map(|(k, v)| (k.clone(), v.clone())).collect()
            };
            let dropped = members.iter().filter(|(_, value)| !value.is_null()).map(|(key, _)| without(key));
            let added = members.clone().into_iter().chain([("note".to_owned(), "trust me".into())]).collect();
            members.keys().flat_map(|key| inside(&|object| &mut object[key])).chain(dropped).chain([added]).collect()
        }
    }
}

#[tokio::test]
async fn every_changed_value_fails_at_its_line() {
    let (rig, scope, _) = incident().await;
    let bundle = rig.bundle(scope).await;
    let (lines, mut tried): (Vec<_>, _) = (bundle.lines().collect(), 0);
    for at in 0..lines.len() {
        for changed in variations(&lines[at].parse().unwrap()) {
            let report = rig.audit(&joined(&[&lines[..at], &[&*changed.to_string()], &lines[at + 1..]].concat()));
            assert_eq!(
                report.findings.first().map(|finding| finding.place.clone()),
                Some(format!("line {}", at + 1)),
                "{changed}"
            );
            tried += 1;
        }
    }
    assert!(tried > 400);
}

#[tokio::test]
async fn a_bundle_saved_another_way_says_the_same() {
    let (rig, scope, _) = incident().await;
    let bundle = rig.bundle(scope).await;
    let resaved: String = bundle
        .lines()
        .map(|line| format!(" {}\r\n\r\n", line.parse::<Value>().unwrap()).replace("\":", "\": "))
        .collect();
    assert_eq!(serde_json::json!(rig.audit(&format!("\u{feff}{resaved}"))), serde_json::json!(rig.audit(&bundle)));
}

#[tokio::test]
async fn another_key_fails_and_a_later_format_is_not_called_tampering() {
    let (rig, scope, _) = incident().await;
    let bundle = rig.bundle(scope).await;
    let finding = Rig::new(Trust::default()).await.audit(&bundle).findings.remove(0);
    assert_eq!(
        finding.to_string(),
        "line 1: the bundle's checkpoint can't be trusted: it isn't signed by the given key"
    );
    let later = bundle.replace("\"hopseal_bundle\":1", "\"hopseal_bundle\":2");
    assert!(matches!(verify_bundle(later.as_bytes(), &BundleCheck::new(rig.key())), Err(BundleError::Version(2))));
}

#[tokio::test]
async fn a_period_holds_its_trails_whole() {
    let (rig, _, from_c) = incident().await;
    rig.clock.advance(DAY);
    rig.send(&from_c).await;
    rig.clock.advance(DAY);
    rig.send_all(&diamond(&acme(), "later")).await;
    for (since, until, trails) in [(1, 2, 1), (1, 3, 2), (5, 6, 0)] {
        let period = Scope::Period { since: Some(START.after(since * DAY)), until: Some(START.after(until * DAY)) };
        let report = rig.audit(&rig.bundle(period).await);
        assert_eq!((report.findings, report.provenance.confirmed), (vec![], trails));
    }
}

#[tokio::test]
async fn the_auditors_own_trust_speaks_only_of_provenance() {
    let (rig, scope, from_c) = incident().await;
    rig.send(&from_c).await;
    let bundle = rig.bundle(scope).await;
    let other_key = agent("c").member(Tenants::All).unwrap().keys()[0].key.clone();
    for (trust, status, bad_signatures) in [
        (trusting(&MEMBERS), Confirmed, 0),
        (trusting(&["a", "b", "d"]), ProvenanceUnconfirmed, 0),
        (with_key_of_b(|key| key.key = other_key), ProvenanceUnconfirmed, 2),
    ] {
        let mut check = BundleCheck::new(rig.key());
        check.own_trust = Some(trust);
        let report = verify_bundle(bundle.as_bytes(), &check).unwrap();
        assert_eq!((report.is_ok(), report.provenance.status()), (true, Confirmed));
        let own = report.own_provenance.unwrap();
        assert_eq!((own.status(), own.bad_signatures), (status, bad_signatures));
    }
}

#[tokio::test]
async fn a_bundle_is_held_against_saved_checkpoints() {
    let (rig, scope, from_c) = incident().await;
    let (early, old_bundle) = (rig.checkpoint(Some(&acme())).unwrap(), rig.bundle(scope.clone()).await);
    rig.send_all(diamond(&acme(), "later").iter().chain([&from_c])).await;
    let against = |bundle: &str, saved: &String| {
        let mut check = BundleCheck::new(rig.key());
        check.saved = vec![saved.clone()];
        verify_bundle(bundle.as_bytes(), &check).map(|report| report.findings.first().map(ToString::to_string))
    };
    assert_eq!(against(&rig.bundle(Scope::Tenant).await, &early).unwrap(), None);
    assert!(against(&old_bundle, &rig.checkpoint(Some(&acme())).unwrap()).unwrap().unwrap().contains("cut back"));
    assert!(against(&old_bundle, &rig.checkpoint(None).unwrap()).is_err());
    // The saved checkpoint ends among the records that this bundle leaves out, which is no sign of tampering.
    assert!(against(&rig.bundle(scope.clone()).await, &early).unwrap_err().to_string().contains("consistency proof"));
    let mut demands = hopseal::ExportOptions::default();
    demands.saved = vec![early.clone()];
    let (split, _) = rig.export_with(&acme(), scope, demands, Vec::new()).await.unwrap();
    assert_eq!(against(std::str::from_utf8(&split).unwrap(), &early).unwrap(), None);
}

#[tokio::test]
async fn an_instance_tells_what_has_changed_since_a_bundle() {
    let (rig, scope, from_c) = incident().await;
    let header = async || BundleHeader::claimed_by(rig.bundle(scope.clone()).await.as_bytes()).unwrap().unwrap();
    let since = async |header: &BundleHeader| {
        let changes = rig.changes_since(header).await.unwrap();
        changes
            .into_iter()
            .map(|change| (change.then.unwrap(), change.now.unwrap(), change.new_records))
            .collect::<Vec<_>>()
    };
    let first = header().await;
    rig.send_all(&diamond(&acme(), "later")).await;
    assert_eq!(since(&first).await, []);
    rig.send(&from_c).await;
    assert_eq!(since(&first).await, [(ProvenanceUnconfirmed, Confirmed, 2)]);

    let second = header().await;
    rig.set_trust(&queue(), with_key_of_b(|key| key.revoked = Some(START.seconds()))).await.unwrap();
    assert_eq!(since(&second).await, [(Confirmed, ProvenanceUnconfirmed, 0)]);
    rig.send(&agent("c").enter(&diamond(&acme(), "incident")[0], "c", Event::new("again")).sign(START).unwrap()).await;
    assert_eq!(rig.audit(&rig.bundle(scope.clone()).await).provenance.status(), Forked);
    assert!(matches!(incident().await.0.changes_since(&first).await, Err(Error::ForeignCheckpoint(_))));
}

#[test]
fn a_line_that_parsers_read_differently_or_that_was_reformatted_fails_with_its_cause() {
    let bundle = include_str!("../../fixtures/v1/bundle.jsonl");
    let check = BundleCheck::new(include_str!("../../fixtures/v1/first.vkey").parse().unwrap());
    let first: Value = serde_json::from_str(bundle.lines().next().unwrap()).unwrap();
    let hidden = r#""id":{"$serde_json::private::RawValue":"\"https://a.example\""}"#;
    for (edited, cause) in [
        (bundle.replacen(r#""agent":{"#, r#""agent":{"id":"https://evil.example","#, 1), "duplicate field"),
        (bundle.replacen(r#""id":"https://a.example""#, hidden, 1), "isn't a line of a bundle"),
        (bundle.replacen(r#""note":{"#, r#""note":{"type":"other","#, 1), "repeated"),
        (bundle.replace('\n', "\r"), "carriage return"),
        (format!("{first:#}"), "reformatted"),
        (format!("[{}]", Vec::from_iter(bundle.lines()).join(",")), "reformatted"),
    ] {
        let findings = verify_bundle(edited.as_bytes(), &check).unwrap().findings;
        assert!(findings.first().is_some_and(|finding| finding.problem.contains(cause)), "{cause}: {findings:?}");
    }
}
