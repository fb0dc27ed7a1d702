//! Where the spool's hops go: a server, or whatever the embedding program supplies, such as a broker.

use std::fmt::Debug;
use std::pin::Pin;

use hopseal_client::Client;
use hopseal_core::{Delivery, Reason, Verdict};
use hopseal_net::{SetupError, protected_url, read_text};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use crate::{Error, Server, Settings};

/// What [`Outlet::send`] returns.
pub type Sending<'a> = Pin<Box<dyn Future<Output = Result<(), Box<dyn std::error::Error + Send + Sync>>> + Send + 'a>>;

/// Takes the spool's hops in place of a server.
pub trait Outlet: Debug + Send + Sync {
    /// Says where the hops go. Under another name than last time, the spool is sent from its start.
    fn name(&self) -> String;

    /// Succeeds only once every hop is safe at the other end; after an error, all are offered again. With no hops,
    /// it only checks that they could be sent.
    fn send<'a>(&'a self, hops: &'a [Delivery]) -> Sending<'a>;
}

#[derive(Debug)]
struct ToServer {
    server: Server,
    roots: Option<std::path::PathBuf>,
    /// It is made anew after a failure, which reads the token again.
    client: Mutex<Option<Client>>,
    rejected: Counter,
}

impl Settings {
    /// `rejected` counts the hops that a server rejects.
    pub(crate) fn chosen_outlet(&self, rejected: Counter) -> Result<Option<std::sync::Arc<dyn Outlet>>, Error> {
        match (&self.server, &self.outlet, &self.nats) {
            (None, None, Some(_)) => Err(Error::settings("`nats` needs a build with the feature nats")),
            (None, outlet, _) => Ok(outlet.clone()),
            (Some(server), None, None) => {
                let outlet =
                    ToServer { server: server.clone(), roots: self.roots.clone(), client: None.into(), rejected };
                outlet.connect()?;
                Ok(Some(std::sync::Arc::new(outlet)))
            }
            _ => Err(Error::settings("hops go to a `server` or to `nats`; give only one")),
        }
    }
}

impl ToServer {
    fn connect(&self) -> Result<Client, SetupError> {
        let Server { url, token_file } = &self.server;
        if protected_url("server.url", url)?.authority().contains('@') {
            return Err(SetupError::Settings("server.url may hold no user or password; give a token_file".to_owned()));
        }
        let mut client = Client::builder(url, &read_text(token_file)?).retries(0);
        if let Some(roots) = &self.roots {
            client = client.roots(read_text(roots)?);
        }
        client.build().map_err(|error| SetupError::file(token_file, error))
    }
}

impl Outlet for ToServer {
    fn name(&self) -> String {
        self.server.url.clone()
    }

    fn send<'a>(&'a self, hops: &'a [Delivery]) -> Sending<'a> {
        Box::pin(async move {
            let client = self.client.lock().take().map_or_else(|| self.connect(), Ok)?;
            if hops.is_empty() {
                let request = client.request(reqwest::Method::POST, &["v1", "deliveries"]);
                client.send(request.header("content-type", "application/x-ndjson")).await?;
            }
            for receipt in client.submit_all(hops).await?.iter().filter(|receipt| receipt.verdict() == Verdict::Reject)
            {
                // A hop that was turned away unread, as past a quota, has to be offered again. One whose trail the
                // server's retention has removed never will be taken, and mustn't hold up those behind it.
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
