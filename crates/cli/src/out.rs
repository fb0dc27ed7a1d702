//! Results go to standard output and the rest to standard error. Others' text stays text on a terminal.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use comfy_table::{Table, presets};
use hopseal_api::Download;
pub(crate) use hopseal_report::plain;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use serde::Serialize;

pub(crate) struct Out {
    pub(crate) json: bool,
    stdout: BufWriter<io::Stdout>,
}

/// Whoever read our output has stopped, which ends a command quietly.
#[derive(Debug)]
pub(crate) struct ClosedPipe;

impl Out {
    pub(crate) fn new(json: bool) -> Self {
        Self { json, stdout: BufWriter::with_capacity(1 << 16, io::stdout()) }
    }

    /// One result: `json` with `--json`, and otherwise `line`.
    pub(crate) fn result(&mut self, json: &impl Serialize, line: impl Display) -> Result<()> {
        if self.json { self.object(json) } else { self.line(line) }
    }

    pub(crate) fn object(&mut self, value: &impl Serialize) -> Result<()> {
        written(
            serde_json::to_writer(&mut self.stdout, value)
                .map_err(io::Error::from)
                .and_then(|()| self.stdout.write_all(b"\n")),
        )
    }

    pub(crate) fn line(&mut self, line: impl Display) -> Result<()> {
        self.verbatim(format_args!("{}\n", plain(line)))
    }

    /// Text that is ours, or whose parts have been through [`plain`].
    pub(crate) fn verbatim(&mut self, text: impl Display) -> Result<()> {
        written(write!(self.stdout, "{text}"))
    }

    /// Writes a download as it comes.
    pub(crate) async fn download(&mut self, download: Download) -> Result<()> {
        self.flush()?;
        let is_closed = Arc::new(AtomicBool::new(false));
        let written = download.write_to(BufWriter::with_capacity(1 << 16, WatchedStdout(is_closed.clone()))).await;
        if is_closed.load(Ordering::Relaxed) { Err(ClosedPipe.into()) } else { Ok(written?) }
    }

    pub(crate) fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Result<()> {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(header).add_rows(rows.into_iter().map(|row| row.map(plain)));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        self.verbatim(format_args!("{}\n", table.trim_fmt()))
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        written(self.stdout.flush())
    }
}

/// Standard output, with a flag that is set once its reader has gone.
struct WatchedStdout(Arc<AtomicBool>);

impl WatchedStdout {
    fn watch<T>(&self, result: io::Result<T>) -> io::Result<T> {
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            self.0.store(true, Ordering::Relaxed);
        }
        result
    }
}

impl Write for WatchedStdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.watch(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.watch(io::stdout().flush())
    }
}

fn written(result: io::Result<()>) -> Result<()> {
    result.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => ClosedPipe.into(),
        _ => anyhow::Error::new(error).context("can't write to standard output"),
    })
}

/// A line for the person, beside the results.
pub(crate) fn notice(line: impl Display) {
    // With standard error gone, there is nobody to tell.
    let _ = io::stderr().write_all((plain(line) + "\n").as_bytes());
}

/// `1 trail`, `2 trails`.
pub(crate) fn count(number: impl Display, one: &str, many: &str) -> String {
    let number = number.to_string();
    format!("{number} {}", if number == "1" { one } else { many })
}

/// A bar over this many bytes, or over a stream. It shows only on a terminal, and leaves nothing behind.
pub(crate) fn progress(message: &'static str, bytes: Option<u64>) -> ProgressBar {
    let template = if bytes.is_some() { "{msg} {wide_bar} {percent}% {eta}" } else { "{spinner} {msg} {bytes}" };
    let bar = ProgressBar::with_draw_target(bytes, ProgressDrawTarget::stderr());
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style).with_message(message).with_finish(ProgressFinish::AndClear)
}

/// Moves a bar whose length becomes known as it goes.
pub(crate) fn advance(bar: &ProgressBar, done: u64, total: u64) {
    bar.set_length(total);
    bar.set_position(done);
}

/// For work whose size isn't known.
pub(crate) fn spinner(message: &'static str) -> ProgressBar {
    let spinner = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr());
    let spinner = spinner
        .with_style(ProgressStyle::default_spinner())
        .with_message(message)
        .with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(std::time::Duration::from_millis(100));
    spinner
}

impl Display for ClosedPipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output was closed")
    }
}

impl std::error::Error for ClosedPipe {}
