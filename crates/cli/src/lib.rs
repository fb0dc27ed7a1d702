//! The `hopseal` binary: arguments and printing. It is a library only for its tests; programs use the crate `hopseal`.
#![doc(hidden)]

mod api;
mod commands;
mod context;
mod files;
pub mod manual;
mod out;
mod tree;

use std::process::ExitCode;
use std::time::Duration;

use clap::{FromArgMatches, Parser};
use hopseal_api::ErrorKind;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::commands::Command;
use crate::context::Context;
use crate::out::{ClosedPipe, Out};

/// An audit trail for federations of A2A agents that proves who was entitled to extend which branch
#[derive(Parser)]
#[command(
    name = "hopseal",
    bin_name = "hopseal",
    version,
    after_help = "\
Exit codes: 0 done; 1 a finding; 2 bad usage, or a file or store that can't be used; 3 deliveries are still held;
4 the server refuses the token; 5 the server doesn't answer.
Set HOPSEAL_LOG=debug for logs on standard error.

Examples:
  hopseal demo
  hopseal reconcile --trust trust.json deliveries.jsonl
  hopseal show
  hopseal verify"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    context: Context,
}

/// How a command that ran to its end came out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Finding = 1,
    StillHeld = 3,
    /// As if by SIGPIPE: the reader went away, and input may be left.
    Interrupted = 141,
}

const UNUSABLE: u8 = 2;
const TOKEN_REFUSED: u8 = 4;
const UNREACHABLE: u8 = 5;

/// How long work that a command has left running gets to end, such as a scan whose caller has gone.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs the command that this process was given.
pub fn run() -> ExitCode {
    let arguments = Arguments::from_arg_matches(&manual::command().get_matches()).unwrap_or_else(|error| error.exit());
    let filter = std::env::var("HOPSEAL_LOG").ok().and_then(|filter| filter.parse().ok());
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    tracing_subscriber::registry()
        .with(logs)
        .with(filter.unwrap_or(Targets::new().with_target("hopseal", LevelFilter::WARN)))
        .init();
    ExitCode::from(arguments.run_on_runtime().unwrap_or_else(|error| failed(&error)))
}

impl Arguments {
    fn run_on_runtime(self) -> anyhow::Result<u8> {
        let mut builder = if self.command.uses_every_core() {
            tokio::runtime::Builder::new_multi_thread()
        } else {
            tokio::runtime::Builder::new_current_thread()
        };
        let runtime = builder.enable_all().build()?;
        let code = runtime.block_on(self.run());
        runtime.shutdown_timeout(EXIT_TIMEOUT);
        Ok(code)
    }

    /// Returns the exit code.
    async fn run(self) -> u8 {
        let mut out = Out::new(self.context.json);
        let result = self.command.run(&self.context, &mut out).await;
        match (result, out.flush()) {
            (Err(error), _) | (Ok(_), Err(error)) if !error.is::<ClosedPipe>() => failed(&error),
            (Ok(exit), _) => exit as u8,
            (Err(_), _) => Exit::Done as u8,
        }
    }
}

fn failed(error: &anyhow::Error) -> u8 {
    out::notice(format_args!("error: {error:#}"));
    match error.downcast_ref().map(hopseal_api::Error::kind) {
        Some(ErrorKind::Unauthenticated | ErrorKind::Forbidden) => TOKEN_REFUSED,
        Some(ErrorKind::Unreachable) => UNREACHABLE,
        _ => UNUSABLE,
    }
}

impl Exit {
    fn finding_if(found: bool) -> Self {
        if found { Self::Finding } else { Self::Done }
    }
}
