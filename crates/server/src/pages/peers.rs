//! The peers of the tenants that a viewer sees. A peer that lags may have evidence that would change a status.

use std::time::Duration;

use hopseal_api::peers::{ListTenantPeers, TenantPeer};
use hopseal_core::{Tenant, Timestamp};
use hopseal_report::{Badge, count};

use super::session::Viewer;
use crate::app::App;
use crate::routes::Answer;

/// A peer that wasn't heard from for longer than this counts as silent.
const SILENT_AFTER: Duration = Duration::from_secs(300);

pub(super) struct PeerRow {
    pub(super) name: String,
    pub(super) badge: Badge,
    pub(super) needs_attention: bool,
    pub(super) last_heard: Option<Timestamp>,
    pub(super) error: Option<String>,
}

/// The peers of one tenant, or of all the viewer's. Those that need attention come first.
pub(super) async fn rows(app: &App, viewer: &Viewer, tenant: Option<Tenant>, now: Timestamp) -> Answer<Vec<PeerRow>> {
    let mut rows = Vec::new();
    for peer in viewer.call(app, ListTenantPeers { tenant }).await?.items {
        let warning = warning(&peer, now);
        rows.push(PeerRow {
            name: peer.name,
            needs_attention: warning.is_some(),
            badge: warning.unwrap_or_else(|| Badge::good("up to date")),
            last_heard: peer.last_heard,
            error: peer.error,
        });
    }
    rows.sort_by_key(|row| !row.needs_attention);
    Ok(rows)
}

fn warning(peer: &TenantPeer, now: Timestamp) -> Option<Badge> {
    if peer.caught {
        return Some(Badge::bad("rewrote its log"));
    }
    if peer.failing {
        return Some(Badge::bad("failing"));
    }
    match peer.last_heard {
        None => Some(Badge::open("never heard from")),
        Some(heard) if heard.after(SILENT_AFTER) < now => Some(Badge::open("silent")),
        Some(_) if peer.behind > 0 => Some(Badge::open(count(peer.behind as usize, "record behind", "records behind"))),
        Some(_) => None,
    }
}
