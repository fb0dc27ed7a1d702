//! Taking in a request, and sending one on.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::Response;
use hopseal_core::Tenant;
use hopseal_engine::a2a::wire::{self, Call};
use hopseal_engine::a2a::{Principal, Redactor};
use tokio::sync::{SemaphorePermit, oneshot};
use tower::util::BoxCloneService;
use tower::{BoxError, ServiceExt};

use crate::budget::Kind;
use crate::buffer::Buffer;
use crate::error::refusal;
use crate::link;
use crate::sidecar::Shared;

/// The agent, or the client that reaches its callees.
pub(crate) type Next = BoxCloneService<Request, Response, BoxError>;
/// Where the response goes. It is closed if the client has hung up.
pub(crate) type Answer = oneshot::Sender<Response>;

/// A request that has arrived in full.
pub(crate) struct Message {
    pub(crate) head: Parts,
    pub(crate) body: Buffer,
}

impl Message {
    pub(crate) async fn receive(shared: &Shared, request: Request) -> Result<Self, Box<Response>> {
        let (head, body) = request.into_parts();
        if text_of(&head.headers, header::CONTENT_TYPE).to_ascii_lowercase().starts_with("application/grpc") {
            return Err(refusal(StatusCode::NOT_IMPLEMENTED, "gRPC can't be recorded; use JSON-RPC or REST").into());
        }
        let body = shared.receive(Kind::Request, &head.headers, body).await?;
        Ok(Self { head, body })
    }

    /// `None` only for a read that isn't A2A. Any other request might do something, whatever it looks like.
    ///
    /// The permit covers the records in the call, as [`Budgets::decode`](crate::budget::Budgets::decode) describes.
    pub(crate) async fn read<'s>(
        &self,
        shared: &'s Shared,
        tenant: &Tenant,
        principal: Option<Principal<'_>>,
    ) -> (Option<Call>, Option<SemaphorePermit<'s>>) {
        let count = |call: &Option<Call>| call.as_ref().map_or(0, Call::records);
        shared.budgets.decode(|| self.decode(shared, tenant, principal), count).await
    }

    fn decode(&self, shared: &Shared, tenant: &Tenant, principal: Option<Principal<'_>>) -> Option<Call> {
        let path = self.head.uri.path_and_query().map_or("/", |path| path.as_str());
        let redactor = shared.redactor(tenant);
        let call = self.read_as(self.head.method.as_str(), path, shared, &redactor, principal);
        call.or_else(|| {
            (!self.head.method.is_safe()).then(|| self.read_as("POST", "/", shared, &redactor, principal))?
        })
    }

    fn read_as(
        &self,
        method: &str,
        path: &str,
        shared: &Shared,
        redactor: &Redactor<'_>,
        principal: Option<Principal<'_>>,
    ) -> Option<Call> {
        let headers = self.head.headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        // The agent is named, so the origin decides nothing. A client's `Host` would only fill the observer's memory.
        let (url, headers, text) = (["http://agent", path].concat(), Vec::from_iter(headers), self.body.text());
        let request = wire::Request::new(method, &url, &headers, text).agent(shared.id().as_str());
        Call::read(&principal.map_or(request, |principal| request.principal(principal)), redactor)
    }

    /// Whether a REST server, which goes by the path alone, might act on it, whatever its body says.
    pub(crate) fn may_write_by_path(&self) -> bool {
        let path = self.head.uri.path().to_ascii_lowercase();
        !self.head.method.is_safe() && ["/message", "/tasks/", "%"].iter().any(|mark| path.contains(mark))
    }

    /// Sends it on with none of our headers but `own`, and asks for a reply that can be read.
    pub(crate) async fn send(mut self, next: Next, own: Option<(header::HeaderName, HeaderValue)>) -> Option<Response> {
        self.head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        self.pass(next, own).await
    }

    /// `None` if no reply came.
    pub(crate) async fn pass(mut self, next: Next, own: Option<(header::HeaderName, HeaderValue)>) -> Option<Response> {
        link::strip(&mut self.head.headers);
        self.head.headers.extend(own);
        let sent = match self.body.into_body() {
            Ok(body) => next.oneshot(Request::from_parts(self.head, body)).await,
            Err(error) => Err(error.into()),
        };
        sent.inspect_err(|error| tracing::warn!(cause = hopseal_net::with_causes(&**error), "no reply came")).ok()
    }
}

pub(crate) fn text_of(headers: &HeaderMap, name: header::HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub(crate) fn no_reply() -> Response {
    refusal(StatusCode::BAD_GATEWAY, "the agent didn't answer")
}

/// A GET of `url`.
pub(crate) fn get(url: &str) -> Option<Request> {
    Request::get(url).header("a2a-version", "1.0").body(Body::empty()).ok()
}

impl Shared {
    /// Handles a request in a task of its own, which goes on recording if the client hangs up.
    pub(crate) async fn detached<F>(self: Arc<Self>, handle: impl FnOnce(Arc<Self>, Answer) -> F) -> Response
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (answer, answered) = oneshot::channel();
        self.work.spawn(handle(self.clone(), answer));
        answered.await.unwrap_or_else(|_| no_reply())
    }
}
