//! What the agent says of itself.

use std::sync::Arc;

use axum::Json;
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use hopseal_engine::a2a::{Principal, Report, TaskState, Trigger};
use serde::Deserialize;

use crate::branches::Place;
use crate::budget::Kind;
use crate::buffer::{Buffer, MAX_REPORT_BYTES};
use crate::link::CONTEXT;
use crate::sidecar::Shared;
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

impl Sidecar {
    /// Returns once the statement is on disk. `context` is the current request's [`CONTEXT`](crate::CONTEXT) header.
    pub async fn report(&self, context: Option<&[u8]>, statement: Statement) -> Result<(), Error> {
        let (shared, context) = (self.shared.clone(), context.and_then(|handle| self.shared.handles.read(handle)));
        self.shared.metrics.request("report");
        let recorded = self.shared.work.spawn(record(shared, context, statement)).await;
        match recorded.map_err(|_| hopseal_engine::Error::Closed)? {
            Err(error @ Error::Report(_)) => Err(error),
            recorded => self.shared.tolerate(recorded).map(drop),
        }
    }
}

/// `POST /v1/reports`.
pub(crate) fn route() -> MethodRouter<Sidecar> {
    post(receive).layer(DefaultBodyLimit::max(MAX_REPORT_BYTES))
}

async fn receive(State(sidecar): State<Sidecar>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let shared = sidecar.shared.clone();
    match shared.receive(Kind::Report, &head.headers, body).await {
        // Detached, so that the body counts against the budget until it is recorded, even if the agent hangs up.
        Ok(body) => {
            shared.detached(|_, answer| async { drop(answer.send(answer_report(sidecar, head, body).await)) }).await
        }
        Err(refusal) => *refusal,
    }
}

async fn answer_report(sidecar: Sidecar, head: Parts, body: Buffer) -> Response {
    let context = head.headers.get(CONTEXT).cloned();
    let body = body.into_bytes();
    let shape = Json::<StatementShape>::from_request(Request::from_parts(head, body.clone().into()), &()).await;
    let statement = match shape.map(drop).and_then(|()| Json::<Statement>::from_bytes(&body)) {
        Ok(Json(statement)) => statement,
        Err(rejection) => return rejection.into_response(),
    };
    let recorded = sidecar.report(context.as_ref().map(|handle| handle.as_bytes()), statement).await;
    recorded.map(|()| StatusCode::NO_CONTENT).into_response()
}

async fn record(shared: Arc<Shared>, context: Option<Place>, statement: Statement) -> Result<(), Error> {
    let (task_id, report, body) = match &statement {
        Statement::Principal { caller } => return vouch(&shared, context, caller).await,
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
    let report = body.map_or(report, |body| report.body(body.as_bytes()));
    let tenant = context.as_ref().map_or(&shared.tenant, |place| &place.trail.tenant);
    let (redactor, name) = (shared.redactor(tenant), shared.id().as_str());
    let ids = [redactor.id(task_id)];
    let _turn = shared.tasks.turn(&ids).await;
    shared.recall(tenant, &redactor.agent(name), &ids).await?;
    let events =
        shared.tasks.observe(tenant, |observer| observer.report(name, &report, &redactor, shared.instance.now()));
    shared.record_aside(tenant, context.as_ref(), &events).await
}

async fn vouch(shared: &Shared, context: Option<Place>, caller: &Identity) -> Result<(), Error> {
    let no_request = || Error::Report("a principal needs the Hopseal-Context of a request in progress".to_owned());
    let place = context.ok_or_else(no_request)?;
    let hold = shared.hold(&place).await?.ok_or_else(no_request)?;
    let caller = shared.redactor(&place.trail.tenant).named_caller(caller.principal(), None);
    let event = hold.0.event("principal").with("principal_basis", "vouched");
    let event = caller.principal.iter().fold(event, |event, name| event.with("principal", &**name));
    hold.0.about.lock().vouched = Some(caller);
    shared.release(hold, vec![event.into()]).await.map(drop)
}
