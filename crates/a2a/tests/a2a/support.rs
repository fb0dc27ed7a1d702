use std::io::Cursor;
use std::path::PathBuf;

use hopseal_a2a::findings::{Finding, Review, Thresholds};
use hopseal_a2a::har::{Capture, Summary};
use hopseal_a2a::replay::{self, Recorded, TaskHistory};
use hopseal_a2a::{AuditEvent, MemoryKeys, Observer, Redactor};
use hopseal_core::{Event, Timestamp};
use serde_json::{Value, json};

pub(crate) const AGENT: &str = "https://agent.example";

pub(crate) fn data(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(path)
}

pub(crate) fn shared(path: &str) -> PathBuf {
    PathBuf::from(std::env::var("HOPSEAL_SHARED").unwrap()).join("a2a").join(path)
}

pub(crate) fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Events as a store would hold them: flat, one trail an exchange.
#[derive(Default)]
pub(crate) struct Log {
    pub(crate) keys: MemoryKeys,
    pub(crate) records: Vec<Recorded>,
    pub(crate) summary: Summary,
}

impl Log {
    pub(crate) fn of(entries: impl IntoIterator<Item = Entry>) -> Self {
        let mut log = Self::default();
        log.import(&har(entries));
        log
    }

    pub(crate) fn import(&mut self, har: &[u8]) {
        let redactor = Redactor::new(&self.keys, "acme");
        let mut playback = Capture::open(Cursor::new(har)).unwrap().play(Observer::default(), &redactor);
        let trails: Vec<_> = std::iter::from_fn(|| playback.next_exchange().unwrap()).collect();
        self.summary = playback.summary().clone();
        trails.into_iter().for_each(|events| self.add("importer", events));
    }

    pub(crate) fn add(&mut self, signer: &str, events: Vec<AuditEvent>) {
        let trail = self.records.len().to_string();
        for event in events {
            assert_eq!(AuditEvent::from_event(&event.to_event()), event);
            self.add_raw(signer, &trail, "main", 0, event.to_event());
        }
    }

    pub(crate) fn add_raw(&mut self, signer: &str, trail: &str, branch: &str, millis: u64, raw: Event) {
        assert!(raw.members().count() <= 32);
        assert!(raw.members().all(|(_, value)| Event::admits(&value.to_string())), "{raw:?}");
        self.records.push(Recorded {
            tenant: "acme".into(),
            signer: signer.into(),
            trail: trail.into(),
            branch: branch.into(),
            provenance: hopseal_core::BranchStatus::Confirmed,
            stored_at: Timestamp::default(),
            hop: self.records.len().to_string(),
            signed_at: Timestamp::from_millis(millis),
            event: AuditEvent::from_event(&raw),
            raw,
        });
    }

    pub(crate) fn tasks(&self, id: &str) -> Vec<TaskHistory> {
        replay::task(id, self.records.clone())
    }

    pub(crate) fn task(&self, id: &str) -> TaskHistory {
        let [task] = self.tasks(id).try_into().unwrap();
        task
    }

    /// The states of task `t`, then each defect after a `!`.
    pub(crate) fn story(&self) -> String {
        let task = self.task("t");
        let short = |state: hopseal_a2a::TaskState| state.spellings().nth(1).unwrap();
        let defects = task.defects().map(|(_, change)| format!("!{}", short(change.to)));
        task.states().into_iter().map(|state| short(state).to_owned()).chain(defects).collect::<Vec<_>>().join(" ")
    }

    /// The values of `keys` in each event of one type, with `-` for an absent one.
    pub(crate) fn show(&self, kind: &str, keys: &[&str]) -> Vec<String> {
        let of_kind = self.records.iter().filter(|record| record.raw.kind() == kind);
        let value = |record: &Recorded, key| record.raw.get(key).map_or("-".into(), ToString::to_string);
        of_kind.map(|record| keys.iter().map(|key| value(record, key)).collect::<Vec<_>>().join(" ")).collect()
    }

    pub(crate) fn text(&self) -> String {
        serde_json::to_string(&self.records.iter().map(|record| &record.raw).collect::<Vec<_>>()).unwrap()
    }

    pub(crate) fn findings(&self, thresholds: &Thresholds) -> Vec<Finding> {
        let mut review = Review::default();
        self.records.iter().for_each(|record| review.see(record));
        let replayed = review.suspects().flat_map(|id| self.tasks(id)).flat_map(|task| task.findings()).collect();
        review.finish(replayed, thresholds)
    }

    pub(crate) fn finding_kinds(&self) -> Vec<String> {
        self.findings(&Thresholds::default()).iter().map(|finding| finding.kind.to_string()).collect()
    }
}

pub(crate) fn har(entries: impl IntoIterator<Item = Entry>) -> Vec<u8> {
    let entries: Vec<_> = entries.into_iter().map(|entry| entry.0).collect();
    serde_json::to_vec(&json!({"log": {"version": "1.2", "entries": entries}})).unwrap()
}

pub(crate) fn time(millis: u64) -> String {
    Timestamp::from_millis(1_800_000_000_000 + millis).to_string()
}

#[derive(Clone)]
pub(crate) struct Entry(pub(crate) Value);

/// A request that starts at `at` and is answered 5 ms later. A path is at [`AGENT`].
pub(crate) fn request(at: u64, method: &str, url: &str, body: Option<Value>) -> Entry {
    let url = if url.starts_with('/') { format!("{AGENT}{url}") } else { url.to_owned() };
    let posted = body.map(|body| json!({"mimeType": "application/json", "text": body.to_string()}));
    Entry(json!({
        "startedDateTime": time(at), "time": 5,
        "request": {"method": method, "url": url, "headers": [], "postData": posted},
        "response": {"status": 204, "headers": [], "content": {}},
    }))
}

pub(crate) fn rpc(at: u64, method: &str, params: Value) -> Entry {
    request(at, "POST", "/rpc", Some(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})))
}

pub(crate) fn message(task_id: Option<&str>) -> Value {
    json!({"message": {"messageId": "m", "taskId": task_id, "parts": [{"text": "hello"}]}})
}

pub(crate) fn send(at: u64) -> Entry {
    rpc(at, "SendMessage", message(None))
}

pub(crate) fn resume(at: u64) -> Entry {
    rpc(at, "SendMessage", message(Some("t")))
}

pub(crate) fn poll(at: u64) -> Entry {
    rpc(at, "GetTask", json!({"id": "t"}))
}

pub(crate) fn webhook(at: u64, body: Value) -> Entry {
    request(at, "POST", "https://client.example/hook", Some(body))
}

pub(crate) fn task(state: impl Into<Value>, stamped: Option<u64>) -> Value {
    json!({"id": "t", "contextId": "c", "status": {"state": state.into(), "timestamp": stamped.map(time)}})
}

pub(crate) fn task_with_id(id: &str, state: &str) -> Value {
    json!({"id": id, "contextId": format!("c-{id}"), "status": {"state": state}})
}

pub(crate) fn update(state: &str, stamped: Option<u64>) -> Value {
    json!({"statusUpdate": {"taskId": "t", "contextId": "c", "status": task(state, stamped)["status"]}})
}

impl Entry {
    pub(crate) fn set(mut self, pointer: &str, value: impl Into<Value>) -> Self {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        self.0.pointer_mut(parent).unwrap()[key] = value.into();
        self
    }

    pub(crate) fn at_url(self, url: &str) -> Self {
        self.set("/request/url", url)
    }

    pub(crate) fn lasting(self, millis: u64) -> Self {
        self.set("/time", millis)
    }

    pub(crate) fn header(mut self, name: &str, value: &str) -> Self {
        self.0["request"]["headers"].as_array_mut().unwrap().push(json!({"name": name, "value": value}));
        self
    }

    /// Sends an unsigned JWT for this service.
    pub(crate) fn by(self, service: &str) -> Self {
        self.header("Authorization", &format!("Bearer {}", jwt(&json!({"sub": service, "client_id": service}))))
    }

    pub(crate) fn reply(self, status: u16, body: Value) -> Self {
        let content = json!({"mimeType": "application/json", "text": body.to_string()});
        self.set("/response/status", status).set("/response/content", content)
    }

    pub(crate) fn result(self, result: Value) -> Self {
        self.reply(200, json!({"jsonrpc": "2.0", "id": 1, "result": result}))
    }

    pub(crate) fn error(self, code: i32, text: &str) -> Self {
        self.reply(200, json!({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": text}}))
    }

    /// Each event with the milliseconds since the request began.
    pub(crate) fn stream(self, events: &[(u64, Value)]) -> Self {
        let frames: Vec<_> =
            events.iter().map(|(_, event)| format!("data: {}\n\n", json!({"result": event}))).collect();
        let chunks: Vec<_> = events.iter().zip(&frames).map(|((at, _), frame)| json!([at, frame.len()])).collect();
        self.set("/response/status", 200)
            .set("/response/content", json!({"mimeType": "text/event-stream", "text": frames.concat()}))
            .set("/response/_chunks", chunks)
            .lasting(events.last().unwrap().0)
    }
}

pub(crate) fn jwt(claims: &Value) -> String {
    let encode = |text: String| base64_simd::URL_SAFE_NO_PAD.encode_to_string(text);
    format!("{}.{}.c2lnbmF0dXJl", encode(json!({"alg": "ES256"}).to_string()), encode(claims.to_string()))
}

/// Everything in `body` that a record may hold a digest of, the body first.
pub(crate) fn digested_parts(body: &[u8]) -> Vec<Vec<u8>> {
    let mut parts = Vec::new();
    let _ = hopseal_a2a::wire::visit_digested::<()>(body, |part| {
        parts.push(part.to_vec());
        std::ops::ControlFlow::Continue(())
    });
    parts
}
