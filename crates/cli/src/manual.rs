//! The command tree, from which `--help`, the completions and the man pages are made.

use clap::{Command, CommandFactory};

use crate::Arguments;

/// `hopseal` and every command below it.
pub fn command() -> Command {
    Arguments::command().mut_subcommands(hand_down_examples)
}

/// A subcommand with no text of its own shows those of its parent's examples that call it.
fn hand_down_examples(parent: Command) -> Command {
    let (Epilogue { examples, .. }, name) = (Epilogue::of(&parent), parent.get_name().to_owned());
    parent.mut_subcommands(|child| {
        let call = ["hopseal", &name, child.get_name()];
        let own: Vec<_> = examples.iter().filter(|example| calls(example, &call)).map(String::as_str).collect();
        match own[..] {
            [_, ..] if child.get_after_help().is_none() => {
                let heading = if own.len() == 1 { "Example" } else { "Examples" };
                child.after_help(format!("{heading}:\n  {}", own.join("\n").replace('\n', "\n  ")))
            }
            _ => child,
        }
    })
}

fn calls(example: &str, call: &[&str]) -> bool {
    example.split_whitespace().collect::<Vec<_>>().windows(call.len()).any(|words| words == call)
}

/// What a command's help says after its options.
pub struct Epilogue {
    /// The prose before the examples.
    pub notes: String,
    /// Shell commands, each with the lines that continue it.
    pub examples: Vec<String>,
}

impl Epilogue {
    /// Examples follow a line `Example:` or `Examples:`, two spaces in.
    pub fn of(command: &Command) -> Self {
        let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let (notes, listed) = text.split_once("Examples:\n").or(text.split_once("Example:\n")).unwrap_or((&text, ""));
        let lines: Vec<_> = listed.lines().map(|line| line.strip_prefix("  ").unwrap_or(line)).collect();
        let examples = lines.split_inclusive(|line| !line.ends_with('\\')).map(|lines| lines.join("\n")).collect();
        Self { notes: notes.trim().to_owned(), examples }
    }
}

/// `hopseal`, then each command before its subcommands, with their full names and the common options filled in.
pub fn every_command() -> Vec<Command> {
    fn and_below(command: &Command) -> Vec<Command> {
        [command.clone()].into_iter().chain(command.get_subcommands().flat_map(and_below)).collect()
    }
    let mut root = command().disable_help_subcommand(true);
    root.build();
    and_below(&root)
}
