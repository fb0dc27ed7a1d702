//! Checkpoints, and proofs against them.

use hopseal_core::{Tenant, TrailId};
use hopseal_evidence::{Checkpoint, ConsistencyProof, InclusionProof, merkle};
use hopseal_log::Stored;

use crate::snapshot::{Head, Snapshot};
use crate::{Error, Instance};

impl Instance {
    /// The signed checkpoint over all that is durable in a tenant's log, or with `None` in the instance's own.
    /// On a shared store it is as of the last [`Instance::refresh`].
    pub fn checkpoint(&self, tenant: Option<&Tenant>) -> Result<String, Error> {
        let book = tenant.map_or_else(|| Ok(self.shared().own()), |tenant| self.shared().book(tenant))?;
        Ok(book.log.head().1)
    }

    /// Proves that the record at `index` is in the log, against the latest checkpoint.
    pub async fn prove_inclusion(&self, tenant: Option<&Tenant>, index: u64) -> Result<InclusionProof, Error> {
        let snapshot = self.snapshot(tenant).await?;
        let Head { book, size, checkpoint } = snapshot.head(tenant)?;
        let path = merkle::inclusion_path(index, *size);
        let path =
            path.ok_or_else(|| Error::Invalid(format!("the log has no record {index}: its last is {}", size - 1)))?;
        let (_, stored) =
            book.log.read(&[index]).await?.pop().ok_or_else(|| book.damaged(format!("record {index} is missing")))?;
        Ok(InclusionProof {
            checkpoint: checkpoint.clone(),
            endorsements: snapshot.identity.endorsements(),
            index,
            leaf: match &stored {
                Stored::Leaf(leaf) => Some(InclusionProof::encode_leaf(leaf)),
                Stored::Removed(_) => None,
            },
            leaf_hash: stored.hash(),
            path: book.log.roots(&path).await?,
        })
    }

    /// Proves that the log of a saved checkpoint has only grown since.
    pub async fn prove_consistency(&self, saved: &str) -> Result<ConsistencyProof, Error> {
        let snapshot = self.snapshot(None).await?;
        let (Head { book, size, checkpoint }, old) = snapshot.extending(saved).await?;
        let path = book.log.roots(&merkle::consistency_path(old.size, *size).unwrap_or_default()).await?;
        let endorsements = snapshot.identity.endorsements();
        Ok(ConsistencyProof { old: saved.to_owned(), checkpoint: checkpoint.clone(), endorsements, path })
    }

    /// The tenant whose log holds this trail, or `None` if it waits in the instance's own.
    pub fn log_of(&self, trail: &TrailId) -> Option<Tenant> {
        self.shared().home(&trail.tenant).tenant.clone()
    }
}

impl Snapshot {
    /// The log that a checkpoint of ours, by any of our keys, speaks of.
    pub(crate) fn locate(&self, saved: &str) -> Result<(&Head, Checkpoint), String> {
        let checkpoint = Checkpoint::open(saved, &self.identity.all_keys()).map_err(|error| error.to_string())?;
        let head = self.heads.iter().find(|head| self.identity.origin(head.book.tenant.as_ref()) == checkpoint.origin);
        Ok((head.ok_or_else(|| format!("its log, {}, is gone", checkpoint.origin))?, checkpoint))
    }

    /// As [`Snapshot::locate`], if that log still starts with what the checkpoint signs for.
    pub(crate) async fn extending(&self, saved: &str) -> Result<(&Head, Checkpoint), Error> {
        let (head, old) = self.locate(saved).map_err(Error::ForeignCheckpoint)?;
        if old.size > head.size || head.book.log.frontier(old.size).await?.root() != old.root {
            return Err(Error::ForeignCheckpoint(format!(
                "the log was cut back or rewritten since it had {} records",
                old.size
            )));
        }
        Ok((head, old))
    }

    /// As [`Snapshot::extending`], for a checkpoint that must be of this tenant's log.
    pub(crate) async fn extending_tenant(&self, tenant: &Tenant, saved: &str) -> Result<Checkpoint, Error> {
        match self.extending(saved).await? {
            (head, old) if head.book.tenant.as_ref() == Some(tenant) => Ok(old),
            _ => Err(Error::ForeignCheckpoint(format!("it isn't of tenant {tenant}"))),
        }
    }
}
