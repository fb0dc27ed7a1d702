//! Decides every delivery again, under the trust recorded at that point, and compares with what the log says.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use hopseal_core::{AgentId, Checked, Tenant, TrailId, Trust};
use hopseal_federation::{Changes, Step, Trail};

use super::{Provenance, apply_trust};
use crate::scratch::{Scratch, Stashed};
use crate::{Body, Record};

pub(super) struct Replay {
    tenant: Option<Tenant>,
    trust: Trust,
    final_trust: Trust,
    /// How many trust records each author has had; 0 for one that was consulted as a stranger.
    revisions: HashMap<AgentId, u64>,
    /// Counts the trust changes that could move a held delivery.
    trust_changes: u64,
    open: HashMap<TrailId, Box<Open>>,
    ended: HashMap<TrailId, End>,
    sealed: HashSet<TrailId>,
    provenance: Provenance,
    scratch: Scratch,
}

struct Open {
    trail: Trail,
    /// Steps that the decision table has produced, and that the next records must match.
    due: VecDeque<Step>,
    trust_changes: u64,
    /// The deliveries that are held under an unknown key, by their numbers. The trail doesn't keep their bytes.
    stashed: HashMap<u64, Stashed>,
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    Complete,
    /// The trail has a finding already. Its later records are skipped, since they would only repeat it.
    Wrong,
}

impl Replay {
    pub(super) fn new(tenant: Option<Tenant>, final_trust: Trust) -> Self {
        Self {
            tenant,
            trust: Trust::default(),
            final_trust,
            revisions: HashMap::default(),
            trust_changes: 0,
            open: HashMap::default(),
            ended: HashMap::default(),
            sealed: HashSet::default(),
            provenance: Provenance::default(),
            scratch: Scratch::default(),
        }
    }

    pub(super) fn judge(&mut self, record: Record, checked: Option<Checked>, last: bool) -> Result<(), String> {
        if let (Some(tenant), Some(trail)) = (&self.tenant, record.trail())
            && trail.tenant != *tenant
        {
            return Err("it belongs to another tenant's log".to_owned());
        }
        apply_trust(&mut self.trust, &record);
        match record.body {
            Body::Step { ref trail, number, ref step, .. } => {
                if self.ended.get(trail) == Some(&End::Wrong) {
                    return Ok(());
                }
                let mut judged = self.judge_step(&record, trail, number, step, checked);
                if judged.is_ok() && last {
                    judged = self.end(trail);
                }
                if judged.is_err() {
                    self.open.remove(trail);
                    self.ended.insert(trail.clone(), End::Wrong);
                }
                judged
            }
            Body::Trust { id, revision, agent } => {
                let due = self.revisions.insert(id.clone(), revision.saturating_add(1));
                self.trust_changes += u64::from(due.is_some());
                if revision != due.unwrap_or(0) || agent.is_some_and(|agent| *agent.id() != id) {
                    return Err(format!("a trust record of {id} is missing before this one, or out of place"));
                }
                Ok(())
            }
            Body::Moved(trail) if self.tenant.is_none() => {
                self.open.remove(&trail);
                Ok(())
            }
            Body::Removal { trail, sealed, .. } => {
                if sealed {
                    self.sealed.insert(trail);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn judge_step(
        &mut self,
        record: &Record,
        id: &TrailId,
        number: u64,
        step: &Step,
        checked: Option<Checked>,
    ) -> Result<(), String> {
        if !self.open.contains_key(id) && (self.ended.contains_key(id) || self.sealed.contains(id)) {
            return Err(format!("trail {id} goes on after what was given as its last record, or after its removal"));
        }
        let trust_changes = self.trust_changes;
        let open = self.open.entry(id.clone()).or_insert_with(|| {
            let trail = Trail::lean(id.clone());
            Box::new(Open { trail, due: VecDeque::new(), trust_changes, stashed: HashMap::default() })
        });
        let expected = open.trail.steps() - open.due.len() as u64;
        if number != expected {
            return Err(format!(
                "it is record {number} of trail {id}, where record {expected} is due; one was removed or moved"
            ));
        }
        if let Step::Delivered { delivery, .. } = step
            && self.trust.agent(delivery.hop().author()).is_none()
        {
            self.revisions.entry(delivery.hop().author().clone()).or_default();
        }
        if open.due.is_empty() && open.trust_changes != trust_changes {
            open.trust_changes = trust_changes;
            open.reconsider(&self.trust, &mut self.scratch)?;
        }
        if open.due.is_empty() {
            open.repeat(step, checked, &self.trust)?;
        }
        let due = open.due.pop_front();
        if due.as_ref() != Some(step) {
            let due = due.as_ref().map_or_else(|| "nothing new".to_owned(), describe);
            return Err(format!(
                "wrongly decided in trail {id}: the log has {}, where the rules give {due}",
                describe(step)
            ));
        }
        if let Step::Delivered { delivery, decision, .. } = step
            && !decision.signature_checked
            && open.trail.lacks(number)
        {
            match self.scratch.put(record) {
                Ok(stashed) => {
                    open.stashed.insert(number, stashed);
                }
                // The temporary file failed, so keep the delivery in memory.
                Err(_) => {
                    open.trail.supply(number, delivery);
                }
            }
        }
        Ok(())
    }

    /// Closes a trail after its last record. Deciding it again under the final trust must change nothing.
    fn end(&mut self, id: &TrailId) -> Result<(), String> {
        let Some(mut open) = self.open.remove(id) else { return Ok(()) };
        self.ended.insert(id.clone(), End::Complete);
        open.reconsider(&self.final_trust, &mut self.scratch)?;
        if let Some(step) = open.due.front() {
            return Err(format!(
                "wrongly decided in trail {id}: the rules give {}, which the log lacks",
                describe(step)
            ));
        }
        self.provenance.count(open.trail, &self.final_trust);
        Ok(())
    }

    pub(super) fn finish(self) -> (Vec<String>, Provenance) {
        let mut problems: Vec<_> =
            self.open.keys().map(|id| format!("the last record of trail {id} is missing")).collect();
        for id in self.revisions.keys() {
            let claimed = self.final_trust.agent(id).map(|agent| match &self.tenant {
                Some(tenant) => agent.within(tenant),
                None => (**agent).clone(),
            });
            if claimed.as_ref() != self.trust.agent(id).map(AsRef::as_ref) {
                problems.push(format!("the trust in force for {id} isn't what the log's last record of it says"));
            }
        }
        problems.sort();
        (problems, self.provenance)
    }
}

impl Open {
    fn reconsider(&mut self, trust: &Trust, scratch: &mut Scratch) -> Result<(), String> {
        for number in self.trail.wants(trust) {
            let record = self.stashed.remove(&number).map(|stashed| scratch.get(stashed)).transpose();
            let record = record.map_err(|error| format!("trail {} can't be checked: {error}", self.trail.id()))?;
            if !record.as_ref().and_then(Record::delivery).is_some_and(|delivery| self.trail.supply(number, delivery)) {
                return Err(format!("trail {} can't be checked: held delivery {number} was lost", self.trail.id()));
            }
        }
        let mut changes = Changes::default();
        self.trail.reconsider(trust, &mut changes);
        self.expect(changes);
        Ok(())
    }

    /// Applies the step's input to the trail, ignoring the outcome that the log records for it.
    fn repeat(&mut self, step: &Step, checked: Option<Checked>, trust: &Trust) -> Result<(), String> {
        let mut changes = Changes::default();
        match step {
            Step::Delivered { delivery, first_seen, .. } => {
                let checked = checked.filter(|checked| checked.author() == trust.agent(delivery.hop().author()));
                let checked = checked.map_or_else(|| trust.check(delivery.clone()), Ok);
                let checked = checked.map_err(|forged| format!("hop {}: {forged}", delivery.hop().hash().short()))?;
                self.trail.admit(checked, *first_seen, trust, &mut changes);
            }
            Step::Dismissed { of, how, .. } => {
                self.trail.dismiss(*of, *how, &mut changes).map_err(|error| error.to_string())?
            }
            Step::Redecided { .. } => {}
        }
        self.expect(changes);
        Ok(())
    }

    fn expect(&mut self, changes: Changes) {
        self.due.extend(changes.steps.into_iter().map(|(_, step)| step));
    }
}

fn describe(step: &Step) -> String {
    let checked = |checked: bool| if checked { "" } else { ", unchecked" };
    match step {
        Step::Delivered { delivery, decision, .. } => {
            let hop = delivery.hop();
            let checked = checked(decision.signature_checked);
            format!("{decision}{checked} for {}'s hop {} on {}", hop.author(), hop.hash().short(), delivery.branch())
        }
        Step::Redecided { of, decision } => {
            format!("{decision}{} for held delivery {of}", checked(decision.signature_checked))
        }
        Step::Dismissed { of, how, counts } => format!("{how}{} for held delivery {of}", checked(*counts)),
    }
}
