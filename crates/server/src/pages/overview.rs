//! The first page: what needs attention, and then the latest trails.

use askama::Template;
use axum::response::Html;
use hopseal_api::instance::GetInstance;
use hopseal_api::quarantine::CountHeld;
use hopseal_api::search::{ProblemKind, SearchTrails, TrailSummary};
use hopseal_core::{Tenant, Timestamp};
use hopseal_report::{Badge, Sentence, count, moment};
use serde::Deserialize;

use super::findings::{self, Findings};
use super::frame::{Frame, encoded, relative};
use super::listing::{PROBLEM_FILTERS, ProblemFilter, Row, limit, per_tenant, scan_limit};
use super::peers::{self, PeerRow};
use super::session::Viewer;
use crate::app::App;
use crate::routes::Answer;
use crate::routes::extract::{Params, Shared};

const PER_GROUP: usize = 5;
/// How many trails are fetched for one group, among all tenants. The newest `PER_GROUP` of them are shown.
const FETCHED_PER_GROUP: usize = 8;

#[derive(Deserialize)]
pub(super) struct Choice {
    #[serde(default)]
    tenant: String,
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    frame: Frame,
    now: Timestamp,
    tenant: String,
    tenants: Vec<Tenant>,
    lists: Lists,
    findings: Findings,
    peers: Vec<PeerRow>,
}

/// The parts of the page that read trails.
struct Lists {
    groups: Vec<Group>,
    held: usize,
    latest: Vec<Row>,
}

struct Group {
    filter: ProblemFilter,
    rows: Vec<Row>,
    /// Whether there may be more than these.
    has_more: bool,
}

pub(super) async fn page(app: Shared, viewer: Viewer, Params(choice): Params<Choice>) -> Answer<Html<String>> {
    let tenants = viewer.tenants(&app, &choice.tenant).await?;
    let now = viewer.call(&app, GetInstance {}).await?.now;
    let peers = peers::rows(&app, &viewer, tenants.chosen.clone(), now).await?;
    let lists = app.query({
        let app = app.0.clone();
        let viewer = viewer.clone();
        let shown = tenants.shown().to_vec();
        async move |_| lists(&app, &viewer, &shown).await
    });
    let (lists, findings) = tokio::join!(lists, findings::of(&app, &viewer, tenants.shown(), now));
    let page = Overview {
        frame: Frame::new("Overview", Some(&viewer)),
        now,
        tenant: choice.tenant,
        tenants: tenants.all,
        lists: lists?,
        findings: findings?,
        peers,
    };
    Ok(Html(page.to_string()))
}

async fn lists(app: &App, viewer: &Viewer, tenants: &[Tenant]) -> Answer<Lists> {
    let mut groups = Vec::new();
    for filter in PROBLEM_FILTERS {
        let (rows, has_more) = latest(app, viewer, tenants, Some(filter.kind)).await?;
        groups.push(Group { filter, rows, has_more });
    }
    let mut held = 0;
    for tenant in tenants {
        held += viewer.call(app, CountHeld { tenant: tenant.clone() }).await?.deliveries;
    }
    let (latest, _) = latest(app, viewer, tenants, None).await?;
    Ok(Lists { groups, held, latest })
}

/// The latest trails, or the latest with a problem, and whether there may be more.
async fn latest(
    app: &App,
    viewer: &Viewer,
    tenants: &[Tenant],
    problem: Option<ProblemKind>,
) -> Answer<(Vec<Row>, bool)> {
    let mut trails = Vec::new();
    let mut has_more = false;
    for tenant in tenants {
        let search = SearchTrails {
            tenant: Some(tenant.clone()),
            problem,
            limit: limit(per_tenant(FETCHED_PER_GROUP, tenants).min(PER_GROUP)),
            scan_limit: scan_limit(tenants),
            ..SearchTrails::default()
        };
        let page = viewer.call(app, search).await?;
        has_more |= page.next.is_some();
        trails.extend(page.items);
    }
    TrailSummary::sort_and_dedup(&mut trails);
    has_more |= trails.len() > PER_GROUP;
    Ok((trails.into_iter().take(PER_GROUP).map(Row::of).collect(), has_more))
}

impl Overview {
    fn lagging(&self) -> usize {
        self.peers.iter().filter(|peer| peer.needs_attention).count()
    }

    fn is_all_clear(&self) -> bool {
        self.lists.groups.iter().all(|group| group.rows.is_empty() && !group.has_more)
            && self.findings.is_clear()
            && self.lists.held + self.lagging() == 0
    }
}
