//! Listing trails a page at a time, with a cursor between the calls.

use std::fmt;
use std::str::FromStr;

use hopseal_api::peers::PeerStatus;
use hopseal_core::Tenant;
use hopseal_federation::Parts;

use super::parts::TrailParts;
use super::query::Query;
use super::scan::{Position, Progress, Resume, Scan};
use crate::engine::Engine;
use crate::error::Error;
use crate::logs::history::History;
use crate::logs::load::LoadedTrail;
use crate::peers::registry;

/// The most candidates that are looked at in one step. Steps start at a page's size, and double.
const MAX_STEP: usize = 512;
/// A held trail is a whole trail to load, where other candidates are single records.
const MAX_HELD_STEP: usize = MAX_STEP / 4;
const DEFAULT_SCAN_LIMIT: usize = 131_072;
/// A page ends once its trails take about this much memory.
const MAX_PAGE_BYTES: usize = Parts::BYTES;

/// Where a listing goes on. It is shown and parsed as opaque text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    resume: Resume,
    /// How many trails the earlier pages had, if the query limits that. Otherwise 0.
    listed: usize,
}

/// Part of a listing. It may be short, or even empty, and still have a `next`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct TrailPage {
    /// The trails. A very large one is given as its first [part](TrailParts) that has what was asked for.
    pub trails: Vec<History>,
    /// Where to go on, unless this is the end.
    pub next: Option<Cursor>,
}

/// See `Instance::list`.
pub(crate) async fn list(
    engine: &Engine,
    tenant: &Tenant,
    query: &Query,
    after: Option<Cursor>,
    page_size: usize,
    keep: impl Fn(&History) -> bool,
) -> Result<TrailPage, Error> {
    let listed_before = after.map_or(0, |cursor| cursor.listed);
    let allowed = query.limit.map_or(usize::MAX, |limit| limit.saturating_sub(listed_before));
    if allowed == 0 || query.tenant.as_ref().is_some_and(|only| only != tenant) {
        return Ok(TrailPage::default());
    }
    let _guard = engine.read_guard(Some(tenant)).await?;
    let peers = registry::statuses(engine).await?;
    let of_tenant = query.clone().tenant(tenant.clone()).in_parts();
    let resume = after.map(|cursor| cursor.resume);
    let mut scan = Scan::start(engine.shared(), engine.shared().home(tenant), of_tenant, resume).await?;

    let mut trails = Vec::new();
    let mut page_bytes = 0;
    let mut budget = query.scan_limit.unwrap_or(DEFAULT_SCAN_LIMIT).max(1);
    let mut step = page_size.saturating_add(1).min(MAX_STEP);
    let mut passed = None;
    while budget > 0 {
        match scan.advance(if query.only_held { step.min(MAX_HELD_STEP) } else { step }).await? {
            Progress::Trail(position, loaded) => {
                let bytes = loaded.trail.weight().min(Parts::BYTES);
                if let Some(history) = first_match(engine, &scan, query, *loaded, &peers, &keep).await? {
                    // A full page ends only once another trail is found, so that the last page has no `next`.
                    if trails.len() >= page_size.max(1) || page_bytes >= MAX_PAGE_BYTES {
                        break;
                    }
                    trails.push(history);
                    page_bytes += bytes;
                    if trails.len() == allowed {
                        return Ok(TrailPage { trails, next: None });
                    }
                }
                passed = Some(position);
            }
            Progress::StepEnded { reached, records } => {
                passed = Some(reached);
                let cost = step.max(records);
                budget = budget.saturating_sub(cost);
                // The next step is no larger than the rest of the budget would pay for, at this step's rate.
                step = (budget.saturating_mul(step) / cost).clamp(1, MAX_STEP.min(2 * step));
            }
            Progress::End => return Ok(TrailPage { trails, next: None }),
        }
    }
    let listed = if query.limit.is_some() { listed_before + trails.len() } else { 0 };
    let next = passed.map(|after| Cursor { resume: Resume { after, term: scan.term }, listed });
    Ok(TrailPage { trails, next })
}

/// The trail, or its first part, that has the query's concern and passes `keep`.
async fn first_match(
    engine: &Engine,
    scan: &Scan,
    query: &Query,
    loaded: LoadedTrail,
    peers: &[PeerStatus],
    keep: impl Fn(&History) -> bool,
) -> Result<Option<History>, Error> {
    if loaded.is_whole() {
        let history = loaded.into_history(&scan.trust, peers);
        return Ok(history.filter(|history| query.is_raised_in(history, &scan.trust) && keep(history)));
    }
    let parts = TrailParts::new(engine, &scan.log, loaded, &scan.trust, peers);
    let mut last = 0;
    while let Some(number) = parts.next_after(last, query.only_held) {
        let history = parts.read_unguarded(number).await?;
        if query.is_raised_in(&history, &scan.trust) && keep(&history) {
            return Ok(Some(history));
        }
        last = number;
    }
    Ok(None)
}

/// The position, followed by `-TERM-LISTED` unless both are 0.
impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.resume.after {
            Position::Record(index) => write!(f, "{index}")?,
            Position::Trail(root) => write!(f, "{root}")?,
        }
        if self.resume.term > 0 || self.listed > 0 {
            write!(f, "-{}-{}", self.resume.term, self.listed)?;
        }
        Ok(())
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse_cursor(text).ok_or_else(|| Error::Invalid("that isn't a cursor; pass on the `next` of a page".to_owned()))
    }
}

fn parse_cursor(text: &str) -> Option<Cursor> {
    let (position, numbers) = text.split_once('-').unwrap_or((text, "0-0"));
    let (term, listed) = numbers.split_once('-')?;
    let after = match position.parse() {
        Ok(root) => Position::Trail(root),
        Err(_) => Position::Record(position.parse().ok()?),
    };
    Some(Cursor { resume: Resume { after, term: term.parse().ok()? }, listed: listed.parse().ok()? })
}
