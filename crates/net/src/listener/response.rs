//! Wraps a response's body, to keep its guards until it is written and to ping a client that may have disconnected.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use hyper::{Response, header};
use parking_lot::Mutex;

use super::Connection;

/// An empty comment, which every reader of server-sent events skips.
const PING: &[u8] = b":\n";

pub(super) struct ResponseBody<B> {
    /// hyper drops a body as soon as it has the last chunk, which may be long before a slow client has read that chunk.
    /// So each [`Chunk`] shares the body, and any guard that the body owns lasts until all chunks are written.
    body: Arc<Mutex<B>>,
    connection: Connection,
    takes_pings: bool,
    is_at_line_start: bool,
}

/// Bytes that hyper is yet to write.
struct Chunk<B> {
    bytes: Bytes,
    _body: Arc<Mutex<B>>,
}

impl<B> AsRef<[u8]> for Chunk<B> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl<B: Body> ResponseBody<B> {
    pub(super) fn wrap(response: Response<B>, connection: Connection) -> Response<Self> {
        let headers = response.headers();
        let content_type = headers.get(header::CONTENT_TYPE).map(|kind| kind.as_bytes()).unwrap_or_default();
        let takes_pings = content_type.starts_with(b"text/event-stream")
            && !headers.contains_key(header::CONTENT_ENCODING)
            && !headers.contains_key(header::CONTENT_LENGTH)
            && response.body().size_hint().exact().is_none();
        response.map(|body| Self { body: Arc::new(Mutex::new(body)), connection, takes_pings, is_at_line_start: true })
    }
}

impl<B: Body<Data = Bytes> + Send + Unpin + 'static> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let polled = Pin::new(&mut *self.body.lock()).poll_frame(cx);
        match polled {
            Poll::Ready(Some(Ok(frame))) => {
                if let Some(last) = frame.data_ref().and_then(|data| data.last()) {
                    self.is_at_line_start = *last == b'\n';
                }
                let frame = frame.map_data(|bytes| Bytes::from_owner(Chunk { bytes, _body: self.body.clone() }));
                Poll::Ready(Some(Ok(frame)))
            }
            // No waker is needed: the connection's own task asks for a ping, and polls this next.
            Poll::Pending if self.takes_pings && self.is_at_line_start && self.connection.state().wants_ping => {
                self.connection.state().wants_ping = false;
                Poll::Ready(Some(Ok(Frame::data(Bytes::from_static(PING)))))
            }
            other => other,
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.lock().is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.lock().size_hint()
    }
}

impl<B> Drop for ResponseBody<B> {
    fn drop(&mut self) {
        self.connection.state().end_request();
    }
}
