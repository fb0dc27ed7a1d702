//! What an audit found. Integrity and provenance are separate: an intact log can tell of a forked trail.

use std::fmt;

use hopseal_core::{BranchStatus, Hash, Trust};
use hopseal_federation::{Parts, Trail, TrailView};
use serde::{Deserialize, Serialize};

use crate::BundleHeader;

/// How many findings, and how many troubled trails, a report lists. It counts them all.
const LISTED: usize = 1000;
/// No more troubled trails are listed once those that are take about this much memory.
const LISTED_BYTES: usize = 2 * Parts::BYTES;

/// The result of checking a data folder or a bundle.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Verification"))]
#[non_exhaustive]
pub struct Report {
    /// How many records were checked.
    pub records: u64,
    /// How many records retention has removed, by the log's own account.
    pub removed: u64,
    /// Signs of tampering, of a cut, or of a wrong decision: the first thousand.
    pub findings: Vec<Finding>,
    /// How many more findings there are.
    pub more_findings: u64,
    /// How the trails stand under the trust that the log records.
    pub provenance: Provenance,
    /// How they stand under the auditor's own trust file, if one was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_provenance: Option<Provenance>,
    /// For a bundle, what it covers and as of when.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<BundleHeader>,
}

/// One thing that is wrong with the evidence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "IntegrityFinding"))]
#[non_exhaustive]
pub struct Finding {
    /// Where: a line of a bundle, a record of a log, or the whole of either.
    pub place: String,
    /// What is wrong there.
    pub problem: String,
}

/// How many trails have each status.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Provenance {
    /// Trails whose story nothing on record could change.
    pub confirmed: u64,
    /// Trails with a doubt.
    pub provenance_unconfirmed: u64,
    /// Trails with a fork.
    pub forked: u64,
    /// Trails with nothing placed, and no doubt.
    pub empty: u64,
    /// Under an auditor's own trust file, deliveries whose signature doesn't fit the key that it lists.
    pub bad_signatures: u64,
    /// The first thousand unconfirmed or forked trails, or fewer if they are large; the counts above have them all.
    /// A trail in several parts is shown by its first part with a fork or a doubt.
    pub troubled: Vec<TrailView<Hash>>,
    #[serde(skip)]
    troubled_bytes: usize,
}

impl Report {
    /// Whether the evidence is intact and rightly decided. That says nothing of [`Report::provenance`].
    pub fn is_ok(&self) -> bool {
        self.findings.is_empty()
    }

    /// Adds a finding.
    pub fn add(&mut self, finding: Finding) {
        if self.findings.len() < LISTED { self.findings.push(finding) } else { self.more_findings += 1 }
    }

    /// Adds the report on another log.
    pub fn merge(&mut self, other: Self) {
        self.records += other.records;
        self.removed += other.removed;
        self.more_findings += other.more_findings;
        for finding in other.findings {
            self.add(finding);
        }
        self.provenance.merge(other.provenance);
        if let Some(own) = other.own_provenance {
            self.own_provenance.get_or_insert_default().merge(own);
        }
    }
}

impl From<Finding> for Report {
    fn from(finding: Finding) -> Self {
        Self { findings: vec![finding], ..Self::default() }
    }
}

impl Finding {
    /// A problem at a place.
    pub fn new(place: impl Into<String>, problem: impl ToString) -> Self {
        Self { place: place.into(), problem: problem.to_string() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.problem)
    }
}

impl Provenance {
    /// The status of the worst trail.
    pub fn status(&self) -> BranchStatus {
        let counts = [
            (self.forked, BranchStatus::Forked),
            (self.provenance_unconfirmed, BranchStatus::ProvenanceUnconfirmed),
            (self.confirmed, BranchStatus::Confirmed),
        ];
        counts.into_iter().find(|(count, _)| *count > 0).map_or(BranchStatus::Empty, |(_, status)| status)
    }

    pub(super) fn count(&mut self, trail: Trail, trust: &Trust) {
        let status = trail.status(trust);
        *match status {
            BranchStatus::Empty => &mut self.empty,
            BranchStatus::Confirmed => &mut self.confirmed,
            BranchStatus::ProvenanceUnconfirmed => &mut self.provenance_unconfirmed,
            BranchStatus::Forked => &mut self.forked,
        } += 1;
        if status > BranchStatus::Confirmed && self.troubled.len() < LISTED && self.troubled_bytes < LISTED_BYTES {
            self.troubled_bytes += trail.weight().min(Parts::BYTES);
            let parts = trail.into_parts(trust);
            self.troubled.extend(parts.view(parts.first_troubled().unwrap_or(1)).map(TrailView::with_hashes));
        }
    }

    fn merge(&mut self, other: Self) {
        self.confirmed += other.confirmed;
        self.provenance_unconfirmed += other.provenance_unconfirmed;
        self.forked += other.forked;
        self.empty += other.empty;
        self.bad_signatures += other.bad_signatures;
        if self.troubled_bytes < LISTED_BYTES {
            self.troubled_bytes += other.troubled_bytes;
            self.troubled.extend(other.troubled.into_iter().take(LISTED - self.troubled.len()));
        }
    }
}
