//! A2A tasks and events: replaying, searching, reviewing, importing, proving and erasing.

use hopseal_a2a::TaskState;
use hopseal_a2a::findings::{Finding, Kind, Rate};
use hopseal_a2a::har::{Capture, Summary};
use hopseal_a2a::replay::{EventView, TaskView};
use hopseal_core::{AgentId, Hash, Tenant, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::MAX_BODY_BYTES;
use crate::operation::operation;
use crate::values::AnyTime;
use crate::{Document, Error, Input, Items, Limit, Page, Source};

/// Replay each agent's task with this id, from the log alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GetTask {
    /// Only this tenant's. Without it, those of every tenant that the caller may see.
    pub tenant: Option<Tenant>,
    /// The task's id. Ids are unique only within an agent.
    #[schemars(length(min = 1))]
    pub task_id: String,
    /// Only this agent's task.
    pub agent: Option<String>,
    /// Only as this signer tells it.
    pub attested_by: Option<String>,
}
operation!(
    GetTask -> Page<TaskView>, Get ["/v1/tasks", "/v1/tenants/{tenant}/tasks/{task_id}"], Input::Query, Scan,
    Tenant(Read) in tenant
);

/// Replay one task, and compare it with the Task in the body, as its agent reports it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CompareTask {
    /// The task's tenant, if several have a task with this id.
    pub tenant: Option<Tenant>,
    /// The task's id.
    pub task_id: String,
    /// The task's agent, if several have a task with this id.
    pub agent: Option<String>,
    /// The signer whose account to compare, if there are several.
    pub attested_by: Option<String>,
    /// The Task in JSON.
    #[serde(skip)]
    pub reported: String,
}
operation!(
    CompareTask -> TaskView, Post ["/v1/tasks/comparison"], Input::Bytes("application/json", MAX_BODY_BYTES), Scan,
    Tenant(Read) in tenant;

    fn take_document(&mut self) -> Result<Option<Document>, Error> {
        Ok(Some(Document::Bytes(std::mem::take(&mut self.reported).into())))
    }

    fn set_document(&mut self, document: Document) -> Result<(), Error> {
        self.reported = document.into_text()?;
        Ok(())
    }
);

/// Find accepted events, log by log. One event must meet every condition that is given.
///
/// Give ids and names in clear. Where the record holds a digest or a pseudonym in their place, that is found too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    /// In this tenant. Without it, in every tenant that the caller may see.
    pub tenant: Option<Tenant>,
    /// About this task.
    #[serde(rename = "task_id")]
    pub task: Option<String>,
    /// In this context.
    #[serde(rename = "context_id")]
    pub context: Option<String>,
    /// With this trace id, or that of this `traceparent`.
    pub trace: Option<String>,
    /// Caused by this principal: a name, a pseudonym, a fingerprint, or the credential behind one.
    pub principal: Option<String>,
    /// About or signed by this agent.
    pub agent: Option<String>,
    /// A move to this state, in any spelling.
    pub state: Option<TaskState>,
    /// Of this `type`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// That happened at this time or later, by the clock of their signer or capture.
    #[serde(default, with = "AnyTime")]
    pub since: Option<Timestamp>,
    /// That happened before this time.
    #[serde(default, with = "AnyTime")]
    pub until: Option<Timestamp>,
    /// That the instance first saw at this time or later.
    #[serde(default, with = "AnyTime")]
    pub stored_since: Option<Timestamp>,
    /// That it first saw before this time.
    #[serde(default, with = "AnyTime")]
    pub stored_until: Option<Timestamp>,
    /// Stop after this many.
    pub limit: Option<usize>,
}
// A POST, so that the names stay out of the access logs of proxies.
operation!(Search -> Items<EventView>, Post ["/v1/events/search"], Input::SMALL_JSON, Scan, Tenant(Read) in tenant);

/// List defects, bursts, stripped cards and the like, oldest first. New thresholds apply to old traffic too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListFindings {
    /// Only this tenant's. Without it, those of every tenant that the caller may see.
    pub tenant: Option<Tenant>,
    /// Only those of this kind.
    pub kind: Option<Kind>,
    /// Only those from this time on.
    #[serde(default, with = "AnyTime")]
    pub since: Option<Timestamp>,
    /// Only those from before this time.
    #[serde(default, with = "AnyTime")]
    pub until: Option<Timestamp>,
    /// So many new tasks by one principal in so long are a burst, such as `100/1m`.
    pub creations: Option<Rate>,
    /// The same for cancellations, refused ones included.
    pub cancellations: Option<Rate>,
    /// The same for failed authentications.
    pub auth_failures: Option<Rate>,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// How many items the page may have.
    #[serde(default)]
    pub limit: Limit,
}
operation!(
    ListFindings -> Page<Finding>, Get ["/v1/findings", "/v1/tenants/{tenant}/findings"], Input::Query, Scan,
    Tenant(Read) in tenant
);

/// Record the HAR capture in the body. The instance signs the records as their observer; the agents sign nothing.
///
/// A file that was imported before adds nothing. An interrupted import is finished by running it again.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ImportCapture {
    /// Whose records these are.
    pub tenant: Tenant,
    /// The capture.
    #[serde(skip)]
    pub capture: Option<Capture<Box<dyn Source>>>,
    /// The public keys to check the captured Agent Cards against, as a JWKS.
    pub jwks: Option<String>,
    /// Each as `URL=ID`, names the agent at every URL under a prefix. Otherwise it is known by its origin or its card.
    #[serde(default)]
    pub agent: Vec<String>,
    /// Read a capture that was imported before, and add whatever now comes out differently.
    #[serde(default)]
    pub again: bool,
}
operation!(
    ImportCapture -> Imported, Post ["/v1/tenants/{tenant}/imports", "/v1/imports"], Input::File("application/json"), Job,
    Tenant(Admin) in tenant;

    fn take_document(&mut self) -> Result<Option<Document>, Error> {
        Ok(self.capture.take().map(|capture| Document::File(capture.into_file())))
    }

    fn set_document(&mut self, document: Document) -> Result<(), Error> {
        let file = match document {
            Document::Bytes(bytes) => Box::new(std::io::Cursor::new(bytes)),
            Document::File(file) => file,
        };
        self.capture = Some(Capture::open(file).map_err(Error::invalid)?);
        Ok(())
    }
);

/// List the records that hold a digest of the body, or of a message, an artifact or an error text in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MatchBody {
    /// Only this tenant's. Without it, those of every tenant that the caller may see.
    pub tenant: Option<Tenant>,
    /// Look only at this task's records. Otherwise the whole log is read.
    pub task_id: Option<String>,
    /// A request, a reply, an SSE stream, or just a message's text.
    #[serde(skip)]
    pub body: Vec<u8>,
}
operation!(
    MatchBody -> Items<DigestMatch>, Post ["/v1/digests/search"], Input::Bytes("application/octet-stream", MAX_BODY_BYTES),
    Scan, Tenant(Read) in tenant;

    fn take_document(&mut self) -> Result<Option<Document>, Error> {
        Ok(Some(Document::Bytes(std::mem::take(&mut self.body))))
    }

    fn set_document(&mut self, document: Document) -> Result<(), Error> {
        self.body = document.into_bytes()?;
        Ok(())
    }
);

/// Erase, for good, the key that ties records to a person or to their bodies. The log still verifies.
///
/// Give either `principal` or `digests`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Forget {
    /// Which tenant.
    pub tenant: Tenant,
    /// Nobody can tie this principal to their pseudonym any more. Give the name in clear.
    pub principal: Option<String>,
    /// Nobody can match a body or a credential with the tenant's records so far.
    #[serde(default)]
    pub digests: bool,
    /// Erase even if the tenant has a legal hold.
    #[serde(default)]
    pub despite_holds: bool,
}
operation!(
    Forget -> Forgotten, Post ["/v1/tenants/{tenant}/erasures", "/v1/erasures"], Input::SMALL_JSON, Change,
    Tenant(Admin) in tenant
);

/// Say what the sidecars' trails leave out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GetCoverage {
    /// Only this tenant's. Without it, those of every tenant that the caller may see.
    pub tenant: Option<Tenant>,
    /// How long a task or a call must have been silent to count as unfinished.
    pub older_than_millis: u64,
}
operation!(GetCoverage -> Coverage, Get ["/v1/coverage"], Input::Query, Scan, Tenant(Read) in tenant);

/// What an import did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Imported {
    /// `sha256:` and the file's hash.
    pub capture: String,
    /// The instance, which signed the records. The agents didn't.
    pub attested_by: AgentId,
    /// When this file was imported before. It wasn't read again, so the counts are zero.
    pub already_imported: Option<Timestamp>,
    /// What was read and what was skipped.
    #[serde(flatten)]
    pub summary: Summary,
    /// The hops that were added.
    pub recorded: u64,
    /// The hops that were there already.
    pub duplicates: u64,
    /// The changes of state that the capture shows.
    pub transitions: u64,
    /// The moves out of a terminal state that it shows.
    pub defects: u64,
}

/// A record that holds the digest of a body, or of a part of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DigestMatch {
    /// The member of the record's event that holds the digest.
    pub member: String,
    /// The digest.
    pub digest: String,
    /// In hex. With this and the body, anyone can work the digest out.
    pub opening: String,
    /// Whether it is the digest of the whole body, and not of a part.
    pub whole: bool,
    /// The record.
    pub record: EventView,
}

/// What an erasure did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Forgotten {
    /// Which tenant.
    pub tenant: Tenant,
    /// Whether there was such a key.
    pub erased: bool,
}

/// The gaps in what sidecars recorded, at one of them or at their server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    /// Requests to agents.
    pub requests: u64,
    /// Calls by agents.
    pub calls: u64,
    /// Calls whose callee's hop was joined.
    pub joined: u64,
    /// Requests, calls and results that couldn't be linked, by cause.
    pub unlinked: Vec<Tally>,
    /// Calls that came back with no hop, by callee.
    pub without_sidecar: Vec<Tally>,
    /// Requests and calls with no outcome on record, as after a crash, by type.
    pub unanswered: Vec<Tally>,
    /// Tasks that weren't seen to end, oldest first.
    pub unfinished: Vec<Unfinished>,
    /// Records that haven't been sent on, if this is a sidecar's folder and it has a server or a broker.
    pub spool_backlog: Option<u64>,
}

/// How often one agent met one kind of gap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    /// Who recorded it.
    pub agent: AgentId,
    /// The cause, the callee or the type.
    pub what: String,
    /// How often.
    pub count: u64,
    /// The latest trail that shows it.
    pub trail: Hash,
}

/// A task whose last known state isn't terminal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Unfinished {
    /// Whose it is.
    pub agent: AgentId,
    /// Its id.
    pub task_id: String,
    /// Its last known state.
    pub state: TaskState,
    /// When that was seen.
    pub since: Timestamp,
}

impl Coverage {
    /// Whether anything is missing. A backlog is only late.
    pub fn has_gaps(&self) -> bool {
        self.unlinked.len() + self.without_sidecar.len() + self.unanswered.len() + self.unfinished.len() > 0
    }
}
