//! Every route, with who may call it. No handler is reached but through [`guard`].

mod admin;
mod cluster;
mod deliveries;
mod evidence;
pub(crate) mod extract;
mod follow;
mod peering;
mod status;
mod tasks;
mod trails;
mod trust;

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, delete, get, post, put};
use http_body_util::BodyExt;

pub(crate) use self::admin::discard_from;
pub(crate) use self::evidence::send_bundle;
use crate::app::App;
use crate::auth::Access::{self, Anyone, Instance, Member, Open, Tenant};
use crate::auth::Role::{Admin, Peer, Read, Submit};
use crate::auth::{Caller, Turns, bearer};
use crate::pages;
use crate::problem::Problem;

pub(crate) type Answer<T = Response> = Result<T, Problem>;

fn table() -> Vec<(&'static str, Access, MethodRouter<Arc<App>>)> {
    vec![
        ("/healthz", Open, get(status::health)),
        ("/readyz", Open, get(status::readiness)),
        ("/metrics", Instance(Read), get(status::metrics)),
        ("/openapi.json", Anyone, get(status::openapi)),
        ("/v1/whoami", Anyone, get(status::whoami)),
        ("/v1/key", Anyone, get(evidence::key)),
        ("/v1/deliveries", Tenant(Submit), post(deliveries::submit)),
        ("/v1/tenants", Tenant(Read), get(trails::tenants)),
        ("/v1/tenants/{tenant}/trails", Tenant(Read), get(trails::list)),
        ("/v1/tenants/{tenant}/trails/{trail}", Tenant(Read), get(trails::one)),
        ("/v1/tenants/{tenant}/trails/{trail}/records", Tenant(Read), get(trails::records)),
        ("/v1/tenants/{tenant}/trails/{trail}/discard", Tenant(Admin), post(admin::discard)),
        ("/v1/tenants/{tenant}/quarantine", Tenant(Read), get(trails::quarantine)),
        ("/v1/tenants/{tenant}/tasks/{task_id}", Tenant(Read), get(tasks::task)),
        ("/v1/tenants/{tenant}/findings", Tenant(Read), get(tasks::findings)),
        ("/v1/tenants/{tenant}/decisions", Tenant(Read), get(follow::decisions)),
        ("/v1/tenants/{tenant}/checkpoint", Tenant(Read), get(evidence::checkpoint)),
        ("/v1/tenants/{tenant}/proofs/inclusion/{index}", Tenant(Read), get(evidence::inclusion)),
        ("/v1/tenants/{tenant}/proofs/consistency", Tenant(Read), post(evidence::consistency)),
        ("/v1/tenants/{tenant}/bundle", Tenant(Read), get(evidence::bundle)),
        ("/v1/peering/heads", Tenant(Peer), get(peering::heads)),
        ("/v1/peering/pages", Tenant(Peer), post(peering::page)),
        ("/v1/peering/add-checkpoint", Tenant(Peer), post(peering::add_checkpoint)),
        ("/v1/peers", Instance(Read), get(peering::peers)),
        ("/v1/cluster", Instance(Read), get(cluster::members)),
        ("/v1/cluster/deliveries", Member, post(cluster::deliveries)),
        ("/v1/checkpoint", Instance(Read), get(evidence::own_checkpoint)),
        ("/v1/trust", Instance(Read), get(trust::get)),
        ("/v1/trust", Instance(Admin), put(trust::set)),
        ("/v1/trust/revocations", Instance(Admin), post(trust::revoke)),
        ("/v1/trust/reinstatements", Instance(Admin), post(trust::reinstate)),
        ("/v1/audit", Instance(Admin), get(admin::audit)),
        ("/v1/tokens", Instance(Admin), get(admin::tokens).post(admin::create_token)),
        ("/v1/tokens/{id}", Instance(Admin), delete(admin::revoke_token)),
    ]
}

pub(crate) fn router(app: &Arc<App>) -> Router {
    let guarded = |path, access| middleware::from_fn_with_state((app.clone(), path, access), guard);
    let add = |router: Router<_>, (path, access, methods): (_, _, MethodRouter<_>)| {
        router.route(path, methods.route_layer(guarded(path, access)))
    };
    let no_route = || async { Problem::new(StatusCode::NOT_FOUND, "there is no such route; /openapi.json lists them") };
    let no_method = || async { Problem::new(StatusCode::METHOD_NOT_ALLOWED, "the route doesn't take this method") };
    let router = table().into_iter().fold(Router::new(), add);
    let for_browsers = middleware::from_fn_with_state(app.clone(), pages::for_browsers);
    let router = router.merge(pages::table().into_iter().fold(Router::new(), add).route_layer(for_browsers));
    router
        .fallback(no_route.layer(guarded("other", Anyone)))
        .method_not_allowed_fallback(no_method)
        .with_state(app.clone())
}

async fn guard(
    State((app, path, access)): State<(Arc<App>, &'static str, Access)>,
    request: Request,
    next: Next,
) -> Response {
    let started = Instant::now();
    let mut response = admit(&app, access, request, next).await.into_response();
    let headers = response.headers_mut();
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    app.metrics.answered(path, response.status(), started.elapsed());
    response
}

async fn admit(app: &App, access: Access, mut request: Request, next: Next) -> Answer {
    match access {
        Open => return Ok(next.run(request).await),
        Member if app.instance.is_member(bearer(request.headers())?) => {
            return Ok(Turns::serve_member(request, next).await);
        }
        _ => {}
    }
    let caller = match request.extensions_mut().remove::<Arc<Caller>>() {
        Some(signed_in) => signed_in,
        None => app.authenticate(bearer(request.headers())?).await?,
    };
    caller.may(access)?;
    let name = caller.name.clone();
    request.extensions_mut().insert(caller);
    app.turns.serve(name, request, next).await
}

/// A body that holds on to a turn until it is sent or dropped.
fn keeping(body: Body, turn: impl Send + 'static) -> Body {
    Body::new(body.map_frame(move |frame| {
        let _ = &turn;
        frame
    }))
}
