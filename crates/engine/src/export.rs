//! Writing evidence bundles.

use std::collections::BTreeSet;
use std::io::Write;

use hopseal_core::{AgentId, Tenant, TrailId};
use hopseal_evidence::{BundleHeader, BundleWriter, Scope};
use hopseal_log::{Packed, Stored};
use rayon::prelude::*;
use roaring::RoaringTreemap;

use crate::book::PAGE;
use crate::instance::off_runtime;
use crate::shared::Head;
use crate::writer::SWEEP;
use crate::{Error, Instance, Query, index};

/// The records that go into a bundle.
#[derive(Default)]
struct Selection {
    wanted: RoaringTreemap,
    last: RoaringTreemap,
    /// `None` for everyone that the log has recorded.
    authors: Option<BTreeSet<AgentId>>,
}

impl Instance {
    /// Streams a bundle of a tenant's log, or of whole trails from it, to `out`. Returns `out`, flushed, and how many
    /// records it got. The bundle names no other tenant, and holds only hashes of what is outside its scope.
    pub async fn export<W: Write + Send + 'static>(
        &self,
        tenant: &Tenant,
        scope: Scope,
        out: W,
    ) -> Result<(W, u64), Error> {
        let trails = match scope {
            Scope::Tenant | Scope::Period { .. } => None,
            Scope::Trail(root) => Some(vec![TrailId { tenant: tenant.clone(), root }]),
            _ => return Err(Error::Request("an archive is written by retention".to_owned())),
        };
        self.export_trails(tenant.clone(), scope, trails, out).await
    }

    pub(crate) async fn export_trails<W: Write + Send + 'static>(
        &self,
        tenant: Tenant,
        scope: Scope,
        mut trails: Option<Vec<TrailId>>,
        out: W,
    ) -> Result<(W, u64), Error> {
        let reading = self.shared().maintenance.clone().read_owned().await;
        let (snapshot, instance) = (self.snapshot().await?, self.clone());
        off_runtime(async move {
            let _reading = reading;
            let head = snapshot.head(Some(&tenant))?;
            if let Scope::Period { since, until } = scope {
                let (mut found, ids) = (
                    instance.trails(Query::default().tenant(tenant.clone()).observed(since, until)),
                    trails.insert(Vec::new()),
                );
                while let Some(history) = found.next_unguarded().await? {
                    ids.push(history.view.id);
                }
            }
            let selection = match &trails {
                Some(ids) => select_trails(head, ids).await?,
                None => select_all(head).await?,
            };
            if let (Scope::Trail(root), true) = (&scope, selection.wanted.is_empty()) {
                return Err(Error::NoSuchTrail(TrailId { tenant, root: *root }));
            }
            let trust = head.book.trust_at(head.size).await?;
            let mut agents: Vec<_> = trust.agents().into_iter().cloned().collect();
            agents.retain(|agent| selection.authors.as_ref().is_none_or(|authors| authors.contains(agent.id())));

            let (checkpoint, endorsements) = (head.checkpoint.clone(), snapshot.identity.endorsements());
            let header = BundleHeader { tenant, scope, as_of: snapshot.taken, checkpoint, endorsements };
            let mut bundle = BundleWriter::new(out, header, agents)?;
            let records = write(head, &selection, &mut bundle).await?;
            Ok((bundle.finish(&snapshot.identity.notes)?, records))
        })
        .await
    }
}

async fn select_all(head: &Head) -> Result<Selection, Error> {
    let mut selection = Selection { last: head.book.last_records(head.size).await?, ..Selection::default() };
    selection.wanted.insert_range(0..head.size);
    Ok(selection)
}

async fn select_trails(Head { book, size, .. }: &Head, ids: &[TrailId]) -> Result<Selection, Error> {
    let (mut selection, mut authors) = (Selection::default(), BTreeSet::new());
    for ids in ids.chunks(2 * SWEEP) {
        for loaded in book.load(ids, *size).await? {
            selection.wanted.extend(loaded.records.iter().chain(&loaded.removals).map(|(index, _)| *index));
            selection.last.extend(loaded.records.last().map(|(index, _)| *index));
            authors.extend(
                loaded.records.iter().filter_map(|(_, record)| Some(record.delivery()?.hop().author().clone())),
            );
        }
    }
    let trust_records = book.log.lists(&authors.iter().map(index::agent_key).collect::<Vec<_>>()).await?;
    selection.wanted.extend(trust_records.into_iter().flatten().filter(|index| index < size));
    Ok(Selection { authors: Some(authors), ..selection })
}

/// Writes the wanted records that still exist, and a gap wherever there is none.
async fn write(
    Head { book, size, .. }: &Head,
    selection: &Selection,
    bundle: &mut BundleWriter<impl Write>,
) -> Result<u64, Error> {
    let (mut wanted, mut next, mut written) = (selection.wanted.iter().peekable(), 0, 0);
    while wanted.peek().is_some() {
        let indexes: Vec<_> = wanted.by_ref().take(PAGE as usize).collect();
        let unpack = |packed: &Packed| packed.unpack(|index| indexes.binary_search(&index).is_ok());
        let blocks = book.log.blocks_with(&indexes).await?.par_iter().map(unpack).collect::<Result<Vec<_>, _>>()?;
        let leaves = blocks.into_iter().flatten().filter_map(|(index, stored)| match stored {
            Stored::Leaf(leaf) => Some((index, leaf, selection.last.contains(index))),
            Stored::Removed(_) => None,
        });
        let leaves: Vec<_> = leaves.collect();
        let runs: Vec<_> = leaves.chunk_by(|a, b| a.0 + 1 == b.0).collect();
        let gaps: Vec<_> =
            runs.iter().map(|run| std::mem::replace(&mut next, run[0].0 + run.len() as u64)..run[0].0).collect();
        for (run, (gap, hashes)) in runs.into_iter().zip(gaps.iter().zip(book.log.covers(&gaps).await?)) {
            if !gap.is_empty() {
                bundle.gap(gap.end, hashes)?;
            }
            bundle.records(run)?;
        }
        written += leaves.len() as u64;
    }
    if next < *size {
        bundle.gap(*size, book.log.covers(std::slice::from_ref(&(next..*size))).await?.concat())?;
    }
    Ok(written)
}
