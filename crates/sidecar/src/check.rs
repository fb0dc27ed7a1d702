//! Says what is miswired. It reads cards and keys, and sends no A2A message.

use hopseal_core::{Event, Signer, Standing, Tenant, Timestamp, Trust};
use hopseal_engine::a2a::card::Verdict;
use hopseal_net::{is_loopback, with_causes};
use reqwest::Url;
use serde::Serialize;
use serde_json::Value;

use crate::link::AGENT;
use crate::message::{Next, text_of};
use crate::routes::{Callee, Routes, card_urls};
use crate::{Error, Outlet, Settings, cards};

/// One thing that was checked.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What.
    pub subject: String,
    /// How it came out.
    pub outcome: Outcome,
    /// What was found, and what to do about it.
    pub detail: String,
}

/// How a [`Check`] came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// As it should be.
    Ok,
    /// It works, and the trail shows less than it could.
    Warning,
    /// Traffic would fail, or go unrecorded or unlinked.
    Fault,
}

type Found = (Outcome, String);

/// Checks a proxy's settings against its agent, callees, issuer and server. `signer` is absent until a key is made.
pub async fn check(
    settings: &Settings,
    trust: &Trust,
    signer: Option<&Signer>,
    now: Timestamp,
) -> Result<Vec<Check>, Error> {
    settings.check_for_proxy()?;
    let (client, mut checks) = (Next::new(crate::proxy::http_client(settings)?), Vec::new());
    let mut add = |subject: &str, (outcome, detail): Found| {
        checks.push(Check { subject: subject.to_owned(), outcome, detail });
    };
    add("key", own_key(settings, trust, signer, now)?);
    add("upstream", upstream(&settings.addresses()?.1, client.clone()).await);
    match (&settings.local, settings.routes.is_empty()) {
        (None, true) => add("calls", warning("with no `local` and no routes, the agent's own calls aren't recorded")),
        (None, false) => add("calls", fault("there are routes, but no `local` address for the agent to call through")),
        (Some(_), true) => add("calls", warning("there is no route, so every call by the agent will be refused")),
        (Some(_), false) => {}
    }
    for callee in &Routes::new(&settings.routes)?.0 {
        for found in route(settings, callee, trust, now, client.clone()).await {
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
    if let Some(outlet) = settings.chosen_outlet(Default::default())? {
        add(if settings.server.is_some() { "server" } else { "broker" }, sending(&*outlet).await);
    }
    Ok(checks)
}

fn ok(detail: impl Into<String>) -> Found {
    (Outcome::Ok, detail.into())
}

fn warning(detail: impl Into<String>) -> Found {
    (Outcome::Warning, detail.into())
}

fn fault(detail: impl Into<String>) -> Found {
    (Outcome::Fault, detail.into())
}

/// Whether a hop that is signed now would be in good standing.
pub(crate) fn may_sign(trust: &Trust, signer: &Signer, tenant: &Tenant, now: Timestamp) -> Result<(), String> {
    let (id, trial) = (signer.id(), signer.start(tenant, Event::new("check")).sign(now).map_err(|e| e.to_string())?);
    let kid = trial.hop().kid().clone();
    Err(match trust.check(trial).map(|checked| checked.standing()) {
        Ok(Standing::Good) => return Ok(()),
        Ok(Standing::OutsideTenant) => format!("the trust file doesn't let {id} sign in {tenant}; set `tenant`"),
        Ok(Standing::Revoked | Standing::OutsideValidity) => format!("key {kid} of {id} is revoked or out of date"),
        Ok(Standing::UnknownKey) | Err(_) => {
            format!("the trust file lists {id} without this key, {kid}; give one of its keys with `key`")
        }
    })
}

fn own_key(settings: &Settings, trust: &Trust, signer: Option<&Signer>, now: Timestamp) -> Result<Found, Error> {
    let Some(signer) = signer.filter(|signer| trust.agent(signer.id()).is_some()) else {
        return Ok(match settings.spools() {
            true => fault("the trust file doesn't list this agent, so the server would hold all of its hops"),
            false => ok("the agent will be added to the trust of its own data folder"),
        });
    };
    let allowed = may_sign(trust, signer, &settings.home_tenant()?, now);
    Ok(allowed.map_or_else(fault, |()| ok(format!("it may sign as {}", signer.id()))))
}

async fn upstream(agent: &Url, client: Next) -> Found {
    let (headers, card) = match cards::fetch(&card_urls(agent), client).await {
        Ok((headers, card)) => (headers, serde_json::from_slice::<Value>(&card).unwrap_or_default()),
        Err(cause) => return fault(format!("the agent's card can't be read at {cause}")),
    };
    if headers.contains_key(AGENT) {
        return fault("this is a sidecar; give the agent's own address");
    }
    let listed = ["supportedInterfaces", "additionalInterfaces"].into_iter().filter_map(|name| card[name].as_array());
    let interfaces: Vec<_> = listed.flatten().chain([&card]).filter(|holder| holder["url"].is_string()).collect();
    let is_grpc = |holder: &Value| {
        ["protocolBinding", "transport", "preferredTransport"].iter().any(|name| holder[name] == "GRPC")
    };
    let is_direct = |url: Url| {
        let is_same_host = url.host() == agent.host() || is_loopback(&url) && is_loopback(agent);
        is_same_host && url.port_or_known_default() == agent.port_or_known_default()
    };
    let urls: Vec<_> = interfaces.iter().filter_map(|holder| holder["url"].as_str()).collect();
    if interfaces.iter().any(|holder| is_grpc(holder)) {
        fault("the card offers gRPC, which can't be recorded; take that interface out")
    } else if let Some(url) = urls.iter().find(|url| Url::parse(url).is_ok_and(is_direct)) {
        fault(format!("the card sends clients to {url}, past the sidecar; put the sidecar's address there"))
    } else if urls.is_empty() {
        fault("the card names no interface")
    } else {
        ok(format!("the card sends clients to {}", urls.join(", ")))
    }
}

async fn route(settings: &Settings, callee: &Callee, trust: &Trust, now: Timestamp, client: Next) -> Vec<Found> {
    let (id, is_listed, mut found) = (&callee.agent, trust.agent(&callee.agent).is_some(), Vec::new());
    if callee.same_instance && !settings.spools() {
        found.push(fault(
            "`same_instance` needs a `server` or `nats`; without one, every branch here would wait for the callee",
        ));
    }
    let (headers, card) = match cards::fetch(&callee.card_urls, client).await {
        Ok(served) => served,
        Err(cause) if is_listed || callee.require_card => {
            return [found, vec![fault(format!("no card at {cause}"))]].concat();
        }
        Err(cause) => return [found, vec![warning(format!("no card, as befits only a webhook, at {cause}"))]].concat(),
    };
    found.push(match (text_of(&headers, AGENT), is_listed) {
        ("", true) => fault(format!("the trust file lists {id}, but no sidecar answers there")),
        ("", false) => warning("the callee has no sidecar, so only this side of each call is recorded"),
        (other, _) if other != id.as_str() => fault(format!("the sidecar there is {other}'s; give that as `agent`")),
        (_, false) => fault(format!("{id} has a sidecar, but isn't in the trust file, so calls won't be linked")),
        (_, true) => ok(format!("the sidecar of {id} answers")),
    });
    let checked = callee.verify_card(&card, trust, now);
    let detail = format!("its card is {}", checked.verdict);
    found.push(match checked.verdict {
        Verdict::Valid => ok(detail),
        Verdict::Unsigned | Verdict::UnknownKey if !callee.require_card => warning(detail),
        _ => fault(detail),
    });
    found
}

async fn sending(outlet: &dyn Outlet) -> Found {
    match tokio::time::timeout(std::time::Duration::from_secs(10), outlet.send(&[])).await {
        Ok(Ok(())) => ok(format!("{} takes this sidecar's hops", outlet.name())),
        Ok(Err(error)) => fault(format!("hops would wait in the spool: {}", with_causes(&*error))),
        Err(_) => fault("hops would wait in the spool: no answer came in 10 s"),
    }
}
