//! Retention: how long a tenant keeps its trails, which are under a hold, and which have expired.

use std::io::Write;
use std::time::Duration;

use hopseal_api::retention::{Expired, ExpiredTrail, Retention};
use hopseal_core::{Event, Hash, Submitter, Tenant, Timestamp, TrailId};
use hopseal_evidence::Scope;

use crate::engine::Engine;
use crate::error::Error;
use crate::evidence::export::{self, ExportOptions};
use crate::logs::retention::{HOLD, POLICY, RELEASE, early_copies, retention_policy};
use crate::read::parts;
use crate::read::query::Query;
use crate::read::trails::TrailReader;
use crate::text::remark;
use crate::write::WriteScope;

/// See `Instance::retention`.
pub(crate) async fn get(engine: &Engine, tenant: &Tenant) -> Result<Retention, Error> {
    let _guard = engine.read_guard(Some(tenant)).await?;
    retention_policy(tenant, &*engine.shared().tenant_log(tenant)?).await
}

/// See `Instance::set_retention`.
pub(crate) async fn set(
    engine: &Engine,
    submitter: &Submitter,
    tenant: &Tenant,
    keep: Option<Duration>,
) -> Result<(), Error> {
    get(engine, tenant).await?;
    let seconds = keep.map(|keep| i64::from(u32::try_from(keep.as_secs()).unwrap_or(u32::MAX)));
    let mut note = Event::new(POLICY);
    if let Some(seconds) = seconds {
        note = note.with("keep_seconds", seconds);
    }
    engine.note(submitter, tenant, note).await
}

/// See `Instance::hold`.
pub(crate) async fn place_hold(
    engine: &Engine,
    submitter: &Submitter,
    tenant: &Tenant,
    name: &str,
    trail: Option<Hash>,
) -> Result<(), Error> {
    get(engine, tenant).await?;
    let mut note = Event::new(HOLD).with("name", remark(name)?);
    if let Some(root) = trail {
        // A hold on a mistyped id would protect nothing.
        let id = TrailId { tenant: tenant.clone(), root };
        parts::trail_records(engine, &id, 0, 1)
            .await?
            .filter(|page| !page.records.is_empty())
            .ok_or(Error::NoSuchTrail(id))?;
        note = note.with("trail", root.to_string());
    }
    engine.note(submitter, tenant, note).await
}

/// See `Instance::release`.
pub(crate) async fn release_hold(
    engine: &Engine,
    submitter: &Submitter,
    tenant: &Tenant,
    name: &str,
) -> Result<(), Error> {
    if !get(engine, tenant).await?.holds.iter().any(|hold| hold.name == name) {
        return Err(Error::NotFound(format!(
            "tenant {tenant} has no hold named {name:?}; list the holds to see their names"
        )));
    }
    engine.note(submitter, tenant, Event::new(RELEASE).with("name", name)).await
}

/// See `Instance::expired`. A trail with a record from the index `unsent` on is spared.
pub(crate) async fn find_expired(engine: &Engine, tenant: &Tenant, unsent: u64) -> Result<Expired, Error> {
    let retention = get(engine, tenant).await?;
    let now = engine.shared().now();
    let mut expired = Expired { tenant: tenant.clone(), trails: Vec::new(), held: 0 };
    let Some(keep) = retention.keep() else { return Ok(expired) };
    let until = Timestamp::from_millis((now.millis() + 1).saturating_sub(keep.as_millis() as u64));

    let mut old =
        TrailReader::new(engine, Query::default().tenant(tenant.clone()).observed(None, Some(until)).in_parts());
    loop {
        let _guard = engine.shared().maintenance.read().await;
        let Some(loaded) = old.next_loaded().await? else { break };
        let last_observed = loaded.steps.iter().map(|step| step.observed).max().unwrap_or(now);
        let is_unsent = loaded.steps.iter().any(|step| step.index >= unsent);
        let trail = loaded.trail.id().clone();
        let status = loaded.trail.status(&engine.shared().trust());
        let records = loaded.steps.len() as u64;
        match (retention.has_expired(last_observed, now), is_unsent || retention.has_hold_on(&trail)) {
            (true, false) => expired.trails.push(ExpiredTrail { trail, status, records, last_observed }),
            (true, true) => expired.held += 1,
            (false, _) => {}
        }
    }
    Ok(expired)
}

/// See `Instance::archive`.
pub(crate) async fn archive<W: Write + Send + 'static>(
    engine: &Engine,
    tenant: &Tenant,
    roots: impl IntoIterator<Item = Hash>,
    out: W,
) -> Result<W, Error> {
    let mut seen = foldhash::HashSet::default();
    let roots = roots.into_iter().filter(|root| seen.insert(*root));
    let trails = roots.map(|root| TrailId { tenant: tenant.clone(), root }).collect();
    Ok(export::export_trails(engine, tenant.clone(), Scope::Archive, Some(trails), ExportOptions::default(), out)
        .await?
        .0)
}

/// See `Instance::remove`.
pub(crate) async fn remove(
    engine: &Engine,
    submitter: &Submitter,
    expired: Expired,
) -> Result<Vec<ExpiredTrail>, Error> {
    get(engine, &expired.tenant).await?;
    engine.shared().storage.repack.check_right().await?;
    let by = submitter.clone();
    let tenant = expired.tenant.clone();
    let home = WriteScope::HomeOf(tenant.clone());
    let removed = engine.write_exclusively(home, move |writer| Box::pin(writer.remove(by, expired))).await?;

    let by = submitter.clone();
    let shared = engine.shared();
    shared.refresh_log(None).await?;
    if !early_copies(&shared.own_log(), &*shared.tenant_log(&tenant)?, &tenant).await?.is_empty()
        || shared.own_log().is_half_removed().await?
    {
        engine
            .write_exclusively(WriteScope::Own, move |writer| Box::pin(writer.remove_early_copies(by, tenant)))
            .await?;
        engine.wait_until_trust_settles().await?;
    }
    Ok(removed)
}
