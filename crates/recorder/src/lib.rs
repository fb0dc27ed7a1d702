//! Turns what is known of A2A tasks into signed hops, and has a log store them.
//!
//! A [`Recorder`] records what a Rust agent reports of itself, and [`Import`] records a capture of traffic. Both work
//! on any [`AuditLog`]. Most programs reach them through `Instance::recorder` and `Instance::import` in the crate
//! `hopseal`.

mod import;
mod recorder;

use hopseal_a2a::Keys;
use hopseal_a2a::replay::TaskHistory;
use hopseal_core::{Delivery, SignError, Submitter, Tenant, Timestamp};

pub use crate::import::Import;
pub use crate::recorder::Recorder;

/// Where hops are stored. Clones are the same log.
pub trait AuditLog: Clone + Send + Sync + 'static {
    /// A failure of the log, or of recording.
    type Error: From<RecordError> + Send + 'static;

    /// The keys behind digests and pseudonyms.
    fn redaction_keys(&self) -> &dyn Keys;

    /// Returns once all of those keys are durable. It is called before the hops that use them are queued.
    fn save_redaction_keys(&self) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Fails while the log is known to take no writes. A [`Recorder`] then fails at once, where an import would wait.
    fn check_writable(&self) -> Result<(), Self::Error> {
        Ok(())
    }

    /// The time for a new event.
    fn event_time(&self) -> Timestamp;

    /// Queues hops behind all that were queued before. The inner future gives each hop's outcome once all are durable.
    ///
    /// After an error some of the hops may be stored. The same hops must then be safe to queue again.
    fn queue_hops(
        &self,
        submitter: &Submitter,
        hops: Vec<Delivery>,
    ) -> impl Future<Output = Result<impl Future<Output = Result<Vec<HopOutcome>, Self::Error>> + Send, Self::Error>> + Send;

    /// Each agent's task with this id, which is given as it is stored.
    fn recall_task(
        &self,
        tenant: &Tenant,
        task_id: &str,
    ) -> impl Future<Output = Result<Vec<TaskHistory>, Self::Error>> + Send;
}

/// What a log did with a hop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HopOutcome {
    /// It is new, and was accepted.
    Accepted,
    /// It had been accepted before.
    Duplicate,
    /// It was quarantined or rejected, for the reason given.
    NotAccepted(String),
}

/// Why events weren't recorded, although the log works.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// An event doesn't fit in a hop.
    #[error("an event can't be signed: {0}")]
    Unsignable(SignError),
    /// The log quarantined or rejected a hop, usually because it doesn't trust the signer.
    #[error("an event wasn't accepted: {0}")]
    NotAccepted(String),
    /// The capture isn't HAR, or breaks off.
    #[error("the capture can't be read: {0}")]
    UnreadableCapture(String),
    /// One of [`Import::agents`] has an unusable URL.
    #[error("the URL given for agent {0} doesn't start with http:// or https://")]
    AgentUrl(String),
    /// The async runtime shut down.
    #[error("the async runtime shut down before the events were stored")]
    Interrupted,
}

/// Waits for a task, and passes on its panic.
async fn join<T>(task: tokio::task::JoinHandle<T>) -> Result<T, RecordError> {
    task.await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => RecordError::Interrupted,
    })
}
