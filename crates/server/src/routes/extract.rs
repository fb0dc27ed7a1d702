//! Reading requests. Whatever is wrong with one is answered as a problem.

use std::sync::Arc;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use futures_util::StreamExt;
use hopseal_core::{Hash, Tenant, TrailId};
use hopseal_service::Caller;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Answer;
use crate::app::App;
use crate::pools::{Share, counted};
use crate::problem::Problem;

const JSON_BYTES: usize = 64 << 10;
/// A body up to this size takes no share of memory. The limit on connections bounds those.
pub(crate) const SMALL_BODY_BYTES: usize = 16 << 10;

pub(crate) type Shared = axum::extract::State<Arc<App>>;
pub(crate) type Calling = axum::Extension<Arc<Caller>>;

#[derive(FromRequestParts)]
#[from_request(via(axum::extract::Path), rejection(Problem))]
pub(crate) struct Path<T>(pub(crate) T);

#[derive(FromRequestParts)]
#[from_request(via(axum::extract::Query), rejection(Problem))]
pub(crate) struct Params<T>(pub(crate) T);

/// The path's `{tenant}`, which the caller may see. Any other is answered as if nothing were there.
pub(crate) struct InTenant(pub(crate) Tenant);

/// The path's `{tenant}` and `{trail}`, as [`InTenant`].
pub(crate) struct InTrail(pub(crate) TrailId);

/// A small JSON body, whatever its content type says.
pub(crate) struct JsonBody<T>(pub(crate) T);

/// A whole body in UTF-8, which keeps its share of memory until it is dropped.
pub(crate) struct Text {
    text: String,
    _memory: Option<Share>,
}

impl FromRequestParts<Arc<App>> for InTenant {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &Arc<App>) -> Answer<Self> {
        #[derive(Deserialize)]
        struct Named {
            tenant: Tenant,
        }
        let Path(Named { tenant }) = Path::from_request_parts(parts, state).await?;
        let is_seen = parts.extensions.get::<Arc<Caller>>().is_some_and(|caller| caller.sees(&tenant));
        if !is_seen {
            return Err(Problem::not_found());
        }
        state.instance.refresh(Some(&tenant)).await?;
        Ok(Self(tenant))
    }
}

impl FromRequestParts<Arc<App>> for InTrail {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &Arc<App>) -> Answer<Self> {
        #[derive(Deserialize)]
        struct Named {
            trail: Hash,
        }
        let Path(Named { trail }) = Path::from_request_parts(parts, state).await?;
        let InTenant(tenant) = InTenant::from_request_parts(parts, state).await?;
        Ok(Self(TrailId { tenant, root: trail }))
    }
}

impl<T: DeserializeOwned> FromRequest<Arc<App>> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &Arc<App>) -> Answer<Self> {
        let text = text(app, request.into_body(), JSON_BYTES).await?;
        serde_json::from_str(&text)
            .map(Self)
            .map_err(|error| Problem::bad_request(format!("the body is wrong: {error}")))
    }
}

/// A whole body, if it is within `limit` and comes in time.
pub(crate) async fn bytes(app: &App, body: Body, limit: usize) -> Answer<Bytes> {
    Ok(match read(app, body, limit).await? {
        (bytes, Some(memory)) => counted(bytes, memory),
        (bytes, None) => bytes.into(),
    })
}

/// As [`bytes`], as UTF-8 without a byte order mark.
pub(crate) async fn text(app: &App, body: Body, limit: usize) -> Answer<Text> {
    let (bytes, memory) = read(app, body, limit).await?;
    let text = String::from_utf8(bytes).map_err(|_| Problem::bad_request("the body isn't UTF-8"))?;
    Ok(Text { text, _memory: memory })
}

/// The memory is reserved first, so bodies that are half read can't block each other.
pub(super) async fn read(app: &App, body: Body, limit: usize) -> Answer<(Vec<u8>, Option<Share>)> {
    let size = match body.size_hint().exact() {
        Some(size) if size > limit as u64 => return Err(too_large(limit as u64)),
        Some(size) => size as usize,
        None => limit,
    };
    let memory = if size > SMALL_BODY_BYTES { Some(app.pools.bodies.take(size).await?) } else { None };
    let collect = async {
        // Each piece is copied, since keeping it would keep the connection's whole buffer.
        let mut bytes = Vec::with_capacity(size);
        let mut pieces = body.into_data_stream();
        while let Some(piece) = pieces.next().await {
            let piece = piece.map_err(|_| cut_short())?;
            if bytes.len() + piece.len() > size {
                return Err(too_large(limit as u64));
            }
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    };
    let bytes = tokio::time::timeout(app.settings.limits.client_timeout, collect).await.map_err(|_| too_slow())??;
    Ok((bytes, memory))
}

pub(crate) fn too_large(limit: u64) -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {limit} bytes"))
}

pub(crate) fn too_slow() -> Problem {
    Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")
}

pub(crate) fn cut_short() -> Problem {
    Problem::bad_request("the body was cut short")
}

impl std::ops::Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        self.text.trim_start_matches('\u{feff}')
    }
}
