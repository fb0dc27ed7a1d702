//! The server's background tasks. Each is dropped at shutdown, so it must be safe to cancel at any `await`.

mod alerts;
mod peers;
mod reload;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::sleep;

use crate::ServeError;
use crate::app::App;
use crate::health::Checks;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Creates the tasks without running them. It checks their settings first, so that a wrong one fails at startup.
pub(crate) async fn tasks(app: &Arc<App>) -> Result<Vec<BoxFuture<'static, ()>>, ServeError> {
    let files = reload::WatchedFiles::start(app).await?;
    if let Some(roots) = &app.settings.peers.roots {
        hopseal_service::PeerClient::new(app.instance.clone(), Some(roots))?;
    }
    if let Some(settings) = &app.settings.alerts {
        alerts::Alerter::new(app, settings).await?;
    }
    Ok(vec![
        supervised(&app.checks, "reloads files", files.run(app.clone())),
        supervised(&app.checks, "sends alerts and calls peers", run_while_leader(app.clone())),
        supervised(&app.checks, "reloads tokens", reload_tokens(app.clone())),
    ])
}

/// Of the servers on one database, only the leader exchanges with peers and sends alerts.
async fn run_while_leader(app: Arc<App>) {
    loop {
        while !is_leader(&app) {
            sleep(POLL_INTERVAL).await;
        }
        let leadership_lost = async {
            while is_leader(&app) {
                sleep(POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            () = leadership_lost => {}
            _ = async { tokio::join!(peers::run(app.clone()), send_alerts(&app)) } => return,
        }
    }
}

/// A server that doesn't share its database is always the leader.
fn is_leader(app: &App) -> bool {
    !app.instance.is_shared() || app.instance.leads()
}

/// Runs an alerter, and starts a new one whenever it stops.
async fn send_alerts(app: &Arc<App>) {
    let Some(settings) = &app.settings.alerts else { return };
    loop {
        match alerts::Alerter::new(app, settings).await {
            Ok(alerter) => alerter.run().await,
            Err(cause) => tracing::error!(%cause, "alerts can't be taken up"),
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn reload_tokens(app: Arc<App>) {
    loop {
        sleep(POLL_INTERVAL).await;
        if let Err(cause) = app.tokens.save_revocations().await {
            tracing::debug!(%cause, "a token's revocation can't be stored yet");
        }
        if let Err(cause) = app.tokens.reload().await {
            tracing::debug!(%cause, "the tokens can't be read again");
        }
    }
}

/// Fails the `tasks` health check if the task panics. The task isn't started again, so the server needs a restart.
fn supervised(
    checks: &Checks,
    name: &'static str,
    task: impl Future<Output = ()> + Send + 'static,
) -> BoxFuture<'static, ()> {
    let check = checks.add("tasks");
    let run = async move {
        if AssertUnwindSafe(task).catch_unwind().await.is_err() {
            check.set_failed(format_args!("the task that {name} panicked, which is a bug; report it"));
        }
    };
    run.boxed()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::Condition;

    #[tokio::test]
    async fn a_task_that_panics_takes_a_restart() {
        let checks = Checks::default();
        supervised(&checks, "ends", async {}).await;
        assert!(checks.conditions()["tasks"] == Condition::Ok);
        supervised(&checks, "panics", async { panic!("on cue") }).await;
        assert!(checks.conditions()["tasks"] == Condition::Failed);
    }
}
