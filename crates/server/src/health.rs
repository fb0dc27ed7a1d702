//! What `/healthz`, `/readyz` and the metric `failing` say.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::app::App;

/// How one part of a server stands.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Condition {
    Ok,
    /// It can't do its work, and will recover by itself.
    Unready,
    /// It takes a restart.
    Failed,
}

/// The checks beside the instance's own.
#[derive(Clone, Default)]
pub(crate) struct Checks(Arc<Mutex<BTreeMap<&'static str, Condition>>>);

/// Lets something that runs beside a server, such as a consumer, count towards its health. Each change is logged once.
#[derive(Clone)]
pub struct HealthCheck {
    name: &'static str,
    checks: Checks,
}

impl Checks {
    pub(crate) fn conditions(&self) -> BTreeMap<&'static str, Condition> {
        self.0.lock().clone()
    }

    pub(crate) fn add(&self, name: &'static str) -> HealthCheck {
        self.0.lock().entry(name).or_insert(Condition::Ok);
        HealthCheck { name, checks: self.clone() }
    }
}

impl HealthCheck {
    /// It works.
    pub fn set_ok(&self) {
        if self.set(Condition::Ok) {
            tracing::warn!(check = self.name, "the failure is over");
        }
    }

    /// It can't work for now, so `/readyz` fails. `cause` should name the remedy too.
    pub fn set_unready(&self, cause: impl Display) {
        if self.set(Condition::Unready) {
            tracing::error!(check = self.name, cause = cause.to_string(), "the server isn't ready");
        }
    }

    /// It won't work until the server restarts, so `/healthz` fails too.
    pub fn set_failed(&self, cause: impl Display) {
        if self.set(Condition::Failed) {
            tracing::error!(check = self.name, cause = cause.to_string(), "the server has to be restarted");
        }
    }

    /// Says whether that is a change.
    fn set(&self, condition: Condition) -> bool {
        self.checks.0.lock().insert(self.name, condition) != Some(condition)
    }
}

impl App {
    /// Every check, by name. It waits for nothing.
    pub(crate) fn conditions(&self) -> BTreeMap<&'static str, Condition> {
        let mut conditions = self.checks.conditions();
        for check in self.instance.checks() {
            let condition = match check.result {
                Ok(()) => Condition::Ok,
                Err(error) if error.is_transient() => Condition::Unready,
                Err(_) => Condition::Failed,
            };
            let worst = conditions.entry(check.name).or_insert(condition);
            *worst = condition.max(*worst);
        }
        conditions.insert("shutdown", if self.stopping.is_cancelled() { Condition::Unready } else { Condition::Ok });
        conditions
    }
}
