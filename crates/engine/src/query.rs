//! Finding trails.

mod page;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashSet;
use hopseal_core::{BranchStatus, Tenant, Timestamp, TrailId, Trust};
use roaring::RoaringTreemap;

pub use self::page::{Cursor, TrailPage};
use crate::book::Book;
use crate::history::{Loaded, Purpose};
use crate::{Concern, Error, Field, History, Instance, PeerStatus, TrailParts, index};

/// Pages start small, for a caller that wants the first few, and grow so that trails share their blocks' reading.
const FIRST_PAGE: usize = 64;
const LAST_PAGE: usize = 16_384;

/// Which trails to list. The default is all of them, log by log, oldest first.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Query {
    tenant: Option<Tenant>,
    terms: Vec<(Field, Vec<String>)>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    only_held: bool,
    concern: Option<Concern>,
    status: Option<BranchStatus>,
    in_parts: bool,
    effort: Option<usize>,
    newest_first: bool,
    by_latest: bool,
    limit: Option<usize>,
}

impl Query {
    /// Only this tenant's, if one is given.
    pub fn tenant(mut self, tenant: impl Into<Option<Tenant>>) -> Self {
        self.tenant = tenant.into();
        self
    }

    /// Only trails with a delivery that has this value, whatever became of it. Several such must all be met.
    pub fn with(self, field: Field, value: &str) -> Self {
        self.with_any(field, vec![value.to_owned()])
    }

    /// As [`Query::with`], where any one of these values will do.
    pub fn with_any(mut self, field: Field, values: Vec<String>) -> Self {
        self.terms.push((field, values));
        self
    }

    /// Only trails with a record that the instance observed from `since` on and before `until`.
    pub fn observed(mut self, since: Option<Timestamp>, until: Option<Timestamp>) -> Self {
        (self.since, self.until) = (since, until);
        self
    }

    /// Only trails with a delivery that counts as held.
    pub fn held(mut self) -> Self {
        self.only_held = true;
        self
    }

    /// Only trails with this concern.
    pub fn concerning(mut self, concern: Concern) -> Self {
        self.concern = Some(concern);
        self
    }

    /// Only trails with this status, if one is given.
    pub fn status(mut self, status: impl Into<Option<BranchStatus>>) -> Self {
        self.status = status.into();
        self
    }

    /// Has [`Instance::trails`] give a very large trail as [several parts](TrailParts) in turn, which bounds its
    /// memory. With [`Query::held`] or [`Query::concerning`], it gives only the parts that have such a delivery.
    pub fn in_parts(mut self) -> Self {
        self.in_parts = true;
        self
    }

    /// Has [`Instance::list`] end a page, however short, once it has read this many records.
    pub fn scan_limit(mut self, records: usize) -> Self {
        self.effort = Some(records);
        self
    }

    /// Within each log, the latest first.
    pub fn newest_first(mut self) -> Self {
        self.newest_first = true;
        self
    }

    /// As [`Query::newest_first`], but [`Instance::list`] goes by each trail's latest record and not its first. That
    /// reads far less of a busy log. A trail that grows meanwhile moves to the front, so later pages miss it.
    /// With an end to the time, what is sought must be in a record from before the end of that hour.
    pub fn latest_first(mut self) -> Self {
        self.by_latest = true;
        self.newest_first()
    }

    /// No more than this many from each log.
    pub fn at_most_per_log(mut self, limit: usize) -> Self {
        self.limit = Some(limit);
        self
    }

    pub(crate) fn is_in_time(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time < until)
    }

    /// The index only narrows the search; the records decide.
    fn is_met_by(&self, loaded: &Loaded, trust: &Trust) -> bool {
        loaded.marks.iter().any(|mark| self.is_in_time(mark.observed))
            && loaded.matches.iter().all(Option::is_some)
            && self.status.is_none_or(|status| loaded.trail.status(trust) == status)
    }

    /// A concern is a matter of single deliveries, so it is asked of each part.
    fn is_raised_in(&self, history: &History, trust: &Trust) -> bool {
        self.concern.is_none_or(|concern| !concern.deliveries(history, trust).is_empty())
    }
}

/// The trails that meet a [`Query`], read a page at a time.
pub struct Trails {
    instance: Instance,
    query: Query,
    /// The logs that are left; listed at the first reading.
    books: Option<VecDeque<Arc<Book>>>,
    current: Option<Scan>,
    /// The very large trail that is being given, and the last part that was.
    parts: Option<(TrailParts, usize)>,
    /// The peers, as of the last loading.
    peers: Vec<PeerStatus>,
}

struct Scan {
    book: Arc<Book>,
    /// Records whose trails may meet the query.
    candidates: RoaringTreemap,
    /// Trails that are known to, without a look at a record.
    listed: Vec<TrailId>,
    seen: HashSet<TrailId>,
    /// Trails that were found and are yet to be loaded.
    found: Vec<TrailId>,
    ready: VecDeque<Loaded>,
    /// The trust that was in force when those were loaded.
    trust: Arc<Trust>,
    page: usize,
    /// How many more trails may be given, and the last one that was.
    left: usize,
    given: Option<TrailId>,
}

impl Instance {
    /// One trail, as it is on disk. It is whole, however large; [`Instance::trail_parts`] bounds the memory.
    pub async fn trail(&self, id: &TrailId) -> Result<Option<History>, Error> {
        let _reading = self.reading(Some(&id.tenant)).await?;
        let loaded = self.shared().home(&id.tenant).load(std::slice::from_ref(id), u64::MAX).await?.pop();
        let peers = self.peers().await?;
        Ok(loaded.and_then(|loaded| loaded.into_history(&self.trust(), &peers)))
    }

    /// The trails, in any tenant, whose root's hash starts with these hex digits.
    pub async fn trails_starting_with(&self, digits: &str) -> Result<Vec<TrailId>, Error> {
        let digits = digits.to_ascii_lowercase();
        let whole_bytes = digits.get(..digits.len() & !1).and_then(|even| const_hex::decode(even).ok());
        let Some(bytes) = whole_bytes.filter(|bytes| bytes.len() <= 32) else { return Ok(Vec::new()) };
        let _reading = self.reading(None).await?;
        let mut found = BTreeSet::new();
        for book in self.shared().books() {
            book.log
                .each_list(&[index::TRAIL, &bytes].concat(), |key, _| found.extend(book.keys().trail_in(key)))
                .await?;
        }
        Ok(found.into_iter().filter(|id| id.root.to_string().starts_with(&digits)).collect())
    }

    /// The trails that meet `query`.
    pub fn trails(&self, query: Query) -> Trails {
        Trails { instance: self.clone(), query, books: None, current: None, parts: None, peers: Vec::new() }
    }
}

impl Trails {
    /// The next trail, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<History>, Error> {
        let _reading = self.instance.shared().maintenance.clone().read_owned().await;
        loop {
            let history = if let Some((parts, last)) = &mut self.parts {
                let Some(number) = parts.next_after(*last, self.query.only_held) else {
                    self.parts = None;
                    continue;
                };
                let history = parts.read_unguarded(number).await?;
                *last = number;
                Some(history)
            } else {
                let Some((trust, loaded)) = self.next_loaded().await? else { return Ok(None) };
                if loaded.is_whole() {
                    loaded.into_history(&trust, &self.peers)
                } else {
                    let parts = |scan: &Scan| TrailParts::new(&self.instance, &scan.book, loaded, &trust, &self.peers);
                    self.parts = self.current.as_ref().map(parts).map(|parts| (parts, 0));
                    None
                }
            };
            if let (Some(history), Some(scan)) = (history, &mut self.current)
                && self.query.is_raised_in(&history, &scan.trust)
            {
                if scan.given.replace(history.view.id.clone()).as_ref() != Some(&history.view.id) {
                    scan.left -= 1;
                }
                return Ok(Some(history));
            }
        }
    }

    /// Passes over the remaining parts of the trail that was given last.
    pub fn skip_parts(&mut self) {
        self.parts = None;
    }

    /// The next trail, whatever the query's concern and limit, with the trust to show it under.
    /// The caller keeps maintenance out.
    pub(crate) async fn next_loaded(&mut self) -> Result<Option<(Arc<Trust>, Loaded)>, Error> {
        loop {
            let Some(scan) = self.current.as_mut().filter(|scan| !scan.is_over()) else {
                self.current = None;
                let Some(book) = self.next_book().await? else { return Ok(None) };
                self.current = Some(Scan::start(book, &self.query, self.instance.trust()).await?);
                continue;
            };
            if let Some(loaded) = scan.ready.pop_front() {
                return Ok(Some((scan.trust.clone(), loaded)));
            }
            if scan.found.is_empty() {
                scan.found = scan.next_ids(&self.query).await?;
                scan.found.retain(|id| self.query.tenant.as_ref().is_none_or(|tenant| id.tenant == *tenant));
            }
            scan.trust = self.instance.trust();
            self.peers = self.instance.peers().await?;
            let purpose = if self.query.in_parts { Purpose::Showing } else { Purpose::Whole };
            let loaded = scan.book.load_some(&scan.found, u64::MAX, purpose, &self.query.terms).await?;
            scan.found.drain(..loaded.len());
            scan.ready.extend(loaded.into_iter().filter(|loaded| self.query.is_met_by(loaded, &scan.trust)));
        }
    }

    async fn next_book(&mut self) -> Result<Option<Arc<Book>>, Error> {
        if self.books.is_none() {
            let (shared, tenant) = (self.instance.shared(), self.query.tenant.as_ref());
            shared.refresh(tenant).await?;
            self.books = Some(tenant.map_or_else(|| shared.books(), |tenant| vec![shared.home(tenant)]).into());
        }
        Ok(self.books.as_mut().and_then(VecDeque::pop_front))
    }
}

/// The records that the index lists under any of these values.
async fn records_with(book: &Book, field: Field, values: &[String]) -> Result<RoaringTreemap, Error> {
    let mut records = RoaringTreemap::new();
    for value in values {
        records |= RoaringTreemap::from_iter(book.log.search(field.term(value)).await?);
    }
    Ok(records)
}

impl Scan {
    async fn start(book: Arc<Book>, query: &Query, trust: Arc<Trust>) -> Result<Self, Error> {
        let (mut candidates, mut listed) = (RoaringTreemap::new(), BTreeSet::new());
        let mut rarest: Option<RoaringTreemap> = None;
        for (field, values) in &query.terms {
            let found = records_with(&book, *field, values).await?;
            rarest = rarest.filter(|rarest| rarest.len() <= found.len()).or(Some(found));
        }
        if query.only_held {
            book.each_held(|held| listed.extend([held.trail])).await?;
        } else if let Some(concern) = query.concern {
            candidates = concern.candidates(&book, &trust).await?;
        } else if let Some(rarest) = rarest {
            candidates = rarest;
        } else {
            candidates.insert_range(book.span(query.since, query.until).await?);
        }
        Ok(Self {
            book,
            candidates,
            listed: Vec::from_iter(listed),
            seen: HashSet::default(),
            found: Vec::new(),
            ready: VecDeque::new(),
            trust,
            given: None,
            page: FIRST_PAGE,
            left: query.limit.unwrap_or(usize::MAX),
        })
    }

    fn is_over(&self) -> bool {
        self.left == 0
            || (self.ready.is_empty() && self.found.is_empty() && self.candidates.is_empty() && self.listed.is_empty())
    }

    async fn next_ids(&mut self, query: &Query) -> Result<Vec<TrailId>, Error> {
        let page = self.page;
        self.page = LAST_PAGE.min(page * 4);
        if !self.listed.is_empty() {
            return Ok(self.listed.split_off(self.listed.len().saturating_sub(page / 8)));
        }
        // With terms there is about one candidate to a trail, and without them one to a record.
        let page = if query.terms.is_empty() { page } else { page.min(LAST_PAGE / 8) };
        let mut indexes: Vec<_> = if query.newest_first {
            self.candidates.iter().rev().take(page).collect()
        } else {
            self.candidates.iter().take(page).collect()
        };
        indexes.sort_unstable();
        if let (Some(first), Some(last)) = (indexes.first(), indexes.last()) {
            self.candidates.remove_range(*first..=*last);
        }
        let mut ids = self.book.trails_at(&indexes).await?;
        if query.newest_first {
            ids.reverse();
        }
        ids.retain(|id| self.seen.insert(id.clone()));
        Ok(ids)
    }
}
