//! What only a consumer needs.

use std::time::Duration;

use hopseal_core::Tenants;

use super::status::{Listener, Status};

/// What only a consumer needs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConsumerSettings {
    /// The durable consumer, which is made on first use. Servers on one database share it. Default: `hopseal`.
    pub name: String,
    /// For a new consumer, how long the broker waits for an acknowledgement before it delivers again. Default: 10 s.
    pub ack_wait: Duration,
    /// Hops of other tenants are refused. Default: all.
    pub tenants: Tenants,
    /// Gives even a plain accept a sentence that names its agents and branches. Default: no.
    pub explain: bool,
    pub(super) listener: Option<Listener>,
}

impl Default for ConsumerSettings {
    fn default() -> Self {
        Self {
            name: "hopseal".to_owned(),
            ack_wait: Duration::from_secs(10),
            tenants: Tenants::All,
            explain: false,
            listener: None,
        }
    }
}

impl ConsumerSettings {
    /// Has the consumer call `listener` whenever its status changes. It must return quickly.
    ///
    /// A consumer with a listener leaves it to log when consuming pauses and resumes.
    pub fn on_status(&mut self, listener: impl Fn(&Status) + Send + Sync + 'static) {
        self.listener = Some(Listener::new(listener));
    }
}
