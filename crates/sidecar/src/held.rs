//! A message that waits until it is recorded. A large one waits on disk, so that memory stays bounded.

use axum::body::{Body, Bytes};
use hopseal_engine::a2a::wire::{ABRIDGED_ABOVE, Abridger};
use tokio::fs::File;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use crate::{Error, Settings};

const MAX_ABRIDGED_BYTES: usize = 32 << 20;
const READ_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct Held {
    /// Copied, since a sender chooses how small its chunks are and each would cost more than its bytes.
    bytes: Vec<u8>,
    length: u64,
    spilled: Option<Box<(File, Abridger)>>,
}

impl Held {
    /// Fails if a message of this length is too large.
    pub(crate) fn admit(length: u64, settings: &Settings) -> Result<(), Error> {
        if length > settings.message_bytes {
            return Err(Error::Unreadable("it is larger than the setting `message_bytes` allows"));
        }
        Ok(())
    }

    pub(crate) async fn push(&mut self, chunk: Bytes, settings: &Settings) -> Result<(), Error> {
        self.length += chunk.len() as u64;
        Self::admit(self.length, settings)?;
        self.bytes.extend_from_slice(&chunk);
        if self.length > ABRIDGED_ABOVE as u64 { Box::pin(self.spill(settings)).await } else { Ok(()) }
    }

    async fn spill(&mut self, settings: &Settings) -> Result<(), Error> {
        let (file, abridger) = &mut **match &mut self.spilled {
            Some(spilled) => spilled,
            none => {
                let file = settings.scratch.as_ref().map_or_else(tempfile::tempfile, tempfile::tempfile_in)?;
                none.insert(Box::new((file.into(), Abridger::default())))
            }
        };
        let bytes = std::mem::take(&mut self.bytes);
        abridger.push(&bytes);
        file.write_all(&bytes).await?;
        // A write fails only later, and must do so before the message is recorded.
        file.flush().await?;
        if abridger.text().len() > MAX_ABRIDGED_BYTES {
            return Err(Error::Unreadable("it has over 32 MiB beside its large parts"));
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub(crate) fn is_abridged(&self) -> bool {
        self.spilled.is_some()
    }

    /// What is read and digested: the message, or its abridged form.
    pub(crate) fn text(&self) -> &[u8] {
        self.spilled.as_ref().map_or(&self.bytes, |spilled| spilled.1.text())
    }

    /// The message as it came.
    pub(crate) async fn into_body(self) -> Result<Body, Error> {
        let Some(spilled) = self.spilled else { return Ok(self.bytes.into()) };
        let (mut file, _) = *spilled;
        file.rewind().await?;
        Ok(Body::from_stream(ReaderStream::with_capacity(file, READ_BYTES)))
    }
}
