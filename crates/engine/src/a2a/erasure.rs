//! Erases the key that ties records to a person or to bodies. The records stay as they are, so the log still verifies.

use hopseal_a2a::TenantKeys;
use hopseal_core::{Event, Submitter, Tenant, Timestamp};

use crate::pipeline::blocking;
use crate::{Error, Instance};

const NOTE: &str = "erasure";
const DIGEST_KEY: &str = "digest_key";

/// What to erase.
#[derive(Clone, Copy)]
pub enum Erasure<'a> {
    /// The key behind one principal's pseudonym and the fingerprints of their tokens. Give their name in clear.
    Principal(&'a str),
    /// The key behind all of the tenant's digests so far, and the fingerprints of credentials that name nobody.
    Digests,
}

/// What to do if the tenant has a legal hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnderHold {
    /// Refuse: the key may be needed as evidence.
    Refuse,
    /// Erase all the same.
    Erase,
}

impl Instance {
    /// Erases a key for good, and says whether there was one. The log gets a note of it that names nobody.
    ///
    /// This doesn't reach older backups, or what other signers wrote in clear.
    pub async fn forget(
        &self,
        submitter: &Submitter,
        tenant: &Tenant,
        erasure: Erasure<'_>,
        under_hold: UnderHold,
    ) -> Result<bool, Error> {
        self.check_custody().await?;
        let holds = self.retention(tenant).await?.holds;
        let keys = TenantKeys::new(self.vault(), tenant.as_str());
        let (key, name) = match erasure {
            Erasure::Principal(principal) => ("pseudonym_key", keys.principal_key_name(principal)),
            Erasure::Digests => (DIGEST_KEY, keys.opening(b"").map(|_| keys.digest_key_name())),
        };
        let Some(name) = name else { return Ok(false) };
        if let Some(hold) = holds.first().filter(|_| under_hold == UnderHold::Refuse) {
            return Err(Error::Request(format!(
                "tenant {tenant} has the legal hold {:?}, so nothing was erased; release it, or erase despite it",
                hold.name
            )));
        }
        // The note comes first: if the erasure then fails, the key is still there and asking again erases it.
        self.note(submitter, tenant, Event::new(NOTE).with("key", key)).await?;
        let instance = self.clone();
        blocking(move || instance.vault().erase(&name)).await?.map(|()| true)
    }

    /// When the tenant's digest key was last erased.
    pub(super) async fn digests_erased(&self, tenant: &Tenant) -> Result<Option<Timestamp>, Error> {
        let notes = self.notes_of_kind(tenant, NOTE).await?;
        Ok(notes.into_iter().rfind(|(_, note)| note.text("key") == Some(DIGEST_KEY)).map(|(at, _)| at))
    }
}
