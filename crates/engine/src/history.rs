//! A trail, loaded from its records.

mod load;
mod parts;
mod turns;

use hopseal_api::trails::{AcceptedHop, Trail};
use hopseal_core::{Delivery, Timestamp, TrailId, Trust};
use hopseal_evidence::{Body, Record};
use hopseal_federation::{DeliveryView, TrailView};

pub(crate) use self::load::{Loaded, Purpose};
pub use self::parts::{RecordPage, TrailParts};
use crate::book::Book;
use crate::{Error, Heard, PeerStatus};

/// All that is durably recorded of one trail, or one [part](TrailView::part) of that.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct History {
    /// Its branches and statuses.
    pub view: TrailView,
    /// Its records in order, each with its index in the log. In a whole trail, a record's number is its position
    /// here. A part has the records of its own deliveries.
    pub records: Vec<(u64, Record)>,
    /// When the last record of the whole trail was observed, unless it has none.
    pub last_observed: Option<Timestamp>,
    /// When retention removed it, if it did.
    pub removed: Option<Timestamp>,
    /// The peers that share its tenant, and when each was last heard from.
    pub peers: Vec<Heard>,
}

impl History {
    /// The trail as the service answers with it. With `events`, it lists what each accepted hop says.
    pub fn into_answer(self, events: bool) -> Trail {
        let accepted = |view: &DeliveryView| {
            let hop = self.delivery(view.number)?.hop();
            Some(AcceptedHop {
                hash: view.hash,
                author: view.author.clone(),
                joins: hop.joins().to_vec(),
                event: hop.event(),
            })
        };
        let hops = self.view.branches.iter().flat_map(|branch| &branch.hops);
        let events = events.then(|| hops.filter_map(accepted).collect());
        Trail { view: self.view.with_hashes(), removed: self.removed, peers: self.peers, events }
    }

    /// The record with this number, and its index in the log.
    pub fn record(&self, number: u64) -> Option<&(u64, Record)> {
        Record::numbered(&self.records, number)
    }

    /// The delivery with this number.
    pub fn delivery(&self, number: u64) -> Option<&Delivery> {
        self.record(number)?.1.delivery()
    }

    /// The accepted hops in order of arrival, each with the record that brought it.
    pub fn accepted(&self) -> impl Iterator<Item = (&Record, &Delivery)> {
        let mut numbers: Vec<_> =
            self.view.branches.iter().flat_map(|branch| &branch.hops).map(|hop| hop.number).collect();
        numbers.sort_unstable();
        numbers.into_iter().filter_map(|number| Some((&self.record(number)?.1, self.delivery(number)?)))
    }
}

impl Loaded {
    /// When retention removed it, unless it has been written again since.
    pub(crate) fn removed(&self) -> Option<Timestamp> {
        self.removals.last().filter(|_| self.marks.is_empty()).map(|removal| removal.observed)
    }

    /// For a trail that [is whole](Self::is_whole). `None` if nothing is recorded of it.
    pub(crate) fn into_history(self, trust: &Trust, peers: &[PeerStatus]) -> Option<History> {
        let removed = self.removed();
        let peers = self.heard(peers);
        let is_known = removed.is_some() || !self.marks.is_empty();
        let last_observed = self.marks.last().map(|mark| mark.observed);
        is_known.then(|| History { view: self.trail.view(trust), records: self.records, last_observed, removed, peers })
    }

    fn heard(&self, peers: &[PeerStatus]) -> Vec<Heard> {
        peers.iter().filter_map(|status| status.heard_in(&self.trail.id().tenant)).collect()
    }
}

impl Book {
    /// For each trail, the indexes of its records before `size`.
    pub(crate) async fn lists_of(&self, ids: &[TrailId], size: u64) -> Result<Vec<Vec<u64>>, Error> {
        let keys: Vec<_> = ids.iter().map(|id| self.keys().trail(id)).collect();
        let mut lists = self.log.lists(&keys).await?;
        lists.iter_mut().for_each(|list| list.retain(|index| *index < size));
        Ok(lists)
    }

    /// Calls `each` for the records of these distinct trails before `size`, in the log's order.
    pub(crate) async fn each_record_of(
        &self,
        ids: &[TrailId],
        size: u64,
        each: impl FnMut(u64, Record),
    ) -> Result<(), Error> {
        let mut indexes = self.lists_of(ids, size).await?.concat();
        indexes.sort_unstable();
        self.each_record(&indexes, each).await
    }

    /// The index of each of a trail's steps since it was last removed; `None` if nothing is recorded of it here.
    pub(crate) async fn steps_of(&self, id: &TrailId) -> Result<Option<Vec<u64>>, Error> {
        let mut list = self.lists_of(std::slice::from_ref(id), u64::MAX).await?.concat();
        let Some((index, last)) = self.records(list.last().copied().as_slice()).await?.pop() else { return Ok(None) };
        match last.body {
            Body::Step { number, .. } => {
                let first = usize::try_from(number).ok().and_then(|number| (list.len() - 1).checked_sub(number));
                let first = first.ok_or_else(|| self.damaged(format!("record {index}: earlier steps are missing")))?;
                Ok(Some(list.split_off(first)))
            }
            Body::Removal { .. } => Ok(Some(Vec::new())),
            _ => Ok(None),
        }
    }
}
