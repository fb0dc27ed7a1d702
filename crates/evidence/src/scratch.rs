//! A temporary file for records that an audit may need again, so that they don't fill its memory.

use std::io::{self, Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

use crate::Record;

/// Up to this many bytes stay in memory, so an ordinary audit writes no file.
const IN_MEMORY: usize = 8 << 20;

/// A temporary file without a name.
pub(crate) struct Scratch(SpooledTempFile);

/// Where a record is in the [`Scratch`] file.
#[derive(Clone, Copy)]
pub(crate) struct Stashed {
    offset: u64,
    len: usize,
}

impl Default for Scratch {
    fn default() -> Self {
        Self(SpooledTempFile::new(IN_MEMORY))
    }
}

impl Scratch {
    pub(crate) fn put(&mut self, record: &Record) -> io::Result<Stashed> {
        let leaf = record.to_leaf().map_err(io::Error::other)?;
        let offset = self.0.seek(SeekFrom::End(0)).map_err(with_remedy)?;
        self.0.write_all(&leaf).map_err(with_remedy)?;
        Ok(Stashed { offset, len: leaf.len() })
    }

    pub(crate) fn get(&mut self, stashed: Stashed) -> io::Result<Record> {
        let mut leaf = vec![0; stashed.len];
        self.0.seek(SeekFrom::Start(stashed.offset)).map_err(with_remedy)?;
        self.0.read_exact(&mut leaf).map_err(with_remedy)?;
        Record::from_leaf(&leaf).map_err(io::Error::other)
    }
}

fn with_remedy(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("a temporary file failed: {error}; set TMPDIR to a folder with room"))
}
