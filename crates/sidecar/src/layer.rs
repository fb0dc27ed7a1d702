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
    direction: Direction,
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Inbound,
    Outbound,
}

impl RecordingLayer {
    pub(crate) fn new(sidecar: Sidecar, direction: Direction) -> Self {
        Self { sidecar, direction }
    }
}

/// A service whose traffic is recorded. If recording or the inner service fails, it returns an HTTP error response.
#[derive(Clone)]
pub struct Recorded<S> {
    layer: RecordingLayer,
    inner: S,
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

    /// Always ready. The inner service's readiness is awaited after the request is recorded.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Sent>) -> Self::Future {
        let inner = self.inner.clone().map_response(|response| response.map(Body::new)).map_err(Into::into);
        let inner = BoxCloneService::new(inner);
        let recorder = self.layer.sidecar.recorder.clone();
        let request = request.map(Body::new);
        match self.layer.direction {
            Direction::Inbound => inbound::serve(recorder, request, inner).map(Ok).boxed(),
            Direction::Outbound => outbound::serve(recorder, request, inner).map(Ok).boxed(),
        }
    }
}
