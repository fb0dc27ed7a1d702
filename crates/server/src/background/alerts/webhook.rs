//! Posting alerts, signed as Standard Webhooks defines.

use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBuilder};
use base64_simd::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use hopseal_net::{http_client, protected_url, with_causes};
use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use serde_json::json;
use sha2::Sha256;
use tokio::time::sleep;

use super::find::{Alert, KINDS};
use super::refused::Refused;
use crate::app::App;
use crate::{Alerts, ServeError};

const BATCH: usize = 100;
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(60))
    .with_jitter()
    .without_max_times();
/// A longer `Retry-After` counts as this, so that a mistaken one can't silence alerts for days.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Why a post wasn't taken.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0}")]
    Unreachable(String),
    #[error("it answered {status}")]
    Answered { status: StatusCode, retry_after: Option<Duration> },
}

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
        let url = protected_url("alerts.url", &settings.url)?;
        let key = settings.secret.as_deref().map(key).transpose()?;
        Ok(Self { http: http_client()?, url, key })
    }

    /// Returns once the webhook has accepted or refused each alert, however long that takes. False if there are none.
    pub(super) async fn send(&self, app: &App, alerts: &[Alert], refused: &mut Refused) -> bool {
        for batch in alerts.chunks(BATCH) {
            // The cause may be one alert or the size of the batch, so only an alert that is refused alone is set aside.
            if batch.len() > 1 && self.deliver(app, batch).await.is_ok() {
                continue;
            }
            for alert in batch {
                if let Err(status) = self.deliver(app, std::slice::from_ref(alert)).await {
                    refused.add(app, alert.clone(), &format!("it answered {status}"));
                }
            }
        }
        !alerts.is_empty()
    }

    /// Retries one post until the webhook accepts it, or refuses its content.
    pub(super) async fn deliver(&self, app: &App, alerts: &[Alert]) -> Result<(), StatusCode> {
        let mut kinds = Vec::from_iter(alerts.iter().map(|alert| alert.kind.as_str()));
        kinds.sort_unstable();
        let counts = kinds.chunk_by(PartialEq::eq).map(|same| format!("{} {}", same.len(), same[0]));
        // Chat tools show `text` as markup, so it contains nothing that an agent wrote.
        let text = format!("Hopseal alerts: {}", Vec::from_iter(counts).join(", "));
        let id = Alert::id_of(&Vec::from_iter(alerts.iter().map(|alert| alert.id.as_str())));
        let body = json!({"text": text, "alerts": alerts}).to_string();
        let mut pauses = PAUSES.build();
        while let Err(failure) = self.post(app, &id, &body).await {
            app.metrics.alert_failures.inc();
            let asked = match failure {
                Failure::Answered { status, retry_after: None } if refuses_content(status) => return Err(status),
                Failure::Answered { retry_after, .. } => retry_after,
                Failure::Unreachable(_) => None,
            };
            let pause = pauses.next().max(asked).unwrap_or(LONGEST_RETRY_AFTER);
            tracing::warn!(
                cause = %failure,
                ?pause,
                "the alert webhook failed, and will be tried again; if this goes on, check `alerts.url`, \
                 `alerts.secret` and the receiver"
            );
            sleep(pause).await;
        }
        for kind in KINDS {
            let count = alerts.iter().filter(|alert| alert.kind == kind).count();
            app.metrics.alerts.get_or_create(&[("kind", kind)]).inc_by(count as u64);
        }
        Ok(())
    }

    async fn post(&self, app: &App, id: &str, body: &str) -> Result<(), Failure> {
        let now = app.instance.now().seconds();
        let request = self.http.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
        let mut request = request.header("webhook-id", id).header("webhook-timestamp", now);
        if let Some(key) = self.key.clone() {
            let signature = key.chain_update(format!("{id}.{now}.{body}")).finalize().into_bytes();
            request = request.header("webhook-signature", format!("v1,{}", BASE64.encode_to_string(signature)));
        }
        // A webhook's URL is often a secret, so errors leave it out.
        let sent = request.body(body.to_owned()).send().await;
        let answer = sent.map_err(|error| Failure::Unreachable(with_causes(&error.without_url())))?;
        if answer.status().is_success() {
            return Ok(());
        }
        Err(Failure::Answered {
            status: answer.status(),
            retry_after: retry_after(answer.headers(), SystemTime::now()),
        })
    }
}

/// Whether the status may be about these particular alerts, so that others could still be accepted.
fn refuses_content(status: StatusCode) -> bool {
    match status.as_u16() {
        // The URL or a credential is wrong, so every alert would fail until that is fixed.
        401 | 404 | 405 | 407 | 410 => false,
        // Request Timeout, Too Early and Too Many Requests.
        408 | 425 | 429 => false,
        _ => status.is_client_error(),
    }
}

/// The header holds seconds or a date.
fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let pause = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(now).ok()?,
    };
    Some(pause.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_an_hour() {
        let now = httpdate::parse_http_date("Wed, 21 Oct 2026 07:28:00 GMT").unwrap();
        for (text, seconds) in [
            ("60", Some(60)),
            ("18446744073709551615", Some(3600)),
            ("Wed, 21 Oct 2026 07:30:00 GMT", Some(120)),
            ("Wed, 21 Oct 2026 07:00:00 GMT", None),
            ("soon", None),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
            assert_eq!(retry_after(&headers, now), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
