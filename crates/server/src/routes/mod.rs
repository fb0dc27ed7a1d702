//! Every route, with whom it lets in. No handler is reached but through [`guard`].

mod deliveries;
pub(crate) mod extract;
mod follow;
mod openapi;
pub(crate) mod operations;
mod peering;
mod spool;
mod status;

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use hopseal_api::Access::{Anyone, Instance, Tenant};
use hopseal_api::Role::{Peer, Read, Submit};
use hopseal_service::Caller;

use crate::app::App;
use crate::auth::Admission::{self, Member, Needs, Open};
use crate::auth::{CallerLimiter, bearer};
use crate::pages;
use crate::problem::Problem;

pub(crate) type Answer<T = Response> = Result<T, Problem>;
pub(crate) type Table = Vec<(&'static str, Admission, MethodRouter<Arc<App>>)>;

/// The routes that aren't [operations]: probes, streams, and what other instances and servers call.
fn table() -> Table {
    vec![
        ("/healthz", Open, get(status::health)),
        ("/readyz", Open, get(status::readiness)),
        ("/metrics", Needs(Instance(Read)), get(status::metrics)),
        ("/openapi.json", Needs(Anyone), get(openapi::document)),
        ("/v1/deliveries", Needs(Tenant(Submit)), post(deliveries::submit)),
        ("/v1/tenants/{tenant}/decisions", Needs(Tenant(Read)), get(follow::decisions)),
        ("/v1/peering/heads", Needs(Tenant(Peer)), get(peering::heads)),
        ("/v1/peering/pages", Needs(Tenant(Peer)), post(peering::page)),
        ("/v1/peering/add-checkpoint", Needs(Tenant(Peer)), post(peering::add_checkpoint)),
        ("/v1/cluster/deliveries", Member, post(peering::forwarded)),
    ]
}

/// The API and the pages.
pub(crate) fn router(app: &Arc<App>) -> Router {
    let for_browsers = middleware::from_fn_with_state(app.clone(), pages::for_browsers);
    finish(app, guarded(app, pages::table()).route_layer(for_browsers))
}

/// The API alone.
pub(crate) fn api(app: &Arc<App>) -> Router {
    finish(app, Router::new())
}

fn finish(app: &Arc<App>, pages: Router<Arc<App>>) -> Router {
    let no_route = || async { Problem::new(StatusCode::NOT_FOUND, "there is no such route; /openapi.json lists them") };
    let no_method = || async { Problem::new(StatusCode::METHOD_NOT_ALLOWED, "the route doesn't take this method") };
    guarded(app, table().into_iter().chain(operations::table()).collect())
        .merge(pages)
        .fallback(no_route.layer(middleware::from_fn_with_state((app.clone(), "other", Needs(Anyone)), guard)))
        .method_not_allowed_fallback(no_method)
        .with_state(app.clone())
}

fn guarded(app: &Arc<App>, table: Table) -> Router<Arc<App>> {
    let mut router = Router::new();
    for (path, admission, methods) in table {
        let guard = middleware::from_fn_with_state((app.clone(), path, admission), guard);
        router = router.route(path, methods.route_layer(guard));
    }
    router
}

async fn guard(
    State((app, path, admission)): State<(Arc<App>, &'static str, Admission)>,
    request: Request,
    next: Next,
) -> Response {
    let started = Instant::now();
    let mut response = admit(&app, admission, request, next).await.into_response();
    let headers = response.headers_mut();
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    app.metrics.answered(path, response.status(), started.elapsed());
    response
}

async fn admit(app: &App, admission: Admission, mut request: Request, next: Next) -> Answer {
    match admission {
        Open => return Ok(next.run(request).await),
        Member if app.instance.is_member(bearer(request.headers())?) => {
            return Ok(CallerLimiter::serve_member(request, next).await);
        }
        _ => {}
    }
    // A session's cookie or the folder's socket may have established the caller already.
    let caller = match request.extensions_mut().remove::<Arc<Caller>>() {
        Some(known) => known,
        None => app.authenticate(bearer(request.headers())?).await?,
    };
    let Needs(access) = admission else {
        return Err(Problem::new(StatusCode::FORBIDDEN, "this needs a token that the instance's own key signed"));
    };
    caller.require(access)?;
    request.extensions_mut().insert(caller.clone());
    let mut response = app.limiter.serve(caller.name.clone(), request, next).await?;
    match response.extensions_mut().remove::<Problem>() {
        Some(problem) => Err(problem.for_caller(&caller)),
        None => Ok(response),
    }
}
