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

    /// Only the writer knows when nothing that this process does is half done.
    async fn snapshot_here(&self, only: Option<&Tenant>) -> Result<Snapshot, Error> {
        let only = only.cloned();
        self.with_writer(|writer| {
            let shared = &writer.shared;
            let books = only.map_or_else(
                || shared.books(),
                |tenant| [shared.own()].into_iter().chain(shared.book(&tenant)).collect(),
            );
            let (heads, trust) = (books.into_iter().map(Head::of).collect(), shared.trust());
            let snapshot = Snapshot { heads, trust, identity: shared.identity(), taken: shared.now() };
            Box::pin(async { Ok(snapshot) })
        })
        .await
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
    pub(crate) fn head(&self, tenant: Option<&Tenant>) -> Result<&Head, Error> {
        let head = self.heads.iter().find(|head| head.book.tenant.as_ref() == tenant);
        head.ok_or_else(|| tenant.map_or(Error::Closed, |tenant| Error::NoSuchTenant(tenant.clone())))
    }

    /// Fails if another process has since removed trails, which a long reading would take for tampering.
    pub(crate) async fn check_undisturbed(&self, shared: &Shared) -> Result<(), Error> {
        for Head { book, size, .. } in self.heads.iter().filter(|_| shared.is_shared()) {
            shared.refresh_log(book.tenant.as_ref()).await?;
            let now = shared.shelf.get(book.tenant.as_ref()).unwrap_or_else(|| book.clone());
            if now.log.lists(&[index::REMOVALS.to_vec()]).await?.concat().last() >= Some(size) {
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
