//! The pages for people: rendered here, with no script, and with nothing loaded from elsewhere.
//!
//! A page reads only through operations, with its viewer's rights. Long reads run inside `App::query`.

mod findings;
mod frame;
mod listing;
mod overview;
mod peers;
mod quarantine;
mod search;
mod session;
mod task;
mod trail;

use std::sync::LazyLock;

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use hopseal_api::Access::Tenant;
use hopseal_api::Role::{Admin, Read};
use hopseal_core::Hash;

pub(crate) use self::findings::Reviews;
use crate::auth::Admission::{Needs, Open};
use crate::problem::Problem;
use crate::routes::Table;
use crate::routes::extract::Shared;

const HOME: &str = "/ui";
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-frame-options", "DENY"),
];

/// The style sheet, and a digest of it that goes into its address so that it can be cached indefinitely.
static STYLE: LazyLock<(String, String)> = LazyLock::new(|| {
    let text = [hopseal_report::STYLE, include_str!("../../templates/pages.css")].concat();
    let digest = Hash::of(&[text.as_bytes()]).short();
    (text, digest)
});

pub(crate) fn table() -> Table {
    vec![
        ("/", Open, get(async || Redirect::to(HOME))),
        ("/ui/style.css", Open, get(async || asset("text/css; charset=utf-8", &STYLE.0))),
        ("/ui/icon.svg", Open, get(async || asset("image/svg+xml", include_str!("../../templates/icon.svg")))),
        ("/ui/sign-in", Open, get(session::form).post(session::sign_in)),
        ("/ui/sign-out", Open, post(session::sign_out)),
        (HOME, Needs(Tenant(Read)), get(overview::page)),
        ("/ui/search", Needs(Tenant(Read)), get(search::page)),
        ("/ui/quarantine", Needs(Tenant(Read)), get(quarantine::page)),
        ("/ui/tenants/{tenant}/task", Needs(Tenant(Read)), get(task::page)),
        ("/ui/tenants/{tenant}/trails/{trail}", Needs(Tenant(Read)), get(trail::page)),
        ("/ui/tenants/{tenant}/trails/{trail}/bundle", Needs(Tenant(Read)), get(trail::bundle)),
        ("/ui/tenants/{tenant}/trails/{trail}/discard", Needs(Tenant(Admin)), post(quarantine::discard)),
    ]
}

/// Middleware that runs before each page's access check. Only this accepts a session cookie, so the API never does.
pub(crate) async fn for_browsers(app: Shared, mut request: Request, next: Next) -> Response {
    let is_safe = matches!(*request.method(), Method::GET | Method::HEAD);
    let address = request.uri().path_and_query().filter(|_| is_safe).map_or(HOME, |path| path.as_str()).to_owned();
    let (viewer, session_error) = match session::viewer(&app, request.headers()).await {
        Ok(viewer) => (viewer, None),
        Err(problem) => (None, Some(problem)),
    };
    if let Some(viewer) = &viewer {
        request.extensions_mut().insert(viewer.caller.clone());
        request.extensions_mut().insert(viewer.clone());
    }
    let mut response = if let Some(problem) = session_error {
        problem.into_response()
    } else if is_safe || is_same_origin(request.headers()) {
        next.run(request).await
    } else {
        Problem::new(StatusCode::FORBIDDEN, "the form came from another site, so nothing was done").into_response()
    };
    if let Some(problem) = response.extensions_mut().remove::<Problem>() {
        let page = match problem.status {
            StatusCode::UNAUTHORIZED => session::sign_in_page(&address, None),
            _ => frame::problem_page(viewer.as_ref(), &problem),
        };
        response.headers_mut().remove(header::CONTENT_LENGTH);
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
        *response.body_mut() = page.0.into();
    }
    let fixed = HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(fixed);
    response
}

/// Browsers send `Sec-Fetch-Site` over HTTPS and to this machine, and `Origin` everywhere. Other clients send neither.
fn is_same_origin(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| Some(host) == text("host")),
        (None, None) => true,
    }
}

fn asset(kind: &'static str, text: &'static str) -> Response {
    ([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=31536000, immutable")], text).into_response()
}
