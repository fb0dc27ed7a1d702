//! Calling other services.

use reqwest::Url;

use crate::SetupError;

/// A client for an issuer or a webhook, with a timeout of 10 s.
pub fn http_client() -> Result<reqwest::Client, SetupError> {
    http_builder().timeout(std::time::Duration::from_secs(10)).build().map_err(unusable_client)
}

/// A builder for clients of a [`protected_url`]. They follow no redirect, so a request goes only where the settings
/// say.
pub fn http_builder() -> reqwest::ClientBuilder {
    // Plain HTTP is allowed only because it stays on this machine, so it must never go through a proxy.
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
    let named =
        ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"].iter().find_map(|name| std::env::var(name).ok());
    match named.and_then(|url| reqwest::Proxy::https(url).ok()) {
        Some(proxy) => builder.proxy(proxy.no_proxy(reqwest::NoProxy::from_env())),
        None => builder,
    }
}

/// The error for a client that couldn't be built.
pub fn unusable_client(error: reqwest::Error) -> SetupError {
    SetupError::Settings(format!("outgoing HTTPS can't be set up: {}", with_causes(&error)))
}

/// Parses the value of `setting` as a URL that is safe for secrets and keys: HTTPS, or HTTP on loopback.
pub fn protected_url(setting: &str, text: &str) -> Result<Url, SetupError> {
    let url = Url::parse(text).map_err(|error| SetupError::Settings(format!("{setting} isn't a URL: {error}")))?;
    if url.scheme() == "https" || (url.scheme() == "http" && is_loopback(&url)) {
        Ok(url)
    } else {
        Err(SetupError::Settings(format!("{setting} must be an https URL, or an http one on loopback")))
    }
}

/// Whether the URL's host is this machine.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

/// An error's message followed by those of its sources, without which an HTTP client's error says little.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
