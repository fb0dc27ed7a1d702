//! What the stages and the queries of an instance have in common, and how it is read from a store.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use hopseal_core::{Tenant, Timestamp, Trust};
use hopseal_evidence::Checkpoint;
use hopseal_log::{Appender, Log};
use hopseal_store::Storage;
use parking_lot::RwLock;

use crate::book::Book;
use crate::identity::Identity;
use crate::{Config, Error, index};

pub(crate) struct Shared {
    pub(crate) storage: Storage,
    pub(crate) config: Config,
    /// The instance's own log: the whole trust file, refusals, and trails that no known tenant owns.
    pub(crate) own: Arc<Book>,
    pub(crate) appender: tokio::sync::Mutex<Appender>,
    /// Readers share it; retention and reindexing take it alone, since the index is incomplete meanwhile.
    pub(crate) maintenance: Arc<tokio::sync::RwLock<()>>,
    /// Wakes followers after each commit.
    pub(crate) committed: tokio::sync::Notify,
    #[cfg(feature = "a2a")]
    pub(crate) vault: OnceLock<crate::a2a::Vault>,
    tenants: RwLock<BTreeMap<Tenant, Arc<Book>>>,
    trust: RwLock<Arc<Trust>>,
    identity: RwLock<Arc<Identity>>,
    failure: OnceLock<Arc<Error>>,
}

/// Every log's size and checkpoint at one moment when nothing was half done.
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

impl Shared {
    pub(crate) async fn load(storage: Storage, config: Config) -> Result<Self, Error> {
        let mut appender = Appender::new(storage.store.clone())?;
        let (mut own, mut tenants) = (None, BTreeMap::new());
        // A log that was claimed and never written is as good as none.
        for head in storage.store.logs().await?.into_iter().filter(|head| head.len > 0 || !head.checkpoint.is_empty()) {
            let book = Arc::new(Book::of(Log::open(storage.store.clone(), head))?);
            book.catch_up(&mut appender).await?;
            match book.tenant.clone() {
                Some(tenant) => tenants.insert(tenant, book),
                None => own.replace(book),
            };
        }
        let keyring = &*storage.keyring;
        let (own, identity) = match own {
            Some(own) => (own.clone(), Identity::load(keyring, own.listed(index::INSTANCE_KEYS).await?)?),
            None => {
                let own = Book::of(Log::new(storage.store.clone(), Book::log_id(None)))?;
                if !tenants.is_empty() {
                    return Err(own.damaged("it is missing, though tenants' logs exist"));
                }
                (Arc::new(own), Identity::next(keyring, None, (config.clock)())?)
            }
        };
        tenants.values().chain([&own]).try_for_each(|book| check_head(book, &identity))?;
        identity.erase_old_secrets(keyring)?;
        let trust = own.trust_at(own.log.size()).await?;
        Ok(Self {
            storage,
            config,
            own,
            appender: appender.into(),
            maintenance: Arc::default(),
            committed: tokio::sync::Notify::new(),
            #[cfg(feature = "a2a")]
            vault: OnceLock::new(),
            tenants: tenants.into(),
            trust: Arc::new(trust).into(),
            identity: Arc::new(identity).into(),
            failure: OnceLock::new(),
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

    pub(crate) fn add_book(&self, tenant: &Tenant) -> Result<Arc<Book>, Error> {
        let book = Arc::new(Book::of(Log::new(self.storage.store.clone(), Book::log_id(Some(tenant))))?);
        self.tenants.write().insert(tenant.clone(), book.clone());
        Ok(book)
    }

    /// A tenant's log, once it has a durable record.
    pub(crate) fn book(&self, tenant: &Tenant) -> Result<Arc<Book>, Error> {
        let book = self.tenants.read().get(tenant).cloned();
        book.filter(|book| book.log.size() > 0).ok_or_else(|| Error::NoSuchTenant(tenant.clone()))
    }

    /// Where this tenant's trails are.
    pub(crate) fn home(&self, tenant: &Tenant) -> Arc<Book> {
        self.book(tenant).unwrap_or_else(|_| self.own.clone())
    }

    /// The instance's own log, then the tenants' in order.
    pub(crate) fn books(&self) -> Vec<Arc<Book>> {
        let tenants = self.tenants.read();
        [&self.own].into_iter().chain(tenants.values().filter(|book| book.log.size() > 0)).cloned().collect()
    }

    /// Only the writer knows when nothing is half done.
    pub(crate) fn snapshot(&self) -> Snapshot {
        let head = |book: Arc<Book>| {
            let (size, checkpoint) = book.log.head();
            Head { book, size, checkpoint }
        };
        let heads = self.books().into_iter().map(head).collect();
        Snapshot { heads, trust: self.trust(), identity: self.identity(), taken: self.now() }
    }

    /// Stops the instance for good, and returns what everyone is told from now on.
    pub(crate) fn stop(&self, cause: Error) -> Error {
        Error::Stopped(Arc::clone(self.failure.get_or_init(|| {
            tracing::debug!(%cause, "the instance stops acknowledging");
            Arc::new(cause)
        })))
    }

    pub(crate) fn running(&self) -> Result<(), Error> {
        self.failure.get().map_or(Ok(()), |cause| Err(Error::Stopped(cause.clone())))
    }
}

impl Snapshot {
    pub(crate) fn head(&self, tenant: Option<&Tenant>) -> Result<&Head, Error> {
        let head = self.heads.iter().find(|head| head.book.tenant.as_ref() == tenant);
        head.ok_or_else(|| tenant.map_or(Error::Closed, |tenant| Error::NoSuchTenant(tenant.clone())))
    }
}

fn check_head(book: &Book, identity: &Identity) -> Result<(), Error> {
    let (size, signed) = book.log.head();
    if signed.is_empty() && size == 0 {
        return Ok(());
    }
    let checkpoint = Checkpoint::open(&signed, std::slice::from_ref(identity.notes.verifier()));
    let checkpoint = checkpoint.map_err(|error| book.damaged(format!("its checkpoint can't be trusted: {error}")))?;
    if (checkpoint.size, &checkpoint.origin) != (size, &identity.origin(book.tenant.as_ref())) {
        return Err(book.damaged(format!(
            "it has {size} records, and its checkpoint signs for {} of {}",
            checkpoint.size, checkpoint.origin
        )));
    }
    Ok(())
}
