//! The instance's own keys.

use hopseal_api::instance::InstanceKey;
use hopseal_core::{Signer, Submitter};
use hopseal_evidence::VerifierKey;

use super::Instance;
use crate::admin::key_rotation;
use crate::error::Error;
use crate::keys::identity::{Rotation, SECRET};

impl Instance {
    /// How the names of the instance's own secrets start in its keyring. Every process on one store needs those.
    #[doc(hidden)]
    pub const SECRET_PREFIX: &str = SECRET;

    /// The public key with which others check this instance's checkpoints and bundles.
    pub fn key(&self) -> VerifierKey {
        self.shared().key()
    }

    /// Every key that the instance has had, oldest first.
    pub fn keys(&self) -> Vec<InstanceKey> {
        self.shared().identity().keys.clone()
    }

    /// The instance as an agent, for what it attests itself. It is always trusted here, in every tenant.
    pub fn own_signer(&self) -> Signer {
        self.shared().identity().hops.clone()
    }

    /// Replaces the instance's key, signs every log's checkpoint anew, and erases the old secret.
    pub async fn rotate_key(&self, submitter: &Submitter, rotation: Rotation) -> Result<VerifierKey, Error> {
        key_rotation::rotate(&self.engine, submitter, rotation).await
    }
}
