//! What a log says about retention: the policy, the legal holds, and removals that aren't finished.

use std::collections::BTreeMap;

use hopseal_api::retention::{Hold, Retention};
use hopseal_core::{Tenant, TrailId, Value};
use hopseal_evidence::{Body, Record};
use roaring::RoaringTreemap;

use super::index;
use super::load::{Purpose, SWEEP};
use super::record_log::{PAGE, RecordLog};
use crate::error::Error;

// The kinds of note.
pub(crate) const POLICY: &str = "retention";
pub(crate) const HOLD: &str = "hold";
pub(crate) const RELEASE: &str = "release";

/// The policy that a tenant's notes leave in force.
pub(crate) async fn retention_policy(tenant: &Tenant, log: &RecordLog) -> Result<Retention, Error> {
    let mut keep_seconds = None;
    let mut holds = BTreeMap::new();
    for (_, Record { observed, body, .. }) in log.listed(index::NOTES).await? {
        let Body::Note(note) = body else { continue };
        let name = note.text("name").unwrap_or_default().to_owned();
        let trail = note.text("trail").and_then(|root| root.parse().ok());
        match (note.kind(), note.get("keep_seconds")) {
            (POLICY, Some(Value::Integer(seconds))) => keep_seconds = Some(seconds.unsigned_abs()),
            (POLICY, _) => keep_seconds = None,
            (HOLD, _) => {
                holds.entry((name, trail)).or_insert(observed);
            }
            (RELEASE, _) => holds.retain(|(held, _), _| *held != name),
            _ => {}
        }
    }
    let holds = holds.into_iter().map(|((name, trail), since)| Hold { name, trail, since }).collect();
    Ok(Retention { tenant: tenant.clone(), keep_seconds, holds })
}

impl RecordLog {
    /// Whether it still has a record whose removal it announces.
    pub(crate) async fn is_half_removed(&self) -> Result<bool, Error> {
        // Records are removed in order, so it is enough to look for the last.
        Ok(!self.records(self.to_remove().await?.max().as_slice()).await?.is_empty())
    }

    /// The records that are listed by removals since the log was last settled.
    pub(crate) async fn to_remove(&self) -> Result<RoaringTreemap, Error> {
        let mut lists = self.raw.lists(&[index::REMOVALS.to_vec(), index::SETTLED.to_vec()]).await?;
        let settled = lists[1].pop();
        let mut to_remove = RoaringTreemap::new();
        lists[0].retain(|index| Some(*index) > settled);
        for indexes in lists[0].chunks(PAGE as usize) {
            for (_, record) in self.records(indexes).await? {
                if let Body::Removal { indexes, .. } = record.body {
                    to_remove.extend(indexes);
                }
            }
        }
        Ok(to_remove)
    }
}

/// What the instance's own log still has of a tenant's removed trails, from when they waited for its log.
pub(crate) async fn early_copies(
    own: &RecordLog,
    log: &RecordLog,
    tenant: &Tenant,
) -> Result<BTreeMap<TrailId, Vec<u64>>, Error> {
    let mut copies = BTreeMap::<_, Vec<_>>::new();
    let waiting = own.waiting_for(tenant).await?;
    let mut rest = &waiting[..];
    while !rest.is_empty() {
        let loaded = log.load_some(&rest[..rest.len().min(SWEEP)], u64::MAX, Purpose::Summarising, &[]).await?;
        rest = &rest[loaded.len()..];
        let removed = loaded.iter().filter(|loaded| !loaded.removals.is_empty());
        let removed: Vec<_> = removed.map(|loaded| loaded.trail.id().clone()).collect();
        let note = |index, record: Record| {
            if let Body::Step { trail, .. } = record.body {
                copies.entry(trail).or_default().push(index);
            }
        };
        own.each_record_of(&removed, u64::MAX, note).await?;
    }
    Ok(copies)
}
