//! Exchanges with each peer, again and again. One that is slow or down holds up no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use hopseal_engine::Peer;
use hopseal_service::PeerClient;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::app::App;

/// How soon a peer that was added, changed or removed is noticed.
const LOOK: Duration = Duration::from_millis(500);

pub(super) async fn run(app: Arc<App>) {
    // Made on first need, since it reads the system's certificate authorities.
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
                    let start =
                        || AbortOnDropHandle::new(tokio::spawn(follow(app.clone(), client.clone(), peer.clone())));
                    running.entry(peer.name.clone()).or_insert_with(|| (peer.clone(), start()));
                }
            }
            Err(error) if error.is_transient() => {}
            Err(error) => tracing::error!(%error, "the peers can't be listed"),
        }
        sleep(LOOK).await;
    }
}

async fn follow(app: Arc<App>, client: PeerClient, peer: Peer) {
    let settings = &app.settings.peers;
    let pauses = ExponentialBuilder::new().with_min_delay(settings.interval).with_max_delay(settings.longest_pause);
    let (pauses, mut failing) = (pauses.with_jitter().without_max_times(), None);
    loop {
        let pause = match client.exchange(&peer).await {
            Ok(_) => {
                failing.take().inspect(|_| tracing::info!(peer = peer.name, "the exchange works again"));
                settings.interval
            }
            Err(error) => {
                let pauses = failing.get_or_insert_with(|| {
                    tracing::warn!(%error, "an exchange failed, and will be tried again");
                    pauses.build()
                });
                pauses.next().unwrap_or(settings.longest_pause)
            }
        };
        sleep(pause).await;
    }
}
