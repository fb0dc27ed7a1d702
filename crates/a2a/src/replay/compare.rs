//! Compares the record with the Task that an agent reports.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::TaskHistory;
use crate::timeline::agent_time;
use crate::wire::{Reply, Update};
use crate::{Detail, Redactor, Safe};

/// A Task as its agent reports it, redacted as the record is.
#[derive(Clone, Debug)]
pub struct ReportedTask {
    task: Update,
    compares_content: bool,
}

/// A body that holds no Task, several, or one with too many artifacts to read.
#[derive(Debug, thiserror::Error)]
#[error(
    "expected one A2A Task, with an `id`, a `status` and fewer than 16,384 artifacts, such as the reply to GetTask"
)]
pub struct NotATask;

/// One thing on which the record and the agent disagree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Difference {
    /// `task_id`, `context_id`, `state`, `timestamp`, or `artifact` and its id.
    pub about: String,
    /// What the record has.
    pub recorded: Option<String>,
    /// What the agent reports.
    pub reported: Option<String>,
}

impl ReportedTask {
    /// Reads a Task of either version, bare or in a reply.
    pub fn read(body: &[u8], redactor: &Redactor<'_>) -> Result<Self, NotATask> {
        let reply = Reply::whole(200, body, redactor);
        match reply.said.updates() {
            [task] if task.status.is_some() && !reply.is_truncated() => {
                Ok(Self { task: task.clone(), compares_content: true })
            }
            _ => Err(NotATask),
        }
    }

    /// Leaves the artifacts' content out of a comparison, as when the key of the recorded digests is erased.
    #[must_use]
    pub fn without_content(self) -> Self {
        Self { compares_content: false, ..self }
    }
}

impl TaskHistory {
    /// Where `reported` departs from the record. What it leaves out, as lists leave out artifacts, is no difference.
    pub fn differences(&self, reported: &ReportedTask) -> Vec<Difference> {
        let ReportedTask { task: reported, compares_content } = reported;
        let mut found = Vec::new();
        let mut compare = |about: &str, recorded: Option<&str>, reported: Option<&str>| {
            if recorded != reported {
                let recorded = recorded.map(str::to_owned);
                let reported = reported.map(str::to_owned);
                found.push(Difference { about: about.to_owned(), recorded, reported });
            }
        };
        compare("task_id", Some(&self.task_id), Some(&reported.task_id));
        if let (Some(recorded), Some(reported)) = (self.context_id(), &reported.context_id) {
            compare("context_id", Some(recorded), Some(reported));
        }
        let last = self.transitions().last().map(|(_, change)| change);
        if let Some(status) = &reported.status {
            let state = status.state.as_ref().map_or_else(|unknown| &**unknown, |state| state.name());
            compare("state", last.map(|change| change.to.name()), Some(state));
            // Only a terminal state's time is compared, since progress updates move the others. SDKs differ in
            // precision.
            let ended = last.filter(|change| change.to.is_terminal() && change.to.name() == state);
            if let (Some(recorded), Some((micros, text))) =
                (ended.and_then(|change| change.agent_time.as_ref()), &status.time)
                && agent_time(recorded).is_some_and(|recorded| recorded.abs_diff(*micros) >= 1000)
            {
                compare("timestamp", Some(recorded), Some(text));
            }
        }
        let mut artifacts = BTreeMap::<&Safe, Versions<'_>>::new();
        for record in &self.timeline {
            if let Detail::Artifact { artifact_id: Some(id), digest, append, .. } = &record.event.detail {
                artifacts.entry(id).or_default().pieces.push((digest, *append));
            }
        }
        // Other signers needn't record artifacts at all.
        let has_artifacts_on_record = !artifacts.is_empty() || last.is_some_and(|change| change.channel.is_some());
        let mut listed = reported.artifacts.iter().filter_map(|one| Some((one.id.as_ref()?, &*one.digest))).peekable();
        if !has_artifacts_on_record || listed.peek().is_none() {
            return found;
        }
        for (id, digest) in listed {
            artifacts.entry(id).or_default().reported.get_or_insert(digest);
        }
        for (id, Versions { pieces, reported }) in artifacts {
            // The digest of a whole can't be worked out from those of its pieces.
            let may_match = |&(digest, append): &(&str, bool)| append || !compares_content || Some(digest) == reported;
            if reported.is_none() || !pieces.iter().any(may_match) {
                compare(&format!("artifact {id}"), pieces.last().map(|(digest, _)| *digest), reported);
            }
        }
        found
    }
}

/// One artifact's digests.
#[derive(Default)]
struct Versions<'a> {
    /// On record, each with whether it was appended.
    pieces: Vec<(&'a str, bool)>,
    reported: Option<&'a str>,
}
