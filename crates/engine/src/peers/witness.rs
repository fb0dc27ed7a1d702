//! Cosigning a peer's checkpoints.

use hopseal_api::peers::Peer;
use hopseal_core::Hash;
use hopseal_evidence::witness::{AddCheckpoint, Answer, cosign};
use hopseal_evidence::{Checkpoint, merkle};

use super::registry::{self, witnessed_key};
use crate::engine::Engine;
use crate::error::Error;
use crate::shared::witnessed::checkpoint_size;

/// See `Instance::witness`.
pub(crate) async fn witness(engine: &Engine, peer: &Peer, request: &AddCheckpoint) -> Result<Answer, Error> {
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
    let shared = engine.shared();
    let key = witnessed_key(peer, &new.origin);
    loop {
        shared.not_halted()?;
        let seen = shared.witnessed.size(&key);
        let mut cell = shared.cell::<String>(key.clone()).await?;
        if checkpoint_size(cell.value.as_deref()) < seen {
            shared.check_cosigned().await?;
            continue;
        }
        let old =
            cell.value.as_deref().and_then(|signed| Checkpoint::claimed_by(signed).ok()).filter(|old| old.size > 0);
        let extends = match &old {
            Some(old) if old.size != *old_size => return Ok(Answer::Conflict(old.size)),
            Some(old) => merkle::proves_consistency(proof, (old.size, old.root), (new.size, new.root)),
            None if *old_size != 0 => return Ok(Answer::Conflict(0)),
            None => proof.is_empty() && (new.size > 0 || new.root == Hash::of(&[])),
        };
        if !extends {
            if let Some(earlier) = cell.value.filter(|_| old.is_some()) {
                registry::record_equivocation(engine, peer, &new.origin, &earlier, signed).await?;
            }
            return Ok(Answer::Inconsistent);
        }
        // On disk before we answer, and only if no other request got in between.
        if cell.swap(Some(signed.clone())).await? {
            shared.witnessed.learn(&key, signed);
            return Ok(cosign(signed, &engine.shared().identity().notes, engine.shared().now())
                .map_or(Answer::Malformed, Answer::Cosigned));
        }
    }
}
