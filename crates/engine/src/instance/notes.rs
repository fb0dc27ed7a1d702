//! Notes: the acts of administration that the logs record.

use hopseal_api::instance::AuditEntry;
use hopseal_core::{Event, Submitter, Tenant};
use hopseal_evidence::Record;

use super::Instance;
use crate::error::Error;

impl Instance {
    /// Every act of administration in a tenant's log, such as holds and erasures, oldest first.
    pub async fn notes(&self, tenant: &Tenant) -> Result<Vec<Record>, Error> {
        self.engine.tenant_notes(tenant).await
    }

    /// Durably records an act in the instance's own log.
    pub async fn audit(&self, submitter: &Submitter, event: Event) -> Result<(), Error> {
        self.engine.audit(submitter, event).await
    }

    /// As [`Instance::audit`], for an act that mustn't wait for a full disk or an absent database.
    ///
    /// The event is then logged, and recorded once the store is back, with the time of the act as `at` unless it has
    /// one.
    pub async fn audit_or_defer(&self, submitter: &Submitter, event: Event) -> Result<(), Error> {
        self.engine.audit_or_defer(submitter, event).await
    }

    /// Up to `limit` acts from the record at `from` on, oldest first.
    pub async fn audit_entries(&self, from: u64, limit: usize) -> Result<Vec<AuditEntry>, Error> {
        self.engine.audit_entries(from, limit).await
    }
}
