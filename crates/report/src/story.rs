//! A trail as a graph of its deliveries.

use foldhash::HashMap;
use hopseal_core::{Hash, Hop, Reason, Verdict};
use hopseal_evidence::Record;
use hopseal_federation::{DeliveryView, TrailView};

/// A trail with its records, ready to be drawn.
pub struct Story<'a> {
    pub(crate) view: &'a TrailView,
    pub(crate) records: &'a [(u64, Record)],
    /// The placed deliveries and then the others, each after all that it builds on.
    pub(crate) items: Vec<Item<'a>>,
    /// The item that stands for each content: the placed one, if there is one.
    by_hash: HashMap<Hash, usize>,
    by_number: HashMap<u64, usize>,
}

pub(crate) struct Item<'a> {
    /// Its branch's position in the view.
    pub(crate) lane: usize,
    pub(crate) strand: Strand,
    pub(crate) view: &'a DeliveryView,
    pub(crate) hop: &'a Hop,
    pub(crate) record: &'a Record,
    /// Its record's index in the log.
    pub(crate) index: u64,
}

/// The parts of a lane, each of which folds by itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Strand {
    /// The branch's main sequence of hops.
    Spine,
    /// A fork's other arm, and what follows that.
    Arm,
    /// Held, rejected or dismissed.
    Unplaced,
}

impl<'a> Story<'a> {
    /// `records` are the trail's or the part's, in order and each with its index in the log.
    pub fn new(view: &'a TrailView, records: &'a [(u64, Record)]) -> Self {
        let item = |lane, view: &'a DeliveryView| {
            let (index, record) = Record::numbered(records, view.number)?;
            let strand = if view.decision.places() { Strand::Spine } else { Strand::Unplaced };
            Some(Item { lane, strand, view, hop: record.delivery()?.hop(), record, index: *index })
        };
        let lanes = view.branches.iter().enumerate();
        let items = lanes.flat_map(|(lane, branch)| branch.deliveries().filter_map(move |view| item(lane, view)));
        let (by_hash, by_number) = Default::default();
        let mut story = Self { view, records, items: items.collect(), by_hash, by_number };

        story.sort_by_key(|item| (item.strand == Strand::Unplaced, item.is_rejected(), item.view.number));
        let depths = story.depths();
        story.sort_by_key(|item| (item.strand == Strand::Unplaced, depths[&item.view.hash], item.view.number));
        story.by_number = story.items.iter().map(|item| item.view.number).zip(0..).collect();
        story.find_arms();
        story
    }

    /// The number of the delivery that `text` names: by its number, or by the start of its hop's hash.
    pub fn find(&self, text: &str) -> Option<u64> {
        let text = text.trim().trim_start_matches('#').to_ascii_lowercase();
        let numbered = text.parse().ok().and_then(|number| self.numbered(number));
        let hashed = || self.items.iter().position(|item| item.view.hash.to_string().starts_with(&text));
        numbered.or_else(hashed).filter(|_| !text.is_empty()).map(|at| self.items[at].view.number)
    }

    pub(crate) fn numbered(&self, number: u64) -> Option<usize> {
        self.by_number.get(&number).copied()
    }

    pub(crate) fn hashed(&self, hash: &Hash) -> Option<usize> {
        self.by_hash.get(hash).copied()
    }

    pub(crate) fn predecessor(&self, item: &Item<'_>) -> Option<usize> {
        self.hashed(&item.hop.prev()?)
    }

    /// For a replay, the delivery that is placed; `None` if that is in another part of the trail.
    pub(crate) fn original(&self, item: &Item<'_>) -> Option<usize> {
        item.view.original.as_ref()?;
        self.hashed(&item.view.hash).filter(|at| self.items[*at].strand != Strand::Unplaced)
    }

    fn sort_by_key<K: Ord>(&mut self, key: impl FnMut(&Item<'a>) -> K) {
        self.items.sort_by_cached_key(key);
        self.by_hash = self.items.iter().enumerate().rev().map(|(at, item)| (item.view.hash, at)).collect();
    }

    /// Each hop's depth: the longest path to it. A hash covers what its hop builds on, so there is no cycle.
    fn depths(&self) -> HashMap<Hash, usize> {
        let mut depths = HashMap::<Hash, usize>::default();
        let mut stack: Vec<_> = self.items.iter().rev().collect();
        while let Some(&item) = stack.last() {
            if depths.contains_key(&item.view.hash) {
                stack.pop();
                continue;
            }
            let waiting = stack.len();
            let mut depth = 0;
            for basis in item.hop.prev().iter().chain(item.hop.joins()) {
                match (depths.get(basis), self.hashed(basis)) {
                    (Some(above), _) => depth = depth.max(above + 1),
                    (None, Some(at)) => stack.push(&self.items[at]),
                    (None, None) => {}
                }
            }
            if stack.len() == waiting {
                depths.insert(item.view.hash, depth);
            }
        }
        depths
    }

    fn find_arms(&mut self) {
        let mut is_started = vec![false; self.view.branches.len()];
        for at in 0..self.items.partition_point(|item| item.strand != Strand::Unplaced) {
            let item = &self.items[at];
            let before = self.predecessor(item).map(|at| &self.items[at]).filter(|before| before.lane == item.lane);
            let is_arm = item.view.decision.reason == Some(Reason::Fork)
                || match before {
                    Some(before) => before.strand == Strand::Arm,
                    None => std::mem::replace(&mut is_started[item.lane], true),
                };
            self.items[at].strand = if is_arm { Strand::Arm } else { Strand::Spine };
        }
    }
}

impl Item<'_> {
    pub(crate) fn is_troubled(&self) -> bool {
        self.view.decision.reason.is_some()
    }

    pub(crate) fn is_rejected(&self) -> bool {
        self.view.decision.verdict() == Verdict::Reject
    }

    /// The joins that are drawn: a rejected delivery builds on nothing.
    pub(crate) fn joins(&self) -> &[Hash] {
        if self.strand == Strand::Unplaced && self.is_rejected() { &[] } else { self.hop.joins() }
    }

    /// Its event in a word or two.
    pub(crate) fn happening(&self) -> String {
        let event = self.hop.event();
        match event.text("to").filter(|_| event.kind() == "transition") {
            Some(to) => format!("→ {}", to.strip_prefix("TASK_STATE_").map_or(to.to_owned(), str::to_lowercase)),
            None => event.kind().to_owned(),
        }
    }
}
