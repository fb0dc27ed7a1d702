//! Notes: records of administration. The instance's own log has who changed a token, a key or a peer, signed in, or
//! exported evidence. A tenant's log has its retention policy, legal holds, imports and erasures.

use hopseal_api::instance::AuditEntry;
use hopseal_core::{Event, Submitter, Tenant};
use hopseal_evidence::{Body, Record};

use super::Engine;
use crate::error::Error;
use crate::logs::index;
use crate::text::with_text;
use crate::write::WriteScope;

/// How many notes may wait in memory for the store.
const MAX_PENDING: usize = 10_000;

impl Engine {
    /// See `Instance::audit`.
    pub(crate) async fn audit(&self, submitter: &Submitter, event: Event) -> Result<(), Error> {
        let event = with_admissible_texts(&event);
        self.shared().store_answers()?;
        if let Some(membership) = self.membership()
            && membership.pass_note(submitter, &event).await
        {
            return Ok(());
        }
        self.note_own(submitter.clone(), event).await
    }

    pub(crate) async fn note_own(&self, submitter: Submitter, event: Event) -> Result<(), Error> {
        self.write_to(WriteScope::Own, move |writer| {
            writer.record_own(&submitter, Body::Note(event));
            Box::pin(async { Ok(()) })
        })
        .await
    }

    /// See `Instance::audit_or_defer`.
    pub(crate) async fn audit_or_defer(&self, submitter: &Submitter, event: Event) -> Result<(), Error> {
        let at = self.shared().clock.observation_time();
        let Err(error) = self.audit(submitter, event.clone()).await else { return Ok(()) };
        let mut pending = self.shared().pending_notes.0.lock();
        if pending.len() >= MAX_PENDING {
            return Err(error);
        }
        let shown = serde_json::to_string(&event).unwrap_or_default();
        tracing::warn!(%submitter, event = shown, cause = error.cause(), "an act can't be recorded until the store is back");
        let event = if event.get("at").is_some() { event } else { event.with("at", at.to_string()) };
        pending.push_back((submitter.clone(), event));
        Ok(())
    }

    /// See `Instance::audit_entries`.
    pub(crate) async fn audit_entries(&self, from: u64, limit: usize) -> Result<Vec<AuditEntry>, Error> {
        let _guard = self.read_guard(None).await?;
        let own = self.shared().own_log();
        let all = own.raw.lists(&[index::NOTES.to_vec()]).await?.concat();
        let wanted: Vec<_> = all.into_iter().filter(|index| *index >= from).take(limit).collect();
        let mut entries = Vec::new();
        for (index, record) in own.records(&wanted).await? {
            if let Body::Note(event) = record.body {
                entries.push(AuditEntry { index, observed: record.observed, submitter: record.submitter, event });
            }
        }
        Ok(entries)
    }

    pub(crate) async fn retry_notes(&self) {
        let pending = &self.shared().pending_notes.0;
        loop {
            let Some((submitter, event)) = pending.lock().front().cloned() else { return };
            if self.audit(&submitter, event).await.is_err() {
                return;
            }
            pending.lock().pop_front();
        }
    }

    /// Durably records an act of administration in a tenant's log.
    pub(crate) async fn note(&self, submitter: &Submitter, tenant: &Tenant, event: Event) -> Result<(), Error> {
        let submitter = submitter.clone();
        let tenant = tenant.clone();
        self.write_to(WriteScope::HomeOf(tenant.clone()), move |writer| {
            Box::pin(async move { writer.record_note(&submitter, &tenant, event).await })
        })
        .await
    }

    /// See `Instance::notes`.
    pub(crate) async fn tenant_notes(&self, tenant: &Tenant) -> Result<Vec<Record>, Error> {
        let _guard = self.read_guard(Some(tenant)).await?;
        let notes = self.shared().tenant_log(tenant)?.listed(index::NOTES).await?;
        Ok(notes.into_iter().map(|(_, record)| record).collect())
    }

    /// A tenant's notes of one kind, each with its time. A tenant with no log has none.
    #[cfg(feature = "a2a")]
    pub(crate) async fn notes_of_kind(
        &self,
        tenant: &Tenant,
        kind: &str,
    ) -> Result<Vec<(hopseal_core::Timestamp, Event)>, Error> {
        if self.shared().tenant_log(tenant).is_err() {
            return Ok(Vec::new());
        }
        let notes = self.tenant_notes(tenant).await?.into_iter().filter_map(|record| match record.body {
            Body::Note(note) if note.kind() == kind => Some((record.observed, note)),
            _ => None,
        });
        Ok(notes.collect())
    }
}

/// A log can't be redacted, so a text that is too long or looks like a credential is replaced by its hash.
fn with_admissible_texts(event: &Event) -> Event {
    let mut admissible = event.clone();
    for (key, value) in event.members() {
        if let hopseal_core::Value::Text(text) = value {
            admissible = with_text(admissible, key, text);
        }
    }
    admissible
}
