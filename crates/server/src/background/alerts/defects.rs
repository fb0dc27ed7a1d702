//! Noticing tasks that leave a terminal state.
//!
//! Only a replay of a task can decide that, and replaying each task at each step would be slow. So a task is replayed
//! only if it wasn't watched from its start, or if the incremental `Review` lists it as a suspect.

use std::collections::BTreeSet;

use foldhash::HashSet;
use hopseal_core::{BranchStatus, Hash, Tenant};
use hopseal_engine::a2a::findings::{Kind, Review};
use hopseal_engine::a2a::replay::{self, Recorded, TaskHistory};
use hopseal_engine::a2a::{Detail, Search, TaskState};
use hopseal_engine::{Decided, Error, Instance};

use super::find::Alert;

/// After this many changes of state the detector is reset. That bounds its memory, and only costs some extra replays.
const MAX_REMEMBERED: usize = 250_000;

#[derive(Default)]
pub(super) struct Defects {
    review: Review,
    seen: usize,
    watched: HashSet<Hash>,
    alerted: HashSet<String>,
}

impl Defects {
    pub(super) async fn revealed_by(
        &mut self,
        instance: &Instance,
        tenant: &Tenant,
        decided: &[Decided],
    ) -> Result<Vec<Alert>, Error> {
        if self.seen > MAX_REMEMBERED {
            *self = Self::default();
        }
        let mut touched = HashSet::default();
        let mut to_replay = BTreeSet::new();
        for one in decided.iter().filter(|one| one.decision.reason.is_none()) {
            // The review doesn't look at the branch's status.
            let record = Recorded::of(&one.delivery, BranchStatus::Confirmed, one.observed);
            let (Some(change), Some(task)) = (record.change(), record.event.task_id.as_deref()) else { continue };
            let key = Hash::of(&[tenant.as_str(), "\n", record.agent(), "\n", task].map(str::as_bytes));
            let missed_start = self.watched.insert(key) && change.to != TaskState::Submitted;
            if missed_start || matches!(record.event.detail, Detail::Defect(_)) {
                to_replay.insert(task.to_owned());
            }
            touched.insert(task.to_owned());
            self.see(&record);
        }
        to_replay.extend(self.review.suspects().filter(|task| touched.contains(*task)).map(str::to_owned));

        let mut alerts = Vec::new();
        for task in to_replay {
            let search = Search { tenant: Some(tenant.clone()), task: Some(task), ..Search::default() };
            let mut found = instance.find(search);
            let mut records = Vec::new();
            while let Some(more) = found.next().await? {
                records.extend(more);
            }
            for record in records.iter().filter(|record| record.change().is_some()) {
                self.see(record);
            }
            for alert in replay::tasks(records).iter().flat_map(defects) {
                if self.alerted.insert(alert.id.clone()) {
                    alerts.push(alert);
                }
            }
        }
        Ok(alerts)
    }

    fn see(&mut self, record: &Recorded) {
        self.seen += 1;
        self.review.see(record);
    }
}

fn defects(task: &TaskHistory) -> impl Iterator<Item = Alert> {
    task.findings().into_iter().filter(|finding| finding.kind == Kind::Defect).filter_map(|finding| {
        let record = task.timeline.iter().find(|record| Some(&record.hop) == finding.hop.as_ref())?;
        Some(Alert {
            id: Alert::id_of(&["defect", &record.tenant, &record.hop]),
            kind: "defect".to_owned(),
            at: record.stored_at,
            tenant: record.tenant.clone(),
            trail: record.trail.clone(),
            branch: record.branch.clone(),
            hash: record.hop.clone(),
            description: format!("task {} of {} {}", task.task_id, task.agent, finding.description),
        })
    })
}
