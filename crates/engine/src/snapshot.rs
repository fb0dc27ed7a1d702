//! Every log's size and checkpoint at a moment when nothing was half done.

use std::sync::Arc;

use hopseal_core::{Tenant, Timestamp, Trust};

use crate::book::Book;
use crate::identity::Identity;
use crate::shared::Shared;
use crate::{Error, Instance, index};

pub(crate) struct Snapshot {
    /// The instance's own log first.
    pub(crate) heads: Vec<Head>,
    pub(crate) trust: Arc<Trust>,
    pub(crate) identity: Arc<Identity>,
    pub(crate) taken: Timestamp,
}

pub(crate) struct Head {
    pub(crate) book: Arc<Book>,
    pub(crate) size: u64,
    pub(crate) checkpoint: String,
}

impl Instance {
    /// Of the instance's own log and one tenant's, or with `None` of every log.
    pub(crate) async fn snapshot(&self, only: Option<&Tenant>) -> Result<Snapshot, Error> {
        if !self.is_shared() {
            return self.snapshot_here(only).await;
        }
        let what = "a change of trust or a retention run isn't finished; if the run was interrupted, start it again";
        self.patiently(what, || self.snapshot_if_settled(only)).await
    }

    /// It runs on the writer, because only the writer knows when nothing that this process does is half done.
    async fn snapshot_here(&self, only: Option<&Tenant>) -> Result<Snapshot, Error> {
        let only = only.cloned();
        let task = self.pipeline().with_writer_as_it_is(|writer| {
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

    /// Other processes' logs agree with the trust if it was settled, and the same, before and after they were read.
    async fn snapshot_if_settled(&self, only: Option<&Tenant>) -> Result<Option<Snapshot>, Error> {
        let shared = self.shared();
        let Some(before) = shared.settled_revision().await? else { return Ok(None) };
        // From before the tenants' are listed, so that it names none that is missing.
        let own = Head::of(shared.own());
        shared.refresh(only).await?;
        let mut snapshot = self.snapshot_here(only).await?;
        snapshot.heads[0] = own;
        for Head { book, size, .. } in &snapshot.heads[1..] {
            let lists = book.log.lists(&[index::REMOVALS.to_vec(), index::SETTLED.to_vec()]).await?;
            let last = |list: &[u64]| list.iter().rfind(|index| *index < size).copied();
            if book.log.indexed_in_memory().end < *size || last(&lists[0]) > last(&lists[1]) {
                return Ok(None);
            }
        }
        Ok((shared.settled_revision().await? == Some(before)).then_some(snapshot))
    }
}

impl Snapshot {
    fn of(shared: &Shared, only: Option<&Tenant>) -> Self {
        let books = match only {
            Some(tenant) => [shared.own()].into_iter().chain(shared.book(tenant)).collect(),
            None => shared.books(),
        };
        let heads = books.into_iter().map(Head::of).collect();
        Self { heads, trust: shared.trust(), identity: shared.identity(), taken: shared.now() }
    }

    /// Makes it fit for use after a failed write, as on a full disk.
    ///
    /// The heads are the last durable ones, but the trust and the keys in memory may be ahead of them. It fails if
    /// the failure interrupted work that an auditor would take for tampering.
    async fn after_failure(mut self, shared: &Shared, failure: &Error) -> Result<Self, Error> {
        let unfinished = |work| Error::Unavailable(format!("{work} is unfinished, because {}", failure.cause()));
        for Head { book, .. } in &self.heads {
            let indexed = shared.storage.store.head(book.log.id()).await?.map_or(0, |head| head.indexed);
            if !book.log.unindexed().is_empty() || indexed < book.log.indexed_in_memory().start {
                return Err(unfinished("rebuilding an index"));
            }
            if book.is_unsettled().await? {
                return Err(unfinished("a change of trust or a retention run"));
            }
        }
        let Head { book: own, size, .. } = &self.heads[0];
        if own.listed(index::INSTANCE_KEYS).await?.len() != self.identity.keys.len() {
            return Err(unfinished("a rotation of the instance's key"));
        }
        self.trust = own.trust_at(*size).await?.into();
        Ok(self)
    }

    pub(crate) fn head(&self, tenant: Option<&Tenant>) -> Result<&Head, Error> {
        let head = self.heads.iter().find(|head| head.book.tenant.as_ref() == tenant);
        head.ok_or_else(|| tenant.map_or(Error::Closed, |tenant| Error::NoSuchTenant(tenant.clone())))
    }

    /// Fails if trails have since been removed, by another process or by recovery. A reader would take that for tampering.
    pub(crate) async fn check_undisturbed(&self, shared: &Shared) -> Result<(), Error> {
        for Head { book, size, .. } in &self.heads {
            shared.refresh_log(book.tenant.as_ref()).await?;
            let now = shared.shelf.get(book.tenant.as_ref()).unwrap_or_else(|| book.clone());
            let is_reindexing = now.is_held() && !now.log.unindexed().is_empty();
            if is_reindexing || now.log.lists(&[index::REMOVALS.to_vec()]).await?.concat().last() >= Some(size) {
                return Err(Error::Unavailable(format!(
                    "retention removed trails from log {} meanwhile",
                    book.log.id()
                )));
            }
        }
        Ok(())
    }
}

impl Head {
    fn of(book: Arc<Book>) -> Self {
        let (size, checkpoint) = book.log.head();
        Self { book, size, checkpoint }
    }
}
