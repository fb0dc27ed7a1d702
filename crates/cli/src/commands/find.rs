use anyhow::Result;
use hopseal::a2a::replay::Recorded;
use hopseal::a2a::{Search, TaskState};
use hopseal::{Tenant, Timestamp};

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
    let mut search = Search::default();
    Arguments {
        tenant: search.tenant,
        task: search.task,
        context: search.context,
        trace: search.trace,
        principal: search.principal,
        agent: search.agent,
        state: search.state,
        kind: search.kind,
        since: search.since,
        until: search.until,
        stored_since: search.stored_since,
        stored_until: search.stored_until,
        limit: _,
    } = arguments;
    let limit = arguments.limit.unwrap_or(if out.json { usize::MAX } else { TABLE_ROWS });
    let instance = context.read().await?;
    let (mut found, importer, mut has_imported) = (instance.find(search), instance.own_signer(), false);
    let (mut rows, mut count) = (Vec::new(), 0);
    while count <= limit
        && let Some(records) = found.next().await?
    {
        for record in records.iter().take(limit - count) {
            has_imported |= record.signer == importer.id().as_str();
            if out.json { out.object(&hopseal::a2a::replay::EventView::of(record))? } else { rows.push(row(record)) }
        }
        count += records.len();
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
    } else if count > limit {
        out::notice(format_args!("These are the first {limit} in the log; narrow the search, or raise --limit."));
    }
    Ok(Exit::Done)
}

fn row(record: &Recorded) -> [String; 7] {
    let task = record.event.task_id.as_deref().unwrap_or("-").to_owned();
    let (at, trail) = (record.at().to_string(), record.trail.chars().take(12).collect());
    [at, record.tenant.clone(), record.agent().to_owned(), task, describe(record), principal(record), trail]
}
