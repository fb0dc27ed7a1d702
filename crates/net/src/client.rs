//! Calling other services.

use reqwest::Url;

use crate::SetupError;

/// For calls to an issuer or a webhook. It follows no redirect, so a request goes only where the settings say.
pub fn http_client() -> Result<reqwest::Client, SetupError> {
    // Plain HTTP is allowed because it stays on this machine, so only HTTPS may take a proxy.
    let mut builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
    let named =
        ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"].iter().find_map(|name| std::env::var(name).ok());
    if let Some(proxy) = named.and_then(|url| reqwest::Proxy::https(url).ok()) {
        builder = builder.proxy(proxy.no_proxy(reqwest::NoProxy::from_env()));
    }
    let client = builder.timeout(std::time::Duration::from_secs(10)).build();
    client.map_err(|error| SetupError::Settings(format!("outgoing HTTPS can't be set up: {}", with_causes(&error))))
}

/// A URL that we send to or take keys from: HTTPS, or HTTP on loopback.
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

/// An HTTP client's error says little without its sources.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
