//! The observer lets no secret through, emits only what can be signed, and doesn't depend on how bytes arrive.
#![no_main]

use std::sync::LazyLock;

use arbitrary::Arbitrary;
use hopseal_a2a::wire::{Abridger, Call, Replies, Reply, Request};
use hopseal_a2a::{AuditEvent, MemoryKeys, Observer, Redactor};
use hopseal_core::{Signer, SigningKey};
use hopseal_fuzz::samples::{CAPTURES, NOW, SEED, pick};
use hopseal_fuzz::{Edit, edited};
use regex_lite::Regex;
use serde::de::IgnoredAny;
use serde_json::Value;

/// It would pass for an id or a name, so only its place keeps it out.
const SECRET: &str = "hushhush";

#[derive(Arbitrary, Debug)]
struct Turn {
    entry: u8,
    status: Option<u16>,
    of_url: Option<Edit>,
    of_request: Vec<Edit>,
    of_response: Vec<Edit>,
}

struct Traffic {
    method: String,
    url: String,
    request: Vec<u8>,
    status: u16,
    content_type: String,
    response: Vec<u8>,
}

static ENTRIES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let entries =
        |har: &String| serde_json::from_str::<Value>(har).unwrap()["log"]["entries"].as_array().unwrap().clone();
    CAPTURES.iter().flat_map(entries).collect()
});

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Turn>)| {
    let (chunk, turns) = (usize::from(input.0) + 1, input.1);
    let traffic: Vec<_> = turns.iter().take(6).map(Turn::traffic).collect();
    let keys = MemoryKeys::default();
    let redactor = Redactor::new(&keys, "acme");
    let events = observe(&traffic, usize::MAX, &redactor);
    assert_eq!(observe(&traffic, chunk, &redactor), events);

    static SIGNER: LazyLock<Signer> =
        LazyLock::new(|| Signer::new("observer".parse().unwrap(), SigningKey::from_seed(&SEED, "k".parse().unwrap())));
    for event in events {
        let flat = event.to_event();
        assert!(flat.members().all(|(_, value)| !value.to_string().contains(SECRET)), "{flat:?}");
        assert_eq!(AuditEvent::from_event(&flat), event);
        SIGNER.start(&"acme".parse().unwrap(), flat).nonce("n").sign(NOW).unwrap();
    }
    for Traffic { response, .. } in traffic {
        let is_json = str::from_utf8(&response).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
        if is_json && response.starts_with(b"{") {
            assert!(!Reply::whole(200, &response, &redactor).is_unreadable());
        }
        let [whole, pieces] = [usize::MAX, chunk].map(|chunk| {
            let mut abridger = Abridger::default();
            response.chunks(chunk).for_each(|bytes| abridger.push(bytes));
            abridger
        });
        assert_eq!(whole.text(), pieces.text());
    }
});

impl Turn {
    fn traffic(&self) -> Traffic {
        static PLACES: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"("(?:text|raw|bytes|uri|filename|token|credentials|message|description)": ?")"#).unwrap()
        });
        let entry = pick(&ENTRIES, self.entry);
        let text = |pointer| entry.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        // Secrets go in after the edits, which would copy them to where ids belong.
        let body = |pointer, edits| {
            let body = edited(text(pointer), edits);
            str::from_utf8(&body)
                .map_or(body.clone(), |text| PLACES.replace_all(text, format!("${{1}}{SECRET}")).as_bytes().into())
        };
        let url = edited(text("/request/url"), self.of_url.as_slice());
        Traffic {
            method: text("/request/method").into(),
            url: format!("{}?key={SECRET}#{SECRET}", String::from_utf8_lossy(&url)),
            request: body("/request/postData/text", &self.of_request),
            status: self.status.map_or(entry["response"]["status"].as_u64().unwrap() as u16, |status| status % 600),
            content_type: text("/response/content/mimeType").into(),
            response: body("/response/content/text", &self.of_response),
        }
    }
}

fn observe(traffic: &[Traffic], chunk: usize, redactor: &Redactor<'_>) -> Vec<AuditEvent> {
    let (mut observer, mut events) = (Observer::default(), Vec::new());
    let bearer = format!("Bearer {SECRET}");
    let headers =
        [("authorization", &*bearer), ("cookie", SECRET), ("traceparent", SECRET), ("a2a-extensions", SECRET)];
    for (nth, one) in traffic.iter().enumerate() {
        let request = Request::new(&one.method, &one.url, &headers[nth % 4..][..1], &one.request).reading_claims();
        let Some(call) = Call::read(&request, redactor) else { continue };
        let (mut exchange, mut stream) = (observer.start(call, NOW), Replies::new(one.status, &one.content_type));
        let replies: Vec<_> = one.response.chunks(chunk).flat_map(|bytes| stream.push(bytes, redactor)).collect();
        for reply in replies.into_iter().chain(stream.finish(redactor)) {
            observer.observe(&mut exchange, reply, NOW);
        }
        events.extend(observer.finish(exchange, NOW));
    }
    events.extend(std::iter::from_fn(|| observer.drain_webhooks()).flatten());
    events
}
