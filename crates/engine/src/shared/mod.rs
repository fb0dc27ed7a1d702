//! What the stages and the queries of an instance have in common, and how it is read from a store.

pub(crate) mod clock;
pub(crate) mod health;
pub(crate) mod lease;
pub(crate) mod pending_notes;
pub(crate) mod refresh;
pub(crate) mod state_cell;
pub(crate) mod witnessed;

use std::sync::Arc;

use hopseal_core::{Tenant, Timestamp, Trust};
use hopseal_evidence::VerifierKey;
use hopseal_log::{Appender, Log};
use hopseal_store::Storage;
use parking_lot::RwLock;

use self::clock::Clock;
use self::health::Health;
use self::lease::Lease;
use self::pending_notes::PendingNotes;
use self::witnessed::Witnessed;
use crate::config::Config;
use crate::error::Error;
use crate::keys::identity::Identity;
#[cfg(feature = "a2a")]
use crate::keys::vault::Vault;
use crate::logs::index;
use crate::logs::open_logs::{self, OpenLogs};
use crate::logs::record_log::RecordLog;
use crate::trust::pending::PendingTrust;

pub(crate) struct Shared {
    pub(crate) storage: Storage,
    pub(crate) config: Config,
    pub(crate) open_logs: OpenLogs,
    pub(crate) appender: tokio::sync::Mutex<Appender>,
    /// Queries lock it for reading. Retention and reindexing lock it for writing, since the index is incomplete
    /// meanwhile.
    pub(crate) maintenance: Arc<tokio::sync::RwLock<()>>,
    /// Wakes followers after each commit.
    pub(crate) committed: tokio::sync::Notify,
    /// Present on a store that other processes may use too.
    pub(crate) lease: Option<Lease>,
    #[cfg(feature = "a2a")]
    pub(crate) vault: std::sync::OnceLock<Vault>,
    pub(crate) clock: Clock,
    pub(crate) health: Health,
    pub(crate) pending_trust: PendingTrust,
    pub(crate) pending_notes: PendingNotes,
    pub(crate) witnessed: Witnessed,
    trust: RwLock<Arc<Trust>>,
    identity: RwLock<Arc<Identity>>,
}

/// What a store holds, opened and checked.
struct Contents {
    open_logs: OpenLogs,
    identity: Identity,
    trust: Trust,
}

impl Contents {
    async fn read(storage: &Storage, appender: &mut Appender, now: Timestamp) -> Result<Self, Error> {
        let store = &storage.store;
        let keyring = &*storage.keyring;
        let open = if store.is_shared() { Log::follow } else { Log::open };
        let open_logs =
            OpenLogs::new(RecordLog::of(open(store.clone(), open_logs::unwritten(RecordLog::log_id(None))))?);
        let heads: Vec<_> = store.logs().await?.into_iter().filter(open_logs::is_written).collect();
        for head in &heads {
            let log = open_logs.put(RecordLog::of(open(store.clone(), head.clone()))?);
            match (log.is_writable(), &log.tenant) {
                (true, _) => log.catch_up(appender).await?,
                (false, None) => log.follow_to(head).await?,
                (false, Some(_)) => {}
            }
        }
        let own = open_logs.own_log();
        let identity = match &heads[..] {
            [] => Identity::next(keyring, None, now)?,
            _ if heads.iter().all(|head| head.log != *own.raw.id()) => {
                return Err(own.damaged("it is missing, though tenants' logs exist"));
            }
            _ => Identity::load(keyring, own.listed(index::INSTANCE_KEYS).await?)?,
        };
        heads.iter().try_for_each(|head| open_logs::check_head(head, &identity))?;
        identity.erase_old_secrets(keyring)?;
        Ok(Self { trust: own.trust_at(own.raw.size()).await?, open_logs, identity })
    }
}

impl Shared {
    pub(crate) async fn load(storage: Storage, config: Config) -> Result<Self, Error> {
        let mut appender = Appender::new(storage.store.clone());
        let Contents { open_logs, identity, trust } = Contents::read(&storage, &mut appender, (config.clock)()).await?;
        Ok(Self {
            trust: Arc::new(trust).into(),
            lease: storage.store.is_shared().then(Lease::default),
            storage,
            clock: Clock::new(&config),
            config,
            open_logs,
            appender: appender.into(),
            maintenance: Arc::default(),
            committed: tokio::sync::Notify::new(),
            #[cfg(feature = "a2a")]
            vault: std::sync::OnceLock::new(),
            identity: Arc::new(identity).into(),
            health: Health::default(),
            pending_trust: PendingTrust::default(),
            pending_notes: PendingNotes::default(),
            witnessed: Witnessed::default(),
        })
    }

    /// After a failed write to a store that is this process's alone, forgets all that may not be stored.
    pub(crate) async fn reload(&self) -> Result<(), Error> {
        let mut appender = self.appender.lock().await;
        *appender = Appender::new(self.storage.store.clone());
        // Write first. A write makes the store recover, and its success shows that it has.
        appender.take(&[RecordLog::log_id(None)]).await?;
        let Contents { open_logs, identity, trust } = Contents::read(&self.storage, &mut appender, self.now()).await?;
        for log in self.logs() {
            log.check_not_cut_back(open_logs.get(log.tenant.as_ref()).map_or(0, |found| found.raw.size()))?;
        }
        for log in open_logs.all() {
            self.open_logs.put(log);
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
    pub(crate) fn vault(&self) -> &Vault {
        self.vault.get_or_init(|| Vault::open(self.storage.keyring.clone()))
    }

    /// The public key of the instance's checkpoints.
    pub(crate) fn key(&self) -> VerifierKey {
        self.identity().notes.verifier().clone()
    }

    /// The tenants that have a log, in order.
    pub(crate) fn tenants(&self) -> Vec<Tenant> {
        self.logs().iter().filter_map(|log| log.tenant.clone()).collect()
    }

    /// The latest signed checkpoint of a tenant's log, or with `None` of the instance's own.
    pub(crate) fn checkpoint(&self, tenant: Option<&Tenant>) -> Result<String, Error> {
        let log = match tenant {
            Some(tenant) => self.tenant_log(tenant)?,
            None => self.own_log(),
        };
        Ok(log.raw.head().1)
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.lease.is_some()
    }

    /// The instance's own log: the whole trust file, refusals, and trails that no known tenant owns.
    pub(crate) fn own_log(&self) -> Arc<RecordLog> {
        self.open_logs.own_log()
    }

    /// A tenant's log, once it has a durable record.
    pub(crate) fn tenant_log(&self, tenant: &Tenant) -> Result<Arc<RecordLog>, Error> {
        let log = self.open_logs.get(Some(tenant)).filter(|log| log.raw.size() > 0);
        log.ok_or_else(|| Error::NoSuchTenant(tenant.clone()))
    }

    /// Where this tenant's trails are.
    pub(crate) fn home(&self, tenant: &Tenant) -> Arc<RecordLog> {
        self.tenant_log(tenant).unwrap_or_else(|_| self.own_log())
    }

    /// The instance's own log, then the tenants' in order.
    pub(crate) fn logs(&self) -> Vec<Arc<RecordLog>> {
        let mut logs = self.open_logs.all();
        logs.retain(|log| log.tenant.is_none() || log.raw.size() > 0);
        logs
    }
}
