//! Checks a log from its records alone: every hash, every signature, and every decision made anew.
//!
//! A data folder and a bundle are two sources for the one [`Auditor`].

mod replay;
mod report;
mod second_opinion;
mod tree;

use hopseal_core::{Checked, ForgeryRate, Hash, Tenant, Trust};
use rayon::prelude::*;

use self::replay::Replay;
pub use self::report::{Finding, Provenance, Report};
use self::second_opinion::SecondOpinion;
use self::tree::TreeCheck;
use crate::{Body, Checkpoint, Record};

/// Signatures are checked on all cores, this many at a time.
const BATCH: usize = 2048;

/// What is being checked, and against what.
pub struct Subject {
    /// How findings name a place, before its number: `line`, or `tenant acme, record`.
    pub place: String,
    /// Whose log it is; `None` for the instance's own.
    pub tenant: Option<Tenant>,
    /// The checkpoint that the records must add up to.
    pub checkpoint: Checkpoint,
    /// Earlier checkpoints that the log must extend. One that ends inside a gap is passed over.
    pub saved: Vec<Checkpoint>,
    /// The trust in force at the end. It is checked against the records, and lets finished trails be forgotten.
    pub trust: Trust,
    /// The auditor's own trust file, for a separate report on provenance.
    pub own_trust: Option<Trust>,
    /// Whether this is the whole log, so that only retention may have left records out.
    pub is_whole: bool,
}

/// The next piece of a log.
pub struct Item {
    /// The number by which findings name it.
    pub at: u64,
    /// What it is.
    pub content: Content,
}

/// What an [`Item`] is.
pub enum Content {
    /// A record.
    Record {
        /// The hash of its leaf.
        leaf: Hash,
        /// The record, or why its leaf can't be read.
        record: Result<Record, String>,
        /// Whether the source says that this is its trail's last record. The audit detects a false claim.
        last: bool,
    },
    /// Records that are left out, up to `end`, as the hashes of their [`subtrees`](crate::merkle::subtrees).
    Gap {
        /// The position after them.
        end: u64,
        /// Their hashes.
        hashes: Vec<Hash>,
    },
}

/// Checks one log, fed in order. It remembers only the trails that are still open.
pub struct Auditor {
    tree: TreeCheck,
    replay: Replay,
    second_opinion: Option<SecondOpinion>,
    /// The trust after all items fed so far. Signatures are checked with it in batches, before their records are
    /// judged.
    ahead: Trust,
    waiting: Vec<(Item, Option<Checked>)>,
    report: Report,
    place: String,
}

impl Auditor {
    /// Starts at the log's first record.
    pub fn new(subject: Subject) -> Self {
        let Subject { place, tenant, checkpoint, saved, trust, own_trust, is_whole } = subject;
        Self {
            tree: TreeCheck::new(checkpoint, saved, is_whole),
            replay: Replay::new(tenant, trust),
            second_opinion: own_trust.map(SecondOpinion::new),
            ahead: Trust::default(),
            waiting: Vec::new(),
            report: Report::default(),
            place,
        }
    }

    /// Takes the next items. Some thousands at a time keep every core busy.
    pub fn feed(&mut self, items: Vec<Item>) {
        for record in items.iter().filter_map(Item::record) {
            apply_trust(&mut self.ahead, record);
        }
        let ahead = std::mem::take(&mut self.ahead);
        let (checked, ()) = rayon::join(|| check_signatures(&items, &ahead), || self.judge_waiting());
        if let Some(second_opinion) = &mut self.second_opinion {
            second_opinion.feed(&items);
        }
        self.ahead = ahead;
        self.waiting = items.into_iter().zip(checked).collect();
    }

    /// Ends the log. `whole` is the place that is given in findings about the log as a whole.
    pub fn finish(mut self, whole: &str) -> Report {
        self.judge_waiting();
        let (problems, provenance) = self.replay.finish();
        for problem in self.tree.finish().into_iter().chain(problems) {
            self.report.add(Finding::new(whole, problem));
        }
        Report { provenance, own_provenance: self.second_opinion.map(SecondOpinion::finish), ..self.report }
    }

    /// Stops short, when the source can't be followed any further.
    pub fn abandon(mut self, finding: Finding) -> Report {
        self.judge_waiting();
        self.report.add(finding);
        self.report
    }

    fn judge_waiting(&mut self) {
        for (Item { at, content }, checked) in std::mem::take(&mut self.waiting) {
            let mut problems = Vec::new();
            match content {
                Content::Gap { end, hashes } => problems.extend(self.tree.skip(end, &hashes).err()),
                Content::Record { leaf, record, last } => {
                    self.report.records += 1;
                    problems.extend(self.tree.push(leaf).err());
                    if let Ok(Record { body: Body::Removal { indexes, .. }, .. }) = &record {
                        self.report.removed += indexes.len() as u64;
                        problems.extend(self.tree.excuse(indexes).err());
                    }
                    problems.extend(record.and_then(|record| self.replay.judge(record, checked, last)).err());
                }
            }
            for problem in problems {
                self.report.add(Finding::new(format!("{} {at}", self.place), problem));
            }
        }
    }
}

impl Item {
    /// The record, if it is one that could be read.
    pub fn record(&self) -> Option<&Record> {
        match &self.content {
            Content::Record { record, .. } => record.as_ref().ok(),
            Content::Gap { .. } => None,
        }
    }
}

fn apply_trust(trust: &mut Trust, record: &Record) {
    match &record.body {
        Body::Trust { agent: Some(agent), .. } => {
            trust.insert(agent.clone());
        }
        Body::Trust { id, agent: None, .. } => {
            trust.remove(id);
        }
        _ => {}
    }
}

/// For each item, its checked delivery: `None` if it has none, or if the signature fails.
fn check_signatures(items: &[Item], trust: &Trust) -> Vec<Option<Checked>> {
    let check = |items: &[Item]| {
        let deliveries = || items.iter().map(|item| item.record().and_then(Record::delivery));
        let mut checked = trust.check_all(deliveries().flatten().cloned(), ForgeryRate::default()).into_iter();
        deliveries().map(|delivery| delivery.and_then(|_| checked.next()?.ok())).collect::<Vec<_>>()
    };
    items.par_chunks(BATCH).flat_map_iter(check).collect()
}
