//! What is held and why. A delivery can be taken off the list here, but nothing can force an accept.

use askama::Template;
use axum::body::Body;
use axum::response::{Html, Redirect};
use hopseal_core::{Tenant, Timestamp, TrailId};
use hopseal_engine::{History, Query};
use hopseal_federation::DeliveryView;
use hopseal_report::{Badge, Sentence, count, moment, remedy};
use serde::Deserialize;

use super::frame::{Frame, encoded, hop_address, relative, trail_address};
use super::listing::share;
use super::session::Viewer;
use crate::routes::Answer;
use crate::routes::extract::{InTrail, Params, Shared};

const TRAILS_PER_PAGE: usize = 20;
/// The rest of a trail's are on its own page.
const PER_TRAIL: usize = 5;
const EFFORT: usize = 1000;

#[derive(Deserialize)]
pub(super) struct Choice {
    #[serde(default)]
    tenant: String,
    after: Option<String>,
}

#[derive(Deserialize)]
struct Discard {
    number: u64,
    reason: String,
}

#[derive(Template)]
#[template(path = "quarantine.html")]
struct Quarantine {
    frame: Frame,
    now: Timestamp,
    window: std::time::Duration,
    tenant: String,
    tenants: Vec<Tenant>,
    may_discard: bool,
    held: usize,
    oldest: Option<Timestamp>,
    trails: Vec<Waiting>,
    /// For each tenant whose list goes on, its name and the address.
    further: Vec<(String, String)>,
}

struct Waiting {
    id: TrailId,
    status: Badge,
    /// Oldest first, each with whether it puts its branch in doubt.
    deliveries: Vec<(DeliveryView, bool)>,
    more: usize,
}

pub(super) async fn page(app: Shared, viewer: Viewer, Params(choice): Params<Choice>) -> Answer<Html<String>> {
    let shown = viewer.tenants(&app, &choice.tenant)?;
    let after = choice.after.map(|after| after.parse()).transpose()?;
    let mut page = Quarantine {
        frame: Frame::new("Quarantine", Some(&viewer)),
        now: app.instance.now(),
        window: app.instance.config().observation_window,
        tenant: choice.tenant,
        tenants: viewer.tenants(&app, "")?,
        may_discard: viewer.is_admin(),
        held: 0,
        oldest: None,
        trails: Vec::new(),
        further: Vec::new(),
    };
    app.query(async move |instance| {
        let query = Query::default().held().scan_limit(share(EFFORT, &shown, 1));
        let is_listed = |history: &History| history.view.branches.iter().any(|branch| !branch.held.is_empty());
        for tenant in &shown {
            let backlog = instance.backlog(tenant).await?;
            if backlog.deliveries == 0 {
                continue;
            }
            page.held += backlog.deliveries;
            page.oldest = page.oldest.into_iter().chain(backlog.oldest).min();
            let found = instance.list(tenant, &query, after, share(TRAILS_PER_PAGE, &shown, 2), is_listed).await?;
            page.trails.extend(found.trails.iter().map(Waiting::of));
            let address = |next| format!("/ui/quarantine?tenant={}&after={next}", encoded(tenant.as_str()));
            page.further.extend(found.next.map(|next| (tenant.to_string(), address(next))));
        }
        page.trails.sort_by_key(|trail| trail.deliveries.first().map(|(oldest, _)| oldest.first_seen));
        Ok(Html(page.to_string()))
    })
    .await
}

/// It leads to the delivery, where the record now shows who discarded it and why.
pub(super) async fn discard(app: Shared, viewer: Viewer, InTrail(id): InTrail, body: Body) -> Answer<Redirect> {
    let Discard { number, reason } = viewer.form(&app, body).await?;
    let discard = hopseal_api::quarantine::Discard { tenant: id.tenant.clone(), trail: id.root, number, reason };
    app.service.call(&viewer.caller, discard).await?;
    Ok(Redirect::to(&hop_address(&id, number)))
}

impl Waiting {
    fn of(History { view, .. }: &History) -> Self {
        let mut held: Vec<_> = view.branches.iter().flat_map(|on| on.held.iter().map(move |held| (held, on))).collect();
        held.sort_by_key(|(delivery, _)| delivery.number);
        let shown = held.iter().take(PER_TRAIL);
        Self {
            id: view.id.clone(),
            status: Badge::status(view.status),
            deliveries: shown.map(|(held, on)| ((*held).clone(), on.doubts.contains(&held.explanation))).collect(),
            more: view.totals().held.saturating_sub(held.len().min(PER_TRAIL)),
        }
    }
}
