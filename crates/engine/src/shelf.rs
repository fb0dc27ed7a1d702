//! The open logs, and keeping up with those that other processes write.

use std::collections::BTreeMap;
use std::sync::Arc;

use hopseal_core::Tenant;
use hopseal_evidence::Checkpoint;
use hopseal_log::{Log, LogError};
use hopseal_store::{Head, LogId};
use parking_lot::RwLock;

use crate::Error;
use crate::book::Book;
use crate::identity::Identity;
use crate::shared::Shared;

/// A writer stores its index long before it lags this far, unless it is rebuilding it.
const MAX_FOLLOWED_LAG: u64 = 1 << 20;

pub(crate) struct Shelf {
    own: RwLock<Arc<Book>>,
    tenants: RwLock<BTreeMap<Tenant, Arc<Book>>>,
    /// Taken to move or replace a followed book.
    pub(crate) turn: tokio::sync::Mutex<()>,
}

impl Shelf {
    pub(crate) fn new(own: Book) -> Self {
        Self { own: Arc::new(own).into(), tenants: RwLock::default(), turn: ().into() }
    }

    pub(crate) fn own(&self) -> Arc<Book> {
        self.own.read().clone()
    }

    pub(crate) fn get(&self, tenant: Option<&Tenant>) -> Option<Arc<Book>> {
        tenant.map_or_else(|| Some(self.own()), |tenant| self.tenants.read().get(tenant).cloned())
    }

    pub(crate) fn all(&self) -> Vec<Arc<Book>> {
        [self.own()].into_iter().chain(self.tenants.read().values().cloned()).collect()
    }

    /// Replaces any book of the same log. Queries that are under way keep the old one.
    pub(crate) fn put(&self, book: impl Into<Arc<Book>>) -> Arc<Book> {
        let book = book.into();
        match &book.tenant {
            Some(tenant) => drop(self.tenants.write().insert(tenant.clone(), book.clone())),
            None => *self.own.write() = book.clone(),
        }
        book
    }
}

impl Shared {
    /// Makes what other processes have committed visible: in a tenant's log, or with `None` in every log.
    pub(crate) async fn refresh(&self, tenant: Option<&Tenant>) -> Result<(), Error> {
        let Some(lease) = &self.lease else { return Ok(()) };
        self.running().and_then(|()| lease.check())?;
        let Some(tenant) = tenant else {
            for head in self.storage.store.logs().await? {
                self.reach(&head).await?;
            }
            return Ok(());
        };
        self.reach_log(Some(tenant)).await?;
        if self.book(tenant).is_err() {
            // Its trails wait in the instance's log, unless they moved out just now.
            self.reach_log(None).await?;
            self.reach_log(Some(tenant)).await?;
        }
        Ok(())
    }

    /// Brings one log up to date, unless this process writes it.
    pub(crate) async fn refresh_log(&self, tenant: Option<&Tenant>) -> Result<(), Error> {
        if self.shelf.get(tenant).is_some_and(|book| book.is_held()) { Ok(()) } else { self.reach_log(tenant).await }
    }

    async fn reach_log(&self, tenant: Option<&Tenant>) -> Result<(), Error> {
        let Some(head) = self.storage.store.head(&Book::log_id(tenant)).await? else { return Ok(()) };
        self.reach(&head).await
    }

    /// Returns once the log is at this head or past it.
    async fn reach(&self, head: &Head) -> Result<(), Error> {
        let tenant = Book::tenant_of(&head.log);
        // Followers can show our own commit before we hear of it, and a peer would take an older answer for a cut.
        let heard = async {
            loop {
                let committed = self.committed.notified();
                if !self.shelf.get(tenant.as_ref()).is_some_and(|book| book.is_held() && book.log.size() < head.len) {
                    return Ok(());
                }
                self.running()?;
                committed.await;
            }
        };
        let heard = tokio::time::timeout(self.config.lease, heard).await;
        heard.unwrap_or_else(|_| Err(Error::Unavailable(format!("another process has taken log {}", head.log))))?;
        if self.is_behind(head) { self.follow(tenant.as_ref()).await } else { Ok(()) }
    }

    async fn follow(&self, tenant: Option<&Tenant>) -> Result<(), Error> {
        let (store, id) = (&self.storage.store, Book::log_id(tenant));
        let _turn = self.shelf.turn.lock().await;
        // Read again, so that heads are applied in order.
        let Some(head) = store.head(&id).await?.filter(|head| self.is_behind(head)) else { return Ok(()) };
        self.check_extends(&head)?;
        if tenant.is_some() && head.len.saturating_sub(head.indexed) > MAX_FOLLOWED_LAG {
            return Err(LogError::Reindexing(id).into());
        }
        let book = match self.shelf.get(tenant).filter(|book| book.log.indexed_in_memory().start == head.indexed) {
            Some(book) => book,
            // Its writer has stored more of the index, so what we keep in memory can go.
            None => Book::of(Log::follow(store.clone(), head.clone()))?.into(),
        };
        book.follow_to(&head).await?;
        self.shelf.put(book);
        Ok(())
    }

    /// Shelves every log that is new to us.
    pub(crate) async fn discover(&self) -> Result<(), Error> {
        let _turn = self.shelf.turn.lock().await;
        for head in self.storage.store.logs().await? {
            if is_written(&head) && self.shelf.get(Book::tenant_of(&head.log).as_ref()).is_none() {
                self.follow_from(head)?;
            }
        }
        Ok(())
    }

    /// Gives up writing any log, and follows each from where the store has it.
    pub(crate) async fn follow_all(&self) -> Result<(), Error> {
        let _turn = self.shelf.turn.lock().await;
        for head in self.storage.store.logs().await? {
            self.follow_from(head)?;
        }
        // What is left was never claimed.
        for book in self.shelf.all().into_iter().filter(|book| book.is_held()) {
            self.follow_from(unwritten(book.log.id().clone()))?;
        }
        Ok(())
    }

    fn follow_from(&self, head: Head) -> Result<(), Error> {
        self.check_extends(&head)?;
        self.shelf.put(Book::of(Log::follow(self.storage.store.clone(), head))?);
        Ok(())
    }

    /// Refuses a head that isn't ours, or that takes back what we have seen: to build on it would fork the log.
    pub(crate) fn check_extends(&self, head: &Head) -> Result<(), Error> {
        let tenant = Book::tenant_of(&head.log);
        if let Some(book) = self.shelf.get(tenant.as_ref()) {
            book.check_not_cut_back(head.len)?;
        }
        // The instance's key was rotated elsewhere, or another folder was first to use the database.
        check_head(head, &self.identity()).map_err(|error| if tenant.is_none() { Error::WrongKeyring } else { error })
    }

    fn is_behind(&self, head: &Head) -> bool {
        match self.shelf.get(Book::tenant_of(&head.log).as_ref()) {
            Some(book) => {
                !book.is_held() && (book.log.size(), book.log.indexed_in_memory()) != (head.len, head.indexed..head.len)
            }
            None => is_written(head),
        }
    }
}

impl Book {
    /// Fails if the store now has fewer records of this log than we have seen.
    pub(crate) fn check_not_cut_back(&self, stored: u64) -> Result<(), Error> {
        let seen = self.log.size();
        if stored < seen {
            return Err(self.damaged(format!("the database went back from {seen} records to {stored}")));
        }
        Ok(())
    }
}

/// A log that was claimed and never written is as good as none.
pub(crate) fn is_written(head: &Head) -> bool {
    head.len > 0 || !head.checkpoint.is_empty()
}

pub(crate) fn unwritten(log: LogId) -> Head {
    Head { log, len: 0, checkpoint: Vec::new(), indexed: 0 }
}

pub(crate) fn check_head(head: &Head, identity: &Identity) -> Result<(), Error> {
    if !is_written(head) {
        return Ok(());
    }
    let damaged = |cause| Error::from(LogError::Damaged { log: head.log.clone(), cause });
    let signed = String::from_utf8_lossy(&head.checkpoint);
    let checkpoint = Checkpoint::open(&signed, std::slice::from_ref(identity.notes.verifier()));
    let checkpoint = checkpoint.map_err(|error| damaged(format!("its checkpoint can't be trusted: {error}")))?;
    if (checkpoint.size, &checkpoint.origin) != (head.len, &identity.origin(Book::tenant_of(&head.log).as_ref())) {
        return Err(damaged(format!(
            "it has {} records, and its checkpoint signs for {} of {}",
            head.len, checkpoint.size, checkpoint.origin
        )));
    }
    Ok(())
}
