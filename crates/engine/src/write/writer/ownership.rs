//! Becoming a log's writer, and ceasing to be. On a shared store each process writes only some logs.

use hopseal_core::{Submitter, Timestamp, Trust};
use hopseal_log::{Appender, Log};
use hopseal_store::Head;

use super::cache::Cache;
use super::{OWN, TailId, Writer};
use crate::error::Error;
use crate::logs::LogName;
use crate::logs::open_logs::unwritten;
use crate::logs::record_log::RecordLog;
use crate::trust::change::TrustChange;
use crate::write::WriteScope;

impl Writer {
    /// Takes up every log of a store that is this process's alone, and applies the configured trust.
    pub(crate) async fn start(&mut self) -> Result<(), Error> {
        self.resume(&self.tail_ids(), self.shared.config.trust.clone()).await
    }

    pub(crate) fn can_write(&self, scope: &WriteScope) -> bool {
        match scope {
            WriteScope::Own => self.is_writable(OWN),
            WriteScope::HomeOf(tenant) => self.is_writable(self.home(tenant)),
            WriteScope::All => self.shared.logs().iter().all(|log| log.is_writable()),
        }
    }

    /// Fences off these logs' earlier writers, and goes on where they stopped.
    ///
    /// `confirm` is awaited once the claim is made: a process that stalled before it may have lost its right.
    pub(crate) async fn take(
        &mut self,
        log_names: &[LogName],
        confirm: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        self.is_dirty = true;
        let shared = self.shared.clone();
        let mut ids: Vec<_> = log_names.iter().map(|log_name| RecordLog::log_id(log_name.as_ref())).collect();
        ids.sort_unstable();
        shared.appender.lock().await.take(&ids).await?;
        confirm.await?;
        self.follow_trust().await?;
        shared.discover().await?;

        let mut taken = Vec::new();
        for head in shared.storage.store.logs().await?.into_iter().filter(|head| ids.binary_search(&head.log).is_ok()) {
            shared.check_extends(&head)?;
            let log = RecordLog::of(Log::open(shared.storage.store.clone(), head))?;
            log.catch_up(&mut *shared.appender.lock().await).await?;
            let _replacing = shared.open_logs.replacing.lock().await;
            taken.push(self.set_tail(shared.open_logs.put(log)));
        }
        // Whoever writes the instance's own log must know which tenants have one of theirs.
        for log in shared.logs().into_iter().filter(|log| !log.is_writable()) {
            self.set_tail(log);
        }
        self.oldest_listed = Some(Timestamp::default());
        self.resume(&taken, None).await
    }

    /// Stores these logs' indexes, and follows them from here on.
    pub(crate) async fn release(&mut self, log_names: &[LogName]) -> Result<(), Error> {
        self.is_dirty = true;
        let shared = self.shared.clone();
        let logs: Vec<_> = log_names.iter().filter_map(|log_name| shared.open_logs.get(log_name.as_ref())).collect();
        let logs: Vec<_> = logs.into_iter().filter(|log| log.is_writable()).collect();
        let ids: Vec<_> = logs.iter().map(|log| log.raw.id().clone()).collect();
        shared.appender.lock().await.give_up(&ids).await?;
        for (log, id) in logs.iter().zip(ids) {
            let (len, checkpoint) = log.raw.head();
            let head = Head { len, checkpoint: checkpoint.into(), indexed: len, ..unwritten(id) };
            self.set_tail(shared.open_logs.put(RecordLog::of(Log::follow(shared.storage.store.clone(), head))?));
        }
        if !logs.is_empty() {
            self.cache = Cache::new(shared.config.cache_bytes);
        }
        Ok(())
    }

    /// After a failure, drops everything in memory that may not be stored. The instance then runs again, and writes no
    /// log.
    pub(crate) async fn reset(&mut self) -> Result<(), Error> {
        // Everything that was decided before has to be answered with the failure.
        let _ = self.drain().await;
        let shared = self.shared.clone();
        *shared.appender.lock().await = Appender::new(shared.storage.store.clone());
        shared.follow_all().await?;
        *self = Self::new(shared.clone(), self.commits.clone());
        shared.refresh_log(None).await?;
        shared.check_cosigned().await?;
        shared.resume();
        Ok(())
    }

    /// As [`Writer::reset`], on a store that is this process's alone. It goes on with every log.
    pub(crate) async fn recover(&mut self) -> Result<(), Error> {
        let _ = self.drain().await;
        let shared = self.shared.clone();
        shared.reload().await?;
        *self = Self::new(shared.clone(), self.commits.clone());
        shared.resume();
        let finish = async {
            self.resume(&self.tail_ids(), None).await?;
            self.drain().await
        };
        finish.await.map_err(|error| shared.stop(error))
    }

    /// Makes sure that no new record is dated before the last one of these logs, or of the instance's own.
    async fn continue_time(&mut self, tails: &[TailId]) -> Result<(), Error> {
        for log in tails.iter().map(|tail| self.log(*tail)).chain([self.shared.own_log()]) {
            for (_, last) in log.records(log.raw.size().checked_sub(1).as_slice()).await? {
                self.shared.clock.note_recorded(last.observed);
            }
        }
        self.now = self.shared.clock.observation_time();
        Ok(())
    }

    /// Starts a new store, or finishes what these logs' last writer left half done.
    async fn resume(&mut self, tails: &[TailId], trust: Option<Trust>) -> Result<(), Error> {
        self.continue_time(tails).await?;
        if tails.contains(&OWN) && self.tails[OWN.0].size == 0 {
            self.record_own(&Submitter::INSTANCE, self.shared.identity().announcement());
        }
        for tail in tails {
            self.finish_removal(*tail).await?;
        }
        if self.shared.own_log().is_unsettled().await? {
            self.finish_trust_change(tails).await?;
        }
        if tails.contains(&OWN) {
            let trust = match trust {
                Some(file) => {
                    // The work above is finished, so a refused trust file is only the caller's error.
                    self.is_dirty = !self.touched.is_empty();
                    self.plan(&TrustChange::Load { file: file.into(), previous: None }).await?.announce()
                }
                None => (*self.trust).clone(),
            };
            self.change_trust(Submitter::INSTANCE, trust, &mut |_| {}).await?;
        }
        self.expire_if_due().await
    }
}
