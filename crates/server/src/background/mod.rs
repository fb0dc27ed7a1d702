//! What a server does besides answering. Each task is dropped at shutdown, so it must be safe to stop at any wait.

mod alerts;
mod peers;
mod reload;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::ServeError;
use crate::app::App;

/// Sets every task up, so that a wrong setting stops the start. They run once the server does.
pub(crate) async fn tasks(app: &Arc<App>) -> Result<Vec<BoxFuture<'static, ()>>, ServeError> {
    let mut tasks = vec![reload::Watched::start(app).await?.run(app.clone()).boxed(), log_failure(app.clone()).boxed()];
    app.settings
        .peers
        .roots
        .as_deref()
        .map(|roots| crate::PeerClient::new(app.instance.clone(), Some(roots)))
        .transpose()?;
    tasks.push(peers::run(app.clone()).boxed());
    if let Some(settings) = &app.settings.alerts {
        tasks.push(alerts::Alerter::new(app, settings).await?.run().boxed());
    }
    Ok(tasks)
}

/// Clients are told only that a write failed, so the operator gets the cause here.
async fn log_failure(app: Arc<App>) {
    loop {
        if let Err(cause) = app.instance.health() {
            return tracing::error!(%cause, "the store failed; restart the server once that is mended");
        }
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}
