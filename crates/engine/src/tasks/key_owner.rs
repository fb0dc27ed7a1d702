//! Of the data folders on one database, only one owns the keys behind digests and pseudonyms.
//!
//! Keys never go into the database. With two sets, one person would have two pseudonyms, and an erasure would miss one.

use zeroize::Zeroizing;

use crate::blocking::blocking;
use crate::engine::Engine;
use crate::error::Error;
use crate::keys::vault::VAULT_PREFIX;

/// A key in the store's state. Its value is the name of a secret that only the owner's keyring has.
const OWNER: &[u8] = b"a2a/keeper";
const MARKER_PREFIX: &str = "keeper/";

/// Fails if another folder owns the keys. Without them a search would wrongly find nothing.
pub(crate) async fn check(engine: &Engine) -> Result<(), Error> {
    let storage = &engine.shared().storage;
    let marker = if engine.shared().is_shared() { storage.state.get(OWNER).await? } else { None };
    if marker.is_some_and(|marker| storage.keyring.get(&String::from_utf8_lossy(&marker)).is_none()) {
        return Err(Error::Conflict(
            "another data folder on this database keeps the keys of digests and pseudonyms; use that one".to_owned(),
        ));
    }
    Ok(())
}

/// Makes this folder the owner, unless another is. Call it before storing a new key.
pub(crate) async fn claim(engine: &Engine) -> Result<(), Error> {
    let storage = engine.shared().storage.clone();
    if engine.shared().is_shared() && storage.state.get(OWNER).await?.is_none() {
        let marker = [(format!("{MARKER_PREFIX}{:032x}", rand::random::<u128>()), Zeroizing::new([0; 32]))];
        let name = marker[0].0.clone();
        blocking(move || storage.keyring.insert(&marker)).await??;
        storage.state.compare_and_swap(OWNER, None, Some(name.as_bytes())).await?;
    }
    check(engine).await
}

/// A folder that was migrated with keys in it owns them from the start.
pub(crate) async fn claim_if_keys_exist(engine: &Engine) -> Result<(), Error> {
    if engine.shared().storage.keyring.names(VAULT_PREFIX).is_empty() {
        return Ok(());
    }
    match claim(engine).await {
        // Another folder is the owner, which matters only to the calls that need the keys.
        Err(Error::Conflict(_)) => Ok(()),
        taken => taken,
    }
}

/// See `Instance::save_keys`.
pub(crate) async fn save_keys(engine: &Engine) -> Result<(), Error> {
    if !engine.shared().vault().has_unsaved_keys() {
        return Ok(());
    }
    claim(engine).await?;
    let shared = engine.shared().clone();
    match blocking(move || shared.vault().save()).await? {
        // The disk has failed, which the instance's health has to show.
        Err(error) if error.is_transient() && !engine.shared().is_shared() => Err(engine.shared().stop(error)),
        saved => saved,
    }
}
