//! How long a client that is slow to read is waited for.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};
use tokio_io_timeout::TimeoutWriter;

/// After the last answer, what the client still sends is dropped until it pauses this long, or for that long in all.
const LINGER_PAUSE: Duration = Duration::from_millis(500);
const LINGER: Duration = Duration::from_secs(5);

/// A socket whose writes time out, but not while the client is still sending, since it may read only afterwards.
pub(crate) struct Patient {
    stream: Pin<Box<TimeoutWriter<TcpStream>>>,
    /// Once our side is shut: when the present pause is too long, and when the time is up.
    lingering: Option<(Pin<Box<Sleep>>, Instant)>,
}

impl Patient {
    pub(crate) fn new(stream: TcpStream, patience: Duration) -> Self {
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(patience));
        Self { stream: Box::pin(stream), lingering: None }
    }
}

impl AsyncRead for Patient {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (before, patience) = (buffer.filled().len(), self.stream.timeout());
        ready!(self.stream.as_mut().poll_read(cx, buffer))?;
        if buffer.filled().len() > before {
            // Setting it starts it afresh.
            self.stream.as_mut().set_timeout_pinned(patience);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Patient {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        all: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write_vectored(cx, all)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    // A TCP socket has nothing to flush, and asking the timer would count as progress.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    // Closing with input unread resets the connection, and a client that is still sending would never see its refusal.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, lingering } = self.get_mut();
        if lingering.is_none() {
            ready!(stream.as_mut().poll_shutdown(cx))?;
        }
        let (pause, end) = lingering.get_or_insert_with(|| (Box::pin(sleep(LINGER_PAUSE)), Instant::now() + LINGER));
        let mut dropped = [0; 16 << 10];
        while Instant::now() < *end {
            let mut dropped = ReadBuf::new(&mut dropped);
            match stream.as_mut().poll_read(cx, &mut dropped) {
                Poll::Ready(Ok(())) if !dropped.filled().is_empty() => {
                    pause.as_mut().reset(Instant::now() + LINGER_PAUSE)
                }
                Poll::Ready(_) => break,
                Poll::Pending => return pause.as_mut().poll(cx).map(Ok),
            }
        }
        Poll::Ready(Ok(()))
    }
}
