//! Records a capture, signed by whoever observed it.

use std::collections::VecDeque;
use std::io::{Read, Seek};

use hopseal_a2a::card::KeySet;
use hopseal_a2a::har::{Capture, Summary};
use hopseal_a2a::{AuditEvent, Detail, Observer, Redactor};
use hopseal_api::tasks::Imported;
use hopseal_core::{Delivery, Event, Hash, SignError, Signer, Submitter, Tenant, Value};
use rayon::prelude::*;
use tokio::runtime::Handle;

use crate::{AuditLog, HopOutcome, RecordError, join};

/// About how many events are signed and queued at a time.
const BATCH_EVENTS: usize = 2048;
/// Enough to keep the log busy while the next batch is read and signed.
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

    /// The result of an import that has read nothing of this capture.
    pub fn empty_result(capture: &Capture<impl Read + Seek>, signer: &Signer) -> Imported {
        Imported {
            capture: capture.digest().to_owned(),
            attested_by: signer.id().clone(),
            already_imported: None,
            summary: Summary::default(),
            recorded: 0,
            duplicates: 0,
            transitions: 0,
            defects: 0,
        }
    }

    /// Records one closed trail for each exchange that shows something new.
    ///
    /// The same capture always gives the same hops, so an interrupted import is finished by running it again.
    /// This always reads the capture: [`Import::again`] is for a caller that remembers earlier imports.
    pub async fn run<L: AuditLog>(
        self,
        log: L,
        submitter: Submitter,
        signer: Signer,
        capture: Capture<impl Read + Seek + Send + 'static>,
    ) -> Result<Imported, L::Error> {
        join(tokio::task::spawn_blocking(move || self.run_blocking(&log, &submitter, &signer, capture))).await?
    }

    fn run_blocking<L: AuditLog>(
        self,
        log: &L,
        submitter: &Submitter,
        signer: &Signer,
        capture: Capture<impl Read + Seek>,
    ) -> Result<Imported, L::Error> {
        let runtime = Handle::current();
        let redactor = Redactor::new(log.redaction_keys(), self.tenant.as_str());
        let mut observer = Observer::default();
        observer.verify_cards_with(self.card_keys);
        for (prefix, agent) in &self.agents {
            if !observer.name_agent(prefix, agent, &redactor) {
                return Err(RecordError::AgentUrl(agent.clone()).into());
            }
        }

        let mut imported = Self::empty_result(&capture, signer);
        let mut playback = capture.play(observer, &redactor);
        let mut in_flight = VecDeque::new();
        let mut trails = 0u64;
        let mut is_over = false;
        while !is_over {
            let mut batch = Vec::new();
            let mut size = 0;
            while size < BATCH_EVENTS {
                let exchange =
                    playback.next_exchange().map_err(|error| RecordError::UnreadableCapture(error.to_string()))?;
                let Some(events) = exchange else {
                    is_over = true;
                    break;
                };
                count_events(&events, &mut imported);
                size += events.len();
                trails += 1;
                batch.push((trails, events));
            }
            runtime.block_on(log.save_redaction_keys())?;
            let signed =
                batch.into_par_iter().map(|(number, events)| sign_trail(signer, &self.tenant, number, &events));
            let signed = signed.collect::<Result<Vec<_>, _>>().map_err(RecordError::Unsignable)?;
            in_flight.push_back(runtime.block_on(log.queue_hops(submitter, signed.into_iter().flatten().collect()))?);

            let may_wait = if is_over { 0 } else { BATCHES_IN_FLIGHT };
            for outcomes in in_flight.drain(..in_flight.len().saturating_sub(may_wait)) {
                count_outcomes(runtime.block_on(outcomes)?, &mut imported)?;
            }
        }
        Ok(Imported { summary: playback.summary().clone(), ..imported })
    }
}

fn count_events(events: &[AuditEvent], imported: &mut Imported) {
    for event in events {
        match event.detail {
            Detail::Transition(_) => imported.transitions += 1,
            Detail::Defect(_) => imported.defects += 1,
            _ => {}
        }
    }
}

fn count_outcomes(outcomes: Vec<HopOutcome>, imported: &mut Imported) -> Result<(), RecordError> {
    for outcome in outcomes {
        match outcome {
            HopOutcome::Accepted => imported.recorded += 1,
            HopOutcome::Duplicate => imported.duplicates += 1,
            HopOutcome::NotAccepted(reason) => return Err(RecordError::NotAccepted(reason)),
        }
    }
    Ok(())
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
