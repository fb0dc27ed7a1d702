//! What has happened to a bundle's trails since it was made.

use hopseal_api::evidence::TrailChange;
use hopseal_core::TrailId;
use hopseal_evidence::{BundleHeader, Scope};

use crate::engine::Engine;
use crate::engine::snapshot::LogHead;
use crate::error::Error;
use crate::logs::index;
use crate::logs::load::{Purpose, Removal, SWEEP};
use crate::read::query::Query;

/// See `Instance::changes_since`.
pub(crate) async fn changes_since(engine: &Engine, bundle: &BundleHeader) -> Result<Vec<TrailChange>, Error> {
    let _guard = engine.shared().maintenance.read().await;
    let snapshot = engine.snapshot(Some(&bundle.tenant)).await?;
    let then = snapshot.extending_tenant(&bundle.tenant, &bundle.checkpoint).await?;
    let LogHead { log, size, .. } = snapshot.head(Some(&bundle.tenant))?;
    let (prefix, period) = match &bundle.scope {
        Scope::Trail(root) => (log.keys().trail(&TrailId { tenant: bundle.tenant.clone(), root: *root }), (None, None)),
        Scope::Period { since, until } => (index::TRAIL.to_vec(), (*since, *until)),
        Scope::Tenant => (index::TRAIL.to_vec(), (None, None)),
        _ => return Err(Error::Invalid("an archive's trails were removed, so they can't have changed".to_owned())),
    };
    let mut trails = Vec::new();
    log.raw.each_list(&prefix, |key, list| trails.extend(list.first().copied().zip(log.keys().trail_in(key)))).await?;
    // Neighbours in the log share blocks.
    trails.sort_unstable();
    let ids: Vec<_> = trails.into_iter().map(|(_, id)| id).collect();

    let period = Query::default().observed(period.0, period.1);
    let old_trust = log.trust_at(then.size).await?;
    let mut changes = Vec::new();
    let mut rest = &ids[..];
    while !rest.is_empty() {
        // Only the statuses of the old trails are kept while the new ones are loaded.
        let old = log.load_some(&rest[..rest.len().min(2 * SWEEP)], then.size, Purpose::Summarising, &[]).await?;
        let old = Vec::from_iter(old.into_iter().map(|old| {
            let is_in_scope = old.steps.iter().any(|step| period.is_in_time(step.observed));
            is_in_scope.then(|| (old.trail.status(&old_trust), old.trail.steps()))
        }));
        let new = log.load_some(&rest[..old.len()], *size, Purpose::Summarising, &[]).await?;
        rest = &rest[new.len()..];
        for (old, new) in old.into_iter().zip(new) {
            let trail = new.trail.id().clone();
            let takes_bundled_records =
                |removal: &Removal| removal.index >= then.size && removal.first_removed < Some(then.size);
            if new.removals.iter().any(takes_bundled_records) {
                changes.push(TrailChange { trail, then: None, now: None, new_records: 0 });
            } else if let Some((status, steps)) = old {
                let now = Some(new.trail.status(&snapshot.trust));
                let change = TrailChange { trail, then: Some(status), now, new_records: new.trail.steps() - steps };
                if change.status_differs() || change.new_records > 0 {
                    changes.push(change);
                }
            }
        }
    }
    Ok(changes)
}
