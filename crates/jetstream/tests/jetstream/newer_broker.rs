//! What brokers from 2.10 can answer, played by a relay in front of the installed one.
//!
//! The members are those of `StreamConfig`, `StreamSource` and `ConsumerInfo` in nats-server's source, and the errors
//! are those of its `errors.json`.

use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use serde_json::{Value, json};

use super::*;

/// Settings whose API calls go through a relay, which changes the answers to `call`.
async fn relayed(nats: &Nats, call: &'static str, change: impl Fn(&mut Value) + Send + 'static) -> Settings {
    let mut broker = Settings::new(&nats.url());
    consumer(&broker).await;
    let client = async_nats::connect(nats.url()).await.unwrap();
    let mut requests = client.subscribe("$JS.relay.API.>").await.unwrap();
    // Once this is answered, the broker has the subscription.
    client.request("$JS.API.INFO", "".into()).await.unwrap();
    tokio::spawn(async move {
        while let Some(request) = requests.next().await {
            let subject = request.subject.replace("$JS.relay.", "$JS.");
            let reply = request.reply.unwrap();
            if subject.contains(call) {
                let answer = client.request(subject, request.payload).await.unwrap();
                let mut answer = serde_json::from_slice(&answer.payload).unwrap();
                change(&mut answer);
                client.publish(reply, answer.to_string().into()).await.unwrap();
            } else {
                client.publish_with_reply(subject, reply, request.payload).await.unwrap();
            }
        }
    });
    broker.domain = Some("relay".to_owned());
    broker
}

/// What a publisher and a consumer say of a stream with this member in its configuration.
async fn connect_with(member: &'static str, value: Value) -> [Result<(), Error>; 2] {
    let nats = Nats::start().unwrap();
    let broker = relayed(&nats, "STREAM.INFO", move |info| info["config"][member] = value.clone()).await;
    let publisher = Publisher::new(&broker).unwrap().connect().await;
    [publisher, Consumer::connect(&broker, ConsumerSettings::default()).await.map(drop)]
}

fn source(from: &str, to: &str) -> Value {
    json!({"name": "EDGE", "subject_transforms": [{"src": from, "dest": to}]})
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn cluster_a_stream_that_rewrites_subjects_is_refused() {
    for (member, value, cause) in [
        ("subject_transform", json!({"src": "hopseal.>", "dest": "eu.hopseal.>"}), "(subject_transform)"),
        ("subject_transform", json!({"src": "", "dest": "eu.>"}), "(subject_transform)"),
        ("subject_transform", json!({"src": "hopseal.main.b", "dest": "hopseal.main.c"}), "(subject_transform)"),
        ("sources", json!([{"name": "PLAIN"}, source("hopseal.>", "eu.hopseal.>")]), "(subject_transforms)"),
        ("mirror", source("eu.>", "hopseal.>"), "(subject_transforms)"),
        ("sources", json!([source("hopseal.main", "")]), "only some branches"),
    ] {
        for outcome in connect_with(member, value.clone()).await {
            let refusal = outcome.unwrap_err();
            assert!(
                matches!(refusal, Error::Unsafe { .. }) && refusal.to_string().contains(cause),
                "{value}: {refusal}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn cluster_a_transform_that_only_filters_is_allowed() {
    for value in [source("hopseal.>", ""), source("hopseal.>", "hopseal.>"), source("else.>", "")] {
        for outcome in connect_with("sources", json!([value])).await {
            outcome.unwrap();
        }
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn cluster_a_consumer_that_is_paused_on_the_broker_says_so() {
    let nats = Nats::start().unwrap();
    let broker = relayed(&nats, "CONSUMER.INFO", |info| info["paused"] = true.into()).await;
    let (causes, mut told) = tokio::sync::mpsc::unbounded_channel();
    let mut settings = ConsumerSettings::default();
    settings.on_status(move |status| status.paused_by.iter().for_each(|cause| causes.send(cause.clone()).unwrap()));
    let consumer = Consumer::connect(&broker, settings).await.unwrap();

    let instance = open(Storage::memory()).await;
    let submitter = "nats".parse().unwrap();
    let stop = async {
        let cause = tokio::time::timeout(Duration::from_secs(30), told.recv()).await.unwrap().unwrap();
        assert!(cause.contains("resume it on the broker"), "{cause}");
    };
    consumer.run(&instance, &submitter, Until::Stopped, stop, |_| ControlFlow::Continue(())).await.unwrap();
}

/// Publishes to a stand-in for the stream. `answer` gets each message's number, from 0.
///
/// Returns the outcome, how many messages were sent, and the bodies of those that were stored.
async fn publish_to(
    hops: &[Delivery],
    answer: impl Fn(usize) -> Value + Send + 'static,
) -> (Result<(), Error>, usize, Vec<String>) {
    let nats = Nats::start().unwrap();
    let client = async_nats::connect(nats.url()).await.unwrap();
    let mut messages = client.subscribe("busy.>").await.unwrap();
    client.request("$JS.API.INFO", "".into()).await.unwrap();
    let mut broker = relayed(&nats, "STREAM.INFO", |info| info["config"]["subjects"] = json!(["busy.>"])).await;
    broker.prefix = "busy".to_owned();

    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = seen.clone();
    tokio::spawn(async move {
        while let Some(message) = messages.next().await {
            let answer = answer(record.lock().unwrap().len());
            let body = String::from_utf8(message.payload.to_vec()).unwrap();
            record.lock().unwrap().push(answer.get("error").is_none().then_some(body));
            client.publish(message.reply.unwrap(), answer.to_string().into()).await.unwrap();
        }
    });
    let outcome = Publisher::new(&broker).unwrap().publish_all(hops).await;
    let seen = seen.lock().unwrap();
    (outcome, seen.len(), seen.iter().flatten().cloned().collect())
}

fn stored_in(domain: &str) -> Value {
    json!({"stream": "HOPSEAL", "domain": domain, "seq": 1})
}

fn failure(code: u16, number: u16, description: &str) -> Value {
    json!({"error": {"code": code, "err_code": number, "description": description}, "stream": "HOPSEAL", "seq": 0})
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn cluster_a_busy_broker_gets_each_hop_stored_once() {
    let hops = roots(20);
    let mut bodies = Vec::from_iter(hops.iter().map(|delivery| delivery.hop().to_string()));
    bodies.sort();
    for busy in
        [failure(429, 10167, "too many requests"), failure(503, 10008, "JetStream system temporarily unavailable")]
    {
        let every_third = move |number| if number % 3 == 2 { busy.clone() } else { stored_in("relay") };
        let (outcome, _, mut stored) = publish_to(&hops, every_third).await;
        outcome.unwrap();
        stored.sort();
        assert_eq!(stored, bodies);
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn cluster_a_full_stream_or_one_in_another_domain_is_not_tried_again() {
    for (answer, cause) in [
        (failure(503, 10077, "maximum messages exceeded"), "maximum messages"),
        (stored_in("edge"), "outside domain relay"),
    ] {
        let (outcome, sent, _) = publish_to(&roots(1), move |_| answer.clone()).await;
        assert!(outcome.unwrap_err().to_string().contains(cause), "{cause}");
        assert_eq!(sent, 1);
    }
}
