//! Periodic exchanges with peers. Each peer has its own task, so one that is slow or down doesn't delay the others.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use hopseal_engine::Peer;
use hopseal_service::PeerClient;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::app::App;

/// How soon a peer that was added, changed or removed is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) async fn run(app: Arc<App>) {
    // Created lazily, since it reads the system's certificate authorities.
    let mut client = None;
    let mut running: HashMap<String, (Peer, AbortOnDropHandle<()>)> = HashMap::new();
    loop {
        match app.instance.peers().await {
            Ok(statuses) if statuses.is_empty() => running.clear(),
            Ok(statuses) => {
                let client = match client
                    .get_or_insert_with(|| PeerClient::new(app.instance.clone(), app.settings.peers.roots.as_deref()))
                {
                    Ok(client) => &*client,
                    Err(error) => {
                        return tracing::error!(%error, "nothing is exchanged with peers until the server restarts");
                    }
                };
                running.retain(|_, (peer, _)| statuses.iter().any(|status| status.peer == *peer));
                for peer in statuses.into_iter().map(|status| status.peer) {
                    if let Entry::Vacant(entry) = running.entry(peer.name.clone()) {
                        let task = tokio::spawn(exchange_repeatedly(app.clone(), client.clone(), peer.clone()));
                        entry.insert((peer, AbortOnDropHandle::new(task)));
                    }
                }
            }
            Err(error) if error.is_transient() => {}
            Err(error) => tracing::error!(%error, "the peers can't be listed"),
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn exchange_repeatedly(app: Arc<App>, client: PeerClient, peer: Peer) {
    let settings = &app.settings.peers;
    let policy = ExponentialBuilder::new()
        .with_min_delay(settings.interval)
        .with_max_delay(settings.longest_pause)
        .with_jitter()
        .without_max_times();
    // Set while exchanges are failing.
    let mut backoff = None;
    loop {
        let pause = match client.exchange(&peer).await {
            Ok(_) => {
                if backoff.take().is_some() {
                    tracing::info!(peer = peer.name, "the exchange works again");
                }
                settings.interval
            }
            Err(error) => {
                let pauses = backoff.get_or_insert_with(|| {
                    tracing::warn!(%error, "an exchange failed, and will be tried again");
                    policy.build()
                });
                pauses.next().unwrap_or(settings.longest_pause)
            }
        };
        sleep(pause).await;
    }
}
