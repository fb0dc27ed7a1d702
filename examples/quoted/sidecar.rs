use axum::Router;
use axum::body::Body;
use hopseal::{Instance, Signer};
use hopseal_sidecar::{Identity, Settings, Statement};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;

async fn record(
    (instance, signer, settings): (Instance, Signer, Settings),
    (router, hyper_client): (Router, Client<HttpConnector, Body>),
    (context, name): (Option<&[u8]>, String),
) -> crate::Result {
    let sidecar = hopseal_sidecar::Sidecar::start(instance, signer, settings).await?;
    let app = router.layer(sidecar.inbound());
    let client = tower::ServiceBuilder::new().layer(sidecar.outbound()).service(hyper_client);
    sidecar.report(context, Statement::Principal { caller: Identity::Person(name) }).await?;
    tower::ServiceExt::oneshot(client, axum::http::Request::new(Body::empty())).await?;
    Ok(())
}
