//! Taking up a changed trust file or certificate without a restart.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hopseal_core::{Submitter, Trust};
use hopseal_net::{SetupError, read_text, tls};
use tokio::time::timeout;

use crate::ServeError;
use crate::app::App;

/// Polling sees a swapped symbolic link and a network file system too.
const POLL: Duration = Duration::from_secs(1);

type Stamps = Vec<Option<(SystemTime, u64)>>;

pub(crate) struct Watched {
    trust: Stamps,
    tls: Stamps,
}

impl Watched {
    pub(crate) async fn start(app: &App) -> Result<Self, ServeError> {
        let (trust, tls) = stamps(app).await;
        load_trust(app).await?;
        Ok(Self { trust, tls })
    }

    pub(super) async fn run(mut self, app: Arc<App>) {
        loop {
            let is_asked = timeout(POLL, app.reload.notified()).await.is_ok();
            let (trust, tls) = stamps(&app).await;
            if !trust.is_empty() && (is_asked || trust != self.trust) {
                report(&app, "trust", load_trust(&app).await);
            }
            if let Some(files) = app.settings.tls.as_ref().filter(|_| is_asked || tls != self.tls) {
                let loaded = tls::acceptor(files, None).map(|acceptor| *app.tls.write() = Some(acceptor));
                report(&app, "certificate", loaded.map_err(Into::into));
            }
            (self.trust, self.tls) = (trust, tls);
        }
    }
}

async fn load_trust(app: &App) -> Result<(), ServeError> {
    let Some(path) = app.settings.trust.as_deref() else { return Ok(()) };
    let owned = path.to_owned();
    let read = move || Trust::from_json(&read_text(&owned)?).map_err(|error| SetupError::file(&owned, error));
    let trust = tokio::task::spawn_blocking(read).await.map_err(|error| SetupError::file(path, error))??;
    app.instance.set_trust(&Submitter::INSTANCE, trust).await?;
    Ok(())
}

fn report(app: &App, file: &'static str, result: Result<(), ServeError>) {
    app.metrics
        .reloads
        .get_or_create(&[("file", file), ("result", if result.is_ok() { "ok" } else { "failed" })])
        .inc();
    match result {
        Ok(()) => tracing::info!("the {file} was reloaded"),
        Err(cause) => tracing::warn!(%cause, "the {file} in force stays"),
    }
}

async fn stamps(app: &App) -> (Stamps, Stamps) {
    let tls = app.settings.tls.iter().flat_map(|tls| [&tls.certificate, &tls.key]);
    let of = |paths: Vec<_>| futures_util::future::join_all(paths.into_iter().map(stamp));
    let (trust, tls) = (of(app.settings.trust.as_deref().into_iter().collect()), of(tls.map(AsRef::as_ref).collect()));
    (trust.await, tls.await)
}

async fn stamp(path: &Path) -> Option<(SystemTime, u64)> {
    let metadata = tokio::fs::metadata(path).await.ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}
