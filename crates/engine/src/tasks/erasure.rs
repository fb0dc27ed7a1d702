//! Erases the key that ties records to a person or to bodies. The records stay as they are, so the log still verifies.

use hopseal_a2a::TenantKeys;
use hopseal_core::{Event, Submitter, Tenant, Timestamp};

use super::key_owner;
use crate::admin::retention;
use crate::engine::Engine;
use crate::error::Error;
use crate::logs::retention::retention_policy;
use crate::shared::Shared;
use crate::write::WriteScope;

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

/// See `Instance::forget`.
pub(crate) async fn forget(
    engine: &Engine,
    submitter: &Submitter,
    tenant: &Tenant,
    erasure: Erasure<'_>,
    under_hold: UnderHold,
) -> Result<bool, Error> {
    key_owner::check(engine).await?;
    // It fails for a tenant that has no log.
    retention::get(engine, tenant).await?;
    let keys = TenantKeys::new(engine.shared().vault(), tenant.as_str());
    let (key, name) = match erasure {
        Erasure::Principal(principal) => ("pseudonym_key", keys.principal_key_name(principal)),
        Erasure::Digests => (DIGEST_KEY, keys.opening(b"").map(|_| keys.digest_key_name())),
    };
    let Some(name) = name else { return Ok(false) };
    let submitter = submitter.clone();
    let tenant = tenant.clone();
    // On the writer, no hold can be placed between the check and the erasure.
    let erased = engine.write_to(WriteScope::HomeOf(tenant.clone()), move |writer| {
        Box::pin(async move {
            if under_hold == UnderHold::Refuse {
                refuse_if_on_hold(&writer.shared, &tenant).await?;
            }
            // The note comes first: if the erasure then fails, the key is still there and asking again erases it.
            writer.record_note(&submitter, &tenant, Event::new(NOTE).with("key", key)).await?;
            writer.drain().await?;
            // A failure of the keyring leaves the logs intact, so it isn't a failure of the task.
            Ok(writer.shared.vault().erase(&name))
        })
    });
    erased.await??;
    Ok(true)
}

/// When the tenant's digest key was last erased.
pub(crate) async fn digests_erased(engine: &Engine, tenant: &Tenant) -> Result<Option<Timestamp>, Error> {
    let notes = engine.notes_of_kind(tenant, NOTE).await?;
    Ok(notes.into_iter().rfind(|(_, note)| note.text("key") == Some(DIGEST_KEY)).map(|(at, _)| at))
}

async fn refuse_if_on_hold(shared: &Shared, tenant: &Tenant) -> Result<(), Error> {
    let retention = retention_policy(tenant, &*shared.tenant_log(tenant)?).await?;
    match retention.holds.first() {
        Some(hold) => Err(Error::Conflict(format!(
            "tenant {tenant} has the legal hold {:?}, so nothing was erased; release it, or erase despite it",
            hold.name
        ))),
        None => Ok(()),
    }
}
