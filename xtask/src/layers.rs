//! Checks the layering that docs/architecture.md describes.

mod modules;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::workspace::Workspace;

const PURE: &[&str] = &["core", "federation", "evidence", "a2a", "report", "api"];
const DATABASES: &[&str] = &["store-redb", "store-rocksdb", "store-sled", "store-postgres"];
const ENGINE: &[&str] = &["store", "log", "engine"];
const WAYS_IN: &[&str] = &["client", "server", "sidecar", "jetstream"];

/// Crates, and the crates that they may use. Each may use only what stands above it here.
const LAYERS: &[(&[&str], &[&[&str]])] = &[
    (&["core", "net", "store"], &[]),
    (&["federation"], &[&["core"]]),
    (&["evidence", "a2a"], &[&["core", "federation"]]),
    (&["report"], &[&["core", "federation", "evidence"]]),
    (&["api"], &[&["core", "federation", "evidence", "a2a"]]),
    (DATABASES, &[&["store"]]),
    (&["backends"], &[&["store"], DATABASES]),
    (&["log"], &[&["core", "evidence", "store"]]),
    (&["recorder"], &[&["core", "a2a", "api"]]),
    (&["engine"], &[PURE, &["store", "log", "recorder"]]),
    (&["client"], &[PURE]),
    (&["service"], &[PURE, ENGINE, &["backends", "net"]]),
    (&["server"], &[PURE, ENGINE, &["service", "backends", "net"]]),
    (&["sidecar", "jetstream"], &[PURE, ENGINE, &["client", "net"]]),
    (&["facade"], &[PURE, ENGINE, WAYS_IN, &["backends"]]),
    (&["cli"], &[&["facade", "report", "api", "service", "net"], WAYS_IN]),
];

/// What a pure crate may not compile, even through another crate.
const IMPURE: &[&str] = &["tokio", "redb", "sled", "rocksdb", "librocksdb-sys", "tokio-postgres", "sqlx", "rusqlite"];

pub(crate) fn check(shell: &Shell) -> Result<()> {
    let workspace = Workspace::read(shell)?;
    let mut faults = Vec::new();
    for package in workspace.crates() {
        let full_name = &package.name;
        let name = short(&package.name);
        let Some((_, allowed)) = LAYERS.iter().find(|(crates, _)| crates.contains(&name)) else {
            faults.push(format!("{name} has no layer; give it one in {}", file!()));
            continue;
        };
        let ours =
            package.dependencies.iter().filter(|used| used.path.is_some() && used.kind.as_deref() != Some("dev"));
        let forbidden = ours.map(|used| short(&used.name)).filter(|used| !allowed.concat().contains(used));
        faults.extend(forbidden.map(|used| format!("{name} may not depend on {used}")));
        if PURE.contains(&name) {
            let tree =
                cmd!(shell, "cargo tree --locked -p {full_name} --all-features -e no-dev --prefix none").read()?;
            let compiled =
                IMPURE.iter().filter(|impure| tree.lines().any(|line| line.split(' ').next() == Some(impure)));
            faults.extend(compiled.map(|impure| format!("{name} compiles {impure}")));
        }
    }
    if !only_reexports(&syn::parse_file(&shell.read_file("crates/facade/src/lib.rs")?)?.items) {
        faults.push("the facade holds something other than `pub use`".into());
    }
    faults.extend(modules::faults(&shell.current_dir().join("crates/engine/src"))?);
    ensure!(faults.is_empty(), "the layering is broken:\n  {}", faults.join("\n  "));
    println!("The layering of {} crates holds.", workspace.crates().count());
    Ok(())
}

fn short(package: &str) -> &str {
    if package == "hopseal" { "facade" } else { package.trim_start_matches("hopseal-") }
}

fn only_reexports(items: &[syn::Item]) -> bool {
    items.iter().all(|item| match item {
        syn::Item::Use(_) => true,
        syn::Item::Mod(module) => module.content.as_ref().is_some_and(|(_, items)| only_reexports(items)),
        _ => false,
    })
}
