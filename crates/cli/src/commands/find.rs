use anyhow::Result;
use futures_util::TryStreamExt;
use hopseal::a2a::TaskState;
use hopseal::a2a::replay::EventView;
use hopseal::{Tenant, Timestamp};
use hopseal_api::instance::GetInstance;
use hopseal_api::tasks::Search;

use super::task::event::{describe, principal};
use crate::Exit;
use crate::context::Context;
use crate::out::{self, Out};

/// What a person can read, and a table can be laid out for.
const TABLE_ROWS: usize = 1000;

/// Find accepted events by task, context, trace id, principal, agent, state and time
#[derive(clap::Args)]
#[command(after_help = "\
One event must meet every condition. Give names in clear: their pseudonyms and digests are found too.

Examples:
  hopseal find --trace 8ebb426a88116faae003ffb1870e25a5
  hopseal find --principal ada@example.com --state canceled --since 2027-01-01
  hopseal find --type security --json")]
pub(crate) struct Arguments {
    /// Only this tenant's events
    #[arg(long)]
    tenant: Option<Tenant>,
    /// About this task
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// In this context
    #[arg(long, value_name = "ID")]
    context: Option<String>,
    /// With this trace id, or that of this traceparent
    #[arg(long, value_name = "ID", alias = "trace-id")]
    trace: Option<String>,
    /// Caused by this principal: a name, a pseudonym or a fingerprint
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
    /// About or signed by this agent
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// A move to this state, such as failed or TASK_STATE_FAILED
    #[arg(long)]
    state: Option<TaskState>,
    /// Of this type, such as transition, refused, approval, security or card
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
    /// That happened at this time or later, by the signer's or the capture's clock
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// That happened before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
    /// That this instance first saw at this time or later
    #[arg(long, value_name = "TIME")]
    stored_since: Option<Timestamp>,
    /// That this instance first saw before this time
    #[arg(long, value_name = "TIME")]
    stored_until: Option<Timestamp>,
    /// Stop after this many [default: 1000, or all with --json]
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let limit = arguments.limit.or((!out.json).then_some(TABLE_ROWS));
    let search = Search {
        tenant: arguments.tenant,
        task: arguments.task,
        context: arguments.context,
        trace: arguments.trace,
        principal: arguments.principal,
        agent: arguments.agent,
        state: arguments.state,
        kind: arguments.kind,
        since: arguments.since,
        until: arguments.until,
        stored_since: arguments.stored_since,
        stored_until: arguments.stored_until,
        // One more tells whether the list is cut short.
        limit: limit.map(|limit| limit.saturating_add(1)),
    };
    let api = context.reader_of(search.tenant.as_ref()).await?;
    let importer = api.call(GetInstance {}).await?.signer;
    let mut events = api.call(search).await?;
    let mut rows = Vec::new();
    let mut count = 0;
    let mut has_imported = false;
    while let Some(event) = events.try_next().await? {
        count += 1;
        if limit.is_some_and(|limit| count > limit) {
            break;
        }
        has_imported |= event.signed_by == importer.as_str();
        if out.json { out.object(&event)? } else { rows.push(row(&event)) }
    }
    if !rows.is_empty() {
        rows.sort_by(|one, other| one[0].cmp(&other[0]));
        out.table(["TIME", "TENANT", "AGENT", "TASK", "EVENT", "PRINCIPAL", "TRAIL"], rows)?;
    }
    out.flush()?;
    if has_imported {
        out::notice("Among these are imported events, which this instance observed and signed. The agents didn't.");
    }
    if count == 0 {
        out::notice("No accepted event meets the search.");
    } else if let Some(limit) = limit.filter(|limit| count > *limit) {
        out::notice(format_args!("These are the first {limit} in the log; narrow the search, or raise --limit."));
    }
    Ok(Exit::Done)
}

fn row(event: &EventView) -> [String; 7] {
    [
        event.at.to_string(),
        event.tenant.clone(),
        event.agent.clone(),
        event.task_id.as_deref().unwrap_or("-").to_owned(),
        describe(event),
        principal(event),
        event.trail.chars().take(12).collect(),
    ]
}
