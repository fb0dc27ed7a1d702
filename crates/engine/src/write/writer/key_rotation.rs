//! Replacing the instance's key.

use std::sync::Arc;

use hopseal_core::Submitter;
use hopseal_evidence::VerifierKey;

use super::Writer;
use crate::error::Error;
use crate::keys::identity::{Identity, Rotation};

impl Writer {
    pub(crate) async fn rotate_key(&mut self, submitter: Submitter, rotation: Rotation) -> Result<VerifierKey, Error> {
        self.is_dirty = true;
        let shared = self.shared.clone();
        let keyring = &*shared.storage.keyring;
        let identity = Arc::new(Identity::next(keyring, Some((&shared.identity(), rotation)), self.now)?);
        shared.set_identity(identity.clone());
        self.record_own(&submitter, identity.announcement());
        self.touch_every_log();
        self.drain().await?;
        identity.erase_old_secrets(keyring)?;
        self.change_trust(submitter, (*shared.trust()).clone(), &mut |_| {}).await?;
        Ok(identity.notes.verifier().clone())
    }
}
