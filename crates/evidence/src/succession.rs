//! How an auditor who holds an instance's old key comes to trust its new one.

use crate::{NoteSigner, VerifierKey, note};

/// The spaces keep it from ever being a checkpoint's first line.
const HEADING: &str = "hopseal key rotation v1\n";

/// A note in which `old` names its successor.
pub fn endorse(old: &NoteSigner, new: &VerifierKey) -> String {
    old.sign(&format!("{HEADING}{new}\n"))
}

/// `trusted`, and every key that they endorse, directly or in turn. Endorsements come oldest first.
pub fn successors(trusted: &[VerifierKey], endorsements: &[String]) -> Vec<VerifierKey> {
    let mut keys = trusted.to_vec();
    for endorsement in endorsements {
        let name = note::split(endorsement).ok().and_then(|(_, lines)| Some(lines.first()?.0));
        let namesakes: Vec<_> = keys.iter().filter(|key| Some(key.name()) == name).cloned().collect();
        let endorsed =
            note::open(endorsement, &namesakes).ok().and_then(|text| text.strip_prefix(HEADING)?.parse().ok());
        // An instance keeps its name, so a successor can't pose as another instance.
        keys.extend(endorsed.filter(|new: &VerifierKey| Some(new.name()) == name));
    }
    keys
}
