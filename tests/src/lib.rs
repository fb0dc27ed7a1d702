//! What the tests of the whole stack and of the binary share.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod forge;
pub mod large;
mod scenario;
pub mod shapes;
mod witness;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hopseal::{Config, Delivery, Event, Signer, SigningKey, Submitter, Tenant, Tenants, Timestamp, Trust};

pub use crate::forge::{Forger, on, seed, with_broken_signature};
pub use crate::scenario::{Scenario, scenario_folder, shared_folder};
pub use crate::witness::{Witness, standing, troubled_lines};

/// When the tests' hops are signed, and where their clocks start.
pub const START: Timestamp = Timestamp::from_seconds(1_798_761_600);
/// A day.
pub const DAY: Duration = Duration::from_secs(24 * 3600);

/// `https://<name>.example`, with the key `<name>-1`, which is the same in every run.
pub fn agent(name: &str) -> Signer {
    agent_with_key(name, &format!("{name}-1"))
}

/// As [`agent`], with another key.
pub fn agent_with_key(name: &str, kid: &str) -> Signer {
    Signer::new(
        format!("https://{name}.example").parse().unwrap(),
        SigningKey::from_seed(&seed(kid), kid.parse().unwrap()),
    )
}

/// A trust file with these agents, in every tenant.
pub fn trusting(names: &[&str]) -> Trust {
    names.iter().map(|name| agent(name).member(Tenants::All).unwrap()).collect()
}

/// The tenant that most tests use.
pub fn acme() -> Tenant {
    "acme".parse().unwrap()
}

/// The submitter that most tests use.
pub fn queue() -> Submitter {
    "queue".parse().unwrap()
}

/// The hops of A, B, C and D in the incident, in a trail that `nonce` makes unique.
pub fn diamond(tenant: &Tenant, nonce: &str) -> [Delivery; 4] {
    let [a, b, c, d] = ["a", "b", "c", "d"].map(agent);
    let event = |task: &str| {
        Event::new("transition").with("task_id", format!("{task}-{nonce}")).with("to", "TASK_STATE_WORKING")
    };
    let root = a.start(tenant, event("a")).nonce(nonce).open("b", [b.id()]).open("c", [c.id()]).sign(START).unwrap();
    let from_b = b.enter(&root, "b", event("b")).open("d", [d.id()]).sign(START).unwrap();
    let from_c = c.enter(&root, "c", event("c")).close().sign(START).unwrap();
    let from_d = d.enter(&from_b, "d", event("d")).join(&from_c).close().sign(START).unwrap();
    [root, from_b, from_c, from_d]
}

/// A clock that moves only when told to.
#[derive(Clone, Default)]
pub struct Clock(Arc<AtomicU64>);

impl Clock {
    /// What it reads.
    pub fn now(&self) -> Timestamp {
        START.after(Duration::from_millis(self.0.load(Ordering::SeqCst)))
    }

    /// Moves it on.
    pub fn advance(&self, by: Duration) {
        self.0.fetch_add(by.as_millis() as u64, Ordering::SeqCst);
    }

    /// Sets it back, but not past its start.
    pub fn set_back(&self, by: Duration) {
        self.0.fetch_sub(by.as_millis() as u64, Ordering::SeqCst);
    }

    /// Settings that read it, with this trust file or the recorded one.
    pub fn config(&self, trust: impl Into<Option<Trust>>) -> Config {
        let (mut config, clock) = (Config::default(), self.clone());
        (config.trust, config.clock) = (trust.into(), Arc::new(move || clock.now()));
        config
    }
}
