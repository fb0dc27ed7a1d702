//! Reading and changing the trust, and finding what a key has signed.

use futures_util::TryStreamExt;
use hopseal_api::deliveries::Receipt;
use hopseal_api::trust::{FindExposure, GetTrust, ReinstateKey, RevokeKey, SetTrust, TrustChanged};
use hopseal_api::{Error, Items};
use hopseal_core::{Timestamp, Trust};
use hopseal_engine::{ExposureSearch, Field, Query};
use hopseal_federation::Outcome;

use super::{Call, Execute};

impl Execute for GetTrust {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        Ok(Trust::clone(&call.instance.trust()))
    }
}

impl Execute for SetTrust {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let agents = Some(self.trust.agents().len());
        let redecided = if !may_replace_trust(&call) {
            only_revoke(&call, self.trust).await?
        } else if self.may_be_old {
            call.instance.load_trust(&call.caller.name, self.trust, None).await?
        } else {
            call.instance.set_trust(&call.caller.name, self.trust).await?
        };
        Ok(TrustChanged { agents, ..changed(redecided, self.decisions) })
    }
}

impl Execute for RevokeKey {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let redecided = call.instance.revoke_key(&call.caller.name, &self.agent, &self.kid, self.since).await?;
        Ok(changed(redecided, self.decisions))
    }
}

impl Execute for ReinstateKey {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let reason = self.reason.as_deref();
        let redecided = call.instance.reinstate_key(&call.caller.name, &self.agent, &self.kid, reason).await?;
        Ok(changed(redecided, self.decisions))
    }
}

impl Execute for FindExposure {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let Self { tenant, agent, kid, since } = self;
        let trust = call.instance.trust();
        // The trust is no business of a caller who shares no tenant with the agent.
        let is_shared = |entry: &&std::sync::Arc<hopseal_core::Agent>| {
            call.scopes(None).iter().any(|scope| scope.as_ref().is_none_or(|tenant| entry.tenants().contains(tenant)))
        };
        let revoked = trust.agent(&agent).filter(is_shared).and_then(|entry| entry.key(&kid)?.revoked);
        let since = since.or(revoked.map(Timestamp::from_seconds)).ok_or_else(|| {
            Error::invalid(format!(
                "the recorded trust doesn't revoke key {kid} of {agent}; apply the trust file, or give --since"
            ))
        })?;
        let trails = call.trails(tenant, Query::default().with(Field::Agent, agent.as_str()));
        let mut search = ExposureSearch::new(&agent, &kid, since);
        Ok(Items::new(trails.try_filter_map(move |history| std::future::ready(Ok(search.add(&history))))))
    }
}

/// A watched trust file would undo a token's change at its next edit. The folder's owner can edit that file too.
pub(super) fn may_replace_trust(call: &Call) -> bool {
    !call.service.0.options.trust_is_from_file || call.caller.is_owner()
}

/// Records the revocations in `asked`, and fails if it differs from the trust in any other way.
async fn only_revoke(call: &Call, mut asked: Trust) -> Result<Vec<Outcome>, Error> {
    let redecided = call.instance.revoke_keys_of(&call.caller.name, asked.clone()).await?;
    let mut in_force = Trust::clone(&call.instance.trust());
    for trust in [&mut asked, &mut in_force] {
        trust.remove(call.instance.own_signer().id());
    }
    if asked != in_force {
        return Err(Error::conflict(
            "this server takes its trust from a file, which would undo the change; edit that file. Any revocation in \
             the request is recorded, and nothing else",
        ));
    }
    Ok(redecided)
}

fn changed(redecided: Vec<Outcome>, lists_decisions: bool) -> TrustChanged {
    let count = redecided.len();
    let receipts = redecided.into_iter().map(|outcome| Receipt::of_redecision(outcome, true));
    TrustChanged { agents: None, redecided: count, decisions: lists_decisions.then(|| receipts.collect()) }
}
