use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::Exit;
use crate::context::Context;
use crate::manual::{Epilogue, every_command};
use crate::out::{self, Out};

/// Print a man page, or write one for every command
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hopseal man trust add | man -l -
  hopseal man --out ~/.local/share/man/man1")]
pub(crate) struct Arguments {
    /// Whose page to print. Without one, that of hopseal itself
    #[arg(value_name = "COMMAND")]
    words: Vec<String>,
    /// Write every page into this folder, which is made if it is missing
    #[arg(long, value_name = "DIR", conflicts_with = "words")]
    out: Option<PathBuf>,
}

pub(crate) async fn run(arguments: Arguments, _: &Context, out: &mut Out) -> Result<Exit> {
    if let Some(folder) = arguments.out {
        let written = write_all(&folder).with_context(|| format!("can't write into {}", folder.display()))?;
        out::notice(format_args!("Wrote {written} pages into {}.", folder.display()));
        return Ok(Exit::Done);
    }
    let name = [vec!["hopseal".to_owned()], arguments.words].concat().join(" ");
    let command = every_command()
        .into_iter()
        .find(|command| command.get_bin_name() == Some(&name))
        .with_context(|| format!("`{name}` isn't a command; `hopseal --help` lists them"))?;
    out.verbatim(page(command)?.1)?;
    Ok(Exit::Done)
}

fn write_all(folder: &Path) -> Result<usize> {
    fs::create_dir_all(folder)?;
    let pages = every_command().into_iter().map(page).collect::<Result<Vec<_>>>()?;
    pages.iter().try_for_each(|(file, text)| fs::write(folder.join(file), text))?;
    Ok(pages.len())
}

/// The file's name and its text. `Man::render` would run the notes and the examples together as one paragraph.
fn page(mut command: Command) -> Result<(String, String)> {
    let Epilogue { notes, examples } = Epilogue::of(&command);
    let about = command.get_long_about().or(command.get_about()).map(ToString::to_string).unwrap_or_default();
    let usage = command.render_usage().to_string().replace("Usage: ", "");
    let description = format!("{}.\n\n{notes}", about.trim_end_matches('.'));
    let title = command.get_display_name().unwrap_or("hopseal").to_uppercase();
    let has_subcommands = command.has_subcommands();
    let man = Man::new(command.long_about(description.trim_end().to_owned()).override_usage(usage));

    let mut text = Vec::new();
    let source = concat!("hopseal ", env!("CARGO_PKG_VERSION"));
    Roff::new().control("TH", [&title, "1", "\"\"", source]).to_writer(&mut text)?;
    man.render_name_section(&mut text)?;
    man.render_synopsis_section(&mut text)?;
    man.render_description_section(&mut text)?;
    if has_subcommands {
        man.render_subcommands_section(&mut text)?;
    }
    man.render_options_section(&mut text)?;
    let mut roff = Roff::new();
    roff.control("SH", ["EXAMPLES"]).control("nf", []).text([roman(examples.join("\n"))]).control("fi", []);
    roff.to_writer(&mut text)?;
    Ok((man.get_filename(), String::from_utf8(text)?))
}
