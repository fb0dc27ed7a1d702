//! Runs a process, and measures it from outside.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use wait4::Wait4;

pub(crate) struct Finished {
    pub(crate) seconds: f64,
    /// On all cores, in the process and in the kernel.
    pub(crate) cpu_seconds: f64,
    pub(crate) peak_mib: f64,
    pub(crate) last_line: String,
}

impl Finished {
    pub(crate) fn require_accepted(&self, hops: u64) -> Result<()> {
        ensure!(self.last_line.contains(&format!(" {hops} accepted")), "{hops} hops are good: {}", self.last_line);
        Ok(())
    }
}

/// The binary that was built with this one, run in `folder`. `arguments` are split at spaces.
pub(crate) fn hopseal(folder: &Path, arguments: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("hopseal"));
    command.args(arguments.split_whitespace()).current_dir(folder);
    Ok(command)
}

/// Runs a command that must exit with `code`. Its standard error isn't a terminal, so it draws no progress bar.
pub(crate) fn measure(mut command: Command, code: i32) -> Result<Finished> {
    let stderr = tempfile::NamedTempFile::new()?;
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(stderr.reopen()?);
    let started = Instant::now();
    let mut child = command.spawn().with_context(|| format!("can't run {command:?}"))?;
    let stdout = BufReader::new(child.stdout.take().context("no pipe")?);
    let last_line = stdout.lines().try_fold(String::new(), |_, line| line)?;
    let used = child.wait4()?;
    let seconds = started.elapsed().as_secs_f64();
    ensure!(
        used.status.code() == Some(code),
        "{command:?}: {}\n{last_line}\n{}",
        used.status,
        std::fs::read_to_string(stderr)?
    );
    let cpu_seconds = (used.rusage.utime + used.rusage.stime).as_secs_f64();
    Ok(Finished { seconds, cpu_seconds, peak_mib: used.rusage.maxrss as f64 / f64::from(1 << 20), last_line })
}

/// The length of all files below `path`.
pub(crate) fn bytes_in(path: &Path) -> Result<f64> {
    let lengths = walkdir::WalkDir::new(path).into_iter().map(|entry| {
        let metadata = entry?.metadata()?;
        Ok(if metadata.is_file() { metadata.len() as f64 } else { 0.0 })
    });
    lengths.sum()
}
