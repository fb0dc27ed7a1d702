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
    /// Where gaps are split, so that the auditor can compare saved checkpoints.
    saved_sizes: BTreeSet<u64>,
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
        self.export_extending(tenant, scope, &[], out).await
    }

    /// As [`Instance::export`], for an auditor who will hold the bundle against these saved checkpoints.
    pub async fn export_extending<W: Write + Send + 'static>(
        &self,
        tenant: &Tenant,
        scope: Scope,
        saved: &[String],
        out: W,
    ) -> Result<(W, u64), Error> {
        let trails = match scope {
            Scope::Tenant | Scope::Period { .. } => None,
            Scope::Trail(root) => Some(vec![TrailId { tenant: tenant.clone(), root }]),
            _ => return Err(Error::Request("an archive is written by retention".to_owned())),
        };
        self.export_trails(tenant.clone(), scope, trails, saved.to_vec(), out).await
    }

    pub(crate) async fn export_trails<W: Write + Send + 'static>(
        &self,
        tenant: Tenant,
        scope: Scope,
        mut trails: Option<Vec<TrailId>>,
        saved: Vec<String>,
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
            let mut selection = match &trails {
                Some(ids) => select_trails(head, ids).await?,
                None => select_all(head).await?,
            };
            if let (Scope::Trail(root), true) = (&scope, selection.wanted.is_empty()) {
                return Err(Error::NoSuchTrail(TrailId { tenant, root: *root }));
            }
            for saved in &saved {
                selection.saved_sizes.insert(snapshot.extending_tenant(&tenant, saved).await?.size);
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

/// Writes the wanted records, or their hashes where retention removed them, and gaps for the rest.
async fn write(head: &Head, selection: &Selection, bundle: &mut BundleWriter<impl Write>) -> Result<u64, Error> {
    let (log, mut wanted) = (&head.book.log, selection.wanted.iter());
    let (mut next, mut written) = (0, 0);
    while next < head.size {
        let indexes: Vec<_> = wanted.by_ref().take(PAGE as usize).collect();
        let unpack = |packed: &Packed| packed.unpack(|index| indexes.binary_search(&index).is_ok());
        let blocks = log.blocks_with(&indexes).await?.par_iter().map(unpack).collect::<Result<Vec<_>, _>>()?;
        let mut stored = blocks.into_iter().flatten().peekable();

        let mut gaps = Vec::new();
        for index in indexes.iter().copied().chain(indexes.is_empty().then_some(head.size)) {
            for end in selection.saved_sizes.range(next..index).copied().chain([index]) {
                gaps.extend(Some(std::mem::replace(&mut next, end)..end).filter(|gap| !gap.is_empty()));
            }
            next = index + 1;
        }
        let mut gaps = gaps.iter().zip(log.covers(&gaps).await?);
        loop {
            let gap = gaps.next();
            let mut leaves = Vec::new();
            while let Some((index, stored)) =
                stored.next_if(|(index, _)| gap.as_ref().is_none_or(|(gap, _)| *index < gap.start))
            {
                match stored {
                    Stored::Leaf(leaf) => {
                        leaves.push((index, leaf, selection.last.contains(index)));
                        written += 1;
                    }
                    // One by one, so that a checkpoint of any size can still be compared.
                    Stored::Removed(hash) => {
                        bundle.records(&std::mem::take(&mut leaves))?;
                        bundle.gap(index + 1, vec![hash])?;
                    }
                }
            }
            bundle.records(&leaves)?;
            let Some((gap, hashes)) = gap else { break };
            bundle.gap(gap.end, hashes)?;
        }
    }
    Ok(written)
}
