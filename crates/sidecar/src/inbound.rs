//! A request to the agent. Each that may change something gets a branch, before the agent sees it.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use hopseal_core::{Delivery, Tenant};
use hopseal_engine::a2a::wire::{Call, Operation, Reply};
use hopseal_engine::a2a::{AuditEvent, Detail, Exchange, Safe, TaskState};

use crate::Error;
use crate::branches::{About, Entry, Hold};
use crate::link::{AGENT, CALL, CONTEXT, Invitation, LinkError};
use crate::message::{Answer, Message, Next, no_reply};
use crate::principal::Verified;
use crate::relay::{Ending, Relay, Seen, Watcher};
use crate::sidecar::Shared;
use crate::tasks::flatten;

pub(crate) async fn serve(shared: Arc<Shared>, request: Request, agent: Next) -> Response {
    let asks_who = request.headers().contains_key(AGENT);
    let who = asks_who.then(|| shared.id().as_str().try_into().ok()).flatten();
    let mut response = match Message::receive(&shared, request).await {
        Ok(message) => shared.detached(|shared, answer| handle(shared, message, agent, answer)).await,
        Err(refusal) => *refusal,
    };
    response.headers_mut().extend(who.map(|who| (AGENT, who)));
    response
}

async fn handle(shared: Arc<Shared>, message: Message, agent: Next, mut answer: Answer) {
    let verified = shared.verify_caller(&message.head).await;
    let invitation = message.head.headers.get(CALL).map(|header| shared.invitation(header, message.body.text()));
    let inherited = invitation.as_ref().and_then(|invitation| Some(invitation.as_ref().ok()?.call.hop().tenant()));
    let tenant = inherited.or_else(|| verified.as_ref()?.tenant.as_ref()).unwrap_or(&shared.tenant).clone();
    let (call, permit) = message.read(&shared, &tenant, verified.as_ref().map(Verified::principal)).await;
    let Some(call) = call else {
        tokio::select! {
            response = message.pass(agent, None) => drop(answer.send(response.unwrap_or_else(no_reply))),
            () = answer.closed() => {}
        }
        return;
    };
    shared.metrics.request("inbound");
    let references = if call.operation().is_message() { call.records() } else { 0 };
    let visit = Box::pin(Visit::begin(&shared, &tenant, &message, call, invitation)).await;
    drop(permit);
    match shared.tolerate(visit) {
        Ok(Some(watcher)) => {
            let handle = watcher.hold.as_ref().and_then(|hold| shared.handles.make(&hold.0.place));
            let response = Box::pin(message.send(agent, handle.map(|handle| (CONTEXT, handle))));
            Relay { shared: &shared, tenant, watcher, references }.run(response, answer).await;
        }
        Ok(None) => drop(answer.send(Box::pin(message.pass(agent, None)).await.unwrap_or_else(no_reply))),
        Err(error) => drop(answer.send(error.into_response())),
    }
}

/// One exchange with the agent.
struct Visit<'a> {
    shared: &'a Shared,
    tenant: Tenant,
    agent: Safe,
    exchange: Option<Exchange>,
    /// A read that nobody linked has no branch. What it shows goes into trails of its own.
    hold: Option<Hold>,
    has_branch: bool,
    is_linked: bool,
    is_message: bool,
    /// Whether the agent has shown the task in this exchange, and so accepted the request.
    is_served: bool,
    has_written: bool,
    /// Whether the task is yet to be made, so that it has no past to recall.
    is_first: bool,
}

impl<'a> Visit<'a> {
    async fn begin(
        shared: &'a Shared,
        tenant: &Tenant,
        message: &Message,
        mut call: Call,
        invitation: Option<Result<Invitation, LinkError>>,
    ) -> Result<Self, Error> {
        shared.instance.health()?;
        let (operation, now) = (call.operation(), shared.instance.now());
        if operation == Operation::Webhook {
            // It is the sender's word about the sender's task, so it is no transition of ours.
            let event = crate::outbound::describe(&call, "webhook", now);
            let event = call.pushed_state().iter().fold(event, |event, state| event.with("callee_state", state.name()));
            shared.write_trail(tenant, vec![event]).await?;
            call = call.without_push();
        }
        let invitation = match invitation {
            Some(Ok(invitation)) if !crate::outbound::describes(&invitation.call, &call) => Some(Err("other_request")),
            Some(Ok(invitation)) if !shared.claim(&invitation).await? => Some(Err("repeated")),
            other => other,
        };
        let (agent, named) = (shared.redactor(tenant).agent(shared.id().as_str()), call.task_id().cloned());
        let turn = shared.tasks.turn(named.as_slice()).await;
        shared.recall(tenant, &agent, named.as_slice()).await?;
        let exchange = shared.tasks.observe(tenant, |observer| observer.start(call, now));
        drop(turn);

        let is_read = !operation.writes() && operation != Operation::Unknown && !message.may_write_by_path();
        let (is_linked, is_message) = (matches!(invitation, Some(Ok(_))), operation.is_message());
        let mut hold = None;
        if !is_read || invitation.is_some() {
            let request = exchange.request_event();
            let mut event = request.to_event();
            if message.body.is_abridged() {
                event = event.with("abridged", true);
            }
            let earlier = named.as_ref().filter(|_| is_message).and_then(|id| shared.tasks.places(tenant, id).pop());
            if let Some(place) = earlier
                && let Some(earlier) = shared.hold(&place).await?
            {
                event = earlier.0.last().await.iter().fold(event, |event, last| event.with("resumes", hash(last)));
                shared.release(earlier, Vec::new()).await?;
            }
            let draft = match invitation {
                Some(Ok(Invitation { call, name })) => shared.signer.enter(&call, &name, event),
                Some(Err(cause)) => {
                    shared.metrics.unlinked(cause);
                    shared.signer.start(tenant, event.with("link_error", cause))
                }
                None => shared.signer.start(tenant, event),
            };
            let begun = hold.insert(shared.begin(draft.sign(now)?).await?);
            *begun.0.about.lock() = About { task_id: named.clone(), caller: request.caller, vouched: None };
            named.iter().filter(|_| is_message).for_each(|id| shared.tasks.note_open(id, &begun.0.place));
        }
        let (tenant, exchange, is_first) = (tenant.clone(), Some(exchange), is_message && named.is_none());
        Ok(Self {
            shared,
            tenant,
            agent,
            exchange,
            has_branch: hold.is_some(),
            hold,
            is_linked,
            is_message,
            is_served: false,
            has_written: false,
            is_first,
        })
    }

    /// The new events, and the exchange's task with its state.
    fn judge(&mut self, replies: Vec<Reply>, ending: Option<Ending>) -> (Vec<AuditEvent>, Option<Shown>) {
        let Some(mut exchange) = self.exchange.take() else { return Default::default() };
        let now = self.shared.instance.now();
        self.shared.tasks.observe(&self.tenant, |observer| {
            replies.into_iter().for_each(|reply| observer.observe(&mut exchange, reply, now));
            if ending == Some(Ending::Broken) {
                observer.broke_off(&mut exchange, now);
            }
            let task = exchange.task_id().map(|id| (id.clone(), observer.state(&self.agent, id)));
            if ending.is_some() {
                return (observer.finish(exchange, now), task);
            }
            (self.exchange.insert(exchange).take_events(), task)
        })
    }
}

type Shown = (Safe, Option<TaskState>);

impl Watcher for Visit<'_> {
    async fn see(&mut self, seen: Seen) -> Result<Option<Delivery>, Error> {
        let tasks = &self.shared.tasks;
        let ids: Vec<_> = seen.replies.iter().flat_map(Reply::tasks).map(|(id, _)| id.clone()).collect();
        let _turn = tasks.turn(&ids).await;
        let recorded = self.record(seen, &ids).await;
        recorded.inspect_err(|_| tasks.forget(&self.tenant, &ids))
    }
}

impl Visit<'_> {
    /// `ids` are the tasks in the replies, whose turn the caller has.
    async fn record(&mut self, seen: Seen, ids: &[Safe]) -> Result<Option<Delivery>, Error> {
        let Seen { replies, is_abridged, ending, .. } = seen;
        let (shared, tenant) = (self.shared, self.tenant.clone());
        shared.instance.health()?;
        if !self.is_first || self.is_served {
            shared.recall(&tenant, &self.agent, ids).await?;
        }
        self.is_served |= !ids.is_empty();
        let is_unreadable = replies.iter().any(Reply::is_unreadable);
        let (mut events, task) = self.judge(replies, ending);
        if self.has_branch {
            // The branch begins with the request already.
            events.retain(|event| event.detail != Detail::Request);
        }
        let mut flat = flatten(&events, self.hold.as_ref(), &shared.redactor(&tenant));
        if is_abridged {
            flat = flat.into_iter().map(|event| event.with("abridged", true)).collect();
        }
        let Some(hold) = self.hold.take() else {
            if !flat.is_empty() {
                shared.write_trail(&tenant, flat).await?;
            }
            return shared.retire(&tenant, &events).await.map(|()| None);
        };

        let (id, state) = task.unzip();
        if id.is_some() {
            hold.0.about.lock().task_id.clone_from(&id);
        }
        let is_over = self.is_served && state.flatten().is_some_and(TaskState::is_terminal);
        // The agent may work on after its reply, or after one that never came, and call others under this branch.
        let may_go_on = self.is_served || matches!(ending, Some(Ending::Abandoned));
        let (goes_on, lets_go) = (self.is_message && !is_over && may_go_on, ending.is_some() || is_over);
        if let Some(id) = &id {
            if goes_on {
                shared.tasks.note_open(id, &hold.0.place);
            } else if lets_go {
                shared.tasks.note_closed(id, &hold.0.place);
            }
        }
        if let Some(ending) = ending.filter(|ending| *ending != Ending::Whole || is_unreadable) {
            let outcome = if ending == Ending::Whole { "unreadable" } else { ending.name() };
            flat.push(hold.0.event("end").with("outcome", outcome));
        } else if flat.is_empty() && !self.has_written && (goes_on || lets_go && self.is_linked) {
            // The reply shows nothing new, yet the branch must name its task, and the caller needs a hop to join.
            flat.push(hold.0.event(if goes_on { "task" } else { "end" }));
        }
        self.has_written |= !flat.is_empty();
        let entries: Vec<Entry> = flat.into_iter().map(Into::into).collect();
        let last = if lets_go {
            if !goes_on {
                hold.0.mark_done();
            }
            shared.release(hold, entries).await?
        } else {
            shared.write(self.hold.insert(hold), entries).await?
        };
        shared.retire(&tenant, &events).await?;
        Ok(last.filter(|_| self.is_linked))
    }
}

fn hash(delivery: &Delivery) -> String {
    delivery.hop().hash().to_string()
}
