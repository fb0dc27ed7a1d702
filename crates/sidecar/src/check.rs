//! Finds mistakes in a proxy's set-up. It fetches cards and keys, and sends no A2A message.

use std::sync::Arc;
use std::time::Duration;

use hopseal_core::{Agent, Timestamp, Trust};
use hopseal_engine::a2a::card::Verdict;
use hopseal_net::{is_loopback, with_causes};
use reqwest::Url;
use serde::Serialize;
use serde_json::Value;

use crate::budget::Budgets;
use crate::link::AGENT;
use crate::request::{InnerService, header_text};
use crate::routes::{Callee, Routes};
use crate::writer::check_key;
use crate::{Error, HopSink, Settings, cards, sink};

/// One thing that was checked.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// The setting or route that was checked.
    pub subject: String,
    /// Whether it passed.
    pub outcome: Outcome,
    /// What was found, and what to do about it.
    pub detail: String,
}

/// The result of a [`Check`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Nothing is wrong.
    Ok,
    /// It works, but the trail shows less than it could.
    Warning,
    /// Traffic would fail, or go unrecorded or unlinked.
    Fault,
}

type Finding = (Outcome, String);

/// Checks a proxy's settings against its agent, callees, issuer and server. `own` is the agent with its public key, if it has one yet.
pub async fn check(
    settings: &Settings,
    trust: &Trust,
    own: Option<&Agent>,
    now: Timestamp,
) -> Result<Vec<Check>, Error> {
    settings.check_for_proxy()?;
    let client = InnerService::new(crate::proxy::http_client(settings)?);
    // A check gets the default budgets, whatever the settings give the proxy.
    let budgets = Budgets::new(&Settings::default(), Default::default())?;
    let (_, upstream) = settings.listen_and_upstream()?;
    let mut checks = Vec::new();
    let mut add = |subject: &str, (outcome, detail): Finding| {
        checks.push(Check { subject: subject.to_owned(), outcome, detail });
    };
    add("key", check_own_key(settings, trust, own, now)?);
    add("upstream", check_upstream(&upstream, &budgets, client.clone()).await);
    match (&settings.local, settings.routes.is_empty()) {
        (None, true) => add("calls", warning("with no `local` and no routes, the agent's own calls aren't recorded")),
        (None, false) => add("calls", fault("there are routes, but no `local` address for the agent to call through")),
        (Some(_), true) => add("calls", warning("there is no route, so every call by the agent will be refused")),
        (Some(_), false) => {}
    }
    for callee in &Routes::new(&settings.routes)?.callees {
        for found in check_route(settings, callee, trust, now, &budgets, client.clone()).await {
            add(&format!("route {}", callee.url), found);
        }
    }
    if let Some(issuer) = crate::principal::issuer(settings)? {
        let found = match issuer.count_keys().await {
            Ok(0) => fault("the issuer has no signing key that can be used"),
            Ok(count) => ok(format!("signing keys: {count}")),
            Err(cause) => fault(format!("its keys can't be fetched, so no caller will be verified: {cause}")),
        };
        add("oidc", found);
    }
    if let Some(sink) = sink::from_settings(settings, Default::default())? {
        add(if settings.server.is_some() { "server" } else { "broker" }, check_sink(&*sink).await);
    }
    Ok(checks)
}

fn ok(detail: impl Into<String>) -> Finding {
    (Outcome::Ok, detail.into())
}

fn warning(detail: impl Into<String>) -> Finding {
    (Outcome::Warning, detail.into())
}

fn fault(detail: impl Into<String>) -> Finding {
    (Outcome::Fault, detail.into())
}

fn check_own_key(settings: &Settings, trust: &Trust, own: Option<&Agent>, now: Timestamp) -> Result<Finding, Error> {
    let Some(own) = own.filter(|own| trust.agent(own.id()).is_some()) else {
        return Ok(match settings.has_sink() {
            true => fault("the trust file doesn't list this agent, so the server would quarantine all of its hops"),
            false => ok("the agent will be added to the trust of its own data folder"),
        });
    };
    Ok(match check_key(trust, own, &settings.default_tenant()?, now) {
        Ok(()) => ok(format!("it may sign as {}", own.id())),
        Err(cause) => fault(cause),
    })
}

async fn check_upstream(agent: &Url, budgets: &Arc<Budgets>, client: InnerService) -> Finding {
    let (headers, card) = match cards::fetch(budgets, &cards::default_urls(agent), client).await {
        Ok((headers, card)) => (headers, serde_json::from_slice::<Value>(&card).unwrap_or_default()),
        Err(cause) => return fault(format!("the agent's card can't be read at {cause}")),
    };
    if headers.contains_key(AGENT) {
        return fault("this is a sidecar; give the agent's own address");
    }
    let listed = ["supportedInterfaces", "additionalInterfaces"].into_iter().filter_map(|name| card[name].as_array());
    let interfaces: Vec<_> = listed.flatten().chain([&card]).filter(|interface| interface["url"].is_string()).collect();
    let is_grpc = |interface: &Value| {
        ["protocolBinding", "transport", "preferredTransport"].iter().any(|name| interface[name] == "GRPC")
    };
    let is_direct = |url: Url| {
        let is_same_host = url.host() == agent.host() || is_loopback(&url) && is_loopback(agent);
        is_same_host && url.port_or_known_default() == agent.port_or_known_default()
    };
    let urls: Vec<_> = interfaces.iter().filter_map(|interface| interface["url"].as_str()).collect();
    if interfaces.iter().any(|interface| is_grpc(interface)) {
        fault("the card offers gRPC, which can't be recorded; take that interface out")
    } else if let Some(url) = urls.iter().find(|url| Url::parse(url).is_ok_and(is_direct)) {
        fault(format!("the card sends clients to {url}, past the sidecar; put the sidecar's address there"))
    } else if urls.is_empty() {
        fault("the card names no interface")
    } else {
        ok(format!("the card sends clients to {}", urls.join(", ")))
    }
}

async fn check_route(
    settings: &Settings,
    callee: &Callee,
    trust: &Trust,
    now: Timestamp,
    budgets: &Arc<Budgets>,
    client: InnerService,
) -> Vec<Finding> {
    let id = &callee.agent;
    let is_listed = trust.agent(id).is_some();
    let mut found = Vec::new();
    if callee.same_instance && !settings.has_sink() {
        found.push(fault(
            "`same_instance` needs a `server` or `nats`; without one, every branch here would wait for the callee",
        ));
    }
    let (headers, card) = match cards::fetch(budgets, &callee.cards.urls, client).await {
        Ok(served) => served,
        Err(cause) => {
            found.push(if is_listed || callee.cards.is_required {
                fault(format!("no card at {cause}"))
            } else {
                warning(format!("no card, which is expected only of a webhook, at {cause}"))
            });
            return found;
        }
    };
    found.push(match (header_text(&headers, AGENT), is_listed) {
        ("", true) => fault(format!("the trust file lists {id}, but no sidecar answers there")),
        ("", false) => warning("the callee has no sidecar, so only this side of each call is recorded"),
        (other, _) if other != id.as_str() => fault(format!("the sidecar there is {other}'s; give that as `agent`")),
        (_, false) => fault(format!("{id} has a sidecar, but isn't in the trust file, so calls won't be linked")),
        (_, true) => ok(format!("the sidecar of {id} answers")),
    });
    let checked = callee.cards.verify(&card, trust, now);
    let detail = format!("its card is {}", checked.verdict);
    found.push(match checked.verdict {
        Verdict::Valid => ok(detail),
        Verdict::Unsigned | Verdict::UnknownKey if !callee.cards.is_required => warning(detail),
        _ => fault(detail),
    });
    found
}

async fn check_sink(sink: &dyn HopSink) -> Finding {
    match tokio::time::timeout(Duration::from_secs(10), sink.send(&[])).await {
        Ok(Ok(())) => ok(format!("{} takes this sidecar's hops", sink.name())),
        Ok(Err(error)) => fault(format!("hops would wait in the spool: {}", with_causes(&*error))),
        Err(_) => fault("hops would wait in the spool: no answer came in 10 s"),
    }
}
