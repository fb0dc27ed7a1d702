//! Signing in. A token is traded for a random cookie, so the browser never keeps the token itself.

use std::sync::Arc;

use askama::Template;
use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect};
use cookie::{Cookie, SameSite};
use hopseal_api::instance::ListTenants;
use hopseal_api::{Access, ErrorKind, Role};
use hopseal_core::{Hash, Tenant};
use hopseal_service::{Caller, Execute};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::HOME;
use super::frame::Frame;
use crate::app::App;
use crate::problem::Problem;
use crate::routes::Answer;
use crate::routes::extract::{self, Shared};

const FORM_BYTES: usize = 64 << 10;
const PLAIN_COOKIE: &str = "hopseal";
/// With this prefix, no other host of the domain can set it.
const SECURE_COOKIE: &str = "__Host-hopseal";

/// The signed-in user of a page.
#[derive(Clone)]
pub(super) struct Viewer {
    pub(super) caller: Arc<Caller>,
    /// The CSRF token that its forms must send back; `None` if it came with a token instead of a cookie.
    pub(super) form_key: Option<String>,
}

/// The tenants that a page offers, and the one that the viewer picked.
pub(super) struct TenantChoice {
    /// Those that have a log and that the viewer may see.
    pub(super) all: Vec<Tenant>,
    pub(super) chosen: Option<Tenant>,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    frame: Frame,
    next: &'a str,
    refusal: Option<&'a str>,
}

#[derive(Deserialize)]
struct Credentials {
    token: String,
    #[serde(default)]
    next: String,
}

/// The viewer of the session that the request's cookie names, if that session is still valid.
pub(super) async fn viewer(app: &App, headers: &HeaderMap) -> Answer<Option<Viewer>> {
    let Some(cookie) = cookie_in(app, headers) else { return Ok(None) };
    Ok(app.session(cookie).await?.map(|(caller, form_key)| Viewer { caller, form_key: Some(form_key) }))
}

async fn end(app: &App, headers: &HeaderMap) -> Answer<()> {
    let Some(cookie) = cookie_in(app, headers) else { return Ok(()) };
    app.end_session(cookie).await
}

fn cookie_in(app: &App, headers: &HeaderMap) -> Option<Hash> {
    let lines = || headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let named = |name| lines().flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name);
    let cookie = named(SECURE_COOKIE).or_else(|| named(PLAIN_COOKIE).filter(|_| app.settings.tls.is_none()))?;
    Some(Hash::of(&[cookie.value().as_bytes()]))
}

/// Behind a proxy that terminates TLS, only the form's origin shows that the browser is on HTTPS.
fn cookie_for(app: &App, headers: &HeaderMap, value: String) -> Cookie<'static> {
    let is_secure = app.settings.tls.is_some()
        || headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie = Cookie::build((if is_secure { SECURE_COOKIE } else { PLAIN_COOKIE }, value));
    // Lax, so that a link from a chat or an alert opens. No GET changes anything.
    cookie.path("/").http_only(true).secure(is_secure).same_site(SameSite::Lax).build()
}

impl TenantChoice {
    /// The tenants that the page covers.
    pub(super) fn shown(&self) -> &[Tenant] {
        if self.chosen.is_some() { self.chosen.as_slice() } else { &self.all }
    }
}

impl Viewer {
    /// Runs an operation with this viewer's rights. What is missing gets the same 404 as what is out of its sight.
    pub(super) async fn call<O: Execute>(&self, app: &App, operation: O) -> Answer<O::Answer> {
        app.service.call(&self.caller, operation).await.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Problem::not_found(),
            _ => error.into(),
        })
    }

    /// `chosen` is the `tenant` of a page's address, which is empty for all tenants.
    pub(super) async fn tenants(&self, app: &App, chosen: &str) -> Answer<TenantChoice> {
        let all = self.call(app, ListTenants {}).await?.items;
        if chosen.is_empty() {
            return Ok(TenantChoice { all, chosen: None });
        }
        let tenant = chosen.parse().map_err(|_| Problem::not_found())?;
        self.caller.require_tenant(&tenant)?;
        Ok(TenantChoice { all, chosen: Some(tenant) })
    }

    pub(super) fn is_admin(&self) -> bool {
        self.caller.grant.has(Role::Admin)
    }

    /// Parses a form, and refuses it unless it has this session's CSRF token.
    pub(super) async fn form<T: DeserializeOwned>(&self, app: &App, body: Body) -> Answer<T> {
        #[derive(Deserialize)]
        struct Keyed {
            #[serde(default)]
            form_key: String,
        }
        let body = extract::bytes(app, body, FORM_BYTES).await?;
        let digest = |key: &str| Hash::of(&[key.as_bytes()]);
        let sent = digest(&fields::<Keyed>(&body)?.form_key);
        if self.form_key.as_deref().is_some_and(|key| digest(key) != sent) {
            return Err(Problem::new(StatusCode::FORBIDDEN, "the form isn't from this session; reload its page"));
        }
        fields(&body)
    }
}

fn fields<T: DeserializeOwned>(body: &[u8]) -> Answer<T> {
    serde_urlencoded::from_bytes(body).map_err(|error| Problem::bad_request(format!("the form is wrong: {error}")))
}

impl<S: Send + Sync> FromRequestParts<S> for Viewer {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let with_token = || Some(Self { caller: parts.extensions.get::<Arc<Caller>>()?.clone(), form_key: None });
        parts.extensions.get().cloned().or_else(with_token).ok_or_else(|| Problem::unauthorized("sign in first"))
    }
}

pub(super) fn sign_in_page(next: &str, refusal: Option<&str>) -> Html<String> {
    Html(SignIn { frame: Frame::new("Sign in", None), next, refusal }.to_string())
}

pub(super) async fn form() -> Html<String> {
    sign_in_page(HOME, None)
}

pub(super) async fn sign_in(app: Shared, headers: HeaderMap, body: Body) -> Answer {
    // Anyone may send this, so it must be too small to take a share of the memory that callers need.
    let Credentials { token, next } = fields(&extract::bytes(&app, body, extract::SMALL_BODY_BYTES).await?)?;
    // Redirect only to our own pages.
    let is_ours = next.strip_prefix(HOME).is_some_and(|rest| rest.starts_with(['/', '?']));
    let next = if is_ours && next.bytes().all(|byte| byte.is_ascii_graphic()) { &next } else { HOME };
    let caller = match authenticate_reader(&app, token.trim()).await {
        Ok(caller) => caller,
        Err(problem) => return Ok((problem.status, sign_in_page(next, Some(&problem.detail))).into_response()),
    };
    end(&app, &headers).await?;
    let cookie = cookie_for(&app, &headers, app.start_session(&caller).await?);
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to(next)).into_response())
}

async fn authenticate_reader(app: &App, token: &str) -> Answer<Arc<Caller>> {
    let caller = app.authenticate(token).await?;
    caller.require(Access::Tenant(Role::Read))?;
    Ok(caller)
}

pub(super) async fn sign_out(app: Shared, headers: HeaderMap, body: Body) -> Answer {
    if let Some(viewer) = viewer(&app, &headers).await? {
        viewer.form::<serde::de::IgnoredAny>(&app, body).await?;
    }
    end(&app, &headers).await?;
    let mut cookie = cookie_for(&app, &headers, String::new());
    cookie.make_removal();
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to("/ui/sign-in")).into_response())
}
