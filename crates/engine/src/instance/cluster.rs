//! Sharing a store with other processes.

use hopseal_api::instance::{Member, Offer};
use hopseal_core::{Submitter, Tenant};
use hopseal_evidence::exchange::Credential;

use super::Instance;
use crate::cluster::Membership;
use crate::error::Error;
#[cfg(feature = "a2a")]
use crate::tasks::key_owner;

impl Instance {
    /// The most bytes that a [`MemberLink`](crate::MemberLink) is given to carry.
    pub const MAX_FORWARDED_BYTES: usize = 8 << 20;

    /// Whether other processes may use its store at the same time. It is then a [`Member`].
    pub fn is_shared(&self) -> bool {
        self.shared().is_shared()
    }

    /// Whether this process writes the instance's own log. Work that only one member should do goes by this.
    pub fn leads(&self) -> bool {
        self.shared().own_log().is_writable() && self.shared().store_answers().is_ok()
    }

    /// Offers to write a share of the logs, or with `None` hands them to other servers.
    pub fn offer(&self, offer: Option<Offer>) {
        if let Some(membership) = self.engine.membership() {
            membership.offer(offer);
        }
    }

    /// The processes that use a shared store, this one included. One that died is listed until its lease ends.
    pub async fn members(&self) -> Result<Vec<Member>, Error> {
        self.engine.members().await
    }

    /// Takes in what other members have committed to a tenant's log, or with `None` to any. Every query does that by
    /// itself, but for those that don't wait: [`Instance::tenants`], [`Instance::checkpoint`] and [`Instance::heads`].
    pub async fn refresh(&self, tenant: Option<&Tenant>) -> Result<(), Error> {
        self.shared().refresh(tenant).await
    }

    /// Whether this token from a [`MemberLink`](crate::MemberLink) was made lately, with the instance's own key.
    #[doc(hidden)]
    pub fn is_member(&self, token: &str) -> bool {
        let key = self.key();
        self.is_shared() && Credential::parse(token).and_then(|one| one.verify(&key, key.name(), self.now())).is_some()
    }

    /// Decides what a member forwarded, as far as this process writes its logs, and returns the answer for it.
    #[doc(hidden)]
    pub async fn decide_forwarded(&self, request: &[u8]) -> Result<Vec<u8>, Error> {
        let Some(membership) = self.engine.membership() else {
            return Err(Error::Invalid("this store isn't shared".to_owned()));
        };
        membership.answer(request, |submitter, note| self.engine.note_own(submitter, note)).await
    }

    /// Waits until this process has its share of the logs, and applies the configured trust.
    pub(super) async fn join(&self, membership: &Membership) -> Result<(), Error> {
        membership.wait_until_joined().await?;
        #[cfg(feature = "a2a")]
        key_owner::claim_if_keys_exist(&self.engine).await?;
        if let Some(file) = self.config().trust.clone() {
            self.load_trust(&Submitter::INSTANCE, file, None).await?;
        }
        Ok(())
    }
}
