use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use hopseal::Tenant;
use hopseal::evidence::VerifierKey;
use hopseal_api::trails::{ReportOutcome, ReportSummary, WriteReport};
use hopseal_report::moment;
use hopseal_service::report_on_bundle;
use serde::Serialize;

use super::show::notice_part;
use crate::Exit;
use crate::context::Context;
use crate::files::{self, NewFile};
use crate::out::{self, Out};

/// Write a trail's report: one HTML file that opens anywhere and prints well
#[derive(clap::Args)]
#[command(after_help = "\
The evidence is verified first. If it was tampered with, no report is written, and the exit code is 1.

Examples:
  hopseal report f674839c --out incident.html
  hopseal report f674839c --bundle trail.jsonl --key operator.vkey --out incident.html")]
pub(crate) struct Arguments {
    /// A trail's id, or the start of it
    trail: String,
    /// Where to write; - is standard output
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Replace the file even if it is evidence or a key
    #[arg(long)]
    force: bool,
    /// Read this bundle, with no data folder; - is standard input
    #[arg(long, value_name = "FILE", requires = "key")]
    bundle: Option<PathBuf>,
    /// The verifier key of the instance that made the bundle, or a file that holds it
    #[arg(long, value_name = "VKEY", value_parser = files::verifier_key, requires = "bundle")]
    key: Option<VerifierKey>,
    /// The trail's tenant, if several have a trail with this id
    #[arg(long, conflicts_with = "bundle")]
    tenant: Option<Tenant>,
    /// List every concern and branch of a large trail, and print every delivery
    #[arg(long)]
    all: bool,
    /// Only this part of a very large trail [default: 1, or with --all the whole trail in one file]
    #[arg(long, value_name = "NUMBER")]
    part: Option<usize>,
}

#[derive(Serialize)]
struct Shown<'a> {
    file: &'a str,
    #[serde(flatten)]
    summary: &'a ReportSummary,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let Arguments { trail, out: path, force, bundle, key, tenant, all, part } = arguments;
    let request = WriteReport { tenant, trail, all, part };
    let outcome = match bundle.zip(key) {
        Some((bundle, key)) => {
            let is_same =
                bundle.canonicalize().is_ok_and(|bundle| path.canonicalize().is_ok_and(|path| path == bundle));
            ensure!(!is_same, "the report would replace its bundle; give --out another name");
            let progress = out::progress("verifying", files::size(&bundle)?);
            let name = files::name(bundle.file_name().map_or(&bundle, Path::new));
            report_on_bundle(files::open(&bundle, &progress)?, key, &request, &format!("the bundle {name}"))?
        }
        None => context.reader().await?.call(request).await?,
    };
    let (html, summary) = match outcome {
        ReportOutcome::Written { html, summary } => (html, summary),
        ReportOutcome::Unverifiable { findings } => {
            out::notice("No report was written, since the evidence doesn't verify:");
            findings.iter().for_each(|finding| out::notice(format_args!("  {finding}")));
            return Ok(Exit::Finding);
        }
    };

    notice_part(summary.part);
    if files::is_stdin(&path) {
        out.verbatim(html)?;
        return Ok(Exit::Done);
    }
    let (file, mut writer) = NewFile::for_output(&path, force)?;
    writer.write_all(html.as_bytes()).with_context(|| format!("can't write {}", path.display()))?;
    file.replace(writer)?;
    let file = &path.display().to_string();
    let ReportSummary { id, status, as_of, .. } = &summary;
    let line = format!("wrote {file}: trail {} is {status}, as of {}", id.root.short(), moment(*as_of));
    out.result(&Shown { file, summary: &summary }, line)?;
    Ok(Exit::Done)
}
