//! Which checks a delivery passed, derived from its reason: the first failed check decides, so all earlier ones passed.

use hopseal_core::{Decision, Reason, Verdict};

use crate::Badge;

/// In the order in which they are made, each with the reasons for which it fails.
const CHECKS: [(&str, &[Reason]); 11] = [
    ("Well formed, with no credential", &[Reason::Malformed, Reason::SensitiveContent]),
    ("The signature fits the key", &[Reason::BadSignature]),
    ("Not already placed elsewhere", &[Reason::Replay]),
    ("Not signed for another branch", &[Reason::WrongBranch]),
    ("Its predecessor is placed", &[Reason::MissingPredecessor]),
    ("This branch may follow it", &[Reason::BrokenLink]),
    ("The signer is entitled to the branch", &[Reason::NotEntitled]),
    ("The key is known and valid", &[Reason::UnknownSigner, Reason::KeyNotValid]),
    ("The signer may sign in this tenant", &[Reason::OutsideTenant]),
    ("The hops that it joins are placed", &[Reason::MissingJoin]),
    ("It alone belongs in its slot", &[Reason::Fork, Reason::SiblingUnreconciled]),
];

pub(crate) fn results(decision: Decision) -> Vec<(&'static str, Badge)> {
    let stop = decision.reason.and_then(|reason| CHECKS.iter().position(|(_, reasons)| reasons.contains(&reason)));
    let result = |(at, (name, reasons)): (usize, (&'static str, &[Reason]))| {
        let badge = match stop {
            Some(stop) if at > stop => Badge::quiet("not reached"),
            Some(stop) if at == stop && decision.verdict() == Verdict::Quarantine => Badge::open("waiting"),
            Some(stop) if at == stop => Badge::bad("failed"),
            _ if reasons == [Reason::BadSignature] && !decision.signature_checked => Badge::open("not checked"),
            _ => Badge::good("passed"),
        };
        (name, badge)
    };
    CHECKS.into_iter().enumerate().map(result).collect()
}

/// What would release a delivery that is held for this reason.
pub fn remedy(reason: Option<Reason>) -> &'static str {
    match reason {
        Some(Reason::MissingPredecessor) => "submitting its predecessor",
        Some(Reason::MissingJoin) => "submitting the hops that it joins",
        Some(Reason::UnknownSigner) => "adding its key to the trust file, if the key really is that agent's",
        Some(Reason::KeyNotValid) => "correcting the key's nbf, exp or revoked in the trust file, if it is wrong",
        Some(Reason::OutsideTenant) => "adding the tenant to that agent in the trust file",
        _ => "submitting the hops that belong on its sibling branches",
    }
}
