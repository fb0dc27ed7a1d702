//! What a server does besides answering. Each task is dropped at shutdown, so it must be safe to stop at any wait.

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

const LOOK: Duration = Duration::from_millis(500);

/// Sets every task up, so that a wrong setting stops the start. They run once the server does.
pub(crate) async fn tasks(app: &Arc<App>) -> Result<Vec<BoxFuture<'static, ()>>, ServeError> {
    let files = reload::Watched::start(app).await?;
    app.settings
        .peers
        .roots
        .as_deref()
        .map(|roots| hopseal_service::PeerClient::new(app.instance.clone(), Some(roots)))
        .transpose()?;
    if let Some(settings) = &app.settings.alerts {
        alerts::Alerter::new(app, settings).await?;
    }
    Ok(vec![
        watched(&app.checks, "reloads files", files.run(app.clone())),
        watched(&app.checks, "sends alerts and calls peers", lead(app.clone())),
        watched(&app.checks, "reloads tokens", reload_tokens(app.clone())),
    ])
}

/// Of the servers on one database, only the lead exchanges with peers and sends alerts.
async fn lead(app: Arc<App>) {
    let until = async |leads| {
        while (!app.instance.is_shared() || app.instance.leads()) != leads {
            sleep(LOOK).await;
        }
    };
    let alert = async || {
        while let Some(settings) = &app.settings.alerts {
            match alerts::Alerter::new(&app, settings).await {
                Ok(alerter) => alerter.run().await,
                Err(cause) => tracing::error!(%cause, "alerts can't be taken up"),
            }
            sleep(LOOK).await;
        }
    };
    loop {
        until(true).await;
        tokio::select! {
            () = until(false) => {}
            _ = async { tokio::join!(peers::run(app.clone()), alert()) } => return,
        }
    }
}

async fn reload_tokens(app: Arc<App>) {
    loop {
        sleep(LOOK).await;
        if let Err(cause) = app.tokens.save_revocations().await {
            tracing::debug!(%cause, "a token's revocation can't be stored yet");
        }
        if let Err(cause) = app.tokens.reload().await {
            tracing::debug!(%cause, "the tokens can't be read again");
        }
    }
}

/// A task that has panicked does its work no more, so the server has to be restarted.
fn watched(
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
        watched(&checks, "ends", async {}).await;
        assert!(checks.conditions()["tasks"] == Condition::Ok);
        watched(&checks, "panics", async { panic!("on cue") }).await;
        assert!(checks.conditions()["tasks"] == Condition::Failed);
    }
}
