use std::io::BufRead;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hopseal::{Tenant, Timestamp};
use hopseal_api::evidence::{Export, ExportFormat};
use hopseal_api::instance::GetKey;
use indicatif::ProgressBar;

use crate::Exit;
use crate::context::Context;
use crate::files::{self, NewFile};
use crate::out::{self, Out, count};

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
    let Arguments { tenant, trail, since, until, checkpoint, witness, format, out: path, force } = arguments;
    let checkpoint = checkpoint.iter().map(|path| files::read_checkpoint(path)).collect::<Result<_>>()?;
    let format = match format {
        Format::Bundle => ExportFormat::Bundle,
        Format::Ocsf => ExportFormat::Ocsf,
        Format::Csv => ExportFormat::Csv,
    };
    let request = Export { tenant, trail, since, until, checkpoint, witness, format };
    let api = context.reader().await?;
    if files::is_stdin(&path) {
        out.download(api.call(request).await?).await?;
        return Ok(Exit::Done);
    }
    let (file, writer) = NewFile::for_output(&path, force)?;
    let key = api.call(GetKey {}).await?.key;
    let spinner = out::spinner("exporting");
    file.fill(api.call(request).await?).await?;
    file.replace(writer)?;
    let records = count_records(&path, format)?;
    spinner.finish_and_clear();

    let path = path.display();
    if out.json {
        out.object(&serde_json::json!({"file": path.to_string(), "records": records, "key": key}))?;
    } else if format == ExportFormat::Bundle {
        let records = count(records, "record", "records");
        out::notice(format_args!("Wrote {records} to {path}. To check it: hopseal verify {path} --key {key}"));
    } else {
        out::notice(format_args!("Wrote {} to {path}.", count(records, "delivery", "deliveries")));
    }
    Ok(Exit::Done)
}

/// Counts in the file as it is on disk, wherever it was made.
fn count_records(path: &Path, format: ExportFormat) -> Result<u64> {
    let file = files::open(path, &ProgressBar::hidden())?;
    let mut records = 0;
    if format == ExportFormat::Csv {
        for row in csv::Reader::from_reader(file).into_byte_records() {
            row?;
            records += 1;
        }
        return Ok(records);
    }
    for line in file.split(b'\n') {
        let is_record = line?.starts_with(br#"{"record":"#);
        records += u64::from(is_record || format == ExportFormat::Ocsf);
    }
    Ok(records)
}
