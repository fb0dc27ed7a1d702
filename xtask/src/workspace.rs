//! What cargo knows of the workspace.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;
use serde::de::IgnoredAny;
use xshell::{Shell, cmd};

#[derive(Deserialize)]
pub(crate) struct Workspace {
    packages: Vec<Package>,
    pub(crate) target_directory: PathBuf,
    workspace_root: PathBuf,
}

#[derive(Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) dependencies: Vec<Dependency>,
    pub(crate) features: BTreeMap<String, IgnoredAny>,
    manifest_path: PathBuf,
}

#[derive(Deserialize)]
pub(crate) struct Dependency {
    pub(crate) name: String,
    /// `dev`, `build`, or none for an ordinary one.
    pub(crate) kind: Option<String>,
    pub(crate) path: Option<PathBuf>,
}

impl Workspace {
    pub(crate) fn read(shell: &Shell) -> Result<Self> {
        Ok(serde_json::from_str(&cmd!(shell, "cargo metadata --format-version 1 --no-deps").read()?)?)
    }

    /// The product's crates, without tests and tools.
    pub(crate) fn crates(&self) -> impl Iterator<Item = &Package> {
        self.packages.iter().filter(|package| package.manifest_path.starts_with(self.workspace_root.join("crates")))
    }
}

/// RocksDB is built only from a prebuilt library: its C++ takes long to compile.
pub(crate) fn has_rocksdb(shell: &Shell) -> bool {
    shell.var_os("ROCKSDB_LIB_DIR").is_some()
}

/// Lets every program that a task starts find the prebuilt RocksDB.
pub(crate) fn add_library_path(shell: &Shell) -> Result<()> {
    let variable = if cfg!(target_os = "macos") { "DYLD_FALLBACK_LIBRARY_PATH" } else { "LD_LIBRARY_PATH" };
    if let Some(library) = shell.var_os("ROCKSDB_LIB_DIR") {
        let others = shell.var_os(variable).unwrap_or_default();
        let others = std::env::split_paths(&others).filter(|path| !path.as_os_str().is_empty());
        shell.set_var(variable, std::env::join_paths(others.chain([library.into()]))?);
    }
    Ok(())
}
