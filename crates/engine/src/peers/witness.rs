//! Cosigning a peer's checkpoints.

use hopseal_core::Hash;
use hopseal_evidence::witness::{AddCheckpoint, Answer, cosign};
use hopseal_evidence::{Checkpoint, merkle};

use super::Peer;
use crate::{Error, Instance};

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
        loop {
            let mut saved = self.shared().saved::<String>(peer.witnessed_key(&new.origin)).await?;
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
                return Ok(cosign(signed, &self.shared().identity().notes, self.now())
                    .map_or(Answer::Malformed, Answer::Cosigned));
            }
        }
    }
}
