//! Help, completions and the man pages.

use std::process::Command;

use hopseal_cli::manual::{self, Epilogue};

use crate::docs::read;
use crate::shell::{Run, Shell};

/// `trust add` and the like, each with its command. The root's name is empty.
fn commands() -> Vec<(String, clap::Command)> {
    let name = |command: &clap::Command| command.get_bin_name().unwrap()["hopseal".len()..].trim().to_owned();
    let commands: Vec<_> = manual::every_command().into_iter().map(|command| (name(&command), command)).collect();
    assert!(commands.iter().any(|(name, _)| name == "trust add"));
    commands
}

/// The calls of `hopseal` in a line of shell, without what pipes or redirects them.
fn calls(example: &str) -> Vec<Vec<String>> {
    let words = shlex::split(&example.replace("\\\n", " ")).unwrap_or_else(|| panic!("a shell can't read {example}"));
    let commands = words.split(|word| ["|", "&&", "&", ">", ">>", "<"].contains(&word.as_str()));
    let from_the_name = |words: &[String]| Vec::from_iter(words.iter().skip_while(|word| *word != "hopseal").cloned());
    commands.map(from_the_name).filter(|call| !call.is_empty()).collect()
}

#[test]
fn every_command_shows_an_example_of_itself_and_every_example_parses() {
    let shell = Shell::after("honest-diamond");
    // These are read as they are parsed.
    let (key, opening) = (shell.expect(0, "key").stdout, "0".repeat(64));
    let real = |word: &String| match word.as_str() {
        "$opening" => opening.clone(),
        file if file.ends_with(".vkey") => key.trim().to_owned(),
        _ => word.clone(),
    };
    let mut faults = Vec::new();
    for (name, command) in commands() {
        let (help, mut is_shown) = (shell.expect(0, &format!("{name} --help")).stdout, false);
        for example in Epilogue::of(&command).examples {
            assert!(example.lines().all(|line| help.contains(line)), "{name} --help lacks {example}");
            for call in calls(&example) {
                match manual::command().try_get_matches_from(call.iter().map(real)) {
                    Ok(matches) => {
                        let path = std::iter::successors(matches.subcommand(), |(_, matches)| matches.subcommand());
                        let mut called = path.map(|(name, _)| name);
                        is_shown |= name.split_whitespace().all(|word| called.next() == Some(word));
                    }
                    Err(error) => faults.push(format!("{example}\n{error}")),
                }
            }
        }
        faults.extend((!is_shown).then(|| format!("`hopseal {name} --help` has no example")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_command_and_option_is_explained() {
    for (name, command) in commands() {
        assert!(command.get_about().is_some(), "{name}");
        let bare = command.get_arguments().filter(|argument| argument.get_help().is_none());
        assert_eq!(bare.map(|argument| argument.get_id().as_str()).collect::<Vec<_>>(), [""; 0], "in {name}");
    }
}

#[test]
fn the_reference_names_every_command() {
    let reference = read("docs/commands.md");
    let rows: Vec<_> = reference.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next()).collect();
    let has = |row: &str, words: &str| row.contains(&format!("`{words}`")) || row.contains(&format!("`{words} "));
    // A row may leave out the parent after its first subcommand: `trust add`, `rotate`.
    let is_named = |name: &str| {
        let (parent, last) = name.split_once(' ').unwrap_or((name, name));
        rows.iter().any(|row| has(row, name) || has(row, parent) && has(row, last))
    };
    let names = commands().into_iter().skip(1).map(|(name, _)| name);
    assert_eq!(names.filter(|name| !is_named(name)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn every_command_has_a_man_page_with_its_options_and_examples() {
    let shell = Shell::new();
    shell.expect(0, "man --out man/man1");
    assert_eq!(std::fs::read_dir(shell.path("man/man1")).unwrap().count(), commands().len());
    for (name, command) in commands() {
        let page = shell.read(&format!("man/man1/{}.1", format!("hopseal {name}").trim().replace(' ', "-")));
        let text = page.replace(r"\-", "-").replace(r"\*(Aq", "'").replace(r"\\", r"\");
        let options = command.get_arguments().filter_map(|argument| Some(format!("--{}", argument.get_long()?)));
        for part in options.chain(Epilogue::of(&command).examples) {
            assert!(text.contains(&part), "the page of {name} lacks {part}");
        }
    }
    assert_eq!(shell.expect(0, "man").stdout, shell.read("man/man1/hopseal.1"));
    assert_eq!(shell.expect(0, "man trust add").stdout, shell.read("man/man1/hopseal-trust-add.1"));
    assert!(shell.expect(2, "man trust nobody").stderr.contains("`hopseal trust nobody` isn't a command"));
    assert!(shell.expect(2, "man --out trust.json").stderr.contains("can't write into trust.json"));
    assert!(!shell.path("hopseal-data").exists());
}

#[test]
fn bash_completes_commands_options_and_values() {
    let shell = Shell::new();
    shell.save("completions", "completions bash");
    let script = r#"source completions; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _hopseal hopseal "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo -n "${COMPREPLY[*]}""#;
    for (typed, offered) in
        [("reco", "reconcile"), ("trust ro", "rotate"), ("trust add --ag", "--agent"), ("show --format m", "mermaid")]
    {
        let mut bash = Command::new("bash");
        bash.args(["-c", script, "bash", "hopseal"]).args(typed.split(' ')).current_dir(shell.path(""));
        assert_eq!(Run::of(&mut bash).stdout, offered);
    }
    for other in ["zsh", "fish", "elvish", "powershell"] {
        assert!(shell.expect(0, &format!("completions {other}")).stdout.contains("reconcile"));
    }
}
