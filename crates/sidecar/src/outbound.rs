//! Requests by the agent. A call opens a branch for the callee, and the callee's last hop is joined when it returns.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hopseal_core::{Delivery, Event, Tenant};
use hopseal_engine::a2a::wire::{Call, Operation, Reply};
use hopseal_engine::a2a::{Opening, Safe, TaskState};

use crate::Error;
use crate::admission::RequestSlot;
use crate::branches::{BranchGuard, BranchId, Link, NewHop, branch_name};
use crate::budget::BodyRefusal;
use crate::cards::CardOutcome;
use crate::error::{no_reply, refusal};
use crate::link::{self, CALL, CONTEXT, LinkError, TARGET};
use crate::recorder::{ResponseSender, TrafficRecorder};
use crate::relay::{Ending, Relay, ResponsePart, ResponseRecorder};
use crate::request::{BufferedRequest, InnerService, header_text};
use crate::routes::Callee;
use crate::tasks::RecalledTasks;

pub(crate) async fn serve(recorder: Arc<TrafficRecorder>, mut request: Request, client: InnerService) -> Response {
    let target = match header_text(request.headers(), TARGET) {
        "" => request.uri().to_string(),
        target => target.to_owned(),
    };
    let Some((callee, uri)) = recorder.routes.find(&target) else {
        recorder.metrics.refused_calls.inc();
        return refusal(StatusCode::FORBIDDEN, "no route covers this URL; add one to the sidecar's settings");
    };
    *request.uri_mut() = uri;
    request.headers_mut().remove(header::HOST);
    let slot = RequestSlot::take_from(&mut request);
    match BufferedRequest::receive(&recorder.uploads, request).await {
        Ok(request) => {
            recorder.spawn_handler(slot, |recorder, agent| handle(recorder, request, callee, client, agent)).await
        }
        Err(refusal) => *refusal,
    }
}

async fn handle(
    recorder: Arc<TrafficRecorder>,
    request: BufferedRequest,
    callee: Arc<Callee>,
    client: InnerService,
    agent: ResponseSender,
) {
    let context = match request.head.headers.get(CONTEXT) {
        Some(handle) => recorder.handles.decode(handle.as_bytes()).ok_or("unknown_context"),
        None => Err("no_context"),
    };
    let tenant = context.as_ref().map_or(&recorder.tenant, |branch| &branch.trail.tenant).clone();
    let (call, mut permit) = request.decode(&recorder, &tenant, None).await;
    // Only a webhook's content becomes records. No other request may keep that memory while it waits for its callee.
    if call.as_ref().is_none_or(|call| call.operation() != Operation::Webhook) {
        permit = None;
    }
    let recorded = match call {
        None => Ok(()),
        Some(call) if call.operation() == Operation::Card => {
            let _ = agent.send(Box::pin(callee.cards.forward_request(&recorder, request, client)).await);
            return;
        }
        Some(call) if call.operation() == Operation::Webhook => {
            Box::pin(record_webhook(&recorder, &tenant, context.ok(), call)).await
        }
        Some(call) => {
            let card = match Box::pin(callee.cards.outcome(&recorder, client.clone())).await {
                Ok(card) => card,
                Err(no_memory) => {
                    let _ = agent.send(no_memory.into_response());
                    return;
                }
            };
            recorder.metrics.request("outbound");
            let new_call =
                NewCall { recorder: &recorder, tenant: &tenant, request: &request, call: &call, callee: &callee, card };
            if !callee.cards.allows_calls(&new_call.card) {
                let _ = agent.send(Box::pin(new_call.refuse(context)).await);
                return;
            }
            match Box::pin(new_call.begin(context)).await {
                Ok((exchange, header)) => {
                    let response = Box::pin(request.forward_for_recording(client, header.map(|value| (CALL, value))));
                    Relay { recorder: &recorder, tenant, exchange, referenced_tasks: 0 }.run(response, agent).await;
                    return;
                }
                Err(error) => Err(error),
            }
        }
    };
    drop(permit);
    let response = match recorder.apply_failure_policy(recorded) {
        Ok(_) => Box::pin(request.forward(client, None)).await.unwrap_or_else(no_reply),
        Err(error) => error.into_response(),
    };
    let _ = agent.send(response);
}

/// Records the agent's push notification about its own task.
async fn record_webhook(
    recorder: &TrafficRecorder,
    tenant: &Tenant,
    context: Option<BranchId>,
    call: Call,
) -> Result<(), Error> {
    let TrafficRecorder { writer, tasks, .. } = recorder;
    recorder.metrics.request("webhook");
    if call.is_truncated() {
        return Err(recorder.budgets.refuse(BodyRefusal::TooManyItems));
    }
    let ids = Vec::from_iter(call.task_id().cloned());
    let now = writer.now();
    let agent = writer.redactor(tenant).agent(writer.agent_id().as_str());
    let _task_locks = tasks.lock(&ids).await;
    tasks.recall(tenant, &agent, &ids, &RecalledTasks::default()).await?;
    let events = tasks.with_observer(tenant, |observer| observer.start(call, now).take_events());
    tasks.record_out_of_band(tenant, context.as_ref(), &events).await
}

/// A call whose `call` hop is yet to be written.
struct NewCall<'a, 'r> {
    recorder: &'a TrafficRecorder,
    tenant: &'r Tenant,
    request: &'r BufferedRequest,
    call: &'r Call,
    callee: &'a Callee,
    card: CardOutcome,
}

impl<'a> NewCall<'a, '_> {
    /// Writes the `call` hop. Also returns the `Hopseal-Call` header, if the callee has a sidecar.
    async fn begin(
        self,
        context: Result<BranchId, LinkError>,
    ) -> Result<(OutboundCall<'a>, Option<HeaderValue>), Error> {
        let TrafficRecorder { writer, branches, .. } = self.recorder;
        let callee_id = &self.callee.agent;
        let digest_key = link::new_digest_key();
        let (parent, event) = self.prepare(context, &digest_key).await?;
        let has_sidecar = writer.instance.trust().agent(callee_id).is_some();
        let (guard, call_hop) = if let Some(guard) = parent {
            let link = if has_sidecar { Link::Open(callee_id.clone()) } else { Link::None };
            let hop = branches.write(&guard, vec![NewHop { event, link }]).await?;
            (guard, hop.ok_or_else(|| Error::Rejected("its branch is no longer in the log".to_owned()))?)
        } else {
            let mut draft = writer.signer.start(self.tenant, event);
            if has_sidecar {
                draft = draft.open(&branch_name(callee_id, 0), [callee_id]);
            }
            let root = draft.sign(writer.now())?;
            let guard = branches.begin(root.clone()).await?;
            guard.mark_done();
            (guard, root)
        };
        let opened = call_hop.hop().opens().first().and_then(|opening| call_hop.branch().child(opening.name()).ok());
        let callee_branch = opened.map(|branch| BranchId { trail: call_hop.hop().trail(), branch });
        let header = if callee_branch.is_some() { link::call_header(&call_hop, &digest_key) } else { None };
        let call = OutboundCall {
            recorder: self.recorder,
            callee: self.callee,
            guard: Some(guard),
            call_hop,
            callee_branch,
            callee_hop: None,
            task_id: self.call.task_id().cloned(),
            state: None,
            error_code: None,
            is_list: self.call.operation() == Operation::List,
        };
        Ok((call, header))
    }

    /// Records that the callee's card bars the call. It stays barred even if that fails and `allow_unrecorded` is set.
    async fn refuse(self, context: Result<BranchId, LinkError>) -> Response {
        let recorded = self.record_barred(context).await;
        if let Err(error) = self.recorder.apply_failure_policy(recorded) {
            return error.into_response();
        }
        self.recorder.metrics.refused_calls.inc();
        refusal(StatusCode::FORBIDDEN, "the callee's card isn't validly signed")
    }

    async fn record_barred(&self, context: Result<BranchId, LinkError>) -> Result<(), Error> {
        let (parent, event) = self.prepare(context, &link::new_digest_key()).await?;
        let event = event.with("outcome", "barred");
        match parent {
            Some(guard) => self.recorder.branches.release(guard, vec![event.into()]).await.map(drop),
            None => self.recorder.writer.write_trail(self.tenant, vec![event]).await,
        }
    }

    /// The branch of the request that caused the call, if the two can be linked, and the `call` event.
    async fn prepare(
        &self,
        context: Result<BranchId, LinkError>,
        digest_key: &Opening,
    ) -> Result<(Option<BranchGuard>, Event), Error> {
        let parent = match context {
            Ok(branch) if !branch.can_have_children() => Err("too_deep"),
            Ok(branch) => self.recorder.branches.acquire(&branch).await?.ok_or("branch_closed"),
            Err(cause) => Err(cause),
        };
        let mut event = link::describe_call(self.call, "call", self.recorder.writer.now());
        event = event.with("callee", self.callee.agent.as_str());
        event = self.card.add_to(event);
        event = event.with("call_digest", &*digest_key.digest(self.request.body.text()));
        if self.request.body.is_abridged() {
            event = event.with("abridged", true);
        }
        match &parent {
            Ok(guard) => {
                if let Some(id) = &guard.request().task_id {
                    event = event.with("task_id", &**id);
                }
            }
            Err(cause) => {
                self.recorder.metrics.unlinked(cause);
                event = event.with("link_error", *cause);
            }
        }
        Ok((parent.ok(), event))
    }
}

/// One call, from its `call` hop to its `result` hop.
struct OutboundCall<'a> {
    recorder: &'a TrafficRecorder,
    callee: &'a Callee,
    /// `None` once the result is written.
    guard: Option<BranchGuard>,
    call_hop: Delivery,
    /// The branch that was opened for the callee, if it has a sidecar.
    callee_branch: Option<BranchId>,
    /// The latest hop that the callee's sidecar sent, not yet checked.
    callee_hop: Option<Vec<u8>>,
    /// The callee's task.
    task_id: Option<Safe>,
    state: Option<TaskState>,
    error_code: Option<i32>,
    /// A list of tasks isn't about any one of them.
    is_list: bool,
}

impl OutboundCall<'_> {
    /// Checks the callee's hop. `None` if it sent none, or has no branch.
    fn check_callee_hop(&self) -> Option<Result<Delivery, LinkError>> {
        let jws = self.callee_hop.as_ref()?;
        let branch = self.callee_branch.as_ref()?;
        Some(self.recorder.links.check_returned_hop(jws, &self.callee.agent, branch, self.task_id.as_ref()))
    }

    fn result_hop(&self, guard: &BranchGuard, ending: Ending) -> NewHop {
        let mut event = guard
            .event("result")
            .with("outcome", ending.name())
            .with("callee", self.callee.agent.as_str())
            .with("call", self.call_hop.hop().hash().to_string());
        if let Some(id) = &self.task_id {
            event = event.with("callee_task", &**id);
        }
        if let Some(state) = self.state {
            event = event.with("callee_state", state.name());
        }
        if let Some(code) = self.error_code {
            event = event.with("code", i64::from(code));
        }
        match self.check_callee_hop() {
            Some(Ok(hop)) => {
                let event = event.with("callee_hop", hop.hop().hash().to_string());
                let link = if self.callee.same_instance { Link::Join(hop) } else { Link::JoinOnSideBranch(hop) };
                NewHop { event, link }
            }
            Some(Err(cause)) => {
                self.recorder.metrics.unlinked(cause);
                event.with("link_error", cause).into()
            }
            // The callee should have a sidecar, and a failed call is no evidence that it has none.
            None if self.callee_branch.is_some() && ending != Ending::Complete => event.into(),
            None => {
                self.recorder.metrics.without_sidecar(&self.callee.agent);
                event.with("no_sidecar", true).into()
            }
        }
    }
}

impl ResponseRecorder for OutboundCall<'_> {
    async fn record(&mut self, part: ResponsePart) -> Result<Option<Delivery>, Error> {
        let ResponsePart { replies, hop, ending, .. } = part;
        if hop.is_some() {
            self.callee_hop = hop;
        }
        if let Some(code) = replies.iter().find_map(Reply::fault_code) {
            self.error_code = Some(code);
        }
        if !self.is_list {
            for (id, state) in replies.iter().flat_map(Reply::tasks) {
                let called_task = self.task_id.get_or_insert_with(|| id.clone());
                if called_task == id && state.is_some() {
                    self.state = state;
                }
            }
        }
        // The agent acts on a terminal state without waiting for the stream to end, so the result is written now.
        let is_over = ending.is_some() || self.state.is_some_and(TaskState::is_terminal);
        if is_over && let Some(guard) = self.guard.take() {
            let result = self.result_hop(&guard, ending.unwrap_or(Ending::Complete));
            self.recorder.branches.release(guard, vec![result]).await?;
        }
        Ok(None)
    }
}
