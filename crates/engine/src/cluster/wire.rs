//! Forwarded deliveries and their receipts, as bytes. Both ends run one release, so this is no stored format.

use std::sync::Arc;

use hopseal_core::{Event, Hash, Line, Reason, Submitter, Tenants};
use hopseal_federation::Outcome;
use serde::{Deserialize, Serialize};

use super::router::{ForwardBatch, Forwarded};
use crate::error::Error;
use crate::logs::LogName;
use crate::submission::input::Input;
use crate::submission::receipt::{Receipt, Refusal};

/// Changes whenever the types below do.
const VERSION: u8 = 2;

/// What one member asks of another.
pub(super) enum Request {
    Deliveries(ForwardBatch),
    /// A note for the instance's own log.
    Note(Submitter, Event),
    /// Which member is there?
    Probe,
}

/// The answer to a [`Request::Note`].
pub(super) const RECORDED: &[u8] = b"recorded";

#[derive(Serialize, Deserialize)]
enum SentRequest {
    Deliveries(Vec<(Submitter, Vec<Sent>)>),
    /// The event is JSON.
    Note(Submitter, String),
    Probe,
}

#[derive(Serialize, Deserialize)]
enum Sent {
    Line(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Its submitter may not write to the tenant that it names.
    Forbidden(#[serde(with = "serde_bytes")] Vec<u8>),
    TooLong(u64, Hash),
}

#[derive(Serialize, Deserialize)]
enum Returned {
    Decided(Whole, Vec<Whole>),
    Refused { reason: Reason, cause: String, digest: Hash, has_delivery: bool },
    Elsewhere(LogName),
}

#[derive(Serialize, Deserialize)]
struct Whole(
    #[serde(serialize_with = "Outcome::serialize_whole", deserialize_with = "Outcome::deserialize_whole")] Outcome,
);

pub(super) fn write_request(batch: &ForwardBatch) -> Result<Vec<u8>, Error> {
    let send = |input: &Input| match input.to_line() {
        Line::Bytes(bytes) if input.is_confined_to_nothing() => Sent::Forbidden(bytes),
        Line::Bytes(bytes) => Sent::Line(bytes),
        Line::TooLong { bytes, digest } => Sent::TooLong(bytes, digest),
    };
    let runs = batch.iter().map(|(submitter, inputs)| (submitter.clone(), inputs.iter().map(send).collect()));
    encode(&(VERSION, SentRequest::Deliveries(runs.collect())))
}

pub(super) fn write_note(submitter: &Submitter, note: &Event) -> Result<Vec<u8>, Error> {
    let note = serde_json::to_string(note).map_err(|error| Error::Invalid(error.to_string()))?;
    encode(&(VERSION, SentRequest::Note(submitter.clone(), note)))
}

pub(super) fn write_probe() -> Result<Vec<u8>, Error> {
    encode(&(VERSION, SentRequest::Probe))
}

pub(super) fn read_request(bytes: &[u8]) -> Result<Request, Error> {
    let unreadable = || Error::Invalid("what was forwarded can't be read; run one release on every server".to_owned());
    let runs = match postcard::from_bytes::<(u8, SentRequest)>(bytes) {
        Ok((VERSION, SentRequest::Deliveries(runs))) => runs,
        Ok((VERSION, SentRequest::Note(submitter, note))) => {
            return Ok(Request::Note(submitter, serde_json::from_str(&note).map_err(|_| unreadable())?));
        }
        Ok((VERSION, SentRequest::Probe)) => return Ok(Request::Probe),
        _ => return Err(unreadable()),
    };
    let nowhere = Arc::new(Tenants::from_iter([]));
    let input = |sent| match sent {
        Sent::Line(bytes) => Input::from(bytes),
        Sent::Forbidden(bytes) => Input::from(bytes).confined_to(&nowhere),
        Sent::TooLong(bytes, digest) => Line::TooLong { bytes, digest }.into(),
    };
    let batch = runs.into_iter().map(|(submitter, sent)| (submitter, sent.into_iter().map(input).collect()));
    Ok(Request::Deliveries(batch.collect()))
}

pub(super) fn write_answer(attempts: Vec<Forwarded>) -> Result<Vec<u8>, Error> {
    let returned = |attempt| match attempt {
        Ok(Receipt::Decided { outcome, redecided }) => {
            Returned::Decided(Whole(outcome), redecided.into_iter().map(Whole).collect())
        }
        Ok(Receipt::Refused(Refusal { reason, cause, digest, delivery })) => {
            Returned::Refused { reason, cause, digest, has_delivery: delivery.is_some() }
        }
        Err(log_name) => Returned::Elsewhere(log_name),
    };
    encode(&attempts.into_iter().map(returned).collect::<Vec<_>>())
}

/// An attempt for each input of `load`, if that is what the answer has.
pub(super) fn read_answer(bytes: &[u8], batch: &ForwardBatch) -> Option<Vec<Forwarded>> {
    let returned = postcard::from_bytes::<Vec<Returned>>(bytes).ok()?;
    let inputs = || batch.iter().flat_map(|run| &run.1);
    let attempt = |(returned, input): (Returned, &Input)| match returned {
        Returned::Decided(Whole(outcome), redecided) => {
            Ok(Receipt::Decided { outcome, redecided: redecided.into_iter().map(|whole| whole.0).collect() })
        }
        Returned::Refused { reason, cause, digest, has_delivery } => {
            let delivery = has_delivery.then(|| input.to_line().parse().ok()).flatten();
            Ok(Receipt::Refused(Refusal { reason, cause, digest, delivery }))
        }
        Returned::Elsewhere(log_name) => Err(log_name),
    };
    (returned.len() == inputs().count()).then(|| returned.into_iter().zip(inputs()).map(attempt).collect())
}

fn encode<T: Serialize>(value: &T) -> Result<Vec<u8>, Error> {
    postcard::to_stdvec(value).map_err(|error| Error::Invalid(format!("deliveries can't be forwarded: {error}")))
}
