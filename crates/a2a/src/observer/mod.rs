//! Follows exchanges in order of arrival, and says what in them is new.

mod directory;
mod exchange;
mod fault;
mod report;
mod task;
mod webhook;

use std::sync::Arc;

use hopseal_core::Timestamp;

use self::directory::Directory;
pub use self::exchange::Exchange;
use self::fault::Circumstances;
pub use self::report::Report;
use self::task::{Delivery, Task, hash};
use self::webhook::Parked;
use crate::card::{self, KeySet};
use crate::recent::Recent;
use crate::timeline::Moment;
use crate::wire::{Address, Call, Fault, Operation, Reply, Said, Update};
use crate::{Anomaly, AuditEvent, Authorization, Caller, Channel, Detail, Incident, Redactor, Safe};

/// Turns one tenant's A2A traffic into audit events. The same input always gives the same events.
///
/// For each request, call [`start`](Self::start), [`observe`](Self::observe) for each reply or event, and
/// [`finish`](Self::finish), interleaving exchanges as they happen. It remembers at least the 57,000 tasks seen
/// last; a state repeated after that is recorded again, and [`replay`](crate::replay) counts it once.
#[derive(Debug, Default)]
pub struct Observer {
    directory: Directory,
    card_keys: KeySet,
    /// By task id, which several agents may use.
    tasks: Recent<Safe, Vec<Task>>,
    /// The digest of each agent's last public and extended card.
    cards: Recent<(Safe, bool), Safe>,
    parked: Parked,
    tick: u64,
}

impl Observer {
    /// Checks the cards that pass by against these keys. Without any, a signed card is recorded as `unknown-key`.
    pub fn verify_cards_with(&mut self, keys: KeySet) {
        self.card_keys = keys;
    }

    /// Names the agent at every URL under `prefix`. Returns `false` if that isn't an HTTP URL.
    #[must_use]
    pub fn name_agent(&mut self, prefix: &str, agent: &str, redactor: &Redactor<'_>) -> bool {
        Address::parse(prefix).map(|prefix| self.directory.name(&prefix, redactor.agent(agent))).is_some()
    }

    /// Whether the observer has the state of this task in memory.
    pub fn knows(&self, agent: &Safe, task_id: &Safe) -> bool {
        self.state(agent, task_id).is_some()
    }

    /// That state.
    pub fn state(&self, agent: &Safe, task_id: &Safe) -> Option<crate::TaskState> {
        self.tasks.get(task_id)?.iter().find(|task| task.agent == *agent)?.timeline.current()
    }

    /// Drops what it knows of the tasks with this id, as when their latest events may not have been stored.
    pub fn forget(&mut self, task_id: &Safe) {
        if let Some(tasks) = self.tasks.get_mut(task_id) {
            tasks.clear();
        }
    }

    /// Picks a task up from its recorded events, in order, as after a restart.
    pub fn recall<'e>(&mut self, agent: &Safe, task_id: &Safe, events: impl IntoIterator<Item = &'e AuditEvent>) {
        let task = self.task(agent, task_id);
        for event in events {
            task.follow(event);
        }
    }

    /// Takes a request. A webhook's events are ready at once, unless its agent is still unknown.
    pub fn start(&mut self, mut call: Call, at: Timestamp) -> Exchange {
        let mut place = self.directory.locate(&call);
        if call.operation == Operation::Card {
            place.agent = self.directory.owner_of_card(&call, place.agent);
        } else if place.tenant_in_path.is_some() {
            Arc::make_mut(&mut call.caller).a2a_tenant = place.tenant_in_path;
        }
        // Any POST may go to the base of a REST interface, or of a site that serves a card.
        let is_known = place.known && (call.operation != Operation::Unknown || call.request_digest.is_some());
        let mut exchange = Exchange {
            agent: place.agent,
            started: self.moment(at),
            is_a2a: call.distinctive || is_known,
            answered: false,
            served: false,
            task_id: call.task_id.clone(),
            last_shown: None,
            described: false,
            events: Vec::new(),
            call,
        };
        if let Some(hook) = exchange.call.hook.as_ref().filter(|_| exchange.call.pushed.is_none()) {
            self.directory.learn_hook(hook, &exchange.agent);
        }
        // The effect of a request may show on another connection before its own reply does.
        if let Some(task) = self.known_task(&exchange) {
            match exchange.call.operation {
                Operation::Send | Operation::Stream => task.message = Some(exchange.cause()),
                Operation::Cancel => task.cancel = Some(exchange.cause()),
                _ => {}
            }
        }
        if exchange.call.pushed.is_some() {
            self.webhook(&mut exchange);
        }
        exchange
    }

    /// Takes a reply, or one event of a stream.
    pub fn observe(&mut self, exchange: &mut Exchange, reply: Reply, at: Timestamp) {
        let is_unparsed = matches!(&reply.said, Said::Fault(fault) if fault.is_unparsed());
        let is_card = matches!(reply.said, Said::Card { .. });
        let asks_for_card = matches!(exchange.call.operation, Operation::Card | Operation::ExtendedCard);
        exchange.is_a2a |=
            reply.said.is_surely_a2a() && (asks_for_card || !is_card) || is_unparsed && exchange.call.malformed;
        if !exchange.is_a2a || exchange.call.operation == Operation::Webhook {
            return;
        }
        let first_new = exchange.events.len();
        let is_first = !exchange.answered;
        exchange.answered = true;
        if is_first && !matches!(reply.said, Said::Fault(_)) {
            exchange.served = true;
            if exchange.call.operation != Operation::Card {
                self.directory.confirm(&exchange.call, &exchange.agent);
            }
            if let Some(task) = self.known_task(exchange) {
                task.settle(exchange.started.tick, true);
            }
        }
        match reply.said {
            Said::Updates(updates) => {
                let channel = match exchange.call.operation {
                    _ if reply.streamed => Channel::Stream,
                    Operation::Get | Operation::List => Channel::Poll,
                    _ => Channel::Reply,
                };
                let arrived = self.moment(reply.arrived_by.unwrap_or(at));
                let how = Delivery { channel, asked: exchange.started, arrived, at, follows: None };
                for update in updates {
                    self.update(exchange, update, how);
                }
            }
            Said::Message { task_id, context_id, digest } => {
                exchange.task_id = exchange.task_id.take().or(task_id);
                exchange.call.context_id = context_id.or(exchange.call.context_id.take());
                self.record(exchange, Detail::Action { name: Safe::vetted("message"), digest }, at);
            }
            Said::Card { served, digest } => self.card(exchange, &served, digest, at),
            Said::Fault(fault) => self.fault(exchange, fault, at),
            Said::Nothing | Said::Unreadable => {}
        }
        if exchange.call.operation.writes() {
            exchange.describe_once(first_new);
        }
    }

    /// Ends an exchange, however it went, and gives the events that haven't been taken.
    pub fn finish(&mut self, mut exchange: Exchange, at: Timestamp) -> Vec<AuditEvent> {
        if exchange.is_a2a && !exchange.described {
            if exchange.call.malformed {
                self.record(&mut exchange, Detail::Security { incident: Incident::MalformedRequest, code: None }, at);
            } else if exchange.call.operation.writes() {
                self.record(&mut exchange, Detail::Request, at);
            }
        }
        exchange.events
    }

    /// Notes that a stream opened and then broke with no event, which is how v0.3 REST refuses a finished task.
    pub fn broke_off(&mut self, exchange: &mut Exchange, at: Timestamp) {
        if !exchange.answered && self.known_task(exchange).is_some_and(|task| task.timeline.is_over()) {
            self.observe(exchange, Reply::broken_stream(), at);
        }
    }

    fn moment(&mut self, at: Timestamp) -> Moment {
        self.tick += 1;
        Moment { tick: self.tick, at }
    }

    fn task(&mut self, agent: &Safe, id: &Safe) -> &mut Task {
        let tasks = self.tasks.entry(id);
        let position = tasks.iter().position(|task| task.agent == *agent).unwrap_or_else(|| {
            tasks.reserve_exact(1);
            tasks.push(Task::new(agent.clone(), id.clone()));
            tasks.len() - 1
        });
        &mut tasks[position]
    }

    fn known_task(&mut self, exchange: &Exchange) -> Option<&mut Task> {
        self.tasks.get_mut(exchange.task_id.as_ref()?)?.iter_mut().find(|task| task.agent == exchange.agent)
    }

    /// Records something about the request itself.
    fn record<'e>(&mut self, exchange: &'e mut Exchange, detail: Detail, at: Timestamp) -> &'e mut AuditEvent {
        let mut event = match self.known_task(exchange) {
            Some(task) => AuditEvent { caller: Caller::clone(&exchange.call.caller), ..task.event(detail, at) },
            None => exchange.event(detail, at),
        };
        event.authorization = exchange.served.then_some(Authorization::Allowed);
        let position = exchange.events.len();
        exchange.events.push(event);
        exchange.describe_once(position);
        &mut exchange.events[position]
    }

    fn update(&mut self, exchange: &mut Exchange, update: Update, mut how: Delivery) {
        let operation = exchange.call.operation;
        if exchange.task_id.is_none() && operation != Operation::List {
            exchange.task_id = Some(update.task_id.clone());
            if operation.is_message() {
                self.create(exchange, &update.task_id);
            }
        } else if operation.writes() && self.known_task(exchange).is_none() {
            let task = self.task(&exchange.agent, &update.task_id);
            *(if operation == Operation::Cancel { &mut task.cancel } else { &mut task.message }) =
                Some(exchange.cause());
        }
        self.release_webhooks(exchange, &update);

        let is_own = exchange.task_id.as_ref() == Some(&update.task_id);
        if is_own {
            how.follows = exchange.last_shown;
            exchange.last_shown = update.state().or(how.follows);
        }
        let caller = &exchange.call.caller;
        let first_new = exchange.events.len();
        let task = self.task(&exchange.agent, &update.task_id);
        task.update(update, how, &mut exchange.events);
        if task.driver.is_none() {
            // With no known cause, record the trace that the event was seen in, as the only clue.
            for event in &mut exchange.events[first_new..] {
                event.caller.traceparent = event.caller.traceparent.take().or_else(|| caller.traceparent.clone());
            }
        }
        let is_new_reader = caller.principal.is_some() && task.note(&caller.principal) && is_own && !operation.writes();
        let owner =
            task.a2a_tenant.clone().filter(|owner| caller.a2a_tenant.as_ref().is_some_and(|asked| asked != owner));
        if owner.is_some() && task.note((&owner, &caller.a2a_tenant)) {
            let finding = task.event(Detail::Finding { anomaly: Anomaly::TenantMismatch, value: owner }, how.at);
            exchange.events.push(AuditEvent { caller: Caller::clone(caller), ..finding });
        }
        if is_new_reader {
            self.record(exchange, Detail::Request, how.at);
        }
    }

    fn create(&mut self, exchange: &mut Exchange, task_id: &Safe) {
        let made_at = (exchange.call.is_rest, hash(&exchange.call.prefix));
        // An agent never issues one task id twice. If two paths issue the same id, they are two agents on one host.
        let earlier = self.known_task(exchange).and_then(|task| task.made_at);
        if exchange.call.agent.is_none() && earlier.is_some_and(|other| other.0 == made_at.0 && other.1 != made_at.1) {
            exchange.agent = self.directory.split_off(&exchange.call);
        }
        let task = self.task(&exchange.agent, task_id);
        task.made_at = Some(made_at);
        task.a2a_tenant = task.a2a_tenant.take().or_else(|| exchange.call.caller.a2a_tenant.clone());
        task.message = Some(exchange.cause());
    }

    fn fault(&mut self, exchange: &mut Exchange, fault: Fault, at: Timestamp) {
        // Clients try one address after another for a card.
        if exchange.call.operation == Operation::Card && fault.code == Some(404) {
            return;
        }
        let served = exchange.served;
        let id = exchange.started.tick;
        let task_is_over = self.known_task(exchange).and_then(|task| {
            task.settle(id, served);
            task.timeline.current().map(|state| state.is_terminal())
        });
        let operation = exchange.call.operation;
        let names_task = exchange.call.task_id.is_some();
        let (detail, authorization) = fault.explain(&Circumstances { operation, names_task, task_is_over, served });
        self.record(exchange, detail, at).authorization = authorization;
    }

    fn card(&mut self, exchange: &mut Exchange, served: &[u8], digest: Safe, at: Timestamp) {
        let extended = exchange.call.operation != Operation::Card;
        let last = self.cards.entry(&(exchange.agent.clone(), extended));
        if std::mem::replace(last, digest.clone()) == digest {
            return;
        }
        if !extended {
            self.directory.learn_card(&exchange.call, &exchange.agent, served);
        }
        let detail = card::verify(served, &self.card_keys, at).to_detail(extended, digest);
        self.record(exchange, detail, at);
    }
}
