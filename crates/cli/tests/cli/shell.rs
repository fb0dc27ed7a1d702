//! Runs the binary in a folder of its own.

use std::fmt::Display;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Shell(TempDir);

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Shell {
    /// With the scenarios' `trust.json` in it.
    pub(crate) fn new() -> Self {
        let shell = Self(tempfile::tempdir().unwrap());
        shell.write("trust.json", std::fs::read(hopseal_tests::scenario_folder().join("trust.json")).unwrap());
        shell
    }

    /// As [`Shell::new`], with one scenario as `in.jsonl`, already reconciled.
    pub(crate) fn after(scenario: &str) -> Self {
        let shell = Self::new();
        shell.write_lines("in.jsonl", hopseal_tests::Scenario::named(scenario).deliveries);
        assert_ne!(shell.run("reconcile --trust trust.json in.jsonl").code, 2);
        shell
    }

    /// Runs a command that must succeed, and saves what it prints.
    #[track_caller]
    pub(crate) fn save(&self, name: &str, arguments: &str) {
        self.write(name, self.expect(0, arguments).stdout);
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn write_lines(&self, name: &str, lines: impl IntoIterator<Item = impl Display>) {
        self.write(name, lines.into_iter().map(|line| format!("{line}\n")).collect::<String>());
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// `arguments` are split at spaces.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hopseal"));
        command
            .args(arguments.split_whitespace())
            .current_dir(self.0.path())
            .env_remove("HOPSEAL_LOG")
            .env_remove("HOPSEAL_SERVER")
            .stdin(Stdio::null());
        command
    }

    pub(crate) fn run(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(arguments))
    }

    /// Runs a command that must exit with `code`.
    #[track_caller]
    pub(crate) fn expect(&self, code: i32, arguments: &str) -> Run {
        let run = self.run(arguments);
        assert_eq!(run.code, code, "hopseal {arguments}\n{}{}", run.stdout, run.stderr);
        run
    }
}

/// A file of the repository.
pub(crate) fn in_repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

impl Run {
    /// Both streams, with what differs from run to run blanked.
    pub(crate) fn shown(&self) -> String {
        let times = regex_lite::Regex::new(r"\d{4}-\d\d-\d\dT[\d:.]+Z").unwrap();
        times.replace_all(&format!("{}{}", self.stdout, self.stderr), "[time]").into_owned()
    }

    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    pub(crate) fn json(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
