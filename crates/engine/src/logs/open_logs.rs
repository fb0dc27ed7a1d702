//! The logs that are open, and checks of their stored heads.

use std::collections::BTreeMap;
use std::sync::Arc;

use hopseal_core::Tenant;
use hopseal_evidence::Checkpoint;
use hopseal_log::LogError;
use hopseal_store::{Head, LogId};
use parking_lot::RwLock;

use super::record_log::RecordLog;
use crate::error::Error;
use crate::keys::identity::Identity;

pub(crate) struct OpenLogs {
    own: RwLock<Arc<RecordLog>>,
    tenants: RwLock<BTreeMap<Tenant, Arc<RecordLog>>>,
    /// Locked while a followed log is advanced or replaced.
    pub(crate) replacing: tokio::sync::Mutex<()>,
}

impl OpenLogs {
    pub(crate) fn new(own: RecordLog) -> Self {
        Self { own: Arc::new(own).into(), tenants: RwLock::default(), replacing: ().into() }
    }

    pub(crate) fn own_log(&self) -> Arc<RecordLog> {
        self.own.read().clone()
    }

    pub(crate) fn get(&self, tenant: Option<&Tenant>) -> Option<Arc<RecordLog>> {
        tenant.map_or_else(|| Some(self.own_log()), |tenant| self.tenants.read().get(tenant).cloned())
    }

    pub(crate) fn all(&self) -> Vec<Arc<RecordLog>> {
        [self.own_log()].into_iter().chain(self.tenants.read().values().cloned()).collect()
    }

    /// Replaces any earlier handle to the same log. Queries that are under way keep the old one.
    pub(crate) fn put(&self, log: impl Into<Arc<RecordLog>>) -> Arc<RecordLog> {
        let log = log.into();
        match &log.tenant {
            Some(tenant) => {
                self.tenants.write().insert(tenant.clone(), log.clone());
            }
            None => *self.own.write() = log.clone(),
        }
        log
    }
}

/// A log that was claimed but never written counts as absent.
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
    if (checkpoint.size, &checkpoint.origin) != (head.len, &identity.origin(RecordLog::tenant_of(&head.log).as_ref())) {
        return Err(damaged(format!(
            "it has {} records, and its checkpoint signs for {} of {}",
            head.len, checkpoint.size, checkpoint.origin
        )));
    }
    Ok(())
}
