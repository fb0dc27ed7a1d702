//! One trail: its graph, the chosen hop, and its evidence.

use askama::Template;
use axum::http::{HeaderValue, header};
use axum::response::Html;
use hopseal_api::evidence::Export;
use hopseal_api::instance::GetInstance;
use hopseal_api::trails::{RenderTrail, RenderedTrail};
use hopseal_core::{Timestamp, TrailId, Verdict};
use hopseal_federation::DeliveryView;
use hopseal_report::{Badge, count, moment};
use serde::Deserialize;

use super::frame::{Frame, relative, task_address, trail_address};
use super::peers::{self, PeerRow};
use super::session::Viewer;
use crate::app::App;
use crate::routes::extract::{InTrail, Params, Shared};
use crate::routes::{Answer, operations};

#[derive(Deserialize)]
pub(super) struct Choice {
    /// A delivery's number, or the start of a hop's hash.
    hop: Option<String>,
    at: Option<u64>,
    branch: Option<usize>,
    part: Option<usize>,
}

#[derive(Template)]
#[template(path = "trail.html")]
struct TrailPage {
    frame: Frame,
    now: Timestamp,
    address: String,
    /// The hop that was asked for, if the trail doesn't have it.
    not_found: Option<String>,
    may_discard: bool,
    peers: Vec<PeerRow>,
    trail: RenderedTrail,
}

pub(super) async fn page(
    app: Shared,
    viewer: Viewer,
    InTrail(id): InTrail,
    Params(choice): Params<Choice>,
) -> Answer<Html<String>> {
    let shared = app.0.clone();
    app.query(async move |_| render(&shared, &viewer, id, choice).await).await
}

async fn render(app: &App, viewer: &Viewer, id: TrailId, choice: Choice) -> Answer<Html<String>> {
    let Choice { hop, at, branch, part } = choice;
    let request = RenderTrail { tenant: id.tenant.clone(), trail: id.root, hop: hop.clone(), at, branch, part };
    let trail = viewer.call(app, request).await?;
    let now = viewer.call(app, GetInstance {}).await?.now;
    let page = TrailPage {
        frame: Frame::new(format!("Trail {}", id.root.short()), Some(viewer)),
        now,
        address: trail_address(&id),
        not_found: if trail.chosen.is_none() { hop } else { None },
        may_discard: viewer.is_admin() && trail.chosen.as_ref().is_some_and(is_held),
        peers: peers::rows(app, viewer, Some(id.tenant), now).await?,
        trail,
    };
    Ok(Html(page.to_string()))
}

fn is_held(delivery: &DeliveryView) -> bool {
    delivery.decision.verdict() == Verdict::Quarantine && delivery.dismissed.is_none()
}

pub(super) async fn bundle(app: Shared, viewer: Viewer, version: axum::http::Version, InTrail(id): InTrail) -> Answer {
    let disposition = HeaderValue::try_from(format!("attachment; filename=\"{}\"", file_name(&id)));
    let export = Export { trail: Some(id.root.to_string()), ..Export::new(id.tenant) };
    let mut response = operations::download(&app, &viewer.caller, version, export).await?;
    if let Ok(disposition) = disposition {
        response.headers_mut().insert(header::CONTENT_DISPOSITION, disposition);
    }
    Ok(response)
}

fn file_name(id: &TrailId) -> String {
    format!("trail-{}.jsonl", id.root.short())
}
