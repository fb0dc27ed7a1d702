//! Taking up a changed trust file or certificate without a restart.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hopseal_core::{Submitter, Trust};
use hopseal_net::{SetupError, read_text, tls};
use tokio::time::timeout;

use crate::app::App;
use crate::{HealthCheck, ServeError};

/// Polling sees a swapped symbolic link and a network file system too.
const POLL: Duration = Duration::from_secs(1);

/// A file's time, length and inode; `None` if it can't be seen. Some deployments give every version the same time.
type Stamp = Option<(SystemTime, u64, u64)>;

pub(crate) struct Watched {
    trust: Option<TrustFile>,
    tls: Vec<Stamp>,
}

struct TrustFile {
    stamp: Stamp,
    /// What it held when the instance last took it.
    content: Trust,
    /// Whether its present content couldn't be used.
    has_failed: bool,
    check: HealthCheck,
}

impl Watched {
    pub(crate) async fn start(app: &App) -> Result<Self, ServeError> {
        let trust = match &app.settings.trust {
            Some(path) => Some(TrustFile::load(app, path).await?),
            None => None,
        };
        Ok(Self { trust, tls: tls_stamps(app).await })
    }

    pub(super) async fn run(mut self, app: Arc<App>) {
        loop {
            let is_asked = timeout(POLL, app.reload.notified()).await.is_ok();
            if let Some((file, path)) = self.trust.as_mut().zip(app.settings.trust.as_deref()) {
                file.look(&app, path, is_asked).await;
            }
            let stamps = tls_stamps(&app).await;
            if let Some(files) = app.settings.tls.as_ref().filter(|_| is_asked || stamps != self.tls) {
                let loaded = tls::acceptor(files, None).map(|acceptor| *app.tls.write() = Some(acceptor));
                count(&app, "certificate", loaded.is_ok());
                match loaded {
                    Ok(()) => tracing::info!("the certificate was reloaded"),
                    Err(cause) => tracing::warn!(%cause, "the certificate in force stays"),
                }
            }
            self.tls = stamps;
        }
    }
}

impl TrustFile {
    async fn load(app: &App, path: &Path) -> Result<Self, ServeError> {
        let stamp = stamp(path).await;
        let content = read_trust(path).await?;
        if app.instance.config().trust.as_ref() != Some(&content) {
            app.instance.load_trust(&Submitter::INSTANCE, content.clone(), None).await?;
        }
        Ok(Self { stamp, content, has_failed: false, check: app.checks.add("trust") })
    }

    /// A file that has failed is tried at every look, since mending its permissions, say, leaves its stamp as it is.
    async fn look(&mut self, app: &App, path: &Path, is_asked: bool) {
        let stamp = stamp(path).await;
        let is_new = is_asked || stamp != self.stamp;
        if !is_new && !self.has_failed {
            return;
        }
        let reloaded = self.reload(app, path).await;
        if is_new || reloaded.is_ok() {
            count(app, "trust", reloaded.is_ok());
        }
        self.stamp = stamp;
        self.has_failed = reloaded.is_err();
        match reloaded {
            Ok(()) => {
                tracing::info!("the trust file was reloaded");
                self.check.set_ok();
            }
            Err(cause) => self.check.set_unready(format_args!(
                "{} isn't applied, and the trust in force stays until it is: {cause}",
                path.display()
            )),
        }
    }

    async fn reload(&mut self, app: &App, path: &Path) -> Result<(), ServeError> {
        let content = read_trust(path).await?;
        app.instance.load_trust(&Submitter::INSTANCE, content.clone(), Some(self.content.clone())).await?;
        self.content = content;
        Ok(())
    }
}

async fn read_trust(path: &Path) -> Result<Trust, SetupError> {
    let owned = path.to_owned();
    let read = move || Trust::from_json(&read_text(&owned)?).map_err(|error| SetupError::file(&owned, error));
    tokio::task::spawn_blocking(read).await.map_err(|error| SetupError::file(path, error))?
}

fn count(app: &App, file: &'static str, is_ok: bool) {
    app.metrics.reloads.get_or_create(&[("file", file), ("result", if is_ok { "ok" } else { "failed" })]).inc();
}

async fn tls_stamps(app: &App) -> Vec<Stamp> {
    match &app.settings.tls {
        Some(files) => vec![stamp(&files.certificate).await, stamp(&files.key).await],
        None => Vec::new(),
    }
}

async fn stamp(path: &Path) -> Stamp {
    let metadata = tokio::fs::metadata(path).await.ok()?;
    Some((metadata.modified().ok()?, metadata.len(), metadata.ino()))
}
