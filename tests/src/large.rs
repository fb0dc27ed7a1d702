//! Trails within the format's limits that are too large to show at once.

use hopseal::{Delivery, Event};
use serde_json::{Value, json};

use crate::{Forger, START, acme, agent, on};

/// How many hops of [`deep_and_wide`] lead down to its deepest branch, the root among them.
pub const DESCENT: usize = 63;

/// A's trail that goes down as far as the format allows. There, each of `fans` hops opens 256 branches.
///
/// Each of those branches has a path of 4 KB, so 30 such hops fill a part.
pub fn deep_and_wide(nonce: &str, fans: usize) -> Vec<Delivery> {
    let a = agent("a");
    let name = "x".repeat(64);
    let mut all = vec![a.start(&acme(), Event::new("request")).nonce(nonce).open(&name, [a.id()]).sign(START).unwrap()];
    for depth in 1..DESCENT {
        let hop = a.enter(&all[depth - 1], &name, Event::new("call"));
        all.push(if depth + 1 < DESCENT { hop.open(&name, [a.id()]) } else { hop }.sign(START).unwrap());
    }
    for fan in 0..fans {
        let mut hop = a.follow(all.last().unwrap(), Event::new("fan").with("task_id", format!("fan-{fan}")));
        for branch in 0..256 {
            hop = hop.open(&format!("{fan}-{branch}"), [a.id()]);
        }
        all.push(hop.sign(START).unwrap());
    }
    all
}

/// A hop by agent `stranger` after `previous`, on its branch, with these further members in its payload.
pub fn by_stranger(kid: &str, previous: &Delivery, members: Value) -> Delivery {
    let trail = previous.hop().trail();
    let mut payload = json!({
        "v": 1, "iss": agent("stranger").id(), "tenant": trail.tenant, "ts": START, "trail": trail.root,
        "event": {"type": "noise"},
    });
    payload.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    on(previous.branch().as_str(), &Forger(kid).hop(Some(previous.hop().hash()), payload.to_string()))
}

/// A stranger's hops of about 53 KB that each follow `previous`. 400 of them don't fit one part.
pub fn padded(previous: &Delivery, count: usize) -> Vec<Delivery> {
    let agents = Vec::from_iter((0..64).map(|nth| format!("{nth:0200}")));
    let open = json!({"p": agents, "q": agents, "r": agents});
    (0..count).map(|nth| by_stranger("stranger-1", previous, json!({"open": open, "ts": nth}))).collect()
}
