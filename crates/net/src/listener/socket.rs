//! A client's socket: its timeouts, its bounds, and noticing that the client has gone.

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

use super::{Connection, Shared};

/// hyper doubles a connection's buffer whenever a read fills it. Reads of this size keep it at 32 KiB.
const READ_BYTES: usize = (32 << 10) - 1;
/// Headers past this length count against the listener's limit on long headers.
const LONG_HEADER_BYTES: usize = 32 << 10;
/// After the last answer, what the client still sends is dropped until it pauses this long, or for that long in all.
const LINGER_PAUSE: Duration = Duration::from_millis(500);
const LINGER: Duration = Duration::from_secs(5);
/// How often to look for the end of the input while unread bytes hide it.
const LOOK_FOR_END: Duration = Duration::from_millis(100);
/// How often a client that has closed its sending side is pinged.
const PING_EVERY: Duration = Duration::from_secs(5);

/// A socket whose writes time out, but not while the client is still sending, since it may read only afterwards.
pub(super) struct Socket {
    reader: Arc<OwnedReadHalf>,
    writer: Pin<Box<TimeoutWriter<OwnedWriteHalf>>>,
    connection: Connection,
    shared: Arc<Shared>,
    long_headers: Option<OwnedSemaphorePermit>,
    /// Once our side is shut: when the present pause is too long, and when the time is up.
    lingering: Option<(Pin<Box<Sleep>>, Instant)>,
}

impl Socket {
    pub(super) fn new(stream: TcpStream, connection: Connection, shared: Arc<Shared>) -> Self {
        let _ = stream.set_nodelay(true);
        let (reader, writer) = stream.into_split();
        let mut writer = TimeoutWriter::new(writer);
        writer.set_timeout(Some(shared.client_timeout));
        let writer = Box::pin(writer);
        Self { reader: Arc::new(reader), writer, connection, shared, long_headers: None, lingering: None }
    }

    /// Ends once the client is taken to have gone.
    ///
    /// A client that has closed its socket looks like one that has only closed its sending side and awaits its answer.
    /// Writing tells them apart, since the first answers with a reset. So an event stream is asked for a ping, and any
    /// other answer has `client_timeout` to make progress.
    pub(super) fn client_gone(&self) -> impl Future<Output = ()> + use<> {
        let reader = self.reader.clone();
        let connection = self.connection.clone();
        let client_timeout = self.shared.client_timeout;
        async move {
            let stream: &TcpStream = (*reader).as_ref();
            if end_of_input(stream).await.is_err() {
                return;
            }
            let mut moved = connection.state().moved;
            let mut last_progress = Instant::now();
            while last_progress.elapsed() < client_timeout {
                connection.state().wants_ping = true;
                if timeout(PING_EVERY.min(client_timeout / 2), stream.ready(Interest::ERROR)).await.is_ok() {
                    return;
                }
                let now_moved = connection.state().moved;
                if now_moved != moved {
                    moved = now_moved;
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
        self.long_headers = self.shared.long_headers.clone().try_acquire_owned().ok();
        if self.long_headers.is_some() {
            return Ok(());
        }
        self.shared.metrics.evicted.inc();
        if self.shared.long_headers_log.is_due() {
            tracing::warn!(
                client = %self.connection.client(),
                "too many connections have sent headers over 32 KiB, so further ones are closed; \
                 have the client send shorter headers, or block it"
            );
        }
        Err(io::ErrorKind::OutOfMemory.into())
    }

    fn note_written(&self, written: io::Result<usize>) -> Poll<io::Result<usize>> {
        Poll::Ready(written.inspect(|bytes| self.connection.state().note_moved(*bytes)))
    }
}

/// Waits until the client has closed its sending side, and takes none of its bytes.
async fn end_of_input(stream: &TcpStream) -> io::Result<()> {
    while stream.peek(&mut [0]).await? > 0 && !stream.ready(Interest::READABLE).await?.is_read_closed() {
        sleep(LOOK_FOR_END).await;
    }
    Ok(())
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.admit_more_headers()?;
        let bytes = ready!(self.poll_receive(cx, buffer))?;
        if bytes > 0 {
            self.connection.state().note_read(bytes);
            // Setting the timeout starts it afresh.
            let client_timeout = self.shared.client_timeout;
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

    // A TCP socket has nothing to flush, and asking the timer would count as progress.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    // Closing with input unread resets the connection, and a client that is still sending would never see its refusal.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (mut pause, end) = match self.lingering.take() {
            Some(lingering) => lingering,
            None => {
                ready!(self.writer.as_mut().poll_shutdown(cx))?;
                (Box::pin(sleep(LINGER_PAUSE)), Instant::now() + LINGER)
            }
        };
        let mut dropped = [0; 16 << 10];
        while Instant::now() < end {
            match self.poll_receive(cx, &mut ReadBuf::new(&mut dropped)) {
                Poll::Ready(Ok(1..)) => pause.as_mut().reset(Instant::now() + LINGER_PAUSE),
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
