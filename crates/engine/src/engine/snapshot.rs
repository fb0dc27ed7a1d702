//! Every log's size and checkpoint at a moment when nothing was half done.

use std::sync::Arc;

use hopseal_core::{Tenant, Timestamp, Trust};
use hopseal_evidence::Checkpoint;

use super::Engine;
use crate::cluster::poll_until;
use crate::error::Error;
use crate::keys::identity::Identity;
use crate::logs::index;
use crate::logs::record_log::RecordLog;
use crate::shared::Shared;

pub(crate) struct Snapshot {
    /// The instance's own log first.
    pub(crate) heads: Vec<LogHead>,
    pub(crate) trust: Arc<Trust>,
    pub(crate) identity: Arc<Identity>,
    pub(crate) taken: Timestamp,
}

pub(crate) struct LogHead {
    pub(crate) log: Arc<RecordLog>,
    pub(crate) size: u64,
    pub(crate) checkpoint: String,
}

impl Engine {
    /// Of the instance's own log and one tenant's, or with `None` of every log.
    pub(crate) async fn snapshot(&self, only: Option<&Tenant>) -> Result<Snapshot, Error> {
        if !self.shared().is_shared() {
            return self.snapshot_here(only).await;
        }
        let what = "a change of trust or a retention run isn't finished; if the run was interrupted, start it again";
        poll_until(self.shared(), what, || self.snapshot_if_settled(only)).await
    }

    /// It runs on the writer, because only the writer knows when nothing that this process does is half done.
    async fn snapshot_here(&self, only: Option<&Tenant>) -> Result<Snapshot, Error> {
        let only = only.cloned();
        let task = self.pipeline().with_writer_even_if_stopped(|writer| {
            Box::pin(async move {
                let drained = writer.drain().await;
                let shared = &writer.shared;
                let snapshot = Snapshot::of(shared, only.as_ref());
                match drained {
                    Ok(()) => Ok(snapshot),
                    Err(error) if error.is_transient() && !shared.is_shared() => {
                        snapshot.after_failure(shared, &error).await
                    }
                    Err(error) => Err(error),
                }
            })
        });
        task.await
    }

    /// Other processes' logs agree with the trust if that was settled and unchanged both before and after they were
    /// read.
    async fn snapshot_if_settled(&self, only: Option<&Tenant>) -> Result<Option<Snapshot>, Error> {
        let shared = self.shared();
        let Some(before) = shared.settled_revision().await? else { return Ok(None) };
        // Take the instance's own head first, so that every tenant's log that it mentions is in the snapshot.
        let own = LogHead::of(shared.own_log());
        shared.refresh(only).await?;
        let mut snapshot = self.snapshot_here(only).await?;
        snapshot.heads[0] = own;
        for LogHead { log, size, .. } in &snapshot.heads[1..] {
            let lists = log.raw.lists(&[index::REMOVALS.to_vec(), index::SETTLED.to_vec()]).await?;
            let last = |list: &[u64]| list.iter().rfind(|index| *index < size).copied();
            if log.raw.indexed_in_memory().end < *size || last(&lists[0]) > last(&lists[1]) {
                return Ok(None);
            }
        }
        Ok((shared.settled_revision().await? == Some(before)).then_some(snapshot))
    }
}

impl Snapshot {
    fn of(shared: &Shared, only: Option<&Tenant>) -> Self {
        let logs = match only {
            Some(tenant) => [shared.own_log()].into_iter().chain(shared.tenant_log(tenant)).collect(),
            None => shared.logs(),
        };
        let heads = logs.into_iter().map(LogHead::of).collect();
        Self { heads, trust: shared.trust(), identity: shared.identity(), taken: shared.now() }
    }

    /// Makes it fit for use after a failed write, as on a full disk.
    ///
    /// The heads are the last durable ones, but the trust and the keys in memory may be ahead of them. It fails if
    /// the failure interrupted work that an auditor would take for tampering.
    async fn after_failure(mut self, shared: &Shared, failure: &Error) -> Result<Self, Error> {
        let unfinished = |work| Error::Unavailable(format!("{work} is unfinished, because {}", failure.cause()));
        for LogHead { log, .. } in &self.heads {
            let indexed = shared.storage.store.head(log.raw.id()).await?.map_or(0, |head| head.indexed);
            if !log.raw.unindexed().is_empty() || indexed < log.raw.indexed_in_memory().start {
                return Err(unfinished("rebuilding an index"));
            }
            if log.is_unsettled().await? {
                return Err(unfinished("a change of trust or a retention run"));
            }
        }
        let LogHead { log: own, size, .. } = &self.heads[0];
        if own.listed(index::INSTANCE_KEYS).await?.len() != self.identity.keys.len() {
            return Err(unfinished("a rotation of the instance's key"));
        }
        self.trust = own.trust_at(*size).await?.into();
        Ok(self)
    }

    pub(crate) fn head(&self, tenant: Option<&Tenant>) -> Result<&LogHead, Error> {
        let head = self.heads.iter().find(|head| head.log.tenant.as_ref() == tenant);
        head.ok_or_else(|| tenant.map_or(Error::Closed, |tenant| Error::NoSuchTenant(tenant.clone())))
    }

    /// Fails if trails have since been removed, by another process or by recovery. A reader would take that for
    /// tampering.
    pub(crate) async fn check_undisturbed(&self, shared: &Shared) -> Result<(), Error> {
        for LogHead { log, size, .. } in &self.heads {
            shared.refresh_log(log.tenant.as_ref()).await?;
            let now = shared.open_logs.get(log.tenant.as_ref()).unwrap_or_else(|| log.clone());
            let is_reindexing = now.is_writable() && !now.raw.unindexed().is_empty();
            if is_reindexing || now.raw.lists(&[index::REMOVALS.to_vec()]).await?.concat().last() >= Some(size) {
                return Err(Error::Unavailable(format!(
                    "retention removed trails from log {} meanwhile",
                    log.raw.id()
                )));
            }
        }
        Ok(())
    }

    /// The log that a checkpoint of ours, by any of our keys, speaks of.
    pub(crate) fn locate(&self, saved: &str) -> Result<(&LogHead, Checkpoint), String> {
        let checkpoint = Checkpoint::open(saved, &self.identity.all_keys()).map_err(|error| error.to_string())?;
        let head = self.heads.iter().find(|head| self.identity.origin(head.log.tenant.as_ref()) == checkpoint.origin);
        Ok((head.ok_or_else(|| format!("its log, {}, is gone", checkpoint.origin))?, checkpoint))
    }

    /// As [`Snapshot::locate`], if that log still starts with what the checkpoint signs for.
    pub(crate) async fn extending(&self, saved: &str) -> Result<(&LogHead, Checkpoint), Error> {
        let (head, old) = self.locate(saved).map_err(Error::ForeignCheckpoint)?;
        if old.size > head.size || head.log.raw.frontier(old.size).await?.root() != old.root {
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
            (head, old) if head.log.tenant.as_ref() == Some(tenant) => Ok(old),
            _ => Err(Error::ForeignCheckpoint(format!("it isn't of tenant {tenant}"))),
        }
    }
}

impl LogHead {
    fn of(log: Arc<RecordLog>) -> Self {
        let (size, checkpoint) = log.raw.head();
        Self { log, size, checkpoint }
    }
}
