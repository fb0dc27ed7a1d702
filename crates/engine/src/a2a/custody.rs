//! Of the data folders on one database, one alone keeps the keys behind digests and pseudonyms.
//!
//! Keys never go into the database. With two sets, one person would have two pseudonyms, and an erasure would miss one.

use zeroize::Zeroizing;

use super::vault;
use crate::pipeline::blocking;
use crate::{Error, Instance};

/// In the store's state: the name of a secret that only the keeper's keyring has.
const KEEPER: &[u8] = b"a2a/keeper";
const MARK: &str = "keeper/";

impl Instance {
    /// Fails if another folder keeps the keys, so that an answer without them isn't taken for the truth.
    pub(super) async fn check_custody(&self) -> Result<(), Error> {
        let storage = &self.shared().storage;
        let mark = if self.is_shared() { storage.state.get(KEEPER).await? } else { None };
        if mark.is_some_and(|mark| storage.keyring.get(&String::from_utf8_lossy(&mark)).is_none()) {
            return Err(Error::Conflict(
                "another data folder on this database keeps the keys of digests and pseudonyms; use that one"
                    .to_owned(),
            ));
        }
        Ok(())
    }

    /// Makes this folder the keeper, unless another is. To be called before a new key is stored.
    pub(super) async fn take_custody(&self) -> Result<(), Error> {
        let storage = self.shared().storage.clone();
        if self.is_shared() && storage.state.get(KEEPER).await?.is_none() {
            let mark = [(format!("{MARK}{:032x}", rand::random::<u128>()), Zeroizing::new([0; 32]))];
            let name = mark[0].0.clone();
            blocking(move || storage.keyring.insert(&mark)).await??;
            storage.state.compare_and_swap(KEEPER, None, Some(name.as_bytes())).await?;
        }
        self.check_custody().await
    }

    /// A folder that was migrated with keys in it is their keeper from the start.
    pub(crate) async fn keep_custody(&self) -> Result<(), Error> {
        if self.shared().storage.keyring.names(vault::PREFIX).is_empty() {
            return Ok(());
        }
        match self.take_custody().await {
            // Another folder is the keeper, which matters only to the calls that need the keys.
            Err(Error::Conflict(_)) => Ok(()),
            taken => taken,
        }
    }
}
