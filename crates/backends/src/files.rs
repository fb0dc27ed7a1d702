//! Private files and durable directories.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use hopseal_store::StoreError;

/// Names the path in a failure of the file system.
pub(crate) fn failed(path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |error| StoreError::io(path.display(), error)
}

/// Options to read and write a file that, if it is created, only its owner can use.
pub(crate) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

/// The value in the line `name = value`, however an editor has saved the text.
pub(crate) fn setting<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut settings = text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split_once('='));
    settings.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

/// Refuses a folder that lacks one of its parts.
pub(crate) fn require(path: &Path) -> Result<(), StoreError> {
    let exists = path.try_exists().map_err(failed(path))?;
    if exists { Ok(()) } else { Err(StoreError::damaged(path.display(), "it is missing")) }
}

/// Makes a private directory, and any missing parents, to last through a power cut. `path` is absolute.
pub(crate) fn create_dir(path: &Path) -> io::Result<()> {
    let new = path.ancestors().take_while(|dir| !dir.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    path.ancestors().skip(1).take(new).try_for_each(sync)
}

/// Takes away others' rights to `path` and all below it. Databases create their files as the umask says.
pub(crate) fn make_private(path: &Path) -> io::Result<()> {
    let restrict = || {
        let metadata = fs::metadata(path)?;
        if metadata.permissions().mode() & 0o077 != 0 {
            restrict(path, metadata.is_dir())?;
        }
        if metadata.is_dir() { fs::read_dir(path)?.try_for_each(|entry| make_private(&entry?.path())) } else { Ok(()) }
    };
    // A database may delete a file at any time.
    unless_absent(restrict())
}

pub(crate) fn restrict(path: &Path, is_dir: bool) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(if is_dir { 0o700 } else { 0o600 }))
}

pub(crate) fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Removes a file or a directory, if there is one.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    unless_absent(if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) })
}

fn unless_absent(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
