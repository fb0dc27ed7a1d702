//! What the stages and the queries of an instance have in common, and how it is read from a store.

use std::sync::Arc;

use hopseal_core::{Tenant, Timestamp, Trust};
use hopseal_log::{Appender, Log, LogError};
use hopseal_store::{Storage, StoreError};
use parking_lot::RwLock;

use crate::book::Book;
use crate::cluster::Lease;
use crate::identity::Identity;
use crate::shelf::{self, Shelf};
use crate::{Config, Error, index};

pub(crate) struct Shared {
    pub(crate) storage: Storage,
    pub(crate) config: Config,
    pub(crate) shelf: Shelf,
    pub(crate) appender: tokio::sync::Mutex<Appender>,
    /// Readers share it; retention and reindexing take it alone, since the index is incomplete meanwhile.
    pub(crate) maintenance: Arc<tokio::sync::RwLock<()>>,
    /// Wakes followers after each commit.
    pub(crate) committed: tokio::sync::Notify,
    /// Present on a store that other processes may use too.
    pub(crate) lease: Option<Lease>,
    #[cfg(feature = "a2a")]
    pub(crate) vault: std::sync::OnceLock<crate::a2a::Vault>,
    trust: RwLock<Arc<Trust>>,
    identity: RwLock<Arc<Identity>>,
    failure: RwLock<Option<Arc<Error>>>,
}

impl Shared {
    pub(crate) async fn load(storage: Storage, config: Config) -> Result<Self, Error> {
        let (store, keyring) = (&storage.store, &*storage.keyring);
        let open = if store.is_shared() { Log::follow } else { Log::open };
        let mut appender = Appender::new(store.clone());
        let shelf = Shelf::new(Book::of(open(store.clone(), shelf::unwritten(Book::log_id(None))))?);
        let heads: Vec<_> = store.logs().await?.into_iter().filter(shelf::is_written).collect();
        for head in &heads {
            let book = shelf.put(Book::of(open(store.clone(), head.clone()))?);
            match (book.is_held(), &book.tenant) {
                (true, _) => book.catch_up(&mut appender).await?,
                (false, None) => book.follow_to(head).await?,
                (false, Some(_)) => {}
            }
        }
        let own = shelf.own();
        let identity = match &heads[..] {
            [] => Identity::next(keyring, None, (config.clock)())?,
            _ if heads.iter().all(|head| head.log != *own.log.id()) => {
                return Err(own.damaged("it is missing, though tenants' logs exist"));
            }
            _ => Identity::load(keyring, own.listed(index::INSTANCE_KEYS).await?)?,
        };
        heads.iter().try_for_each(|head| shelf::check_head(head, &identity))?;
        identity.erase_old_secrets(keyring)?;
        Ok(Self {
            trust: Arc::new(own.trust_at(own.log.size()).await?).into(),
            lease: store.is_shared().then(Lease::default),
            storage,
            config,
            shelf,
            appender: appender.into(),
            maintenance: Arc::default(),
            committed: tokio::sync::Notify::new(),
            #[cfg(feature = "a2a")]
            vault: std::sync::OnceLock::new(),
            identity: Arc::new(identity).into(),
            failure: RwLock::default(),
        })
    }

    pub(crate) fn now(&self) -> Timestamp {
        (self.config.clock)()
    }

    pub(crate) fn trust(&self) -> Arc<Trust> {
        self.trust.read().clone()
    }

    pub(crate) fn set_trust(&self, trust: Arc<Trust>) {
        *self.trust.write() = trust;
    }

    pub(crate) fn identity(&self) -> Arc<Identity> {
        self.identity.read().clone()
    }

    pub(crate) fn set_identity(&self, identity: Arc<Identity>) {
        *self.identity.write() = identity;
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.lease.is_some()
    }

    /// The instance's own log: the whole trust file, refusals, and trails that no known tenant owns.
    pub(crate) fn own(&self) -> Arc<Book> {
        self.shelf.own()
    }

    /// A tenant's log, once it has a durable record.
    pub(crate) fn book(&self, tenant: &Tenant) -> Result<Arc<Book>, Error> {
        let book = self.shelf.get(Some(tenant)).filter(|book| book.log.size() > 0);
        book.ok_or_else(|| Error::NoSuchTenant(tenant.clone()))
    }

    /// Where this tenant's trails are.
    pub(crate) fn home(&self, tenant: &Tenant) -> Arc<Book> {
        self.book(tenant).unwrap_or_else(|_| self.own())
    }

    /// The instance's own log, then the tenants' in order.
    pub(crate) fn books(&self) -> Vec<Arc<Book>> {
        let mut books = self.shelf.all();
        books.retain(|book| book.tenant.is_none() || book.log.size() > 0);
        books
    }

    /// Stops the instance, and returns what everyone is told from now on. Only on a shared store does it resume.
    pub(crate) fn stop(&self, cause: Error) -> Error {
        self.stopped(self.failure.write().get_or_insert_with(|| {
            tracing::debug!(%cause, "the instance stops acknowledging");
            Arc::new(cause)
        }))
    }

    /// As [`Shared::stop`], but `cause` replaces any earlier one.
    pub(crate) fn keep_stopped(&self, cause: Error) {
        let cause = match cause {
            Error::Stopped(cause) => cause,
            cause => cause.into(),
        };
        *self.failure.write() = Some(cause);
    }

    pub(crate) fn resume(&self) {
        *self.failure.write() = None;
    }

    pub(crate) fn running(&self) -> Result<(), Error> {
        self.failure.read().as_ref().map_or(Ok(()), |cause| Err(self.stopped(cause)))
    }

    fn stopped(&self, cause: &Arc<Error>) -> Error {
        match &**cause {
            Error::Unavailable(cause) => Error::Unavailable(cause.clone()),
            Error::Log(LogError::Store(StoreError::Unavailable { place, cause })) => {
                Error::Unavailable(format!("the database at {place} is unavailable: {cause}"))
            }
            Error::Log(LogError::Store(StoreError::Fenced(log) | StoreError::Length { log, .. }))
                if self.is_shared() =>
            {
                Error::Unavailable(format!("another process has taken log {log}"))
            }
            _ if cause.is_passing() => Error::Unavailable(cause.to_string()),
            _ => Error::Stopped(cause.clone()),
        }
    }
}
