//! CSV that a spreadsheet opens as text.

use std::io::{self, Write};

use super::row::Row;

const COLUMNS: [&str; 15] = [
    "observed",
    "tenant",
    "trail",
    "branch",
    "branch_status",
    "record",
    "hash",
    "verdict",
    "reason",
    "signature_checked",
    "author",
    "kid",
    "claimed_time",
    "submitter",
    "explanation",
];
const EVENT_COLUMNS: [&str; 7] = ["type", "task_id", "context_id", "from", "to", "principal", "traceparent"];

/// Without the byte order mark, Excel reads UTF-8 in the system's code page.
pub(super) fn write_header(out: &mut dyn Write) -> io::Result<()> {
    out.write_all("\u{feff}".as_bytes())?;
    write_cells(COLUMNS.into_iter().chain(EVENT_COLUMNS).chain(["event"]).map(String::from), out)
}

pub(super) fn write(row: &Row<'_>, out: &mut dyn Write) -> io::Result<()> {
    let Row { trail, branch, delivery, event, .. } = row;
    let cells: [String; COLUMNS.len()] = [
        delivery.first_seen.to_string(),
        trail.tenant.to_string(),
        trail.root.to_string(),
        branch.branch.to_string(),
        branch.status.to_string(),
        row.index.to_string(),
        delivery.hash.to_string(),
        delivery.decision.verdict().to_string(),
        delivery.decision.reason.map(|reason| reason.to_string()).unwrap_or_default(),
        delivery.decision.signature_checked.to_string(),
        delivery.author.to_string(),
        delivery.kid.to_string(),
        row.hop.claimed_time().to_string(),
        row.submitter.to_string(),
        delivery.explanation.clone(),
    ];
    let of_event = EVENT_COLUMNS.map(|key| event.get(key).map(ToString::to_string).unwrap_or_default());
    write_cells(cells.into_iter().chain(of_event).chain([serde_json::to_string(event)?]), out)
}

fn write_cells(cells: impl Iterator<Item = String>, out: &mut dyn Write) -> io::Result<()> {
    // Every cell is quoted, so that a spreadsheet that splits on semicolons finds no cell of its own inside one.
    let mut builder = csv::WriterBuilder::new();
    let mut line =
        builder.quote_style(csv::QuoteStyle::Always).terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    line.write_record(cells.map(as_text))?;
    out.write_all(&line.into_inner().map_err(|error| error.into_error())?)
}

/// An apostrophe keeps a cell from being read as a formula.
fn as_text(cell: String) -> String {
    let starts_formula = cell.starts_with(['\t', '\r', '\n'])
        || cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if starts_formula { format!("'{cell}") } else { cell }
}
