use anyhow::{Result, bail};

use crate::Exit;
use crate::context::Context;
use crate::out::Out;

/// Not built yet
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hopseal man")]
pub(crate) struct Arguments {}

pub(crate) async fn run(_: Arguments, _: &Context, _: &mut Out) -> Result<Exit> {
    bail!("not built yet")
}
