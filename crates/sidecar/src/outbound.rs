//! A request by the agent. A call opens a branch for the callee, whose last hop is joined when it returns.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hopseal_core::{Delivery, Event, Tenant, Timestamp};
use hopseal_engine::a2a::wire::{Call, Operation, Reply};
use hopseal_engine::a2a::{Safe, TaskState};

use crate::Error;
use crate::branches::{Entry, Hold, Link, Place, branch_name};
use crate::budget::Refused;
use crate::cards::CardOutcome;
use crate::error::refusal;
use crate::link::{self, CALL, CONTEXT, LinkError, TARGET};
use crate::message::{Answer, Message, Next, no_reply, text_of};
use crate::relay::{Relay, Seen, Watcher};
use crate::routes::Callee;
use crate::sidecar::Shared;

pub(crate) async fn serve(shared: Arc<Shared>, mut request: Request, client: Next) -> Response {
    let target = match text_of(request.headers(), TARGET) {
        "" => request.uri().to_string(),
        target => target.to_owned(),
    };
    let Some((callee, uri)) = shared.routes.find(&target) else {
        shared.metrics.refused.inc();
        return refusal(StatusCode::FORBIDDEN, "no route covers this URL; add one to the sidecar's settings");
    };
    *request.uri_mut() = uri;
    request.headers_mut().remove(header::HOST);
    match Message::receive(&shared, request).await {
        Ok(message) => shared.detached(|shared, answer| handle(shared, message, callee, client, answer)).await,
        Err(refusal) => *refusal,
    }
}

async fn handle(shared: Arc<Shared>, message: Message, callee: Arc<Callee>, client: Next, answer: Answer) {
    let context = message.head.headers.get(CONTEXT).ok_or("no_context");
    let context = context.and_then(|handle| shared.handles.read(handle.as_bytes()).ok_or("unknown_context"));
    let tenant = context.as_ref().map_or(&shared.tenant, |place| &place.trail.tenant).clone();
    let (call, permit) = message.read(&shared, &tenant, None).await;
    // Only a webhook's content becomes records here. Any other call goes on to wait for its callee.
    let permit = permit.filter(|_| call.as_ref().is_some_and(|call| call.operation() == Operation::Webhook));
    let recorded = match call.map(|call| (call.operation(), call)) {
        None => Ok(()),
        Some((Operation::Card, _)) => {
            let response = Box::pin(callee.read_passing_card(&shared, message, client)).await;
            return drop(answer.send(response));
        }
        Some((Operation::Webhook, call)) => Box::pin(record_webhook(&shared, &tenant, context.ok(), call)).await,
        Some((_, call)) => {
            let card = Box::pin(callee.card(&shared, client.clone())).await;
            let trip = Box::pin(Trip::begin(&shared, &tenant, context, &message, &call, callee, card)).await;
            match trip {
                Ok(Some((watcher, header))) => {
                    let response = Box::pin(message.send(client, header.map(|header| (CALL, header))));
                    return Relay { shared: &shared, tenant, watcher, references: 0 }.run(response, answer).await;
                }
                Ok(None) => {
                    shared.metrics.refused.inc();
                    let refusal = refusal(StatusCode::FORBIDDEN, "the callee's card isn't validly signed");
                    return drop(answer.send(refusal));
                }
                Err(error) => Err(error),
            }
        }
    };
    drop(permit);
    let _ = answer.send(match shared.tolerate(recorded) {
        Ok(_) => Box::pin(message.pass(client, None)).await.unwrap_or_else(no_reply),
        Err(error) => error.into_response(),
    });
}

/// The agent's push notification about its own task.
async fn record_webhook(shared: &Shared, tenant: &Tenant, context: Option<Place>, call: Call) -> Result<(), Error> {
    shared.metrics.request("webhook");
    if call.is_truncated() {
        return Err(shared.budgets.refuse(Refused::TooManyItems));
    }
    let (ids, now) = (Vec::from_iter(call.task_id().cloned()), shared.instance.now());
    let agent = shared.redactor(tenant).agent(shared.id().as_str());
    let _turn = shared.tasks.turn(&ids).await;
    shared.recall(tenant, &agent, &ids).await?;
    let events = shared.tasks.observe(tenant, |observer| observer.start(call, now).take_events());
    shared.record_aside(tenant, context.as_ref(), &events).await
}

/// An event about a request that concerns another agent's task.
pub(crate) fn describe(call: &Call, kind: &str, now: Timestamp) -> Event {
    let mut request = call.to_event(now);
    (request.task_id, request.context_id) = (None, None);
    let event = request.to_event().with("type", kind);
    call.task_id().iter().fold(event, |event, id| event.with("callee_task", &***id))
}

/// Whether a `call` hop tells of this request. Its digest covers the body, but a REST route has these in its path.
pub(crate) fn describes(hop: &Delivery, call: &Call) -> bool {
    let event = hop.hop().event();
    event.text("method") == call.operation().method() && same_task(event.text("callee_task"), call.task_id())
}

/// Two sidecars hide an odd id under different keys.
fn same_task(theirs: Option<&str>, ours: Option<&Safe>) -> bool {
    let is_hidden = |id: &str| id.starts_with("digest:");
    theirs == ours.map(|id| &**id)
        || theirs.zip(ours).is_some_and(|(theirs, ours)| is_hidden(theirs) && is_hidden(ours))
}

/// One call, from its `call` hop to its `result`.
struct Trip<'a> {
    shared: &'a Shared,
    callee: Arc<Callee>,
    /// Given back with the result.
    hold: Option<Hold>,
    call: Delivery,
    /// The callee's branch, if it has a sidecar.
    opened: Option<Place>,
    hop: Option<Vec<u8>>,
    task_id: Option<Safe>,
    state: Option<TaskState>,
    code: Option<i32>,
    is_list: bool,
}

impl<'a> Trip<'a> {
    /// Gives the header for the callee too. `None` if the callee's card bars the call.
    async fn begin(
        shared: &'a Shared,
        tenant: &Tenant,
        context: Result<Place, LinkError>,
        message: &Message,
        call: &Call,
        callee: Arc<Callee>,
        card: CardOutcome,
    ) -> Result<Option<(Self, Option<HeaderValue>)>, Error> {
        shared.metrics.request("outbound");
        let held = match context {
            Ok(place) if !place.has_room_below() => Err("too_deep"),
            Ok(place) => shared.hold(&place).await?.ok_or("branch_closed"),
            Err(cause) => Err(cause),
        };
        let (now, key, is_barred) =
            (shared.instance.now(), link::new_opening(), callee.require_card && !card.is_valid());
        let mut event = describe(call, "call", now).with("callee", callee.agent.as_str());
        event = card.add_to(event).with("call_digest", &*key.digest(message.body.text()));
        if let Some(id) = held.as_ref().ok().and_then(|hold| hold.0.about.lock().task_id.clone()) {
            event = event.with("task_id", &*id);
        }
        if message.body.is_abridged() {
            event = event.with("abridged", true);
        }
        if let Err(cause) = held {
            shared.metrics.unlinked(cause);
            event = event.with("link_error", cause);
        }
        if is_barred {
            let event = event.with("outcome", "barred");
            return match held {
                Ok(hold) => shared.release(hold, vec![event.into()]).await.map(|_| None),
                Err(_) => shared.write_trail(tenant, vec![event]).await.map(|()| None),
            };
        }

        let has_sidecar = shared.instance.trust().agent(&callee.agent).is_some();
        let (hold, hop) = match held {
            Ok(hold) => {
                let link = if has_sidecar { Link::Open(callee.agent.clone()) } else { Link::None };
                let hop = shared.write(&hold, vec![Entry { event, link }]).await?;
                (hold, hop.ok_or(Error::Rejected("its branch is gone".to_owned()))?)
            }
            Err(_) => {
                let (root, name) = (shared.signer.start(tenant, event), branch_name(&callee.agent, 0));
                let root = if has_sidecar { root.open(&name, [&callee.agent]) } else { root }.sign(now)?;
                let hold = shared.begin(root.clone()).await?;
                hold.0.mark_done();
                (hold, root)
            }
        };
        let branch = hop.hop().opens().first().and_then(|opening| hop.branch().child(opening.name()).ok());
        let opened = branch.map(|branch| Place { trail: hop.hop().trail(), branch });
        let header = link::call_header(&hop, &key).filter(|_| opened.is_some());
        let (task_id, is_list) = (call.task_id().cloned(), call.operation() == Operation::List);
        let trip = Self {
            shared,
            callee,
            hold: Some(hold),
            call: hop,
            opened,
            hop: None,
            task_id,
            state: None,
            code: None,
            is_list,
        };
        Ok(Some((trip, header)))
    }

    /// The callee's hop, if it sent one.
    fn returned(&self) -> Option<Result<Delivery, LinkError>> {
        let hop = self.shared.returned_hop(self.hop.as_ref()?, &self.callee.agent, self.opened.as_ref()?);
        Some(hop.and_then(|hop| {
            let event = hop.hop().event();
            let is_other = event.text("task_id").is_some_and(|id| !same_task(Some(id), self.task_id.as_ref()));
            if is_other && self.task_id.is_some() { Err("other_task") } else { Ok(hop) }
        }))
    }

    fn result(&self, hold: &Hold, outcome: &str) -> Entry {
        let mut event = (hold.0.event("result").with("outcome", outcome))
            .with("callee", self.callee.agent.as_str())
            .with("call", self.call.hop().hash().to_string());
        event = self.task_id.iter().fold(event, |event, id| event.with("callee_task", &**id));
        event = self.state.iter().fold(event, |event, state| event.with("callee_state", state.name()));
        event = self.code.iter().fold(event, |event, code| event.with("code", i64::from(*code)));
        match self.returned() {
            Some(Ok(hop)) => {
                let event = event.with("callee_hop", hop.hop().hash().to_string());
                let link = if self.callee.same_instance { Link::Join(hop) } else { Link::JoinAside(hop) };
                Entry { event, link }
            }
            Some(Err(cause)) => {
                self.shared.metrics.unlinked(cause);
                event.with("link_error", cause).into()
            }
            // A call that failed shows nothing about a sidecar that is expected.
            None if self.opened.is_some() && outcome != "answered" => event.into(),
            None => {
                self.shared.metrics.without_sidecar(&self.callee.agent);
                event.with("no_sidecar", true).into()
            }
        }
    }
}

impl Watcher for Trip<'_> {
    async fn see(&mut self, Seen { replies, hop, ending, .. }: Seen) -> Result<Option<Delivery>, Error> {
        self.hop = hop.or(self.hop.take());
        self.code = replies.iter().find_map(Reply::fault_code).or(self.code);
        for (id, state) in replies.iter().flat_map(Reply::tasks).filter(|_| !self.is_list) {
            if self.task_id.get_or_insert_with(|| id.clone()) == id {
                self.state = state.or(self.state);
            }
        }
        // The agent acts on a terminal state at once, without waiting for the stream to end.
        let is_over = self.state.is_some_and(TaskState::is_terminal);
        if let Some(hold) = self.hold.take_if(|_| is_over || ending.is_some()) {
            let result = self.result(&hold, ending.map_or("answered", |ending| ending.name()));
            self.shared.release(hold, vec![result]).await?;
        }
        Ok(None)
    }
}
