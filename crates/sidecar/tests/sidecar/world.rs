//! An instance, members, and agents that answer from a script.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use hopseal_core::{Event, Signer, SigningKey, Tenants, Trust};
use hopseal_engine::{Config, History, Instance, Query};
use hopseal_sidecar::{Proxy, Settings, Sidecar};
use hopseal_store::Storage;
use serde_json::{Value, json};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};

pub(crate) type Agent = BoxCloneSyncService<Request, Response, Infallible>;

pub(crate) struct World {
    pub(crate) instance: Instance,
}

pub(crate) fn key(name: &str) -> SigningKey {
    SigningKey::from_seed(&[name.as_bytes()[0]; 32], format!("{name}-1").parse().unwrap())
}

pub(crate) fn signer(name: &str) -> Signer {
    Signer::new(name.parse().unwrap(), key(name))
}

impl World {
    pub(crate) async fn coverage(&self) -> hopseal_api::tasks::Coverage {
        let service = hopseal_service::Service::new(self.instance.clone(), Default::default());
        let owner = hopseal_service::Caller::owner("local".parse().unwrap());
        service.call(&owner, hopseal_api::tasks::GetCoverage::default()).await.unwrap()
    }

    pub(crate) async fn new() -> Self {
        Self::on(Storage::memory()).await
    }

    pub(crate) async fn on(storage: Storage) -> Self {
        let trust: Trust = ["a", "b", "c"].into_iter().map(|name| signer(name).member(Tenants::All).unwrap()).collect();
        Self { instance: Instance::open(storage, Config::trusting(trust)).await.unwrap() }
    }

    pub(crate) async fn sidecar(&self, name: &str, settings: Settings) -> Sidecar {
        Sidecar::start(self.instance.clone(), signer(name), settings).await.unwrap()
    }

    /// The URL of a proxy in front of `agent`.
    pub(crate) async fn proxy(&self, agent: Agent, mut settings: Settings) -> String {
        settings.listen = Some("127.0.0.1:0".to_owned());
        settings.upstream = Some(serve(agent).await);
        let proxy = Proxy::bind(self.sidecar("a", settings).await).await.unwrap();
        let url = proxy.url();
        tokio::spawn(proxy.run(std::future::pending()));
        url
    }

    pub(crate) async fn trails(&self) -> Vec<History> {
        let mut trails = self.instance.trails(Query::default());
        let mut all = Vec::new();
        while let Some(history) = trails.next().await.unwrap() {
            all.push(history);
        }
        all
    }

    /// The accepted events of one type, trail by trail.
    pub(crate) async fn events(&self, kind: &str) -> Vec<Event> {
        let trails = self.trails().await;
        let events = trails.iter().flat_map(History::accepted).map(|(_, delivery)| delivery.hop().event());
        events.filter(|event| event.kind() == kind).collect()
    }

    /// The value of `key` in each accepted event of one type, or `-` where it is absent.
    pub(crate) async fn members(&self, kind: &str, key: &str) -> Vec<String> {
        self.events(kind).await.iter().map(|event| event.get(key).map_or("-".into(), ToString::to_string)).collect()
    }
}

pub(crate) async fn serve(agent: Agent) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback_service(agent)).into_future());
    url
}

pub(crate) fn agent<F: Future<Output: IntoResponse> + Send + 'static>(
    answer: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
) -> Agent {
    Agent::new(service_fn(move |request| {
        let answer = answer(request);
        async { Ok(answer.await.into_response()) }
    }))
}

pub(crate) fn task(id: &str, state: &str) -> Value {
    json!({"id": id, "contextId": "c-1", "status": {"state": format!("TASK_STATE_{state}")}})
}

/// Completes a new task for each POST, and has no card.
pub(crate) fn completing() -> Agent {
    agent(|request| async move {
        let done = json!({"task": task(&rand::random::<u64>().to_string(), "COMPLETED")});
        (request.method() == "POST").then_some(axum::Json(done)).ok_or(axum::http::StatusCode::NOT_FOUND)
    })
}

pub(crate) fn behind(sidecar: &Sidecar, agent: Agent) -> Agent {
    Agent::new(sidecar.inbound().layer(agent))
}

pub(crate) const MESSAGE: &str = r#"{"message": {"messageId": "m-1", "parts": [{"text": "pay"}]}}"#;

pub(crate) fn message(base: &str) -> Request {
    Request::post(format!("{base}/message:send")).body(Body::from(MESSAGE)).unwrap()
}

/// The status, once the whole response has come.
pub(crate) async fn ask(agent: &Agent, request: Request) -> u16 {
    let (head, body) = soon(agent.clone().oneshot(request)).await.unwrap().into_parts();
    soon(to_bytes(body, usize::MAX)).await.unwrap();
    head.status.as_u16()
}

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("it took too long")
}

pub(crate) fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(120))
}
