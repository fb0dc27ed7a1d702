//! Writing evidence bundles.

use std::collections::BTreeSet;
use std::io::Write;

use foldhash::HashMap;
use hopseal_core::{AgentId, Tenant, TrailId};
use hopseal_evidence::exchange::Piece;
use hopseal_evidence::{Body, BundleHeader, BundleWriter, Record, Scope};
use roaring::RoaringTreemap;

use crate::blocking::off_runtime;
use crate::engine::Engine;
use crate::engine::snapshot::LogHead;
use crate::error::Error;
use crate::logs::index;
use crate::logs::load::SWEEP;
use crate::logs::record_log::PAGE;
use crate::logs::walk::Walk;
use crate::peers::cosign;
use crate::read::query::Query;
use crate::read::trails::TrailReader;

/// What the auditor will check a bundle against.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// Checkpoints that the auditor saved. The bundle is made so that they can be compared.
    pub saved: Vec<String>,
    /// Peers that must have cosigned. The bundle then speaks as of the latest checkpoint that all of them have.
    pub witnesses: Vec<String>,
}

/// The records that go into a bundle.
#[derive(Default)]
struct Selection {
    wanted: RoaringTreemap,
    last: RoaringTreemap,
    /// Where gaps are split, so that the auditor can compare saved checkpoints.
    saved_sizes: BTreeSet<u64>,
    /// `None` for everyone that the log has recorded.
    authors: Option<BTreeSet<AgentId>>,
}

/// See `Instance::export_with`.
pub(crate) async fn export_with<W: Write + Send + 'static>(
    engine: &Engine,
    tenant: &Tenant,
    scope: Scope,
    options: ExportOptions,
    out: W,
) -> Result<(W, u64), Error> {
    let trails = match scope {
        Scope::Tenant | Scope::Period { .. } => None,
        Scope::Trail(root) => Some(vec![TrailId { tenant: tenant.clone(), root }]),
        _ => return Err(Error::Invalid("an archive is written by retention".to_owned())),
    };
    export_trails(engine, tenant.clone(), scope, trails, options, out).await
}

pub(crate) async fn export_trails<W: Write + Send + 'static>(
    engine: &Engine,
    tenant: Tenant,
    scope: Scope,
    mut trails: Option<Vec<TrailId>>,
    options: ExportOptions,
    out: W,
) -> Result<(W, u64), Error> {
    let guard = engine.shared().maintenance.clone().read_owned().await;
    let snapshot = engine.snapshot(Some(&tenant)).await?;
    let engine = engine.clone();
    off_runtime(async move {
        let _guard = guard;
        let (head, as_of) = cosign::cosigned_head(&engine, &snapshot, &tenant, &options.witnesses).await?;
        let head = &head;
        if let Scope::Period { since, until } = scope {
            let mut found =
                TrailReader::new(&engine, Query::default().tenant(tenant.clone()).observed(since, until).in_parts());
            let ids = trails.insert(Vec::new());
            while let Some(loaded) = found.next_loaded().await? {
                ids.push(loaded.trail.id().clone());
            }
        }
        let mut selection = match &trails {
            Some(ids) => select_trails(head, ids).await?,
            None => select_all(head).await?,
        };
        if let Scope::Trail(root) = &scope
            && selection.wanted.is_empty()
        {
            return Err(Error::NoSuchTrail(TrailId { tenant, root: *root }));
        }
        for saved in &options.saved {
            selection.saved_sizes.insert(snapshot.extending_tenant(&tenant, saved).await?.size);
        }
        let trust = head.log.trust_at(head.size).await?;
        let mut agents: Vec<_> = trust.agents().into_iter().cloned().collect();
        agents.retain(|agent| selection.authors.as_ref().is_none_or(|authors| authors.contains(agent.id())));

        let checkpoint = head.checkpoint.clone();
        let endorsements = snapshot.identity.endorsements();
        let header = BundleHeader { tenant, scope, as_of, checkpoint, endorsements };
        let mut bundle = BundleWriter::new(out, header, agents)?;
        let records = write(head, &selection, &mut bundle).await?;
        snapshot.check_undisturbed(engine.shared()).await?;
        Ok((bundle.finish(&snapshot.identity.notes)?, records))
    })
    .await
}

async fn select_all(head: &LogHead) -> Result<Selection, Error> {
    let mut selection = Selection { last: head.log.last_records(head.size).await?, ..Selection::default() };
    selection.wanted.insert_range(0..head.size);
    Ok(selection)
}

async fn select_trails(LogHead { log, size, .. }: &LogHead, ids: &[TrailId]) -> Result<Selection, Error> {
    let mut selection = Selection::default();
    let mut authors = BTreeSet::new();
    for ids in ids.chunks(2 * SWEEP) {
        let mut steps: HashMap<TrailId, Vec<u64>> = HashMap::default();
        let note = |index, record: Record| {
            authors.extend(record.delivery().map(|delivery| delivery.hop().author().clone()));
            match record.body {
                Body::Step { trail, .. } => steps.entry(trail).or_default().push(index),
                // Steps before a removal are gone, or about to go.
                Body::Removal { trail, .. } => {
                    steps.remove(&trail);
                    selection.wanted.insert(index);
                }
                _ => {}
            }
        };
        log.each_record_of(ids, *size, note).await?;
        for indexes in steps.into_values() {
            selection.last.extend(indexes.last());
            selection.wanted.extend(indexes);
        }
    }
    let trust_records = log.raw.lists(&authors.iter().map(index::agent_key).collect::<Vec<_>>()).await?;
    selection.wanted.extend(trust_records.into_iter().flatten().filter(|index| index < size));
    Ok(Selection { authors: Some(authors), ..selection })
}

async fn write(head: &LogHead, selection: &Selection, bundle: &mut BundleWriter<impl Write>) -> Result<u64, Error> {
    let mut walk = Walk::new(&head.log, &selection.saved_sizes);
    let mut wanted = selection.wanted.iter();
    let mut indexes = Vec::new();
    let mut index = 0;
    let mut written = 0;
    while index < head.size {
        indexes.retain(|left| *left >= index);
        indexes.extend(wanted.by_ref().take(PAGE as usize - indexes.len()));
        let mut leaves = Vec::new();
        for piece in if indexes.is_empty() { walk.skip_to(head.size).await? } else { walk.take_page(&indexes).await? } {
            match piece {
                Piece::Leaf(leaf) => {
                    leaves.push((index, leaf, selection.last.contains(index)));
                    index += 1;
                    written += 1;
                }
                Piece::Gap { end, hashes } => {
                    bundle.records(&std::mem::take(&mut leaves))?;
                    bundle.gap(end, hashes)?;
                    index = end;
                }
            }
        }
        bundle.records(&leaves)?;
    }
    Ok(written)
}
