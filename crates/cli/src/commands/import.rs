use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use encoding_rs_io::DecodeReaderBytes;
use hopseal::Tenant;
use hopseal::a2a::card::KeySet;
use hopseal::a2a::har::{Capture, HarError};
use hopseal_api::Source;
use hopseal_api::tasks::{ImportCapture, Imported};
use indicatif::ProgressBar;
use serde::Serialize;

use crate::context::{Context, IfMissing};
use crate::out::{self, Out, count};
use crate::{Exit, files};

/// Every trail is closed as it is written, so none is needed again.
const CACHE_BYTES: usize = 8 << 20;

/// Record captured A2A traffic
#[derive(clap::Args)]
#[command(after_help = "\
The instance signs the records as their observer; the agents sign nothing. Bodies and credentials are kept only as
keyed digests. A file that was imported before adds nothing.

Example:
  hopseal import --tenant acme --jwks card-keys.json monday.har tuesday.har")]
pub(crate) struct Arguments {
    /// HAR files; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Whose records these are
    #[arg(long, default_value = "default")]
    tenant: Tenant,
    /// Public keys to check the captured Agent Cards against
    #[arg(long, value_name = "FILE")]
    jwks: Option<PathBuf>,
    /// Name the agent at every URL under a prefix. Otherwise it is known by its origin, or by where its card is
    #[arg(long, value_name = "URL=ID", value_parser = url_and_id)]
    agent: Vec<String>,
    /// Read a file that was imported before, and add what now comes out differently, as with a new --jwks
    #[arg(long)]
    again: bool,
}

fn url_and_id(text: &str) -> Result<String, &'static str> {
    let pair = text.split_once('=').filter(|(url, id)| url.starts_with("http") && !id.is_empty());
    pair.map(|_| text.to_owned()).ok_or("expected a URL and an id, such as https://h.example/b=billing")
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let Arguments { files: paths, tenant, jwks, agent, again } = arguments;
    let jwks = jwks.as_deref().map(read_jwks).transpose()?;
    let total: Option<u64> = paths.iter().map(|path| files::size(path)).sum::<Result<_>>()?;
    let trust = context.trust_file()?;
    let mut config = context.config();
    config.cache_bytes = CACHE_BYTES;

    // The folder is made only once there is something to import.
    let mut opened = None;
    let mut signer = None;
    let mut failed = Vec::new();
    for path in &paths {
        let progress = out::progress("importing", total.and(files::size(path)?));
        let capture = match open(path, &progress) {
            Ok(capture) => Some(capture),
            Err(error) => {
                failed.push(format!("{error:#}"));
                continue;
            }
        };
        let api = match &opened {
            Some(api) => api,
            None => opened.insert(context.writer_with(IfMissing::Create, config.clone(), trust.clone()).await?),
        };
        let request =
            ImportCapture { tenant: tenant.clone(), capture, jwks: jwks.clone(), agent: agent.clone(), again };
        let imported = api.call(request).await.with_context(|| format!("can't import {}", files::name(path)))?;
        progress.finish_and_clear();
        report(&files::name(path), &imported, out)?;
        signer = Some(imported.attested_by);
    }
    if let Some((api, signer)) = opened.zip(signer) {
        out.flush()?;
        out::notice(format_args!("This instance ({signer}) observed and signed these records. The agents didn't."));
        api.close().await?;
    }
    anyhow::ensure!(failed.is_empty(), "{}", failed.join("; and "));
    Ok(Exit::Done)
}

/// The file's text, once it is known to be a JWKS.
fn read_jwks(path: &Path) -> Result<String> {
    let text = files::read_text(path)?;
    KeySet::from_json(text.as_bytes()).with_context(|| files::cannot_read(path))?;
    Ok(text)
}

/// A capture is read twice and as UTF-8, so a pipe or UTF-16 is copied first.
fn open(path: &Path, progress: &ProgressBar) -> Result<Capture<Box<dyn Source>>> {
    let watched = |file: File| -> Box<dyn Source> { Box::new(progress.wrap_read(file)) };
    let open = || -> Result<_> {
        let mut file = if files::size(path)?.is_some() { File::open(path)? } else { copy(files::open_raw(path)?)? };
        match Capture::open(watched(file.try_clone()?)) {
            Err(HarError::Utf16) => {
                file.rewind()?;
                Ok(Capture::open(watched(copy(DecodeReaderBytes::new(file))?))?)
            }
            opened => Ok(opened?),
        }
    };
    open().with_context(|| format!("nothing of {} was imported", files::name(path)))
}

/// The copy has no name, and only its owner can read it.
fn copy(mut source: impl Read) -> Result<File> {
    let mut file = tempfile::tempfile().context("can't make a temporary file; check TMPDIR")?;
    io::copy(&mut source, &mut file)?;
    Ok(file)
}

fn report(file: &str, imported: &Imported, out: &mut Out) -> Result<()> {
    #[derive(Serialize)]
    struct Line<'a> {
        file: &'a str,
        #[serde(flatten)]
        imported: &'a Imported,
    }
    if out.json {
        return out.object(&Line { file, imported });
    }
    if let Some(at) = imported.already_imported {
        return out.line(format_args!("{file}: imported already, at {at}; nothing was added"));
    }
    let summary = &imported.summary;
    out.line(format_args!(
        "{file}: {} in {}, with {} and {}; {} added",
        count(summary.exchanges, "A2A exchange", "A2A exchanges"),
        count(summary.entries, "entry", "entries"),
        count(imported.transitions, "transition", "transitions"),
        count(imported.defects, "defect", "defects"),
        count(imported.recorded, "record", "records"),
    ))?;
    if summary.in_file_order {
        out.line("  too many entries overlap in time to be sorted, so they were read in the file's order")?;
    }
    for (what, tallies) in [("skipped", &summary.skipped), ("incomplete", &summary.incomplete)] {
        for (gap, tally) in tallies {
            out.line(format_args!("  {} {what}, first at entry {}: {gap}", tally.count, tally.first_entry))?;
        }
    }
    Ok(())
}
