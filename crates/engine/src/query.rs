//! Finding trails.

mod page;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashSet;
use hopseal_core::{Tenant, Timestamp, TrailId, Trust};
use roaring::RoaringTreemap;

pub use self::page::{Cursor, TrailPage};
use crate::book::Book;
use crate::{Concern, Error, Field, History, Instance, index};

/// Pages start small, for a caller that wants the first few, and grow so that trails share their blocks' reading.
const FIRST_PAGE: usize = 64;
const LAST_PAGE: usize = 16_384;

/// Which trails to list. The default is all of them, log by log, oldest first.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Query {
    tenant: Option<Tenant>,
    terms: Vec<(Field, String)>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    only_held: bool,
    concern: Option<Concern>,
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
    pub fn with(mut self, field: Field, value: &str) -> Self {
        self.terms.push((field, value.to_owned()));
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

    /// Has [`Instance::list`] end a page, however short, once it has read this many records.
    pub fn reading_about(mut self, records: usize) -> Self {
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
    fn is_met_by(&self, history: &History, trust: &Trust) -> bool {
        let hops = || history.records.iter().filter_map(|(_, record)| Some(record.delivery()?.hop()));
        history.records.iter().any(|(_, record)| self.is_in_time(record.observed))
            && self.terms.iter().all(|(field, value)| hops().any(|hop| field.matches(hop, value)))
            && self.concern.is_none_or(|concern| !concern.deliveries(history, trust).is_empty())
    }
}

/// The trails that meet a [`Query`], read a page at a time.
pub struct Trails {
    instance: Instance,
    query: Query,
    /// The logs that are left; listed at the first reading.
    books: Option<VecDeque<Arc<Book>>>,
    current: Option<Scan>,
    ready: VecDeque<History>,
}

struct Scan {
    book: Arc<Book>,
    /// Records whose trails may meet the query.
    candidates: RoaringTreemap,
    /// Trails that are known to, without a look at a record.
    listed: Vec<TrailId>,
    seen: HashSet<TrailId>,
    page: usize,
    left: usize,
}

impl Instance {
    /// One trail, as it is on disk.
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
        Trails { instance: self.clone(), query, books: None, current: None, ready: VecDeque::new() }
    }
}

impl Trails {
    /// The next trail, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<History>, Error> {
        if self.ready.is_empty() {
            let _reading = self.instance.shared().maintenance.clone().read_owned().await;
            return self.next_unguarded().await;
        }
        Ok(self.ready.pop_front())
    }

    /// For a caller that already keeps maintenance out.
    pub(crate) async fn next_unguarded(&mut self) -> Result<Option<History>, Error> {
        while self.ready.is_empty() {
            let mut scan = match self.current.take() {
                Some(scan) => scan,
                None => match self.next_book().await? {
                    Some(book) => Scan::start(book, &self.query, &self.instance.trust()).await?,
                    None => return Ok(None),
                },
            };
            let mut ids = scan.next_ids(&self.query).await?;
            let shared = self.instance.shared();
            ids.retain(|id| self.query.tenant.as_ref().is_none_or(|tenant| id.tenant == *tenant));
            let (trust, peers) = (shared.trust(), self.instance.peers().await?);
            let histories = scan
                .book
                .load(&ids, u64::MAX)
                .await?
                .into_iter()
                .filter_map(|loaded| loaded.into_history(&trust, &peers));
            self.ready.extend(histories.filter(|history| self.query.is_met_by(history, &trust)).take(scan.left));
            scan.left -= self.ready.len();
            self.current = (scan.left > 0 && !(scan.candidates.is_empty() && scan.listed.is_empty())).then_some(scan);
        }
        Ok(self.ready.pop_front())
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

impl Scan {
    async fn start(book: Arc<Book>, query: &Query, trust: &Trust) -> Result<Self, Error> {
        let (mut candidates, mut listed) = (RoaringTreemap::new(), BTreeSet::new());
        let mut rarest: Option<Vec<u64>> = None;
        for (field, value) in &query.terms {
            let found = book.log.search(field.term(value)).await?;
            rarest = rarest.filter(|rarest| rarest.len() <= found.len()).or(Some(found));
        }
        if query.only_held {
            book.each_held(|held| listed.extend([held.trail])).await?;
        } else if let Some(concern) = query.concern {
            candidates = concern.candidates(&book, trust).await?;
        } else if let Some(rarest) = rarest {
            candidates.extend(rarest);
        } else {
            candidates.insert_range(book.span(query.since, query.until).await?);
        }
        Ok(Self {
            book,
            candidates,
            listed: Vec::from_iter(listed),
            seen: HashSet::default(),
            page: FIRST_PAGE,
            left: query.limit.unwrap_or(usize::MAX),
        })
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
        let mut records = self.book.records(&indexes).await?;
        if query.newest_first {
            records.reverse();
        }
        let ids = records.iter().filter_map(|(_, record)| record.trail());
        Ok(ids.filter(|id| self.seen.insert((*id).clone())).cloned().collect())
    }
}
