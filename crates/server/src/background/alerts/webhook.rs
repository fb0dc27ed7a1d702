//! Posting alerts, signed as Standard Webhooks defines.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use base64_simd::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use hopseal_net::{http_client, protected_url, with_causes};
use reqwest::header::CONTENT_TYPE;
use serde_json::json;
use sha2::Sha256;

use super::find::Alert;
use crate::app::App;
use crate::{Alerts, ServeError};

pub(super) const BATCH: usize = 100;
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(60))
    .with_jitter()
    .without_max_times();

pub(super) struct Webhook {
    http: reqwest::Client,
    url: reqwest::Url,
    key: Option<Hmac<Sha256>>,
}

impl Webhook {
    pub(super) fn new(settings: &Alerts) -> Result<Self, ServeError> {
        let key = |secret: &str| {
            let bytes = BASE64.decode_to_vec(secret.strip_prefix("whsec_").unwrap_or(secret)).ok();
            let key = bytes.filter(|bytes| bytes.len() >= 24).and_then(|bytes| Hmac::new_from_slice(&bytes).ok());
            key.ok_or_else(|| {
                hopseal_net::SetupError::Settings("alerts.secret must be 24 or more bytes in base64".to_owned())
            })
        };
        let (url, key) =
            (protected_url("alerts.url", &settings.url)?, settings.secret.as_deref().map(key).transpose()?);
        Ok(Self { http: http_client()?, url, key })
    }

    /// Returns once the webhook has taken them all, however long that is, and says whether there were any.
    pub(super) async fn send(&self, app: &App, alerts: &[Alert]) -> bool {
        for alerts in alerts.chunks(BATCH) {
            let mut kinds = Vec::from_iter(alerts.iter().map(|alert| alert.kind));
            kinds.sort_unstable();
            let counts = kinds.chunk_by(PartialEq::eq).map(|same| format!("{} {}", same.len(), same[0]));
            // Chat tools show `text` as markup, so it holds none of others' words.
            let text = format!("Hopseal alerts: {}", Vec::from_iter(counts).join(", "));
            let id = Alert::id_of(&Vec::from_iter(alerts.iter().map(|alert| alert.id.as_str())));
            let body = json!({"text": text, "alerts": alerts}).to_string();
            let failed = |cause: &String, _| {
                app.metrics.alert_failures.inc();
                tracing::warn!(cause, "the alert webhook failed, and will be tried again");
            };
            let _never_fails = (|| self.post(app, &id, &body)).retry(PAUSES).notify(failed).await;
            kinds.into_iter().for_each(|kind| _ = app.metrics.alerts.get_or_create(&[("kind", kind)]).inc());
        }
        !alerts.is_empty()
    }

    async fn post(&self, app: &App, id: &str, body: &str) -> Result<(), String> {
        let now = app.instance.now().seconds();
        let request = self.http.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
        let mut request = request.header("webhook-id", id).header("webhook-timestamp", now);
        if let Some(key) = self.key.clone() {
            let signature = key.chain_update(format!("{id}.{now}.{body}")).finalize().into_bytes();
            request = request.header("webhook-signature", format!("v1,{}", BASE64.encode_to_string(signature)));
        }
        // A webhook's URL is often its secret.
        let sent = request.body(body.to_owned()).send().await.map_err(|error| with_causes(&error.without_url()))?;
        if sent.status().is_success() { Ok(()) } else { Err(format!("it answered {}", sent.status())) }
    }
}
