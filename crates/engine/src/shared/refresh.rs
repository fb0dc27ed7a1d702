//! Keeping up with the logs that other processes write, on a shared store.

use hopseal_core::Tenant;
use hopseal_log::{Log, LogError};
use hopseal_store::Head;

use super::Shared;
use crate::error::Error;
use crate::logs::open_logs::{check_head, is_written, unwritten};
use crate::logs::record_log::RecordLog;

/// If a log's stored index is further behind than this, its writer is rebuilding it.
const MAX_FOLLOWED_LAG: u64 = 1 << 20;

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
        if self.tenant_log(tenant).is_err() {
            // Its trails wait in the instance's log, unless they moved out just now.
            self.reach_log(None).await?;
            self.reach_log(Some(tenant)).await?;
        }
        Ok(())
    }

    /// Brings one log up to date, unless this process writes it.
    pub(crate) async fn refresh_log(&self, tenant: Option<&Tenant>) -> Result<(), Error> {
        if self.open_logs.get(tenant).is_some_and(|log| log.is_writable()) {
            Ok(())
        } else {
            self.reach_log(tenant).await
        }
    }

    async fn reach_log(&self, tenant: Option<&Tenant>) -> Result<(), Error> {
        let Some(head) = self.storage.store.head(&RecordLog::log_id(tenant)).await? else { return Ok(()) };
        self.reach(&head).await
    }

    /// Returns once the log is at this head or past it.
    async fn reach(&self, head: &Head) -> Result<(), Error> {
        let tenant = RecordLog::tenant_of(&head.log);
        // The store can show our own commit before the committer hears of it. Wait for that, because a peer would take
        // an older head for a log that was cut back.
        let heard = async {
            loop {
                let committed = self.committed.notified();
                if !self
                    .open_logs
                    .get(tenant.as_ref())
                    .is_some_and(|log| log.is_writable() && log.raw.size() < head.len)
                {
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
        let store = &self.storage.store;
        let id = RecordLog::log_id(tenant);
        let _replacing = self.open_logs.replacing.lock().await;
        // Read again, so that heads are applied in order.
        let Some(head) = store.head(&id).await?.filter(|head| self.is_behind(head)) else { return Ok(()) };
        self.check_extends(&head)?;
        if tenant.is_some() && head.len.saturating_sub(head.indexed) > MAX_FOLLOWED_LAG {
            return Err(LogError::Reindexing(id).into());
        }
        let log = match self.open_logs.get(tenant).filter(|log| log.raw.indexed_in_memory().start == head.indexed) {
            Some(log) => log,
            // Its writer has stored more of the index, so what we keep in memory can go.
            None => RecordLog::of(Log::follow(store.clone(), head.clone()))?.into(),
        };
        log.follow_to(&head).await?;
        self.open_logs.put(log);
        Ok(())
    }

    /// Starts following every log that this process hasn't seen before.
    pub(crate) async fn discover(&self) -> Result<(), Error> {
        let _replacing = self.open_logs.replacing.lock().await;
        for head in self.storage.store.logs().await? {
            if is_written(&head) && self.open_logs.get(RecordLog::tenant_of(&head.log).as_ref()).is_none() {
                self.follow_from(head)?;
            }
        }
        Ok(())
    }

    /// Gives up writing any log, and follows each from where the store has it.
    pub(crate) async fn follow_all(&self) -> Result<(), Error> {
        let _replacing = self.open_logs.replacing.lock().await;
        for head in self.storage.store.logs().await? {
            self.follow_from(head)?;
        }
        // Any log that is still writable isn't in the store yet.
        for log in self.open_logs.all().into_iter().filter(|log| log.is_writable()) {
            self.follow_from(unwritten(log.raw.id().clone()))?;
        }
        Ok(())
    }

    fn follow_from(&self, head: Head) -> Result<(), Error> {
        self.check_extends(&head)?;
        self.open_logs.put(RecordLog::of(Log::follow(self.storage.store.clone(), head))?);
        Ok(())
    }

    /// Refuses a head that isn't ours, or that takes back what we have seen: to build on it would fork the log.
    pub(crate) fn check_extends(&self, head: &Head) -> Result<(), Error> {
        let tenant = RecordLog::tenant_of(&head.log);
        if let Some(log) = self.open_logs.get(tenant.as_ref()) {
            log.check_not_cut_back(head.len)?;
        }
        // The instance's key was rotated elsewhere, or another folder was first to use the database.
        check_head(head, &self.identity()).map_err(|error| if tenant.is_none() { Error::WrongKeyring } else { error })
    }

    fn is_behind(&self, head: &Head) -> bool {
        match self.open_logs.get(RecordLog::tenant_of(&head.log).as_ref()) {
            Some(log) => {
                !log.is_writable()
                    && (log.raw.size(), log.raw.indexed_in_memory()) != (head.len, head.indexed..head.len)
            }
            None => is_written(head),
        }
    }

    /// The revision of the trust on record, if every log has taken it up.
    pub(crate) async fn settled_revision(&self) -> Result<Option<u64>, Error> {
        self.refresh_log(None).await?;
        let own = self.own_log();
        let revision = own.trust_revision(own.raw.size()).await?;
        Ok((!own.is_unsettled().await?).then_some(revision))
    }
}
