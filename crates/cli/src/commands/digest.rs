use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::Result;
use futures_util::TryStreamExt;
use hopseal::Tenant;
use hopseal::a2a::Opening;
use hopseal::a2a::wire::visit_digested;
use hopseal_api::tasks::{DigestMatch, MatchBody};
use serde_json::json;

use super::task::event::describe;
use crate::context::Context;
use crate::out::{self, Out};
use crate::{Exit, files};

/// Prove that a body is the one that a record has a digest of
#[derive(clap::Args)]
#[command(after_help = "\
Lists the records that hold a digest of the file, or of a message, artifact or error text in it, each with its opening.
With the opening, anyone can check that one body against that digest, with no data folder and no key.
Exits 1 if nothing matches.

Examples:
  hopseal digest request.json --task t-1
  hopseal digest request.json --check \"$digest\" --opening \"$opening\"")]
pub(crate) struct Arguments {
    /// A request, a reply, an SSE stream, or just a message's text; - is standard input
    body: PathBuf,
    /// Look only at this task's records. Otherwise the whole log is read
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Look only at this tenant's records
    #[arg(long)]
    tenant: Option<Tenant>,
    /// Check the body against this digest, offline
    #[arg(long, value_name = "DIGEST", requires = "opening", conflicts_with_all = ["task", "tenant"])]
    check: Option<String>,
    /// The opening that the operator gave for it
    #[arg(long, value_name = "HEX", requires = "check")]
    opening: Option<Opening>,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let body = files::read_bytes(&arguments.body)?;
    if let Some((digest, opening)) = arguments.check.zip(arguments.opening) {
        let found = visit_digested(&body, |part| {
            let is_match = *opening.digest_of_hash(&part.sha256()) == digest;
            if is_match { ControlFlow::Break(part.to_vec()) } else { ControlFlow::Continue(()) }
        });
        let part = found.break_value();
        // The rest of the file may have been changed at will, so say exactly what is proved.
        let part_only = part.as_ref().filter(|part| **part != body).map(|part| String::from_utf8_lossy(part));
        let verdict = match (&part, &part_only) {
            (None, _) => "the body doesn't match the digest under this opening".to_owned(),
            (_, Some(part)) => format!("only this part of the body matches the digest: {part}"),
            _ => "the body matches the digest".to_owned(),
        };
        out.result(&json!({"matches": part.is_some(), "part": part_only}), verdict)?;
        return Ok(Exit::finding_if(part.is_none()));
    }
    let request = MatchBody { tenant: arguments.tenant, task_id: arguments.task, body };
    let matches: Vec<_> = context.reader().await?.call(request).await?.try_collect().await?;
    for found @ DigestMatch { record, member, digest, opening, whole } in &matches {
        if out.json {
            out.object(found)?;
            continue;
        }
        let what = if *whole { "the body" } else { "a part of the body" };
        out.line(format_args!("{what} is the {member} of {} at {}, hop {}", describe(record), record.at, record.hash))?;
        out.line(format_args!("  --check {digest} --opening {opening}"))?;
    }
    if matches.is_empty() {
        out::notice("No record has a digest of this body. If the tenant's digest key was erased, none can be matched.");
    }
    Ok(Exit::finding_if(matches.is_empty()))
}
