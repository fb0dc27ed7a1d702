//! Keys, checkpoints, proofs and bundles.

use std::io::{self, BufWriter};

use axum::Json;
use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use hopseal_core::{Event, Hash, Tenant};
use hopseal_evidence::{Checkpoint, ConsistencyProof, InclusionProof, Scope};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::io::ReaderStream;

use super::Answer;
use super::extract::{self, Calling, InTenant, Params, Path, Shared, Time};
use crate::app::App;
use crate::auth::Caller;
use crate::problem::Problem;

const CHECKPOINT_BYTES: usize = 64 << 10;
const BUFFER_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
pub(super) struct Position {
    index: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Part {
    trail: Option<Hash>,
    since: Option<Time>,
    until: Option<Time>,
}

pub(super) async fn key(app: Shared) -> Json<Value> {
    Json(json!({"key": app.instance.key().to_string()}))
}

pub(super) async fn checkpoint(app: Shared, InTenant(tenant): InTenant) -> Answer<String> {
    Ok(app.instance.cosigned_checkpoint(&tenant).await?)
}

pub(super) async fn own_checkpoint(app: Shared) -> Answer<String> {
    app.instance.refresh(None).await?;
    Ok(app.instance.checkpoint(None)?)
}

pub(super) async fn inclusion(
    app: Shared,
    InTenant(tenant): InTenant,
    Path(Position { index }): Path<Position>,
) -> Answer<Json<InclusionProof>> {
    app.query(async move |instance| Ok(Json(instance.prove_inclusion(Some(&tenant), index).await?))).await
}

pub(super) async fn consistency(app: Shared, InTenant(tenant): InTenant, body: Body) -> Answer<Json<ConsistencyProof>> {
    let current = app.instance.checkpoint(Some(&tenant))?;
    let saved = extract::text(&app, body, CHECKPOINT_BYTES).await?;
    let origin = |note| Checkpoint::claimed_by(note).map(|checkpoint| checkpoint.origin).map_err(Problem::bad_request);
    // The instance would prove any log of its own, and so tell of another tenant's.
    if origin(&saved)? != origin(&current)? {
        return Err(Problem::bad_request(format!("the checkpoint isn't of tenant {tenant}'s log here")));
    }
    app.query(async move |instance| Ok(Json(instance.prove_consistency(&saved).await?))).await
}

pub(super) async fn bundle(
    app: Shared,
    caller: Calling,
    InTenant(tenant): InTenant,
    Params(part): Params<Part>,
) -> Answer {
    let scope = match (part.trail, part.since.map(|time| time.0), part.until.map(|time| time.0)) {
        (None, None, None) => Scope::Tenant,
        (None, since, until) => Scope::Period { since, until },
        (Some(root), None, None) => Scope::Trail(root),
        _ => return Err(Problem::bad_request("ask for a trail or for a period, not both")),
    };
    send_bundle(&app, &caller, tenant, scope).await
}

/// The bundle is written whole before it is sent, since an export keeps retention waiting and a client may be slow.
pub(crate) async fn send_bundle(app: &App, caller: &Caller, tenant: Tenant, scope: Scope) -> Answer {
    let export = export_event(&tenant, &scope);
    let turn = app.pools.bundles.take(1).await?;
    let scratch = BufWriter::with_capacity(BUFFER_BYTES, app.scratch_file()?);
    let (file, length, turn) = app
        .query(async move |instance| {
            let (written, _) = instance.export(&tenant, scope, scratch).await?;
            let mut file = written.into_inner().map_err(io::Error::from)?;
            let length = io::Seek::stream_position(&mut file)?;
            io::Seek::rewind(&mut file)?;
            Ok((file, length, turn))
        })
        .await?;
    app.record_access(caller, export).await?;
    let headers = [
        (header::CONTENT_TYPE, super::deliveries::JSON_LINES.to_owned()),
        (header::CONTENT_LENGTH, length.to_string()),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"bundle.jsonl\"".to_owned()),
    ];
    let body = Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(file), BUFFER_BYTES));
    Ok((headers, super::keeping(body, turn)).into_response())
}

fn export_event(tenant: &Tenant, scope: &Scope) -> Event {
    let mut event = Event::new("export").with("tenant", tenant.as_str());
    match scope {
        Scope::Trail(root) => event = event.with("trail", root.to_string()),
        Scope::Period { since, until } => {
            for (member, time) in [("since", since), ("until", until)] {
                if let Some(time) = time {
                    event = event.with(member, time.to_string());
                }
            }
        }
        _ => {}
    }
    event
}
