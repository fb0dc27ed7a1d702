use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use hopseal::Tenant;
use hopseal::a2a::replay::{Difference, Link, LinkBasis, Recorded, Relation, TaskHistory};
use serde_json::json;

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
    let instance = context.read().await?;
    let mut tasks = instance.task(tenant.as_ref(), &task_id).await?;
    tasks.retain(|task| {
        agent.as_ref().is_none_or(|id| task.agent == *id)
            && attested_by.as_ref().is_none_or(|id| task.attested_by == *id)
    });
    ensure!(
        !tasks.is_empty(),
        "no accepted record is about that task; `hopseal find` and `hopseal held` show what there is"
    );
    ensure!(
        reported.is_none() || tasks.len() == 1,
        "{} tasks have that id; choose one to compare with --agent, --tenant or --attested-by",
        tasks.len()
    );
    let mut differs = false;
    for (position, task) in tasks.iter().enumerate() {
        let differences = match &reported {
            Some(reported) => Some(instance.compare(task, reported.as_bytes()).await.context("can't compare")?),
            None => None,
        };
        differs |= differences.as_ref().is_some_and(|differences| !differences.is_empty());
        let is_imported = task.attested_by == instance.own_signer().id().as_str();
        if out.json {
            let mut object = json!(hopseal::a2a::replay::TaskView::of(task, is_imported));
            differences.into_iter().for_each(|differences| object["differences"] = json!(differences));
            out.object(&object)?;
        } else {
            out.verbatim(if position > 0 { "\n" } else { "" })?;
            draw(task, is_imported, differences, out)?;
        }
    }
    Ok(Exit::finding_if(differs))
}

fn draw(task: &TaskHistory, is_imported: bool, differences: Option<Vec<Difference>>, out: &mut Out) -> Result<()> {
    out.line(format_args!("task {} of {}, tenant {}", task.task_id, task.agent, task.tenant))?;
    let signer = &task.attested_by;
    out.line(match (is_imported, *signer == task.agent) {
        (true, _) => format!("imported: observed and signed by this instance ({signer}); the agent didn't sign it"),
        (_, true) => "signed by the agent".to_owned(),
        _ => format!("signed by {signer}; the agent didn't sign it"),
    })?;
    out.line(format_args!("provenance {}", task.provenance()))?;
    task.context_id().map(|id| out.line(format_args!("context {id}"))).transpose()?;
    task.trace_ids().into_iter().try_for_each(|id| out.line(format_args!("trace {id}")))?;
    out.line("")?;
    let row = |record: &Recorded| {
        let by_other = if record.signer == *signer { String::new() } else { format!(" [signed by {}]", record.signer) };
        [record.at().to_string(), describe(record) + &by_other, principal(record)]
    };
    out.table(["TIME", "EVENT", "PRINCIPAL"], task.timeline.iter().map(row))?;

    let findings = task.findings().into_iter().map(|found| format!("finding: {} at {}", found.description, found.at));
    let mut notes: Vec<_> = task.links.iter().map(link).chain(findings).collect();
    if let Some(differences) = differences {
        let or_nothing = |value: Option<String>| value.unwrap_or_else(|| "nothing".to_owned());
        notes.extend(differences.is_empty().then(|| "the agent's report agrees with the log".to_owned()));
        notes.extend(differences.into_iter().map(|Difference { about, recorded, reported, .. }| {
            format!(
                "differs in {about}: the log has {}, the agent reports {}",
                or_nothing(recorded),
                or_nothing(reported)
            )
        }));
    }
    out.verbatim(if notes.is_empty() { "" } else { "\n" })?;
    notes.into_iter().try_for_each(|note| out.line(note))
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
