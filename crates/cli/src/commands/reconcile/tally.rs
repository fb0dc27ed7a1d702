//! Reports decisions as they become durable, and keeps what the summary and the exit code need.

use std::fmt::Display;

use anyhow::Result;
use foldhash::HashMap;
use hopseal::{Branch, Decision, Hash, Instance, Outcome, Reason, Receipt, Submitter, Trust, Verdict};
use serde::Serialize;

use crate::Exit;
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

#[derive(Serialize)]
struct Shown<'a, T> {
    #[serde(flatten)]
    decided: &'a T,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<String>,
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

    /// Records a trust file, if one is given, and reports what that releases.
    pub(crate) async fn set_trust(&mut self, instance: &Instance, by: &Submitter, trust: Option<Trust>) -> Result<()> {
        let Some(trust) = trust else { return Ok(()) };
        instance.load_trust(by, trust, None).await?.iter().try_for_each(|outcome| self.redecided(outcome))
    }

    pub(crate) fn receipt(&mut self, place: Place, receipt: &Receipt) -> Result<()> {
        let forks = receipt.outcome().is_some_and(|outcome| outcome.forks);
        match receipt.outcome().filter(|_| receipt.verdict() == Verdict::Quarantine) {
            Some(outcome) => self.hold(place, outcome),
            None => self.settle(receipt.decision(), 0),
        }
        if self.out.json && matches!(receipt.reason(), Some(Reason::Malformed | Reason::SensitiveContent)) {
            out::notice(self.sentence(Some(place), receipt.decision(), receipt));
        }
        self.report(Some(place), receipt.decision(), forks, receipt)?;
        receipt.redecided().iter().try_for_each(|outcome| self.redecided(outcome))
    }

    pub(crate) fn redecided(&mut self, outcome: &Outcome) -> Result<()> {
        let held = self.held.remove(&(outcome.branch.clone(), outcome.fingerprint));
        let place = held.as_ref().map(|held| held.place);
        match (held, outcome.decision.verdict()) {
            (Some(held), Verdict::Quarantine) => {
                let held = Held { decision: outcome.decision, explanation: self.explanation(outcome), ..held };
                self.held.insert((outcome.branch.clone(), outcome.fingerprint), held);
            }
            (Some(held), _) => self.settle(outcome.decision, held.repeats),
            (None, Verdict::Quarantine) => {}
            (None, _) => self.released += 1,
        }
        self.report(place, outcome.decision, outcome.forks, outcome)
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

    fn hold(&mut self, place: Place, outcome: &Outcome) {
        if self.held.len() >= self.held_limit {
            self.held_beyond_limit += 1;
            return;
        }
        let held = Held { place, repeats: 0, decision: outcome.decision, explanation: self.explanation(outcome) };
        self.held
            .entry((outcome.branch.clone(), outcome.fingerprint))
            .and_modify(|held| held.repeats += 1)
            .or_insert(held);
    }

    fn explanation(&self, outcome: &Outcome) -> Option<String> {
        (self.held.len() < HELD_EXPLAINED).then(|| outcome.to_string())
    }

    fn settle(&mut self, decision: Decision, repeats: u64) {
        match decision.reason {
            None => (self.accepted, self.duplicates) = (self.accepted + 1, self.duplicates + repeats),
            Some(Reason::Duplicate) => self.duplicates += 1 + repeats,
            Some(_) => self.rejected += 1 + repeats,
        }
    }

    fn report(
        &mut self,
        place: Option<Place>,
        decision: Decision,
        forks: bool,
        decided: &(impl Serialize + Display),
    ) -> Result<()> {
        let is_finding = forks || decision.verdict() == Verdict::Reject;
        self.has_finding |= is_finding;
        let printed = if self.is_unread {
            Ok(())
        } else if self.out.json {
            let (file, line) = place.map(|place| (self.files[place.file].as_str(), place.line)).unzip();
            let explanation =
                (self.verbose || is_finding || decision.verdict() == Verdict::Quarantine).then(|| decided.to_string());
            self.out.object(&Shown { decided, file, line, explanation })
        } else if self.verbose || is_finding {
            self.out.line(self.sentence(place, decision, decided))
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
        result.or_else(|error| error.downcast().map(|ClosedPipe| self.is_unread = true))
    }
}
