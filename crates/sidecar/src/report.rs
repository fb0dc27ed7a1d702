//! Reports from the agent about things that a proxy can't see.

use std::sync::Arc;

use axum::Json;
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use hopseal_engine::a2a::{Principal, Report, TaskState, Trigger};
use serde::Deserialize;

use crate::admission::RequestSlot;
use crate::branches::BranchId;
use crate::budget::BodyKind;
use crate::buffer::{BufferedBody, MAX_REPORT_BYTES};
use crate::link::CONTEXT;
use crate::recorder::{ResponseSender, TrafficRecorder};
use crate::tasks::RecalledTasks;
use crate::{Error, Sidecar};

/// Something that a proxy can't see. Names and texts are redacted before they are stored.
#[derive(Clone, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
#[allow(missing_docs, reason = "each variant describes its members")]
pub enum Statement {
    /// The task is in `state`, in any of A2A's spellings, with this status `message`.
    State { task_id: String, state: String, message: Option<String> },
    /// The agent did `name` for the task, with this `content`.
    Action { task_id: String, name: String, content: Option<String> },
    /// The `approver` let the task go on within `scope`, as `evidence` shows.
    Approval { task_id: String, approver: Identity, scope: String, evidence: String },
    /// The agent has authenticated the current request's `caller`.
    Principal { caller: Identity },
}

/// Someone for whom the agent vouches.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Identity {
    /// Stored as a pseudonym.
    Person(String),
    /// Stored by name.
    Service(String),
}

/// Every member that a [`Statement`] may have.
///
/// serde builds a tree of a tagged enum before it checks any member, and a tree can be many times larger than its
/// text. A report that parses as this has no list and no unknown member, so its tree is small.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "only the shape is checked")]
struct StatementShape {
    r#type: String,
    task_id: Option<String>,
    state: Option<String>,
    message: Option<String>,
    name: Option<String>,
    content: Option<String>,
    approver: Option<Identity>,
    scope: Option<String>,
    evidence: Option<String>,
    caller: Option<Identity>,
}

impl Identity {
    fn principal(&self) -> Principal<'_> {
        match self {
            Self::Person(name) => Principal::person(name),
            Self::Service(name) => Principal::service(name),
        }
    }
}

/// `POST /v1/reports`.
pub(crate) fn route() -> MethodRouter<Sidecar> {
    post(receive).layer(DefaultBodyLimit::max(MAX_REPORT_BYTES))
}

async fn receive(State(sidecar): State<Sidecar>, mut request: Request) -> Response {
    let slot = RequestSlot::take_from(&mut request);
    let (head, body) = request.into_parts();
    let recorder = sidecar.recorder.clone();
    let body = match recorder.uploads.read(BodyKind::Report, &head.headers, body).await {
        Ok(body) => body,
        Err(refusal) => return *refusal,
    };
    // Spawned, so that the body counts against the budget until it is recorded, even if the agent disconnects.
    let handler = |_, agent: ResponseSender| async {
        let _ = agent.send(handle(sidecar, head, body).await);
    };
    recorder.spawn_handler(slot, handler).await
}

async fn handle(sidecar: Sidecar, head: Parts, body: BufferedBody) -> Response {
    let context = head.headers.get(CONTEXT).cloned();
    let body = body.into_bytes();
    let shape = Json::<StatementShape>::from_request(Request::from_parts(head, body.clone().into()), &()).await;
    if let Err(rejection) = shape.map(drop) {
        return rejection.into_response();
    }
    let statement = match Json::<Statement>::from_bytes(&body) {
        Ok(Json(statement)) => statement,
        Err(rejection) => return rejection.into_response(),
    };
    let recorded = sidecar.report(context.as_ref().map(|handle| handle.as_bytes()), statement).await;
    recorded.map(|()| StatusCode::NO_CONTENT).into_response()
}

pub(crate) async fn record(
    recorder: Arc<TrafficRecorder>,
    context: Option<BranchId>,
    statement: Statement,
) -> Result<(), Error> {
    let (task_id, mut report, body) = match &statement {
        Statement::Principal { caller } => return record_principal(&recorder, context, caller).await,
        Statement::State { task_id, state, message } => {
            let unknown = |_| Error::Report("`state` isn't one of A2A's, such as TASK_STATE_WORKING".to_owned());
            let state = state.parse().map_err(unknown)?;
            let trigger = match state {
                TaskState::Submitted => Trigger::Message,
                TaskState::AuthRequired => Trigger::AuthChallenge,
                _ => Trigger::Agent,
            };
            (task_id, Report::state(task_id, state, trigger), message.as_ref())
        }
        Statement::Action { task_id, name, content } => (task_id, Report::action(task_id, name), content.as_ref()),
        Statement::Approval { task_id, approver, scope, evidence } => {
            (task_id, Report::approval(task_id, approver.principal(), scope, evidence.as_bytes()), None)
        }
    };
    if task_id.is_empty() {
        return Err(Error::Report("`task_id` is empty".to_owned()));
    }
    if let Some(body) = body {
        report = report.body(body.as_bytes());
    }
    let TrafficRecorder { writer, tasks, .. } = &*recorder;
    let tenant = context.as_ref().map_or(&recorder.tenant, |branch| &branch.trail.tenant);
    let redactor = writer.redactor(tenant);
    let agent = writer.agent_id().as_str();
    let ids = [redactor.id(task_id)];
    let _task_locks = tasks.lock(&ids).await;
    tasks.recall(tenant, &redactor.agent(agent), &ids, &RecalledTasks::default()).await?;
    let events = tasks.with_observer(tenant, |observer| observer.report(agent, &report, &redactor, writer.now()));
    tasks.record_out_of_band(tenant, context.as_ref(), &events).await
}

async fn record_principal(
    recorder: &TrafficRecorder,
    context: Option<BranchId>,
    caller: &Identity,
) -> Result<(), Error> {
    let no_request = || Error::Report("a principal needs the Hopseal-Context of a request in progress".to_owned());
    let branch = context.ok_or_else(no_request)?;
    let guard = recorder.branches.acquire(&branch).await?.ok_or_else(no_request)?;
    let caller = recorder.writer.redactor(&branch.trail.tenant).named_caller(caller.principal(), None);
    let mut event = guard.event("principal").with("principal_basis", "vouched");
    if let Some(name) = &caller.principal {
        event = event.with("principal", &**name);
    }
    guard.request().vouched = Some(caller);
    recorder.branches.release(guard, vec![event.into()]).await?;
    Ok(())
}
