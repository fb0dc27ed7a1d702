//! A trail, loaded from its records.

use hopseal_api::peers::{Heard, PeerStatus};
use hopseal_api::trails::{AcceptedHop, Trail};
use hopseal_core::{Delivery, Timestamp, Trust};
use hopseal_evidence::Record;
use hopseal_federation::{DeliveryView, TrailView};

use super::load::LoadedTrail;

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

impl LoadedTrail {
    /// When retention removed it, unless it has been written again since.
    pub(crate) fn removed(&self) -> Option<Timestamp> {
        self.removals.last().filter(|_| self.steps.is_empty()).map(|removal| removal.observed)
    }

    /// For a trail that [is whole](Self::is_whole). `None` if nothing is recorded of it.
    pub(crate) fn into_history(self, trust: &Trust, peers: &[PeerStatus]) -> Option<History> {
        let removed = self.removed();
        let peers = self.heard(peers);
        let is_known = removed.is_some() || !self.steps.is_empty();
        let last_observed = self.steps.last().map(|step| step.observed);
        is_known.then(|| History { view: self.trail.view(trust), records: self.records, last_observed, removed, peers })
    }

    pub(crate) fn heard(&self, peers: &[PeerStatus]) -> Vec<Heard> {
        peers.iter().filter_map(|status| status.heard_in(&self.trail.id().tenant)).collect()
    }
}
