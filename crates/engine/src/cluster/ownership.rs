//! Taking logs over for a while, so that any member can administer them with its own database rights.

use std::sync::Arc;

use parking_lot::Mutex;

use super::coordinator::Coordinator;
use super::{Membership, poll_until};
use crate::error::Error;
use crate::logs::LogName;
use crate::write::WriteScope;

/// While it exists, these logs move to this process and stay here.
pub(crate) struct OwnershipGuard {
    coordinator: Arc<Coordinator>,
    log_names: Vec<LogName>,
}

impl Membership {
    /// Waits until this process writes these logs.
    pub(crate) async fn acquire(&self, scope: &WriteScope) -> Result<Option<OwnershipGuard>, Error> {
        let guard = Mutex::new(None);
        let attempt = || async { Ok(self.try_acquire(scope, &guard).await?.then_some(())) };
        poll_until(self.shared(), "another process is using the log for an administrative task", attempt).await?;
        Ok(guard.into_inner())
    }

    /// Asks for the logs that `scope` covers just now, and says whether this process writes them all.
    async fn try_acquire(&self, scope: &WriteScope, guard: &Mutex<Option<OwnershipGuard>>) -> Result<bool, Error> {
        let shared = self.shared();
        let logs = match scope {
            WriteScope::Own => vec![shared.own_log()],
            WriteScope::HomeOf(tenant) => {
                shared.refresh(Some(tenant)).await?;
                vec![shared.home(tenant)]
            }
            WriteScope::All => {
                shared.discover().await?;
                shared.logs()
            }
        };
        let log_names: Vec<_> = logs.iter().map(|log| log.tenant.clone()).collect();
        if guard.lock().as_ref().is_none_or(|guard| guard.log_names != log_names) {
            self.coordinator.want(&log_names);
            *guard.lock() = Some(OwnershipGuard { coordinator: self.coordinator.clone(), log_names });
        }
        if !logs.iter().all(|log| log.is_writable()) {
            return Ok(false);
        }
        // The writer may be releasing one of them just now, so only its answer counts.
        let scope = scope.clone();
        self.coordinator.pipeline.with_writer(|writer| Box::pin(async move { Ok(writer.can_write(&scope)) })).await
    }
}

impl Drop for OwnershipGuard {
    fn drop(&mut self) {
        self.coordinator.stop_wanting(&self.log_names);
    }
}
