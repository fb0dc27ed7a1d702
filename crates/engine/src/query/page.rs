//! Listing trails across calls. A trail's place in a listing never changes, so none is skipped or repeated.

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;

use foldhash::HashSet;
use hopseal_core::{Hash, Tenant, TrailId, Trust};
use roaring::RoaringTreemap;

use super::Query;
use crate::book::Book;
use crate::{Error, History, Instance};

/// The most records that are looked at in one step. Steps start at a page's size, and double.
const STEP: usize = 512;
/// After how many records a page is given up as short, unless the query says otherwise.
const EFFORT: usize = 131_072;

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
    /// The trails.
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
        let mut waiting = Vec::new();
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
            let loaded = book.load(&ids, u64::MAX).await?;
            let cost = step.max(loaded.iter().map(|one| one.records.len()).sum());
            left = left.saturating_sub(cost);
            // No larger than what is left would pay for, at this step's rate.
            step = (left.saturating_mul(step) / cost).clamp(1, STEP.min(2 * step));
            let histories = loaded.into_iter().filter_map(|one| one.into_history(&trust, &peers));
            let wanted = histories.filter(|history| query.is_met_by(history, &trust) && keep(history));
            let placed = wanted.filter_map(|history| Some((query.place_of(&history, marked.as_ref())?, history)));
            waiting.extend(placed.filter(|(place, _)| after.is_none_or(|after| query.order(after, *place).is_lt())));
            waiting.sort_by(|(a, _), (b, _)| query.order(*a, *b));
            let due = waiting.partition_point(|(place, _)| query.order(*place, reached).is_le());
            for (place, history) in waiting.drain(..due) {
                if page.trails.len() >= limit.max(1) {
                    return Ok(page);
                }
                page.trails.push(history);
                page.next = Some(place);
            }
            page.next = Some(reached);
        }
        Ok(TrailPage { next: page.next.filter(|_| !rest.is_empty()), ..page })
    }
}

impl Query {
    /// Held trails go by id. Others go by their first record that the index lists for this query.
    fn place_of(&self, history: &History, marked: Option<&RoaringTreemap>) -> Option<Cursor> {
        if self.only_held {
            return Some(Cursor(Place::Trail(history.view.id.root)));
        }
        let mut listed = history.records.iter().filter(|(index, record)| match (marked, self.terms.first()) {
            (Some(marked), _) => marked.contains(*index),
            (None, Some((field, value))) => {
                record.delivery().is_some_and(|delivery| field.matches(delivery.hop(), value))
            }
            (None, None) => self.is_in_time(record.observed),
        });
        let place = if self.by_latest { listed.next_back() } else { listed.next() };
        place.map(|(index, _)| Cursor(Place::Record(*index)))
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
            (None, Some((field, value))) => records.extend(book.log.search(field.term(value)).await?),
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
            _ => return Err(Error::Request("the cursor is from another listing; start again without it".to_owned())),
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
                let found = book.records(&indexes).await?;
                let ids = found.iter().filter_map(|(_, record)| record.trail().cloned()).collect();
                Ok(Some((ids, Cursor(Place::Record(reached)))))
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
        place.map(Self).ok_or_else(|| Error::Request("that isn't a cursor; pass on the `next` of a page".to_owned()))
    }
}
