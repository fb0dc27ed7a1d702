//! Cosigning a peer's checkpoints.

use foldhash::HashMap;
use hopseal_core::Hash;
use hopseal_evidence::witness::{AddCheckpoint, Answer, cosign};
use hopseal_evidence::{Checkpoint, merkle};
use parking_lot::Mutex;

use super::Peer;
use crate::shared::Shared;
use crate::{Error, Instance};

pub(super) const WITNESSED: &str = "peers/witnessed/";

/// The latest checkpoint that this process has seen cosigned for each log, by its key in the state.
///
/// A witness whose database forgot a checkpoint would vouch for two histories.
#[derive(Default)]
pub(crate) struct Cosigned(Mutex<HashMap<String, String>>);

impl Cosigned {
    fn learn(&self, key: &str, signed: &str) {
        let mut latest = self.0.lock();
        if size_of(Some(signed)) > size_of(latest.get(key).map(String::as_str)) {
            latest.insert(key.to_owned(), signed.to_owned());
        }
    }
}

impl Shared {
    /// Halts the instance if the state lacks a checkpoint that was cosigned.
    pub(crate) async fn check_cosigned(&self) -> Result<(), Error> {
        // Copied first, or a cosignature that is made during the scan would seem lost.
        let mut unconfirmed = self.cosigned.0.lock().clone();
        for saved in self.saved_under::<String>(WITNESSED).await? {
            let Some(signed) = saved.value.as_deref() else { continue };
            self.cosigned.learn(saved.key(), signed);
            if size_of(Some(signed)) >= size_of(unconfirmed.get(saved.key()).map(String::as_str)) {
                unconfirmed.remove(saved.key());
            }
        }
        let Some(lost) = unconfirmed.values().next().and_then(|signed| Checkpoint::claimed_by(signed).ok()) else {
            return Ok(());
        };
        // They are written back, or the restart that a failing probe brings about would forget them for good.
        for (key, signed) in unconfirmed {
            let mut saved = self.saved::<String>(key).await?;
            if size_of(saved.value.as_deref()) < size_of(Some(&signed)) {
                saved.swap(Some(signed)).await?;
            }
        }
        let Checkpoint { size, origin, .. } = lost;
        Err(self.halt(Error::Lost(format!("the checkpoint of size {size} that was cosigned for {origin}"))))
    }
}

fn size_of(signed: Option<&str>) -> u64 {
    signed.and_then(|signed| Checkpoint::claimed_by(signed).ok()).map_or(0, |checkpoint| checkpoint.size)
}

impl Instance {
    /// Cosigns a checkpoint of `peer`'s, if it extends the last one that we cosigned of that log.
    pub async fn witness(&self, peer: &Peer, request: &AddCheckpoint) -> Result<Answer, Error> {
        let AddCheckpoint { old_size, proof, checkpoint: signed } = request;
        let claimed = Checkpoint::claimed_by(signed).ok().filter(|_| signed.len() <= Checkpoint::MAX_BYTES);
        let Some(claimed) = claimed else { return Ok(Answer::Malformed) };
        if !claimed.tenant(&peer.key).is_some_and(|tenant| peer.audience.tenants.contains(&tenant)) {
            return Ok(Answer::UnknownLog);
        }
        let Ok(new) = Checkpoint::open(signed, std::slice::from_ref(&peer.key)) else { return Ok(Answer::Unsigned) };
        if *old_size > new.size {
            return Ok(Answer::Malformed);
        }
        let shared = self.shared();
        let key = super::registry::witnessed_key(&peer, &new.origin);
        loop {
            shared.not_halted()?;
            let seen = size_of(shared.cosigned.0.lock().get(&key).map(String::as_str));
            let mut saved = shared.saved::<String>(key.clone()).await?;
            if size_of(saved.value.as_deref()) < seen {
                shared.check_cosigned().await?;
                continue;
            }
            let old = saved
                .value
                .as_deref()
                .and_then(|signed| Checkpoint::claimed_by(signed).ok())
                .filter(|old| old.size > 0);
            let extends = match &old {
                Some(old) if old.size != *old_size => return Ok(Answer::Conflict(old.size)),
                Some(old) => merkle::proves_consistency(proof, (old.size, old.root), (new.size, new.root)),
                None if *old_size != 0 => return Ok(Answer::Conflict(0)),
                None => proof.is_empty() && (new.size > 0 || new.root == Hash::of(&[])),
            };
            if !extends {
                if let Some(earlier) = saved.value.filter(|_| old.is_some()) {
                    self.catch(peer, &new.origin, &earlier, signed).await?;
                }
                return Ok(Answer::Inconsistent);
            }
            // On disk before we answer, and only if no other request got in between.
            if saved.swap(Some(signed.clone())).await? {
                shared.cosigned.learn(&key, signed);
                return Ok(cosign(signed, &self.shared().identity().notes, self.now())
                    .map_or(Answer::Malformed, Answer::Cosigned));
            }
        }
    }
}
