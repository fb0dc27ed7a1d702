//! Keeps one client from taking all of the proxy's connections.
//!
//! A request counts against its client's share from the moment that it has arrived in full. Until then the listener
//! may close its connection to make room. So slow uploads can't use up the share of an address that others also call
//! from.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use hopseal_core::Hash;
use hopseal_net::{Connection, KeepOpen, LogThrottle, Share, Shares, Shortage};
use hyper::body::{Frame, SizeHint};
use prometheus_client::metrics::counter::Counter;
use tower::{ServiceExt, service_fn};

use crate::ClientCertificate;
use crate::error::refusal;
use crate::proxy::Handler;

/// A token isn't used to tell clients apart, since the sidecar doesn't require one and anyone can make one up.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Client {
    Certificate(Hash),
    Address(IpAddr),
}

struct Admission {
    shares: Shares<Client>,
    refusals: Counter,
    log: LogThrottle,
}

/// One request's place in its client's share. It is given back when the last clone is dropped.
///
/// It is empty until the request has arrived in full. Then the response's body has one clone, and the handler another.
#[derive(Clone, Default)]
pub(crate) struct RequestSlot(Arc<OnceLock<Result<Admitted, Shortage>>>);

impl RequestSlot {
    /// `None` for a request that didn't come through a proxy's listener.
    pub(crate) fn take_from(request: &mut Request) -> Option<Self> {
        request.extensions_mut().remove()
    }
}

struct Admitted {
    _share: Share<Client>,
    _keep_open: KeepOpen,
}

/// Fills the slot when the request's body ends. If the share is used up, the body fails, so nothing is recorded.
struct RequestBody {
    body: Body,
    connection: Connection,
    admission: Arc<Admission>,
    slot: RequestSlot,
}

/// Keeps the slot until the listener has written the response, or has dropped it.
struct ResponseBody {
    body: Body,
    _slot: RequestSlot,
}

/// Limits `handler` to this many `requests` in progress, shared among its clients.
///
/// A request whose body is never read, such as a probe, doesn't count.
pub(crate) fn limit(handler: Handler, requests: usize, refusals: Counter) -> Handler {
    let admission = Arc::new(Admission { shares: Shares::new(requests), refusals, log: LogThrottle::default() });
    Handler::new(service_fn(move |request| serve(admission.clone(), handler.clone(), request)))
}

async fn serve(admission: Arc<Admission>, handler: Handler, mut request: Request) -> Result<Response, Infallible> {
    let slot = RequestSlot::default();
    if let Some(connection) = request.extensions_mut().remove::<Connection>() {
        if let Some(der) = connection.certificate() {
            request.extensions_mut().insert(ClientCertificate::verified(der));
        }
        request.extensions_mut().insert(slot.clone());
        request = request.map(|body| Body::new(RequestBody { body, connection, admission, slot: slot.clone() }));
    }
    let response = handler.oneshot(request).await?;
    let mut refused = match slot.0.get() {
        Some(Err(Shortage::OverShare)) => {
            refusal(StatusCode::TOO_MANY_REQUESTS, "this client has its full share of requests in progress; try again")
        }
        Some(Err(Shortage::Exhausted)) => {
            refusal(StatusCode::SERVICE_UNAVAILABLE, "too many requests are in progress; try again")
        }
        _ => return Ok(response.map(|body| Body::new(ResponseBody { body, _slot: slot }))),
    };
    refused.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    Ok(refused)
}

impl Admission {
    fn admit(&self, connection: &Connection) -> Result<Admitted, Shortage> {
        let client = match connection.certificate() {
            Some(der) => Client::Certificate(Hash::of(&[der])),
            None => Client::Address(connection.client()),
        };
        let share = self.shares.try_take(&client, 1).inspect_err(|cause| {
            self.refusals.inc();
            if self.log.is_due() {
                tracing::warn!(
                    %cause,
                    client = %connection.client(),
                    "too many requests are in progress, so further ones are refused; \
                     raise `connections` and `ulimit -n`, or have the client send fewer at once"
                );
            }
        })?;
        Ok(Admitted { _share: share, _keep_open: connection.keep_open() })
    }
}

// `is_end_stream` stays false, so that even an empty body is read to its end.
impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(cx)) {
            return Poll::Ready(Some(frame));
        }
        match self.slot.0.get_or_init(|| self.admission.admit(&self.connection)) {
            Ok(_) => Poll::Ready(None),
            Err(shortage) => Poll::Ready(Some(Err(axum::Error::new(*shortage)))),
        }
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl HttpBody for ResponseBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
