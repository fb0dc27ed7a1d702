//! Notifies a webhook of replays, forks, defects and deliveries that stay held.
//!
//! Alerts are worked out from the logs, and the position in each log is stored only after the webhook has accepted
//! them. So each is sent at least once, whether the webhook or the server was down. Those that the webhook refuses are
//! stored with those positions, and offered again.

mod defects;
mod find;
mod refused;
mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hopseal_core::{Tenant, Timestamp};
use hopseal_engine::Error;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use self::defects::Defects;
use self::refused::Refused;
use self::webhook::Webhook;
use crate::app::App;
use crate::{Alerts, ServeError};

const KEY: &[u8] = b"alerts";
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// While there are no alerts, the positions are stored this often.
const SAVE_EVERY: Duration = Duration::from_secs(60);
/// How many batches one tenant gets in one round, so that it can't starve the others.
const BATCHES: usize = 16;
/// How many alerts one scan of the held trails collects, in about 15 MB. If more are due, the trails are scanned again.
const HELD_PER_SCAN: usize = 20_000;

pub(crate) struct Alerter {
    app: Arc<App>,
    webhook: Webhook,
    held_after: Duration,
    defects: Defects,
    progress: Progress,
    stored: Option<Vec<u8>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Progress {
    /// Each log's first record that hasn't been looked at.
    logs: BTreeMap<Tenant, u64>,
    /// Held deliveries that were first seen before this time have already had their alert.
    held_before: Timestamp,
    #[serde(default)]
    refused: Refused,
}

impl Alerter {
    /// With no stored positions it starts at the end of each log, so it sends no alerts about the past.
    pub(crate) async fn new(app: &Arc<App>, settings: &Alerts) -> Result<Self, ServeError> {
        let instance = &app.instance;
        let webhook = Webhook::new(settings)?;
        instance.refresh(None).await?;
        let stored = instance.state().get(KEY).await.map_err(Error::from)?;
        let progress = stored.as_deref().and_then(|stored| serde_json::from_slice(stored).ok()).unwrap_or_else(|| {
            let end = |tenant: Tenant| (tenant.clone(), instance.follow(&tenant, None).position());
            Progress { logs: instance.tenants().into_iter().map(end).collect(), ..Progress::default() }
        });
        let held_after = settings.held_after;
        let defects = Defects::default();
        let mut alerter = Self { app: app.clone(), webhook, held_after, defects, progress, stored };
        alerter.save().await?;
        Ok(alerter)
    }

    /// Returns after a transient failure. The caller then starts a new alerter from the stored positions.
    pub(super) async fn run(mut self) {
        let mut saved = Instant::now();
        let mut swept = None::<Instant>;
        loop {
            let round = async {
                let (mut has_sent, is_behind) = self.send_decision_alerts().await?;
                // A sweep reads every held trail.
                if swept.is_none_or(|swept| swept.elapsed() >= self.held_after / 10) {
                    swept = Some(Instant::now());
                    has_sent |= self.send_held_alerts().await?;
                }
                has_sent |= self.progress.refused.offer(&self.app, &self.webhook).await;
                if has_sent || saved.elapsed() >= SAVE_EVERY {
                    self.save().await?;
                    saved = Instant::now();
                }
                Ok::<_, Error>(is_behind)
            };
            match round.await {
                Ok(true) => tokio::task::yield_now().await,
                Ok(false) => sleep(POLL_INTERVAL).await,
                Err(cause) if cause.is_transient() => return tracing::debug!(%cause, "alerts pause"),
                Err(cause) => {
                    tracing::error!(%cause, "alerts can't be worked out");
                    self.defects = Defects::default();
                    sleep(SAVE_EVERY).await;
                }
            }
        }
    }

    /// Returns whether it sent any alerts, and whether a log still has unread records.
    async fn send_decision_alerts(&mut self) -> Result<(bool, bool), Error> {
        let instance = &self.app.instance;
        let mut has_sent = false;
        let mut is_behind = false;
        for tenant in instance.tenants() {
            let mut follow = instance.follow(&tenant, Some(self.progress.logs.get(&tenant).copied().unwrap_or(0)));
            for batch in 1..=BATCHES {
                let Some(decided) = follow.ready().await? else { break };
                let mut alerts = find::in_decisions(instance, &decided).await?;
                alerts.extend(self.defects.revealed_by(instance, &tenant, &decided).await?);
                has_sent |= self.webhook.send(&self.app, &alerts, &mut self.progress.refused).await;
                self.progress.logs.insert(tenant.clone(), follow.position());
                is_behind |= batch == BATCHES;
            }
        }
        Ok((has_sent, is_behind))
    }

    async fn send_held_alerts(&mut self) -> Result<bool, Error> {
        let instance = &self.app.instance;
        let age = u64::try_from(self.held_after.as_millis()).unwrap_or(u64::MAX);
        let due = self.progress.held_before..Timestamp::from_millis(instance.now().millis().saturating_sub(age));
        let mut has_sent = false;
        let mut cursor = None;
        loop {
            let alerts = find::held(instance, &due, cursor.as_ref(), HELD_PER_SCAN).await?;
            has_sent |= self.webhook.send(&self.app, &alerts, &mut self.progress.refused).await;
            if alerts.len() < HELD_PER_SCAN {
                break;
            }
            cursor = alerts.last().map(find::Alert::cursor);
        }
        self.progress.held_before = due.end.max(due.start);
        Ok(has_sent)
    }

    async fn save(&mut self) -> Result<(), Error> {
        let state = self.app.instance.state();
        let new = serde_json::to_vec(&self.progress).ok();
        if new != self.stored {
            state.compare_and_swap(KEY, self.stored.as_deref(), new.as_deref()).await?;
            self.stored = state.get(KEY).await?;
        }
        Ok(())
    }
}
