//! A thread that watches a running instance. It logs each change in its health, and takes up work that failed.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::pipeline::spawn_async;
use crate::{Check, Error, Instance};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// Each attempt at recovery writes to the disk.
const RECOVERY_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Supervisor {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Supervisor {
    pub(crate) fn start(instance: Instance) -> Result<Self, Error> {
        let (stop, stopped) = oneshot::channel();
        let shared = instance.shared().clone();
        let run = async move {
            tokio::select! {
                _ = stopped => {}
                never = report(&instance) => match never {},
                never = recover(&instance) => match never {},
                never = retry(&instance) => match never {},
            }
        };
        Ok(Self { stop, thread: spawn_async("hopseal-watch", &shared, run)? })
    }

    /// Blocks until the thread has ended.
    pub(crate) fn stop(self) {
        drop(self.stop);
        // A panic has already halted the instance.
        let _ = self.thread.join();
    }
}

/// Logs one line when a check starts to fail, and one when it passes again.
async fn report(instance: &Instance) -> Infallible {
    let mut failing = BTreeSet::new();
    loop {
        sleep(LOOK_INTERVAL).await;
        instance.shared().clock.observation_time();
        let checks = instance.checks();
        let needs_restart = checks[0].result.is_err();
        for Check { name, result, remedy } in checks {
            match result {
                Err(error) if failing.insert(name) => {
                    tracing::error!(check = name, cause = error.cause(), remedy, "deliveries can't be acknowledged");
                }
                Ok(()) if !needs_restart && failing.remove(name) => tracing::warn!(check = name, "the failure is over"),
                _ => {}
            }
        }
    }
}

/// Starts again from a store that is this process's alone. On a shared store, the steward does that.
async fn recover(instance: &Instance) -> Infallible {
    let shared = instance.shared();
    loop {
        sleep(RECOVERY_INTERVAL).await;
        if !shared.is_shared() && shared.running().is_err_and(|error| error.is_transient()) {
            let recovery = instance.pipeline().with_writer_as_it_is(|writer| Box::pin(writer.recover()));
            if let Err(error) = recovery.await {
                shared.keep_stopped(error);
            }
        }
    }
}

/// Records what couldn't be recorded while the store was away.
async fn retry(instance: &Instance) -> Infallible {
    loop {
        sleep(LOOK_INTERVAL).await;
        if instance.shared().store_answers().is_ok() {
            instance.retry_trust_changes().await;
            instance.retry_notes().await;
        }
    }
}
