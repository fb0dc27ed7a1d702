use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use hopseal::evidence::{BundleCheck, Record, Report, Scope, VerifierKey, read_trail, read_trail_part};
use hopseal::{Tenant, TrailView};
use hopseal_report::{Source, Story, moment};

use super::show::{notice_part, one_trail};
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
    pub(super) bundle: Option<PathBuf>,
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

/// A bundle of up to this size isn't written to a temporary file.
const BUNDLE_IN_MEMORY: usize = 8 << 20;

struct Evidence {
    view: TrailView,
    records: Vec<(u64, Record)>,
    source: Source,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let part = arguments.part.or((!arguments.all).then_some(1));
    let evidence = match arguments.bundle.as_deref().zip(arguments.key) {
        Some((path, key)) => {
            let is_same =
                path.canonicalize().is_ok_and(|path| arguments.out.canonicalize().is_ok_and(|out| out == path));
            ensure!(!is_same, "the report would replace its bundle; give --out another name");
            let progress = out::progress("verifying", files::size(path)?);
            let name = files::name(path.file_name().map_or(path, Path::new));
            verified(files::open(path, &progress)?, key, &arguments.trail, part, format!("the bundle {name}"))?
        }
        None => from_folder(context, &arguments.trail, arguments.tenant, part).await?,
    };
    let Evidence { view, records, source } = match evidence {
        Ok(evidence) => evidence,
        Err(report) => {
            out::notice("No report was written, since the evidence doesn't verify:");
            report.findings.iter().for_each(|finding| out::notice(format_args!("  {finding}")));
            return Ok(Exit::Finding);
        }
    };

    notice_part(&view);
    let html = Story::new(&view, &records).report(&source, arguments.all);
    if files::is_stdin(&arguments.out) {
        out.verbatim(html)?;
        return Ok(Exit::Done);
    }
    let (file, mut writer) = NewFile::for_output(&arguments.out, arguments.force)?;
    writer.write_all(html.as_bytes()).with_context(|| format!("can't write {}", arguments.out.display()))?;
    file.replace(writer)?;
    let (file, as_of) = (arguments.out.display().to_string(), source.as_of);
    let mut json = serde_json::json!({
        "file": file, "trail": view.id.root, "tenant": view.id.tenant, "status": view.status,
        "as_of": as_of, "verified": source.checkpoint.is_some(),
    });
    if let Some(part) = view.part {
        json["part"] = serde_json::to_value(part)?;
    }
    let (trail, status) = (view.id.root.short(), view.status);
    out.result(&json, format_args!("wrote {file}: trail {trail} is {status}, as of {}", moment(as_of)))?;
    Ok(Exit::Done)
}

/// A folder's trail goes through a bundle too, so that both kinds of report rest on the same checks.
async fn from_folder(
    context: &Context,
    digits: &str,
    tenant: Option<Tenant>,
    part: Option<usize>,
) -> Result<Result<Evidence, Report>> {
    let (instance, origin) = (context.read().await?, "the instance's data folder".to_owned());
    let mut history = one_trail(&instance, Some(digits), tenant, part).await?;
    let (root, key) = (history.view.id.root, instance.key());
    let Some(tenant) = instance.log_of(&history.view.id) else {
        if part.is_none() && history.view.part.is_some() {
            history = instance.trail(&history.view.id).await?.context("no trail is on record")?;
        }
        let source = Source { as_of: instance.now(), key, checkpoint: None, origin };
        return Ok(Ok(Evidence { view: history.view, records: history.records, source }));
    };
    drop(history);
    let scratch = BufWriter::new(tempfile::spooled_tempfile(BUNDLE_IN_MEMORY));
    let (scratch, _) = instance.export(&tenant, Scope::Trail(root), scratch).await?;
    let mut bundle = scratch.into_inner().map_err(std::io::Error::from)?;
    bundle.rewind()?;
    verified(BufReader::new(bundle), key, &root.to_string(), part, origin)
}

/// The trail or one part of it, or else what is wrong with the bundle.
fn verified(
    bundle: impl BufRead,
    key: VerifierKey,
    digits: &str,
    part: Option<usize>,
    origin: String,
) -> Result<Result<Evidence, Report>> {
    let check = BundleCheck::new(key.clone());
    let read = match part {
        Some(part) => read_trail_part(bundle, &check, digits, part),
        None => read_trail(bundle, &check, digits),
    };
    let (report, trail) = read.with_context(|| format!("can't use {origin}"))?;
    if !report.is_ok() {
        return Ok(Err(report));
    }
    let (trail, header) = trail
        .zip(report.bundle)
        .with_context(|| format!("no trail in {origin} has an id that starts with {digits:?}"))?;
    let source = Source { as_of: header.as_of, key, checkpoint: Some(header.checkpoint), origin };
    Ok(Ok(Evidence { view: trail.view, records: trail.records, source }))
}
