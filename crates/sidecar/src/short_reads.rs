//! Keeps a connection's read buffer small.
//!
//! hyper doubles that buffer whenever a read fills it, and keeps it until the connection closes. Left alone, each
//! connection that has carried one large body holds about 200 KiB that no budget counts.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// One byte short of 16 KiB, so that no read fills a buffer of that size.
const MAX_READ_BYTES: usize = (16 << 10) - 1;

/// A stream whose reads return at most [`MAX_READ_BYTES`].
pub(crate) struct ShortReads<S>(pub(crate) S);

impl<S: AsyncRead + Unpin> AsyncRead for ShortReads<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if buffer.remaining() <= MAX_READ_BYTES {
            return Pin::new(&mut self.0).poll_read(cx, buffer);
        }
        let mut short = ReadBuf::new(buffer.initialize_unfilled_to(MAX_READ_BYTES));
        ready!(Pin::new(&mut self.0).poll_read(cx, &mut short))?;
        let read = short.filled().len();
        buffer.advance(read);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ShortReads<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

impl<S: Connection> Connection for ShortReads<S> {
    fn connected(&self) -> Connected {
        self.0.connected()
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn no_read_is_long_and_nothing_is_lost() {
        let sent = Vec::from_iter((0..50_000_u32).flat_map(u32::to_be_bytes));
        let mut stream = ShortReads(&sent[..]);
        let mut received = Vec::with_capacity(sent.len());
        assert_eq!(stream.read_buf(&mut received).await.unwrap(), MAX_READ_BYTES);
        stream.read_to_end(&mut received).await.unwrap();
        assert_eq!(received, sent);
    }
}
