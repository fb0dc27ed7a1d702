//! How an auditor who holds an instance's old key comes to trust its new one.

use crate::{NoteSigner, VerifierKey, note};

/// It has spaces, so that it can never be mistaken for a checkpoint's first line.
const HEADING: &str = "hopseal key rotation v1\n";

/// A note in which `old` names its successor.
pub fn endorse(old: &NoteSigner, new: &VerifierKey) -> String {
    old.sign(&format!("{HEADING}{new}\n"))
}

/// `trusted`, and every key that they endorse, directly or through other keys, once each. Give endorsements oldest
/// first.
pub fn successors(trusted: &[VerifierKey], endorsements: &[String]) -> Vec<VerifierKey> {
    let mut keys = trusted.to_vec();
    for endorsement in endorsements {
        // Skip keys that are known already. Anyone can repeat an endorsement, and each copy would slow the next check.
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
