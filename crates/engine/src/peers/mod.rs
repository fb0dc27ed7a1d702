//! Peers exchange evidence, never verdicts. Each pulls the other's logs, checks them against signed checkpoints, and
//! decides every delivery again. The transport is the caller's: see [`PeerLink`].

mod cosign;
mod feed;
mod pull;
mod registry;
mod witness;

use std::collections::BTreeSet;

use async_trait::async_trait;
use hopseal_core::{AgentId, Submitter, Tenant, Tenants, Timestamp};
use hopseal_evidence::exchange::{Heads, Page, PageRequest};
use hopseal_evidence::witness::{AddCheckpoint, Answer};
use hopseal_evidence::{Checkpoint, VerifierKey};
use serde::{Deserialize, Serialize};

pub(crate) use self::witness::Cosigned;

const SUBMITTER: &str = "peer:";

/// Another instance, which we pull from and which may pull from us. Each also witnesses the other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    /// What we call it: up to 64 of `A-Z a-z 0-9 . _ -`.
    pub name: String,
    /// Its verifier key. A routine rotation is followed by itself.
    pub key: VerifierKey,
    /// Where it serves.
    pub url: String,
    /// What it sees of our logs. We take from it the same tenants.
    pub audience: Audience,
}

/// What a peer may see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Audience {
    /// In which tenants.
    pub tenants: Tenants,
    /// Which trails there.
    pub sight: Sight,
}

/// Which of a tenant's trails a peer sees.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sight {
    /// All: it is our own replica.
    Replica,
    /// Those in which a placed hop is by one of these agents, or opens a branch for one. It sees them whole.
    Partner(BTreeSet<AgentId>),
}

/// How we stand with a peer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PeerStatus {
    /// Which peer.
    #[serde(flatten)]
    pub peer: Peer,
    /// When its logs were last read without a failure. While nothing changes, this is kept to within half a minute.
    pub last_heard: Option<Timestamp>,
    /// Why the last exchange failed, if it did.
    pub error: Option<String>,
    /// Each of its logs that we have seen.
    pub logs: Vec<LogStatus>,
    /// The first two checkpoints of each log that can't both be true.
    pub caught: Vec<Caught>,
}

/// A peer that shares a trail's tenant. A status speaks only of the evidence here, which may lack the peer's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Heard {
    /// The peer's name.
    pub name: String,
    /// As [`PeerStatus::last_heard`].
    pub last_heard: Option<Timestamp>,
    /// How many records of its log of that tenant we have yet to read.
    pub behind: u64,
    /// Whether it was caught rewriting that log.
    pub caught: bool,
}

/// How far we have read one of a peer's logs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LogStatus {
    /// Whose log.
    pub tenant: Tenant,
    /// How many records it had when we last heard.
    pub size: u64,
    /// How many of those we have yet to read.
    pub behind: u64,
}

/// A peer's log was rewritten, forked or cut back. Both checkpoints bear its signature.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Caught {
    /// The log's origin line.
    pub origin: String,
    /// When we noticed.
    pub noticed: Timestamp,
    /// The checkpoint that we had.
    pub earlier: String,
    /// The one that the peer couldn't show to extend it.
    pub later: String,
}

/// What one exchange with a peer brought.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pulled {
    /// How many deliveries came and were decided, repeats included.
    pub deliveries: u64,
    /// How many of them were unverifiable and past the peer's quota, and so weren't stored.
    pub over_quota: u64,
    /// How many of our checkpoints it cosigned.
    pub cosigned: u64,
}

/// Why a call on a [`PeerLink`] has no answer.
pub type LinkError = Box<dyn std::error::Error + Send + Sync>;

/// The way to one peer. Its calls may fail, and their answers may be stale or false.
#[async_trait]
pub trait PeerLink: Send + Sync {
    /// The peer's [`Instance::heads`](crate::Instance::heads).
    async fn heads(&self) -> Result<Heads, LinkError>;

    /// The peer's [`Instance::page`](crate::Instance::page).
    async fn page(&self, request: &PageRequest) -> Result<Page, LinkError>;

    /// The peer's [`Instance::witness`](crate::Instance::witness).
    async fn add_checkpoint(&self, request: &AddCheckpoint) -> Result<Answer, LinkError>;
}

impl PeerStatus {
    pub(crate) fn heard_in(&self, tenant: &Tenant) -> Option<Heard> {
        let origin =
            self.peer.audience.tenants.contains(tenant).then(|| Checkpoint::origin(&self.peer.key, Some(tenant)))?;
        let behind = self.logs.iter().find(|log| log.tenant == *tenant).map_or(0, |log| log.behind);
        let caught = self.caught.iter().any(|caught| caught.origin == origin);
        Some(Heard { name: self.peer.name.clone(), last_heard: self.last_heard, behind, caught })
    }

    /// How many records of all its logs we have yet to read.
    pub fn behind(&self) -> u64 {
        self.logs.iter().fold(0, |sum, log| sum.saturating_add(log.behind))
    }
}

impl Peer {
    fn error(&self, cause: impl ToString) -> crate::Error {
        crate::Error::Peer { peer: self.name.clone(), cause: cause.to_string() }
    }

    fn submitter(&self) -> Result<Submitter, crate::Error> {
        format!("{SUBMITTER}{}", self.name).parse().map_err(|error| self.error(error))
    }
}

pub(crate) fn is_peer(submitter: &Submitter) -> bool {
    submitter.as_str().starts_with(SUBMITTER)
}
