//! Checkpoints, proofs and verification.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use hopseal_api::evidence::{GetCheckpoint, ListChanges, ProveConsistency, ProveInclusion, ProveTrail, Verify};
use hopseal_api::{Error, Items, Text};
use hopseal_core::Tenant;
use hopseal_engine::VerifyOptions;
use hopseal_evidence::{Checkpoint, Finding};

use super::{Call, Execute};
use crate::lookup::find_trail;

impl Execute for GetCheckpoint {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        call.require_log(self.tenant.as_ref()).await?;
        Ok(Text(match &self.tenant {
            Some(tenant) => call.instance.cosigned_checkpoint(tenant).await?,
            None => call.instance.checkpoint(None)?,
        }))
    }
}

impl Execute for ProveInclusion {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        call.require_log(self.tenant.as_ref()).await?;
        Ok(call.instance.prove_inclusion(self.tenant.as_ref(), self.index).await?)
    }
}

impl Execute for ProveTrail {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let id = find_trail(&call, &self.trail, self.tenant.as_ref()).await?;
        let log = call.instance.log_of(&id);
        call.require_log(log.as_ref()).await?;
        let digits = self.hop.map(|digits| digits.to_ascii_lowercase());
        let mut indexes = Vec::new();
        let mut next = Some(0);
        while let Some(from) = next {
            let page = call.instance.trail_records(&id, from, usize::MAX).await?.unwrap_or_default();
            for (index, record) in page.records {
                let hash = record.delivery().map(|delivery| delivery.hop().hash().to_string());
                if digits.as_ref().is_none_or(|digits| hash.is_some_and(|hash| hash.starts_with(digits))) {
                    indexes.push(index);
                }
            }
            next = page.next;
        }
        if indexes.is_empty() {
            let detail = format!("trail {id} has no such record; `hopseal show {}` draws what it has", self.trail);
            return Err(Error::not_found(detail));
        }
        Ok(Items::new(stream::iter(indexes).then(move |index| {
            let instance = call.instance.clone();
            let log = log.clone();
            async move { Ok(instance.prove_inclusion(log.as_ref(), index).await?) }
        })))
    }
}

impl Execute for ProveConsistency {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        if let Some(tenant) = &self.tenant {
            call.instance.checkpoint(Some(tenant))?;
        }
        require_checkpoints_in_scope(&call, self.tenant, std::slice::from_ref(&self.checkpoint))?;
        Ok(call.instance.prove_consistency(&self.checkpoint).await?)
    }
}

impl Execute for Verify {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let mut check = VerifyOptions::default();
        if self.tenant.is_some() || !call.caller.sees_every_tenant() {
            let tenants = BTreeSet::from_iter(call.tenants_with_logs(self.tenant.as_ref()).await?);
            // A log that a saved checkpoint is of may have been lost, which is a finding.
            if tenants.is_empty() && self.checkpoints.is_empty() {
                return Err(Error::not_found("no such tenant has records here, so there is nothing to verify"));
            }
            check.only = Some(tenants);
        }
        require_checkpoints_in_scope(&call, self.tenant, &self.checkpoints)?;
        check.saved = self.checkpoints;
        check.own_trust = self.own_trust;
        check.witnesses = self.witnesses;
        check.progress = call.service.0.options.progress.clone();
        let mut report = call.instance.verify(check).await?;
        let own_keys = call.instance.keys();
        for key in self.keys.iter().filter(|key| !own_keys.iter().any(|own| own.key == **key)) {
            report.add(Finding::new("the data folder", format!("its instance never had the key {key}")));
        }
        Ok(report)
    }
}

impl Execute for ListChanges {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let tenant = Some(self.bundle.tenant.clone());
        if !call.caller.sees_every_tenant() {
            require_checkpoints_in_scope(&call, tenant, std::slice::from_ref(&self.bundle.checkpoint))?;
        }
        let changes = call.instance.changes_since(&self.bundle).await?;
        Ok(Items::new(stream::iter(changes).map(Ok)))
    }
}

/// Fails unless each checkpoint is of the tenant that is named, or else of one of the caller's.
///
/// The instance would compare a checkpoint with any log of its own, and so tell of another tenant's.
pub(super) fn require_checkpoints_in_scope(call: &Call, named: Option<Tenant>, saved: &[String]) -> Result<(), Error> {
    let key = call.instance.key();
    let scopes = call.scopes(named);
    for note in saved {
        let origin = Checkpoint::claimed_by(note).map_err(Error::invalid)?.origin;
        let is_of = |scope: &Option<Tenant>| scope.is_none() || Checkpoint::origin(&key, scope.as_ref()) == origin;
        if !scopes.iter().any(is_of) {
            let tenants = Vec::from_iter(scopes.iter().flatten().map(Tenant::as_str)).join(" or ");
            return Err(Error::invalid(format!("the checkpoint isn't of tenant {tenants}'s log here")));
        }
    }
    Ok(())
}
