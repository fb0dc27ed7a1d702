//! Whether the instance works.

use super::Instance;
use crate::error::Error;

/// One thing that an instance needs in order to work.
#[derive(Debug)]
#[non_exhaustive]
pub struct Check {
    /// `instance`, `store`, `trust` or `forwarding`.
    pub name: &'static str,
    /// What is wrong, if anything. An error that isn't [transient](Error::is_transient) needs a restart.
    pub result: Result<(), Error>,
    pub(crate) remedy: &'static str,
}

impl Instance {
    /// Fails while deliveries can't be acknowledged. An error that isn't [transient](Error::is_transient) needs a
    /// restart.
    pub fn health(&self) -> Result<(), Error> {
        self.checks().into_iter().try_for_each(|check| check.result)
    }

    /// Each part of [`Instance::health`], worst first. The instance logs each change in them.
    pub fn checks(&self) -> [Check; 4] {
        let shared = self.shared();
        let (instance, store) = match shared.store_answers() {
            Err(error) if !error.is_transient() => (Err(error), Ok(())),
            store => (Ok(()), store),
        };
        let forwarding = match shared.health.unreachable.read().clone() {
            Some(cause) => Err(Error::Unavailable(cause)),
            None => Ok(()),
        };
        let store_remedy = match shared.is_shared() {
            true => "check the database and the network; no restart is needed",
            false => "free space on the disk, or repair it; no restart is needed",
        };
        [
            Check { name: "instance", result: instance, remedy: "fix the cause, then restart this process" },
            Check { name: "store", result: store, remedy: store_remedy },
            Check {
                name: "trust",
                result: shared.pending_trust.check(),
                remedy: "fix the store, and keep this process running; it retries the change",
            },
            Check {
                name: "forwarding",
                result: forwarding,
                remedy: "check that server's `cluster.advertise`, the network between the two, and both clocks",
            },
        ]
    }

    /// Stops the instance for good, because [its state](Instance::state) lacks a change that this process saw there.
    ///
    /// `what` names the change, such as "the revocation of token 1a2b". Returns the error that callers get from now on.
    #[doc(hidden)]
    pub fn halt_for_lost_state(&self, what: String) -> Error {
        self.shared().halt(Error::Lost(what))
    }
}
