//! Checks a bundle offline, as a stream.

use std::io::BufRead;
use std::sync::Arc;

use hopseal_core::{Agent, Delivery, Hash, Line as RawLine, Lines, Tenant, Trust};
use rayon::prelude::*;
use serde::Deserialize;

use super::line::{Gap, Line, meaning_of_record};
use super::trail::Kept;
use super::{BundleError, BundleHeader, Digest, Scope, VERSION};
use crate::audit::{Auditor, Content, Finding, Item, Report, Subject};
use crate::{Checkpoint, Record, VerifierKey, merkle, note, successors, witness};

/// How many bytes of lines are parsed and checked at a time.
const WINDOW_BYTES: usize = 16 << 20;
const WINDOW_LINES: usize = 16_384;

/// What the auditor brings to a bundle.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BundleCheck {
    /// The instance's public keys. Keys that one of them endorses are trusted too.
    pub keys: Vec<VerifierKey>,
    /// Signed checkpoints, saved earlier, that the bundle's log must extend.
    pub saved: Vec<String>,
    /// The auditor's own trust file, for a separate report on provenance.
    pub own_trust: Option<Trust>,
    /// Witnesses that must each have cosigned the bundle's checkpoint.
    pub witnesses: Vec<VerifierKey>,
}

impl BundleCheck {
    /// Only the instance's public key.
    pub fn new(key: VerifierKey) -> Self {
        Self { keys: vec![key], saved: Vec::new(), own_trust: None, witnesses: Vec::new() }
    }
}

/// Checks a bundle's signatures and proofs, and decides every delivery in it again.
pub fn verify_bundle(bundle: impl BufRead, check: &BundleCheck) -> Result<Report, BundleError> {
    verify_keeping(bundle, check, &mut Kept::default())
}

pub(super) fn verify_keeping(
    bundle: impl BufRead,
    check: &BundleCheck,
    kept: &mut Kept,
) -> Result<Report, BundleError> {
    let mut lines = Lines::new(bundle);
    let Some((number, first)) = lines.next().transpose()? else {
        return Ok(Finding::new("line 1", "the bundle is empty").into());
    };
    refuse_later_version(&first)?;
    let mut reader = match Reader::start(&first, check) {
        Ok(reader) => reader,
        Err(problem) => return Ok(at_line(number, problem).into()),
    };
    reader.number = number;
    reader.hold_against(&check.saved)?;
    loop {
        let window = next_window(&mut lines)?;
        if window.is_empty() {
            let skipped = reader.skipped_checkpoint;
            let mut report = reader.finish(Ok(()));
            let checkpoint = report.bundle.iter().map(|header| &header.checkpoint);
            let missing = checkpoint
                .flat_map(|signed| check.witnesses.iter().filter(|key| witness::cosigned_at(signed, key).is_none()));
            let missing: Vec<_> =
                missing.map(|key| format!("witness {} hasn't cosigned the bundle's checkpoint", key.name())).collect();
            missing.into_iter().for_each(|problem| report.add(at_line(number, problem)));
            return match skipped {
                Some(size) if report.is_ok() => Err(BundleError::Incomparable(format!(
                    "it ends at record {size}, among those that the bundle leaves out; \
                     ask for a bundle exported with that checkpoint, or for a consistency proof"
                ))),
                _ => Ok(report),
            };
        }
        if let Err(finding) = reader.read(window, kept) {
            return Ok(reader.finish(Err(finding)));
        }
    }
}

/// A bundle's deliveries with their line numbers, unchecked: an instance that merges them decides each for itself.
pub fn deliveries_in(bundle: impl BufRead, tenant: Tenant) -> impl Iterator<Item = std::io::Result<(u64, Delivery)>> {
    let delivery = move |(number, line): (u64, RawLine)| {
        Some((number, parse_json(&line).ok()?.record?.into_record(&tenant).ok()?.delivery()?.clone()))
    };
    Lines::new(bundle).filter_map(move |line| line.map(&delivery).transpose())
}

impl BundleHeader {
    fn open(&self, signed: &str, keys: &[VerifierKey]) -> Result<Checkpoint, String> {
        let checkpoint = Checkpoint::open(signed, keys).map_err(|error| error.to_string())?;
        let is_ours = keys.iter().any(|key| Checkpoint::origin(key, Some(&self.tenant)) == checkpoint.origin);
        if is_ours { Ok(checkpoint) } else { Err(format!("it isn't of tenant {}'s log", self.tenant)) }
    }

    /// What a bundle's first line claims, unchecked; `None` if it isn't a header.
    pub fn claimed_by(bundle: impl BufRead) -> Result<Option<Self>, BundleError> {
        let Some((_, first)) = Lines::new(bundle).next().transpose()? else { return Ok(None) };
        refuse_later_version(&first)?;
        Ok(parse_json(&first).ok().and_then(|line| line.header).map(|header| *header))
    }
}

struct Reader {
    header: BundleHeader,
    checkpoint: Checkpoint,
    keys: Vec<VerifierKey>,
    /// Until the first record or gap, while the trust in force is still being read.
    subject: Option<Subject>,
    auditor: Option<Auditor>,
    digest: Digest,
    number: u64,
    next_index: u64,
    has_manifest: bool,
    saved_sizes: Vec<u64>,
    /// The size of a saved checkpoint that ends inside a gap, where the bundle has no root to compare.
    skipped_checkpoint: Option<u64>,
}

enum Parsed {
    Agent(Arc<Agent>),
    Record { index: u64, leaf: Hash, record: Record, last: bool },
    Gap(Gap),
    Manifest(String),
}

impl Reader {
    fn start(first: &RawLine, check: &BundleCheck) -> Result<Self, String> {
        let mut line = parse_json(first)?;
        let (sum, mut digest) = (line.sum.take(), Digest::START);
        let is_unchanged = sum == Some(digest.add(line.meaning()));
        let Line {
            hopseal_bundle: Some(VERSION),
            header: Some(header),
            agent: None,
            record: None,
            gap: None,
            manifest: None,
            ..
        } = line
        else {
            return Err("a bundle must start with its header".to_owned());
        };
        if !is_unchanged {
            return Err(CHANGED.to_owned());
        }
        let keys = successors(&check.keys, &header.endorsements);
        let checkpoint = header.open(&header.checkpoint, &keys);
        let checkpoint = checkpoint.map_err(|cause| format!("the bundle's checkpoint can't be trusted: {cause}"))?;
        let subject = Subject {
            place: "line".to_owned(),
            tenant: Some(header.tenant.clone()),
            checkpoint: checkpoint.clone(),
            saved: Vec::new(),
            trust: Trust::default(),
            own_trust: check.own_trust.clone(),
            is_whole: header.scope == Scope::Tenant,
        };
        let (header, subject) = (*header, Some(subject));
        Ok(Self {
            header,
            checkpoint,
            keys,
            subject,
            auditor: None,
            digest,
            number: 0,
            next_index: 0,
            has_manifest: false,
            saved_sizes: Vec::new(),
            skipped_checkpoint: None,
        })
    }

    fn hold_against(&mut self, saved: &[String]) -> Result<(), BundleError> {
        for signed in saved {
            let saved = self.header.open(signed, &self.keys).map_err(BundleError::Incomparable)?;
            self.saved_sizes.push(saved.size);
            self.subject.iter_mut().for_each(|subject| subject.saved.push(saved.clone()));
        }
        Ok(())
    }

    fn read(&mut self, window: Vec<(u64, RawLine)>, kept: &mut Kept) -> Result<(), Finding> {
        let tenant = &self.header.tenant;
        let parsed: Vec<_> =
            window.into_par_iter().with_min_len(64).map(|(number, line)| (number, parse(&line, tenant))).collect();
        let mut items = Vec::with_capacity(parsed.len());
        let result = parsed.into_iter().try_for_each(|(number, parsed)| {
            self.number = number;
            match &parsed {
                Ok((Parsed::Agent(agent), ..)) => kept.agent(agent),
                Ok((Parsed::Record { index, record, .. }, ..)) => kept.record(*index, record),
                _ => {}
            }
            let content = parsed.and_then(|parsed| self.follow(parsed)).map_err(|problem| at_line(number, problem))?;
            items.extend(content.map(|content| Item { at: number, content }));
            Ok(())
        });
        self.auditor.iter_mut().for_each(|auditor| auditor.feed(std::mem::take(&mut items)));
        result
    }

    fn follow(&mut self, (parsed, meaning, sum): (Parsed, Hash, Option<String>)) -> Result<Option<Content>, String> {
        if self.has_manifest {
            return Err("it comes after the manifest, which ends a bundle".to_owned());
        }
        if !matches!(parsed, Parsed::Manifest(_)) && sum != Some(self.digest.add(meaning)) {
            return Err(CHANGED.to_owned());
        }
        if let Some(subject) = self.subject.take_if(|_| !matches!(parsed, Parsed::Agent(_))) {
            self.auditor = Some(Auditor::new(subject));
        }
        match parsed {
            Parsed::Agent(agent) => {
                self.subject.as_mut().ok_or("the trust in force must come before the records")?.trust.insert(agent);
                Ok(None)
            }
            Parsed::Record { index, .. } if index != self.next_index => {
                Err(format!("it is record {index}, where record {} is due", self.next_index))
            }
            Parsed::Record { index, leaf, record, last } => {
                if let (Scope::Trail(root), Some(trail)) = (&self.header.scope, record.trail())
                    && trail.root != *root
                {
                    return Err(format!("it is of trail {trail}, which isn't the one that the header names"));
                }
                self.next_index = index.saturating_add(1);
                Ok(Some(Content::Record { leaf, record: Ok(record), last }))
            }
            Parsed::Gap(Gap { end, hashes }) => {
                let skipped = self.saved_sizes.iter().find(|size| self.next_index < **size && **size < end);
                (self.skipped_checkpoint, self.next_index) = (self.skipped_checkpoint.or(skipped.copied()), end);
                Ok(Some(Content::Gap { end, hashes }))
            }
            Parsed::Manifest(manifest) => {
                let text = note::open(&manifest, &self.keys)
                    .map_err(|error| format!("the manifest can't be trusted: {error}"))?;
                self.has_manifest = sum.is_none() && text == self.digest.manifest(&self.checkpoint);
                self.has_manifest
                    .then_some(None)
                    .ok_or_else(|| "the manifest is for other lines than those before it".to_owned())
            }
        }
    }

    fn finish(self, result: Result<(), Finding>) -> Report {
        let cut_short = || at_line(self.number, "the bundle ends here, without its manifest, so it was cut short");
        let mut report = match (result.err().or_else(|| (!self.has_manifest).then(cut_short)), self.auditor) {
            (None, Some(auditor)) => auditor.finish("the bundle"),
            (Some(finding), Some(auditor)) => auditor.abandon(finding),
            (finding, None) => finding.unwrap_or_else(cut_short).into(),
        };
        // Until the manifest holds, the header is anyone's word.
        report.bundle = self.has_manifest.then_some(self.header);
        report
    }
}

const CHANGED: &str = "it was changed or moved, or a line before it was removed or repeated";

/// A line's content, what the digest takes from it, and the sum that it shows.
fn parse(raw: &RawLine, tenant: &Tenant) -> Result<(Parsed, Hash, Option<String>), String> {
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
            let (index, last, record) = (json.index, json.last, json.into_record(tenant)?);
            let leaf = merkle::leaf_hash(&record.to_leaf().map_err(|error| error.to_string())?);
            meaning = meaning_of_record(index, leaf, last);
            Parsed::Record { index, leaf, record, last }
        }
        _ => return Err("it must hold exactly one of `agent`, `record`, `gap` and `manifest`".to_owned()),
    };
    Ok((parsed, meaning, sum))
}

fn parse_json(raw: &RawLine) -> Result<Line, String> {
    match raw {
        RawLine::Bytes(bytes) => serde_json::from_slice(bytes).map_err(|error| {
            format!("it isn't a line of a bundle: {}", error.to_string().replace("at line 1 column", "at column"))
        }),
        RawLine::TooLong { bytes, .. } => Err(format!("it has {bytes} bytes, more than any line of a bundle")),
    }
}

fn refuse_later_version(first: &RawLine) -> Result<(), BundleError> {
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

fn next_window(lines: &mut Lines<impl BufRead>) -> std::io::Result<Vec<(u64, RawLine)>> {
    let (mut window, mut bytes) = (Vec::new(), 0);
    while bytes < WINDOW_BYTES
        && window.len() < WINDOW_LINES
        && let Some((number, line)) = lines.next().transpose()?
    {
        bytes += line.bytes().map_or(0, <[u8]>::len);
        window.push((number, line));
    }
    Ok(window)
}

fn at_line(number: u64, problem: impl ToString) -> Finding {
    Finding::new(format!("line {number}"), problem)
}
