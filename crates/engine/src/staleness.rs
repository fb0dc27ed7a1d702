//! What has happened to a bundle's trails since it was made.

use hopseal_api::evidence::TrailChange;
use hopseal_core::TrailId;
use hopseal_evidence::{BundleHeader, Scope};

use crate::history::Purpose;
use crate::snapshot::Head;
use crate::writer::SWEEP;
use crate::{Error, Instance};

impl Instance {
    /// The trails in a bundle's scope that have gained records or changed their status since it was made.
    /// A revocation can change a status with no new record.
    pub async fn changes_since(&self, bundle: &BundleHeader) -> Result<Vec<TrailChange>, Error> {
        let _reading = self.shared().maintenance.read().await;
        let snapshot = self.snapshot(Some(&bundle.tenant)).await?;
        let then = snapshot.extending_tenant(&bundle.tenant, &bundle.checkpoint).await?;
        let Head { book, size, .. } = snapshot.head(Some(&bundle.tenant))?;
        let (prefix, period) = match &bundle.scope {
            Scope::Trail(root) => {
                (book.keys().trail(&TrailId { tenant: bundle.tenant.clone(), root: *root }), (None, None))
            }
            Scope::Period { since, until } => (crate::index::TRAIL.to_vec(), (*since, *until)),
            Scope::Tenant => (crate::index::TRAIL.to_vec(), (None, None)),
            _ => return Err(Error::Invalid("an archive's trails were removed, so they can't have changed".to_owned())),
        };
        let mut trails = Vec::new();
        book.log
            .each_list(&prefix, |key, list| trails.extend(list.first().copied().zip(book.keys().trail_in(key))))
            .await?;
        // Neighbours in the log share blocks.
        trails.sort_unstable();
        let ids: Vec<_> = trails.into_iter().map(|(_, id)| id).collect();

        let (period, old_trust) =
            (crate::Query::default().observed(period.0, period.1), book.trust_at(then.size).await?);
        let mut changes = Vec::new();
        let mut rest = &ids[..];
        while !rest.is_empty() {
            // Only the statuses of the old trails are kept while the new ones are loaded.
            let old = book.load_some(&rest[..rest.len().min(2 * SWEEP)], then.size, Purpose::Summarising, &[]).await?;
            let old = Vec::from_iter(old.into_iter().map(|old| {
                let is_in_scope = old.marks.iter().any(|mark| period.is_in_time(mark.observed));
                is_in_scope.then(|| (old.trail.status(&old_trust), old.trail.steps()))
            }));
            let new = book.load_some(&rest[..old.len()], *size, Purpose::Summarising, &[]).await?;
            rest = &rest[new.len()..];
            for (old, new) in old.into_iter().zip(new) {
                let trail = new.trail.id().clone();
                if new.removals.last().is_some_and(|removal| removal.index >= then.size) {
                    changes.push(TrailChange { trail, then: None, now: None, new_records: 0 });
                } else if let Some((status, steps)) = old {
                    let now = Some(new.trail.status(&snapshot.trust));
                    let change = TrailChange { trail, then: Some(status), now, new_records: new.trail.steps() - steps };
                    changes.extend((change.status_differs() || change.new_records > 0).then_some(change));
                }
            }
        }
        Ok(changes)
    }
}
