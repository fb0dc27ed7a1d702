//! What the docs show is what happens.

use std::path::Path;
use std::process::Command;

use crate::shell::{Run, Shell, in_repository};

fn read(path: &str) -> String {
    std::fs::read_to_string(in_repository(path)).unwrap()
}

#[test]
fn the_guide_runs_from_top_to_bottom() {
    let guide = read("docs/guide.md");
    let script: String = guide.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let shell = Shell::new();
    std::fs::remove_file(shell.path("trust.json")).unwrap();
    let binaries = Path::new(env!("CARGO_BIN_EXE_hopseal")).parent().unwrap().display();
    let path = format!("{binaries}:{}", std::env::var("PATH").unwrap());
    let run = Run::of(Command::new("sh").args(["-exc", &script]).env("PATH", path).current_dir(shell.path("")));
    assert_eq!(run.code, 0, "{}", run.stderr);
    assert!(run.stdout.contains("reject (replay)") && run.stdout.contains("integrity:  ok"), "{}", run.stdout);
}

#[test]
fn the_signing_page_shows_the_scripts_that_are_tested() {
    for script in ["examples/python/answer.py", "examples/typescript/answer.ts"] {
        assert!(read("docs/signing.md").contains(&read(script)), "docs/signing.md is out of step with {script}");
    }
}

#[test]
fn every_command_has_an_example_and_a_place_in_the_reference() {
    let (shell, reference) = (Shell::new(), read("docs/commands.md"));
    let help = shell.expect(0, "--help").stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> =
        listed.map(|line| line.split_whitespace().next().unwrap()).filter(|name| *name != "help").collect();
    assert!(commands.len() > 10);
    for name in commands {
        assert!(
            shell.expect(0, &format!("{name} --help")).stdout.contains(&format!("  hopseal {name}")),
            "{name} has no example"
        );
        assert!(reference.contains(&format!("`{name}")), "docs/commands.md lacks {name}");
    }
}
