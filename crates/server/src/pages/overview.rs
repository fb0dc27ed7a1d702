//! The first page: what needs attention, and then the latest trails.

use askama::Template;
use axum::response::Html;
use hopseal_core::{Tenant, Timestamp};
use hopseal_engine::{Instance, Query};
use hopseal_report::{Badge, Sentence, count, moment};
use serde::Deserialize;

use super::findings::{self, Findings};
use super::frame::{Frame, encoded, relative};
use super::listing::{Row, TROUBLES, Trouble, newest_first, share};
use super::peers::{self, Standing};
use super::session::Viewer;
use crate::routes::Answer;
use crate::routes::extract::{Params, Shared};

const PER_GROUP: usize = 5;
/// How many records are read for one group, among all tenants.
const EFFORT: usize = 1000;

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
    groups: Vec<Group>,
    held: usize,
    findings: Findings,
    peers: Vec<Standing>,
    rows: Vec<Row>,
}

struct Group {
    trouble: Trouble,
    rows: Vec<Row>,
    /// Whether there may be more than these.
    goes_on: bool,
}

pub(super) async fn page(app: Shared, viewer: Viewer, Params(choice): Params<Choice>) -> Answer<Html<String>> {
    let (shown, tenants) = (viewer.tenants(&app, &choice.tenant)?, viewer.tenants(&app, "")?);
    let peers = peers::standings(&app, &viewer, &shown).await?;
    let listed = shown.clone();
    let lists = app.query(async move |instance| {
        let (mut groups, mut held) = (Vec::new(), 0);
        for trouble in TROUBLES {
            let (rows, goes_on) = latest(&instance, &listed, Some(trouble)).await?;
            groups.push(Group { trouble, rows, goes_on });
        }
        for tenant in &listed {
            held += instance.backlog(tenant).await?.deliveries;
        }
        Ok((groups, held, latest(&instance, &listed, None).await?.0))
    });
    let (lists, findings) = tokio::join!(lists, findings::of(&app, &shown));
    let ((groups, held, rows), frame, now) = (lists?, Frame::new("Overview", Some(&viewer)), app.instance.now());
    Ok(Html(Overview { frame, now, tenant: choice.tenant, tenants, groups, held, findings, peers, rows }.to_string()))
}

async fn latest(instance: &Instance, tenants: &[Tenant], trouble: Option<Trouble>) -> Answer<(Vec<Row>, bool)> {
    let query = Query::default().latest_first().scan_limit(share(EFFORT, tenants, 1));
    let query = trouble.into_iter().fold(query, |query, trouble| trouble.narrow(query));
    let (trust, mut rows, mut goes_on) = (instance.trust(), Vec::new(), false);
    for tenant in tenants {
        let keep = |history: &_| trouble.is_none_or(|trouble| !trouble.deliveries(history, &trust).is_empty());
        let page = instance.list(tenant, &query, None, share(PER_GROUP + 3, tenants, 1).min(PER_GROUP), keep).await?;
        goes_on |= page.next.is_some();
        for history in &page.trails {
            let troubled = trouble.map(|trouble| trouble.deliveries(history, &trust)).unwrap_or_default();
            rows.push(Row::of(history, &troubled, None));
        }
    }
    newest_first(&mut rows);
    goes_on |= rows.len() > PER_GROUP;
    rows.truncate(PER_GROUP);
    Ok((rows, goes_on))
}

impl Overview {
    fn lagging(&self) -> usize {
        self.peers.iter().filter(|peer| peer.needs_attention).count()
    }

    fn is_calm(&self) -> bool {
        self.groups.iter().all(|group| group.rows.is_empty() && !group.goes_on)
            && self.findings.is_clear()
            && self.held + self.lagging() == 0
    }
}
