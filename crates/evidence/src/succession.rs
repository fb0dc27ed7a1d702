//! How an auditor who holds an instance's old key comes to trust its new one.

use crate::{NoteSigner, VerifierKey, note};

/// The spaces keep it from ever being a checkpoint's first line.
const HEADING: &str = "hopseal key rotation v1\n";

/// A note in which `old` names its successor.
pub fn endorse(old: &NoteSigner, new: &VerifierKey) -> String {
    old.sign(&format!("{HEADING}{new}\n"))
}

/// `trusted`, and once each the keys that they endorse, directly or in turn. Endorsements come oldest first.
pub fn successors(trusted: &[VerifierKey], endorsements: &[String]) -> Vec<VerifierKey> {
    let mut keys = trusted.to_vec();
    for endorsement in endorsements {
        // Anyone can repeat an endorsement, which must not multiply the keys that the next is tried with.
        let Some(new) = named_in(endorsement).filter(|new| !keys.contains(new)) else { continue };
        // An instance keeps its name, so a successor can't pose as another instance.
        let namesakes: Vec<_> = keys.iter().filter(|key| key.name() == new.name()).cloned().collect();
        if note::open(endorsement, &namesakes).is_ok() {
            keys.push(new);
        }
    }
    keys
}

fn named_in(endorsement: &str) -> Option<VerifierKey> {
    note::split(endorsement).ok()?.0.strip_prefix(HEADING)?.parse().ok()
}
