//! Receiving a request in full, decoding it, and forwarding it.

use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::response::Response;
use hopseal_core::Tenant;
use hopseal_engine::a2a::Principal;
use hopseal_engine::a2a::wire::{self, Call};
use tokio::sync::SemaphorePermit;
use tower::util::BoxCloneService;
use tower::{BoxError, ServiceExt};

use crate::budget::BodyKind;
use crate::buffer::BufferedBody;
use crate::error::refusal;
use crate::link;
use crate::recorder::TrafficRecorder;
use crate::upload::UploadReader;
use crate::writer::HopWriter;

/// The service that a request is forwarded to: the agent, or the HTTP client that reaches its callees.
pub(crate) type InnerService = BoxCloneService<Request, Response, BoxError>;

/// A request that has arrived in full.
pub(crate) struct BufferedRequest {
    pub(crate) head: Parts,
    pub(crate) body: BufferedBody,
}

impl BufferedRequest {
    /// Reads the request's body. The error is the response that refuses the request.
    pub(crate) async fn receive(uploads: &UploadReader, request: Request) -> Result<Self, Box<Response>> {
        let (head, body) = request.into_parts();
        if header_text(&head.headers, header::CONTENT_TYPE).to_ascii_lowercase().starts_with("application/grpc") {
            return Err(refusal(StatusCode::NOT_IMPLEMENTED, "gRPC can't be recorded; use JSON-RPC or REST").into());
        }
        let body = uploads.read(BodyKind::Request, &head.headers, body).await?;
        Ok(Self { head, body })
    }

    /// The request as an A2A call. It is `None` only for a read that isn't A2A, since any other request may have
    /// effects.
    ///
    /// The permit covers the call's records, as [`Budgets::decode`](crate::budget::Budgets::decode) describes.
    pub(crate) async fn decode<'r>(
        &self,
        recorder: &'r TrafficRecorder,
        tenant: &Tenant,
        principal: Option<Principal<'_>>,
    ) -> (Option<Call>, Option<SemaphorePermit<'r>>) {
        let count = |call: &Option<Call>| call.as_ref().map_or(0, Call::records);
        recorder.budgets.decode(|| self.to_call(&recorder.writer, tenant, principal), count).await
    }

    fn to_call(&self, writer: &HopWriter, tenant: &Tenant, principal: Option<Principal<'_>>) -> Option<Call> {
        let redactor = writer.redactor(tenant);
        let headers = self.head.headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let headers = Vec::from_iter(headers);
        let read_as = |method: &str, path: &str| {
            // The origin is fixed, since the agent is named below. Clients' `Host`s would only fill the observer's
            // memory.
            let url = ["http://agent", path].concat();
            let mut request =
                wire::Request::new(method, &url, &headers, self.body.text()).agent(writer.agent_id().as_str());
            if let Some(principal) = principal {
                request = request.principal(principal);
            }
            Call::read(&request, &redactor)
        };
        let path = self.head.uri.path_and_query().map_or("/", |path| path.as_str());
        match read_as(self.head.method.as_str(), path) {
            None if !self.head.method.is_safe() => read_as("POST", "/"),
            call => call,
        }
    }

    /// Whether a REST server might treat the request as a write. Such a server goes by the path, whatever the body
    /// says.
    pub(crate) fn may_write_by_path(&self) -> bool {
        let path = self.head.uri.path().to_ascii_lowercase();
        !self.head.method.is_safe() && ["/message", "/tasks/", "%"].iter().any(|part| path.contains(part))
    }

    /// As [`forward`](Self::forward), but asks for an uncompressed response, which the sidecar can read.
    pub(crate) async fn forward_for_recording(
        mut self,
        service: InnerService,
        own_header: Option<(HeaderName, HeaderValue)>,
    ) -> Option<Response> {
        self.head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        self.forward(service, own_header).await
    }

    /// Sends the request on, with none of the sidecar's headers except `own_header`. `None` if no response came.
    pub(crate) async fn forward(
        mut self,
        service: InnerService,
        own_header: Option<(HeaderName, HeaderValue)>,
    ) -> Option<Response> {
        link::remove_own_headers(&mut self.head.headers);
        if let Some((name, value)) = own_header {
            self.head.headers.insert(name, value);
        }
        let sent = match self.body.into_body() {
            Ok(body) => service.oneshot(Request::from_parts(self.head, body)).await,
            Err(error) => Err(error.into()),
        };
        if let Err(error) = &sent {
            tracing::warn!(cause = hopseal_net::with_causes(&**error), "a forwarded request got no response");
        }
        sent.ok()
    }
}

/// A header's value, or the empty string if it is absent or isn't text.
pub(crate) fn header_text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
