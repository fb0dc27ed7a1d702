//! The alert webhook.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use base64_simd::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use hopseal_core::{Delivery, Event};
use hopseal_server::{Alerts, Settings};
use hopseal_tests::{START, acme, agent, diamond};
use parking_lot::Mutex;
use serde_json::Value;

use crate::rig::{Rig, eventually, mock, transition};

const SECRET: [u8; 32] = [7; 32];

/// Takes only what is rightly signed, and nothing while it is down.
#[derive(Default)]
struct Hook {
    /// While this is set, every post gets it.
    outage: Mutex<Option<StatusCode>>,
    /// A post that holds this text gets 400.
    refuses: Mutex<Option<String>>,
    alerts: Mutex<Vec<Value>>,
}

impl Hook {
    async fn start() -> (Arc<Self>, impl Fn(&mut Settings)) {
        let hook = Arc::new(Self::default());
        let taking = hook.clone();
        let url = mock(|_| Router::new().route("/", post(async move |headers, body| taking.take(headers, body)))).await;
        (hook, move |settings: &mut Settings| {
            settings.alerts.insert(Alerts::new(&url)).secret =
                Some(format!("whsec_{}", BASE64.encode_to_string(SECRET)));
        })
    }

    fn take(&self, headers: HeaderMap, body: String) -> StatusCode {
        let [id, time, signature] =
            ["id", "timestamp", "signature"].map(|name| headers[format!("webhook-{name}")].to_str().unwrap());
        let mac = Hmac::<sha2::Sha256>::new_from_slice(&SECRET).unwrap().chain_update(format!("{id}.{time}.{body}"));
        mac.verify_slice(&BASE64.decode_to_vec(&signature["v1,".len()..]).unwrap()).unwrap();
        if let Some(status) = *self.outage.lock() {
            return status;
        }
        if self.refuses.lock().as_ref().is_some_and(|text| body.contains(text)) {
            return StatusCode::BAD_REQUEST;
        }
        self.alerts.lock().extend(serde_json::from_str::<Value>(&body).unwrap()["alerts"].as_array().unwrap().clone());
        StatusCode::NO_CONTENT
    }

    /// Waits for so many, and returns the kind and branch of each.
    async fn told(&self, count: usize) -> Vec<String> {
        eventually(async || self.alerts.lock().len() >= count).await;
        let mut told =
            Vec::from_iter(self.alerts.lock().iter().map(|alert| format!("{} {}", alert["kind"], alert["branch"])));
        told.sort();
        told.iter().map(|told| told.replace('"', "")).collect()
    }
}

fn with_replay(nonce: &str) -> Vec<Delivery> {
    let hops = diamond(&acme(), nonce);
    let replay = Delivery::new("main/c".parse().unwrap(), hops[1].hop().clone()).unwrap();
    hops.into_iter().chain([replay]).collect()
}

#[tokio::test]
async fn replays_forks_and_long_holds_are_told_and_honest_traffic_is_not() {
    let (hook, settings) = Hook::start().await;
    let rig = Rig::with(|all| {
        settings(all);
        all.alerts.as_mut().unwrap().held_after = Duration::from_secs(1);
    });
    let rig = rig.await;
    rig.submit(diamond(&acme(), "honest").into_iter().rev().chain(with_replay("replayed"))).await;
    let [root, _, from_c, _] = diamond(&acme(), "forked");
    let [a, c] = ["a", "c"].map(agent);
    let second = c.enter(&root, "c", Event::new("another story")).sign(START).unwrap();
    let reopening = a.follow(&root, Event::new("again")).open("b", [c.id()]).sign(START).unwrap();
    rig.submit([root, from_c, second, reopening, diamond(&acme(), "held")[3].clone()]).await;
    assert_eq!(hook.told(3).await, ["fork main/b", "fork main/c", "replay main/c"]);
    rig.clock.advance(Duration::from_secs(2));
    assert_eq!(hook.told(4).await, ["fork main/b", "fork main/c", "held main/b/d", "replay main/c"]);

    rig.clock.advance(Duration::from_secs(2));
    let mut early = with_replay("early");
    early.swap(1, 4);
    rig.submit(early).await;
    assert_eq!(hook.told(5).await[4..], ["wrong_branch main/c"]);
}

#[tokio::test]
async fn an_alert_outlasts_the_webhooks_absence_and_a_restart() {
    let (hook, settings) = Hook::start().await;
    let rig = Rig::new().await;
    rig.submit(with_replay("before there was a webhook")).await;
    let (instance, clock) = rig.stop().await;
    *hook.outage.lock() = Some(StatusCode::BAD_GATEWAY);
    let failures =
        async |rig: &Rig| eventually(async || !rig.get("/metrics").await.body.contains("alert_failures_total 0")).await;

    let rig = Rig::serving(instance, clock, &settings).await;
    rig.submit(with_replay("1")).await;
    failures(&rig).await;
    let (instance, clock) = rig.stop().await;
    let rig = Rig::serving(instance, clock, &settings).await;
    failures(&rig).await;
    *hook.outage.lock() = None;
    assert_eq!(hook.told(1).await, ["replay main/c"]);
    assert_eq!(hook.alerts.lock()[0]["trail"], with_replay("1")[0].hop().hash().to_string());
}

#[tokio::test]
async fn a_webhook_that_asks_for_a_pause_gets_it() {
    let posts = Arc::new(Mutex::new(Vec::new()));
    let noted = posts.clone();
    let busy = async move || {
        noted.lock().push(Instant::now());
        (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")])
    };
    let url = mock(|_| Router::new().route("/", post(busy))).await;
    let rig = Rig::with(|settings| settings.alerts = Some(Alerts::new(&url))).await;
    rig.submit(with_replay("1")).await;
    eventually(async || posts.lock().len() >= 2).await;
    let posts = posts.lock();
    assert!(posts[1] - posts[0] >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_refused_alert_holds_up_no_other_and_is_offered_again_for_three_days() {
    let (hook, settings) = Hook::start().await;
    let trail = |nonce| with_replay(nonce)[0].hop().hash().to_string();
    let shows = async |rig: &Rig, line| eventually(async || rig.get("/metrics").await.body.contains(line)).await;
    *hook.refuses.lock() = Some(trail("refused"));
    let rig = Rig::with(&settings).await;
    rig.submit([with_replay("refused"), with_replay("beside it")].concat()).await;
    hook.told(1).await;
    shows(&rig, "hopseal_alerts_refused 1\n").await;
    rig.submit(with_replay("later")).await;
    hook.told(2).await;

    let (instance, clock) = rig.stop().await;
    *hook.refuses.lock() = Some(trail("hopeless"));
    let rig = Rig::serving(instance, clock, &settings).await;
    eventually(async || hook.alerts.lock().iter().any(|alert| alert["trail"] == trail("refused"))).await;

    rig.submit(with_replay("hopeless")).await;
    shows(&rig, "hopseal_alerts_refused 1\n").await;
    rig.clock.advance(Duration::from_secs(4 * 24 * 3600));
    shows(&rig, "hopseal_alerts_dropped_total 1\n").await;
    shows(&rig, "hopseal_alerts_refused 0\n").await;
}

#[tokio::test]
async fn a_status_about_the_url_or_the_credential_is_retried_and_sets_nothing_aside() {
    for status in [401, 404, 405, 407, 410] {
        let (hook, settings) = Hook::start().await;
        *hook.outage.lock() = StatusCode::from_u16(status).ok();
        let rig = Rig::with(&settings).await;
        rig.submit([with_replay("1"), with_replay("2")].concat()).await;
        eventually(async || !rig.get("/metrics").await.body.contains("alert_failures_total 0")).await;
        // The clock stands still, so an alert that was set aside would never be offered again.
        *hook.outage.lock() = None;
        assert_eq!(hook.told(2).await, ["replay main/c"; 2], "{status}");
    }
}

#[tokio::test]
async fn a_new_refusal_does_not_postpone_the_retry_of_an_earlier_one() {
    let (hook, settings) = Hook::start().await;
    let trail = |nonce| with_replay(nonce)[0].hop().hash().to_string();
    let rig = Rig::with(&settings).await;
    for (nonce, line) in [("first", "hopseal_alerts_refused 1\n"), ("second", "hopseal_alerts_refused 2\n")] {
        *hook.refuses.lock() = Some(trail(nonce));
        rig.submit(with_replay(nonce)).await;
        eventually(async || rig.get("/metrics").await.body.contains(line)).await;
        rig.clock.advance(Duration::from_secs(40));
    }
    hook.told(1).await;
    assert_eq!(hook.alerts.lock()[0]["trail"], trail("first"));
}

#[tokio::test]
async fn a_defect_is_told_in_any_order_and_if_the_task_ended_before_the_server_started() {
    let rig = Rig::new().await;
    rig.submit([transition("old", "COMPLETED", 1)]).await;
    let (hook, settings) = Hook::start().await;
    let (instance, clock) = rig.stop().await;
    let rig = Rig::serving(instance, clock, settings).await;
    let course = |task, states: [_; 3]| states.map(|(state, seconds)| transition(task, state, seconds));
    rig.submit(course("sound", [("SUBMITTED", 1), ("COMPLETED", 3), ("WORKING", 2)])).await;
    rig.submit(course("forwards", [("SUBMITTED", 1), ("FAILED", 2), ("WORKING", 3)])).await;
    let [submitted, working, canceled] = course("late", [("SUBMITTED", 1), ("WORKING", 3), ("CANCELED", 2)]);
    rig.submit([submitted, working]).await;
    hook.told(1).await;
    rig.submit([canceled, transition("old", "WORKING", 2)]).await;
    hook.told(3).await;
    let told = Vec::from_iter(hook.alerts.lock().iter().map(|alert| alert["description"].as_str().unwrap().to_owned()));
    let expected = [("forwards", "FAILED"), ("late", "CANCELED"), ("old", "COMPLETED")];
    let sentence =
        |(task, end)| format!("task {task} of https://a.example moved to TASK_STATE_WORKING after TASK_STATE_{end}");
    assert_eq!(told, expected.map(sentence));
}
