//! Finding and reading trails.

use hopseal_core::{Tenant, TrailId};

use super::Instance;
use crate::error::Error;
use crate::logs::history::History;
use crate::read::backlog::{self, Backlog};
use crate::read::follow::Follow;
use crate::read::listing::{self, Cursor, TrailPage};
use crate::read::parts::{self, RecordPage, TrailParts};
use crate::read::query::Query;
use crate::read::trails::{self, Trails};

impl Instance {
    /// The trails that meet `query`.
    pub fn trails(&self, query: Query) -> Trails {
        Trails::new(&self.engine, query)
    }

    /// Up to `limit` of a tenant's trails that meet `query` and `keep`, after a cursor from the same query.
    ///
    /// The work of one call is bounded: see [`Query::scan_limit`].
    pub async fn list(
        &self,
        tenant: &Tenant,
        query: &Query,
        after: Option<Cursor>,
        limit: usize,
        keep: impl Fn(&History) -> bool,
    ) -> Result<TrailPage, Error> {
        listing::list(&self.engine, tenant, query, after, limit, keep).await
    }

    /// Follows a tenant's log from the record at `from`, or from now on. The tenant needn't have a log yet.
    pub fn follow(&self, tenant: &Tenant, from: Option<u64>) -> Follow {
        Follow::new(&self.engine, tenant, from)
    }

    /// One trail, to be read part by part. Unlike [`Instance::trail`], this suits a trail of any size.
    pub async fn trail_parts(&self, id: &TrailId) -> Result<Option<TrailParts>, Error> {
        parts::trail_parts(&self.engine, id).await
    }

    /// Up to `limit` of a trail's records from the number `from` on, and fewer if they are large.
    /// It reads only those and the trail's last. A trail that retention removed has none.
    pub async fn trail_records(&self, id: &TrailId, from: u64, limit: usize) -> Result<Option<RecordPage>, Error> {
        parts::trail_records(&self.engine, id, from, limit).await
    }

    /// How full a tenant's quarantine list is. It reads the index alone.
    pub async fn backlog(&self, tenant: &Tenant) -> Result<Backlog, Error> {
        backlog::backlog(&self.engine, tenant).await
    }

    /// One trail, as it is on disk. It is whole, however large; [`Instance::trail_parts`] bounds the memory.
    pub async fn trail(&self, id: &TrailId) -> Result<Option<History>, Error> {
        trails::trail(&self.engine, id).await
    }

    /// The trails, in any tenant, whose root's hash starts with these hex digits.
    pub async fn trails_starting_with(&self, digits: &str) -> Result<Vec<TrailId>, Error> {
        trails::trails_starting_with(&self.engine, digits).await
    }
}
