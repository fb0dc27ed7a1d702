//! Sends the hops on to a server. The sidecar's own log is the spool, with a position for each tenant.

use std::collections::BTreeMap;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use hopseal_client::Client;
use hopseal_core::{Tenant, Verdict};
use hopseal_engine::{Change, Instance};
use hopseal_net::{SetupError, protected_url, read_text, with_causes};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tower::BoxError;

use crate::sidecar::Shared;
use crate::{Error, Server, Settings};

const KEY: &[u8] = b"sidecar/spool";
/// Hops gather this long, so that a request and a saved position serve many.
const PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LAST_CHANCE: Duration = Duration::from_secs(3);

/// How far one server has taken each log. Sending a hop again is free, so this may lag.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    url: String,
    sent: BTreeMap<Tenant, u64>,
}

pub(crate) struct Spool {
    progress: Mutex<Progress>,
}

impl Progress {
    pub(crate) async fn saved(instance: &Instance) -> Result<Option<Self>, Error> {
        let bytes = instance.state().get(KEY).await.map_err(Error::store)?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    /// The records that the server hasn't been offered yet.
    pub(crate) fn backlog(&self, instance: &Instance) -> u64 {
        let behind = |tenant| instance.follow(tenant, None).position().saturating_sub(self.position(tenant));
        instance.tenants().iter().map(behind).sum()
    }

    fn position(&self, tenant: &Tenant) -> u64 {
        self.sent.get(tenant).copied().unwrap_or_default()
    }

    async fn save(&self, instance: &Instance) -> Result<(), Error> {
        let (state, new) = (instance.state(), serde_json::to_vec(self).ok());
        let old = state.get(KEY).await.map_err(Error::store)?;
        state.compare_and_swap(KEY, old.as_deref(), new.as_deref()).await.map(drop).map_err(Error::store)
    }
}

pub(crate) fn connect(server: &Server, settings: &Settings) -> Result<Client, Error> {
    protected_url("server.url", &server.url)?;
    let mut client = Client::builder(&server.url, &read_text(&server.token_file)?).retries(0);
    if let Some(roots) = &settings.roots {
        client = client.roots(read_text(roots)?);
    }
    Ok(client.build().map_err(|error| SetupError::file(&server.token_file, error))?)
}

impl Spool {
    pub(crate) async fn open(instance: &Instance, settings: &Settings) -> Result<Option<Self>, Error> {
        let Some(server) = &settings.server else { return Ok(None) };
        connect(server, settings)?;
        // Another server has none of it.
        let saved = Progress::saved(instance).await?.filter(|saved| saved.url == server.url);
        let progress = saved.unwrap_or_else(|| Progress { url: server.url.clone(), sent: BTreeMap::new() });
        progress.save(instance).await?;
        Ok(Some(Self { progress: progress.into() }))
    }

    pub(crate) fn backlog(&self, instance: &Instance) -> u64 {
        self.progress.lock().backlog(instance)
    }
}

impl Shared {
    pub(crate) async fn forward(&self) {
        let pauses = ExponentialBuilder::new().with_min_delay(PAUSE).with_max_delay(LONGEST_PAUSE).with_jitter();
        let (mut client, mut backoff) = (None, None);
        loop {
            match self.forward_once(&mut client).await {
                Ok(()) => backoff = None,
                Err(error) => {
                    if backoff.is_none() {
                        tracing::warn!(cause = with_causes(&*error), "hops wait in the spool, and will be sent later");
                    }
                    self.metrics.spool_failures.inc();
                    client = None;
                    backoff.get_or_insert_with(|| pauses.without_max_times().build());
                }
            }
            sleep(backoff.as_mut().and_then(Iterator::next).unwrap_or(PAUSE)).await;
        }
    }

    pub(crate) async fn forward_the_rest(&self) {
        if !matches!(timeout(LAST_CHANCE, self.forward_once(&mut None)).await, Ok(Ok(()))) {
            tracing::warn!("hops remain in the spool, and will be sent after the next start");
        }
    }

    /// A tenant that the server refuses doesn't hold up the others.
    async fn forward_once(&self, client: &mut Option<Client>) -> Result<(), BoxError> {
        let Some((spool, server)) = self.spool.as_ref().zip(self.settings.server.as_ref()) else { return Ok(()) };
        let client = match client {
            Some(client) => client,
            none => none.insert(connect(server, &self.settings)?),
        };
        let mut outcome = Ok(());
        for tenant in self.instance.tenants() {
            outcome = outcome.and(self.forward_tenant(spool, client, &tenant).await);
        }
        outcome
    }

    async fn forward_tenant(&self, spool: &Spool, client: &Client, tenant: &Tenant) -> Result<(), BoxError> {
        let mut log = self.instance.follow(tenant, Some(spool.progress.lock().position(tenant)));
        let end = self.instance.follow(tenant, None).position();
        while log.position() < end
            && let Some(mut decided) = log.ready().await?
        {
            decided.retain(|one| one.change == Change::Delivered && one.submitter == self.submitter);
            let hops: Vec<_> = decided.into_iter().map(|one| one.delivery).collect();
            for receipt in client.submit_all(hops).await?.iter().filter(|receipt| receipt.verdict() == Verdict::Reject)
            {
                // A hop that was turned away unread, as past a quota, has to be offered again.
                if receipt.number.is_none() {
                    return Err(format!("the server didn't take a hop: {receipt}").into());
                }
                self.metrics.spool_rejected.inc();
                tracing::error!(%receipt, "the server rejected a hop");
            }
            let progress = {
                let mut progress = spool.progress.lock();
                progress.sent.insert(tenant.clone(), log.position());
                progress.clone()
            };
            progress.save(&self.instance).await?;
        }
        Ok(())
    }
}
