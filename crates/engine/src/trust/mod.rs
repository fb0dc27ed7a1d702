//! Changing the trust. No change but a reinstatement withdraws a revocation, and a change that fails is retried.

mod change;
mod history;
mod pending;
mod revocations;
mod superseded;

use std::collections::BTreeSet;
use std::sync::Arc;

use hopseal_core::{AgentId, KeyId, Submitter, Timestamp, Trust};
use hopseal_evidence::Body;
use hopseal_federation::Outcome;

pub(crate) use self::change::{Plan, TrustChange};
pub(crate) use self::pending::{PendingChange, PendingTrust};
use crate::cluster::Logs;
use crate::instance::remark;
use crate::{Error, Instance};

/// Each change returns the new decisions on held deliveries. On a shared store it returns once every member goes by
/// it, and lists only this process's decisions.
///
/// If the store is away, a change fails with [`Error::Unavailable`]. The instance then retries it for as long as it
/// stays open, and takes no delivery meanwhile. A reinstatement isn't retried.
impl Instance {
    /// The trust in force. The instance lists itself in it; see [`Instance::own_signer`].
    pub fn trust(&self) -> Arc<Trust> {
        self.shared().trust()
    }

    /// Records a new trust in place of the old. Revoked keys stay revoked, and stay listed.
    pub async fn set_trust(&self, submitter: &Submitter, trust: Trust) -> Result<Vec<Outcome>, Error> {
        self.change_trust(submitter, TrustChange::Replace(trust.into())).await
    }

    /// As [`Instance::set_trust`], for a file that may be out of date, such as one that is named at each start.
    ///
    /// It doesn't bring back an agent, a key, a tenant or a key's lifetime that has since been taken away. If you have
    /// watched the file being edited, give its `previous` content: what the edit brings back then counts as meant.
    pub async fn load_trust(
        &self,
        submitter: &Submitter,
        file: Trust,
        previous: Option<Trust>,
    ) -> Result<Vec<Outcome>, Error> {
        self.change_trust(submitter, TrustChange::Load { file: file.into(), previous: previous.map(Arc::new) }).await
    }

    /// Marks a key as in other hands since some time, even one that has since left the trust. An earlier time stands.
    pub async fn revoke_key(
        &self,
        submitter: &Submitter,
        agent: &AgentId,
        kid: &KeyId,
        since: Timestamp,
    ) -> Result<Vec<Outcome>, Error> {
        self.change_trust(submitter, TrustChange::Revoke { agent: agent.clone(), kid: kid.clone(), since }).await
    }

    /// Takes the revocations from a trust file, and nothing else.
    pub async fn revoke_keys_of(&self, submitter: &Submitter, file: Trust) -> Result<Vec<Outcome>, Error> {
        self.change_trust(submitter, TrustChange::RevokeAsIn(file.into())).await
    }

    /// Withdraws a revocation, and records who did so and why. What the key has signed meanwhile is decided again.
    pub async fn reinstate_key(
        &self,
        submitter: &Submitter,
        agent: &AgentId,
        kid: &KeyId,
        reason: Option<&str>,
    ) -> Result<Vec<Outcome>, Error> {
        let reason = reason.map(remark).transpose()?.map(str::to_owned);
        self.change_trust(submitter, TrustChange::Reinstate { agent: agent.clone(), kid: kid.clone(), reason }).await
    }

    async fn change_trust(&self, submitter: &Submitter, change: TrustChange) -> Result<Vec<Outcome>, Error> {
        let pending = &self.shared().pending_trust;
        let attempt = pending.attempt(PendingChange {
            submitter: submitter.clone(),
            change: change.clone(),
            requested_at: self.shared().clock.observation_time(),
            before: self.shared().trust(),
        });
        let in_order = pending.order.lock().await;
        let recorded = match self.record_pending_changes().await {
            Ok(()) => self.record_change(submitter, &change, None).await,
            Err(error) => Err(error),
        };
        let redecided = attempt.end(recorded)?;
        drop(in_order);
        self.trust_settled().await?;
        Ok(redecided)
    }

    pub(crate) async fn retry_trust_changes(&self) {
        let pending = &self.shared().pending_trust;
        if pending.check().is_err() {
            let _in_order = pending.order.lock().await;
            if let Err(cause) = self.record_pending_changes().await {
                tracing::debug!(%cause, "a change of trust has failed again");
            }
        }
    }

    async fn record_pending_changes(&self) -> Result<(), Error> {
        let pending = &self.shared().pending_trust;
        while let Some(PendingChange { submitter, change, requested_at, .. }) = pending.oldest() {
            match self.record_change(&submitter, &change, Some(requested_at)).await {
                Ok(_) => {}
                Err(cause) if cause.is_refusal() => {
                    tracing::error!(%cause, "a change of trust that had to wait is refused")
                }
                Err(error) => return Err(error),
            }
            pending.drop_oldest();
        }
        Ok(())
    }

    /// `deferred_since` is the time of the request, if the change had to wait for the store.
    async fn record_change(
        &self,
        submitter: &Submitter,
        change: &TrustChange,
        deferred_since: Option<Timestamp>,
    ) -> Result<Vec<Outcome>, Error> {
        self.shared().store_answers()?;
        if self.is_shared() && self.is_on_record(change.clone()).await? {
            return Ok(Vec::new());
        }
        let submitter = submitter.clone();
        let change = change.clone();
        self.writing(Logs::Own, move |writer| {
            Box::pin(async move {
                let trust = writer.plan(&change).await?.announce();
                if let Some(mut note) = change.note() {
                    if let Some(at) = deferred_since {
                        note = note.with("at", at.to_string());
                    }
                    writer.record_own(&submitter, Body::Note(note));
                }
                let mut redecided = Vec::new();
                writer.change_trust(submitter, trust, &mut |outcome| redecided.push(outcome)).await?;
                Ok(redecided)
            })
        })
        .await
    }

    /// Whether a change would change nothing, so that the instance's own log needn't be borrowed.
    async fn is_on_record(&self, change: TrustChange) -> Result<bool, Error> {
        // A task of its own, since following may change the writer, and then a refused plan would stop the instance.
        self.with_writer(|writer| Box::pin(writer.follow_trust())).await?;
        self.with_writer(|writer| {
            Box::pin(async move {
                let plan = writer.plan(&change).await?;
                let is_on_record = plan.trust == *writer.shared.trust();
                if is_on_record {
                    plan.announce();
                }
                Ok(is_on_record)
            })
        })
        .await
    }
}

/// The agents whose entries aren't the same in both.
pub(crate) fn differing<'a>(old: &'a Trust, new: &'a Trust) -> BTreeSet<&'a AgentId> {
    let ids = old.agents().into_iter().chain(new.agents()).map(|agent| agent.id());
    ids.filter(|id| old.agent(id) != new.agent(id)).collect()
}
