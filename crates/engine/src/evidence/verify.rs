//! Checking an instance's own logs, with the auditor that also checks bundles.

use std::collections::BTreeSet;
use std::sync::Arc;

use hopseal_core::{Hash, Tenant, Trust};
use hopseal_evidence::audit::{Auditor, Content, Item, Subject};
use hopseal_evidence::merkle::{Frontier, Subtree};
use hopseal_evidence::{Body, Checkpoint, Finding, Record, Report, VerifierKey};
use hopseal_log::{Packed, STORED_HEIGHT, Stored};
use rayon::prelude::*;
use roaring::RoaringTreemap;

use crate::blocking::off_runtime;
use crate::engine::Engine;
use crate::engine::snapshot::{LogHead, Snapshot};
use crate::error::Error;
use crate::logs::record_log::{PAGE, PAGE_BYTES};
use crate::peers::cosign;

/// What to check an instance's logs against, beside their own checkpoints.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// Checks only these tenants' logs, and not the instance's own.
    pub only: Option<BTreeSet<Tenant>>,
    /// Signed checkpoints, saved earlier, that the logs must extend. Only they expose a log that was cut back.
    pub saved: Vec<String>,
    /// The auditor's own trust file, for a separate report on provenance.
    pub own_trust: Option<Trust>,
    /// Witnesses that must each have cosigned the whole of every tenant's log.
    pub witnesses: Vec<VerifierKey>,
    /// Told how many records are done, and how many there are.
    pub progress: Option<Arc<dyn Fn(u64, u64) + Send + Sync>>,
}

/// See `Instance::verify`.
pub(crate) async fn verify(engine: &Engine, options: VerifyOptions) -> Result<Report, Error> {
    let guard = engine.shared().maintenance.clone().read_owned().await;
    let mut snapshot = engine.snapshot(None).await?;
    if let Some(only) = &options.only {
        snapshot.heads.retain(|head| head.log.tenant.as_ref().is_some_and(|tenant| only.contains(tenant)));
    }
    let shared = engine.shared().clone();
    let unwitnessed = cosign::unwitnessed(engine, &snapshot, &options.witnesses).await?;
    off_runtime(async move {
        let _guard = guard;
        let mut report =
            Verifier { snapshot: &snapshot, options: &options, done: 0, opened: BTreeSet::new() }.run().await?;
        for (tenant, problem) in unwitnessed {
            report.add(Finding::new(name_of(Some(&tenant)), problem));
        }
        if !report.findings.is_empty() {
            snapshot.check_undisturbed(&shared).await?;
        }
        Ok(report)
    })
    .await
}

struct Verifier<'a> {
    snapshot: &'a Snapshot,
    options: &'a VerifyOptions,
    done: u64,
    /// The tenants that were given a log.
    opened: BTreeSet<Tenant>,
}

impl Verifier<'_> {
    async fn run(mut self) -> Result<Report, Error> {
        let mut report = Report::default();
        let mut saved = Vec::new();
        for signed in &self.options.saved {
            match self.snapshot.locate(signed) {
                Ok((_, checkpoint)) => saved.push(checkpoint),
                Err(problem) => report.add(Finding::new("a saved checkpoint", problem)),
            }
        }
        for head in &self.snapshot.heads {
            let name = name_of(head.log.tenant.as_ref());
            report.merge(match self.verify_log(head, &name, &saved).await {
                Err(error) if error.is_damage() => Finding::new(name, error).into(),
                other => other?,
            });
        }
        for tenant in self.opened.iter().filter(|tenant| self.snapshot.head(Some(tenant)).is_err()) {
            report.add(Finding::new(name_of(Some(tenant)), "it is gone, though the instance's own log records it"));
        }
        Ok(report)
    }

    async fn verify_log(&mut self, head: &LogHead, name: &str, saved: &[Checkpoint]) -> Result<Report, Error> {
        let LogHead { log, size, checkpoint } = head;
        let checkpoint =
            Checkpoint::open(checkpoint, &self.snapshot.identity.all_keys()).map_err(|error| log.damaged(error))?;
        let mut auditor = Auditor::new(Subject {
            place: format!("{name}, record"),
            tenant: log.tenant.clone(),
            saved: saved.iter().filter(|saved| saved.origin == checkpoint.origin).cloned().collect(),
            checkpoint,
            trust: (*self.snapshot.trust).clone(),
            own_trust: self.options.own_trust.clone(),
            is_whole: true,
        });
        let last = log.last_records(*size).await?;
        let mut frontier = Frontier::default();
        let mut wrong_node = None;
        while frontier.size() < *size {
            let range = frontier.size()..(*size).min(frontier.size() + 2 * PAGE);
            let read = async {
                let (blocks, _) = log.raw.page(&Vec::from_iter(range.clone()), PAGE_BYTES).await?;
                let unpack = |packed: &Packed| {
                    Ok(packed
                        .unpack(|index| range.contains(&index))?
                        .into_iter()
                        .map(|entry| item(entry, &last))
                        .collect())
                };
                blocks.par_iter().map(unpack).collect::<Result<Vec<Vec<_>>, Error>>()
            };
            let (hashes, items): (Vec<_>, Vec<_>) = match read.await {
                Err(error) if error.is_damage() => return Ok(auditor.abandon(Finding::new(name, error))),
                other => other?.into_iter().flatten().unzip(),
            };
            let mut subtrees = Vec::new();
            let mut computed = Vec::new();
            for hash in hashes {
                frontier.push(hash, |subtree, hash| {
                    if subtree.height >= STORED_HEIGHT {
                        subtrees.push(subtree);
                        computed.push(hash);
                    }
                });
            }
            let stored = log.raw.subtree_hashes(&subtrees).await?;
            if wrong_node.is_none()
                && let Some(at) = stored.iter().zip(&computed).position(|(stored, computed)| stored != computed)
            {
                wrong_node = Some(subtrees[at]);
            }

            self.opened.extend(items.iter().filter_map(|item| match &item.record()?.body {
                Body::LogOpened(tenant) => Some(tenant.clone()),
                _ => None,
            }));
            self.done += items.len() as u64;
            auditor.feed(items);
            if let Some(progress) = &self.options.progress {
                progress(self.done, self.snapshot.heads.iter().map(|head| head.size).sum());
            }
        }
        let mut report = auditor.finish(name);
        if let Some(leaves) = wrong_node.map(Subtree::leaves) {
            report.add(Finding::new(
                format!("{name}, records {} to {}", leaves.start, leaves.end - 1),
                "they don't hash to their stored tree node",
            ));
        }
        Ok(report)
    }
}

fn item((index, stored): (u64, Stored), last: &RoaringTreemap) -> (Hash, Item) {
    let leaf = stored.hash();
    let content = match stored {
        Stored::Removed(_) => Content::Gap { end: index + 1, hashes: vec![leaf] },
        Stored::Leaf(bytes) => Content::Record {
            leaf,
            record: Record::from_leaf(&bytes).map_err(|error| error.to_string()),
            last: last.contains(index),
        },
    };
    (leaf, Item { at: index, content })
}

fn name_of(tenant: Option<&Tenant>) -> String {
    tenant.map_or_else(|| "the instance's log".to_owned(), |tenant| format!("tenant {tenant}'s log"))
}
