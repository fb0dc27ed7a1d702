use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use encoding_rs_io::DecodeReaderBytes;
use hopseal::Tenant;
use hopseal::a2a::har::{Capture, HarError};
use hopseal::a2a::{Import, Imported};
use indicatif::{ProgressBar, ProgressBarIter};
use serde::Serialize;

use super::card::read_keys;
use crate::context::Context;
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
    agent: Vec<(String, String)>,
    /// Read a file that was imported before, and add what now comes out differently, as with a new --jwks
    #[arg(long)]
    again: bool,
}

fn url_and_id(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(url, id)| url.starts_with("http") && !id.is_empty());
    pair.map(|(url, id)| (url.into(), id.into())).ok_or("expected a URL and an id, such as https://h.example/b=billing")
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let mut import = Import::new(arguments.tenant);
    (import.agents, import.again) = (arguments.agent, arguments.again);
    import.card_keys = read_keys(arguments.jwks.as_deref())?;
    let total: Option<u64> = arguments.files.iter().map(|path| files::size(path)).sum::<Result<_>>()?;
    let mut config = context.config();
    (config.trust, config.cache_bytes) = (context.trust_file()?, CACHE_BYTES);

    let (mut opened, mut failed) = (None, Vec::new());
    for path in &arguments.files {
        let progress = out::progress("importing", total.and(files::size(path)?));
        let capture = match open(path, &progress) {
            Ok(capture) => capture,
            Err(error) => {
                failed.push(format!("{error:#}"));
                continue;
            }
        };
        let instance = match &opened {
            Some(instance) => instance,
            None => opened.insert(context.open_or_create(config.clone()).await?),
        };
        let imported = instance.import(&context.submitter, capture, import.clone()).await;
        progress.finish_and_clear();
        report(&files::name(path), &imported.with_context(|| format!("can't import {}", files::name(path)))?, out)?;
    }
    if let Some(instance) = opened {
        out.flush()?;
        let signer = instance.own_signer();
        out::notice(format_args!(
            "This instance ({}) observed and signed these records. The agents didn't.",
            signer.id()
        ));
        instance.close().await?;
    }
    anyhow::ensure!(failed.is_empty(), "{}", failed.join("; and "));
    Ok(Exit::Done)
}

/// A capture is read twice and as UTF-8, so a pipe or UTF-16 is copied first.
fn open(path: &Path, progress: &ProgressBar) -> Result<Capture<ProgressBarIter<File>>> {
    let open = || -> Result<_> {
        let mut file = if files::size(path)?.is_some() { File::open(path)? } else { copy(files::open_raw(path)?)? };
        match Capture::open(progress.wrap_read(file.try_clone()?)) {
            Err(HarError::Utf16) => {
                file.rewind()?;
                Ok(Capture::open(progress.wrap_read(copy(DecodeReaderBytes::new(file))?))?)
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
