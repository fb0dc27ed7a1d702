//! Borrowing logs, so that any member can administer them with its own rights.

use std::sync::Arc;

use hopseal_core::Tenant;
use parking_lot::Mutex;

use super::Seat;
use super::steward::Steward;
use crate::{Error, Instance};

/// What a task writes to.
#[derive(Clone)]
pub(crate) enum Logs {
    Own,
    /// The log that has this tenant's trails.
    HomeOf(Tenant),
    All,
}

/// While it lasts, these logs come to this process and stay.
pub(crate) struct Loan {
    steward: Arc<Steward>,
    seats: Vec<Seat>,
}

impl Instance {
    /// Waits until this process writes these logs.
    pub(crate) async fn borrow(&self, logs: &Logs) -> Result<Option<Loan>, Error> {
        let Some(membership) = self.membership() else { return Ok(None) };
        let (shared, loan) = (self.shared(), Mutex::new(None::<Loan>));
        let attempt = || async {
            let books = match logs {
                Logs::Own => vec![shared.own()],
                Logs::HomeOf(tenant) => shared.refresh(Some(tenant)).await.map(|()| vec![shared.home(tenant)])?,
                Logs::All => shared.discover().await.map(|()| shared.books())?,
            };
            let seats: Vec<_> = books.iter().map(|book| book.tenant.clone()).collect();
            if loan.lock().as_ref().is_none_or(|loan| loan.seats != seats) {
                membership.steward.want(&seats);
                *loan.lock() = Some(Loan { steward: membership.steward.clone(), seats });
            }
            // The writer may be handing one over just now, so it has the last word.
            let logs = logs.clone();
            let holds = books.iter().all(|book| book.is_held())
                && self.with_writer(|writer| Box::pin(async move { Ok(writer.holds(&logs)) })).await?;
            Ok(holds.then_some(()))
        };
        self.patiently("another process keeps the log for work of its own", attempt).await?;
        Ok(loan.into_inner())
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.steward.stop_wanting(&self.seats);
    }
}
