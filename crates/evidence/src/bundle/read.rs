//! Checks a bundle offline, as a stream.

use std::io::BufRead;

use hopseal_core::{Hash, Line as RawLine, Lines, Trust};
use rayon::prelude::*;

use super::line::{Gap, Line};
use super::parse::{Parsed, parse, parse_json, refuse_later_version};
use super::trail::Kept;
use super::{BundleError, BundleHeader, Digest, Scope, VERSION};
use crate::audit::{Auditor, Content, Finding, Item, Report, Subject};
use crate::{Checkpoint, VerifierKey, note, successors, witness};

/// How many bytes of lines are parsed and checked at a time.
const WINDOW_BYTES: usize = 16 << 20;
const WINDOW_LINES: usize = 16_384;

/// The keys, checkpoints and trust against which a bundle is checked.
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
    reader.compare_with(&check.saved)?;
    while let window = next_window(&mut lines)?
        && !window.is_empty()
    {
        if let Err(finding) = reader.read(window, kept) {
            return Ok(reader.finish(Err(finding)));
        }
    }
    let skipped = reader.skipped_checkpoint;
    let mut report = reader.finish(Ok(()));
    for key in &check.witnesses {
        if report.bundle.as_ref().is_some_and(|header| witness::cosigned_at(&header.checkpoint, key).is_none()) {
            report.add(at_line(number, format!("witness {} hasn't cosigned the bundle's checkpoint", key.name())));
        }
    }
    match skipped {
        Some(size) if report.is_ok() => Err(BundleError::Incomparable(format!(
            "it ends at record {size}, among those that the bundle leaves out; \
             ask for a bundle exported with that checkpoint, or for a consistency proof"
        ))),
        _ => Ok(report),
    }
}

impl BundleHeader {
    fn open(&self, signed: &str, keys: &[VerifierKey]) -> Result<Checkpoint, String> {
        let checkpoint = Checkpoint::open(signed, keys).map_err(|error| error.to_string())?;
        let is_ours = keys.iter().any(|key| Checkpoint::origin(key, Some(&self.tenant)) == checkpoint.origin);
        if is_ours { Ok(checkpoint) } else { Err(format!("it isn't of tenant {}'s log", self.tenant)) }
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

impl Reader {
    fn start(first: &RawLine, check: &BundleCheck) -> Result<Self, String> {
        let mut line = parse_json(first)?;
        let sum = line.sum.take();
        let mut digest = Digest::START;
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
        Ok(Self {
            header: *header,
            checkpoint,
            keys,
            subject: Some(subject),
            auditor: None,
            digest,
            number: 0,
            next_index: 0,
            has_manifest: false,
            saved_sizes: Vec::new(),
            skipped_checkpoint: None,
        })
    }

    fn compare_with(&mut self, saved: &[String]) -> Result<(), BundleError> {
        for signed in saved {
            let saved = self.header.open(signed, &self.keys).map_err(BundleError::Incomparable)?;
            self.saved_sizes.push(saved.size);
            if let Some(subject) = &mut self.subject {
                subject.saved.push(saved);
            }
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
            if let Some(content) = content {
                items.push(Item { at: number, content });
            }
            Ok(())
        });
        if let Some(auditor) = &mut self.auditor {
            auditor.feed(items);
        }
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
        // Report the header only if the manifest verified, since nothing else authenticates it.
        report.bundle = self.has_manifest.then_some(self.header);
        report
    }
}

const CHANGED: &str = "it was changed or moved, or a line before it was removed or repeated";

fn next_window(lines: &mut Lines<impl BufRead>) -> std::io::Result<Vec<(u64, RawLine)>> {
    let mut window = Vec::new();
    let mut bytes = 0;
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
