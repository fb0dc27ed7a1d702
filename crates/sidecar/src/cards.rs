//! Callees' Agent Cards.

use std::time::Duration;

use axum::body::{Bytes, to_bytes};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;
use hopseal_core::{Event, Timestamp, Trust};
use hopseal_engine::a2a::card::{self, KeySet, Verdict, Verification};
use tokio::time::{Instant, timeout};
use tower::ServiceExt;

use crate::link::AGENT;
use crate::message::{Message, Next, get};
use crate::routes::Callee;
use crate::sidecar::Shared;

const MAX_CARD_BYTES: usize = 4 << 20;
const FETCH_TIMEOUT: Duration = Duration::from_secs(3);
const FRESH: Duration = Duration::from_secs(300);
/// A card that wasn't there, or that bars calls, is asked for again sooner.
const RETRY: Duration = Duration::from_secs(15);

pub(crate) struct LastCard {
    checked: Instant,
    outcome: CardOutcome,
}

/// `None` if no card could be had.
#[derive(Clone)]
pub(crate) struct CardOutcome(Option<(Verdict, Option<String>)>);

impl CardOutcome {
    pub(crate) fn is_valid(&self) -> bool {
        matches!(self.0, Some((Verdict::Valid, _)))
    }

    pub(crate) fn add_to(&self, event: Event) -> Event {
        let Some((verdict, kid)) = &self.0 else { return event.with("card", "unavailable") };
        kid.iter().fold(event.with("card", verdict.to_string()), |event, kid| event.with("card_kid", &**kid))
    }
}

/// The first card that is served at one of `urls`, with the headers that came with it.
pub(crate) async fn fetch(urls: &[String], client: Next) -> Result<(HeaderMap, Bytes), String> {
    let mut failure = String::new();
    for url in urls {
        let client = client.clone();
        let fetch = async move {
            let mut request = get(url).ok_or("it isn't a URL")?;
            request.headers_mut().insert(AGENT, HeaderValue::from_static("?"));
            let (head, body) = client.oneshot(request).await?.into_parts();
            if !head.status.is_success() {
                return Err(format!("it answers {}", head.status).into());
            }
            Ok::<_, tower::BoxError>((head.headers, to_bytes(body, MAX_CARD_BYTES).await?))
        };
        match timeout(FETCH_TIMEOUT, fetch).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(card) => return Ok(card),
            Err(error) => failure = format!("{url}: {}", hopseal_net::with_causes(&*error)),
        }
    }
    Err(failure)
}

impl Callee {
    pub(crate) fn verify_card(&self, served: &[u8], trust: &Trust, now: Timestamp) -> Verification {
        let mut keys = self.card_keys.clone();
        let listed = trust.agent(&self.agent).and_then(|agent| KeySet::from_json(agent.to_json().as_bytes()).ok());
        keys.extend(listed.unwrap_or_default());
        card::verify(served, &keys, now)
    }

    fn judge(&self, shared: &Shared, served: Option<&[u8]>) -> LastCard {
        let checked = served.map(|served| self.verify_card(served, &shared.instance.trust(), shared.instance.now()));
        let safe = |kid: String| shared.redactor(&shared.tenant).id(&kid).to_string();
        let outcome = CardOutcome(checked.map(|checked| (checked.verdict, checked.kid.map(safe))));
        LastCard { checked: Instant::now(), outcome }
    }

    /// The outcome for the card that the agent last read, or for one that is fetched now.
    pub(crate) async fn card(&self, shared: &Shared, client: Next) -> CardOutcome {
        let mut last = self.last_card.lock().await;
        let is_fresh = |LastCard { checked, outcome }: &&LastCard| {
            let is_wanting = outcome.0.is_none() || self.require_card && !outcome.is_valid();
            checked.elapsed() < if is_wanting { RETRY } else { FRESH }
        };
        if let Some(card) = last.as_ref().filter(is_fresh) {
            return card.outcome.clone();
        }
        let served = fetch(&self.card_urls, client).await.ok();
        last.insert(self.judge(shared, served.as_ref().map(|(_, card)| &card[..]))).outcome.clone()
    }

    /// Passes on the agent's own request for the card, since that is the copy that it will act on.
    pub(crate) async fn read_passing_card(&self, shared: &Shared, message: Message, client: Next) -> Option<Response> {
        let (head, body) = message.send(client, None).await?.into_parts();
        let served = to_bytes(body, MAX_CARD_BYTES).await.ok()?;
        if head.status.is_success() {
            *self.last_card.lock().await = Some(self.judge(shared, Some(&served)));
        }
        Some(Response::from_parts(head, served.into()))
    }
}
