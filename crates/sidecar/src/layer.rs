//! The sidecar as tower layers.

use std::convert::Infallible;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use axum::http::{Request, Response};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, Service, ServiceExt};

use crate::{Sidecar, inbound, outbound};

/// Records the traffic of the service that it wraps.
#[derive(Clone)]
pub struct RecordingLayer {
    sidecar: Sidecar,
    is_inbound: bool,
}

/// A service whose traffic is recorded. A failure to reach the inner one, or to record, is an HTTP error response.
#[derive(Clone)]
pub struct Recorded<S> {
    layer: RecordingLayer,
    inner: S,
}

impl Sidecar {
    /// For the agent's server. Each request that has a branch reaches it with a [`CONTEXT`](crate::CONTEXT) header.
    pub fn inbound(&self) -> RecordingLayer {
        RecordingLayer { sidecar: self.clone(), is_inbound: true }
    }

    /// For the agent's client. A request has an absolute URL, and the header of the request that caused it.
    pub fn outbound(&self) -> RecordingLayer {
        RecordingLayer { sidecar: self.clone(), is_inbound: false }
    }
}

impl<S> Layer<S> for RecordingLayer {
    type Service = Recorded<S>;

    fn layer(&self, inner: S) -> Recorded<S> {
        Recorded { layer: self.clone(), inner }
    }
}

impl<S, Sent, Received> Service<Request<Sent>> for Recorded<S>
where
    S: Service<Request<Body>, Response = Response<Received>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
    Sent: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Received: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    /// The inner service is asked whether it is ready once the request is recorded.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Sent>) -> Self::Future {
        let inner = self.inner.clone().map_response(|response| response.map(Body::new)).map_err(Into::into);
        let (shared, request, next) =
            (self.layer.sidecar.shared.clone(), request.map(Body::new), BoxCloneService::new(inner));
        if self.layer.is_inbound {
            inbound::serve(shared, request, next).map(Ok).boxed()
        } else {
            outbound::serve(shared, request, next).map(Ok).boxed()
        }
    }
}
