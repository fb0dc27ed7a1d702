//! Finding the trails that have a concern, such as a fork, without reading the others.

use hopseal_core::{Decision, Opening, Reason, Trust, Verdict};
use hopseal_evidence::{Body, Record};
use hopseal_federation::{DeliveryView, Step};
use hopseal_log::IndexChange;
use roaring::RoaringTreemap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::history::History;
use super::index::{self, Field};
use super::record_log::RecordLog;
use crate::error::Error;

const CONCERN_SEED: u64 = 101;

/// What may be wrong with a trail, beside held deliveries. The numbers are part of the stored index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Concern {
    /// An entitled agent told two stories.
    Fork = 0,
    /// A delivery was rejected as a replay.
    Replay = 1,
    /// A delivery was rejected for another reason.
    Rejection = 2,
    /// A placed hop was first seen at or after the time since which its key is revoked.
    RevokedKey = 3,
}

impl Concern {
    /// The concern that a decision raises by itself.
    pub(crate) fn of(decision: Decision) -> Option<Self> {
        match decision.reason? {
            Reason::Fork => Some(Self::Fork),
            Reason::Replay => Some(Self::Replay),
            reason => (reason.verdict() == Verdict::Reject).then_some(Self::Rejection),
        }
    }

    pub(crate) fn term(self) -> u64 {
        xxh3_64_with_seed(&[self as u8], CONCERN_SEED)
    }

    /// The deliveries of a trail that raise it. Of a branch that was opened twice, those are the later openers.
    pub fn deliveries<'h>(self, history: &'h History, trust: &Trust) -> Vec<&'h DeliveryView> {
        let branches = &history.view.branches;
        let reopeners: foldhash::HashSet<_> = branches.iter().flat_map(|view| view.opened_by.iter().skip(1)).collect();
        let raises = |delivery: &&DeliveryView| match self {
            Self::RevokedKey => {
                let revoked = trust.agent(&delivery.author).and_then(|agent| agent.key(&delivery.kid)?.revoked);
                delivery.decision.places() && revoked.is_some_and(|since| delivery.first_seen.seconds() >= since)
            }
            Self::Fork if delivery.decision.reason.is_none() => reopeners.contains(&delivery.hash),
            _ => Self::of(delivery.decision) == Some(self),
        };
        branches.iter().flat_map(|branch| branch.deliveries()).filter(raises).collect()
    }

    /// The records to look at. They include at least one of each trail that has this concern.
    pub(crate) async fn candidates(self, log: &RecordLog, trust: &Trust) -> Result<RoaringTreemap, Error> {
        if self != Self::RevokedKey {
            return Ok(log.raw.search(self.term()).await?.into_iter().collect());
        }
        // A key is revoked after its hops are indexed, so these are its agent's, up to where the log learnt of it.
        let mut found = RoaringTreemap::new();
        let revoked_keys = |agent: &hopseal_core::Agent| -> Vec<_> {
            agent.keys().iter().filter(|key| key.revoked.is_some()).map(|key| key.kid.clone()).collect()
        };
        for agent in trust.agents().into_iter().filter(|agent| !revoked_keys(agent).is_empty()) {
            let records = log.listed(&index::agent_key(agent.id())).await?;
            let is_unaware = |body: &Body| match body {
                Body::Trust { agent: Some(then), .. } => revoked_keys(then) != revoked_keys(agent),
                _ => true,
            };
            let Some(last_unaware) = records.iter().rposition(|(_, record)| is_unaware(&record.body)) else { continue };
            let end = records.get(last_unaware + 1).map_or(u64::MAX, |(index, _)| *index);
            let signed = log.raw.search(Field::Agent.term(agent.id().as_str())).await?;
            found |= signed.into_iter().take_while(|index| *index < end).collect::<RoaringTreemap>();
        }
        Ok(found)
    }
}

/// A branch that two hops open is a fork that no one record shows. The writer sees it in the trail, and notes it in
/// [`RecordLog::forks`]. This finds it again when the index catches up.
#[derive(Default)]
pub(crate) struct Openings {
    trails: foldhash::HashSet<u64>,
    opened: foldhash::HashSet<u64>,
}

impl Openings {
    /// Takes the next of the records from `start` on, and gives those that open a branch again.
    pub(crate) async fn repeats(
        &mut self,
        log: &RecordLog,
        start: u64,
        records: &[(u64, Record)],
    ) -> Result<Vec<u64>, Error> {
        let mut begun_earlier = Vec::new();
        for (_, record) in records.iter().filter(|_| start > 0) {
            if let Body::Step { trail, number, .. } = &record.body
                && self.trails.insert(index::group_of(trail))
                && *number > 0
            {
                begun_earlier.push(trail.clone());
            }
        }
        let mut forked_earlier = foldhash::HashSet::default();
        // Its second opener may have been held until now.
        let note = |_, record: Record| {
            if self.opens_again(&record) {
                forked_earlier.extend(record.trail().cloned());
            }
        };
        log.each_record_of(&begun_earlier, start, note).await?;
        let mut repeats = Vec::new();
        for (index, record) in records {
            if self.opens_again(record) || record.trail().is_some_and(|trail| forked_earlier.remove(trail)) {
                repeats.push(*index);
            }
        }
        Ok(repeats)
    }

    /// A held delivery counts, since it may be placed later.
    fn opens_again(&mut self, record: &Record) -> bool {
        let Body::Step { trail, step: Step::Delivered { delivery, decision, .. }, .. } = &record.body else {
            return false;
        };
        let openings = delivery.hop().opens().iter().filter(|_| decision.verdict() != Verdict::Reject);
        let branch = xxh3_64_with_seed(delivery.branch().as_str().as_bytes(), index::group_of(trail));
        let is_again = |opening: &&Opening| !self.opened.insert(xxh3_64_with_seed(opening.name().as_bytes(), branch));
        openings.filter(is_again).count() > 0
    }
}

/// Lists a record as one of a forked trail's.
pub(crate) fn fork_at(index: u64) -> (u64, IndexChange) {
    (index, IndexChange::Term { term: Concern::Fork.term(), group: index })
}
