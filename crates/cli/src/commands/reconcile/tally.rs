//! Reports decisions as they become durable, and keeps what the summary and the exit code need.

use std::fmt::Display;

use anyhow::Result;
use foldhash::HashMap;
use hopseal::{Branch, Decision, Hash, Reason, Trust, Verdict};
use hopseal_api::deliveries::{Receipt, SubmitOptions};
use hopseal_api::trust::SetTrust;
use serde::Serialize;

use crate::Exit;
use crate::api::Api;
use crate::out::{self, ClosedPipe, Out, count};

/// How many of the deliveries that stay held are explained at the end.
const HELD_EXPLAINED: usize = 100;
/// How many held deliveries a run that has no end follows. The rest are only counted.
#[cfg(feature = "nats")]
const HELD_FOLLOWED: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) file: usize,
    pub(crate) line: u64,
}

pub(crate) struct Tally<'a> {
    out: &'a mut Out,
    files: Vec<String>,
    verbose: bool,
    is_unread: bool,
    /// This run's deliveries that are held.
    held: HashMap<(Branch, Hash), Held>,
    held_limit: usize,
    held_beyond_limit: u64,
    accepted: u64,
    duplicates: u64,
    rejected: u64,
    /// Decisions on what earlier runs left held.
    released: u64,
    has_finding: bool,
}

struct Held {
    place: Place,
    repeats: u64,
    decision: Decision,
    /// Kept for only a few, since a whole file may be waiting.
    explanation: Option<String>,
}

/// A receipt whose `line` is a line of `file`.
#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    receipt: Receipt,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
}

impl<'a> Tally<'a> {
    pub(crate) fn new(out: &'a mut Out, files: Vec<String>, verbose: bool) -> Self {
        let held = HashMap::default();
        Self {
            out,
            files,
            verbose,
            is_unread: false,
            held,
            held_limit: usize::MAX,
            held_beyond_limit: 0,
            accepted: 0,
            duplicates: 0,
            rejected: 0,
            released: 0,
            has_finding: false,
        }
    }

    /// Bounds its memory, if the run has no end.
    #[cfg(feature = "nats")]
    pub(crate) fn endless(self, is_endless: bool) -> Self {
        Self { held_limit: if is_endless { HELD_FOLLOWED } else { self.held_limit }, ..self }
    }

    /// How to submit, so that each receipt has what is reported of it.
    pub(crate) fn submit_options(&self) -> SubmitOptions {
        SubmitOptions { explain: self.verbose, ..SubmitOptions::default() }
    }

    /// Records a trust file, if one is given, and reports what that releases.
    pub(crate) async fn set_trust(&mut self, api: &Api, trust: Option<Trust>) -> Result<()> {
        let Some(trust) = trust else { return Ok(()) };
        let changed = api.call(SetTrust { trust, may_be_old: true, decisions: true }).await?;
        changed.decisions.into_iter().flatten().try_for_each(|receipt| self.redecided(receipt))
    }

    pub(crate) fn receipt(&mut self, place: Place, mut receipt: Receipt) -> Result<()> {
        match held_key(&receipt) {
            Some(key) => self.hold(key, place, &receipt),
            None => self.settle(receipt.decision, 0),
        }
        if self.out.json && matches!(receipt.reason(), Some(Reason::Malformed | Reason::SensitiveContent)) {
            out::notice(self.sentence(Some(place), receipt.decision, &receipt));
        }
        let moved = std::mem::take(&mut receipt.moved);
        self.report(Some(place), receipt)?;
        moved.into_iter().try_for_each(|receipt| self.redecided(receipt))
    }

    pub(crate) fn redecided(&mut self, receipt: Receipt) -> Result<()> {
        let held = held_key(&receipt).and_then(|key| self.held.remove_entry(&key));
        let place = held.as_ref().map(|(_, held)| held.place);
        match (held, receipt.verdict()) {
            (Some((key, held)), Verdict::Quarantine) => {
                let held = Held { decision: receipt.decision, explanation: self.explanation(&receipt), ..held };
                self.held.insert(key, held);
            }
            (Some((_, held)), _) => self.settle(receipt.decision, held.repeats),
            (None, Verdict::Quarantine) => {}
            (None, _) => self.released += 1,
        }
        self.report(place, receipt)
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        let flushed = self.out.flush();
        self.printed(flushed)
    }

    pub(crate) fn is_unread(&self) -> bool {
        self.is_unread
    }

    pub(crate) fn finish(mut self) -> Result<Exit> {
        let still_held = self.held_beyond_limit + self.held.values().map(|held| 1 + held.repeats).sum::<u64>();
        if !self.out.json {
            let printed = self.summarise(still_held);
            self.printed(printed)?;
        }
        Ok(if !self.has_finding && still_held > 0 { Exit::StillHeld } else { Exit::finding_if(self.has_finding) })
    }

    fn summarise(&mut self, still_held: u64) -> Result<()> {
        let mut held: Vec<_> = self.held.values().collect();
        held.sort_unstable_by_key(|held| held.place);
        for held in held.iter().take(if self.verbose { 0 } else { HELD_EXPLAINED }) {
            let explanation = held.explanation.as_deref().unwrap_or("`hopseal held list` says what it waits for");
            self.out.line(self.sentence(Some(held.place), held.decision, &explanation))?;
        }
        let Self { accepted, duplicates, rejected, released, .. } = *self;
        let all = count(accepted + duplicates + rejected + still_held, "delivery", "deliveries");
        let mut summary =
            format!("{all}: {accepted} accepted, {duplicates} repeated, {still_held} held, {rejected} rejected");
        if released > 0 {
            summary += &format!("; {released} that had been held earlier left quarantine");
        }
        self.out.line(summary)
    }

    fn hold(&mut self, key: (Branch, Hash), place: Place, receipt: &Receipt) {
        if self.held.len() >= self.held_limit {
            self.held_beyond_limit += 1;
            return;
        }
        let held = Held { place, repeats: 0, decision: receipt.decision, explanation: self.explanation(receipt) };
        self.held.entry(key).and_modify(|held| held.repeats += 1).or_insert(held);
    }

    fn explanation(&self, receipt: &Receipt) -> Option<String> {
        (self.held.len() < HELD_EXPLAINED).then(|| receipt.to_string())
    }

    fn settle(&mut self, decision: Decision, repeats: u64) {
        match decision.reason {
            None => {
                self.accepted += 1;
                self.duplicates += repeats;
            }
            Some(Reason::Duplicate) => self.duplicates += 1 + repeats,
            Some(_) => self.rejected += 1 + repeats,
        }
    }

    fn report(&mut self, place: Option<Place>, receipt: Receipt) -> Result<()> {
        let is_finding = receipt.forks || receipt.verdict() == Verdict::Reject;
        self.has_finding |= is_finding;
        let printed = if self.is_unread {
            Ok(())
        } else if self.out.json {
            let (file, line) = place.map(|place| (self.files[place.file].as_str(), place.line)).unzip();
            let explanation = receipt
                .explanation
                .filter(|_| self.verbose || is_finding || receipt.decision.verdict() == Verdict::Quarantine);
            // Here `file` and `line` tell which delivery a later decision is about.
            let receipt = Receipt { line, explanation, fingerprint: None, is_redecision: false, ..receipt };
            self.out.object(&Shown { receipt, file })
        } else if self.verbose || is_finding {
            self.out.line(self.sentence(place, receipt.decision, &receipt))
        } else {
            Ok(())
        };
        self.printed(printed)
    }

    fn sentence(&self, place: Option<Place>, decision: Decision, explanation: &impl Display) -> String {
        let place = place
            .map_or_else(|| "held earlier".to_owned(), |place| format!("{}:{}", self.files[place.file], place.line));
        format!("{place}: {decision}: {explanation}")
    }

    fn printed(&mut self, result: Result<()>) -> Result<()> {
        match result {
            Err(error) if error.is::<ClosedPipe>() => {
                self.is_unread = true;
                Ok(())
            }
            other => other,
        }
    }
}

/// What tells a delivery that is held, or was, from all others.
fn held_key(receipt: &Receipt) -> Option<(Branch, Hash)> {
    let fingerprint = receipt.fingerprint?;
    Some((receipt.branch.clone()?, fingerprint))
}
