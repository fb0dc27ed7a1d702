//! A thread that watches a running instance. It logs each change in its health, and takes up work that failed.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::Instance;
use super::health::Check;
use crate::admin::trust;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Each attempt at recovery writes to the disk.
const RECOVERY_INTERVAL: Duration = Duration::from_millis(500);

pub(super) async fn run(instance: Instance) -> Infallible {
    tokio::select! {
        never = report(&instance) => never,
        never = recover(&instance) => never,
        never = retry(&instance) => never,
    }
}

/// Logs one line when a check starts to fail, and one when it passes again.
async fn report(instance: &Instance) -> Infallible {
    let mut failing = BTreeSet::new();
    loop {
        sleep(POLL_INTERVAL).await;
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

/// Reloads the instance after a failed write. On a shared store, the coordinator does that instead.
async fn recover(instance: &Instance) -> Infallible {
    let shared = instance.shared();
    loop {
        sleep(RECOVERY_INTERVAL).await;
        if !shared.is_shared() && shared.running().is_err_and(|error| error.is_transient()) {
            let recovery = instance.engine.pipeline().with_writer_even_if_stopped(|writer| Box::pin(writer.recover()));
            if let Err(error) = recovery.await {
                shared.replace_failure(error);
            }
        }
    }
}

/// Records what couldn't be recorded while the store was away.
async fn retry(instance: &Instance) -> Infallible {
    loop {
        sleep(POLL_INTERVAL).await;
        if instance.shared().store_answers().is_ok() {
            trust::retry_pending(&instance.engine).await;
            instance.engine.retry_notes().await;
        }
    }
}
