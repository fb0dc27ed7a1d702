//! Checkpoints, and proofs against them.

use hopseal_core::Tenant;
use hopseal_evidence::{ConsistencyProof, InclusionProof, merkle};
use hopseal_log::Stored;

use crate::engine::Engine;
use crate::engine::snapshot::LogHead;
use crate::error::Error;

/// See `Instance::prove_inclusion`.
pub(crate) async fn prove_inclusion(
    engine: &Engine,
    tenant: Option<&Tenant>,
    index: u64,
) -> Result<InclusionProof, Error> {
    let snapshot = engine.snapshot(tenant).await?;
    let LogHead { log, size, checkpoint } = snapshot.head(tenant)?;
    let path = merkle::inclusion_path(index, *size);
    let path =
        path.ok_or_else(|| Error::Invalid(format!("the log has no record {index}: its last is {}", size - 1)))?;
    let (_, stored) =
        log.raw.read(&[index]).await?.pop().ok_or_else(|| log.damaged(format!("record {index} is missing")))?;
    Ok(InclusionProof {
        checkpoint: checkpoint.clone(),
        endorsements: snapshot.identity.endorsements(),
        index,
        leaf: match &stored {
            Stored::Leaf(leaf) => Some(InclusionProof::encode_leaf(leaf)),
            Stored::Removed(_) => None,
        },
        leaf_hash: stored.hash(),
        path: log.raw.roots(&path).await?,
    })
}

/// See `Instance::prove_consistency`.
pub(crate) async fn prove_consistency(engine: &Engine, saved: &str) -> Result<ConsistencyProof, Error> {
    let snapshot = engine.snapshot(None).await?;
    let (LogHead { log, size, checkpoint }, old) = snapshot.extending(saved).await?;
    let path = log.raw.roots(&merkle::consistency_path(old.size, *size).unwrap_or_default()).await?;
    let endorsements = snapshot.identity.endorsements();
    Ok(ConsistencyProof { old: saved.to_owned(), checkpoint: checkpoint.clone(), endorsements, path })
}
