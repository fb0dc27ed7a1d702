use anyhow::Result;
use clap_complete::Shell;

use crate::context::Context;
use crate::out::Out;
use crate::{Exit, manual};

/// Print the script with which a shell completes commands and options
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hopseal completions bash > ~/.local/share/bash-completion/completions/hopseal
  hopseal completions zsh > ~/.zfunc/_hopseal
  hopseal completions fish > ~/.config/fish/completions/hopseal.fish")]
pub(crate) struct Arguments {
    /// The shell
    shell: Shell,
}

pub(crate) async fn run(Arguments { shell }: Arguments, _: &Context, out: &mut Out) -> Result<Exit> {
    // The generator panics if a write fails, as on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut manual::command(), "hopseal", &mut script);
    out.verbatim(String::from_utf8(script)?)?;
    Ok(Exit::Done)
}
