//! The socket in a data folder, at which the process that has the folder open answers the folder's owner.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

const NAME: &str = "serve.sock";

/// On that socket, the header with the percent-encoded name under which the caller's changes are recorded.
pub const SUBMITTER_HEADER: &str = "hopseal-submitter";

/// The path of a folder's socket. It is valid until this is dropped.
#[derive(Debug)]
pub struct SocketPath {
    path: PathBuf,
    _folder: Option<File>,
}

impl SocketPath {
    /// A socket's path may have only about 100 bytes, so a deep folder is named through a descriptor.
    pub fn in_folder(folder: &Path) -> io::Result<Self> {
        let path = folder.join(NAME);
        if SocketAddr::from_pathname(&path).is_ok() {
            return Ok(Self { path, _folder: None });
        }
        let folder = File::open(folder)?;
        Ok(Self { path: format!("/proc/self/fd/{}/{NAME}", folder.as_raw_fd()).into(), _folder: Some(folder) })
    }

    /// The path.
    pub fn path(&self) -> &Path {
        &self.path
    }
}
