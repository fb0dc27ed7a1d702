//! The thread that connections live on, since a caller's runtime may end, or be blocked, at any time.

use std::sync::mpsc;
use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::failure::Failure;

pub(crate) struct Worker {
    runtime: Handle,
    /// Dropping it ends the thread.
    _running: oneshot::Sender<()>,
}

impl Worker {
    pub(crate) fn start() -> Result<Self, Failure> {
        let (_running, stopped) = oneshot::channel::<()>();
        let (started, handle) = mpsc::channel();
        let run = move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = started.send(Ok(runtime.handle().clone()));
                let _ = runtime.block_on(stopped);
            }
            Err(error) => {
                let _ = started.send(Err(error));
            }
        };
        let failed = |cause: io::Error| Failure::Unavailable(format!("its thread can't start: {cause}"));
        thread::Builder::new().name("hopseal-postgres".into()).spawn(run).map_err(failed)?;
        Ok(Self { runtime: handle.recv().map_err(|_| ended())?.map_err(failed)?, _running })
    }

    /// The job goes on if the caller stops waiting, so no connection is left in the middle of a statement.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        job: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        self.runtime.spawn(job).await.map_err(|_| ended())?
    }

    /// Works inside a runtime too.
    pub(crate) fn block_on<T: Send + 'static>(
        &self,
        job: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        let (done, outcome) = mpsc::channel();
        self.runtime.spawn(async move { drop(done.send(job.await)) });
        outcome.recv().map_err(|_| ended())?
    }
}

fn ended() -> Failure {
    Failure::Unavailable("the call ended without an answer".into())
}
