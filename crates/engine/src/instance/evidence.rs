//! Checkpoints, proofs, bundles and verification.

use std::io::Write;

use hopseal_api::evidence::TrailChange;
use hopseal_core::{Tenant, TrailId};
use hopseal_evidence::{BundleHeader, ConsistencyProof, InclusionProof, Report, Scope};

use super::Instance;
use crate::error::Error;
use crate::evidence::export::{self, ExportOptions};
use crate::evidence::verify::{self, VerifyOptions};
use crate::evidence::{changes_since, proofs};

impl Instance {
    /// Streams a bundle of a tenant's log, or of whole trails from it, to `out`. Returns `out`, flushed, and how many
    /// records it got. The bundle names no other tenant, and holds only hashes of what is outside its scope.
    pub async fn export<W: Write + Send + 'static>(
        &self,
        tenant: &Tenant,
        scope: Scope,
        out: W,
    ) -> Result<(W, u64), Error> {
        self.export_with(tenant, scope, ExportOptions::default(), out).await
    }

    /// As [`Instance::export`], for an auditor who has saved checkpoints or requires witnesses.
    pub async fn export_with<W: Write + Send + 'static>(
        &self,
        tenant: &Tenant,
        scope: Scope,
        options: ExportOptions,
        out: W,
    ) -> Result<(W, u64), Error> {
        export::export_with(&self.engine, tenant, scope, options, out).await
    }

    /// Checks every signature, decision and tree hash of every log. Damage is a finding, not an error.
    pub async fn verify(&self, options: VerifyOptions) -> Result<Report, Error> {
        verify::verify(&self.engine, options).await
    }

    /// The signed checkpoint over all that is durable in a tenant's log, or with `None` in the instance's own.
    /// On a shared store it is as of the last [`Instance::refresh`].
    pub fn checkpoint(&self, tenant: Option<&Tenant>) -> Result<String, Error> {
        self.shared().checkpoint(tenant)
    }

    /// Proves that the record at `index` is in the log, against the latest checkpoint.
    pub async fn prove_inclusion(&self, tenant: Option<&Tenant>, index: u64) -> Result<InclusionProof, Error> {
        proofs::prove_inclusion(&self.engine, tenant, index).await
    }

    /// Proves that the log of a saved checkpoint has only grown since.
    pub async fn prove_consistency(&self, saved: &str) -> Result<ConsistencyProof, Error> {
        proofs::prove_consistency(&self.engine, saved).await
    }

    /// The tenant whose log holds this trail, or `None` if it waits in the instance's own.
    pub fn log_of(&self, trail: &TrailId) -> Option<Tenant> {
        self.shared().home(&trail.tenant).tenant.clone()
    }

    /// The trails in a bundle's scope that have gained records or changed their status since it was made.
    /// A revocation can change a status with no new record.
    pub async fn changes_since(&self, bundle: &BundleHeader) -> Result<Vec<TrailChange>, Error> {
        changes_since::changes_since(&self.engine, bundle).await
    }
}
