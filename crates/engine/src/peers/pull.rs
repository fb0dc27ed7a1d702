//! Reading a peer's logs, and catching it if it rewrites one.

use std::time::Duration;

use hopseal_core::{Reason, Tenant};
use hopseal_evidence::exchange::{Cursor, Page, PageRequest};
use hopseal_evidence::{Checkpoint, merkle, successors};

use super::registry::{Entry, Progress};
use super::{Peer, PeerLink, Pulled};
use crate::pipeline::blocking;
use crate::saved::Saved;
use crate::{Error, Instance, Pending};

/// An idle exchange is stored this seldom, since each costs a commit.
const HEARD_PRECISION: Duration = Duration::from_secs(30);
const MAX_ERROR_CHARS: usize = 500;

impl Instance {
    /// One exchange with a peer: pulls what it has that we haven't read, and has it cosign our checkpoints.
    ///
    /// It resumes where the last one stopped, whatever ended that. The caller repeats it, and backs off after an error.
    pub async fn exchange(&self, name: &str, link: &dyn PeerLink) -> Result<Pulled, Error> {
        let (_, Entry { peer, .. }) = self.entry(name).await?;
        let (mut pulled, mut has_answered) = (Pulled::default(), false);
        let result = self.exchange_with(peer, link, &mut pulled, &mut has_answered).await;

        let (mut saved, mut entry) = self.entry(name).await?;
        let error = result.as_ref().err().map(|error| match error {
            Error::Peer { cause, .. } => cause.chars().take(MAX_ERROR_CHARS).collect(),
            _ => error.to_string(),
        });
        let is_news = pulled.deliveries > 0 || error != entry.error;
        if has_answered && (is_news || entry.last_heard.is_none_or(|heard| heard.after(HEARD_PRECISION) <= self.now()))
        {
            entry.last_heard = Some(self.now());
        }
        saved.swap(Some(Entry { error, ..entry })).await?;
        result.map(|()| pulled)
    }

    async fn exchange_with(
        &self,
        peer: Peer,
        link: &dyn PeerLink,
        pulled: &mut Pulled,
        has_answered: &mut bool,
    ) -> Result<(), Error> {
        let heads = link.heads().await.map_err(|error| super::peer_error(&peer, error))?;
        let key =
            successors(std::slice::from_ref(&peer.key), &heads.endorsements).pop().unwrap_or_else(|| peer.key.clone());
        let peer = self.follow_rotation(peer, key).await?;
        // Trouble with one log holds up no other.
        let mut results = Vec::new();
        for (tenant, signed) in heads.logs.iter().filter(|(tenant, _)| peer.audience.tenants.contains(tenant)) {
            results.push(self.pull_log(&peer, link, (tenant, signed, &heads.sight), pulled).await);
        }
        let known = self.shared().saved_under::<Progress>(&super::registry::progress_key(&peer, "")).await?;
        let mut known = known.iter().filter_map(|saved| Some(&saved.value.as_ref()?.tenant));
        if let Some(tenant) = known.find(|tenant| {
            peer.audience.tenants.contains(tenant) && !heads.logs.iter().any(|(shown, _)| shown == *tenant)
        }) {
            results.push(Err(super::peer_error(&peer, format!("it no longer shows its log of tenant {tenant}"))));
        }
        *has_answered = results.iter().all(Result::is_ok);
        results.push(self.collect_cosignatures(&peer, link, pulled).await);
        results.into_iter().collect()
    }

    async fn pull_log(
        &self,
        peer: &Peer,
        link: &dyn PeerLink,
        head: (&Tenant, &String, &String),
        pulled: &mut Pulled,
    ) -> Result<(), Error> {
        let (tenant, announced, sight) = head;
        let origin = Checkpoint::origin(&peer.key, Some(tenant));
        let was_caught = || {
            super::peer_error(
                &peer,
                format!(
                    "it rewrote, forked or cut back its log of tenant {tenant}, which isn't read until the peer is reset"
                ),
            )
        };
        if self.is_caught(peer, &origin).await? {
            return Err(was_caught());
        }
        let mut saved = self.shared().saved::<Progress>(super::registry::progress_key(&peer, tenant.as_str())).await?;
        let fresh = Progress {
            tenant: tenant.clone(),
            cursor: Cursor::default(),
            sight: sight.clone(),
            checkpoint: String::new(),
        };
        let mut progress = saved.value.clone().unwrap_or(fresh);
        if progress.sight != *sight {
            (progress.cursor, progress.sight) = (Cursor::default(), sight.clone());
        }
        // Only as far as the log went when we began, or a busy one would starve the others.
        let goal = Checkpoint::claimed_by(announced).map_err(|error| super::peer_error(&peer, error))?;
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
                let page = link.page(&request).await.map_err(|error| super::peer_error(&peer, error))?;
                let checkpoint = open(peer, &origin, &request, &page)?;
                if known.as_ref().is_some_and(|old| {
                    !merkle::proves_consistency(
                        &page.consistency,
                        (old.size, old.root),
                        (checkpoint.size, checkpoint.root),
                    )
                }) {
                    self.catch(peer, &origin, &progress.checkpoint, &page.checkpoint).await?;
                    return Err(was_caught());
                }
                let is_done = page.cursor.next >= goal.size.min(checkpoint.size);
                if page.cursor.next > checkpoint.size || !(is_done || is_further(page.cursor, progress.cursor)) {
                    return Err(super::peer_error(&peer, "its pages make no headway"));
                }
                (progress.cursor, progress.checkpoint) = (page.cursor, page.checkpoint.clone());
                known = Some(checkpoint.clone());
                let deliveries = blocking(move || page.deliveries(&checkpoint))
                    .await?
                    .map_err(|cause| super::peer_error(&peer, cause))?;
                // The next page is fetched while this one is decided.
                let pending = self.enqueue(&super::submitter_of(&peer)?, deliveries).await?;
                settle(in_flight.replace((pending, progress.clone())), &mut saved, pulled).await?;
                if is_done {
                    return Ok(());
                }
            }
        }
        .await;
        settle(in_flight, &mut saved, pulled).await?;
        result
    }
}

/// The page's checkpoint, if it is the peer's and the page answers this request.
fn open(peer: &Peer, origin: &str, request: &PageRequest, page: &Page) -> Result<Checkpoint, Error> {
    let checkpoint = Checkpoint::open(&page.checkpoint, std::slice::from_ref(&peer.key));
    let checkpoint = checkpoint.map_err(|error| {
        super::peer_error(
            &peer,
            format!("its checkpoint can't be trusted: {error}; if it revoked its key, add its new card"),
        )
    })?;
    if page.request != *request || checkpoint.origin != origin || page.checkpoint.len() > Checkpoint::MAX_BYTES {
        return Err(super::peer_error(&peer, "it answered another request than ours"));
    }
    Ok(checkpoint)
}

fn is_further(new: Cursor, old: Cursor) -> bool {
    let unsent = |cursor: Cursor| cursor.within.map(|(end, unsent)| unsent.min(end));
    (new.next, unsent(new)) > (old.next, unsent(old))
}

/// The cursor moves only once the page's decisions are on disk.
async fn settle(
    page: Option<(Pending, Progress)>,
    saved: &mut Saved<Progress>,
    pulled: &mut Pulled,
) -> Result<(), Error> {
    let Some((pending, progress)) = page else { return Ok(()) };
    for receipt in pending.receipts().await? {
        pulled.deliveries += 1;
        pulled.over_quota += u64::from(receipt.reason() == Some(Reason::QuotaExceeded));
    }
    saved.set(progress).await
}
