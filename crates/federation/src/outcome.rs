//! A decision, with what it was about.

use std::fmt;

use hopseal_core::{AgentId, Branch, Claims, Decision, Hash, Reason, TrailId};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::entry::Entry;
use crate::{Trail, explain};

/// What became of one delivery. It displays as a sentence that names the agents and branches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The hop's content hash.
    pub hash: Hash,
    /// The trail that the hop names.
    #[serde(flatten)]
    pub trail: TrailId,
    /// Where it was delivered.
    pub branch: Branch,
    /// Who it says signed it.
    pub author: AgentId,
    /// The verdict and its reason.
    #[serde(flatten)]
    pub decision: Decision,
    /// The delivery's number in its trail; for a repeat, that of the first copy.
    pub number: u64,
    /// For a replay, where the original is placed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original: Option<Branch>,
    /// Whether it is the second arm of a fork, or opens a branch that another hop opens too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub forks: bool,
    /// With `branch`, it tells which delivery a later outcome is about. See [`Claims::fingerprint`].
    #[serde(skip)]
    pub fingerprint: Hash,
    /// Built only where there is something to explain, since most hops are accepted.
    #[serde(skip)]
    explanation: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Outcome")]
struct Whole {
    hash: Hash,
    trail: TrailId,
    branch: Branch,
    author: AgentId,
    #[serde(with = "WholeDecision")]
    decision: Decision,
    number: u64,
    original: Option<Branch>,
    forks: bool,
    fingerprint: Hash,
    explanation: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Decision")]
struct WholeDecision {
    reason: Option<Reason>,
    signature_checked: bool,
}

impl Outcome {
    /// Serialises it without loss, for another process of the same release.
    pub fn serialize_whole<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Whole::serialize(self, serializer)
    }

    /// Reads what [`Outcome::serialize_whole`] wrote.
    pub fn deserialize_whole<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Whole::deserialize(deserializer)
    }
}

impl Trail {
    pub(crate) fn outcome(&self, entry: &Entry, hop: Option<&Claims>) -> Outcome {
        let reason = entry.decision.reason;
        let is_accepted = matches!(reason, None | Some(Reason::Duplicate));
        let reopened =
            (is_accepted && hop.is_none_or(|hop| !hop.opens().is_empty())).then(|| self.opened_twice(entry)).flatten();
        Outcome {
            hash: entry.hash,
            trail: self.id.clone(),
            branch: entry.branch.clone(),
            author: entry.author.clone(),
            decision: entry.decision,
            number: entry.number,
            fingerprint: entry.fingerprint,
            original: self.original(entry).cloned(),
            forks: reason == Some(Reason::Fork) || reopened.is_some(),
            explanation: match reopened {
                Some(child) => {
                    Some(format!("{}; it forks {child}, which another hop opens too", self.explain(entry, None)))
                }
                None => reason.map(|_| self.explain(entry, hop)),
            },
        }
    }

    pub(crate) fn original(&self, entry: &Entry) -> Option<&Branch> {
        let is_replay = entry.decision.reason == Some(Reason::Replay);
        is_replay.then(|| self.placed_entry(&entry.hash)).flatten().map(|original| &original.branch)
    }

    fn opened_twice(&self, entry: &Entry) -> Option<Branch> {
        let (home, slots) = self.slots_after(&entry.hash)?;
        Some(self.entitlements.first_reopened(home, slots)?.branch(home))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.explanation {
            Some(explanation) => f.write_str(explanation),
            None => f.write_str(&explain::accepted(&self.author, self.hash, &self.branch)),
        }
    }
}
