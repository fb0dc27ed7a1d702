//! Other instances, with which this one exchanges evidence.

use std::collections::BTreeSet;

use hopseal_core::{Agent, AgentId, Tenant, Tenants, Timestamp};
use hopseal_evidence::{Checkpoint, VerifierKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operation;
use crate::{Done, Input, Page};

/// List the peers: how far behind we are with each, and whether one was caught rewriting its log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ListPeers {}
operation!(ListPeers -> Page<PeerStatus>, Get ["/v1/peers"], Input::Query, Lookup, Instance(Read));

/// List the peers that share a tenant, as a reader of that tenant may see them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListTenantPeers {
    /// Only this tenant's. Without it, those of every tenant that has a log and that the caller may see.
    pub tenant: Option<Tenant>,
}
operation!(
    ListTenantPeers -> Page<TenantPeer>, Get ["/v1/tenant-peers"], Input::Query, Lookup, Tenant(Read) in tenant
);

/// Make the card with which another instance adds this one. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MakePeerCard {
    /// Where the other side reaches this instance's server.
    pub url: String,
    /// Our agents whose public keys the card is to carry.
    #[serde(default)]
    pub agents: Vec<AgentId>,
}
operation!(MakePeerCard -> PeerCard, Post ["/v1/peer-card"], Input::LARGE_JSON, Lookup, Instance(Read));

/// Add a peer from its card, or change the one of that name. Its agents that are new here become trusted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddPeer {
    /// What to call it here.
    pub name: String,
    /// The other side's card.
    pub card: PeerCard,
    /// The tenants to share with it. Its agents may sign there.
    pub tenants: Tenants,
    /// The agents that are the peer's. It sees the trails that they take part in. The default is those on its card.
    #[serde(default)]
    pub agents: Vec<AgentId>,
    /// It is our own, and sees every trail of those tenants.
    #[serde(default)]
    pub replica: bool,
    /// Reach it here, and not where its card says.
    pub url: Option<String>,
}
operation!(AddPeer -> PeerAdded, Post ["/v1/peers"], Input::LARGE_JSON, Change, Instance(Admin));

/// Exchange evidence once, now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SyncPeers {
    /// Only with this peer.
    pub name: Option<String>,
    /// Certificate authorities in PEM, to be trusted in place of the usual ones.
    pub roots: Option<String>,
}
operation!(SyncPeers -> Page<Exchange>, Post ["/v1/peers/exchanges"], Input::Json(4 << 20), Job, Instance(Admin));

/// Read a peer's logs from the start again, even if it was caught rewriting them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResetPeer {
    /// The peer's name.
    pub name: String,
}
operation!(ResetPeer -> Done, Post ["/v1/peers/resets"], Input::SMALL_JSON, Change, Instance(Admin));

/// Stop exchanging with a peer. What was pulled stays, and its agents stay trusted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemovePeer {
    /// The peer's name.
    pub name: String,
}
operation!(RemovePeer -> Done, Post ["/v1/peers/removals"], Input::SMALL_JSON, Change, Instance(Admin));

/// An instance's key and address, and its agents' public keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PeerCard {
    /// The version of the card's format.
    pub hopseal_peer: u64,
    /// The instance's verifier key.
    pub key: VerifierKey,
    /// Where it serves.
    pub url: String,
    /// Its agents, as a trust file lists them, but with no tenants.
    pub agents: Vec<Agent>,
}

/// What adding a peer did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PeerAdded {
    /// The agents that count as the peer's.
    pub agents: BTreeSet<AgentId>,
    /// Those of them that weren't trusted before, as they now are.
    pub newly_trusted: Vec<Agent>,
    /// Those for which the card has other keys than the trust. The trust's keys stay.
    pub with_other_keys: Vec<AgentId>,
}

/// How one exchange with a peer went.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Exchange {
    /// The peer's name.
    pub peer: String,
    /// Whether it succeeded.
    pub ok: bool,
    /// What it brought, if it succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pulled: Option<Pulled>,
    /// Why it failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Another instance, which we pull from and which may pull from us. Each also witnesses the other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Audience {
    /// In which tenants.
    pub tenants: Tenants,
    /// Which trails there.
    pub sight: Sight,
}

/// Which of a tenant's trails a peer sees.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sight {
    /// All: it is our own replica.
    Replica,
    /// Those in which a placed hop is by one of these agents, or opens a branch for one. It sees them whole.
    Partner(BTreeSet<AgentId>),
}

/// How we stand with a peer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

/// A peer's state, without its address, its key or the names of its other tenants.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TenantPeer {
    /// The peer's name.
    pub name: String,
    /// When its logs were last read without a failure.
    pub last_heard: Option<Timestamp>,
    /// How many of its records we have yet to read, in the tenants that were asked about.
    pub behind: u64,
    /// Whether it was caught rewriting any of its logs.
    pub caught: bool,
    /// Whether the last exchange failed.
    pub failing: bool,
    /// Why it failed. The text may name any tenant, so only a reader of every tenant gets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A peer that shares a trail's tenant. A status speaks only of the evidence here, which may lack the peer's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Heard {
    /// The peer's name.
    pub name: String,
    /// When its logs were last read without a failure.
    pub last_heard: Option<Timestamp>,
    /// How many records of its log of that tenant we have yet to read.
    pub behind: u64,
    /// Whether it was caught rewriting that log.
    pub caught: bool,
}

/// How far we have read one of a peer's logs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LogStatus {
    /// Whose log.
    pub tenant: Tenant,
    /// How many records it had when we last heard.
    pub size: u64,
    /// How many of those we have yet to read.
    pub behind: u64,
}

/// A peer's log was rewritten, forked or cut back. Both checkpoints bear its signature.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pulled {
    /// How many deliveries came and were decided, repeats included.
    pub deliveries: u64,
    /// How many of them were unverifiable and past the peer's quota, and so weren't stored.
    pub over_quota: u64,
    /// How many of our checkpoints it cosigned.
    pub cosigned: u64,
}

impl PeerCard {
    /// The version that this release writes and reads.
    pub const VERSION: u64 = 1;
}

impl PeerStatus {
    /// How we stand with it in one tenant, if it shares that tenant.
    pub fn heard_in(&self, tenant: &Tenant) -> Option<Heard> {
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
