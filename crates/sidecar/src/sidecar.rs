//! The public handle of a running sidecar.

use std::sync::Arc;

use hopseal_core::Signer;
use hopseal_engine::Instance;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::layer::Direction;
use crate::recorder::TrafficRecorder;
use crate::{Error, RecordingLayer, Settings, Statement, report};

/// Records one agent's traffic, signed with its key. Clones are handles of the same sidecar.
#[derive(Clone)]
pub struct Sidecar {
    pub(crate) recorder: Arc<TrafficRecorder>,
    /// Stops the spool's sender when the last clone is dropped.
    _stop_spool: Arc<DropGuard>,
}

impl Sidecar {
    /// Starts recording into `instance`.
    ///
    /// Whenever the instance's trust lacks the agent, the sidecar adds it, unless `Config::trust` lists the agent.
    pub async fn start(instance: Instance, signer: Signer, settings: Settings) -> Result<Self, Error> {
        let recorder = Arc::new(TrafficRecorder::open(instance, signer, settings).await?);
        let stop_spool = CancellationToken::new();
        if let Some(spool) = recorder.spool.clone() {
            tokio::spawn(stop_spool.clone().run_until_cancelled_owned(async move { spool.run().await }));
        }
        Ok(Self { recorder, _stop_spool: Arc::new(stop_spool.drop_guard()) })
    }

    /// The layer for the agent's server. It adds a [`CONTEXT`](crate::CONTEXT) header to each request that gets a
    /// branch.
    pub fn inbound(&self) -> RecordingLayer {
        RecordingLayer::new(self.clone(), Direction::Inbound)
    }

    /// The layer for the agent's HTTP client. Give each call an absolute URL, and the [`CONTEXT`](crate::CONTEXT)
    /// header of the request that caused it.
    pub fn outbound(&self) -> RecordingLayer {
        RecordingLayer::new(self.clone(), Direction::Outbound)
    }

    /// Returns once the statement is on disk. `context` is the current request's [`CONTEXT`](crate::CONTEXT) header.
    pub async fn report(&self, context: Option<&[u8]>, statement: Statement) -> Result<(), Error> {
        let recorder = &self.recorder;
        let context = context.and_then(|handle| recorder.handles.decode(handle));
        recorder.metrics.request("report");
        let recorded = recorder.handlers.spawn(report::record(recorder.clone(), context, statement)).await;
        match recorded.map_err(|_| hopseal_engine::Error::Closed)? {
            Err(error @ Error::Report(_)) => Err(error),
            recorded => recorder.apply_failure_policy(recorded).map(drop),
        }
    }

    /// The metrics, in OpenMetrics text.
    pub fn metrics(&self) -> String {
        let TrafficRecorder { metrics, tasks, spool, budgets, .. } = &*self.recorder;
        metrics.memory.set(budgets.memory_used() as i64);
        metrics.scratch.set(budgets.scratch.used() as i64);
        metrics.unfinished.set(tasks.count_unfinished() as i64);
        metrics.backlog.set(spool.as_ref().map_or(0, |spool| spool.backlog()) as i64);
        metrics.text()
    }

    /// Ends the exchanges in progress, records that, and tries once more to send the spool. The instance stays open.
    pub async fn close(self) {
        let recorder = &self.recorder;
        recorder.abort.cancel();
        recorder.handlers.close();
        recorder.handlers.wait().await;
        if let Some(spool) = &recorder.spool {
            spool.flush().await;
        }
    }
}
