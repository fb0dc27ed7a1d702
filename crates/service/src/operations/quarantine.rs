//! Listing and discarding held deliveries.

use std::time::Duration;

use futures_util::{TryStreamExt, stream};
use hopseal_api::quarantine::{
    CountHeld, Discard, FindHeld, HeldCount, HeldDelivery, HeldTrail, ListHeldTrails, ListQuarantine,
};
use hopseal_api::{Done, Error, Items, Page};
use hopseal_core::{Hash, Tenant, TrailId};
use hopseal_engine::{Cursor, History, Instance, Query};
use hopseal_report::remedy;

use super::{Call, Execute, bounded_query};

impl Execute for ListQuarantine {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let page = match self.after.as_deref().and_then(part_cursor) {
            Some((root, part)) => after_part(&call.instance, TrailId { tenant: self.tenant, root }, part).await?,
            None => {
                let after = self.after.map(|after| after.parse()).transpose()?;
                after_trail(&call.instance, &self.tenant, after, self.limit.get()).await?
            }
        };
        let items = page.items.iter().flat_map(|history| held_in(history, call.service.window())).collect();
        Ok(Page { items, next: page.next })
    }
}

impl Execute for CountHeld {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let backlog = call.instance.backlog(&self.tenant).await?;
        Ok(HeldCount { deliveries: backlog.deliveries, oldest: backlog.oldest })
    }
}

impl Execute for ListHeldTrails {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let after = self.after.map(|after| after.parse()).transpose()?;
        let query = bounded_query(self.scan_limit).held();
        let page = call.instance.list(&self.tenant, &query, after, self.limit.get(), has_held).await?;
        let mut items = Vec::new();
        for history in page.trails {
            let mut deliveries = held_in(&history, call.service.window());
            deliveries.sort_by_key(|held| held.delivery.number);
            deliveries.truncate(self.per_trail.get());
            let view = history.view;
            items.push(HeldTrail { held: view.totals().held, status: view.status, id: view.id, deliveries });
        }
        Ok(Page { items, next: page.next.map(|next| next.to_string()) })
    }
}

impl Execute for FindHeld {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let Self { tenant, branch, hash } = self;
        let digits = hash.unwrap_or_default().to_ascii_lowercase();
        let window = call.service.window();
        let wanted = move |history: History| {
            let mut held = held_in(&history, window);
            held.retain(|held| branch.as_ref().is_none_or(|branch| held.branch == *branch));
            held.retain(|held| digits.is_empty() || held.delivery.hash.to_string().starts_with(&digits));
            stream::iter(held.into_iter().map(Ok))
        };
        Ok(Items::new(call.trails(tenant, Query::default().held()).map_ok(wanted).try_flatten()))
    }
}

impl Execute for Discard {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let id = TrailId { tenant: self.tenant, root: self.trail };
        if call.instance.trail_records(&id, 0, 1).await?.is_none() {
            return Err(hopseal_engine::Error::NoSuchTrail(id).into());
        }
        call.instance.discard(&call.caller.name, &id, self.number, &self.reason).await?;
        Ok(Done)
    }
}

fn has_held(history: &History) -> bool {
    history.view.branches.iter().any(|branch| !branch.held.is_empty())
}

fn held_in(history: &History, window: Duration) -> Vec<HeldDelivery> {
    let mut all = Vec::new();
    for branch in &history.view.branches {
        all.extend(branch.held.iter().map(|delivery| HeldDelivery {
            trail: history.view.id.clone(),
            branch: branch.branch.clone(),
            delivery: delivery.clone(),
            submitter: history.record(delivery.number).map(|(_, record)| record.submitter.clone()),
            expires: delivery.first_seen.after(window),
            released_by: remedy(delivery.decision.reason).to_owned(),
        }));
    }
    all
}

/// A cursor within a very large trail is its root, a dot and the last part that was given.
fn part_cursor(cursor: &str) -> Option<(Hash, usize)> {
    let (root, part) = cursor.split_once('.')?;
    Some((root.parse().ok()?, part.parse().ok()?))
}

/// The page ends early at a very large trail, whose other parts come next.
async fn after_trail(
    instance: &Instance,
    tenant: &Tenant,
    after: Option<Cursor>,
    limit: usize,
) -> Result<Page<History>, Error> {
    let mut page = instance.list(tenant, &Query::default().held(), after, limit, has_held).await?;
    let mut views = page.trails.iter().map(|history| &history.view).enumerate();
    let Some((at, root, part)) = views.find_map(|(at, view)| Some((at, view.id.root, view.part?.number))) else {
        return Ok(Page { items: page.trails, next: page.next.map(|next| next.to_string()) });
    };
    page.trails.truncate(at + 1);
    Ok(Page { items: page.trails, next: Some(format!("{root}.{part}")) })
}

async fn after_part(instance: &Instance, id: TrailId, after: usize) -> Result<Page<History>, Error> {
    if let Some(parts) = instance.trail_parts(&id).await?
        && let Some(part) = parts.next_holding(after)
    {
        return Ok(Page { items: vec![parts.read(part).await?], next: Some(format!("{}.{part}", id.root)) });
    }
    // Held trails are listed by their roots, so this goes on with the next trail.
    Ok(Page { items: Vec::new(), next: Some(id.root.to_string()) })
}
