//! Submitting deliveries, and following decisions.
//!
//! Both are streams in two directions or without end, so they have routes of their own and no [`Operation`](crate::Operation).

use std::fmt;

use hopseal_core::{AgentId, Branch, Decision, Hash, Reason, Submitter, Tenant, Timestamp, Verdict};
use hopseal_federation::Outcome;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::values::is_false;

/// How deliveries are to be decided and answered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SubmitOptions {
    /// Explain every decision, plain accepts too.
    #[serde(skip_serializing_if = "is_false")]
    pub explain: bool,
    /// Refuse the hops of every other tenant, even if the token covers it.
    pub tenant: Vec<Tenant>,
}

/// What became of a delivery. All that it tells of is on disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    /// The hop's content hash, unless the line couldn't be read.
    pub hash: Option<Hash>,
    /// Its tenant, unless it was refused before it reached its trail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Tenant>,
    /// Its trail's root, unless the line couldn't be read.
    pub trail: Option<Hash>,
    /// Where it was delivered, unless the line couldn't be read.
    pub branch: Option<Branch>,
    /// Who it says signed it, unless it was refused before it reached its trail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<AgentId>,
    /// The verdict and its reason.
    #[serde(flatten)]
    pub decision: Decision,
    /// Its number in its trail, unless it was refused before it reached it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<u64>,
    /// For a replay, where the original is placed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original: Option<Branch>,
    /// Whether it is the second arm of a fork, or opens a branch that another hop opens too.
    #[serde(default, skip_serializing_if = "is_false")]
    pub forks: bool,
    /// If it was refused before it reached its trail, the SHA-256 that is all that the log keeps of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<Hash>,
    /// Set if it is held or was. With `branch`, it tells which delivery a later decision is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Hash>,
    /// Its line in the body, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// Set, in place of `line`, on a new decision on a held delivery.
    #[serde(rename = "redecided", default, skip_serializing_if = "is_false")]
    pub is_redecision: bool,
    /// The decision as a sentence. A plain accept has one only on request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<String>,
    /// New decisions on held deliveries that it moved. Over HTTP they follow it, a line each.
    #[serde(skip)]
    pub moved: Vec<Receipt>,
}

/// One decision in a tenant's log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Decided {
    /// Its record's index in the log.
    pub index: u64,
    /// What happened to the delivery.
    pub change: Change,
    /// The delivery and its decision; for a dismissal, the decision that stood.
    #[serde(flatten)]
    pub receipt: Receipt,
    /// When it was recorded.
    pub observed: Timestamp,
    /// On whose account.
    pub submitter: Submitter,
}

/// What happened to a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// It arrived.
    Delivered,
    /// It was held, and is decided anew.
    Redecided,
    /// It outlasted the observation window.
    Expired,
    /// An operator took it off the quarantine list.
    Discarded,
}

impl SubmitOptions {
    /// As the query string of `POST /v1/deliveries`.
    pub fn to_query(&self) -> Result<String, Error> {
        serde_html_form::to_string(self).map_err(Error::invalid)
    }

    /// From that query string.
    pub fn from_query(query: &str) -> Result<Self, Error> {
        serde_html_form::from_str(query).map_err(|error| Error::invalid(format!("a parameter is wrong: {error}")))
    }
}

impl Receipt {
    /// A receipt with this decision, and nothing else.
    pub fn new(decision: Decision) -> Self {
        Self {
            hash: None,
            tenant: None,
            trail: None,
            branch: None,
            author: None,
            decision,
            number: None,
            original: None,
            forks: false,
            digest: None,
            fingerprint: None,
            line: None,
            is_redecision: false,
            explanation: None,
            moved: Vec::new(),
        }
    }

    /// The receipt for a decision in a trail. With `explain`, even a plain accept is explained.
    pub fn of(outcome: Outcome, explain: bool) -> Self {
        let verdict = outcome.decision.verdict();
        let is_plain = verdict == Verdict::Accept && !outcome.forks;
        Self {
            explanation: (explain || !is_plain).then(|| outcome.to_string()),
            fingerprint: (verdict == Verdict::Quarantine).then_some(outcome.fingerprint),
            hash: Some(outcome.hash),
            tenant: Some(outcome.trail.tenant),
            trail: Some(outcome.trail.root),
            branch: Some(outcome.branch),
            author: Some(outcome.author),
            number: Some(outcome.number),
            original: outcome.original,
            forks: outcome.forks,
            ..Self::new(outcome.decision)
        }
    }

    /// As [`Receipt::of`], for a new decision on a held delivery.
    pub fn of_redecision(outcome: Outcome, explain: bool) -> Self {
        Self { is_redecision: true, fingerprint: Some(outcome.fingerprint), ..Self::of(outcome, explain) }
    }

    /// The verdict with its reason.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// Accept, quarantine or reject.
    pub fn verdict(&self) -> Verdict {
        self.decision.verdict()
    }

    /// Why it wasn't plainly accepted.
    pub fn reason(&self) -> Option<Reason> {
        self.decision.reason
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
            (None, Some(hash), Some(branch)) => write!(f, "hop {} on {branch}: {}", hash.short(), self.decision),
            _ => self.decision.fmt(f),
        }
    }
}
