//! The URLs that the agent may call, and the callee behind each.

use std::sync::Arc;

use axum::http::Uri;
use hopseal_core::AgentId;
use reqwest::Url;

use crate::cards::CardChecker;
use crate::{Error, Route};

pub(crate) struct Routes {
    /// Sorted so that a URL comes before any URL that is a prefix of it.
    pub(crate) callees: Vec<Arc<Callee>>,
}

pub(crate) struct Callee {
    pub(crate) url: Url,
    pub(crate) agent: AgentId,
    pub(crate) same_instance: bool,
    pub(crate) cards: CardChecker,
}

/// Parses the value of `setting` as an HTTP or HTTPS URL with no credentials and no query.
pub(crate) fn base_url(setting: &str, text: &str) -> Result<Url, Error> {
    let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url));
    url.ok_or_else(|| Error::settings(format!("{setting} must be like http://127.0.0.1:9000, with no user or query")))
}

impl Routes {
    pub(crate) fn new(routes: &[Route]) -> Result<Self, Error> {
        let mut callees = routes.iter().map(|route| Callee::new(route).map(Arc::new)).collect::<Result<Vec<_>, _>>()?;
        callees.sort_by(|one, other| other.prefix().cmp(one.prefix()));
        match callees.windows(2).find(|pair| pair[0].prefix() == pair[1].prefix()) {
            Some(pair) => Err(Error::settings(format!("two routes have the URL {}", pair[0].url))),
            None => Ok(Self { callees }),
        }
    }

    /// The callee for `target`, and the normalised URL to call. It has no `..` that could lead out of the route.
    pub(crate) fn find(&self, target: &str) -> Option<(Arc<Callee>, Uri)> {
        let url = Url::parse(target).ok()?;
        let path = url.path().to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
        if path.split(['/', ';']).any(|segment| segment == "..") {
            return None;
        }
        let covers = |callee: &&Arc<Callee>| {
            let rest = url.as_str().strip_prefix(callee.prefix());
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
        };
        let callee = self.callees.iter().find(covers)?;
        let uri = url.as_str().parse().ok()?;
        Some((callee.clone(), uri))
    }
}

impl Callee {
    fn new(route: &Route) -> Result<Self, Error> {
        let url = base_url("a route's url", &route.url)?;
        let agent: AgentId = match &route.agent {
            Some(agent) => agent.clone(),
            None => url.as_str().trim_end_matches('/').parse().map_err(Error::settings)?,
        };
        let cards = CardChecker::new(route, &url, agent.clone())?;
        Ok(Self { url, agent, same_instance: route.same_instance, cards })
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
