//! Where a command's operations run: on an instance in this process, or in another process over HTTP.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hopseal::Line;
use hopseal_api::Error;
use hopseal_api::deliveries::{Receipt, SubmitOptions};
use hopseal_client::Client;
use hopseal_service::{Caller, Execute, Service};

pub(crate) enum Api {
    Local { service: Service, owner: Caller },
    Remote(Client),
}

/// Receipts that are on their way.
pub(crate) type Receipts = BoxFuture<'static, Result<Vec<Receipt>, Error>>;

impl Api {
    pub(crate) async fn call<O: Execute>(&self, operation: O) -> Result<O::Answer, Error> {
        match self {
            Self::Local { service, owner } => Box::pin(service.call(owner, operation)).await,
            Self::Remote(client) => Ok(client.call(operation).await?),
        }
    }

    /// Returns once later lines would be decided after these.
    pub(crate) async fn submit(&self, lines: Vec<Line>, options: &SubmitOptions) -> Result<Receipts, Error> {
        Ok(match self {
            Self::Local { service, owner } => {
                let submitted = service.submit(owner, lines, options).await?;
                async { Ok(submitted.receipts().await?.collect()) }.boxed()
            }
            Self::Remote(client) => std::future::ready(Ok(client.submit_lines(&lines, options).await?)).boxed(),
        })
    }

    /// Closes an instance that this process has opened, so that the next opening is quick.
    pub(crate) async fn close(self) -> Result<(), Error> {
        match self {
            Self::Local { service, .. } => Ok(service.instance().clone().close().await?),
            Self::Remote(_) => Ok(()),
        }
    }

    /// Runs a command's only operation, and closes.
    pub(crate) async fn call_and_close<O: Execute>(self, operation: O) -> Result<O::Answer, Error> {
        let answer = self.call(operation).await?;
        self.close().await?;
        Ok(answer)
    }
}
