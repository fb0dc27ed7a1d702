//! What each operation does. A new one needs its types in `hopseal-api`, an [`Execute`] here, and a place in
//! [`each_operation`]. That gives it a route, an OpenAPI description and a client call.

mod cards;
mod coverage;
mod evidence;
mod export;
mod findings;
mod folder;
mod instance;
mod peers;
mod quarantine;
mod report;
mod retention;
mod search;
mod tasks;
mod tokens;
mod trails;
mod trust;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use hopseal_api::{Access, Error, Operation, Role};
use hopseal_core::{Tenant, Tenants};
use hopseal_engine::{History, Instance, Query};

pub(crate) use self::findings::Reviewers;
pub use self::folder::{copy_folder, destination};
pub use self::report::report_on_bundle;
use crate::{Caller, Service};

/// The most records that a caller can have one page of a listing read.
const MAX_SCAN_LIMIT: usize = 131_072;

/// An operation that a [`Service`] can run.
pub trait Execute: Operation {
    /// Does the work. The caller's role, and the tenant that the operation names, have been checked.
    ///
    /// An operation that names no tenant must itself keep to the caller's.
    fn execute(self, call: Call) -> impl Future<Output = Result<Self::Answer, Error>> + Send;
}

/// What an operation runs with. Only [`Service::call`] makes one, so no operation runs unchecked.
#[derive(Clone)]
pub struct Call {
    pub(crate) service: Service,
    pub(crate) instance: Instance,
    pub(crate) caller: Caller,
}

/// Something to be done for each operation, such as adding its route.
pub trait Visitor {
    /// Does it for `O`.
    fn visit<O: Execute>(&mut self);
}

/// Visits every operation.
pub fn each_operation(visitor: &mut impl Visitor) {
    macro_rules! visit {
        ($($module:ident: $($operation:ident)*;)*) => {
            $($(visitor.visit::<hopseal_api::$module::$operation>();)*)*
        };
    }
    visit! {
        trails: ListTrails GetTrail ReadTrails ListRecords DrawTrail RenderTrail WriteReport;
        search: SearchTrails;
        quarantine: ListQuarantine CountHeld ListHeldTrails FindHeld Discard;
        tasks: GetTask CompareTask Search ListFindings ImportCapture MatchBody Forget GetCoverage;
        findings: CountFindings;
        cards: FindCardCheck;
        evidence: GetCheckpoint ProveInclusion ProveTrail ProveConsistency Export Verify ListChanges;
        retention: GetRetention SetRetention PlaceHold ReleaseHold ListExpired ArchiveTrails RemoveExpired;
        trust: GetTrust SetTrust RevokeKey ReinstateKey FindExposure;
        peers: ListPeers ListTenantPeers MakePeerCard AddPeer SyncPeers ResetPeer RemovePeer;
        tokens: WhoAmI ListTokens CreateToken RevokeToken;
        instance: GetInstance GetKey ListKeys RotateKey ListTenants ListAudit ListMembers Reindex CopyFolder EnrolFolder;
    }
}

impl Call {
    pub(crate) fn new(service: &Service, caller: &Caller) -> Self {
        Self { service: service.clone(), instance: service.instance().clone(), caller: caller.clone() }
    }

    /// What to ask the instance for: the tenant that is named, or else each of the caller's. `None` is all tenants.
    fn scopes(&self, named: Option<Tenant>) -> Vec<Option<Tenant>> {
        match (named, &*self.caller.grant.tenants) {
            (Some(tenant), _) => vec![Some(tenant)],
            (None, Tenants::All) => vec![None],
            (None, Tenants::Only(tenants)) => tenants.iter().cloned().map(Some).collect(),
        }
    }

    /// The tenant that is named, or else the caller's, if they have a log.
    async fn tenants_with_logs(&self, named: Option<&Tenant>) -> Result<Vec<Tenant>, Error> {
        if let Some(tenant) = named {
            return Ok(Vec::from_iter(self.instance.checkpoint(named).is_ok().then(|| tenant.clone())));
        }
        self.instance.refresh(None).await?;
        Ok(self.instance.tenants().into_iter().filter(|tenant| self.caller.sees(tenant)).collect())
    }

    /// The trails that meet `query` in the tenant that is named, or else in the caller's. A very large one comes in parts.
    fn trails(&self, named: Option<Tenant>, query: Query) -> impl Stream<Item = Result<History, Error>> + Send + use<> {
        let instance = self.instance.clone();
        let trails_in = move |scope| instance.trails(query.clone().tenant(scope).in_parts());
        stream::iter(self.scopes(named)).flat_map(trails_in).err_into()
    }

    /// Fails unless the caller may read the log of `tenant`, or with `None` the instance's own, which tells of every tenant.
    async fn require_log(&self, tenant: Option<&Tenant>) -> Result<(), Error> {
        if tenant.is_none() {
            self.caller.require(Access::Instance(Role::Read))?;
            self.instance.refresh(None).await?;
        }
        Ok(())
    }
}

/// Runs work that blocks, and would hold up the caller's runtime.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)
}

/// A query that keeps to a request's `scan_limit`.
fn bounded_query(scan_limit: Option<usize>) -> Query {
    Query::default().scan_limit(scan_limit.unwrap_or(MAX_SCAN_LIMIT).min(MAX_SCAN_LIMIT))
}

/// A cursor that is a number, as the position of the first item after it.
fn position_after(after: Option<&str>) -> Result<u64, Error> {
    let Some(after) = after else { return Ok(0) };
    let last: u64 = after.parse().map_err(|_| not_a_cursor())?;
    Ok(last.saturating_add(1))
}

fn not_a_cursor() -> Error {
    Error::invalid("`after` isn't a cursor; pass on the `next` of the page before")
}
