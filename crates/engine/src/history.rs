//! A trail, loaded from its records.

use foldhash::HashMap;
use hopseal_core::{Delivery, Timestamp, TrailId, Trust};
use hopseal_evidence::{Body, Record};
use hopseal_federation::{Trail, TrailView};

use serde::Serialize;

use crate::book::Book;
use crate::{Error, Heard, PeerStatus};

/// All that is durably recorded of one trail. It serialises without its records.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct History {
    /// Its branches and statuses.
    #[serde(flatten)]
    pub view: TrailView,
    /// Its records in order, each with its index in the log. A record's number is its position here.
    #[serde(skip)]
    pub records: Vec<(u64, Record)>,
    /// When retention removed it, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed: Option<Timestamp>,
    /// The peers that share its tenant, and when each was last heard from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<Heard>,
}

impl History {
    /// The delivery with this number.
    pub fn delivery(&self, number: u64) -> Option<&Delivery> {
        self.records.get(usize::try_from(number).ok()?)?.1.delivery()
    }

    /// The accepted hops in order of arrival, each with the record that brought it.
    pub fn accepted(&self) -> impl Iterator<Item = (&Record, &Delivery)> {
        let mut numbers: Vec<_> =
            self.view.branches.iter().flat_map(|branch| &branch.hops).map(|hop| hop.number).collect();
        numbers.sort_unstable();
        numbers.into_iter().filter_map(|number| Some((&self.records.get(number as usize)?.1, self.delivery(number)?)))
    }
}

pub(crate) struct Loaded {
    pub(crate) trail: Trail,
    /// The steps since it was last removed or moved.
    pub(crate) records: Vec<(u64, Record)>,
    /// The records of its removal.
    pub(crate) removals: Vec<(u64, Record)>,
}

impl Loaded {
    fn new(id: &TrailId) -> Self {
        Self { trail: Trail::new(id.clone()), records: Vec::new(), removals: Vec::new() }
    }

    /// Whether retention removed it for good.
    pub(crate) fn is_sealed(&self) -> bool {
        self.removals.iter().any(|(_, record)| matches!(record.body, Body::Removal { sealed: true, .. }))
    }

    pub(crate) fn into_history(self, trust: &Trust, peers: &[PeerStatus]) -> Option<History> {
        let removed = self.removals.last().filter(|_| self.records.is_empty()).map(|(_, record)| record.observed);
        let is_known = removed.is_some() || !self.records.is_empty();
        let peers = peers.iter().filter_map(|status| status.heard_in(&self.trail.id().tenant)).collect();
        is_known.then(|| History { view: self.trail.view(trust), records: self.records, removed, peers })
    }
}

impl Book {
    /// These distinct trails as the first `size` records leave them. Each block is read once for all of them.
    pub(crate) async fn load(&self, ids: &[TrailId], size: u64) -> Result<Vec<Loaded>, Error> {
        let keys: Vec<_> = ids.iter().map(|id| self.keys().trail(id)).collect();
        let mut indexes = self.log.lists(&keys).await?.concat();
        indexes.retain(|index| *index < size);
        indexes.sort_unstable();

        let mut loaded: Vec<_> = ids.iter().map(Loaded::new).collect();
        if indexes.is_empty() {
            return Ok(loaded);
        }
        let positions: HashMap<_, _> = ids.iter().zip(0..).collect();
        for (index, record) in self.records(&indexes).await? {
            let Some(&position) = record.trail().and_then(|id| positions.get(id)) else { continue };
            let one: &mut Loaded = &mut loaded[position];
            if matches!(record.body, Body::Step { .. }) {
                one.records.push((index, record));
            } else {
                one.records.clear();
                one.removals.extend(matches!(record.body, Body::Removal { .. }).then_some((index, record)));
            }
        }
        for Loaded { trail, records, .. } in &mut loaded {
            for (index, record) in records {
                let Body::Step { number, step, .. } = &record.body else { continue };
                trail.restore(*number, step).map_err(|error| self.damaged(format!("record {index}: {error}")))?;
            }
        }
        Ok(loaded)
    }
}
