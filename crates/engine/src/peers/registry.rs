//! Who our peers are, and how we stand with each.

use hopseal_api::peers::{Caught, LogStatus, Peer, PeerStatus};
use hopseal_core::{Event, Submitter, Tenant, Timestamp};
use hopseal_evidence::exchange::{Credential, Cursor};
use hopseal_evidence::{Checkpoint, VerifierKey};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::engine::Engine;
use crate::error::Error;
use crate::shared::state_cell::StateCell;
use crate::shared::witnessed::WITNESSED;

const PEERS: &str = "peers/entry/";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PeerEntry {
    pub(super) peer: Peer,
    pub(super) last_heard: Option<Timestamp>,
    pub(super) error: Option<String>,
}

/// What we know of one of a peer's logs.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PullProgress {
    pub(super) tenant: Tenant,
    pub(super) cursor: Cursor,
    pub(super) sight: String,
    /// Its latest checkpoint, which every later one must extend.
    pub(super) checkpoint: String,
}

// A peer's state is stored under the name of its public key, which no other peer can take.

pub(super) fn progress_key(peer: &Peer, tenant: &str) -> String {
    format!("peers/progress/{} {tenant}", peer.key.name())
}

/// See `Instance::add_peer`.
pub(crate) async fn add(engine: &Engine, submitter: &Submitter, peer: Peer) -> Result<(), Error> {
    let is_name = (1..=64).contains(&peer.name.len())
        && peer.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if !is_name {
        return Err(Error::Invalid("a peer's name must be 1 to 64 of A-Z a-z 0-9 . _ -".to_owned()));
    }
    if peer.key.name() == engine.shared().key().name() || !Event::admits(&peer.key.to_string()) {
        return Err(Error::Invalid(
            "that isn't another instance's key; add the card that the other side exported".to_owned(),
        ));
    }
    if let Some(twin) =
        entry_of(engine, peer.key.name()).await?.and_then(|cell| cell.value).filter(|twin| twin.peer.name != peer.name)
    {
        return Err(Error::Conflict(format!(
            "that instance is already the peer {}; use that name to change it",
            twin.peer.name
        )));
    }
    note_peer(engine, submitter, "peer.add", &peer, |note| note).await?;
    engine
        .shared()
        .cell(format!("{PEERS}{}", peer.name))
        .await?
        .set(PeerEntry { peer, last_heard: None, error: None })
        .await
}

/// See `Instance::remove_peer`.
pub(crate) async fn remove(engine: &Engine, submitter: &Submitter, name: &str) -> Result<(), Error> {
    let (mut cell, PeerEntry { peer, .. }) = entry_named(engine, name).await?;
    note_peer(engine, submitter, "peer.remove", &peer, |note| note).await?;
    cell.set(None).await
}

/// See `Instance::reset_peer`.
pub(crate) async fn reset(engine: &Engine, submitter: &Submitter, name: &str) -> Result<(), Error> {
    let (_, PeerEntry { peer, .. }) = entry_named(engine, name).await?;
    note_peer(engine, submitter, "peer.reset", &peer, |note| note).await?;
    // What we cosigned stays: a witness that forgot would vouch for two histories.
    for prefix in [progress_key(&peer, ""), caught_key(&peer, "")] {
        for mut cell in engine.shared().cells_under::<serde_json::Value>(&prefix).await? {
            cell.set(None).await?;
        }
    }
    Ok(())
}

/// See `Instance::peer`.
pub(crate) async fn get(engine: &Engine, name: &str) -> Result<Option<Peer>, Error> {
    Ok(engine.shared().cell::<PeerEntry>(format!("{PEERS}{name}")).await?.value.map(|entry| entry.peer))
}

/// See `Instance::peers`.
pub(crate) async fn statuses(engine: &Engine) -> Result<Vec<PeerStatus>, Error> {
    let mut statuses = Vec::new();
    for PeerEntry { peer, last_heard, error } in
        engine.shared().cells_under(PEERS).await?.into_iter().filter_map(|cell| cell.value)
    {
        let log = |PullProgress { tenant, cursor, checkpoint, .. }| {
            let size = Checkpoint::claimed_by(&checkpoint).map_or(0, |checkpoint| checkpoint.size);
            LogStatus { tenant, size, behind: size.saturating_sub(cursor.next) }
        };
        let logs = engine
            .shared()
            .cells_under(&progress_key(&peer, ""))
            .await?
            .into_iter()
            .filter_map(|cell| cell.value)
            .map(log)
            .collect();
        let caught = engine
            .shared()
            .cells_under(&caught_key(&peer, ""))
            .await?
            .into_iter()
            .filter_map(|cell| cell.value)
            .collect();
        statuses.push(PeerStatus { peer, last_heard, error, logs, caught });
    }
    Ok(statuses)
}

/// See `Instance::authenticate_peer`.
pub(crate) async fn authenticate(engine: &Engine, token: &str) -> Result<Option<Peer>, Error> {
    let Some(credential) = Credential::parse(token) else { return Ok(None) };
    let Some(PeerEntry { peer, .. }) = entry_of(engine, credential.issuer()).await?.and_then(|cell| cell.value) else {
        return Ok(None);
    };
    match credential.verify(&peer.key, engine.shared().key().name(), engine.shared().now()) {
        Some(key) => follow_rotation(engine, peer, key).await.map(Some),
        None => Ok(None),
    }
}

/// Once a peer has shown its new key, the old one counts no more.
pub(crate) async fn follow_rotation(engine: &Engine, peer: Peer, key: VerifierKey) -> Result<Peer, Error> {
    if key == peer.key {
        return Ok(peer);
    }
    let (mut cell, mut entry) = entry_named(engine, &peer.name).await?;
    if entry.peer.key == peer.key {
        entry.peer.key = key.clone();
        cell.swap(Some(entry)).await?;
    }
    Ok(Peer { key, ..peer })
}

/// Records two checkpoints that can't both be true, unless this log of the peer is already marked.
pub(crate) async fn record_equivocation(
    engine: &Engine,
    peer: &Peer,
    origin: &str,
    earlier: &str,
    later: &str,
) -> Result<(), Error> {
    if is_caught(engine, peer, origin).await? {
        return Ok(());
    }
    tracing::warn!(peer = peer.name, origin, "a peer's log was rewritten, forked or cut back");
    let [earlier, later] = [earlier, later].map(String::from);
    note_peer(engine, &Submitter::INSTANCE, "peer.caught", peer, |note| {
        note.with("earlier", &*earlier).with("later", &*later)
    })
    .await?;
    let caught = Caught { origin: origin.to_owned(), noticed: engine.shared().now(), earlier, later };
    engine.shared().cell(caught_key(peer, origin)).await?.swap(Some(caught)).await.map(drop)
}

pub(crate) async fn is_caught(engine: &Engine, peer: &Peer, origin: &str) -> Result<bool, Error> {
    Ok(engine.shared().cell::<IgnoredAny>(caught_key(peer, origin)).await?.value.is_some())
}

pub(super) async fn entry_named(engine: &Engine, name: &str) -> Result<(StateCell<PeerEntry>, PeerEntry), Error> {
    let cell = engine.shared().cell::<PeerEntry>(format!("{PEERS}{name}")).await?;
    let entry = cell
        .value
        .clone()
        .ok_or_else(|| Error::NotFound(format!("there is no peer {name:?}; list the peers to see their names")))?;
    Ok((cell, entry))
}

async fn entry_of(engine: &Engine, instance: &str) -> Result<Option<StateCell<PeerEntry>>, Error> {
    let is_it =
        |cell: &StateCell<PeerEntry>| cell.value.as_ref().is_some_and(|entry| entry.peer.key.name() == instance);
    Ok(engine.shared().cells_under(PEERS).await?.into_iter().find(is_it))
}

async fn note_peer(
    engine: &Engine,
    submitter: &Submitter,
    kind: &str,
    peer: &Peer,
    more: impl FnOnce(Event) -> Event,
) -> Result<(), Error> {
    engine.audit(submitter, more(Event::new(kind).with("name", &*peer.name).with("key", peer.key.to_string()))).await
}

fn caught_key(peer: &Peer, origin: &str) -> String {
    format!("peers/caught/{} {origin}", peer.key.name())
}

pub(super) fn witnessed_key(peer: &Peer, origin: &str) -> String {
    format!("{WITNESSED}{} {origin}", peer.key.name())
}
