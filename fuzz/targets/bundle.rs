//! A bundle that was edited verifies only if it says the same, and one that its operator signed only if it is true.
#![no_main]

use std::sync::LazyLock;

use arbitrary::Arbitrary;
use hopseal_core::{Decision, Delivery, Lines, Reason, Submitter};
use hopseal_evidence::{Body, BundleCheck, Record, read_trail, verify_bundle};
use hopseal_federation::{Changes, Dismissal, Step, Trail};
use hopseal_fuzz::samples::{NOW, OPERATOR, SCENARIOS, TRUST, bundle_of, file, pick};
use hopseal_fuzz::{Edit, edited, read_plainly};
use serde_json::Value;

#[derive(Arbitrary, Debug)]
enum Input {
    Edited(Vec<Edit>),
    /// A scenario, the order of its events, and a lie about one of its steps.
    Signed(u8, Vec<Happening>, Option<(u8, Lie)>),
}

#[derive(Arbitrary, Debug)]
enum Happening {
    Deliver(u8),
    Discard(u8),
}

#[derive(Arbitrary, Debug)]
enum Lie {
    Omit,
    Repeat,
    Renumber(u64),
    Decide(Option<u8>, bool),
}

libfuzzer_sys::fuzz_target!(|input: Input| match input {
    Input::Edited(edits) => by_an_outsider(&edits),
    Input::Signed(sample, happenings, lie) => by_the_operator(pick(&SCENARIOS, sample).as_str(), &happenings, lie),
});

fn by_an_outsider(edits: &[Edit]) {
    static GENUINE: LazyLock<(String, BundleCheck)> = LazyLock::new(|| {
        (
            file("tests/fixtures/v1/bundle.jsonl"),
            BundleCheck::new(file("tests/fixtures/v1/first.vkey").parse().unwrap()),
        )
    });
    let (genuine, check) = &*GENUINE;
    let bundle = edited(genuine, edits);
    if verify_bundle(&bundle[..], check).is_ok_and(|report| report.is_ok()) {
        assert_eq!(meaning(&bundle), meaning(genuine.as_bytes()));
    }
}

fn meaning(bundle: &[u8]) -> Vec<Value> {
    fn without_defaults(value: &mut Value) {
        if let Value::Object(members) = value {
            members.retain(|_, inner| !matches!(inner, Value::Null | Value::Bool(false)));
            members.values_mut().for_each(without_defaults);
        }
    }
    let read = |line: &[u8]| {
        let mut line = read_plainly(line).expect("a line that parsers read differently");
        without_defaults(&mut line);
        // Anyone may add a signature to a note.
        if let Some(Value::String(note)) = line.get_mut("manifest") {
            note.truncate(note.find("\n\n").unwrap());
        }
        line
    };
    Lines::new(bundle).map(|line| read(line.unwrap().1.bytes().unwrap())).collect()
}

fn by_the_operator(scenario: &str, happenings: &[Happening], lie: Option<(u8, Lie)>) {
    let deliveries: Vec<Delivery> = scenario.lines().flat_map(str::parse).collect();
    let id = deliveries[0].hop().trail();
    let (mut trail, mut changes) = (Trail::new(id.clone()), Changes::default());
    for happening in happenings.iter().take(12) {
        match *happening {
            Happening::Deliver(nth) => match TRUST.check(pick(&deliveries, nth).clone()) {
                Ok(checked) if checked.delivery().hop().trail() == id => {
                    _ = trail.admit(checked, NOW, &TRUST, &mut changes)
                }
                _ => {}
            },
            Happening::Discard(nth) => _ = trail.dismiss(u64::from(nth % 8), Dismissal::Discarded, &mut changes),
        }
    }
    let mut steps = changes.steps.clone();
    if steps.is_empty() {
        return;
    }
    if let Some((nth, lie)) = lie {
        let at = usize::from(nth) % steps.len();
        match (lie, &mut steps[at]) {
            // That a trail has no later record is the operator's word.
            (Lie::Omit, _) if at + 1 < changes.steps.len() => drop(steps.remove(at)),
            (Lie::Repeat, _) => steps.insert(at, steps[at].clone()),
            (Lie::Renumber(new), (number, _)) => *number = new,
            (
                Lie::Decide(reason, signature_checked),
                (_, Step::Delivered { decision, .. } | Step::Redecided { decision, .. }),
            ) => {
                *decision = Decision { reason: reason.map(|nth| *pick(Reason::ALL, nth)), signature_checked };
            }
            _ => {}
        }
    }
    let (is_true, count) = (steps == changes.steps, steps.len());
    let trust = TRUST.agents().into_iter().map(|agent| {
        (Body::Trust { id: agent.id().clone(), revision: 0, agent: Some(agent.within(&id.tenant).into()) }, false)
    });
    let steps = (1..).zip(steps).map(|(nth, (number, step))| {
        (Body::Step { trail: id.clone(), number, step, remark: String::new() }, nth == count)
    });
    let record = |(body, last)| (Record { observed: NOW, submitter: Submitter::INSTANCE, body }, last);
    let (report, bundle) = bundle_of(&id.tenant, &Vec::from_iter(trust.chain(steps).map(record))).unwrap();
    assert_eq!(report.is_ok(), is_true, "{:?}", report.findings);
    if is_true {
        let (_, read) = read_trail(&bundle[..], &BundleCheck::new(OPERATOR.verifier().clone()), "").unwrap();
        assert_eq!(serde_json::json!(read.unwrap().view), serde_json::json!(trail.view(&TRUST)));
        assert_eq!(report.provenance.status(), trail.status(&TRUST));
    }
}
