//! Checkpoints, proofs, exports and verification.

use hopseal_core::{BranchStatus, Tenant, Timestamp, TrailId, Trust};
use hopseal_evidence::{BundleHeader, Checkpoint, ConsistencyProof, InclusionProof, Report, VerifierKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operation;
use crate::values::AnyTime;
use crate::{Document, Download, Error, Input, Items, Text};

/// Read a log's signed checkpoint, as a C2SP signed note.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GetCheckpoint {
    /// Whose log. Without it, the instance's own, which needs the role in every tenant.
    pub tenant: Option<Tenant>,
}
operation!(
    GetCheckpoint -> Text, Get ["/v1/tenants/{tenant}/checkpoint", "/v1/checkpoint"], Input::Query, Lookup,
    Tenant(Read) in tenant
);

/// Prove that one record is in a log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProveInclusion {
    /// Whose log. Without it, the instance's own, which needs the role in every tenant.
    pub tenant: Option<Tenant>,
    /// The record's position.
    pub index: u64,
}
operation!(
    ProveInclusion -> InclusionProof,
    Get ["/v1/tenants/{tenant}/proofs/inclusion/{index}", "/v1/proofs/inclusion/{index}"], Input::Query, Scan,
    Tenant(Read) in tenant
);

/// Prove that each of a trail's records is in its log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProveTrail {
    /// The trail's tenant, if several have a trail with this id.
    pub tenant: Option<Tenant>,
    /// The trail's id, or the start of it.
    pub trail: String,
    /// Only the deliveries of the hop whose hash starts with these hex digits.
    pub hop: Option<String>,
}
operation!(ProveTrail -> Items<InclusionProof>, Get ["/v1/proofs/inclusion"], Input::Query, Scan, Tenant(Read) in tenant);

/// Prove that a log has only grown since the saved checkpoint in the body. If it hasn't, the answer is 409.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProveConsistency {
    /// The tenant whose log the checkpoint must be of.
    pub tenant: Option<Tenant>,
    /// The saved checkpoint.
    #[serde(skip)]
    pub checkpoint: String,
}
operation!(
    ProveConsistency -> ConsistencyProof, Post ["/v1/tenants/{tenant}/proofs/consistency", "/v1/proofs/consistency"],
    Input::Bytes("text/plain", Checkpoint::MAX_BYTES), Scan, Tenant(Read) in tenant;

    fn take_document(&mut self) -> Result<Option<Document>, Error> {
        Ok(Some(Document::Bytes(std::mem::take(&mut self.checkpoint).into())))
    }

    fn set_document(&mut self, document: Document) -> Result<(), Error> {
        self.checkpoint = document.into_text()?;
        Ok(())
    }
);

/// Export a tenant's log, one trail or one period: as an evidence bundle, or as rows for other tools.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Export {
    /// Which tenant.
    pub tenant: Tenant,
    /// Only this trail: its id, or the start of it.
    pub trail: Option<String>,
    /// Only trails with a record that was observed at this time or later. Each is exported whole.
    #[serde(default, with = "AnyTime")]
    pub since: Option<Timestamp>,
    /// Only trails with a record that was observed before this time.
    #[serde(default, with = "AnyTime")]
    pub until: Option<Timestamp>,
    /// Checkpoints that the auditor saved, and will compare the bundle with.
    #[serde(default)]
    pub checkpoint: Vec<String>,
    /// Peers that must have cosigned. The bundle then speaks as of the latest checkpoint that all of them have.
    #[serde(default)]
    pub witness: Vec<String>,
    /// What to export it as. Only a bundle can be verified.
    #[serde(default)]
    pub format: ExportFormat,
}
operation!(Export -> Download, Get ["/v1/export", "/v1/tenants/{tenant}/bundle"], Input::Query, Scan, Tenant(Read) in tenant);

/// Check every signature, decision and tree hash of the stored logs. Damage is a finding, not an error.
///
/// The instance's own log is checked too, if no tenant is named and the caller may see every tenant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Verify {
    /// Only this tenant's log. Without it, every log that the caller may see.
    pub tenant: Option<Tenant>,
    /// Keys that the instance must have, or have had.
    pub keys: Vec<VerifierKey>,
    /// Checkpoints that were saved earlier, which the logs must extend.
    pub checkpoints: Vec<String>,
    /// The keys of witnesses that must each have cosigned all of every tenant's log.
    pub witnesses: Vec<VerifierKey>,
    /// The auditor's own trust file. It isn't recorded, and gives a second report on provenance.
    pub own_trust: Option<Trust>,
}
operation!(Verify -> Report, Post ["/v1/verification"], Input::LARGE_JSON, Job, Tenant(Read) in tenant);

/// List the trails of a bundle that have gained records or changed their status since it was made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListChanges {
    /// The `header` of the bundle's first line.
    pub bundle: BundleHeader,
}
operation!(ListChanges -> Items<TrailChange>, Post ["/v1/changes"], Input::Json(1 << 20), Scan, Tenant(Read) in bundle.tenant);

/// What a log is exported as.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExportFormat {
    /// JSON Lines with proofs and a signed manifest.
    #[default]
    Bundle,
    /// OCSF events as JSON Lines, one for each delivery.
    Ocsf,
    /// CSV that is safe to open in a spreadsheet, with a row for each delivery.
    Csv,
}

/// A trail that no longer stands as a bundle shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TrailChange {
    /// Which trail.
    #[serde(flatten)]
    pub trail: TrailId,
    /// Its status in the bundle; `None` if retention has removed it since.
    pub then: Option<BranchStatus>,
    /// Its status now; `None` likewise.
    pub now: Option<BranchStatus>,
    /// How many records it has gained.
    pub new_records: u64,
}

impl TrailChange {
    /// Whether the bundle gives another status than the instance now does.
    pub fn status_differs(&self) -> bool {
        self.then != self.now || self.now.is_none()
    }
}

impl Export {
    /// A bundle of a tenant's whole log.
    pub fn new(tenant: Tenant) -> Self {
        Self {
            tenant,
            trail: None,
            since: None,
            until: None,
            checkpoint: Vec::new(),
            witness: Vec::new(),
            format: ExportFormat::Bundle,
        }
    }
}
