//! Runs each page's `sh`, `console` and `sql` blocks from top to bottom, in an empty folder.
//!
//! `stages/PAGE.sh` first makes what the page takes for granted, with the tools of `play.sh`. Each of its lines
//! `# prints: TEXT` names something that the page must then print. With the line `# needs: servers`, it
//! gets a PostgreSQL and a NATS server of its own, as `$POSTGRES` and `$NATS`.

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
        "sql" => Some(format!("psql -Xq -v ON_ERROR_STOP=1 \"$HOPSEAL_DATABASE_URL\" <<'END'\n{code}END\n")),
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

fn stage(page: &Page) -> String {
    std::fs::read_to_string(in_repository(&format!("{HERE}/stages/{}.sh", page.name()))).unwrap_or_default()
}

fn play(page: &Page, environment: &[(&str, String)]) -> Result<(), String> {
    let (shell, mut ports) = (Shell::new(), BTreeMap::new());
    let stage = stage(page);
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

fn play_all(needs_servers: bool, play: impl Fn(&Page) -> Result<(), String>) {
    let pages = Page::all().into_iter().filter(|page| stage(page).contains("# needs: servers") == needs_servers);
    let results: Vec<_> = pages.map(|page| play(&page)).collect();
    let failures: Vec<_> = results.iter().filter_map(|result| result.clone().err()).collect();
    assert!(!results.is_empty() && failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_pages_run_from_top_to_bottom() {
    play_all(false, |page| play(page, &[("HAS_ROCKSDB", cfg!(feature = "rocksdb").to_string())]));
}

#[test]
#[cfg(all(feature = "nats", feature = "postgres"))]
#[ignore = "needs PostgreSQL and nats-server"]
fn cluster_pages_run_from_top_to_bottom() {
    use hopseal_servers::{nats::Nats, postgres::Postgres};

    play_all(true, |page| {
        let (postgres, nats) = (Postgres::start().unwrap(), Nats::start().unwrap());
        play(page, &[("POSTGRES", postgres.url()), ("NATS", nats.url())])
    });
}

#[test]
fn a_command_that_fails_is_noticed() {
    let page = |second| Page::parse("docs/new.md", &format!("```console\n$ hopseal demo\n$ {second}\n$ true\n```"));
    play(&page("hopseal --version"), &[]).unwrap();
    for failing in ["hopseal show --no-such-option", "hopseal show | cat", "hopseal serve --trust none.json &"] {
        assert!(play(&page(failing), &[]).is_err(), "{failing}");
    }
}
