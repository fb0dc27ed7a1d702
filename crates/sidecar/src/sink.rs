//! Where the spool's hops go: a server, or whatever the embedding program supplies, such as a broker.

use std::fmt::Debug;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use hopseal_client::Client;
use hopseal_core::{Delivery, Reason, Verdict};
use hopseal_net::{SetupError, protected_url, read_text};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use crate::{Error, Server, Settings};

/// What [`HopSink::send`] returns.
pub type Sending<'a> = Pin<Box<dyn Future<Output = Result<(), Box<dyn std::error::Error + Send + Sync>>> + Send + 'a>>;

/// A destination for the spool's hops, such as a broker. It is also exported as `Outlet`.
pub trait HopSink: Debug + Send + Sync {
    /// Identifies the destination. If the name differs from that of the last run, the whole spool is sent again.
    fn name(&self) -> String;

    /// Succeeds only once the destination has stored every hop. After an error, all of them are sent again.
    /// With no hops, it only checks that the destination would accept some.
    fn send<'a>(&'a self, hops: &'a [Delivery]) -> Sending<'a>;
}

#[derive(Debug)]
struct ServerSink {
    server: Server,
    roots: Option<PathBuf>,
    /// Dropped after a failure, so that the next attempt reads the token file again.
    client: Mutex<Option<Client>>,
    rejected: Counter,
}

/// The sink that the settings choose, if any. `rejected` counts the hops that a server rejects.
pub(crate) fn from_settings(settings: &Settings, rejected: Counter) -> Result<Option<Arc<dyn HopSink>>, Error> {
    match (&settings.server, &settings.outlet, &settings.nats) {
        (None, None, Some(_)) => Err(Error::settings("`nats` needs a build with the feature nats")),
        (None, custom, _) => Ok(custom.clone()),
        (Some(server), None, None) => {
            let sink = ServerSink {
                server: server.clone(),
                roots: settings.roots.clone(),
                client: Mutex::default(),
                rejected,
            };
            // Report a bad URL or token file now, and not at the first hop.
            sink.connect()?;
            Ok(Some(Arc::new(sink)))
        }
        _ => Err(Error::settings("hops go to a `server` or to `nats`; give only one")),
    }
}

impl ServerSink {
    fn connect(&self) -> Result<Client, SetupError> {
        let Server { url, token_file } = &self.server;
        if protected_url("server.url", url)?.authority().contains('@') {
            return Err(SetupError::Settings(
                "server.url must not contain a user or password; give a token_file".to_owned(),
            ));
        }
        let mut client = Client::builder(url, &read_text(token_file)?).retries(0);
        if let Some(roots) = &self.roots {
            client = client.roots(read_text(roots)?);
        }
        client.build().map_err(|error| SetupError::file(token_file, error))
    }
}

impl HopSink for ServerSink {
    fn name(&self) -> String {
        self.server.url.clone()
    }

    fn send<'a>(&'a self, hops: &'a [Delivery]) -> Sending<'a> {
        Box::pin(async move {
            let cached = self.client.lock().take();
            let client = match cached {
                Some(client) => client,
                None => self.connect()?,
            };
            if hops.is_empty() {
                let request = client.request(reqwest::Method::POST, &["v1", "deliveries"]);
                client.send(request.header("content-type", "application/x-ndjson")).await?;
            }
            let receipts = client.submit_all(hops).await?;
            for receipt in receipts.iter().filter(|receipt| receipt.verdict() == Verdict::Reject) {
                // The server didn't record a hop that has no number, as when a quota is exceeded, so it must be sent
                // again. But if retention has removed its trail, no retry can succeed, and it mustn't block later hops.
                if receipt.number.is_none() && receipt.reason() != Some(Reason::TrailRemoved) {
                    return Err(format!("the server didn't take a hop: {receipt}").into());
                }
                self.rejected.inc();
                tracing::error!(%receipt, "the server rejected a hop");
            }
            *self.client.lock() = Some(client);
            Ok(())
        })
    }
}
