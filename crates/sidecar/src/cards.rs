//! Fetching and checking callees' Agent Cards.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::response::Response;
use futures_util::StreamExt;
use hopseal_core::{AgentId, Event, Timestamp, Trust};
use hopseal_engine::a2a::card::{self, KeySet, Verdict, Verification};
use hopseal_net::{SetupError, read_text};
use reqwest::Url;
use tokio::time::{Instant, timeout};
use tower::{BoxError, ServiceExt};

use crate::budget::{BodyKind, Budgets};
use crate::buffer::BufferedBody;
use crate::error::{no_reply, withheld};
use crate::link::AGENT;
use crate::recorder::TrafficRecorder;
use crate::request::{BufferedRequest, InnerService};
use crate::routes::base_url;
use crate::{Error, Route};

const CARD_PATH: &str = "/.well-known/agent-card.json";
const FETCH_TIMEOUT: Duration = Duration::from_secs(3);
const CACHE_TTL: Duration = Duration::from_secs(300);
/// For a card that was unavailable, or that bars calls.
const FAILURE_CACHE_TTL: Duration = Duration::from_secs(15);

/// The result of checking a callee's card, as a `call` hop records it.
#[derive(Clone)]
pub(crate) enum CardOutcome {
    /// The callee served no card.
    Unavailable,
    Checked {
        verdict: Verdict,
        kid: Option<String>,
    },
}

impl CardOutcome {
    pub(crate) fn add_to(&self, event: Event) -> Event {
        let Self::Checked { verdict, kid } = self else { return event.with("card", "unavailable") };
        let event = event.with("card", verdict.to_string());
        match kid {
            Some(kid) => event.with("card_kid", kid.as_str()),
            None => event,
        }
    }
}

/// Checks the card of one route's callee, and caches the outcome.
pub(crate) struct CardChecker {
    agent: AgentId,
    /// Where the card may be, in the order to try.
    pub(crate) urls: Vec<String>,
    /// Whether calls need a validly signed card.
    pub(crate) is_required: bool,
    /// Keys to accept beside the agent's keys in the trust.
    extra_keys: KeySet,
    /// Checking a card takes many times its size in memory, so this lock also has a route check one card at a time.
    cached: tokio::sync::Mutex<Option<CachedOutcome>>,
}

struct CachedOutcome {
    outcome: CardOutcome,
    expires: Instant,
}

impl CardChecker {
    pub(crate) fn new(route: &Route, url: &Url, agent: AgentId) -> Result<Self, Error> {
        let urls = match &route.card_url {
            Some(text) => vec![base_url("a route's card_url", text)?.into()],
            None => default_urls(url),
        };
        let extra_keys = match &route.card_keys {
            Some(path) => {
                KeySet::from_json(read_text(path)?.as_bytes()).map_err(|error| SetupError::file(path, error))?
            }
            None => KeySet::default(),
        };
        Ok(Self { agent, urls, is_required: route.require_card, extra_keys, cached: tokio::sync::Mutex::default() })
    }

    pub(crate) fn allows_calls(&self, outcome: &CardOutcome) -> bool {
        !self.is_required || matches!(outcome, CardOutcome::Checked { verdict: Verdict::Valid, .. })
    }

    pub(crate) fn verify(&self, served: &[u8], trust: &Trust, now: Timestamp) -> Verification {
        let mut keys = self.extra_keys.clone();
        if let Some(agent) = trust.agent(&self.agent)
            && let Ok(trusted) = KeySet::from_json(agent.to_json().as_bytes())
        {
            keys.extend(trusted);
        }
        card::verify(served, &keys, now)
    }

    /// The cached outcome, or else that of a card which is fetched now.
    ///
    /// If the sidecar has no memory for the card, that says nothing about the callee. So nothing is cached, and this
    /// returns the expired outcome, or an error if there is none.
    pub(crate) async fn outcome(&self, recorder: &TrafficRecorder, client: InnerService) -> Result<CardOutcome, Error> {
        let mut cached = self.cached.lock().await;
        if let Some(cached) = &*cached
            && Instant::now() < cached.expires
        {
            return Ok(cached.outcome.clone());
        }
        let outcome = match fetch(&recorder.budgets, &self.urls, client).await {
            Ok((_, served)) => self.check(recorder, &served),
            Err(FetchError::Unavailable(_)) => CardOutcome::Unavailable,
            Err(FetchError::NoMemory(error)) => return cached.as_ref().map(|old| old.outcome.clone()).ok_or(error),
        };
        *cached = Some(self.with_expiry(outcome.clone()));
        Ok(outcome)
    }

    /// Forwards the agent's own request for the card, and checks that copy, since the agent will act on it.
    pub(crate) async fn forward_request(
        &self,
        recorder: &TrafficRecorder,
        request: BufferedRequest,
        client: InnerService,
    ) -> Response {
        let Some(response) = request.forward_for_recording(client, None).await else { return no_reply() };
        let (head, body) = response.into_parts();
        let served = match read_card(&recorder.budgets, BodyKind::ForwardedCard, body).await {
            Ok(served) => served,
            Err(error) => return error.downcast_ref::<Error>().map_or_else(no_reply, withheld),
        };
        if head.status.is_success() {
            let mut cached = self.cached.lock().await;
            *cached = Some(self.with_expiry(self.check(recorder, &served)));
        }
        Response::from_parts(head, served.into())
    }

    fn check(&self, recorder: &TrafficRecorder, served: &[u8]) -> CardOutcome {
        let writer = &recorder.writer;
        let verification = self.verify(served, &writer.instance.trust(), writer.now());
        let kid = verification.kid.map(|kid| writer.redactor(&recorder.tenant).id(&kid).to_string());
        CardOutcome::Checked { verdict: verification.verdict, kid }
    }

    fn with_expiry(&self, outcome: CardOutcome) -> CachedOutcome {
        let is_failure = matches!(outcome, CardOutcome::Unavailable) || !self.allows_calls(&outcome);
        let ttl = if is_failure { FAILURE_CACHE_TTL } else { CACHE_TTL };
        CachedOutcome { outcome, expires: Instant::now() + ttl }
    }
}

/// Why no card was fetched.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FetchError {
    /// No URL served a card. The text has the last URL, and what went wrong there.
    #[error("{0}")]
    Unavailable(String),
    /// The sidecar's own memory budget is full.
    #[error(transparent)]
    NoMemory(Error),
}

/// The well-known path under `base`, and then at its origin.
pub(crate) fn default_urls(base: &Url) -> Vec<String> {
    let bases = [base.as_str().trim_end_matches('/').to_owned(), base.origin().ascii_serialization()];
    let mut urls = Vec::from(bases.map(|base| base + CARD_PATH));
    urls.dedup();
    urls
}

/// The first card that one of `urls` serves, with its response's headers.
pub(crate) async fn fetch(
    budgets: &Arc<Budgets>,
    urls: &[String],
    client: InnerService,
) -> Result<(HeaderMap, Bytes), FetchError> {
    let mut failure = String::new();
    for url in urls {
        let error = match timeout(FETCH_TIMEOUT, fetch_one(budgets, url, client.clone())).await {
            Ok(Ok(card)) => return Ok(card),
            Ok(Err(error)) => error,
            Err(elapsed) => elapsed.into(),
        };
        if let Some(Error::NoRoom(cause)) = error.downcast_ref() {
            return Err(FetchError::NoMemory(Error::NoRoom(cause)));
        }
        failure = format!("{url}: {}", hopseal_net::with_causes(&*error));
    }
    Err(FetchError::Unavailable(failure))
}

async fn fetch_one(budgets: &Arc<Budgets>, url: &str, client: InnerService) -> Result<(HeaderMap, Bytes), BoxError> {
    let request = Request::get(url).header("a2a-version", "1.0").header(AGENT, "?").body(Body::empty())?;
    let (head, body) = client.oneshot(request).await?.into_parts();
    if !head.status.is_success() {
        return Err(format!("it answers {}", head.status).into());
    }
    Ok((head.headers, read_card(budgets, BodyKind::FetchedCard, body).await?))
}

async fn read_card(budgets: &Arc<Budgets>, kind: BodyKind, body: Body) -> Result<Bytes, BoxError> {
    let mut card = BufferedBody::new(budgets, kind);
    card.expect_length(body.size_hint().lower()).await?;
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.next().await {
        card.push(chunk?).await?;
    }
    Ok(card.into_bytes())
}
