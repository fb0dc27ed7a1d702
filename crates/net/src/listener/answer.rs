//! A response's body, which marks the end of its request and can ping a client that may have gone.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use hyper::{Response, header};

use super::Connection;

/// An empty comment, which every reader of server-sent events skips.
const PING: &[u8] = b":\n";

pub(super) struct Answer<B> {
    body: B,
    connection: Connection,
    takes_pings: bool,
    is_at_line_start: bool,
}

impl<B: Body> Answer<B> {
    pub(super) fn wrap(response: Response<B>, connection: Connection) -> Response<Self> {
        let headers = response.headers();
        let content_type = headers.get(header::CONTENT_TYPE).map(|kind| kind.as_bytes()).unwrap_or_default();
        let takes_pings = content_type.starts_with(b"text/event-stream")
            && !headers.contains_key(header::CONTENT_ENCODING)
            && !headers.contains_key(header::CONTENT_LENGTH)
            && response.body().size_hint().exact().is_none();
        response.map(|body| Self { body, connection, takes_pings, is_at_line_start: true })
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for Answer<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        match &polled {
            Poll::Ready(Some(Ok(frame))) => {
                if let Some(last) = frame.data_ref().and_then(|data| data.last()) {
                    self.is_at_line_start = *last == b'\n';
                }
            }
            // No waker is needed: the connection's own task asks for a ping, and polls this next.
            Poll::Pending if self.takes_pings && self.is_at_line_start && self.connection.state().wants_ping => {
                self.connection.state().wants_ping = false;
                return Poll::Ready(Some(Ok(Frame::data(Bytes::from_static(PING)))));
            }
            _ => {}
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl<B> Drop for Answer<B> {
    fn drop(&mut self) {
        self.connection.state().end_request();
    }
}
