//! Finds which agent sent a webhook. A webhook names only a task, and may arrive before the reply that ties that task
//! to an agent.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::task::Delivery;
use super::{Exchange, Observer};
use crate::timeline::Moment;
use crate::wire::{Said, Update};
use crate::{AuditEvent, Channel, Safe};

const MAX_PARKED: usize = 20_000;
const MAX_PARKED_ARTIFACTS: usize = 100_000;

/// Webhooks whose task no agent has shown yet.
#[derive(Debug, Default)]
pub(super) struct Parked {
    by_tick: BTreeMap<u64, Push>,
    by_task: HashMap<Safe, Vec<u64>>,
    artifacts: usize,
}

#[derive(Debug)]
struct Push {
    update: Update,
    arrived: Moment,
    likely_sender: Safe,
}

impl Parked {
    fn take(&mut self, task_id: &Safe, wanted: impl Fn(&Push) -> bool) -> Vec<Push> {
        let Some(ticks) = self.by_task.get_mut(task_id) else { return Vec::new() };
        let taken: Vec<_> = ticks.extract_if(.., |tick| self.by_tick.get(tick).is_some_and(&wanted)).collect();
        if ticks.is_empty() {
            self.by_task.remove(task_id);
        }
        let taken: Vec<_> = taken.iter().filter_map(|tick| self.by_tick.remove(tick)).collect();
        self.artifacts -= taken.iter().map(|push| push.update.artifacts.len()).sum::<usize>();
        taken
    }
}

fn may_be_same(one: &Option<Safe>, other: &Option<Safe>) -> bool {
    one.is_none() || other.is_none() || one == other
}

impl Observer {
    /// Gives up on the oldest task that only webhooks have shown, and gives its events. Call this until it returns
    /// `None` when the traffic ends. Their agent is the only one that was told of the webhook, or else `unknown`.
    pub fn drain_webhooks(&mut self) -> Option<Vec<AuditEvent>> {
        let task_id = self.parked.by_tick.first_key_value()?.1.update.task_id.clone();
        let mut events = Vec::new();
        for push in self.parked.take(&task_id, |_| true) {
            self.deliver(&push.likely_sender, push.update, push.arrived, &mut events);
        }
        Some(events)
    }

    pub(super) fn webhook(&mut self, exchange: &mut Exchange) {
        let Some(Said::Updates(updates)) = exchange.call.pushed.take() else { return };
        for update in updates {
            let arrived = self.moment(exchange.started.at);
            match exchange.call.agent.clone().or_else(|| self.sender(exchange, &update)) {
                Some(agent) => self.deliver(&agent, update, arrived, &mut exchange.events),
                None => {
                    let likely_sender = self.directory.likely_sender(&exchange.call);
                    self.parked.by_task.entry(update.task_id.clone()).or_default().push(arrived.tick);
                    self.parked.artifacts += update.artifacts.len();
                    self.parked.by_tick.insert(arrived.tick, Push { update, arrived, likely_sender });
                }
            }
        }
        while self.parked.by_tick.len() > MAX_PARKED || self.parked.artifacts > MAX_PARKED_ARTIFACTS {
            exchange.events.extend(self.drain_webhooks().unwrap_or_default());
        }
    }

    /// Delivers the webhooks that waited for `exchange` to show whose task they are about.
    pub(super) fn release_webhooks(&mut self, exchange: &mut Exchange, shown: &Update) {
        for push in self.parked.take(&shown.task_id, |push| may_be_same(&push.update.context_id, &shown.context_id)) {
            self.deliver(&exchange.agent, push.update, push.arrived, &mut exchange.events);
        }
    }

    fn sender(&self, exchange: &Exchange, update: &Update) -> Option<Safe> {
        let told = self.directory.senders(&exchange.call);
        let tasks = self.tasks.get(&update.task_id)?.iter();
        let fitting = tasks.filter(|task| may_be_same(&task.context_id, &update.context_id));
        let likeliest = fitting.max_by_key(|task| (told.contains(&task.agent), !task.timeline.is_over()));
        likeliest.map(|task| task.agent.clone())
    }

    fn deliver(&mut self, agent: &Safe, update: Update, arrived: Moment, out: &mut Vec<AuditEvent>) {
        let task = self.task(agent, &update.task_id);
        let follows = task.last_pushed;
        task.last_pushed = update.state().or(follows);
        task.update(
            update,
            Delivery { channel: Channel::Webhook, asked: arrived, arrived, at: arrived.at, follows },
            out,
        );
    }
}
