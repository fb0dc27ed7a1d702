//! What other servers on the same database call, and what an operator sees of them.

use axum::Json;
use axum::extract::Request;
use axum::http::header;
use axum::response::IntoResponse;
use hopseal_engine::{Instance, Member};

use super::Answer;
use super::extract::{self, Listing, Shared};

pub(super) async fn members(app: Shared) -> Answer<Json<Listing<Member>>> {
    Ok(Json(Listing { items: app.instance.members().await?, next: None }))
}

pub(super) async fn deliveries(app: Shared, request: Request) -> Answer {
    let request = extract::bytes(&app, request.into_body(), Instance::MAX_FORWARDED_BYTES).await?;
    let answer = app.instance.decide_forwarded(&request).await?;
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], answer).into_response())
}
