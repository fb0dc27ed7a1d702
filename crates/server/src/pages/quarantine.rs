//! What is held and why. A delivery can be taken off the list here, but nothing can force an accept.

use askama::Template;
use axum::body::Body;
use axum::response::{Html, Redirect};
use hopseal_api::instance::GetInstance;
use hopseal_api::quarantine::{CountHeld, HeldTrail, ListHeldTrails};
use hopseal_core::{Tenant, Timestamp};
use hopseal_report::{Badge, Sentence, count, moment};
use serde::Deserialize;

use super::frame::{Frame, encoded, hop_address, relative, trail_address};
use super::listing::{limit, per_tenant, scan_limit};
use super::session::Viewer;
use crate::app::App;
use crate::routes::Answer;
use crate::routes::extract::{InTrail, Params, Shared};

const TRAILS_PER_PAGE: usize = 20;
/// How many held deliveries of one trail are shown. The trail's own page has the rest.
const PER_TRAIL: usize = 5;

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
    tenant: String,
    tenants: Vec<Tenant>,
    may_discard: bool,
    held: usize,
    oldest: Option<Timestamp>,
    trails: Vec<HeldTrail>,
    /// For each tenant that has more, its name and the address of the next page.
    further: Vec<(String, String)>,
}

pub(super) async fn page(app: Shared, viewer: Viewer, Params(choice): Params<Choice>) -> Answer<Html<String>> {
    let shared = app.0.clone();
    app.query(async move |_| render(&shared, &viewer, choice).await).await
}

async fn render(app: &App, viewer: &Viewer, choice: Choice) -> Answer<Html<String>> {
    let tenants = viewer.tenants(app, &choice.tenant).await?;
    let mut page = Quarantine {
        frame: Frame::new("Quarantine", Some(viewer)),
        now: viewer.call(app, GetInstance {}).await?.now,
        tenant: choice.tenant,
        tenants: tenants.all.clone(),
        may_discard: viewer.is_admin(),
        held: 0,
        oldest: None,
        trails: Vec::new(),
        further: Vec::new(),
    };
    let shown = tenants.shown();
    for tenant in shown {
        let held = viewer.call(app, CountHeld { tenant: tenant.clone() }).await?;
        if held.deliveries == 0 {
            continue;
        }
        page.held += held.deliveries;
        page.oldest = [page.oldest, held.oldest].into_iter().flatten().min();
        let request = ListHeldTrails {
            tenant: tenant.clone(),
            per_trail: limit(PER_TRAIL),
            after: choice.after.clone(),
            limit: limit(per_tenant(TRAILS_PER_PAGE, shown).max(2)),
            scan_limit: scan_limit(shown),
        };
        let found = viewer.call(app, request).await?;
        page.trails.extend(found.items);
        if let Some(next) = found.next {
            let address = format!("/ui/quarantine?tenant={}&after={next}", encoded(tenant.as_str()));
            page.further.push((tenant.to_string(), address));
        }
    }
    page.trails.sort_by_key(|trail| trail.deliveries.first().map(|oldest| oldest.delivery.first_seen));
    Ok(Html(page.to_string()))
}

/// Redirects to the delivery, whose page now shows who discarded it and why.
pub(super) async fn discard(app: Shared, viewer: Viewer, InTrail(id): InTrail, body: Body) -> Answer<Redirect> {
    let Discard { number, reason } = viewer.form(&app, body).await?;
    let discard = hopseal_api::quarantine::Discard { tenant: id.tenant.clone(), trail: id.root, number, reason };
    app.service.call(&viewer.caller, discard).await?;
    Ok(Redirect::to(&hop_address(&id, number)))
}
