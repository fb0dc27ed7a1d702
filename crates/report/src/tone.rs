//! How a status is shown: in words, with a sign, and only then with a colour.

use std::fmt::{self, Display};

use askama::filters::Escaper as _;
use hopseal_core::{BranchStatus, Reason, Verdict};
use hopseal_federation::DeliveryView;

use crate::Escaper;

/// A status in words. It displays as HTML.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Badge {
    /// The class that picks its sign and colour.
    pub(crate) tone: &'static str,
    pub(crate) words: String,
}

impl Badge {
    /// All is well.
    pub fn good(words: impl ToString) -> Self {
        Self { tone: "good", words: words.to_string() }
    }

    /// Not settled.
    pub fn open(words: impl ToString) -> Self {
        Self { tone: "open", words: words.to_string() }
    }

    /// Refused, or wrong.
    pub fn bad(words: impl ToString) -> Self {
        Self { tone: "bad", words: words.to_string() }
    }

    /// Two stories.
    pub fn fork(words: impl ToString) -> Self {
        Self { tone: "fork", words: words.to_string() }
    }

    /// Of no weight.
    pub fn quiet(words: impl ToString) -> Self {
        Self { tone: "quiet", words: words.to_string() }
    }

    /// Of a branch or a trail.
    pub fn status(status: BranchStatus) -> Self {
        let words = status.as_str().replace('_', " ");
        match status {
            BranchStatus::Empty => Self::quiet(words),
            BranchStatus::Confirmed => Self::good(words),
            BranchStatus::ProvenanceUnconfirmed => Self::open(words),
            BranchStatus::Forked => Self::fork(words),
        }
    }

    /// What became of a delivery.
    pub fn fate(delivery: &DeliveryView) -> Self {
        let Some(reason) = delivery.decision.reason else { return Self::good("accepted") };
        let why = reason.as_str().replace('_', " ");
        match (delivery.dismissed, reason.verdict()) {
            _ if reason == Reason::Fork => Self::fork("fork: second arm"),
            (Some(how), _) => Self::quiet(format!("{how}: {why}")),
            (None, Verdict::Quarantine) => Self::open(format!("held: {why}")),
            (None, _) => Self::bad(format!("rejected: {why}")),
        }
    }
}

impl Display for Badge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<span class=\"badge {}\">", self.tone)?;
        Escaper.write_escaped_str(&mut *f, &self.words)?;
        f.write_str("</span>")
    }
}
