//! Finding, reading and drawing trails.

use hopseal_core::{AgentId, Branch, BranchStatus, Decision, Event, Hash, Submitter, Tenant, Timestamp, TrailId};
use hopseal_evidence::{Finding, VerifierKey};
use hopseal_federation::{DeliveryView, Part, Totals, TrailView};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operation;
use crate::peers::Heard;
use crate::values::AnyTime;
use crate::{Input, Items, Limit, Page};

/// List or search a tenant's trails, a page at a time.
///
/// A trail is listed if each value that is given is in one of its deliveries, whatever became of that delivery.
/// Give ids and names in clear: their pseudonyms and digests are found too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListTrails {
    /// Which tenant.
    pub tenant: Tenant,
    /// With an event about this task.
    pub task_id: Option<String>,
    /// With an event in this A2A context.
    pub context_id: Option<String>,
    /// With this trace id, or that of this `traceparent`.
    pub trace: Option<String>,
    /// With an event that this principal caused.
    pub principal: Option<String>,
    /// With an event about or by this agent.
    pub agent: Option<String>,
    /// With an event whose `to` is this. A task state is found in any spelling.
    pub state: Option<String>,
    /// With an event of this type.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// With this status.
    pub status: Option<BranchStatus>,
    /// With a record that was observed at this time or later.
    #[serde(default, with = "AnyTime")]
    pub since: Option<Timestamp>,
    /// With a record that was observed before this time.
    #[serde(default, with = "AnyTime")]
    pub until: Option<Timestamp>,
    /// Which come first.
    #[serde(default)]
    pub order: Order,
    /// Give each trail's `events`.
    #[serde(default)]
    pub events: bool,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// How many items the page may have.
    #[serde(default)]
    pub limit: Limit,
}
operation!(ListTrails -> Page<ListedTrail>, Get ["/v1/tenants/{tenant}/trails"], Input::Query, Scan, Tenant(Read) in tenant);

/// Read one trail's branches and statuses. A very large trail comes in parts, and the answer then has `part`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GetTrail {
    /// Which tenant.
    pub tenant: Tenant,
    /// The trail's id.
    pub trail: Hash,
    /// Which part, from 1.
    pub part: Option<usize>,
    /// Give the trail's `events`.
    #[serde(default)]
    pub events: bool,
}
operation!(GetTrail -> Trail, Get ["/v1/tenants/{tenant}/trails/{trail}"], Input::Query, Scan, Tenant(Read) in tenant);

/// Read every trail, the latest few, or those with one id. They come log by log, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReadTrails {
    /// Only this tenant's. Without it, those of every tenant that the caller may see.
    pub tenant: Option<Tenant>,
    /// Only the trail whose id starts with these hex digits. Several tenants may each have a trail with that id.
    pub trail: Option<String>,
    /// Only so many of the trails that were written to last.
    pub latest: Option<Limit>,
    /// Only this part of a very large trail. Without it, each part in turn.
    pub part: Option<usize>,
    /// Give each trail's `events`.
    pub events: bool,
}
operation!(ReadTrails -> Items<Trail>, Get ["/v1/trails"], Input::Query, Scan, Tenant(Read) in tenant);

/// Read a trail's records in order, with their hops and events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListRecords {
    /// Which tenant.
    pub tenant: Tenant,
    /// The trail's id.
    pub trail: Hash,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// How many items the page may have.
    #[serde(default)]
    pub limit: Limit,
}
operation!(
    ListRecords -> Page<TrailRecord>, Get ["/v1/tenants/{tenant}/trails/{trail}/records"], Input::Query, Scan,
    Tenant(Read) in tenant
);

/// Draw one trail as SVG or as a Mermaid flowchart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DrawTrail {
    /// The trail's tenant, if several have a trail with this id.
    pub tenant: Option<Tenant>,
    /// The trail's id, or the start of it. It may be left out if there is only one trail.
    pub trail: Option<String>,
    /// What to draw it as.
    pub format: DrawingFormat,
    /// Draw every hop of a long branch.
    pub all: bool,
    /// Which part of a very large trail, from 1.
    pub part: Option<usize>,
}
operation!(DrawTrail -> Drawing, Get ["/v1/drawing"], Input::Query, Scan, Tenant(Read) in tenant);

/// Draw one trail as fragments of HTML, to embed in a page. A server has their style sheet at `/ui/style.css`.
///
/// Their links are relative, and set `hop`, `at`, `branch` and `part`. The page should pass those on to this operation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RenderTrail {
    /// Which tenant.
    pub tenant: Tenant,
    /// The trail's id.
    pub trail: Hash,
    /// Choose this delivery, by its number or the start of its hop's hash.
    pub hop: Option<String>,
    /// Unfold the graph around the delivery with this number.
    pub at: Option<u64>,
    /// Without `at`, draw the branches from this position on, counted from 0.
    pub branch: Option<usize>,
    /// Which part of a very large trail, from 1. The part that has `hop` takes precedence.
    pub part: Option<usize>,
}
operation!(
    RenderTrail -> RenderedTrail, Get ["/v1/tenants/{tenant}/trails/{trail}/html"], Input::Query, Scan,
    Tenant(Read) in tenant
);

/// Verify a trail's evidence, and write its report: one HTML file that opens anywhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteReport {
    /// The trail's tenant, if several have a trail with this id.
    pub tenant: Option<Tenant>,
    /// The trail's id, or the start of it.
    pub trail: String,
    /// List every concern and branch, and print every delivery.
    #[serde(default)]
    pub all: bool,
    /// Which part of a very large trail. The default is the first, or with `all` the whole trail.
    pub part: Option<usize>,
}
operation!(WriteReport -> ReportOutcome, Get ["/v1/report"], Input::Query, Scan, Tenant(Read) in tenant);

/// The order of a listing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// The trail that began first comes first.
    #[default]
    Oldest,
    /// The trail that began last comes first.
    Newest,
}

/// A trail, or one part of a very large one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Trail {
    /// Its branches and statuses.
    #[serde(flatten)]
    pub view: TrailView<Hash>,
    /// When retention removed it, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed: Option<Timestamp>,
    /// The peers that share its tenant. A status speaks only of the evidence here, which may lack theirs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<Heard>,
    /// Its accepted hops, branch by branch, if they were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<Vec<AcceptedHop>>,
}

/// One accepted hop of a trail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AcceptedHop {
    /// Its content hash.
    pub hash: Hash,
    /// Who signed it.
    pub author: AgentId,
    /// The hops of other branches that it builds on.
    pub joins: Vec<Hash>,
    /// What it says.
    pub event: Event,
}

/// A trail in a listing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum ListedTrail {
    /// An ordinary trail.
    Whole(Trail),
    /// A very large trail. It has no `branches`, so that no reader takes it for a trail that has none.
    Summarised {
        /// Which trail.
        #[serde(flatten)]
        id: TrailId,
        /// The status of its worst branch.
        status: BranchStatus,
        /// How many branches are empty.
        empty_branches: usize,
        /// How large it is.
        summary: TrailSize,
        /// The peers that share its tenant.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        peers: Vec<Heard>,
    },
}

/// The size of a very large trail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TrailSize {
    /// How many parts it is read in.
    pub parts: usize,
    /// What it has in all.
    pub total: Totals,
}

/// One record of a trail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TrailRecord {
    /// Its number in the trail.
    pub number: u64,
    /// Its place in the log, for an inclusion proof.
    pub index: u64,
    /// When it was recorded.
    pub observed: Timestamp,
    /// On whose account.
    pub submitter: Submitter,
    /// What happened.
    #[serde(flatten)]
    pub change: RecordedChange,
}

/// What a record of a trail tells.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum RecordedChange {
    /// A delivery arrived.
    Delivered {
        /// The hop's content hash.
        hash: Hash,
        /// Where it was delivered.
        branch: Branch,
        /// The hop, as a compact JWS.
        hop: String,
        /// What it says.
        event: Event,
        /// The decision.
        #[serde(flatten)]
        decision: Decision,
    },
    /// A held delivery was decided again.
    Redecided {
        /// That delivery's number.
        of: u64,
        /// The new decision.
        #[serde(flatten)]
        decision: Decision,
    },
    /// A held delivery outlasted the observation window.
    Expired {
        /// That delivery's number.
        of: u64,
    },
    /// An operator took a held delivery off the quarantine list.
    Discarded {
        /// That delivery's number.
        of: u64,
        /// The operator's reason.
        remark: String,
    },
}

/// What a trail is drawn as.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DrawingFormat {
    /// A picture that follows the reader's choice of light or dark.
    #[default]
    Svg,
    /// A flowchart for Markdown.
    Mermaid,
}

/// A drawn trail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Drawing {
    /// The SVG or the Mermaid text.
    pub text: String,
    /// Set if it shows only one part of a very large trail.
    pub part: Option<Part>,
}

/// A trail, or one part of a very large one, ready to be shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RenderedTrail {
    /// Which trail.
    #[serde(flatten)]
    pub id: TrailId,
    /// The status of its worst branch.
    pub status: BranchStatus,
    /// The counts for the whole trail.
    pub total: Totals,
    /// Set if this is only one part of a very large trail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<Part>,
    /// When retention removed it, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed: Option<Timestamp>,
    /// Up to 8 of the tasks in its accepted hops. The chosen hop's task comes first.
    pub task_ids: Vec<String>,
    /// The delivery that `hop` names, if the trail has it.
    pub chosen: Option<DeliveryView>,
    /// The key that verifies its bundle. A trail whose tenant has no log has no bundle.
    pub key: Option<VerifierKey>,
    /// The fragments, unless retention removed it.
    pub html: Option<TrailHtml>,
}

/// Fragments of HTML that show a trail. All text from hops is escaped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TrailHtml {
    /// A list of what went wrong or is in doubt, if anything is.
    pub concerns: Option<String>,
    /// The graph.
    pub graph: String,
    /// Whether the graph leaves out some deliveries or branches.
    pub is_folded: bool,
    /// A table of the branches.
    pub branches: String,
    /// The chosen delivery's signer, event and checks.
    pub details: Option<String>,
    /// The relative address of the same view with no delivery chosen. It is plain text, not HTML.
    pub close_href: String,
}

/// A report, or why none was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum ReportOutcome {
    /// The report.
    Written {
        /// The file.
        html: String,
        /// What it is about.
        summary: ReportSummary,
    },
    /// The evidence doesn't verify.
    Unverifiable {
        /// What is wrong with it.
        findings: Vec<Finding>,
    },
}

/// What a report is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReportSummary {
    /// Which trail.
    #[serde(flatten)]
    pub id: TrailId,
    /// The status of its worst branch.
    pub status: BranchStatus,
    /// The time up to which it speaks.
    pub as_of: Timestamp,
    /// Whether it rests on a verified bundle. A trail whose tenant has no log yet has none.
    pub verified: bool,
    /// Set if it shows only one part of a very large trail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<Part>,
}

impl RenderedTrail {
    /// The most `task_ids` that are given.
    pub const MAX_TASKS: usize = 8;
}

impl ListTrails {
    /// The first page of all of a tenant's trails.
    pub fn new(tenant: Tenant) -> Self {
        Self {
            tenant,
            task_id: None,
            context_id: None,
            trace: None,
            principal: None,
            agent: None,
            state: None,
            kind: None,
            status: None,
            since: None,
            until: None,
            order: Order::default(),
            events: false,
            after: None,
            limit: Limit::default(),
        }
    }
}
