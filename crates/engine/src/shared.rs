//! What the stages and the queries of an instance have in common, and how it is read from a store.

use std::sync::Arc;

use hopseal_core::{Tenant, Timestamp, Trust};
use hopseal_log::{Appender, Log};
use hopseal_store::Storage;
use parking_lot::RwLock;

use crate::book::Book;
use crate::clock::Clock;
use crate::cluster::Lease;
use crate::health::Health;
use crate::identity::Identity;
use crate::notes::PendingNotes;
use crate::peers::Cosigned;
use crate::shelf::{self, Shelf};
use crate::trust::PendingTrust;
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
    pub(crate) clock: Clock,
    pub(crate) health: Health,
    pub(crate) pending_trust: PendingTrust,
    pub(crate) pending_notes: PendingNotes,
    pub(crate) cosigned: Cosigned,
    trust: RwLock<Arc<Trust>>,
    identity: RwLock<Arc<Identity>>,
}

/// What a store holds, opened and checked.
struct Contents {
    shelf: Shelf,
    identity: Identity,
    trust: Trust,
}

impl Contents {
    async fn read(storage: &Storage, appender: &mut Appender, now: Timestamp) -> Result<Self, Error> {
        let store = &storage.store;
        let keyring = &*storage.keyring;
        let open = if store.is_shared() { Log::follow } else { Log::open };
        let shelf = Shelf::new(Book::of(open(store.clone(), shelf::unwritten(Book::log_id(None))))?);
        let heads: Vec<_> = store.logs().await?.into_iter().filter(shelf::is_written).collect();
        for head in &heads {
            let book = shelf.put(Book::of(open(store.clone(), head.clone()))?);
            match (book.is_held(), &book.tenant) {
                (true, _) => book.catch_up(appender).await?,
                (false, None) => book.follow_to(head).await?,
                (false, Some(_)) => {}
            }
        }
        let own = shelf.own();
        let identity = match &heads[..] {
            [] => Identity::next(keyring, None, now)?,
            _ if heads.iter().all(|head| head.log != *own.log.id()) => {
                return Err(own.damaged("it is missing, though tenants' logs exist"));
            }
            _ => Identity::load(keyring, own.listed(index::INSTANCE_KEYS).await?)?,
        };
        heads.iter().try_for_each(|head| shelf::check_head(head, &identity))?;
        identity.erase_old_secrets(keyring)?;
        Ok(Self { trust: own.trust_at(own.log.size()).await?, shelf, identity })
    }
}

impl Shared {
    pub(crate) async fn load(storage: Storage, config: Config) -> Result<Self, Error> {
        let mut appender = Appender::new(storage.store.clone());
        let Contents { shelf, identity, trust } = Contents::read(&storage, &mut appender, (config.clock)()).await?;
        Ok(Self {
            trust: Arc::new(trust).into(),
            lease: storage.store.is_shared().then(Lease::default),
            storage,
            clock: Clock::new(&config),
            config,
            shelf,
            appender: appender.into(),
            maintenance: Arc::default(),
            committed: tokio::sync::Notify::new(),
            #[cfg(feature = "a2a")]
            vault: std::sync::OnceLock::new(),
            identity: Arc::new(identity).into(),
            health: Health::default(),
            pending_trust: PendingTrust::default(),
            pending_notes: PendingNotes::default(),
            cosigned: Cosigned::default(),
        })
    }

    /// After a failed write to a store that is this process's alone, forgets all that may not be stored.
    pub(crate) async fn reload(&self) -> Result<(), Error> {
        let mut appender = self.appender.lock().await;
        *appender = Appender::new(self.storage.store.clone());
        // A write comes first, since that has the store recover, and shows that it has.
        appender.take(&[Book::log_id(None)]).await?;
        let Contents { shelf, identity, trust } = Contents::read(&self.storage, &mut appender, self.now()).await?;
        for book in self.books() {
            book.check_not_cut_back(shelf.get(book.tenant.as_ref()).map_or(0, |found| found.log.size()))?;
        }
        for book in shelf.all() {
            self.shelf.put(book);
        }
        self.set_identity(identity.into());
        self.set_trust(trust.into());
        Ok(())
    }

    /// What the configured clock reads. Records take their time from [`Clock::observation_time`].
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

    /// The keys behind digests and pseudonyms. They are read from the keyring on first use.
    #[cfg(feature = "a2a")]
    pub(crate) fn vault(&self) -> &crate::a2a::Vault {
        self.vault.get_or_init(|| crate::a2a::Vault::open(self.storage.keyring.clone()))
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
}
