//! Listing and counting findings. A tenant's first review reads its whole log, and later ones read only what is new.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use hopseal_api::findings::{CountFindings, FindingCounts, FindingGroup};
use hopseal_api::tasks::ListFindings;
use hopseal_api::{Error, Page};
use hopseal_core::{Hash, Tenant, Timestamp};
use hopseal_engine::a2a::Reviewer;
use hopseal_engine::a2a::findings::{Finding, Kind, Thresholds};
use parking_lot::Mutex;

use super::{Call, Execute, not_a_cursor};

/// A reviewer for each tenant with a log that has been asked about.
#[derive(Default)]
pub(crate) struct Reviewers(Mutex<HashMap<Tenant, Arc<tokio::sync::Mutex<Reviewer>>>>);

/// Where a finding stands in a listing. Findings may change between pages, so a cursor names this and not a count.
type Position = (Timestamp, Hash);

impl Execute for ListFindings {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let defaults = Thresholds::default();
        let thresholds = Thresholds {
            creations: self.creations.unwrap_or(defaults.creations),
            cancellations: self.cancellations.unwrap_or(defaults.cancellations),
            authentication_failures: self.auth_failures.unwrap_or(defaults.authentication_failures),
        };
        let after = self.after.as_deref().map(|after| parse_cursor(after).ok_or_else(not_a_cursor)).transpose()?;
        let is_wanted = |finding: &Finding| {
            self.kind.is_none_or(|kind| finding.kind == kind)
                && self.since.is_none_or(|since| finding.at >= since)
                && self.until.is_none_or(|until| finding.at < until)
                && after.is_none_or(|(at, _)| finding.at >= at)
        };
        let limit = self.limit.get();
        let mut found = Vec::new();
        for tenant in call.tenants_with_logs(self.tenant.as_ref()).await? {
            let reviewer = call.service.0.reviewers.of(tenant);
            let findings = reviewer.lock().await.findings(&call.instance, &thresholds).await?;
            let placed = findings.into_iter().filter(is_wanted).map(|finding| (position(&finding), finding));
            found.extend(placed.filter(|(position, _)| Some(*position) > after));
        }
        found.sort_unstable();
        let last = found.get(limit - 1).filter(|_| found.len() > limit);
        let next = last.map(|((at, hash), _)| format!("{}-{hash}", at.millis()));
        Ok(Page { items: found.into_iter().take(limit).map(|(_, finding)| finding).collect(), next })
    }
}

impl Execute for CountFindings {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let Some(tenant) = call.tenants_with_logs(Some(&self.tenant)).await?.pop() else {
            return Ok(FindingCounts::default());
        };
        let reviewer = call.service.0.reviewers.of(tenant);
        let findings = reviewer.lock().await.findings(&call.instance, &Thresholds::default()).await?;
        let (bursts, defects) = findings.into_iter().partition(is_burst);
        Ok(FindingCounts { defects: group(defects, self.latest.get()), bursts: group(bursts, self.latest.get()) })
    }
}

fn is_burst(finding: &Finding) -> bool {
    matches!(finding.kind, Kind::CreationBurst | Kind::CancellationBurst | Kind::AuthenticationFailureBurst)
}

fn group(mut findings: Vec<Finding>, latest: usize) -> FindingGroup {
    let count = findings.len();
    findings.sort_by_cached_key(|finding| Reverse(position(finding)));
    findings.truncate(latest);
    findings.shrink_to_fit();
    FindingGroup { count, latest: findings }
}

impl Reviewers {
    fn of(&self, tenant: Tenant) -> Arc<tokio::sync::Mutex<Reviewer>> {
        let new = |tenant: &Tenant| Arc::new(Reviewer::new(tenant.clone()).into());
        self.0.lock().entry(tenant).or_insert_with_key(new).clone()
    }
}

fn position(finding: &Finding) -> Position {
    let Finding { kind, tenant, agent, task_id, principal, hop, description, .. } = finding;
    // A burst has no hop, and its description changes as it grows.
    let identity =
        format!("{:?}", (kind, tenant, agent, task_id, principal, hop.as_ref().map(|hop| (hop, description))));
    (finding.at, Hash::of(&[identity.as_bytes()]))
}

fn parse_cursor(text: &str) -> Option<Position> {
    let (millis, hash) = text.split_once('-')?;
    Some((Timestamp::from_millis(millis.parse().ok()?), hash.parse().ok()?))
}
