//! Where the agent may call, and who answers there.

use std::sync::Arc;

use axum::http::Uri;
use hopseal_core::AgentId;
use hopseal_engine::a2a::card::KeySet;
use hopseal_net::{SetupError, read_text};
use reqwest::Url;

use crate::cards::LastCard;
use crate::{Error, Route};

const CARD_PATH: &str = "/.well-known/agent-card.json";

/// The longest prefix first.
pub(crate) struct Routes(pub(crate) Vec<Arc<Callee>>);

pub(crate) struct Callee {
    pub(crate) url: Url,
    pub(crate) agent: AgentId,
    pub(crate) same_instance: bool,
    pub(crate) require_card: bool,
    /// To be tried in order.
    pub(crate) card_urls: Vec<String>,
    pub(crate) card_keys: KeySet,
    pub(crate) last_card: tokio::sync::Mutex<Option<LastCard>>,
}

/// An HTTP URL with no credential in it.
pub(crate) fn base_url(setting: &str, text: &str) -> Result<Url, Error> {
    let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url));
    url.ok_or_else(|| Error::settings(format!("{setting} must be like http://127.0.0.1:9000, with no user or query")))
}

pub(crate) fn card_urls(base: &Url) -> Vec<String> {
    let bases = [base.as_str().trim_end_matches('/').to_owned(), base.origin().ascii_serialization()];
    let mut urls = Vec::from(bases.map(|base| base + CARD_PATH));
    urls.dedup();
    urls
}

impl Routes {
    pub(crate) fn new(routes: &[Route]) -> Result<Self, Error> {
        let mut callees = routes.iter().map(|route| Callee::new(route).map(Arc::new)).collect::<Result<Vec<_>, _>>()?;
        callees.sort_by(|one, other| other.prefix().cmp(one.prefix()));
        match callees.windows(2).find(|pair| pair[0].prefix() == pair[1].prefix()) {
            Some(pair) => Err(Error::settings(format!("two routes have the URL {}", pair[0].url))),
            None => Ok(Self(callees)),
        }
    }

    /// The URL comes back as it was matched, with no `..` left that could lead out of the route.
    pub(crate) fn find(&self, target: &str) -> Option<(Arc<Callee>, Uri)> {
        let url = Url::parse(target).ok()?;
        let path = url.path().to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
        let climbs = path.split(['/', ';']).any(|segment| segment == "..");
        let covers = |callee: &&Arc<Callee>| {
            let rest = url.as_str().strip_prefix(callee.prefix());
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
        };
        Some((self.0.iter().find(covers).filter(|_| !climbs)?.clone(), url.as_str().parse().ok()?))
    }
}

impl Callee {
    fn new(route: &Route) -> Result<Self, Error> {
        let url = base_url("a route's url", &route.url)?;
        let by_url = || url.as_str().trim_end_matches('/').parse().map_err(Error::settings);
        let keys = route
            .card_keys
            .as_deref()
            .map(|path| KeySet::from_json(read_text(path)?.as_bytes()).map_err(|error| SetupError::file(path, error)));
        let card_url = route.card_url.as_deref().map(|text| base_url("a route's card_url", text)).transpose()?;
        Ok(Self {
            agent: route.agent.clone().map_or_else(by_url, Ok)?,
            same_instance: route.same_instance,
            require_card: route.require_card,
            card_urls: card_url.map_or_else(|| card_urls(&url), |url| vec![url.into()]),
            card_keys: keys.transpose()?.unwrap_or_default(),
            last_card: None.into(),
            url,
        })
    }

    fn prefix(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_covers_whole_segments_of_its_own_origin_and_the_longest_wins() {
        let route = |url, agent: &str| Route::new(url, agent.parse().ok());
        let routes =
            [route("https://b.example", "b"), route("https://b.example/x/", "x"), route("http://c.example/a", "c")];
        let routes = Routes::new(&routes).unwrap();
        let agent = |target| routes.find(target).map(|(callee, _)| callee.agent.to_string());
        for (target, expected) in [
            ("https://B.example:443/xy?q", Some("b")),
            ("https://b.example/x", Some("x")),
            ("https://b.example/x/../y", Some("b")),
            ("http://c.example/a/message:send", Some("c")),
            ("https://b.example.other.example/", None),
            ("https://b.example@other.example/", None),
            ("https://b.example:8443/", None),
            ("http://b.example/", None),
            ("http://c.example/ab", None),
            ("http://c.example/a/%2e%2e/b", None),
            ("http://c.example/a/..%2Fb", None),
        ] {
            assert_eq!(agent(target).as_deref(), expected, "{target}");
        }
    }
}
