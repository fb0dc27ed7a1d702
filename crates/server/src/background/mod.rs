//! What a server does besides answering. Each task is dropped at shutdown, so it must be safe to stop at any wait.

mod alerts;
mod peers;
mod reload;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::sleep;

use crate::ServeError;
use crate::app::App;

const LOOK: Duration = Duration::from_millis(500);

/// Sets every task up, so that a wrong setting stops the start. They run once the server does.
pub(crate) async fn tasks(app: &Arc<App>) -> Result<Vec<BoxFuture<'static, ()>>, ServeError> {
    let mut tasks = vec![reload::Watched::start(app).await?.run(app.clone()).boxed(), log_failure(app.clone()).boxed()];
    app.settings
        .peers
        .roots
        .as_deref()
        .map(|roots| crate::PeerClient::new(app.instance.clone(), Some(roots)))
        .transpose()?;
    if let Some(settings) = &app.settings.alerts {
        alerts::Alerter::new(app, settings).await?;
    }
    tasks.extend([lead(app.clone()).boxed(), reload_tokens(app.clone()).boxed()]);
    Ok(tasks)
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
    while app.instance.is_shared() {
        sleep(LOOK).await;
        if let Err(cause) = app.tokens.reload().await {
            tracing::debug!(%cause, "the tokens can't be read again");
        }
    }
}

/// Clients are told only that a write failed, so the operator gets the cause here.
async fn log_failure(app: Arc<App>) {
    loop {
        if let Err(cause) = app.instance.health()
            && !cause.is_passing()
        {
            return tracing::error!(%cause, "the store failed; restart the server once that is mended");
        }
        sleep(LOOK).await;
    }
}
