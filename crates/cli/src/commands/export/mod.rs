use std::io::{self, BufWriter, Seek, Write};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use hopseal::evidence::Scope;
use hopseal::{ExportOptions, Instance, Query, Tenant, Timestamp, TrailId};

use self::row::Row;
use crate::Exit;
use crate::context::Context;
use crate::files::{self, NewFile};
use crate::lookup::find_trail;
use crate::out::{self, Out, count};

mod csv;
mod ocsf;
mod row;

/// Write an evidence bundle that an outsider can verify, or a feed for other tools
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hopseal export --tenant acme --trail f674839c --out trail.jsonl
  hopseal export --tenant acme --since 2027-01-01 --until 2027-02-01 --out january.jsonl
  hopseal export --tenant acme --format csv --out acme.csv")]
pub(crate) struct Arguments {
    /// Whose log
    #[arg(long)]
    tenant: Tenant,
    /// Only this trail: its id, or the start of it
    #[arg(long, value_name = "ID", conflicts_with_all = ["since", "until"])]
    trail: Option<String>,
    /// Only trails with a record observed at or after this time. Each is exported whole
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Only trails with a record observed before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
    /// A checkpoint that the auditor saved, and will hold the bundle against
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// Speak as of the latest checkpoint that this peer has cosigned
    #[arg(long, value_name = "PEER")]
    witness: Vec<String>,
    /// Only a bundle can be verified; the others have a row for each delivery
    #[arg(long, value_enum, default_value = "bundle")]
    format: Format,
    /// Where to write; - is standard output
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Replace the file even if it is evidence or a key
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// JSON Lines with proofs and a signed manifest
    Bundle,
    /// OCSF events as JSON Lines, for a SIEM
    Ocsf,
    /// CSV that is safe to open in a spreadsheet
    Csv,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let instance = context.read().await?;
    instance.checkpoint(Some(&arguments.tenant))?;
    let trail = match &arguments.trail {
        Some(digits) => Some(find_trail(&instance, digits, Some(&arguments.tenant)).await?),
        None => None,
    };
    if files::is_stdin(&arguments.out) {
        // It is written whole before it is passed on, since an export keeps retention waiting and a reader may pause.
        let scratch = tempfile::tempfile().context("can't make a temporary file; check TMPDIR")?;
        let (written, _) = write(&instance, &arguments, trail, BufWriter::new(scratch)).await?;
        instance.close().await?;
        let mut scratch = written.into_inner().map_err(io::Error::from)?;
        scratch.rewind()?;
        return out.copy(scratch).map(|()| Exit::Done);
    }
    let (progress, (file, writer)) = (out::spinner("exporting"), NewFile::for_output(&arguments.out, arguments.force)?);
    let (writer, records) = write(&instance, &arguments, trail, writer).await?;
    file.replace(writer)?;
    progress.finish_and_clear();

    let (path, key) = (arguments.out.display(), instance.key());
    if out.json {
        out.object(&serde_json::json!({"file": path.to_string(), "records": records, "key": key.to_string()}))?;
    } else if arguments.format == Format::Bundle {
        out::notice(format_args!(
            "Wrote {} to {path}. To check it: hopseal verify {path} --key {key}",
            count(records, "record", "records")
        ));
    } else {
        out::notice(format_args!("Wrote {} to {path}.", count(records, "delivery", "deliveries")));
    }
    Ok(Exit::Done)
}

async fn write<W: Write + Send + 'static>(
    instance: &Instance,
    arguments: &Arguments,
    trail: Option<TrailId>,
    mut out: W,
) -> Result<(W, u64)> {
    let Arguments { ref tenant, since, until, format, .. } = *arguments;
    let write_row = match format {
        Format::Ocsf => ocsf::write,
        Format::Csv => csv::write_header(&mut out).map(|()| csv::write)?,
        Format::Bundle => {
            let whole = if since.or(until).is_some() { Scope::Period { since, until } } else { Scope::Tenant };
            let mut demands = ExportOptions::default();
            demands.saved =
                arguments.checkpoint.iter().map(|path| files::read_checkpoint(path)).collect::<Result<_>>()?;
            demands.witnesses = arguments.witness.clone();
            return Ok(instance
                .export_with(tenant, trail.map_or(whole, |id| Scope::Trail(id.root)), demands, out)
                .await?);
        }
    };
    let mut rows = 0;
    let mut write_trail =
        |history| Row::all_of(&history).inspect(|_| rows += 1).try_for_each(|row| write_row(&row, &mut out));
    if let Some(id) = trail {
        if let Some(parts) = instance.trail_parts(&id).await? {
            for number in 1..=parts.count() {
                write_trail(parts.read(number).await?)?;
            }
        }
    } else {
        let mut trails = instance.trails(Query::default().tenant(tenant.clone()).observed(since, until).in_parts());
        while let Some(history) = trails.next().await? {
            write_trail(history)?;
        }
    }
    out.flush()?;
    Ok((out, rows))
}
