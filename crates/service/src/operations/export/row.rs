//! A delivery as the flat exports see it.

use hopseal_core::{Event, Hop, Submitter, TrailId};
use hopseal_engine::History;
use hopseal_federation::{BranchView, DeliveryView};

pub(super) struct Row<'a> {
    pub(super) trail: &'a TrailId,
    pub(super) branch: &'a BranchView,
    pub(super) delivery: &'a DeliveryView,
    /// Where its record is in the tenant's log.
    pub(super) index: u64,
    pub(super) submitter: &'a Submitter,
    pub(super) hop: &'a Hop,
    pub(super) event: Event,
}

impl<'a> Row<'a> {
    /// A trail's deliveries in order of arrival, each with the decision that now stands.
    pub(super) fn all_of(history: &'a History) -> impl Iterator<Item = Self> {
        let mut listed: Vec<_> =
            history.view.branches.iter().flat_map(|branch| branch.deliveries().map(move |one| (branch, one))).collect();
        listed.sort_unstable_by_key(|(_, delivery)| delivery.number);
        listed.into_iter().filter_map(|(branch, delivery)| {
            let (index, record) = history.record(delivery.number)?;
            let trail = &history.view.id;
            let submitter = &record.submitter;
            let hop = record.delivery()?.hop();
            Some(Self { trail, branch, delivery, index: *index, submitter, hop, event: hop.event() })
        })
    }
}
