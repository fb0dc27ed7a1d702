//! Having peers cosign our checkpoints, and showing their cosignatures.

use std::collections::BTreeMap;

use hopseal_api::peers::{Peer, Pulled};
use hopseal_core::{Tenant, Timestamp};
use hopseal_evidence::witness::{AddCheckpoint, Answer, cosigned_at};
use hopseal_evidence::{Checkpoint, VerifierKey, merkle};
use serde::{Deserialize, Serialize};

use super::{PeerLink, peer_error, registry};
use crate::engine::Engine;
use crate::engine::snapshot::{LogHead, Snapshot};
use crate::error::Error;
use crate::logs::index;
use crate::shared::state_cell::StateCell;

/// How many cosigned checkpoints of a log are kept beside each witness's latest, so that several share one.
const RECENT: usize = 8;

/// A checkpoint of ours, taken when nothing was half done.
#[derive(Clone, Serialize, Deserialize)]
struct Cosigned {
    size: u64,
    taken: Timestamp,
    checkpoint: String,
    /// Signature lines, by the name of the witness's key.
    lines: BTreeMap<String, String>,
}

/// See `Instance::cosigned_checkpoint`.
pub(crate) async fn cosigned_checkpoint(engine: &Engine, tenant: &Tenant) -> Result<String, Error> {
    engine.shared().refresh(Some(tenant)).await?;
    let signed = engine.shared().checkpoint(Some(tenant))?;
    let all = stored_cosignatures(engine, tenant).await?.value.unwrap_or_default();
    Ok(all.iter().find(|cosigned| cosigned.checkpoint == signed).map_or(signed, Cosigned::note))
}

/// The head that a bundle speaks of, and as of when: the latest, or the latest that these peers have cosigned.
pub(crate) async fn cosigned_head(
    engine: &Engine,
    snapshot: &Snapshot,
    tenant: &Tenant,
    witnesses: &[String],
) -> Result<(LogHead, Timestamp), Error> {
    let LogHead { log, size, checkpoint } = snapshot.head(Some(tenant))?;
    let all = stored_cosignatures(engine, tenant).await?.value.unwrap_or_default();
    // An unknown name gets this too, since a tenant's reader may not learn the names of the instance's peers.
    let not_cosigned = || {
        Error::Conflict(format!(
            "no checkpoint of tenant {tenant} is cosigned by {}; check the names, and exchange with the peers first",
            witnesses.join(" and ")
        ))
    };
    let mut names = Vec::new();
    for name in witnesses {
        match registry::entry_named(engine, name).await {
            Err(Error::NotFound(_)) => return Err(not_cosigned()),
            entry => names.push(entry?.1.peer.key.name().to_owned()),
        }
    }
    let has_all = |cosigned: &&Cosigned| names.iter().all(|name| cosigned.lines.contains_key(name));
    let current = all.iter().filter(has_all).find(|cosigned| cosigned.checkpoint == *checkpoint);
    if current.is_some() || names.is_empty() {
        let checkpoint = current.map_or_else(|| checkpoint.clone(), Cosigned::note);
        return Ok((LogHead { log: log.clone(), size: *size, checkpoint }, snapshot.taken));
    }
    // From before a removal, a bundle would lack the tombstones for what is gone.
    let removed = log.raw.lists(&[index::REMOVALS.to_vec()]).await?.concat().pop();
    let older = all
        .iter()
        .filter(has_all)
        .rfind(|cosigned| Some(cosigned.size) > removed && cosigned.size <= *size)
        .ok_or_else(not_cosigned)?;
    Ok((LogHead { log: log.clone(), size: older.size, checkpoint: older.note() }, older.taken))
}

/// For each tenant's log that one of these witnesses doesn't vouch for in full, what is wrong.
pub(crate) async fn unwitnessed(
    engine: &Engine,
    snapshot: &Snapshot,
    witnesses: &[VerifierKey],
) -> Result<Vec<(Tenant, String)>, Error> {
    let mut problems = Vec::new();
    for witness in witnesses {
        for (tenant, size) in snapshot.heads.iter().filter_map(|head| Some((head.log.tenant.as_ref()?, head.size))) {
            let all = stored_cosignatures(engine, tenant).await?.value.unwrap_or_default();
            let latest = all.iter().map(Cosigned::note).rfind(|note| cosigned_at(note, witness).is_some());
            let problem = match latest {
                None => "has cosigned none of it".to_owned(),
                Some(note) => match snapshot.extending_tenant(tenant, &note).await {
                    Ok(cosigned) if cosigned.size == size => continue,
                    Ok(cosigned) => format!("has cosigned only {} of its {size} records", cosigned.size),
                    Err(Error::ForeignCheckpoint(cause)) => format!("cosigned another history: {cause}"),
                    Err(error) => return Err(error),
                },
            };
            problems.push((tenant.clone(), format!("witness {} {problem}", witness.name())));
        }
    }
    Ok(problems)
}

pub(crate) async fn collect_cosignatures(
    engine: &Engine,
    peer: &Peer,
    link: &dyn PeerLink,
    pulled: &mut Pulled,
) -> Result<(), Error> {
    let snapshot = engine.snapshot(None).await?;
    let mut results = Vec::new();
    for head in &snapshot.heads {
        let Some(tenant) = head.log.tenant.as_ref().filter(|tenant| peer.audience.tenants.contains(tenant)) else {
            continue;
        };
        let all = stored_cosignatures(engine, tenant).await?.value.unwrap_or_default();
        let last = all.iter().rfind(|cosigned| cosigned.lines.contains_key(peer.key.name()));
        if last.is_some_and(|last| last.checkpoint == head.checkpoint && cosigned_at(&last.note(), &peer.key).is_some())
        {
            continue;
        }
        // Another witness's newer checkpoint comes first, so that on a busy log they still have one in common.
        let old_size = last.map_or(0, |last| last.size);
        let shared = all.last().filter(|newest| old_size < newest.size && newest.size < head.size).cloned();
        let shared = shared.filter(|newest| Checkpoint::open(&newest.checkpoint, &[engine.shared().key()]).is_ok());
        let own = Cosigned {
            size: head.size,
            taken: snapshot.taken,
            checkpoint: head.checkpoint.clone(),
            lines: BTreeMap::new(),
        };
        let ask = async {
            let mut old_size = old_size;
            for cosigned in shared.into_iter().chain([own]) {
                let Some(line) = ask(peer, link, head, &cosigned, &mut old_size).await? else { continue };
                keep_cosignature(engine, tenant, cosigned, peer, line).await?;
                pulled.cosigned += 1;
            }
            Ok(())
        };
        results.push(ask.await);
    }
    results.into_iter().collect()
}

async fn keep_cosignature(
    engine: &Engine,
    tenant: &Tenant,
    cosigned: Cosigned,
    peer: &Peer,
    line: String,
) -> Result<(), Error> {
    loop {
        let mut cell = stored_cosignatures(engine, tenant).await?;
        let mut all = cell.value.take().unwrap_or_default();
        let at = all.iter().position(|other| other.checkpoint == cosigned.checkpoint).unwrap_or(all.len());
        if at == all.len() {
            all.push(cosigned.clone());
        }
        all[at].lines.insert(peer.key.name().to_owned(), line.clone());
        all.sort_by_key(|cosigned| cosigned.size);

        let is_kept = |at: usize| {
            let is_latest_of = |name| !all[at + 1..].iter().any(|later: &Cosigned| later.lines.contains_key(name));
            at + RECENT >= all.len() || all[at].lines.keys().any(is_latest_of)
        };
        if cell.swap(Some((0..all.len()).filter(|at| is_kept(*at)).map(|at| all[at].clone()).collect())).await? {
            return Ok(());
        }
    }
}

/// Oldest first.
async fn stored_cosignatures(engine: &Engine, tenant: &Tenant) -> Result<StateCell<Vec<Cosigned>>, Error> {
    engine.shared().cell(format!("peers/cosigned/{tenant}")).await
}

impl Cosigned {
    fn note(&self) -> String {
        let mut note = self.checkpoint.clone();
        note.extend(self.lines.values().map(String::as_str));
        note
    }
}

/// The peer's cosignature; `None` if it is past this checkpoint already. `old_size` follows what it has cosigned.
async fn ask(
    peer: &Peer,
    link: &dyn PeerLink,
    head: &LogHead,
    cosigned: &Cosigned,
    old_size: &mut u64,
) -> Result<Option<String>, Error> {
    // A second try is for an answer that was lost after the witness had stored it.
    for _ in 0..2 {
        if *old_size > cosigned.size && *old_size <= head.size {
            return Ok(None);
        }
        let proof = head.log.raw.roots(&merkle::consistency_path(*old_size, cosigned.size).unwrap_or_default()).await?;
        let request = AddCheckpoint { old_size: *old_size, proof, checkpoint: cosigned.checkpoint.clone() };
        match link.add_checkpoint(&request).await.map_err(|error| peer_error(peer, error))? {
            Answer::Conflict(size) if size <= head.size => *old_size = size,
            Answer::Conflict(size) => {
                return Err(peer_error(
                    peer,
                    format!(
                        "it has cosigned {size} records of a log of ours that has {}; was this store restored from a backup?",
                        head.size
                    ),
                ));
            }
            // The two sides needn't share the same tenants.
            Answer::UnknownLog => return Ok(None),
            Answer::Cosigned(lines) => {
                *old_size = cosigned.size;
                let is_good = |line: &&str| cosigned_at(&format!("{}{line}", cosigned.checkpoint), &peer.key).is_some();
                let line = lines
                    .lines()
                    .take(16)
                    .find(is_good)
                    .ok_or_else(|| peer_error(peer, "its cosignature isn't valid"))?;
                return Ok(Some(format!("{line}\n")));
            }
            refusal => {
                return Err(peer_error(peer, format!("it won't cosign: {}", refusal.to_http().1.trim_end())));
            }
        }
    }
    Err(peer_error(peer, "it keeps changing what it last cosigned"))
}
