//! A client's socket: its timeouts, its limits, and detecting that the client has disconnected.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BufMut;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tokio_io_timeout::TimeoutWriter;

use super::{Connection, ListenerState};

/// hyper doubles a connection's buffer whenever a read fills it. Reads of this size keep it at 32 KiB.
const READ_BYTES: usize = (32 << 10) - 1;
/// Headers past this length count against the listener's limit on long headers.
const LONG_HEADER_BYTES: usize = 32 << 10;
/// After the last response, further input is discarded until the client pauses this long.
const LINGER_IDLE_TIMEOUT: Duration = Duration::from_millis(500);
/// The limit on the total time spent discarding input.
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);
/// How often to check whether the client has closed its sending side, while unread input keeps a read from showing it.
const EOF_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How often a client that has closed its sending side is pinged.
const PING_INTERVAL: Duration = Duration::from_secs(5);

/// A socket whose writes time out, but not while the client is still sending, since it may read only afterwards.
pub(super) struct Socket {
    reader: Arc<OwnedReadHalf>,
    writer: Pin<Box<TimeoutWriter<OwnedWriteHalf>>>,
    connection: Connection,
    listener: Arc<ListenerState>,
    long_headers: Option<OwnedSemaphorePermit>,
    /// Set once our side is shut down: the timer for [`LINGER_IDLE_TIMEOUT`], and the deadline of [`LINGER_TIMEOUT`].
    lingering: Option<(Pin<Box<Sleep>>, Instant)>,
}

impl Socket {
    pub(super) fn new(stream: TcpStream, connection: Connection, listener: Arc<ListenerState>) -> Self {
        let _ = stream.set_nodelay(true);
        let (reader, writer) = stream.into_split();
        let mut writer = TimeoutWriter::new(writer);
        writer.set_timeout(Some(listener.client_timeout));
        let writer = Box::pin(writer);
        Self { reader: Arc::new(reader), writer, connection, listener, long_headers: None, lingering: None }
    }

    /// Completes once the client is considered disconnected.
    ///
    /// A client that has closed its socket looks like one that has only closed its sending side and awaits a response.
    /// Writing tells them apart, since only a closed socket answers with a reset. So an event stream is asked for a
    /// ping, and any other response has `client_timeout` to make progress.
    pub(super) fn client_gone(&self) -> impl Future<Output = ()> + use<> {
        let reader = self.reader.clone();
        let connection = self.connection.clone();
        let client_timeout = self.listener.client_timeout;
        async move {
            let stream: &TcpStream = (*reader).as_ref();
            if end_of_input(stream).await.is_err() {
                return;
            }
            let mut transferred = connection.state().transferred;
            let mut last_progress = Instant::now();
            while last_progress.elapsed() < client_timeout {
                connection.state().wants_ping = true;
                if timeout(PING_INTERVAL.min(client_timeout / 2), stream.ready(Interest::ERROR)).await.is_ok() {
                    return;
                }
                let now_transferred = connection.state().transferred;
                if now_transferred != transferred {
                    transferred = now_transferred;
                    last_progress = Instant::now();
                }
            }
        }
    }

    fn poll_receive(&self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<usize>> {
        let stream: &TcpStream = (*self.reader).as_ref();
        loop {
            ready!(stream.poll_read_ready(cx))?;
            match stream.try_read_buf(&mut BufMut::limit(&mut *buffer, READ_BYTES)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read),
            }
        }
    }

    /// Fails if the headers have grown long, and too many other connections' have too.
    fn admit_more_headers(&mut self) -> io::Result<()> {
        let are_long = self.connection.state().header_bytes.is_some_and(|bytes| bytes > LONG_HEADER_BYTES);
        if !are_long || self.long_headers.is_some() {
            return Ok(());
        }
        self.long_headers = self.listener.long_headers.clone().try_acquire_owned().ok();
        if self.long_headers.is_some() {
            return Ok(());
        }
        self.listener.metrics.evicted.inc();
        if self.listener.long_headers_log.is_due() {
            tracing::warn!(
                client = %self.connection.client(),
                "too many connections have sent headers over 32 KiB, so further ones are closed; \
                 have the client send shorter headers, or block it"
            );
        }
        Err(io::ErrorKind::OutOfMemory.into())
    }

    fn note_written(&self, written: io::Result<usize>) -> Poll<io::Result<usize>> {
        if let Ok(bytes) = &written {
            self.connection.state().note_transferred(*bytes);
        }
        Poll::Ready(written)
    }
}

/// Waits until the client has closed its sending side, without consuming any input.
async fn end_of_input(stream: &TcpStream) -> io::Result<()> {
    while stream.peek(&mut [0]).await? > 0 && !stream.ready(Interest::READABLE).await?.is_read_closed() {
        sleep(EOF_POLL_INTERVAL).await;
    }
    Ok(())
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.admit_more_headers()?;
        let bytes = ready!(self.poll_receive(cx, buffer))?;
        if bytes > 0 {
            self.connection.state().note_read(bytes);
            // Setting the timeout restarts its timer.
            let client_timeout = self.listener.client_timeout;
            self.writer.as_mut().set_timeout_pinned(Some(client_timeout));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(self.writer.as_mut().poll_write(cx, bytes));
        self.note_written(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        all: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(self.writer.as_mut().poll_write_vectored(cx, all));
        self.note_written(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.writer.is_write_vectored()
    }

    // A TCP socket has nothing to flush, and flushing through the `TimeoutWriter` would restart its timer.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    // Closing with input unread resets the connection, and a client that is still sending would never see its refusal.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (mut pause, end) = match self.lingering.take() {
            Some(lingering) => lingering,
            None => {
                ready!(self.writer.as_mut().poll_shutdown(cx))?;
                (Box::pin(sleep(LINGER_IDLE_TIMEOUT)), Instant::now() + LINGER_TIMEOUT)
            }
        };
        let mut dropped = [0; 16 << 10];
        while Instant::now() < end {
            match self.poll_receive(cx, &mut ReadBuf::new(&mut dropped)) {
                Poll::Ready(Ok(1..)) => pause.as_mut().reset(Instant::now() + LINGER_IDLE_TIMEOUT),
                Poll::Ready(_) => break,
                Poll::Pending => {
                    let paused = pause.as_mut().poll(cx);
                    self.lingering = Some((pause, end));
                    return paused.map(Ok);
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}
