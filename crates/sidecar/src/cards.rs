//! Callees' Agent Cards.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;
use futures_util::StreamExt;
use hopseal_core::{Event, Timestamp, Trust};
use hopseal_engine::a2a::card::{self, KeySet, Verdict, Verification};
use tokio::time::{Instant, timeout};
use tower::{BoxError, ServiceExt};

use crate::budget::{Budgets, Kind};
use crate::buffer::Buffer;
use crate::error::withheld;
use crate::link::AGENT;
use crate::message::{Message, Next, get, no_reply};
use crate::routes::Callee;
use crate::sidecar::Shared;
use crate::{Error, Settings};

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

/// As [`fetch_within`], for a check that runs with no sidecar.
pub(crate) async fn fetch(urls: &[String], client: Next) -> Result<(HeaderMap, Bytes), String> {
    let budgets = Budgets::new(&Settings::default(), Default::default()).map_err(|error| error.to_string())?;
    fetch_within(&budgets, urls, client).await
}

/// The first card that is served at one of `urls`, with the headers that came with it.
async fn fetch_within(budgets: &Arc<Budgets>, urls: &[String], client: Next) -> Result<(HeaderMap, Bytes), String> {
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
            Ok::<_, BoxError>((head.headers, read_card(budgets, body).await?))
        };
        match timeout(FETCH_TIMEOUT, fetch).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(card) => return Ok(card),
            Err(error) => failure = format!("{url}: {}", hopseal_net::with_causes(&*error)),
        }
    }
    Err(failure)
}

async fn read_card(budgets: &Arc<Budgets>, body: Body) -> Result<Bytes, BoxError> {
    let mut card = Buffer::new(budgets, Kind::Card);
    card.announce(body.size_hint().lower()).await?;
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.next().await {
        card.push(chunk?).await?;
    }
    Ok(card.into_bytes())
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
        let served = fetch_within(&shared.budgets, &self.card_urls, client).await.ok();
        last.insert(self.judge(shared, served.as_ref().map(|(_, card)| &card[..]))).outcome.clone()
    }

    /// Passes on the agent's own request for the card, since that is the copy that it will act on.
    pub(crate) async fn read_passing_card(&self, shared: &Shared, message: Message, client: Next) -> Response {
        let Some(response) = message.send(client, None).await else { return no_reply() };
        let (head, body) = response.into_parts();
        let served = match read_card(&shared.budgets, body).await {
            Ok(served) => served,
            Err(error) => return error.downcast_ref::<Error>().map_or_else(no_reply, withheld),
        };
        if head.status.is_success() {
            // Checking a card takes many times its size, so a route's cards are checked one at a time.
            let mut last = self.last_card.lock().await;
            *last = Some(self.judge(shared, Some(&served)));
        }
        Response::from_parts(head, served.into())
    }
}
