//! Reading and changing the trust.

use std::sync::Arc;

use hopseal_core::{AgentId, KeyId, Submitter, Timestamp, Trust};
use hopseal_federation::Outcome;

use super::Instance;
use crate::admin::trust;
use crate::error::Error;
use crate::text::remark;
use crate::trust::change::TrustChange;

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
        trust::apply(&self.engine, submitter, TrustChange::Replace(trust.into())).await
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
        trust::apply(&self.engine, submitter, TrustChange::Load { file: file.into(), previous: previous.map(Arc::new) })
            .await
    }

    /// Marks a key as in other hands since some time, even one that has since left the trust. An earlier time stands.
    pub async fn revoke_key(
        &self,
        submitter: &Submitter,
        agent: &AgentId,
        kid: &KeyId,
        since: Timestamp,
    ) -> Result<Vec<Outcome>, Error> {
        trust::apply(&self.engine, submitter, TrustChange::Revoke { agent: agent.clone(), kid: kid.clone(), since })
            .await
    }

    /// Takes the revocations from a trust file, and nothing else.
    pub async fn revoke_keys_of(&self, submitter: &Submitter, file: Trust) -> Result<Vec<Outcome>, Error> {
        trust::apply(&self.engine, submitter, TrustChange::RevokeAsIn(file.into())).await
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
        trust::apply(&self.engine, submitter, TrustChange::Reinstate { agent: agent.clone(), kid: kid.clone(), reason })
            .await
    }
}
