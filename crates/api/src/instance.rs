//! The instance as a whole: its keys, tenants, audit records, cluster and data folder.

use std::path::PathBuf;

use hopseal_core::{Agent, AgentId, Event, Submitter, Tenant, Timestamp};
use hopseal_evidence::VerifierKey;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operation;
use crate::{Done, Input, Limit, Page};

/// Read the instance's key, time and settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GetInstance {}
operation!(GetInstance -> InstanceInfo, Get ["/v1/instance"], Input::Query, Lookup, Anyone);

/// Read the key that signs the instance's checkpoints. An auditor should get it some other way too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GetKey {}
operation!(GetKey -> CurrentKey, Get ["/v1/key"], Input::Query, Lookup, Anyone);

/// List every key that the instance has had, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ListKeys {}
operation!(ListKeys -> Page<InstanceKey>, Get ["/v1/keys"], Input::Query, Lookup, Anyone);

/// Replace the instance's key. The old one endorses the new, so auditors who have it can check new evidence too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RotateKey {
    /// The old key may be in other hands. It endorses nothing, and auditors must be given the new one.
    pub revoke: bool,
}
operation!(RotateKey -> CurrentKey, Post ["/v1/key/rotations"], Input::SMALL_JSON, Change, Owner);

/// List the caller's tenants that have a log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ListTenants {}
operation!(ListTenants -> Page<Tenant>, Get ["/v1/tenants"], Input::Query, Lookup, Tenant(Read));

/// List who changed a token, a key or a peer, signed in or exported, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListAudit {
    /// The `next` of the page before.
    pub after: Option<String>,
    /// How many items the page may have.
    #[serde(default)]
    pub limit: Limit,
}
operation!(ListAudit -> Page<AuditEntry>, Get ["/v1/audit"], Input::Query, Scan, Instance(Admin));

/// List the processes that share the database, and the logs that each writes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ListMembers {}
operation!(ListMembers -> Page<Member>, Get ["/v1/cluster"], Input::Query, Lookup, Instance(Read));

/// Rebuild the indexes from the logs. Submissions and queries wait meanwhile.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Reindex {}
operation!(Reindex -> Done, Post ["/v1/reindex"], Input::SMALL_JSON, Job, Instance(Admin));

/// Make a consistent copy of the data folder, with its secret keys.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CopyFolder {
    /// Where the copy goes.
    pub destination: Destination,
    /// The copy's backend, or a PostgreSQL URL. The default is the source's backend, or for PostgreSQL a local one.
    pub backend: Option<String>,
}
operation!(CopyFolder -> FolderCopied, Post ["/v1/folder/copies"], Input::SMALL_JSON, Job, Owner);

/// Make a data folder for another server on the same database. It holds the instance's key and the database's password.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EnrolFolder {
    /// Where the new folder goes.
    pub destination: Destination,
}
operation!(EnrolFolder -> Done, Post ["/v1/folder/enrolments"], Input::SMALL_JSON, Job, Owner);

/// A new or empty directory that the caller names.
///
/// A server may have other mounts than its caller. It refuses to write unless it finds the same `ancestor`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Destination {
    /// The absolute path.
    pub path: PathBuf,
    /// The device and inode numbers of the directory, or else of its nearest ancestor that exists.
    pub ancestor: [u64; 2],
}

/// An instance's key, time and settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InstanceInfo {
    /// The key that signs its checkpoints.
    pub key: VerifierKey,
    /// The id under which it signs what it imports.
    pub signer: AgentId,
    /// What its clock reads.
    pub now: Timestamp,
    /// How long a delivery stays on the quarantine list.
    pub window_millis: u64,
    /// How many unverifiable deliveries of one submitter are stored each day.
    pub quota: u64,
    /// Whether several servers can share its database.
    pub is_shared: bool,
    /// If a sidecar runs it, that sidecar's agent and public key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sidecar: Option<Agent>,
}

/// The key that signs the instance's checkpoints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CurrentKey {
    /// The public key.
    pub key: VerifierKey,
}

/// A finished copy of a data folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FolderCopied {
    /// The source.
    pub from: String,
    /// The copy.
    pub to: String,
    /// The copy's backend.
    pub backend: String,
    /// How many logs it has.
    pub logs: usize,
    /// How many records they have in all.
    pub records: u64,
}

/// A key that signs, or once signed, the instance's checkpoints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InstanceKey {
    /// The public key.
    pub key: VerifierKey,
    /// Since when it signed.
    pub since: Timestamp,
    /// When it was revoked, if it was.
    pub revoked: Option<Timestamp>,
    /// The note in which the key before names it as its successor, unless that key was revoked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endorsement: Option<String>,
}

/// One act of administration or access, from the instance's own log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    /// Its record's index in that log.
    pub index: u64,
    /// When it was recorded.
    pub observed: Timestamp,
    /// Who did it.
    pub submitter: Submitter,
    /// What was done.
    pub event: Event,
}

/// A process that uses a shared store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    /// Drawn when it joins.
    pub id: String,
    /// What it offers as a server. One without, such as a command, holds logs only while there is no server.
    #[serde(flatten)]
    pub offer: Option<Offer>,
    /// Whether it writes the instance's own log.
    pub leads: bool,
    /// The tenants whose logs it writes.
    pub tenants: Vec<Tenant>,
    /// Whether it is the process that was asked.
    pub is_here: bool,
}

/// A server's offer to write logs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Offer {
    /// Where the other servers reach it.
    pub address: String,
    /// Whether it writes logs only when another server has failed.
    pub standby: bool,
}
