//! How we stand with the peers of the tenants that a viewer sees. `confirmed` means "on the evidence here".

use std::time::Duration;

use hopseal_api::{Access, Role};
use hopseal_core::{Tenant, Timestamp};
use hopseal_engine::PeerStatus;
use hopseal_report::{Badge, count};

use super::session::Viewer;
use crate::app::App;
use crate::routes::Answer;

/// A peer that wasn't heard from for longer may have evidence that we lack.
const SILENCE: Duration = Duration::from_secs(300);

pub(super) struct Standing {
    pub(super) name: String,
    pub(super) badge: Badge,
    pub(super) needs_attention: bool,
    pub(super) last_heard: Option<Timestamp>,
    /// Only for a viewer of every tenant, since it may name any.
    pub(super) error: Option<String>,
}

/// Those that need attention come first.
pub(super) async fn standings(app: &App, viewer: &Viewer, tenants: &[Tenant]) -> Answer<Vec<Standing>> {
    let (now, sees_all) = (app.instance.now(), viewer.caller.require(Access::Instance(Role::Read)).is_ok());
    let is_shared = |status: &PeerStatus| {
        (sees_all && tenants.is_empty()) || tenants.iter().any(|tenant| status.peer.audience.tenants.contains(tenant))
    };
    let standing = |status: PeerStatus| {
        let logs = status.logs.iter().filter(|log| tenants.contains(&log.tenant));
        let behind = logs.fold(0, |sum: u64, log| sum.saturating_add(log.behind));
        let trouble = match status.last_heard {
            _ if !status.caught.is_empty() => Some(Badge::bad("rewrote its log")),
            _ if status.error.is_some() => Some(Badge::bad("failing")),
            None => Some(Badge::open("never heard from")),
            Some(heard) if heard.after(SILENCE) < now => Some(Badge::open("silent")),
            _ => (behind > 0).then(|| Badge::open(count(behind as usize, "record behind", "records behind"))),
        };
        Standing {
            name: status.peer.name,
            needs_attention: trouble.is_some(),
            badge: trouble.unwrap_or_else(|| Badge::good("up to date")),
            last_heard: status.last_heard,
            error: status.error.filter(|_| sees_all),
        }
    };
    let mut standings: Vec<_> = app.instance.peers().await?.into_iter().filter(is_shared).map(standing).collect();
    standings.sort_by_key(|standing| !standing.needs_attention);
    Ok(standings)
}
