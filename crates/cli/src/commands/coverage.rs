use anyhow::Result;
use hopseal::Tenant;
use hopseal_api::tasks::{Coverage, GetCoverage};

use crate::Exit;
use crate::context::Context;
use crate::out::{Out, count};

/// The JSON has them all.
const TASKS_SHOWN: usize = 20;

/// Say what the sidecars' trails leave out, and exit 1 if there is a gap
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hopseal coverage --older-than 1h")]
pub(crate) struct Arguments {
    /// Only this tenant's trails
    #[arg(long)]
    tenant: Option<Tenant>,
    /// How long a task or call must have been silent to count as unfinished
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    older_than: humantime::Duration,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let older_than_millis = arguments.older_than.as_millis().try_into().unwrap_or(u64::MAX);
    let request = GetCoverage { tenant: arguments.tenant, older_than_millis };
    let coverage = context.reader_of(request.tenant.as_ref()).await?.call_and_close(request).await?;
    if out.json {
        out.object(&coverage)?;
    } else {
        describe(&coverage, out)?;
    }
    Ok(Exit::finding_if(coverage.has_gaps()))
}

fn describe(coverage: &Coverage, out: &mut Out) -> Result<()> {
    let requests = count(coverage.requests, "request", "requests");
    let calls = count(coverage.calls, "call", "calls");
    out.line(format_args!("{requests}; {calls}, {} joined to the callee's branch", coverage.joined))?;
    let gaps = [
        ("not linked", &coverage.unlinked),
        ("callees with no sidecar", &coverage.without_sidecar),
        ("no outcome on record", &coverage.unanswered),
    ];
    for (title, tallies) in gaps {
        out.line(format_args!("{title}: {}", tallies.iter().map(|tally| tally.count).sum::<u64>()))?;
        for tally in tallies {
            let times = count(tally.count, "time", "times");
            let trail = tally.trail.short();
            out.line(format_args!("  {}: {}, {times}, last in trail {trail}", tally.agent, tally.what))?;
        }
    }
    out.line(format_args!("unfinished tasks: {}", coverage.unfinished.len()))?;
    for task in coverage.unfinished.iter().take(TASKS_SHOWN) {
        out.line(format_args!("  {}: {}, {} since {}", task.agent, task.task_id, task.state.name(), task.since))?;
    }
    if coverage.unfinished.len() > TASKS_SHOWN {
        out.line("  and more, which --json lists")?;
    }
    coverage.spool_backlog.map_or(Ok(()), |backlog| out.line(format_args!("waiting in the spool: {backlog}")))
}
