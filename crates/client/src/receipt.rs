//! The server's answer to one delivery.

use std::fmt;

use hopseal_core::{AgentId, Branch, Decision, Hash, Reason, Tenant, Verdict};
use serde::Deserialize;

/// What became of a delivery. All that it tells of is on the server's disk.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Receipt {
    /// The hop's content hash, unless it was refused unread.
    pub hash: Option<Hash>,
    /// Its trail's root, likewise.
    pub trail: Option<Hash>,
    /// Where it was delivered, likewise.
    pub branch: Option<Branch>,
    /// Its tenant, unless it was refused on sight.
    pub tenant: Option<Tenant>,
    /// Who it says signed it, likewise.
    pub author: Option<AgentId>,
    /// Its number in its trail, likewise.
    pub number: Option<u64>,
    /// For a replay, where the original is placed.
    pub original: Option<Branch>,
    /// Whether it is the second arm of a fork, or opens a branch that another hop opens too.
    #[serde(default)]
    pub forks: bool,
    reason: Option<Reason>,
    signature_checked: bool,
    explanation: Option<String>,
    /// A later decision on a held delivery has none.
    pub(crate) line: Option<u64>,
    #[serde(skip)]
    pub(crate) moved: Vec<Receipt>,
}

impl Receipt {
    /// The verdict with its reason.
    pub fn decision(&self) -> Decision {
        Decision { reason: self.reason, signature_checked: self.signature_checked }
    }

    /// Accept, quarantine or reject.
    pub fn verdict(&self) -> Verdict {
        self.decision().verdict()
    }

    /// Why it wasn't plainly accepted.
    pub fn reason(&self) -> Option<Reason> {
        self.reason
    }

    /// New decisions on held deliveries that it moved.
    pub fn redecided(&self) -> &[Self] {
        &self.moved
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.explanation, self.hash, &self.branch) {
            (Some(explanation), ..) => f.write_str(explanation),
            (None, Some(hash), Some(branch)) => write!(f, "hop {} on {branch}: {}", hash.short(), self.decision()),
            _ => self.decision().fmt(f),
        }
    }
}
