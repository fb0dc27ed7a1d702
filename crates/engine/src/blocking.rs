//! Running work that would hold up the caller's async runtime.

use crate::error::Error;

/// Runs work that would hold up the caller's runtime.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Error::Closed,
    })
}

/// Runs a future that computes a lot between its reads.
pub(crate) async fn off_runtime<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    blocking(move || tokio::runtime::Handle::current().block_on(work)).await?
}
