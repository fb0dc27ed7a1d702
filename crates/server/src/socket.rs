//! The API at the socket in a data folder, for commands that run while a server, sidecar or consumer has the folder open.
//!
//! Only the folder's owner can reach the socket, so a caller there needs no token.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::middleware;
use hopseal_api::wire::{SUBMITTER_HEADER, SocketPath};
use hopseal_backends::DataFolder;
use hopseal_net::SetupError;
use hopseal_service::{Caller, Service};
use percent_encoding::percent_decode;
use tokio::net::UnixListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::app::App;
use crate::problem::Problem;
use crate::routes::{self, Answer};
use crate::{ServeError, Settings};

/// A data folder's socket, which is being served. Dropping it removes the socket.
pub struct FolderSocket {
    socket: SocketPath,
    stop: CancellationToken,
    serving: AbortOnDropHandle<std::io::Result<()>>,
}

impl FolderSocket {
    /// Serves `service` in [its folder](Service::set_folder), for a process that runs no [`Server`](crate::Server).
    pub async fn serve(service: Service) -> Result<Self, ServeError> {
        let folder =
            service.folder().ok_or_else(|| SetupError::Settings("the service has no data folder".to_owned()))?;
        let settings = Settings { data: Some(folder.path().to_owned()), ..Settings::default() };
        Self::start(Arc::new(App::new(service, settings).await?), folder)
    }

    pub(crate) fn start(app: Arc<App>, folder: Arc<DataFolder>) -> Result<Self, ServeError> {
        let bind = || {
            let socket = SocketPath::in_folder(folder.path())?;
            // We have the folder open, so a socket in it was left by a process that was killed.
            let _ = fs::remove_file(socket.path());
            let listener = UnixListener::bind(socket.path())?;
            fs::set_permissions(socket.path(), Permissions::from_mode(0o600))?;
            Ok((socket, listener))
        };
        let address = format!("the socket in {}", folder.path().display());
        let (socket, listener) = bind().map_err(|cause| SetupError::Listen { address, cause })?;
        app.service.set_folder(folder);
        let router = routes::api(&app).layer(middleware::map_request(as_owner));
        let stop = CancellationToken::new();
        let serving = axum::serve(listener, router).with_graceful_shutdown(stop.clone().cancelled_owned());
        Ok(Self { socket, stop, serving: AbortOnDropHandle::new(tokio::spawn(serving.into_future())) })
    }

    /// Takes no more requests, and gives those in progress this long to end.
    pub async fn close(mut self, timeout: Duration) {
        self.stop.cancel();
        let _ = tokio::time::timeout(timeout, &mut self.serving).await;
    }
}

impl Drop for FolderSocket {
    fn drop(&mut self) {
        self.stop.cancel();
        let _ = fs::remove_file(self.socket.path());
    }
}

async fn as_owner(mut request: Request) -> Answer<Request> {
    let encoded = request.headers().get(SUBMITTER_HEADER).map_or(&b"local"[..], |name| name.as_bytes());
    let name = percent_decode(encoded).decode_utf8().map_err(Problem::bad_request)?;
    let owner = Caller::owner(name.parse().map_err(Problem::bad_request)?);
    request.extensions_mut().insert(Arc::new(owner));
    Ok(request)
}
