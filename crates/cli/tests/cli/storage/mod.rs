//! What every backend promises, through the binary.

pub(crate) mod copies;
mod damage;
mod full_disk;
mod kills;
pub(crate) mod scenarios;
mod syncs;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use hopseal::{Backend, Config, DataFolder, Instance, Tenant};
use hopseal_tests::{acme, troubled_lines, trusting};
use serde_json::Value;

use crate::shell::Shell;

fn backends() -> impl Iterator<Item = Backend> {
    Backend::ALL.into_iter().filter(|backend| backend.is_compiled_in())
}

pub(crate) fn tenants() -> [Tenant; 2] {
    [acme(), "globex".parse().unwrap()]
}

/// With `three.json`, a trust file that lacks the diamonds' last agent, and `four.json`.
fn shell() -> Shell {
    let shell = Shell::new();
    shell.write("three.json", serde_json::to_string(&trusting(&["a", "b", "c"])).unwrap());
    shell.write("four.json", serde_json::to_string(&trusting(&["a", "b", "c", "d"])).unwrap());
    shell
}

/// With a data folder that has accepted, held, released and rejected deliveries.
pub(crate) fn filled(backend: Backend) -> Shell {
    let shell = shell();
    for (seed, trust) in [(1, "three"), (2, "four")] {
        shell.write_lines("in.jsonl", troubled_lines(&tenants(), 20, seed));
        shell.expect(1, &format!("reconcile --backend {backend} --trust {trust}.json in.jsonl"));
    }
    shell
}

async fn open(shell: &Shell) -> Instance {
    Instance::open(DataFolder::open(shell.path("hopseal-data")).unwrap(), Config::default()).await.unwrap()
}

/// Every file below `dir`, with its contents.
pub(crate) fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = walkdir::WalkDir::new(dir).into_iter().map(Result::unwrap);
    let paths = entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path());
    paths.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

/// The binary, run by `wrapper`, which takes a command line after its own arguments.
fn under(wrapper: &[&str], shell: &Shell, arguments: &str) -> Command {
    let (inner, mut outer) = (shell.command(arguments), Command::new(wrapper[0]));
    outer.args(&wrapper[1..]).arg(inner.get_program()).args(inner.get_args()).current_dir(shell.path(""));
    outer
}

/// A running `reconcile --json -`.
struct Session {
    child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Session {
    /// Its standard error goes to the shell's file `stderr`.
    fn start(shell: &Shell, mut command: Command) -> Self {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(std::fs::File::create(shell.path("stderr")).unwrap());
        let mut child = command.spawn().unwrap_or_else(|error| panic!("can't run {command:?}: {error}"));
        let (input, output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
        Self { child, input, output }
    }

    /// Sends a line that releases no other, and waits for its decision; `None` if the process ends first.
    fn ask(&mut self, line: impl std::fmt::Display) -> Option<Value> {
        self.input.write_all(format!("{line}\n").as_bytes()).ok()?;
        Some(serde_json::from_str(&self.output.next()?.unwrap()).unwrap())
    }

    fn exit_code(mut self) -> Option<i32> {
        drop(self.input);
        self.child.wait().unwrap().code()
    }
}
