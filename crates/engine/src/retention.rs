//! Retention: how long a tenant keeps its trails, which are under a hold, and which have expired.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use hopseal_api::retention::{Expired, ExpiredTrail, Hold, Retention};
use hopseal_core::{Event, Hash, Submitter, Tenant, Timestamp, TrailId, Value};
use hopseal_evidence::{Body, Record, Scope};

use crate::book::Book;
use crate::instance::remark;
use crate::{Error, ExportOptions, Instance, Query, index};

const POLICY: &str = "retention";
const HOLD: &str = "hold";
const RELEASE: &str = "release";

/// The policy that a tenant's notes leave in force.
pub(crate) async fn policy(tenant: &Tenant, book: &Book) -> Result<Retention, Error> {
    let mut keep_seconds = None;
    let mut holds = BTreeMap::new();
    for (_, Record { observed, body, .. }) in book.listed(index::NOTES).await? {
        let Body::Note(note) = body else { continue };
        let name = note.text("name").unwrap_or_default().to_owned();
        let trail = note.text("trail").and_then(|root| root.parse().ok());
        match (note.kind(), note.get("keep_seconds")) {
            (POLICY, Some(Value::Integer(seconds))) => keep_seconds = Some(seconds.unsigned_abs()),
            (POLICY, _) => keep_seconds = None,
            (HOLD, _) => drop(holds.entry((name, trail)).or_insert(observed)),
            (RELEASE, _) => holds.retain(|(held, _), _| *held != name),
            _ => {}
        }
    }
    let holds = holds.into_iter().map(|((name, trail), since)| Hold { name, trail, since }).collect();
    Ok(Retention { tenant: tenant.clone(), keep_seconds, holds })
}

impl Instance {
    /// A tenant's policy and holds.
    pub async fn retention(&self, tenant: &Tenant) -> Result<Retention, Error> {
        let _reading = self.reading(Some(tenant)).await?;
        policy(tenant, &*self.shared().book(tenant)?).await
    }

    /// Sets how long a tenant's trails are kept after their last record. Only [`Instance::remove`] acts on it.
    pub async fn set_retention(
        &self,
        submitter: &Submitter,
        tenant: &Tenant,
        keep: Option<Duration>,
    ) -> Result<(), Error> {
        self.retention(tenant).await?;
        let seconds = keep.map(|keep| i64::from(u32::try_from(keep.as_secs()).unwrap_or(u32::MAX)));
        self.note(
            submitter,
            tenant,
            seconds.into_iter().fold(Event::new(POLICY), |note, seconds| note.with("keep_seconds", seconds)),
        )
        .await
    }

    /// Places a legal hold on one trail, or with `None` on the whole tenant. One name may cover several trails.
    pub async fn hold(
        &self,
        submitter: &Submitter,
        tenant: &Tenant,
        name: &str,
        trail: Option<Hash>,
    ) -> Result<(), Error> {
        self.retention(tenant).await?;
        let mut note = Event::new(HOLD).with("name", remark(name)?);
        if let Some(root) = trail {
            // A hold on a mistyped id would protect nothing.
            let id = TrailId { tenant: tenant.clone(), root };
            self.trail_records(&id, 0, 1)
                .await?
                .filter(|page| !page.records.is_empty())
                .ok_or(Error::NoSuchTrail(id))?;
            note = note.with("trail", root.to_string());
        }
        self.note(submitter, tenant, note).await
    }

    /// Releases every hold of this name.
    pub async fn release(&self, submitter: &Submitter, tenant: &Tenant, name: &str) -> Result<(), Error> {
        if !self.retention(tenant).await?.holds.iter().any(|hold| hold.name == name) {
            return Err(Error::NotFound(format!(
                "tenant {tenant} has no hold named {name:?}; list the holds to see their names"
            )));
        }
        self.note(submitter, tenant, Event::new(RELEASE).with("name", name)).await
    }

    /// The dry run: which trails the tenant's policy would remove now.
    pub async fn expired(&self, tenant: &Tenant) -> Result<Expired, Error> {
        let (retention, now) = (self.retention(tenant).await?, self.now());
        let mut expired = Expired { tenant: tenant.clone(), trails: Vec::new(), held: 0 };
        let Some(keep) = retention.keep() else { return Ok(expired) };
        let until = Timestamp::from_millis((now.millis() + 1).saturating_sub(keep.as_millis() as u64));
        let unsent = self.export_position().await?.map_or(u64::MAX, |position| position.first_unsent(tenant));
        let mut old = self.trails(Query::default().tenant(tenant.clone()).observed(None, Some(until)).in_parts());
        loop {
            let _reading = self.shared().maintenance.read().await;
            let Some((trust, loaded)) = old.next_loaded().await? else { break };
            let last_observed = loaded.marks.iter().map(|mark| mark.observed).max().unwrap_or(now);
            let is_unsent = loaded.marks.iter().any(|mark| mark.index >= unsent);
            let trail = loaded.trail.id().clone();
            let status = loaded.trail.status(&trust);
            let records = loaded.marks.len() as u64;
            match (retention.has_expired(last_observed, now), is_unsent || retention.has_hold_on(&trail)) {
                (true, false) => expired.trails.push(ExpiredTrail { trail, status, records, last_observed }),
                (true, true) => expired.held += 1,
                (false, _) => {}
            }
        }
        Ok(expired)
    }

    /// Streams a bundle of these trails to `out`. Put it on disk before calling [`Instance::remove`].
    pub async fn archive<W: Write + Send + 'static>(
        &self,
        tenant: &Tenant,
        roots: impl IntoIterator<Item = Hash>,
        out: W,
    ) -> Result<W, Error> {
        let mut seen = foldhash::HashSet::default();
        let roots = roots.into_iter().filter(|root| seen.insert(*root));
        let trails = roots.map(|root| TrailId { tenant: tenant.clone(), root }).collect();
        Ok(self.export_trails(tenant.clone(), Scope::Archive, Some(trails), ExportOptions::default(), out).await?.0)
    }
}
