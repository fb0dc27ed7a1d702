//! Several instances on one store behave as one.

mod health;
mod site;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hopseal::a2a::{Erasure, Principal, Report, Search, TaskState, Trigger, UnderHold};
use hopseal::evidence::{BundleCheck, Scope, verify_bundle};
use hopseal::{Error, Input, Instance, Reason, Receipt, Rotation, Tenant, Tenants, Verdict, VerifyOptions};
use hopseal_tests::{acme, agent, diamond, queue, standing, troubled_lines, trusting};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use self::site::{Condition, Node, Site, again};
use crate::rig::Rig;

const ALL: &[&str] = &["a", "b", "c", "d"];

fn tenants() -> Vec<Tenant> {
    ["acme", "bolt", "cord", "dune", "echo"].map(|name| name.parse().unwrap()).into()
}

fn lines_of(deliveries: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    deliveries.into_iter().map(|delivery| delivery.to_string()).collect()
}

/// A trail's root in each tenant, so that all have a log.
fn roots() -> Vec<String> {
    lines_of(tenants().iter().map(|tenant| diamond(tenant, "first")[0].clone()))
}

/// Two servers that write three logs each.
async fn pair(site: &mut Site) -> [Node; 2] {
    let nodes = [site.server("one", false).await, site.server("two", false).await];
    nodes[0].send(&roots()).await;
    nodes[0].await_shares(&[3, 3]).await;
    nodes
}

async fn assert_sound(node: &Instance, saved: Vec<String>) {
    let mut check = VerifyOptions::default();
    check.saved = saved;
    assert_eq!(again(async || node.verify(check.clone()).await).await.findings, []);
    for tenant in node.tenants() {
        let (bundle, _) = again(async || node.export(&tenant, Scope::Tenant, Vec::new()).await).await;
        assert_eq!(verify_bundle(&bundle[..], &BundleCheck::new(node.key())).unwrap().findings, []);
    }
}

#[tokio::test]
async fn any_member_gives_the_receipts_and_the_answers_of_a_single_instance() {
    let mut site = Site::new(trusting(ALL));
    site.config.lease = Duration::from_secs(10);
    let ([one, two], guest, single) = (pair(&mut site).await, site.guest().await, Rig::new(trusting(ALL)).await);
    single.submit_all(&queue(), roots().iter().map(String::as_str)).await.unwrap();
    let told = |receipts: Vec<Receipt>| {
        Vec::from_iter(receipts.iter().map(|one| json!([one, one.to_string(), one.redecided()])))
    };
    let only_acme = Arc::new(Tenants::from_iter([acme()]));
    let mut lines = troubled_lines(&tenants(), 150, 1);
    lines.push("x".repeat(3 << 20));
    for (round, (lines, node)) in lines.chunks(60).zip([&one, &two, &guest].into_iter().cycle()).enumerate() {
        let input = |line: &String| Input::from(line.as_str());
        let inputs =
            || lines.iter().map(|line| if round % 4 == 3 { input(line).confined_to(&only_acme) } else { input(line) });
        let (here, there) = (node.submit_all(&queue(), inputs()).await, single.submit_all(&queue(), inputs()).await);
        assert_eq!(told(here.unwrap()), told(there.unwrap()), "round {round}");
        // What one member acknowledged, every other shows at once.
        assert_eq!(standing([&two, &guest, &one][round % 3]).await, standing(&single).await, "round {round}");
    }
    assert_sound(&guest, Vec::new()).await;
}

#[tokio::test]
async fn a_standby_takes_over_and_the_stalled_writer_appends_nothing() {
    let mut site = Site::new(trusting(ALL));
    let (first, standby) = (site.server("first", false).await, site.server("standby", true).await);
    let [root, from_b, from_c, _] = diamond(&acme(), "1");
    standby.send(&lines_of([&root])).await;
    standby.await_shares(&[2, 0]).await;

    // It decides this hop, and stalls on its way to the store.
    first.set(Condition::Frozen);
    let stalled = first.enqueue(&queue(), [&from_b]).await.unwrap();
    let receipts = standby.send(&lines_of([&from_c, &from_b])).await;
    assert_eq!(Vec::from_iter(receipts.iter().map(Receipt::reason)), [None, None]);
    let before = standby.checkpoint(Some(&acme())).unwrap();

    first.set(Condition::Up);
    assert_eq!(stalled.receipts().await.unwrap()[0].reason(), Some(Reason::Duplicate));
    first.await_shares(&[2, 0]).await;
    assert_eq!(again(async || first.cosigned_checkpoint(&acme()).await).await, before);
    assert_sound(&first, vec![before]).await;
}

#[tokio::test]
async fn a_change_of_trust_holds_on_every_server_once_it_returns() {
    let mut site = Site::new(trusting(&["a", "b"]));
    let ([one, two], guest) = (pair(&mut site).await, site.guest().await);
    let hops = |at: usize| lines_of(tenants().iter().map(|tenant| diamond(tenant, "first")[at].clone()));
    let reasons = |receipts: Vec<Receipt>| Vec::from_iter(receipts.iter().map(Receipt::reason));
    assert_eq!(reasons(one.send(&hops(2)).await), [Some(Reason::UnknownSigner); 5]);

    // One of them is away meanwhile, so its logs learn of the change from their next writer.
    two.set(Condition::Down);
    again(async || guest.set_trust(&queue(), trusting(&["a", "c"])).await).await;
    two.set(Condition::Up);
    for tenant in tenants() {
        assert_eq!(again(async || one.backlog(&tenant).await).await.deliveries, 0);
    }
    one.await_shares(&[3, 3]).await;
    assert_eq!(reasons(two.send(&hops(1)).await), [Some(Reason::UnknownSigner); 5]);
    assert_sound(&two, Vec::new()).await;
}

#[tokio::test]
async fn a_guest_borrows_a_log_to_administer_it_with_its_own_rights() {
    let mut site = Site::new(trusting(ALL));
    let ([one, two], guest) = (pair(&mut site).await, site.guest().await);
    let [root, _, _, orphan] = diamond(&acme(), "first");
    let trail = root.hop().trail();
    assert_eq!(one.send(&lines_of([&orphan])).await[0].verdict(), Verdict::Quarantine);
    again(async || guest.discard(&queue(), &trail, 1, "sent by mistake").await).await;
    again(async || two.set_retention(&queue(), &acme(), Some(Duration::ZERO)).await).await;

    let expired = again(async || one.expired(&acme()).await).await;
    assert!(one.remove(&queue(), expired.clone()).await.unwrap_err().to_string().contains("only ingests"));
    assert_eq!(again(async || guest.remove(&queue(), expired.clone()).await).await.len(), 1);
    again(async || guest.reindex().await).await;
    assert!(matches!(guest.rotate_key(&queue(), Rotation::Routine).await, Err(Error::Conflict(_))));

    one.await_shares(&[3, 3]).await;
    for node in [&one, &two] {
        assert!(again(async || node.trail(&trail).await).await.unwrap().removed.is_some());
        assert_eq!(node.send(&lines_of([&root])).await[0].reason(), Some(Reason::TrailRemoved));
    }
    assert_sound(&one, Vec::new()).await;
}

#[tokio::test]
async fn the_quota_is_one_for_all_servers() {
    let mut site = Site::new(trusting(&["a"]));
    site.config.quota = 500;
    let [one, _two] = pair(&mut site).await;
    let mut stored = 0;
    for round in 0..16 {
        let strangers = (0..100).map(|at| diamond(&tenants()[round % 5], &format!("{round}-{at}"))[1].clone());
        let receipts = one.send(&lines_of(strangers)).await;
        stored += receipts.iter().filter(|receipt| receipt.reason() != Some(Reason::QuotaExceeded)).count();
    }
    // A server tells of a batch with its next one.
    assert!((500..=600).contains(&stored), "{stored}");
}

#[tokio::test]
async fn no_fault_of_a_line_loses_forks_or_repeats_anything() {
    let (mut site, mut chance) = (Site::new(trusting(ALL)), StdRng::seed_from_u64(7));
    let nodes = [site.server("one", false).await, site.server("two", false).await, site.server("w", true).await];
    let (lines, single) = (troubled_lines(&tenants(), 300, 2), Rig::new(trusting(ALL)).await);
    single.submit_all(&queue(), lines.iter().map(String::as_str)).await.unwrap();

    let send = join_all(nodes.iter().zip(lines.chunks(lines.len().div_ceil(3))).map(async |(node, lines)| {
        let (mut accepted, mut checkpoints) = (Vec::new(), Vec::new());
        for lines in lines.chunks(10) {
            let receipts = node.send(lines).await;
            let outcomes = receipts.iter().flat_map(|receipt| receipt.outcome().into_iter().chain(receipt.redecided()));
            accepted.extend(outcomes.filter(|outcome| outcome.decision.reason.is_none()).map(|outcome| outcome.hash));
            checkpoints.extend(node.tenants().iter().map(|tenant| node.checkpoint(Some(tenant)).unwrap()));
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        (accepted, checkpoints)
    }));
    let harm = async {
        for condition in [Condition::Flaky, Condition::Frozen, Condition::Flaky, Condition::Down].repeat(2) {
            let node = &nodes[chance.random_range(0..3)];
            node.set(condition);
            tokio::time::sleep(Duration::from_millis(chance.random_range(500..3000))).await;
            node.set(Condition::Up);
        }
    };
    let (accepted, checkpoints): (Vec<_>, Vec<_>) = tokio::join!(send, harm).0.into_iter().unzip();

    let mut accepted = accepted.concat();
    accepted.sort_unstable();
    assert!(accepted.len() > 500 && accepted.is_sorted_by(|a, b| a < b), "a hop was accepted twice");
    nodes[0].await_shares(&[3, 3, 0]).await;
    let guest = site.guest().await;
    assert_sound(&guest, checkpoints.concat()).await;
    // A copy that comes before its original is rejected for another reason.
    let [here, there] = [json!(standing(&guest).await), json!(standing(&single).await)];
    assert_eq!(here.to_string().replace("wrong_branch", "replay"), there.to_string().replace("wrong_branch", "replay"));
}

#[tokio::test]
async fn retention_reaches_the_copy_that_waited_for_its_tenants_log() {
    let mut site = Site::new(trusting(&["a"]));
    let (server, guest, single) =
        (site.server("one", false).await, site.guest().await, Rig::new(trusting(&["a"])).await);
    let [root, from_b, ..] = diamond(&acme(), "early");
    for instance in [&*guest, &*single] {
        // B is a stranger, so nothing vouches for the tenant until the root comes.
        for delivery in [&from_b, &root] {
            again(async || instance.submit(&queue(), delivery).await).await;
        }
        again(async || instance.set_retention(&queue(), &acme(), Some(Duration::ZERO)).await).await;
        again(async || instance.remove(&queue(), instance.expired(&acme()).await?).await).await;
    }
    for instance in [&*server, &*single] {
        let report = again(async || instance.verify(VerifyOptions::default()).await).await;
        assert_eq!((report.findings, report.removed), (vec![], 4), "the copy, two deliveries and a new decision");
    }
    assert!(!single.stores("-early").await);
}

#[tokio::test]
async fn one_folder_keeps_the_keys_of_pseudonyms_and_the_others_say_so() {
    let mut site = Site::new(trusting(ALL));
    let (other, keeper) = (site.server("one", false).await, site.guest().await);
    let record = async |node: &Node, task| {
        let report = Report::state(task, TaskState::Submitted, Trigger::Agent).by(Principal::person("zoe@example.com"));
        node.recorder(&queue(), agent("a"), acme()).record(report).await.map(drop)
    };
    let find = async |node: &Node| {
        let search = Search { principal: Some("zoe@example.com".to_owned()), ..Search::default() };
        node.refresh(None).await?;
        node.find(search).next().await.map(|found| found.is_some())
    };
    let forget = async |node: &Node| {
        node.forget(&queue(), &acme(), Erasure::Principal("zoe@example.com"), UnderHold::Refuse).await
    };
    again(async || record(&keeper, "first").await).await;
    for refusal in [record(&other, "second").await.err(), find(&other).await.err(), forget(&other).await.err()] {
        assert!(refusal.unwrap().to_string().contains("another data folder"));
    }
    assert!(again(async || find(&keeper).await).await && again(async || forget(&keeper).await).await);
}
