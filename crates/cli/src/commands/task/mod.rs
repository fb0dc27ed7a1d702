use std::path::PathBuf;

use anyhow::Result;
use hopseal::Tenant;
use hopseal::a2a::replay::{Difference, EventView, Link, LinkBasis, Relation, TaskView};
use hopseal_api::tasks::{CompareTask, GetTask};

use self::event::{describe, principal};
use crate::context::Context;
use crate::out::Out;
use crate::{Exit, files};

pub(super) mod event;

/// Replay a task from the log alone
#[derive(clap::Args)]
#[command(after_help = "\
With --compare, exits 1 if the log and the agent differ.

Examples:
  hopseal task 39cffd5e-e42c-4055-9b24-6d0d8ffb591d
  curl -s https://billing.example/tasks/t-1 | hopseal task t-1 --compare -")]
pub(crate) struct Arguments {
    /// The task's id. Ids are unique only within an agent, so several tasks may be shown
    task_id: String,
    /// Only this tenant's task
    #[arg(long)]
    tenant: Option<Tenant>,
    /// Only this agent's task
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// Only as this signer tells it
    #[arg(long, value_name = "ID")]
    attested_by: Option<String>,
    /// Compare it with a Task in JSON, as the agent reports it; - is standard input
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let Arguments { task_id, tenant, agent, attested_by, compare } = arguments;
    let reported = compare.as_deref().map(files::read_text).transpose()?;
    let api = context.reader().await?;
    let tasks = match reported {
        Some(reported) => vec![api.call(CompareTask { tenant, task_id, agent, attested_by, reported }).await?],
        None => api.call(GetTask { tenant, task_id, agent, attested_by }).await?.items,
    };
    for (position, task) in tasks.iter().enumerate() {
        if out.json {
            out.object(task)?;
        } else {
            out.verbatim(if position > 0 { "\n" } else { "" })?;
            draw(task, out)?;
        }
    }
    let differs = |task: &TaskView| task.differences.as_ref().is_some_and(|differences| !differences.is_empty());
    Ok(Exit::finding_if(tasks.iter().any(differs)))
}

fn draw(task: &TaskView, out: &mut Out) -> Result<()> {
    out.line(format_args!("task {} of {}, tenant {}", task.task_id, task.agent, task.tenant))?;
    let signer = &task.attested_by;
    out.line(match (task.imported, task.signed_by_agent) {
        (true, _) => format!("imported: observed and signed by this instance ({signer}); the agent didn't sign it"),
        (_, true) => "signed by the agent".to_owned(),
        _ => format!("signed by {signer}; the agent didn't sign it"),
    })?;
    out.line(format_args!("provenance {}", task.provenance))?;
    if let Some(id) = &task.context_id {
        out.line(format_args!("context {id}"))?;
    }
    task.trace_ids.iter().try_for_each(|id| out.line(format_args!("trace {id}")))?;
    out.line("")?;
    let row = |event: &EventView| {
        let by_other =
            if event.signed_by == *signer { String::new() } else { format!(" [signed by {}]", event.signed_by) };
        [event.at.to_string(), describe(event) + &by_other, principal(event)]
    };
    out.table(["TIME", "EVENT", "PRINCIPAL"], task.timeline.iter().map(row))?;

    let findings = task.findings.iter().map(|found| format!("finding: {} at {}", found.description, found.at));
    let mut notes: Vec<_> = task.links.iter().map(link).chain(findings).collect();
    match task.differences.as_deref() {
        Some([]) => notes.push("the agent's report agrees with the log".to_owned()),
        Some(differences) => notes.extend(differences.iter().map(difference)),
        None => {}
    }
    out.verbatim(if notes.is_empty() { "" } else { "\n" })?;
    notes.into_iter().try_for_each(|note| out.line(note))
}

fn difference(Difference { about, recorded, reported, .. }: &Difference) -> String {
    let recorded = recorded.as_deref().unwrap_or("nothing");
    let reported = reported.as_deref().unwrap_or("nothing");
    format!("differs in {about}: the log has {recorded}, the agent reports {reported}")
}

fn link(link: &Link) -> String {
    let relation = match link.relation {
        Relation::Before => "before",
        Relation::After => "after",
        Relation::Related => "related",
    };
    let basis = match link.basis {
        LinkBasis::Branch => "by signed branches",
        LinkBasis::Reference => "inferred from referenceTaskIds",
        LinkBasis::Context => "inferred from the context",
        LinkBasis::Trace => "inferred from the trace id",
    };
    let auth = if link.passes_auth_upstream { "; a request for authorization passed upstream" } else { "" };
    format!("{relation}: task {} of {} ({basis}{auth})", link.task_id, link.agent)
}
