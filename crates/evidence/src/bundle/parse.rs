//! What a bundle's lines claim, each taken alone and unchecked.

use std::io::BufRead;
use std::sync::Arc;

use hopseal_core::{Agent, Delivery, Hash, Line as RawLine, Lines, Tenant};
use serde::Deserialize;

use super::line::{Gap, Line, meaning_of_record};
use super::{BundleError, BundleHeader, VERSION};
use crate::{Record, merkle};

/// A bundle's deliveries with their line numbers, unchecked: an instance that merges them decides each for itself.
pub fn deliveries_in(bundle: impl BufRead, tenant: Tenant) -> impl Iterator<Item = std::io::Result<(u64, Delivery)>> {
    let delivery = move |(number, line): (u64, RawLine)| {
        Some((number, parse_json(&line).ok()?.record?.into_record(&tenant).ok()?.delivery()?.clone()))
    };
    Lines::new(bundle).filter_map(move |line| line.map(&delivery).transpose())
}

impl BundleHeader {
    /// What a bundle's first line claims, unchecked; `None` if it isn't a header.
    pub fn claimed_by(bundle: impl BufRead) -> Result<Option<Self>, BundleError> {
        let Some((_, first)) = Lines::new(bundle).next().transpose()? else { return Ok(None) };
        refuse_later_version(&first)?;
        Ok(parse_json(&first).ok().and_then(|line| line.header).map(|header| *header))
    }
}

pub(super) enum Parsed {
    Agent(Arc<Agent>),
    Record { index: u64, leaf: Hash, record: Record, last: bool },
    Gap(Gap),
    Manifest(String),
}

/// A line's content, what the digest takes from it, and the sum that it shows.
pub(super) fn parse(raw: &RawLine, tenant: &Tenant) -> Result<(Parsed, Hash, Option<String>), String> {
    let mut line = parse_json(raw)?;
    let sum = line.sum.take();
    let mut meaning = if line.record.is_some() { Hash([0; 32]) } else { line.meaning() };
    let Line { hopseal_bundle: None, header: None, agent, record, gap, manifest, .. } = line else {
        return Err("it is a second header".to_owned());
    };
    let parsed = match (agent, record, gap, manifest) {
        (Some(agent), None, None, None) => Parsed::Agent(agent.0),
        (None, None, Some(gap), None) => Parsed::Gap(gap),
        (None, None, None, Some(manifest)) => Parsed::Manifest(manifest),
        (None, Some(json), None, None) => {
            let index = json.index;
            let last = json.last;
            let record = json.into_record(tenant)?;
            let leaf = merkle::leaf_hash(&record.to_leaf().map_err(|error| error.to_string())?);
            meaning = meaning_of_record(index, leaf, last);
            Parsed::Record { index, leaf, record, last }
        }
        _ => return Err("it must hold exactly one of `agent`, `record`, `gap` and `manifest`".to_owned()),
    };
    Ok((parsed, meaning, sum))
}

pub(super) fn parse_json(raw: &RawLine) -> Result<Line, String> {
    let bytes = match raw {
        RawLine::Bytes(bytes) => bytes,
        RawLine::TooLong { bytes, .. } => return Err(format!("it has {bytes} bytes, more than any line of a bundle")),
    };
    serde_json::from_slice(bytes).map_err(|error| match bytes[..] {
        [b'{'] | [b'[', ..] => "it was reformatted; a bundle has one whole JSON object a line".to_owned(),
        _ if bytes.windows(3).any(|three| three == b"}\r{") => {
            "its lines end in a carriage return alone; save the file with LF or CRLF".to_owned()
        }
        _ => format!("it isn't a line of a bundle: {}", error.to_string().replace("at line 1 column", "at column")),
    })
}

pub(super) fn refuse_later_version(first: &RawLine) -> Result<(), BundleError> {
    #[derive(Deserialize)]
    struct Versioned {
        hopseal_bundle: u64,
    }
    let RawLine::Bytes(bytes) = first else { return Ok(()) };
    match serde_json::from_slice(bytes) {
        Ok(Versioned { hopseal_bundle }) if hopseal_bundle > VERSION => Err(BundleError::Version(hopseal_bundle)),
        _ => Ok(()),
    }
}
