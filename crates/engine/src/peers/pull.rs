//! Reading a peer's logs, and catching it if it rewrites one.

use std::time::Duration;

use hopseal_api::peers::{Peer, Pulled};
use hopseal_core::{Reason, Tenant};
use hopseal_evidence::exchange::{Cursor, Page, PageRequest};
use hopseal_evidence::{Checkpoint, merkle, successors};

use super::registry::{self, PeerEntry, PullProgress, progress_key};
use super::{PeerLink, cosign, peer_error, submitter_of};
use crate::blocking::blocking;
use crate::engine::{Engine, Pending};
use crate::error::Error;
use crate::shared::state_cell::StateCell;

/// An idle exchange is stored this seldom, since each costs a commit.
const HEARD_PRECISION: Duration = Duration::from_secs(30);
const MAX_ERROR_CHARS: usize = 500;

/// See `Instance::exchange`.
pub(crate) async fn exchange(engine: &Engine, name: &str, link: &dyn PeerLink) -> Result<Pulled, Error> {
    let (_, PeerEntry { peer, .. }) = registry::entry_named(engine, name).await?;
    let mut pulled = Pulled::default();
    let mut has_answered = false;
    let result = exchange_with(engine, peer, link, &mut pulled, &mut has_answered).await;

    let (mut cell, mut entry) = registry::entry_named(engine, name).await?;
    let error = result.as_ref().err().map(|error| match error {
        Error::Peer { cause, .. } => cause.chars().take(MAX_ERROR_CHARS).collect(),
        _ => error.to_string(),
    });
    let is_news = pulled.deliveries > 0 || error != entry.error;
    if has_answered
        && (is_news || entry.last_heard.is_none_or(|heard| heard.after(HEARD_PRECISION) <= engine.shared().now()))
    {
        entry.last_heard = Some(engine.shared().now());
    }
    cell.swap(Some(PeerEntry { error, ..entry })).await?;
    result.map(|()| pulled)
}

async fn exchange_with(
    engine: &Engine,
    peer: Peer,
    link: &dyn PeerLink,
    pulled: &mut Pulled,
    has_answered: &mut bool,
) -> Result<(), Error> {
    let heads = link.heads().await.map_err(|error| peer_error(&peer, error))?;
    let key =
        successors(std::slice::from_ref(&peer.key), &heads.endorsements).pop().unwrap_or_else(|| peer.key.clone());
    let peer = registry::follow_rotation(engine, peer, key).await?;
    // A failure in one log doesn't stop the others from being pulled.
    let mut results = Vec::new();
    for (tenant, signed) in heads.logs.iter().filter(|(tenant, _)| peer.audience.tenants.contains(tenant)) {
        results.push(pull_log(engine, &peer, link, (tenant, signed, &heads.sight), pulled).await);
    }
    let known = engine.shared().cells_under::<PullProgress>(&progress_key(&peer, "")).await?;
    let mut known = known.iter().filter_map(|cell| Some(&cell.value.as_ref()?.tenant));
    if let Some(tenant) = known
        .find(|tenant| peer.audience.tenants.contains(tenant) && !heads.logs.iter().any(|(shown, _)| shown == *tenant))
    {
        results.push(Err(peer_error(&peer, format!("it no longer shows its log of tenant {tenant}"))));
    }
    *has_answered = results.iter().all(Result::is_ok);
    results.push(cosign::collect_cosignatures(engine, &peer, link, pulled).await);
    results.into_iter().collect()
}

async fn pull_log(
    engine: &Engine,
    peer: &Peer,
    link: &dyn PeerLink,
    head: (&Tenant, &String, &String),
    pulled: &mut Pulled,
) -> Result<(), Error> {
    let (tenant, announced, sight) = head;
    let origin = Checkpoint::origin(&peer.key, Some(tenant));
    let was_caught = || {
        peer_error(
            peer,
            format!(
                "it rewrote, forked or cut back its log of tenant {tenant}, which isn't read until the peer is reset"
            ),
        )
    };
    if registry::is_caught(engine, peer, &origin).await? {
        return Err(was_caught());
    }
    let mut cell = engine.shared().cell::<PullProgress>(progress_key(peer, tenant.as_str())).await?;
    let fresh = PullProgress {
        tenant: tenant.clone(),
        cursor: Cursor::default(),
        sight: sight.clone(),
        checkpoint: String::new(),
    };
    let mut progress = cell.value.clone().unwrap_or(fresh);
    if progress.sight != *sight {
        progress.cursor = Cursor::default();
        progress.sight = sight.clone();
    }
    // Pull only up to the size that was announced. Otherwise a busy log would starve the others.
    let goal = Checkpoint::claimed_by(announced).map_err(|error| peer_error(peer, error))?;
    let mut known = Checkpoint::claimed_by(&progress.checkpoint).ok();
    if known.as_ref() == Some(&goal) && progress.cursor.next >= goal.size {
        return Ok(());
    }
    let mut in_flight = None;
    let result = async {
        loop {
            let request = PageRequest {
                tenant: tenant.clone(),
                cursor: progress.cursor,
                known_size: known.as_ref().map_or(0, |known| known.size),
            };
            let page = link.page(&request).await.map_err(|error| peer_error(peer, error))?;
            let checkpoint = open(peer, &origin, &request, &page)?;
            if known.as_ref().is_some_and(|old| {
                !merkle::proves_consistency(&page.consistency, (old.size, old.root), (checkpoint.size, checkpoint.root))
            }) {
                registry::record_equivocation(engine, peer, &origin, &progress.checkpoint, &page.checkpoint).await?;
                return Err(was_caught());
            }
            let is_done = page.cursor.next >= goal.size.min(checkpoint.size);
            if page.cursor.next > checkpoint.size || !(is_done || is_further(page.cursor, progress.cursor)) {
                return Err(peer_error(
                    peer,
                    "it keeps returning the same page of its log; check its version, then reset the peer",
                ));
            }
            progress.cursor = page.cursor;
            progress.checkpoint = page.checkpoint.clone();
            known = Some(checkpoint.clone());
            let deliveries =
                blocking(move || page.deliveries(&checkpoint)).await?.map_err(|cause| peer_error(peer, cause))?;
            // The next page is fetched while this one is decided.
            let pending = engine.enqueue(&submitter_of(peer)?, deliveries).await?;
            save_progress(in_flight.replace((pending, progress.clone())), &mut cell, pulled).await?;
            if is_done {
                return Ok(());
            }
        }
    }
    .await;
    save_progress(in_flight, &mut cell, pulled).await?;
    result
}

/// The page's checkpoint, if it is the peer's and the page answers this request.
fn open(peer: &Peer, origin: &str, request: &PageRequest, page: &Page) -> Result<Checkpoint, Error> {
    let checkpoint = Checkpoint::open(&page.checkpoint, std::slice::from_ref(&peer.key));
    let checkpoint = checkpoint.map_err(|error| {
        peer_error(peer, format!("its checkpoint can't be trusted: {error}; if it revoked its key, add its new card"))
    })?;
    if page.request != *request || checkpoint.origin != origin || page.checkpoint.len() > Checkpoint::MAX_BYTES {
        return Err(peer_error(peer, "its answer doesn't match the request"));
    }
    Ok(checkpoint)
}

fn is_further(new: Cursor, old: Cursor) -> bool {
    let unsent = |cursor: Cursor| cursor.within.map(|(end, unsent)| unsent.min(end));
    (new.next, unsent(new)) > (old.next, unsent(old))
}

/// The cursor moves only once the page's decisions are on disk.
async fn save_progress(
    page: Option<(Pending, PullProgress)>,
    cell: &mut StateCell<PullProgress>,
    pulled: &mut Pulled,
) -> Result<(), Error> {
    let Some((pending, progress)) = page else { return Ok(()) };
    for receipt in pending.receipts().await? {
        pulled.deliveries += 1;
        pulled.over_quota += u64::from(receipt.reason() == Some(Reason::QuotaExceeded));
    }
    cell.set(progress).await
}
