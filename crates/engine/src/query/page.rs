//! Listing trails across calls. A trail's place in a listing never changes, so none is skipped or repeated.

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use foldhash::HashSet;
use hopseal_core::{Hash, Tenant, TrailId, Trust};
use hopseal_federation::Parts;
use roaring::RoaringTreemap;

use super::Query;
use crate::book::Book;
use crate::history::{Loaded, Purpose};
use crate::{Error, History, Instance, PeerStatus, TrailParts};

/// The most records that are looked at in one step. Steps start at a page's size, and double.
const STEP: usize = 512;
/// After how many records a page is given up as short, unless the query says otherwise.
const EFFORT: usize = 131_072;
/// A page ends once its trails take about this much memory. As much again may wait for its turn.
const PAGE_BYTES: usize = Parts::BYTES;

/// Where a listing goes on. It is shown and parsed as opaque text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor(Place);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Record(u64),
    Trail(Hash),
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

impl Instance {
    /// Up to `limit` of a tenant's trails that meet `query` and `keep`, after a cursor from the same query.
    ///
    /// The work of one call is bounded. The query's first term is the one that is looked up, so give the rarest first.
    pub async fn list(
        &self,
        tenant: &Tenant,
        query: &Query,
        after: Option<Cursor>,
        limit: usize,
        keep: impl Fn(&History) -> bool,
    ) -> Result<TrailPage, Error> {
        let _reading = self.reading(Some(tenant)).await?;
        let peers = self.peers().await?;
        let (book, trust) = (self.shared().home(tenant), self.trust());
        let mut rest = Rest::of(&book, query, &trust).await?;
        let marked = match &rest {
            Rest::Records(records) if query.by_latest || query.concern.is_some() => Some(records.clone()),
            _ => None,
        };
        rest.skip_to(query, after)?;
        let (mut step, mut left) = (limit.saturating_add(1).min(STEP), query.effort.unwrap_or(EFFORT).max(1));
        let (mut page, mut seen) = (TrailPage::default(), HashSet::default());
        // A trail that is loaded at a later record than its place waits for its turn.
        let mut waiting: Vec<Waiting> = Vec::new();
        let mut page_bytes = 0;
        let lister = Lister { instance: self, book: &book, query, trust: &trust, peers: &peers };
        while left > 0 {
            let Some((mut ids, reached)) = rest.take(&book, query, step).await? else {
                return Ok(TrailPage { next: None, ..page });
            };
            ids.retain(|id| id.tenant == *tenant && seen.insert(id.clone()));
            if let (true, Some(marked), Some(Cursor(Place::Record(end)))) = (query.by_latest, &marked, after) {
                // The index alone tells which were on an earlier page.
                let lists = book.log.lists(&Vec::from_iter(ids.iter().map(|id| book.keys().trail(id)))).await?;
                let mut is_new = lists.iter().map(|list| list.iter().all(|at| *at < end || !marked.contains(*at)));
                ids.retain(|_| is_new.next() == Some(true));
            }
            let mut waiting_bytes: usize = waiting.iter().map(|one| one.bytes).sum();
            let mut records = 0;
            let mut done = 0;
            while done < ids.len() {
                for loaded in lister.load(&ids[done..]).await? {
                    done += 1;
                    records += loaded.marks.len();
                    let place = query.place_of(&loaded, marked.as_ref());
                    let Some(place) =
                        place.filter(|place| after.is_none_or(|after| query.order(after, *place).is_lt()))
                    else {
                        continue;
                    };
                    let id = loaded.trail.id().clone();
                    let bytes = loaded.trail.weight().min(Parts::BYTES);
                    if waiting_bytes >= PAGE_BYTES {
                        waiting.push(Waiting { place, id, bytes, history: None });
                    } else if let Some(history) = lister.choose(loaded, &keep).await? {
                        waiting_bytes += bytes;
                        waiting.push(Waiting { place, id, bytes, history: Some(history) });
                    }
                }
            }
            let cost = step.max(records);
            left = left.saturating_sub(cost);
            // No larger than what is left would pay for, at this step's rate.
            step = (left.saturating_mul(step) / cost).clamp(1, STEP.min(2 * step));
            waiting.sort_by(|a, b| query.order(a.place, b.place));
            let due = waiting.partition_point(|one| query.order(one.place, reached).is_le());
            for Waiting { place, id, bytes, mut history } in waiting.drain(..due) {
                if page.trails.len() >= limit.max(1) || page_bytes >= PAGE_BYTES {
                    return Ok(page);
                }
                if history.is_none()
                    && let Some(loaded) = lister.load(&[id]).await?.pop()
                {
                    history = lister.choose(loaded, &keep).await?;
                }
                page_bytes += history.as_ref().map_or(0, |_| bytes);
                page.trails.extend(history);
                page.next = Some(place);
            }
            page.next = Some(reached);
        }
        Ok(TrailPage { next: page.next.filter(|_| !rest.is_empty()), ..page })
    }
}

/// A trail that is listed once the listing reaches its place.
struct Waiting {
    place: Cursor,
    id: TrailId,
    bytes: usize,
    /// `None` if there was no room for it, and it is to be loaded again.
    history: Option<History>,
}

struct Lister<'a> {
    instance: &'a Instance,
    book: &'a Arc<Book>,
    query: &'a Query,
    trust: &'a Trust,
    peers: &'a [PeerStatus],
}

impl Lister<'_> {
    async fn load(&self, ids: &[TrailId]) -> Result<Vec<Loaded>, Error> {
        self.book.load_some(ids, u64::MAX, Purpose::Showing, &self.query.terms).await
    }

    /// The trail, or its first part, that meets the query and `keep`.
    async fn choose(&self, loaded: Loaded, keep: impl Fn(&History) -> bool) -> Result<Option<History>, Error> {
        if !self.query.is_met_by(&loaded, self.trust) {
            return Ok(None);
        }
        if loaded.is_whole() {
            let history = loaded.into_history(self.trust, self.peers);
            return Ok(history.filter(|history| self.query.is_raised_in(history, self.trust) && keep(history)));
        }
        let parts = TrailParts::new(self.instance, self.book, loaded, self.trust, self.peers);
        let mut last = 0;
        while let Some(number) = parts.next_after(last, self.query.only_held) {
            let history = parts.read_unguarded(number).await?;
            if self.query.is_raised_in(&history, self.trust) && keep(&history) {
                return Ok(Some(history));
            }
            last = number;
        }
        Ok(None)
    }
}

impl Query {
    /// Held trails go by id. Others go by their first record that the index lists for this query.
    fn place_of(&self, loaded: &Loaded, marked: Option<&RoaringTreemap>) -> Option<Cursor> {
        if self.only_held {
            return Some(Cursor(Place::Trail(loaded.trail.id().root)));
        }
        let index = if let (None, Some(matches)) = (marked, loaded.matches.first()) {
            let [first, last] = (*matches)?;
            if self.by_latest { last } else { first }
        } else {
            let mut listed = loaded.marks.iter().filter(|mark| match marked {
                Some(marked) => marked.contains(mark.index),
                None => self.is_in_time(mark.observed),
            });
            if self.by_latest { listed.next_back() } else { listed.next() }?.index
        };
        Some(Cursor(Place::Record(index)))
    }

    fn order(&self, Cursor(a): Cursor, Cursor(b): Cursor) -> std::cmp::Ordering {
        match (a, b) {
            (Place::Record(a), Place::Record(b)) if self.newest_first => b.cmp(&a),
            (Place::Record(a), Place::Record(b)) => a.cmp(&b),
            (Place::Trail(a), Place::Trail(b)) => a.cmp(&b),
            _ => std::cmp::Ordering::Equal,
        }
    }
}

/// What a listing has yet to look at.
enum Rest {
    Records(RoaringTreemap),
    Held(VecDeque<TrailId>),
}

impl Rest {
    async fn of(book: &Book, query: &Query, trust: &Trust) -> Result<Self, Error> {
        if query.only_held {
            let mut ids = Vec::new();
            book.each_held(|held| ids.push(held.trail)).await?;
            ids.sort_by(|a, b| (a.root, &a.tenant).cmp(&(b.root, &b.tenant)));
            ids.dedup();
            return Ok(Self::Held(ids.into()));
        }
        let mut records = RoaringTreemap::new();
        match (query.concern, query.terms.first()) {
            (Some(concern), _) => records = concern.candidates(book, trust).await?,
            (None, Some((field, values))) => records = super::records_with(book, *field, values).await?,
            (None, None) => _ = records.insert_range(book.span(query.since, query.until).await?),
        }
        if query.by_latest && query.until.is_some() {
            records.remove_range(book.span(None, query.until).await?.end..);
        }
        Ok(Self::Records(records))
    }

    fn skip_to(&mut self, query: &Query, after: Option<Cursor>) -> Result<(), Error> {
        match (self, after.map(|Cursor(place)| place)) {
            (_, None) => {}
            (Self::Held(ids), Some(Place::Trail(root))) => ids.retain(|id| id.root > root),
            (Self::Records(records), Some(Place::Record(index))) if query.newest_first => {
                _ = records.remove_range(index..)
            }
            (Self::Records(records), Some(Place::Record(index))) => _ = records.remove_range(..=index),
            _ => return Err(Error::Invalid("the cursor is from another listing; start again without it".to_owned())),
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Held(ids) => ids.is_empty(),
            Self::Records(records) => records.is_empty(),
        }
    }

    /// The next trails to look at, and the place up to which they cover the listing.
    async fn take(&mut self, book: &Book, query: &Query, step: usize) -> Result<Option<(Vec<TrailId>, Cursor)>, Error> {
        match self {
            Self::Held(ids) => {
                let ids: Vec<_> = ids.drain(..step.min(STEP / 4).min(ids.len())).collect();
                Ok(ids.last().map(|id| Cursor(Place::Trail(id.root))).map(|reached| (ids, reached)))
            }
            Self::Records(records) => {
                let mut indexes: Vec<_> = if query.newest_first {
                    records.iter().rev().take(step).collect()
                } else {
                    records.iter().take(step).collect()
                };
                let Some(&reached) = indexes.last() else { return Ok(None) };
                indexes.sort_unstable();
                records.remove_range(indexes[0]..=indexes[indexes.len() - 1]);
                Ok(Some((book.trails_at(&indexes).await?, Cursor(Place::Record(reached)))))
            }
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Place::Record(index) => index.fmt(f),
            Place::Trail(root) => root.fmt(f),
        }
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let place = text.parse().map(Place::Trail).ok().or_else(|| text.parse().map(Place::Record).ok());
        place.map(Self).ok_or_else(|| Error::Invalid("that isn't a cursor; pass on the `next` of a page".to_owned()))
    }
}
