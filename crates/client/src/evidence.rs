//! The calls that an embedded instance has under the same names.

use std::io::Write;

use futures_util::TryStreamExt;
use hopseal_api::ErrorKind;
use hopseal_api::evidence::{Export, GetCheckpoint, ProveConsistency, ProveInclusion};
use hopseal_api::instance::GetKey;
use hopseal_api::trails::{GetTrail, Trail};
use hopseal_core::{Tenant, TrailId};
use hopseal_evidence::{ConsistencyProof, InclusionProof, Scope, VerifierKey};

use crate::{Client, Error};

impl Client {
    /// The key that signs the server's checkpoints. An auditor should get it some other way too.
    pub async fn key(&self) -> Result<VerifierKey, Error> {
        Ok(self.call(GetKey {}).await?.key)
    }

    /// One trail. Of a very large trail this is the first part; [`GetTrail`] gives the others.
    pub async fn trail(&self, id: &TrailId) -> Result<Option<Trail>, Error> {
        match self.call(GetTrail { tenant: id.tenant.clone(), trail: id.root, part: None, events: false }).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// The signed checkpoint of a tenant's log.
    pub async fn checkpoint(&self, tenant: &Tenant) -> Result<String, Error> {
        Ok(self.call(GetCheckpoint { tenant: Some(tenant.clone()) }).await?.0)
    }

    /// A proof that the record at `index` is in a tenant's log.
    pub async fn prove_inclusion(&self, tenant: &Tenant, index: u64) -> Result<InclusionProof, Error> {
        self.call(ProveInclusion { tenant: Some(tenant.clone()), index }).await
    }

    /// A proof that a tenant's log has only grown since a saved checkpoint.
    pub async fn prove_consistency(&self, tenant: &Tenant, saved: &str) -> Result<ConsistencyProof, Error> {
        self.call(ProveConsistency { tenant: Some(tenant.clone()), checkpoint: saved.to_owned() }).await
    }

    /// Downloads an evidence bundle to `out`, and returns `out`, flushed.
    pub async fn export<W: Write>(&self, tenant: &Tenant, scope: Scope, mut out: W) -> Result<W, Error> {
        let all = Export::new(tenant.clone());
        let export = match scope {
            Scope::Tenant => all,
            Scope::Trail(root) => Export { trail: Some(root.to_string()), ..all },
            Scope::Period { since, until } => Export { since, until, ..all },
            _ => return Err(Error::Usage("an archive is written by retention".to_owned())),
        };
        let mut bundle = self.answer_to(export).await?.pieces;
        while let Some(piece) = bundle.try_next().await? {
            out.write_all(&piece).map_err(Error::Write)?;
        }
        out.flush().map_err(Error::Write)?;
        Ok(out)
    }
}
