//! Records a capture, signed by the instance as the one who observed it.

use std::collections::VecDeque;
use std::io::{Read, Seek};

use hopseal_a2a::card::KeySet;
use hopseal_a2a::har::{Capture, Summary};
use hopseal_a2a::{AuditEvent, Detail, Observer, Redactor};
use hopseal_api::tasks::Imported;
use hopseal_core::{Delivery, Event, Hash, Reason, SignError, Signer, Submitter, Tenant, Timestamp, Value};
use hopseal_evidence::Body;
use rayon::prelude::*;
use tokio::runtime::Handle;

use super::recorder::{require_accepted, unsignable};
use crate::intake::BATCH;
use crate::pipeline::blocking;
use crate::{Error, Instance, Pending};

const NOTE: &str = "import";
/// Enough to keep the instance's stages busy while the next batch is read and signed.
const BATCHES_IN_FLIGHT: usize = 4;

/// How to import a capture.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Import {
    /// Whose records these are.
    pub tenant: Tenant,
    /// The keys that Agent Cards in the capture are checked against.
    pub card_keys: KeySet,
    /// URL prefixes, each with the id of the agent there. Otherwise an agent is known by its origin or its card.
    pub agents: Vec<(String, String)>,
    /// Reads a capture that was imported before, and adds whatever now comes out differently.
    pub again: bool,
}

impl Import {
    /// The defaults.
    pub fn new(tenant: Tenant) -> Self {
        Self { tenant, card_keys: KeySet::default(), agents: Vec::new(), again: false }
    }
}

impl Instance {
    /// Records a capture: one closed trail for each exchange that shows something new, and a note of the import.
    ///
    /// A file that was imported before adds nothing. An interrupted import is finished by running it again.
    pub async fn import(
        &self,
        submitter: &Submitter,
        capture: Capture<impl Read + Seek + Send + 'static>,
        import: Import,
    ) -> Result<Imported, Error> {
        self.take_custody().await?;
        let tenant = import.tenant.clone();
        let mut imported = Imported {
            capture: capture.digest().to_owned(),
            attested_by: self.own_signer().id().clone(),
            already_imported: None,
            summary: Summary::default(),
            recorded: 0,
            duplicates: 0,
            transitions: 0,
            defects: 0,
        };
        let notes = self.notes_of_kind(&tenant, NOTE).await?;
        let earlier = notes.iter().find(|(_, note)| note.text("capture") == Some(capture.digest()));
        if earlier.is_some() && !import.again {
            return Ok(Imported { already_imported: earlier.map(|(at, _)| *at), ..imported });
        }
        let (instance, by) = (self.clone(), submitter.clone());
        imported = blocking(move || instance.play(&by, capture, import, imported)).await??;
        if earlier.is_none() || imported.recorded > 0 {
            let Summary { entries, exchanges, .. } = imported.summary;
            let note = Event::new(NOTE).with("capture", &*imported.capture);
            let note = note.with("entries", entries.cast_signed()).with("exchanges", exchanges.cast_signed());
            self.note(submitter, &tenant, note).await?;
        }
        Ok(imported)
    }

    pub(super) async fn notes_of_kind(&self, tenant: &Tenant, kind: &str) -> Result<Vec<(Timestamp, Event)>, Error> {
        let records = if self.shared().book(tenant).is_ok() { self.notes(tenant).await? } else { Vec::new() };
        let notes = records.into_iter().filter_map(|record| match record.body {
            Body::Note(note) if note.kind() == kind => Some((record.observed, note)),
            _ => None,
        });
        Ok(notes.collect())
    }

    fn play(
        &self,
        submitter: &Submitter,
        capture: Capture<impl Read + Seek>,
        Import { tenant, card_keys, agents, .. }: Import,
        mut imported: Imported,
    ) -> Result<Imported, Error> {
        let (runtime, signer) = (Handle::current(), self.own_signer());
        let redactor = Redactor::new(self.vault(), tenant.as_str());
        let mut observer = Observer::default();
        observer.verify_cards_with(card_keys);
        if let Some((_, agent)) = agents.iter().find(|(prefix, agent)| !observer.name_agent(prefix, agent, &redactor)) {
            return Err(Error::Invalid(format!(
                "the URL given for agent {agent} doesn't start with http:// or https://"
            )));
        }
        let mut playback = capture.play(observer, &redactor);
        let mut in_flight: VecDeque<Pending> = VecDeque::new();
        let (mut trails, mut is_over) = (0u64, false);
        while !is_over {
            let (mut batch, mut size) = (Vec::new(), 0);
            while size < BATCH && !is_over {
                let events = playback.next_exchange();
                let events = events.map_err(|error| Error::Invalid(format!("the capture can't be read: {error}")))?;
                is_over = events.is_none();
                for event in events.iter().flatten() {
                    size += 1;
                    imported.transitions += u64::from(matches!(event.detail, Detail::Transition(_)));
                    imported.defects += u64::from(matches!(event.detail, Detail::Defect(_)));
                }
                trails += 1;
                batch.extend(events.map(|events| (trails, events)));
            }
            self.vault().save()?;
            let signed = batch.into_par_iter().map(|(number, events)| sign_trail(&signer, &tenant, number, &events));
            let signed = signed.collect::<Result<Vec<_>, _>>().map_err(unsignable)?;
            in_flight.push_back(runtime.block_on(self.enqueue(submitter, signed.into_iter().flatten()))?);
            let done = in_flight.len().saturating_sub(if is_over { 0 } else { BATCHES_IN_FLIGHT });
            for pending in in_flight.drain(..done) {
                for receipt in runtime.block_on(pending.receipts())? {
                    match receipt.reason() {
                        Some(Reason::Duplicate) => imported.duplicates += 1,
                        _ => imported.recorded += require_accepted(&receipt).map(|()| 1)?,
                    }
                }
            }
        }
        Ok(Imported { summary: playback.summary().clone(), ..imported })
    }
}

/// The nonce covers every event, so the same events give the same trail, and other events never fork it.
fn sign_trail(
    signer: &Signer,
    tenant: &Tenant,
    number: u64,
    events: &[AuditEvent],
) -> Result<Vec<Delivery>, SignError> {
    let flat: Vec<_> = events.iter().map(AuditEvent::to_event).collect();
    let mut content = Vec::with_capacity(1024 * flat.len());
    for (key, value) in flat.iter().flat_map(Event::members) {
        content.extend_from_slice(key.as_bytes());
        match value {
            Value::Text(text) => content.extend_from_slice(text.as_bytes()),
            other => content.extend_from_slice(other.to_string().as_bytes()),
        }
        content.push(0xff);
    }
    let nonce = const_hex::encode(&Hash::of(&[&number.to_be_bytes(), &content]).0[..16]);
    let mut hops: Vec<Delivery> = Vec::with_capacity(flat.len());
    for (event, at) in flat.into_iter().zip(events.iter().map(|event| event.observed_at.unwrap_or_default())) {
        let draft = match hops.last() {
            Some(previous) => signer.follow(previous, event),
            None => signer.start(tenant, event).nonce(&nonce),
        };
        hops.push(if hops.len() + 1 == events.len() { draft.close() } else { draft }.sign(at)?);
    }
    Ok(hops)
}
