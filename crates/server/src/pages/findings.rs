//! Defects and bursts for the overview.
//!
//! A tenant's first review reads its whole log, which is too slow for a page. So reviews run in the background, and a
//! page shows the cached result of the last one.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hopseal_api::evidence::GetCheckpoint;
use hopseal_api::findings::{CountFindings, FindingCounts, FindingGroup};
use hopseal_api::{ErrorKind, Text};
use hopseal_core::{Tenant, Timestamp};
use hopseal_engine::a2a::findings::Finding;
use parking_lot::Mutex;

use super::frame::{encoded, task_address};
use super::listing::limit;
use super::session::Viewer;
use crate::app::App;
use crate::routes::Answer;

/// How long a page waits for reviews, which is enough for a small log.
const REVIEW_TIMEOUT: Duration = Duration::from_millis(30);
/// A tenant's next review waits this many times as long as its last took, so that reloading can't keep a core busy.
const COOLDOWN_FACTOR: u32 = 20;
/// How many findings of each group are cached and shown.
const PER_GROUP: usize = 8;

/// The last review of each tenant, shared by all its viewers.
#[derive(Default)]
pub(crate) struct Reviews {
    by_tenant: Mutex<HashMap<Tenant, Review>>,
    /// Locked while a review runs, so that only one runs at a time.
    running: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Review {
    is_running: bool,
    cooldown_ends: Option<Instant>,
    /// The last one that succeeded, and the state of the log just before it.
    last: Option<(FindingCounts, LogState)>,
}

/// A tenant's log at one time.
#[derive(Clone)]
struct LogState {
    tenant: Tenant,
    /// Without its signatures, since a witness may add one while the log stays the same.
    checkpoint: String,
    at: Timestamp,
}

/// What a page shows.
#[derive(Default)]
pub(super) struct Findings {
    /// Defects, and then bursts.
    pub(super) groups: [Group; 2],
    /// Whether some tenant has had no review yet.
    pub(super) is_pending: bool,
    /// The time of the oldest review whose log has grown since.
    pub(super) as_of: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Group {
    /// Newest first, each with the address that it links to.
    pub(super) latest: Vec<(Finding, String)>,
    pub(super) count: usize,
}

/// Starts the reviews that are due, waits briefly for them, and returns what is cached.
pub(super) async fn of(app: &Arc<App>, viewer: &Viewer, tenants: &[Tenant], now: Timestamp) -> Answer<Findings> {
    // The service checks the viewer's access here. The cache is read only for the tenants that pass.
    let logs = log_states(app, viewer, tenants, now).await?;
    let due = app.reviews.claim_due(&logs);
    if !due.is_empty() {
        let app = app.clone();
        let viewer = viewer.clone();
        let runtime = tokio::runtime::Handle::current();
        let review = move || runtime.block_on(app.stopping.run_until_cancelled(review_all(&app, &viewer, due)));
        // On the shared pool its long reads would take every core, and the pages' own reads would queue behind them.
        let work = move || match rayon::ThreadPoolBuilder::new().num_threads(1).build() {
            Ok(pool) => pool.install(review),
            Err(_) => review(),
        };
        let _ = tokio::time::timeout(REVIEW_TIMEOUT, tokio::task::spawn_blocking(work)).await;
    }
    Ok(app.reviews.cached(&logs))
}

/// A tenant that has no log is left out.
async fn log_states(app: &App, viewer: &Viewer, tenants: &[Tenant], now: Timestamp) -> Answer<Vec<LogState>> {
    let mut logs = Vec::new();
    for tenant in tenants {
        match app.service.call(&viewer.caller, GetCheckpoint { tenant: Some(tenant.clone()) }).await {
            Ok(Text(signed)) => {
                let checkpoint = signed.split("\n\n").next().unwrap_or_default().to_owned();
                logs.push(LogState { tenant: tenant.clone(), checkpoint, at: now });
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(logs)
}

async fn review_all(app: &App, viewer: &Viewer, logs: Vec<LogState>) {
    for log in logs {
        let _running = app.reviews.running.lock().await;
        let started = Instant::now();
        let request = CountFindings { tenant: log.tenant.clone(), latest: limit(PER_GROUP) };
        let counted = app.service.call(&viewer.caller, request).await;
        let mut reviews = app.reviews.by_tenant.lock();
        let review = reviews.entry(log.tenant.clone()).or_default();
        review.is_running = false;
        review.cooldown_ends = Some(Instant::now() + started.elapsed() * COOLDOWN_FACTOR);
        match counted {
            Ok(counts) => review.last = Some((counts, log)),
            Err(_) if app.stopping.is_cancelled() => return,
            Err(cause) => tracing::error!(%cause, tenant = %log.tenant, "a review for findings failed"),
        }
    }
}

impl Reviews {
    /// The logs that need a review and may have one now. Each is marked as running.
    fn claim_due(&self, logs: &[LogState]) -> Vec<LogState> {
        let mut reviews = self.by_tenant.lock();
        let mut due = Vec::new();
        for log in logs {
            let review = reviews.entry(log.tenant.clone()).or_default();
            let is_current = review.last.as_ref().is_some_and(|(_, reviewed)| reviewed.checkpoint == log.checkpoint);
            let is_cooling_down = review.cooldown_ends.is_some_and(|end| Instant::now() < end);
            if !is_current && !review.is_running && !is_cooling_down {
                review.is_running = true;
                due.push(log.clone());
            }
        }
        due
    }

    fn cached(&self, logs: &[LogState]) -> Findings {
        let reviews = self.by_tenant.lock();
        let mut findings = Findings::default();
        for log in logs {
            let Some((counts, reviewed)) = reviews.get(&log.tenant).and_then(|review| review.last.as_ref()) else {
                findings.is_pending = true;
                continue;
            };
            if reviewed.checkpoint != log.checkpoint && findings.as_of.is_none_or(|oldest| reviewed.at < oldest) {
                findings.as_of = Some(reviewed.at);
            }
            let [defects, bursts] = &mut findings.groups;
            defects.add(&log.tenant, &counts.defects);
            bursts.add(&log.tenant, &counts.bursts);
        }
        findings
    }
}

impl Group {
    fn add(&mut self, tenant: &Tenant, found: &FindingGroup) {
        self.count += found.count;
        self.latest.extend(found.latest.iter().map(|finding| (finding.clone(), address_of(tenant, finding))));
        self.latest.sort_by_key(|(finding, _)| Reverse(finding.at));
        self.latest.truncate(PER_GROUP);
    }
}

/// The page of the finding's task, or else a search for its principal or agent.
fn address_of(tenant: &Tenant, finding: &Finding) -> String {
    if let Some(task) = &finding.task_id {
        return task_address(tenant, task);
    }
    let subject = finding.principal.as_deref().or(finding.agent.as_deref()).unwrap_or_default();
    format!("/ui/search?tenant={}&q={}", encoded(tenant.as_str()), encoded(subject))
}

impl Findings {
    pub(super) fn is_clear(&self) -> bool {
        !self.is_pending && self.groups.iter().all(|group| group.count == 0)
    }
}
