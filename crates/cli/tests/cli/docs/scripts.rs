//! Runs each page's `sh` and `console` blocks from top to bottom, in an empty folder.
//!
//! `stages/PAGE.sh` first makes what the page takes for granted, with the tools of `play.sh`. Each of its lines
//! `# prints: TEXT` names something that the page must then print.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::process::Command;

use regex_lite::{Captures, Regex};

use super::page::{Block, Page};
use crate::shell::{Run, Shell, in_repository};

const HERE: &str = "crates/cli/tests/cli/docs";

fn replace(text: &str, pattern: &str, with: impl regex_lite::Replacer) -> String {
    Regex::new(pattern).unwrap().replace_all(text, with).into_owned()
}

/// What a reader would type. The prompt `a$` is in the folder `a`.
fn typed(Block { language, code }: &Block) -> Option<String> {
    match language.as_str() {
        "sh" => Some(code.clone()),
        "console" => {
            let (prompt, joined) = (Regex::new(r"(?m)^(\w*)\$ (.*)$").unwrap(), code.replace("\\\n", " "));
            Some(prompt.captures_iter(&joined).map(|line| format!("cd ~/{}; {}\n", &line[1], &line[2])).collect())
        }
        _ => None,
    }
}

/// Moves each port to a free one and each system folder into the test's own. `play.sh` starts servers in the background.
fn confine(script: &str, ports: &mut BTreeMap<String, TcpListener>) -> String {
    let script = replace(script, r"(?:127\.0\.0\.1|0\.0\.0\.0|localhost):([1-9]\d*)", |found: &Captures| {
        let free = ports.entry(found[1].to_owned()).or_insert_with(|| TcpListener::bind("127.0.0.1:0").unwrap());
        free.local_addr().unwrap().to_string()
    });
    let script = replace(&script, r"([ =])/(etc|mnt|opt|run|srv|usr|var)/", "$1$$HOME/$2/");
    replace(&script, r"(?m) &( +#.*)?$", "")
}

fn play(page: &Page, environment: &[(&str, String)]) -> Result<(), String> {
    let (shell, mut ports) = (Shell::new(), BTreeMap::new());
    let stage =
        std::fs::read_to_string(in_repository(&format!("{HERE}/stages/{}.sh", page.name()))).unwrap_or_default();
    let scripts = [stage.clone()].into_iter().chain(page.blocks.iter().filter_map(typed));
    let scripts: Vec<_> = scripts.map(|script| confine(&script, &mut ports)).collect();
    drop(ports);

    std::fs::create_dir(shell.path("home")).unwrap();
    let mut bash = Command::new("timeout");
    bash.args(["300", "bash"])
        .arg(in_repository(&format!("{HERE}/play.sh")))
        .args(scripts)
        .current_dir(shell.path("home"));
    bash.env("HOME", shell.path("home"))
        .env("HOPSEAL", env!("CARGO_BIN_EXE_hopseal"))
        .env("REPOSITORY", in_repository(""));
    let run = Run::of(bash.envs(environment.iter().cloned()));
    let unprinted =
        stage.lines().filter_map(|line| line.strip_prefix("# prints: ")).find(|text| !run.stdout.contains(text));
    match (run.code, unprinted) {
        (0, None) => Ok(()),
        (0, Some(text)) => Err(format!("{} didn't print {text:?}:\n{}", page.path, run.shown())),
        (code, _) => Err(format!("{} ended with {code}:\n{}", page.path, run.shown())),
    }
}

#[test]
fn the_pages_run_from_top_to_bottom() {
    let environment = [("HAS_ROCKSDB", cfg!(feature = "rocksdb").to_string())];
    let failures: Vec<_> = Page::all().iter().filter_map(|page| play(page, &environment).err()).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_command_that_fails_is_noticed() {
    let page = |second| Page::parse("docs/new.md", &format!("```console\n$ hopseal demo\n$ {second}\n$ true\n```"));
    play(&page("hopseal --version"), &[]).unwrap();
    for failing in ["hopseal show --no-such-option", "hopseal show | cat", "hopseal serve --trust none.json &"] {
        assert!(play(&page(failing), &[]).is_err(), "{failing}");
    }
}
