//! Notes in the instance's own log: who changed a token, a key or a peer, signed in, or exported evidence.

use std::collections::VecDeque;

use hopseal_api::instance::AuditEntry;
use hopseal_core::{Event, Hash, Submitter};
use hopseal_evidence::Body;
use parking_lot::Mutex;

use crate::cluster::Logs;
use crate::{Error, Instance, index};

/// How many notes may wait in memory for the store.
const MAX_PENDING: usize = 10_000;

#[derive(Default)]
pub(crate) struct PendingNotes(Mutex<VecDeque<(Submitter, Event)>>);

impl Instance {
    /// Durably records an act in the instance's own log.
    pub async fn audit(&self, submitter: &Submitter, event: Event) -> Result<(), Error> {
        // The log can't be redacted, so each value has to pass the test for a hop's.
        let event = event.members().fold(event.clone(), |admitted, (key, value)| match value {
            hopseal_core::Value::Text(text) => with_text(admitted, key, text),
            _ => admitted,
        });
        self.shared().store_answers()?;
        if let Some(membership) = self.membership()
            && membership.pass_note(submitter, &event).await
        {
            return Ok(());
        }
        self.note_own(submitter.clone(), event).await
    }

    pub(crate) async fn note_own(&self, submitter: Submitter, event: Event) -> Result<(), Error> {
        self.writing(Logs::Own, move |writer| {
            writer.record_own(&submitter, Body::Note(event));
            Box::pin(async { Ok(()) })
        })
        .await
    }

    /// As [`Instance::audit`], for an act that mustn't wait for a full disk or an absent database.
    ///
    /// The event is then logged, and recorded once the store is back, with the time of the act as `at` unless it has one.
    pub async fn audit_or_defer(&self, submitter: &Submitter, event: Event) -> Result<(), Error> {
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

    /// Up to `limit` acts from the record at `from` on, oldest first.
    pub async fn audit_entries(&self, from: u64, limit: usize) -> Result<Vec<AuditEntry>, Error> {
        let _reading = self.reading(None).await?;
        let own = self.shared().own();
        let all = own.log.lists(&[index::NOTES.to_vec()]).await?.concat();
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
}

impl PendingNotes {
    /// Gives up, as the instance closes.
    pub(crate) fn abandon(&self) {
        let acts = std::mem::take(&mut *self.0.lock()).len();
        if acts > 0 {
            tracing::error!(acts, "the instance closes with acts unrecorded; keep the warnings that name them");
        }
    }
}

/// Adds `text` as a member, or its SHA-256 if it is too long or looks like a credential.
pub(crate) fn with_text(event: Event, key: &str, text: &str) -> Event {
    match Event::admits(text) {
        true => event.with(key, text),
        false => event.with(key, format!("sha256:{}", Hash::of(&[text.as_bytes()]))),
    }
}
