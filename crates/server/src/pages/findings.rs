//! Defects and bursts. A tenant's first review reads its whole log, so a page shows the last one and starts the next.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hopseal_api::tasks::ListFindings;
use hopseal_api::{Error, Limit};
use hopseal_core::{Tenant, Timestamp};
use hopseal_engine::a2a::findings::{Finding, Kind};
use hopseal_service::Caller;
use parking_lot::Mutex;

use super::frame::{encoded, task_address};
use crate::app::App;

/// How long a page waits for reviews, which is enough for a small log.
const PATIENCE: Duration = Duration::from_millis(30);
/// After a review its tenant rests this many times as long, so that reloading can't keep a core busy.
const REST: u32 = 20;
/// How many findings of each group are kept and shown.
const KEPT: usize = 8;

#[derive(Default)]
pub(crate) struct Reviews {
    by_tenant: Mutex<HashMap<Tenant, Review>>,
    /// One review runs at a time.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Review {
    is_running: bool,
    rests_until: Option<Instant>,
    /// The log's checkpoint and the time when the last one began.
    covers: Option<(Option<String>, Timestamp)>,
    groups: [Group; 2],
}

/// What a page shows.
#[derive(Default)]
pub(super) struct Findings {
    /// Defects, and then bursts.
    pub(super) groups: [Group; 2],
    /// Whether some tenant has had no review yet.
    pub(super) is_pending: bool,
    /// When the oldest review began, of those that lack newer records.
    pub(super) as_of: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Group {
    /// Newest first, each with where to look further.
    pub(super) latest: Vec<(Finding, String)>,
    pub(super) count: usize,
}

pub(super) async fn of(app: &Arc<App>, tenants: &[Tenant]) -> Findings {
    let checkpoint = |tenant| app.instance.checkpoint(Some(tenant)).ok();
    let mut due = Vec::new();
    for tenant in tenants.iter().filter(|tenant| checkpoint(tenant).is_some()) {
        let mut reviews = app.reviews.by_tenant.lock();
        let review = reviews.entry(tenant.clone()).or_default();
        let is_current = review.covers.as_ref().is_some_and(|(covered, _)| *covered == checkpoint(tenant));
        if !is_current && !review.is_running && review.rests_until.is_none_or(|until| until <= Instant::now()) {
            review.is_running = true;
            due.push(tenant.clone());
        }
    }
    if !due.is_empty() {
        let (app, runtime) = (app.clone(), tokio::runtime::Handle::current());
        let review = move || runtime.block_on(app.stopping.run_until_cancelled(review_all(&app, due)));
        // On the shared pool its long reads would take every core, and the pages' own reads would queue behind them.
        let work = move || match rayon::ThreadPoolBuilder::new().num_threads(1).build() {
            Ok(pool) => pool.install(review),
            Err(_) => review(),
        };
        let _ = tokio::time::timeout(PATIENCE, tokio::task::spawn_blocking(work)).await;
    }

    let (reviews, mut findings) = (app.reviews.by_tenant.lock(), Findings::default());
    for (tenant, review) in tenants.iter().filter_map(|tenant| Some((tenant, reviews.get(tenant)?))) {
        match &review.covers {
            None => findings.is_pending = true,
            Some((covered, _)) if *covered == checkpoint(tenant) => {}
            Some((_, began)) => findings.as_of = Some(findings.as_of.map_or(*began, |oldest| oldest.min(*began))),
        }
        for (all, own) in findings.groups.iter_mut().zip(&review.groups) {
            all.count += own.count;
            all.latest.extend(own.latest.iter().cloned());
            all.latest.sort_by_key(|(finding, _)| Reverse(finding.at));
            all.latest.truncate(KEPT);
        }
    }
    findings
}

async fn review_all(app: &App, tenants: Vec<Tenant>) {
    for tenant in tenants {
        let _turn = app.reviews.turn.lock().await;
        let (started, covers) = (Instant::now(), (app.instance.checkpoint(Some(&tenant)).ok(), app.instance.now()));
        let found = all_findings(app, &tenant).await;
        let mut reviews = app.reviews.by_tenant.lock();
        let review = reviews.entry(tenant.clone()).or_default();
        (review.is_running, review.rests_until) = (false, Some(Instant::now() + started.elapsed() * REST));
        match found {
            Ok(found) => (review.covers, review.groups) = (Some(covers), grouped(&tenant, found)),
            Err(_) if app.stopping.is_cancelled() => return,
            Err(cause) => tracing::error!(%cause, %tenant, "a review for findings failed"),
        }
    }
}

/// A review serves every viewer of its tenant, so it is made on the instance's own account.
async fn all_findings(app: &App, tenant: &Tenant) -> Result<Vec<Finding>, Error> {
    let instance = Caller::owner(hopseal_core::Submitter::INSTANCE);
    let mut request = ListFindings { tenant: Some(tenant.clone()), limit: Limit::MAX, ..ListFindings::default() };
    let mut findings = Vec::new();
    loop {
        let page = app.service.call(&instance, request.clone()).await?;
        findings.extend(page.items);
        request.after = page.next;
        if request.after.is_none() {
            return Ok(findings);
        }
    }
}

fn grouped(tenant: &Tenant, oldest_first: Vec<Finding>) -> [Group; 2] {
    let mut groups = <[Group; 2]>::default();
    for finding in oldest_first.into_iter().rev() {
        let is_burst =
            matches!(finding.kind, Kind::CreationBurst | Kind::CancellationBurst | Kind::AuthenticationFailureBurst);
        let group = &mut groups[usize::from(is_burst)];
        group.count += 1;
        if group.latest.len() < KEPT {
            let lead = finding.principal.as_deref().or(finding.agent.as_deref()).unwrap_or_default();
            let href = match &finding.task_id {
                Some(task) => task_address(tenant, task),
                None => format!("/ui/search?tenant={}&q={}", encoded(tenant.as_str()), encoded(lead)),
            };
            group.latest.push((finding, href));
        }
    }
    groups
}

impl Findings {
    pub(super) fn is_clear(&self) -> bool {
        !self.is_pending && self.groups.iter().all(|group| group.count == 0)
    }
}
