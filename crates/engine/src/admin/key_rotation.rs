//! Replacing the instance's key.

use hopseal_core::Submitter;
use hopseal_evidence::VerifierKey;

use crate::engine::Engine;
use crate::error::Error;
use crate::keys::identity::Rotation;
use crate::write::WriteScope;

/// See `Instance::rotate_key`.
pub(crate) async fn rotate(engine: &Engine, submitter: &Submitter, rotation: Rotation) -> Result<VerifierKey, Error> {
    if engine.members().await?.len() > 1 {
        return Err(Error::Conflict(
            "other processes use this database, and would lack the new key; stop them, rotate, and enrol them anew"
                .to_owned(),
        ));
    }
    let submitter = submitter.clone();
    let key = engine.write_to(WriteScope::All, move |writer| Box::pin(writer.rotate_key(submitter, rotation))).await?;
    engine.wait_until_trust_settles().await.map(|()| key)
}
