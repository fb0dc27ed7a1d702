//! Who our peers are, and how we stand with each.

use hopseal_core::{Event, Submitter, Tenant, Timestamp};
use hopseal_evidence::exchange::{Credential, Cursor};
use hopseal_evidence::{Checkpoint, VerifierKey};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::witness::WITNESSED;
use super::{Caught, LogStatus, Peer, PeerStatus};
use crate::saved::Saved;
use crate::{Error, Instance};

const PEERS: &str = "peers/entry/";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) peer: Peer,
    pub(super) last_heard: Option<Timestamp>,
    pub(super) error: Option<String>,
}

/// What we know of one of a peer's logs.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) tenant: Tenant,
    pub(super) cursor: Cursor,
    pub(super) sight: String,
    /// Its latest checkpoint, which every later one must extend.
    pub(super) checkpoint: String,
}

// The keys under which something is kept for one peer go by its key's name, which no other peer can take.

pub(super) fn progress_key(peer: &Peer, tenant: &str) -> String {
    format!("peers/progress/{} {tenant}", peer.key.name())
}

fn caught_key(peer: &Peer, origin: &str) -> String {
    format!("peers/caught/{} {origin}", peer.key.name())
}

pub(super) fn witnessed_key(peer: &Peer, origin: &str) -> String {
    format!("{WITNESSED}{} {origin}", peer.key.name())
}

impl Instance {
    /// Adds a peer, or changes the one of that name. The instance's own log records it.
    pub async fn add_peer(&self, submitter: &Submitter, peer: Peer) -> Result<(), Error> {
        let is_name = (1..=64).contains(&peer.name.len())
            && peer.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if !is_name {
            return Err(Error::Invalid("a peer's name must be 1 to 64 of A-Z a-z 0-9 . _ -".to_owned()));
        }
        if peer.key.name() == self.key().name() || !Event::admits(&peer.key.to_string()) {
            return Err(Error::Invalid(
                "that isn't another instance's key; add the card that the other side exported".to_owned(),
            ));
        }
        if let Some(twin) = self
            .entry_of(peer.key.name())
            .await?
            .and_then(|saved| saved.value)
            .filter(|twin| twin.peer.name != peer.name)
        {
            return Err(Error::Conflict(format!(
                "that instance is already the peer {}; use that name to change it",
                twin.peer.name
            )));
        }
        self.note_peer(submitter, "peer.add", &peer, |note| note).await?;
        self.shared()
            .saved(format!("{PEERS}{}", peer.name))
            .await?
            .set(Entry { peer, last_heard: None, error: None })
            .await
    }

    /// Stops exchanging with a peer. What we pulled stays, and so do its checkpoints, should it be added again.
    pub async fn remove_peer(&self, submitter: &Submitter, name: &str) -> Result<(), Error> {
        let (mut saved, Entry { peer, .. }) = self.entry(name).await?;
        self.note_peer(submitter, "peer.remove", &peer, |note| note).await?;
        saved.set(None).await
    }

    /// Reads a peer's logs from the start again, and takes them as they now are, even if it was caught rewriting them.
    /// The checkpoints that caught it stay in the instance's own log.
    pub async fn reset_peer(&self, submitter: &Submitter, name: &str) -> Result<(), Error> {
        let (_, Entry { peer, .. }) = self.entry(name).await?;
        self.note_peer(submitter, "peer.reset", &peer, |note| note).await?;
        // What we cosigned stays: a witness that forgot would vouch for two histories.
        for prefix in [progress_key(&peer, ""), caught_key(&peer, "")] {
            for mut saved in self.shared().saved_under::<serde_json::Value>(&prefix).await? {
                saved.set(None).await?;
            }
        }
        Ok(())
    }

    /// The peer of this name.
    pub async fn peer(&self, name: &str) -> Result<Option<Peer>, Error> {
        Ok(self.shared().saved::<Entry>(format!("{PEERS}{name}")).await?.value.map(|entry| entry.peer))
    }

    /// Every peer, in order of name.
    pub async fn peers(&self) -> Result<Vec<PeerStatus>, Error> {
        let mut statuses = Vec::new();
        for Entry { peer, last_heard, error } in
            self.shared().saved_under(PEERS).await?.into_iter().filter_map(|saved| saved.value)
        {
            let log = |Progress { tenant, cursor, checkpoint, .. }| {
                let size = Checkpoint::claimed_by(&checkpoint).map_or(0, |checkpoint| checkpoint.size);
                LogStatus { tenant, size, behind: size.saturating_sub(cursor.next) }
            };
            let logs = self
                .shared()
                .saved_under(&progress_key(&peer, ""))
                .await?
                .into_iter()
                .filter_map(|saved| saved.value)
                .map(log)
                .collect();
            let caught = self
                .shared()
                .saved_under(&caught_key(&peer, ""))
                .await?
                .into_iter()
                .filter_map(|saved| saved.value)
                .collect();
            statuses.push(PeerStatus { peer, last_heard, error, logs, caught });
        }
        Ok(statuses)
    }

    /// A short-lived bearer token with which this instance calls `peer`.
    pub fn credential_for(&self, peer: &Peer) -> String {
        let identity = self.shared().identity();
        Credential::issue(&identity.notes, identity.endorsements(), peer.key.name(), self.now())
    }

    /// The peer that made this token with [`Instance::credential_for`], if it is ours and the token is good.
    pub async fn authenticate_peer(&self, token: &str) -> Result<Option<Peer>, Error> {
        let Some(credential) = Credential::parse(token) else { return Ok(None) };
        let Some(Entry { peer, .. }) = self.entry_of(credential.issuer()).await?.and_then(|saved| saved.value) else {
            return Ok(None);
        };
        match credential.verify(&peer.key, self.key().name(), self.now()) {
            Some(key) => self.follow_rotation(peer, key).await.map(Some),
            None => Ok(None),
        }
    }

    /// Once a peer has shown its new key, the old one counts no more.
    pub(super) async fn follow_rotation(&self, peer: Peer, key: VerifierKey) -> Result<Peer, Error> {
        if key == peer.key {
            return Ok(peer);
        }
        let (mut saved, mut entry) = self.entry(&peer.name).await?;
        if entry.peer.key == peer.key {
            entry.peer.key = key.clone();
            saved.swap(Some(entry)).await?;
        }
        Ok(Peer { key, ..peer })
    }

    /// Keeps two checkpoints that can't both be true, unless this log is known for that already.
    pub(super) async fn catch(&self, peer: &Peer, origin: &str, earlier: &str, later: &str) -> Result<(), Error> {
        if self.is_caught(peer, origin).await? {
            return Ok(());
        }
        tracing::warn!(peer = peer.name, origin, "a peer's log was rewritten, forked or cut back");
        let [earlier, later] = [earlier, later].map(String::from);
        self.note_peer(&Submitter::INSTANCE, "peer.caught", peer, |note| {
            note.with("earlier", &*earlier).with("later", &*later)
        })
        .await?;
        let caught = Caught { origin: origin.to_owned(), noticed: self.now(), earlier, later };
        self.shared().saved(caught_key(&peer, origin)).await?.swap(Some(caught)).await.map(drop)
    }

    pub(super) async fn is_caught(&self, peer: &Peer, origin: &str) -> Result<bool, Error> {
        Ok(self.shared().saved::<IgnoredAny>(caught_key(&peer, origin)).await?.value.is_some())
    }

    pub(super) async fn entry(&self, name: &str) -> Result<(Saved<Entry>, Entry), Error> {
        let saved = self.shared().saved::<Entry>(format!("{PEERS}{name}")).await?;
        let entry = saved
            .value
            .clone()
            .ok_or_else(|| Error::NotFound(format!("there is no peer {name:?}; list the peers to see their names")))?;
        Ok((saved, entry))
    }

    async fn entry_of(&self, instance: &str) -> Result<Option<Saved<Entry>>, Error> {
        let is_it = |saved: &Saved<Entry>| saved.value.as_ref().is_some_and(|entry| entry.peer.key.name() == instance);
        Ok(self.shared().saved_under(PEERS).await?.into_iter().find(is_it))
    }

    async fn note_peer(
        &self,
        submitter: &Submitter,
        kind: &str,
        peer: &Peer,
        more: impl FnOnce(Event) -> Event,
    ) -> Result<(), Error> {
        self.audit(submitter, more(Event::new(kind).with("name", &*peer.name).with("key", peer.key.to_string()))).await
    }
}
