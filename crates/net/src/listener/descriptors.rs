//! How many connections the process's limit on open files has room for.

use rustix::process::{Resource, getrlimit};

use super::MAX_SPARE;

/// File descriptors kept for the store, scratch files and outgoing calls. At most half of the limit is kept.
const RESERVED: usize = 1024;

/// Lowers a limit on connections to what the limit on open files allows, if each takes `descriptors` of them.
///
/// Otherwise a flood of connections would leave the store unable to open a file.
pub fn fit_connections(wanted: usize, descriptors: usize) -> usize {
    let files = getrlimit(Resource::Nofile).current.and_then(|files| files.try_into().ok()).unwrap_or(usize::MAX);
    let connections = wanted.min(max_connections(files, descriptors));
    if connections < wanted {
        tracing::info!(files, connections, "the limit on open files lowers the connection limit; raise `ulimit -n`");
    }
    connections
}

fn max_connections(files: usize, descriptors: usize) -> usize {
    let open = (files - RESERVED.min(files / 2)) / descriptors.max(1);
    let spare = MAX_SPARE.min(open / 2);
    (open - spare).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_left_for_the_store_under_any_limit() {
        assert_eq!([0, 256, 1024, 8192].map(|files| max_connections(files, 1)), [1, 64, 256, 6912]);
        assert_eq!(max_connections(20_000, 4), 4488);
    }
}
