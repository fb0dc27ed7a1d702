//! A trail that is too large to show at once, divided into parts of bounded size.

use std::fmt;

use hopseal_core::{Reason, Trust, Verdict};
use serde::{Deserialize, Serialize};

use crate::view::Outline;
use crate::{Trail, TrailView};

/// Which part of its trail a [`TrailView`] shows, and what the whole trail has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Part {
    /// Which part this is, from 1.
    pub number: usize,
    /// How many parts there are.
    pub of: usize,
    /// The counts for the whole trail.
    pub total: Totals,
}

impl fmt::Display for Part {
    /// A sentence that warns the reader of what is missing.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { number, of, total: Totals { accepted, held, rejected, dismissed, .. } } = self;
        write!(
            f,
            "This is part {number} of {of} of a very large trail. Statuses speak for the whole trail, whose deliveries \
             are: {accepted} accepted, {held} held, {rejected} rejected, {dismissed} expired or discarded."
        )
    }
}

/// How much a trail has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Totals {
    /// Branches that were opened or delivered to.
    pub branches: usize,
    /// Accepted hops.
    pub accepted: usize,
    /// Deliveries on the quarantine list.
    pub held: usize,
    /// Rejected deliveries.
    pub rejected: usize,
    /// Deliveries that expired or were discarded.
    pub dismissed: usize,
}

impl Totals {
    /// Deliveries of every kind.
    pub fn deliveries(&self) -> usize {
        self.accepted + self.held + self.rejected + self.dismissed
    }
}

/// A trail, divided. Each delivery is in exactly one part, and a trail within the size has only one part.
///
/// Deliveries whose signature was checked come first, in order of arrival. The others start a new part, so a
/// stranger can't push a member's hops out of sight.
pub struct Parts {
    trail: Trail,
    outline: Outline,
    /// Each delivery's part, by its arrival.
    part_of: Vec<usize>,
    count: usize,
}

impl Trail {
    /// Divides it so that the [`weight`](Self::weight) of each part is [`Parts::BYTES`] at most.
    /// `trust` is as for [`Trail::view`].
    pub fn into_parts(self, trust: &Trust) -> Parts {
        let mut part_of = vec![1; self.entries.len()];
        let mut count = 0;
        if self.weight() > Parts::BYTES {
            for is_checked in [true, false] {
                let mut room = None;
                for (entry, part) in self.entries.iter().zip(&mut part_of) {
                    if entry.ever_checked != is_checked {
                        continue;
                    }
                    room = room.and_then(|room: usize| room.checked_sub(entry.weight as usize));
                    if room.is_none() {
                        count += 1;
                        room = Some(Parts::BYTES.saturating_sub(entry.weight as usize));
                    }
                    *part = count;
                }
            }
        }
        Parts { outline: self.outline(trust), trail: self, part_of, count: count.max(1) }
    }
}

impl Parts {
    /// The size of the parts that every interface shows, so that their numbers agree.
    pub const BYTES: usize = 32 << 20;

    /// How many parts there are: at least one.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The part with this number, from 1. If it is the only one, this is [`Trail::view`].
    pub fn view(&self, number: usize) -> Option<TrailView> {
        if !(1..=self.count).contains(&number) {
            return None;
        }
        let mut view = self.trail.view_of(&self.outline, |arrival| self.part_of[arrival] == number);
        view.part = (self.count > 1).then_some(Part { number, of: self.count, total: self.outline.totals });
        Some(view)
    }

    /// The part that has the delivery with this number.
    pub fn containing(&self, delivery: u64) -> Option<usize> {
        Some(self.part_of[self.trail.arrival_of(delivery)?])
    }

    /// The first part with a hop whose hash starts with these lower-case hex digits.
    pub fn with_hash(&self, digits: &str) -> Option<usize> {
        let entries = self.trail.entries.iter().zip(&self.part_of);
        entries.filter(|(entry, _)| entry.hash.to_string().starts_with(digits)).map(|(_, part)| *part).min()
    }

    /// The first part after `after` with a delivery that counts as held.
    pub fn next_holding(&self, after: usize) -> Option<usize> {
        self.trail.quarantine.held.keys().map(|arrival| self.part_of[*arrival]).filter(|part| *part > after).min()
    }

    /// The first part with a fork or a doubt.
    pub fn first_troubled(&self) -> Option<usize> {
        let Trail { entries, members, entitlements, .. } = &self.trail;
        let forks = members.iter().filter(|placed| {
            let entry = &entries[placed.arrival];
            let reopened = entitlements.first_reopened(&entry.branch, &placed.slots);
            let is_later_opener = reopened.is_some_and(|slot| {
                let first = entitlements.grants(&slot.branch(&entry.branch)).first();
                first.is_some_and(|first| first.opener != placed.arrival)
            });
            is_later_opener || entry.decision.reason == Some(Reason::Fork)
        });
        let doubted = self.outline.doubts.iter().map(|(arrival, _)| *arrival);
        forks.map(|placed| placed.arrival).chain(doubted).map(|arrival| self.part_of[arrival]).min()
    }
}

impl Trail {
    pub(crate) fn count_deliveries(&self) -> Totals {
        let mut totals = Totals::default();
        for entry in &self.entries {
            match entry.decision.verdict() {
                Verdict::Accept => totals.accepted += usize::from(entry.decision.reason.is_none()),
                Verdict::Reject => totals.rejected += 1,
                Verdict::Quarantine if entry.dismissed.is_some() => totals.dismissed += 1,
                Verdict::Quarantine => totals.held += 1,
            }
        }
        totals
    }
}
