//! Keeps one caller from taking all of the server's connections, and names the caller whose request is being served.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use hopseal_core::Submitter;
use hopseal_net::{Connection, KeepOpen, Shares, Shortage};
use hyper::body::{Frame, SizeHint};

use crate::Limits;
use crate::metrics::Metrics;
use crate::pools::{Refusals, Share};
use crate::problem::Problem;

tokio::task_local! {
    static CALLER: Submitter;
}

/// Limits the requests in progress, for each caller and in all. Each request counts as one connection.
pub(crate) struct CallerLimiter {
    shares: Shares<Submitter>,
    per_caller: usize,
    refusals: Refusals,
}

/// An answer's body, which keeps its request's slot until it is sent or dropped.
struct CountedBody {
    body: Body,
    caller: Submitter,
    _slot: Option<Share>,
    _keep_open: Option<KeepOpen>,
}

/// The caller whose limits the running task counts against. Without one, it is the instance itself.
pub(crate) fn current_caller() -> Submitter {
    CALLER.try_with(Submitter::clone).unwrap_or(Submitter::INSTANCE)
}

impl CallerLimiter {
    pub(crate) fn new(limits: &Limits, metrics: &Metrics) -> Self {
        let remedy =
            "raise `limits.requests_per_caller` and `limits.connections`, or have the caller send fewer at once";
        Self {
            shares: Shares::new(limits.connections),
            per_caller: limits.requests_per_caller,
            refusals: Refusals::new("requests", remedy, metrics),
        }
    }

    /// Serves a request under the caller's limits, unless the caller or the server has too many in progress.
    pub(crate) async fn serve(&self, caller: Submitter, request: Request, next: Next) -> Result<Response, Problem> {
        let share = self.shares.try_take_within(&caller, 1, self.per_caller).map_err(|shortage| {
            self.refusals.record(&caller);
            match shortage {
                Shortage::OverShare => Problem::new(
                    StatusCode::TOO_MANY_REQUESTS,
                    format!("{caller} has its full share of requests in progress; wait for one to end"),
                ),
                Shortage::Exhausted => Problem::unavailable("the server has too many requests in progress; try again"),
            }
        })?;
        let _keep_open = keep_open(&request);
        let response = CALLER.scope(caller.clone(), next.run(request)).await;
        Ok(response.map(|body| Body::new(CountedBody { body, caller, _slot: Some(share), _keep_open })))
    }

    /// Serves another server of the cluster. It needs no slot, since it has one call in progress at a time.
    pub(crate) async fn serve_member(request: Request, next: Next) -> Response {
        let _keep_open = keep_open(&request);
        next.run(request)
            .await
            .map(|body| Body::new(CountedBody { body, caller: Submitter::INSTANCE, _slot: None, _keep_open }))
    }
}

fn keep_open(request: &Request) -> Option<KeepOpen> {
    request.extensions().get().map(Connection::keep_open)
}

impl HttpBody for CountedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self { body, caller, .. } = self.get_mut();
        CALLER.sync_scope(caller.clone(), || Pin::new(body).poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
