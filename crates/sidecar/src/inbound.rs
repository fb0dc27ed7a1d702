//! Requests to the agent. Each one that may change something gets a branch before the agent sees it.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::response::{IntoResponse, Response};
use hopseal_core::{Delivery, Event, Tenant};
use hopseal_engine::a2a::wire::{Call, Operation, Reply};
use hopseal_engine::a2a::{AuditEvent, Detail, Exchange, Safe, TaskState};

use crate::Error;
use crate::admission::RequestSlot;
use crate::branches::{BranchGuard, NewHop, RequestInfo};
use crate::error::no_reply;
use crate::link::{self, AGENT, CALL, CONTEXT, CallLink, LinkError};
use crate::principal::VerifiedCaller;
use crate::recorder::{ResponseSender, TrafficRecorder};
use crate::relay::{Ending, Relay, ResponsePart, ResponseRecorder};
use crate::request::{BufferedRequest, InnerService};
use crate::tasks::{RecalledTasks, to_hop_events};

/// The outcome of checking a request's `Hopseal-Call` header, or `None` if it has none.
type CheckedLink = Option<Result<CallLink, LinkError>>;

pub(crate) async fn serve(recorder: Arc<TrafficRecorder>, mut request: Request, agent: InnerService) -> Response {
    let asks_for_id = request.headers().contains_key(AGENT);
    let slot = RequestSlot::take_from(&mut request);
    let mut response = match BufferedRequest::receive(&recorder.uploads, request).await {
        Ok(request) => {
            recorder.clone().spawn_handler(slot, |recorder, client| handle(recorder, request, agent, client)).await
        }
        Err(refusal) => *refusal,
    };
    if asks_for_id && let Ok(id) = HeaderValue::try_from(recorder.writer.agent_id().as_str()) {
        response.headers_mut().insert(AGENT, id);
    }
    response
}

async fn handle(
    recorder: Arc<TrafficRecorder>,
    request: BufferedRequest,
    agent: InnerService,
    mut client: ResponseSender,
) {
    let caller = recorder.callers.verify(&request.head).await;
    let link = request.head.headers.get(CALL).map(|header| recorder.links.check_call(header, request.body.text()));
    let tenant = match (&link, &caller) {
        (Some(Ok(link)), _) => link.call.hop().tenant().clone(),
        (_, Some(VerifiedCaller { tenant: Some(tenant), .. })) => tenant.clone(),
        _ => recorder.tenant.clone(),
    };
    let (call, permit) = request.decode(&recorder, &tenant, caller.as_ref().map(VerifiedCaller::principal)).await;
    let Some(call) = call else {
        // There is nothing to record, so the request may end as soon as its client disconnects.
        tokio::select! {
            response = request.forward(agent, None) => {
                let _ = client.send(response.unwrap_or_else(no_reply));
            }
            () = client.closed() => {}
        }
        return;
    };
    recorder.metrics.request("inbound");
    let referenced_tasks = if call.operation().is_message() { call.records() } else { 0 };
    let begun = Box::pin(InboundExchange::begin(&recorder, &tenant, &request, call, link)).await;
    drop(permit);
    match recorder.apply_failure_policy(begun) {
        Ok(Some(exchange)) => {
            let handle = exchange.guard.as_ref().and_then(|guard| recorder.handles.encode(guard.id()));
            let response = Box::pin(request.forward_for_recording(agent, handle.map(|handle| (CONTEXT, handle))));
            Relay { recorder: &recorder, tenant, exchange, referenced_tasks }.run(response, client).await;
        }
        Ok(None) => {
            let response = Box::pin(request.forward(agent, None)).await;
            let _ = client.send(response.unwrap_or_else(no_reply));
        }
        Err(error) => {
            let _ = client.send(error.into_response());
        }
    }
}

/// One request to the agent, and its response.
struct InboundExchange<'a> {
    recorder: &'a TrafficRecorder,
    tenant: Tenant,
    agent: Safe,
    /// The observer's state for this exchange. `None` once the response has ended.
    observed: Option<Exchange>,
    recalled: RecalledTasks,
    /// `None` once it is released, and for an unlinked read, whose new events go into trails of their own.
    guard: Option<BranchGuard>,
    has_branch: bool,
    is_linked: bool,
    is_message: bool,
    /// Whether the request creates its task, which then has no history in the log.
    creates_task: bool,
    /// Whether the response has shown a task, which means that the agent accepted the request.
    has_shown_task: bool,
    /// Whether the branch has a hop for any part of the response.
    has_written: bool,
}

/// What the observer made of one part of a response.
#[derive(Default)]
struct Observation {
    events: Vec<AuditEvent>,
    task_id: Option<Safe>,
    state: Option<TaskState>,
}

impl<'a> InboundExchange<'a> {
    async fn begin(
        recorder: &'a TrafficRecorder,
        tenant: &Tenant,
        request: &BufferedRequest,
        mut call: Call,
        link: CheckedLink,
    ) -> Result<Self, Error> {
        let TrafficRecorder { writer, tasks, .. } = recorder;
        writer.instance.health()?;
        let operation = call.operation();
        let now = writer.now();
        if operation == Operation::Webhook {
            // The notification is about the sender's task, so it isn't recorded as a transition of this agent.
            let mut event = link::describe_call(&call, "webhook", now);
            if let Some(state) = call.pushed_state() {
                event = event.with("callee_state", state.name());
            }
            writer.write_trail(tenant, vec![event]).await?;
            call = call.without_push();
        }
        let link = match link {
            Some(Ok(link)) if !link.describes(&call) => Some(Err("other_request")),
            Some(Ok(link)) if !recorder.links.claim_branch(&link).await? => Some(Err("repeated")),
            other => other,
        };
        let agent = writer.redactor(tenant).agent(writer.agent_id().as_str());
        let task_id = call.task_id().cloned();

        let task_locks = tasks.lock(task_id.as_slice()).await;
        tasks.recall(tenant, &agent, task_id.as_slice(), &RecalledTasks::default()).await?;
        let observed = tasks.with_observer(tenant, |observer| observer.start(call, now));
        let recalled = tasks.mark_recalled(tenant, &agent, task_id.as_slice());
        drop(task_locks);

        let is_read = !operation.writes() && operation != Operation::Unknown && !request.may_write_by_path();
        let is_linked = matches!(link, Some(Ok(_)));
        let is_message = operation.is_message();
        let mut guard = None;
        if !is_read || link.is_some() {
            let request_event = observed.request_event();
            let mut event = request_event.to_event();
            if request.body.is_abridged() {
                event = event.with("abridged", true);
            }
            let continued_task = task_id.as_ref().filter(|_| is_message);
            if let Some(id) = continued_task
                && let Some(previous) = latest_hop_of_task(recorder, tenant, id).await?
            {
                event = event.with("resumes", previous.hop().hash().to_string());
            }
            let draft = match link {
                Some(Ok(link)) => writer.signer.enter(&link.call, &link.branch_name, event),
                Some(Err(cause)) => {
                    recorder.metrics.unlinked(cause);
                    writer.signer.start(tenant, event.with("link_error", cause))
                }
                None => writer.signer.start(tenant, event),
            };
            let begun = recorder.branches.begin(draft.sign(now)?).await?;
            *begun.request() = RequestInfo { task_id: task_id.clone(), caller: request_event.caller, vouched: None };
            if let Some(id) = continued_task {
                tasks.add_open_branch(id, begun.id());
            }
            guard = Some(begun);
        }
        Ok(Self {
            recorder,
            tenant: tenant.clone(),
            agent,
            observed: Some(observed),
            recalled,
            has_branch: guard.is_some(),
            guard,
            is_linked,
            is_message,
            creates_task: is_message && task_id.is_none(),
            has_shown_task: false,
            has_written: false,
        })
    }

    /// `ids` are the tasks in the replies, which the caller has locked.
    async fn record_locked(&mut self, part: ResponsePart, ids: &[Safe]) -> Result<Option<Delivery>, Error> {
        let ResponsePart { replies, is_abridged, ending, .. } = part;
        let TrafficRecorder { writer, tasks, .. } = self.recorder;
        writer.instance.health()?;
        let is_new_task = self.creates_task && !self.has_shown_task;
        if !is_new_task {
            tasks.recall(&self.tenant, &self.agent, ids, &self.recalled).await?;
        }
        let is_unreadable = replies.iter().any(Reply::is_unreadable);
        let mut observation = self.observe(replies, ending);
        if !ids.is_empty() {
            self.has_shown_task = true;
            self.recalled = tasks.mark_recalled(&self.tenant, &self.agent, ids);
        }
        if self.has_branch {
            // The branch's first hop already records the request.
            observation.events.retain(|event| event.detail != Detail::Request);
        }
        let mut events = to_hop_events(&observation.events, self.guard.as_ref(), &writer.redactor(&self.tenant));
        if is_abridged {
            events = events.into_iter().map(|event| event.with("abridged", true)).collect();
        }
        let ending = match ending {
            Some(Ending::Complete) if is_unreadable => Some(Ending::Unreadable),
            other => other,
        };

        let mut last_hop = None;
        if let Some(guard) = self.guard.take() {
            last_hop = self.write_to_branch(guard, events, &observation, ending).await?;
        } else if !events.is_empty() {
            writer.write_trail(&self.tenant, events).await?;
        }
        tasks.close_finished_branches(&self.tenant, &observation.events).await?;
        Ok(if self.is_linked { last_hop } else { None })
    }

    fn observe(&mut self, replies: Vec<Reply>, ending: Option<Ending>) -> Observation {
        let Some(mut observed) = self.observed.take() else { return Observation::default() };
        let now = self.recorder.writer.now();
        self.recorder.tasks.with_observer(&self.tenant, |observer| {
            for reply in replies {
                observer.observe(&mut observed, reply, now);
            }
            if ending == Some(Ending::Broken) {
                observer.broke_off(&mut observed, now);
            }
            let task_id = observed.task_id().cloned();
            let state = task_id.as_ref().and_then(|id| observer.state(&self.agent, id));
            let events = if ending.is_some() {
                observer.finish(observed, now)
            } else {
                self.observed.insert(observed).take_events()
            };
            Observation { events, task_id, state }
        })
    }

    /// Appends `events` to the exchange's branch, and releases the guard if the response or the task has ended.
    async fn write_to_branch(
        &mut self,
        guard: BranchGuard,
        mut events: Vec<Event>,
        observation: &Observation,
        ending: Option<Ending>,
    ) -> Result<Option<Delivery>, Error> {
        let TrafficRecorder { branches, tasks, .. } = self.recorder;
        let is_task_over = self.has_shown_task && observation.state.is_some_and(TaskState::is_terminal);
        // The agent may keep working after its reply, or after a reply that wasn't seen, and call others on this
        // branch.
        let may_be_working = self.has_shown_task || matches!(ending, Some(Ending::Abandoned | Ending::PassedUnread));
        let stays_open = self.is_message && may_be_working && !is_task_over;
        let releases = ending.is_some() || is_task_over;

        if let Some(id) = &observation.task_id {
            guard.request().task_id = Some(id.clone());
            if stays_open {
                tasks.add_open_branch(id, guard.id());
            } else if releases {
                tasks.remove_open_branch(id, guard.id());
            }
        }
        if let Some(ending) = ending.filter(|ending| *ending != Ending::Complete) {
            events.push(guard.event("end").with("outcome", ending.name()));
        } else if events.is_empty() && !self.has_written {
            // The reply shows nothing new, but an open branch must name its task, and a linked caller needs a hop to
            // join.
            if stays_open {
                events.push(guard.event("task"));
            } else if releases && self.is_linked {
                events.push(guard.event("end"));
            }
        }
        self.has_written |= !events.is_empty();

        let hops = events.into_iter().map(NewHop::from).collect();
        if !releases {
            return branches.write(self.guard.insert(guard), hops).await;
        }
        if !stays_open {
            guard.mark_done();
        }
        branches.release(guard, hops).await
    }
}

impl ResponseRecorder for InboundExchange<'_> {
    async fn record(&mut self, part: ResponsePart) -> Result<Option<Delivery>, Error> {
        let tasks = &self.recorder.tasks;
        let ids: Vec<_> = part.replies.iter().flat_map(Reply::tasks).map(|(id, _)| id.clone()).collect();
        let _task_locks = tasks.lock(&ids).await;
        let recorded = self.record_locked(part, &ids).await;
        if recorded.is_err() {
            tasks.forget(&self.tenant, &ids);
        }
        recorded
    }
}

/// The head of the task's latest open branch, if it has one.
async fn latest_hop_of_task(recorder: &TrafficRecorder, tenant: &Tenant, id: &Safe) -> Result<Option<Delivery>, Error> {
    let Some(branch) = recorder.tasks.open_branches(tenant, id).pop() else { return Ok(None) };
    let Some(guard) = recorder.branches.acquire(&branch).await? else { return Ok(None) };
    let hop = guard.last_hop().await;
    recorder.branches.release(guard, Vec::new()).await?;
    Ok(hop)
}
