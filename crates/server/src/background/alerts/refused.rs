//! Alerts that the webhook refused. They are set aside, so that later ones get through, and offered again.

use std::collections::VecDeque;
use std::time::Duration;

use hopseal_core::Timestamp;
use serde::{Deserialize, Serialize};

use super::find::Alert;
use super::webhook::Webhook;
use crate::app::App;

const MAX_ALERTS: usize = 1000;
const KEEP_FOR: Duration = Duration::from_secs(3 * 24 * 3600);
/// The pause before the first retry, and after each retry that is refused.
const PAUSE: Duration = Duration::from_secs(60);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Refused {
    /// Each with the time of its first refusal. The next to be offered is first.
    alerts: VecDeque<(Timestamp, Alert)>,
    #[serde(skip)]
    paused_until: Timestamp,
}

impl Refused {
    /// The log gets the whole alert, so it can be found there even if the webhook never takes it.
    pub(super) fn add(&mut self, app: &App, alert: Alert, cause: &str) {
        tracing::error!(
            cause,
            alert = %serde_json::json!(alert),
            "the webhook refused an alert, which is set aside and offered again for three days; \
             check the receiver's log"
        );
        let now = app.instance.now();
        // Only the first alert starts a pause. Otherwise a steady flow of refusals would postpone all retries for ever.
        if self.alerts.is_empty() {
            self.paused_until = now.after(PAUSE);
        }
        if self.alerts.len() < MAX_ALERTS {
            self.alerts.push_back((now, alert));
        } else {
            give_up(app, &alert, "too many refused alerts are waiting");
        }
        app.metrics.alerts_refused.set(self.alerts.len() as i64);
    }

    /// Offers alerts one by one until one is refused, and says whether any has left the list.
    pub(super) async fn offer(&mut self, app: &App, webhook: &Webhook) -> bool {
        let before = self.alerts.len();
        while app.instance.now() >= self.paused_until
            && let Some((since, alert)) = self.alerts.pop_front()
        {
            if webhook.deliver(app, std::slice::from_ref(&alert)).await.is_err() {
                self.alerts.push_back((since, alert));
                self.paused_until = app.instance.now().after(PAUSE);
                self.expire(app);
            }
        }
        app.metrics.alerts_refused.set(self.alerts.len() as i64);
        self.alerts.len() < before
    }

    fn expire(&mut self, app: &App) {
        let now = app.instance.now();
        self.alerts.retain(|(since, alert)| {
            let is_kept = now < since.after(KEEP_FOR);
            if !is_kept {
                give_up(app, alert, "the webhook has refused it for three days");
            }
            is_kept
        });
    }
}

fn give_up(app: &App, alert: &Alert, cause: &str) {
    app.metrics.alerts_dropped.inc();
    tracing::error!(
        cause,
        alert = %serde_json::json!(alert),
        "an alert is dropped; look at its trail with `hopseal show`, and fix the webhook"
    );
}
