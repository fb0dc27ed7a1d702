//! Reloading a changed trust file or certificate without a restart.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hopseal_core::{Submitter, Trust};
use hopseal_net::{SetupError, read_text, tls};
use tokio::time::timeout;

use crate::app::App;
use crate::{HealthCheck, ServeError};

/// The files are polled, since change notifications miss swapped symbolic links and network file systems.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A file's time, length and inode; `None` if it can't be seen. Some deployments give every version the same time.
type FileVersion = Option<(SystemTime, u64, u64)>;

pub(crate) struct WatchedFiles {
    trust: Option<TrustFile>,
    tls: Vec<FileVersion>,
}

struct TrustFile {
    version: FileVersion,
    /// The content that was last applied.
    content: Trust,
    /// Whether its present content couldn't be used.
    has_failed: bool,
    check: HealthCheck,
}

impl WatchedFiles {
    pub(crate) async fn start(app: &App) -> Result<Self, ServeError> {
        let trust = match &app.settings.trust {
            Some(path) => Some(TrustFile::load(app, path).await?),
            None => None,
        };
        Ok(Self { trust, tls: tls_versions(app).await })
    }

    pub(super) async fn run(mut self, app: Arc<App>) {
        loop {
            let is_forced = timeout(POLL_INTERVAL, app.reload.notified()).await.is_ok();
            if let Some(file) = &mut self.trust
                && let Some(path) = &app.settings.trust
            {
                file.poll(&app, path, is_forced).await;
            }
            let versions = tls_versions(&app).await;
            if let Some(files) = &app.settings.tls
                && (is_forced || versions != self.tls)
            {
                let loaded = tls::acceptor(files, None);
                count_reload(&app, "certificate", loaded.is_ok());
                match loaded {
                    Ok(acceptor) => {
                        *app.tls.write() = Some(acceptor);
                        tracing::info!("the certificate was reloaded");
                    }
                    Err(cause) => tracing::warn!(%cause, "the certificate in force stays"),
                }
            }
            self.tls = versions;
        }
    }
}

impl TrustFile {
    async fn load(app: &App, path: &Path) -> Result<Self, ServeError> {
        let version = version_of(path).await;
        let content = read_trust(path).await?;
        if app.instance.config().trust.as_ref() != Some(&content) {
            app.instance.load_trust(&Submitter::INSTANCE, content.clone(), None).await?;
        }
        Ok(Self { version, content, has_failed: false, check: app.checks.add("trust") })
    }

    /// A file that has failed is retried at every poll, since a fix such as new permissions doesn't change its version.
    async fn poll(&mut self, app: &App, path: &Path, is_forced: bool) {
        let version = version_of(path).await;
        let is_new = is_forced || version != self.version;
        if !is_new && !self.has_failed {
            return;
        }
        let reloaded = self.reload(app, path).await;
        if is_new || reloaded.is_ok() {
            count_reload(app, "trust", reloaded.is_ok());
        }
        self.version = version;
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

fn count_reload(app: &App, file: &'static str, is_ok: bool) {
    app.metrics.reloads.get_or_create(&[("file", file), ("result", if is_ok { "ok" } else { "failed" })]).inc();
}

async fn tls_versions(app: &App) -> Vec<FileVersion> {
    match &app.settings.tls {
        Some(files) => vec![version_of(&files.certificate).await, version_of(&files.key).await],
        None => Vec::new(),
    }
}

async fn version_of(path: &Path) -> FileVersion {
    let metadata = tokio::fs::metadata(path).await.ok()?;
    Some((metadata.modified().ok()?, metadata.len(), metadata.ino()))
}
