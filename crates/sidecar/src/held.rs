//! A message that waits until it is recorded. A large one waits on disk, so that memory stays bounded.

use std::borrow::Cow;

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
    chunks: Vec<Bytes>,
    length: u64,
    spilled: Option<Box<(File, Abridger)>>,
}

impl Held {
    pub(crate) async fn push(&mut self, chunk: Bytes, settings: &Settings) -> Result<(), Error> {
        self.length += chunk.len() as u64;
        if self.length > settings.message_bytes {
            return Err(Error::Unreadable("it is larger than the setting `message_bytes` allows"));
        }
        self.chunks.push(chunk);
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
        for chunk in std::mem::take(&mut self.chunks) {
            abridger.push(&chunk);
            file.write_all(&chunk).await?;
        }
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
    pub(crate) fn text(&self) -> Cow<'_, [u8]> {
        match (&self.spilled, &self.chunks[..]) {
            (Some(spilled), _) => spilled.1.text().into(),
            (None, [only]) => only[..].into(),
            (None, chunks) => chunks.concat().into(),
        }
    }

    /// The message as it came.
    pub(crate) async fn into_body(mut self) -> Result<Body, Error> {
        let Some(spilled) = self.spilled else {
            return Ok(if self.chunks.len() == 1 { self.chunks.remove(0).into() } else { self.chunks.concat().into() });
        };
        let (mut file, _) = *spilled;
        file.rewind().await?;
        Ok(Body::from_stream(ReaderStream::with_capacity(file, READ_BYTES)))
    }
}
