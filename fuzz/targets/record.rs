//! A record means the same as a leaf, in a peer's page and on a bundle's line.
#![no_main]

use std::sync::LazyLock;

use hopseal_core::{Decision, Event, Hash, Reason, Submitter, Tenant};
use hopseal_evidence::exchange::{Cursor, Page, PageRequest, Piece};
use hopseal_evidence::merkle::leaf_hash;
use hopseal_evidence::{Body, Checkpoint, Record, endorse};
use hopseal_federation::{Dismissal, Step};
use hopseal_fuzz::samples::{DELIVERIES, NOW, OPERATOR, TRUST, bundle_of, pick};
use hopseal_fuzz::{Edit, edited};

static LEAVES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let (delivery, agent) = (DELIVERIES[0].clone(), TRUST.agents()[1].clone());
    let (trail, key) = (delivery.hop().trail(), OPERATOR.verifier().clone());
    let decision = Decision { reason: Some(Reason::MissingJoin), signature_checked: true };
    let step = |step, remark: &str| Body::Step { trail: trail.clone(), number: 0, step, remark: remark.into() };
    let bodies = [
        step(Step::Delivered { delivery, decision, first_seen: NOW }, ""),
        step(Step::Redecided { of: 1, decision }, ""),
        step(Step::Dismissed { of: 1, how: Dismissal::Discarded, counts: true }, "why"),
        Body::Refusal { digest: Hash([1; 32]), reason: Reason::Malformed },
        Body::Trust { id: agent.id().clone(), revision: 0, agent: Some(agent) },
        Body::Settled,
        Body::LogOpened(trail.tenant.clone()),
        Body::Moved(trail.clone()),
        Body::Removal { trail: trail.clone(), sealed: true, indexes: vec![1, 300] },
        Body::InstanceKey { endorsement: Some(endorse(&OPERATOR, &key)), key },
        Body::Note(Event::new("hold").with("name", "matter").with("count", 3).with("all", true)),
    ];
    bodies.map(|body| Record { observed: NOW, submitter: Submitter::INSTANCE, body }.to_leaf().unwrap()).into()
});

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Edit>, Vec<Edit>)| {
    let (sample, of_leaf, of_page) = input;
    let leaf = edited(pick(&LEAVES, sample), &of_leaf);
    let Ok(record) = Record::from_leaf(&leaf) else { return };
    let Ok(rewritten) = record.to_leaf() else { return };
    assert_eq!(Record::from_leaf(&rewritten).unwrap(), record);

    let tenant: Tenant = record.trail().map_or_else(|| "acme".parse().unwrap(), |trail| trail.tenant.clone());
    let checkpoint = Checkpoint { origin: String::new(), size: 1, root: leaf_hash(&leaf) };
    let request = PageRequest { tenant: tenant.clone(), cursor: Cursor::default(), known_size: 0 };
    let (pieces, cursor) = (vec![Piece::Leaf(leaf)], request.cursor);
    let page = Page { pieces, request, checkpoint: String::new(), consistency: Vec::new(), cursor };
    let sent = Vec::from_iter(record.delivery().cloned());
    assert_eq!(page.deliveries(&checkpoint).unwrap(), sent);
    if let Some(page) = Page::from_bytes(&edited(page.to_bytes(), &of_page)) {
        assert_eq!(Page::from_bytes(&page.to_bytes()).as_ref(), Some(&page));
        // A peer may withhold a record, and can't put another in its place.
        assert!(page.deliveries(&checkpoint).iter().flatten().all(|delivery| sent.contains(delivery)));
    }

    // The manifest holds only if the line gave the leaf back.
    if let Some((report, _)) = bundle_of(&tenant, &[(record, true)]) {
        assert!(report.bundle.is_some(), "{:?}", report.findings);
    }
});
