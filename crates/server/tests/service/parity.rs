//! Every operation, three ways: in this process, over a folder's socket, and over TCP. Each way has its own copy of one
//! data folder, so their answers must be equal. Each operation is also tried with tokens that must be refused.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Cursor, Write};
use std::path::Path;
use std::sync::Arc;

use hopseal_api::cards::*;
use hopseal_api::deliveries::SubmitOptions;
use hopseal_api::evidence::*;
use hopseal_api::findings::*;
use hopseal_api::instance::*;
use hopseal_api::peers::*;
use hopseal_api::quarantine::*;
use hopseal_api::retention::*;
use hopseal_api::search::*;
use hopseal_api::tasks::*;
use hopseal_api::tokens::*;
use hopseal_api::trails::*;
use hopseal_api::trust::*;
use hopseal_api::wire::{Answer, Encoded};
use hopseal_api::{Error, ErrorKind, Grant, Limit, Role, Source};
use hopseal_backends::{Backend, DataFolder};
use hopseal_client::Client;
use hopseal_core::{Line, Submitter, Tenant};
use hopseal_engine::Instance;
use hopseal_engine::a2a::har::Capture;
use hopseal_evidence::{BundleHeader, Scope};
use hopseal_server::FolderSocket;
use hopseal_service::{Caller, Execute, Options, Service, Tokens, Visitor, destination, each_operation};
use hopseal_store::Storage;
use hopseal_tests::{Clock, START, acme, agent, diamond, queue, trusting, with_broken_signature};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::rig::{Rig, transition};

/// What a token needs. It is stated here again, so that a wrong declaration fails the test.
#[derive(Clone, Copy, PartialEq)]
enum Needs {
    AnyToken,
    Read,
    Admin,
    ReadEverywhere,
    AdminEverywhere,
    TheFolder,
}
use Needs::*;

const TOKENS: [(Role, &str); 8] = [
    (Role::Submit, "*"),
    (Role::Peer, "*"),
    (Role::Read, "acme"),
    (Role::Read, "*"),
    (Role::Admin, "acme"),
    (Role::Read, "other"),
    (Role::Admin, "other"),
    (Role::Admin, "*"),
];
/// The members whose values are drawn at random, or name one copy's folder.
const UNEQUAL: [(&str, &[&str]); 3] =
    [("CreateToken", &["id", "token"]), ("RotateKey", &["key"]), ("CopyFolder", &["from", "to"])];

struct Ways {
    local: Service,
    socket: Client,
    /// A client of the third copy's server for each of [`TOKENS`].
    tcp: Vec<Client>,
    checked: BTreeSet<&'static str>,
    _serving: (FolderSocket, Rig),
}

fn operator() -> Submitter {
    "operator".parse().unwrap()
}

fn capture(text: &str) -> Option<Capture<Box<dyn Source>>> {
    let body = json!({"message": {"messageId": "m", "parts": [{"text": text}]}});
    let entry = json!({
        "startedDateTime": "2027-01-01T00:00:01Z", "time": 5,
        "request": {
            "method": "POST", "url": "https://billing.example/message:send",
            "headers": [{"name": "authorization", "value": "Basic YWRhOnNlY3JldA=="}],
            "postData": {"text": body.to_string()},
        },
        "response": {"status": 200, "content": {"text": reported(text).to_string()}},
    });
    let file: Box<dyn Source> = Box::new(Cursor::new(json!({"log": {"entries": [entry]}}).to_string()));
    Some(Capture::open(file).unwrap())
}

fn reported(id: &str) -> Value {
    json!({"id": id, "contextId": "c-1", "status": {"state": "TASK_STATE_COMPLETED"}})
}

fn import(text: &str) -> ImportCapture {
    ImportCapture { tenant: acme(), capture: capture(text), jwks: None, agent: Vec::new(), again: false }
}

impl Ways {
    async fn new(root: &Path) -> Self {
        let clock = Clock::default();
        let original = DataFolder::open_or_create(root.join("original"), Some(Backend::Redb)).unwrap();
        let instance = Instance::open(original.storage(), clock.config(trusting(&["a", "b", "c", "d"]))).await.unwrap();
        let defect = [transition("t-9", "COMPLETED", 1), transition("t-9", "WORKING", 2)];
        let held = diamond(&acme(), "held")[1].clone();
        let hops = diamond(&acme(), "1").into_iter().chain(diamond(&"other".parse().unwrap(), "2"));
        instance.submit_all(&queue(), hops.chain(defect).chain([held])).await.unwrap();
        let service = Service::new(instance.clone(), Options::default());
        service.call(&Caller::owner(operator()), import("paid")).await.unwrap();
        let mut secrets = Vec::new();
        for (role, tenant) in TOKENS {
            let tokens: &Tokens = service.tokens().await.unwrap();
            secrets.push(tokens.create(Some(operator()), Grant::new([role], tenant.parse()), None).await.unwrap().1);
        }
        instance.close().await.unwrap();

        let mut copies = Vec::new();
        for name in ["local", "socket", "tcp"] {
            original.copy_to(root.join(name), Backend::Redb, |_| {}).await.unwrap();
            let folder = Arc::new(DataFolder::open(root.join(name)).unwrap());
            let service =
                Service::new(Instance::open(folder.storage(), clock.config(None)).await.unwrap(), Options::default());
            service.set_folder(folder);
            copies.push(service);
        }
        let rig = Rig::without_admin(copies.pop().unwrap().instance().clone(), clock, |_| {}).await;
        let socket = FolderSocket::serve(copies.pop().unwrap()).await.unwrap();
        Self {
            local: copies.pop().unwrap(),
            socket: Client::for_folder(&root.join("socket"), &operator()).unwrap().unwrap(),
            tcp: secrets.iter().map(|secret| rig.client(secret)).collect(),
            checked: BTreeSet::new(),
            _serving: (socket, rig),
        }
    }

    /// Returns the answer as text, or the error, which all three ways gave.
    async fn run<O: Execute>(&mut self, needs: Needs, make: impl Fn() -> O) -> Result<String, Error> {
        let name = O::ROUTE.name;
        self.checked.insert(name);
        for (client, (role, tenant)) in self.tcp.iter().zip(TOKENS) {
            let has_role = match needs {
                AnyToken => true,
                Read => matches!(role, Role::Read | Role::Admin),
                Admin => role == Role::Admin,
                ReadEverywhere => matches!(role, Role::Read | Role::Admin) && tenant == "*",
                AdminEverywhere => role == Role::Admin && tenant == "*",
                TheFolder => false,
            };
            if has_role && tenant != "other" {
                continue;
            }
            let answer = text(client.call(make()).await.map_err(Error::from)).await;
            let kind = answer.as_ref().err().map(Error::kind);
            if !has_role {
                assert_eq!(kind, Some(ErrorKind::Forbidden), "{name} as {role} in {tenant}: {answer:?}");
            } else if make().tenant().is_some() {
                assert_eq!(kind, Some(ErrorKind::NotFound), "{name} as {role} in {tenant}: {answer:?}");
            }
            let shown = answer.unwrap_or_else(|error| error.to_string());
            assert!(!shown.contains("acme"), "{name} as {role} in {tenant}: {shown}");
        }

        let local = masked(name, text(self.local.call(&Caller::owner(operator()), make()).await).await);
        let socket = masked(name, text(self.socket.call(make()).await.map_err(Error::from)).await);
        assert_eq!(socket, local, "{name} over the socket");
        if needs != TheFolder {
            let tcp = masked(name, text(self.tcp[TOKENS.len() - 1].call(make()).await.map_err(Error::from)).await);
            assert_eq!(tcp, local, "{name} over TCP");
        }
        local
    }

    /// As [`Ways::run`], for an operation that must succeed with an answer that has `expected` in it.
    async fn check<O: Execute>(&mut self, needs: Needs, expected: &str, make: impl Fn() -> O) -> String {
        let answer = self.run(needs, make).await.unwrap_or_else(|error| panic!("{}: {error}", O::ROUTE.name));
        assert!(answer.contains(expected), "{} lacks {expected}: {answer}", O::ROUTE.name);
        answer
    }

    async fn refuse<O: Execute>(&mut self, needs: Needs, kind: ErrorKind, make: impl Fn() -> O) {
        assert_eq!(self.run(needs, make).await.map_err(|error| error.kind()), Err(kind), "{}", O::ROUTE.name);
    }
}

async fn text(answer: Result<impl Answer, Error>) -> Result<String, Error> {
    #[derive(Clone, Default)]
    struct Written(Arc<Mutex<Vec<u8>>>);
    impl Write for Written {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.lock().write(bytes)
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let bytes = match answer?.encode()? {
        Encoded::Empty => b"done".to_vec(),
        Encoded::Whole(_, bytes) => bytes,
        Encoded::Lines(download) | Encoded::File(download) => {
            let written = Written::default();
            download.write_to(written.clone()).await?;
            written.0.lock().clone()
        }
    };
    Ok(String::from_utf8(bytes).unwrap())
}

fn masked(name: &str, answer: Result<String, Error>) -> Result<String, Error> {
    let Some((_, members)) = UNEQUAL.iter().find(|(operation, _)| *operation == name) else { return answer };
    let mut json: Value = serde_json::from_str(&answer?).unwrap();
    members.iter().for_each(|member| json[member] = json[member].is_string().into());
    Ok(json.to_string())
}

#[tokio::test(flavor = "multi_thread")]
async fn every_operation_gives_the_same_answer_each_way_and_refuses_lesser_tokens() {
    let root = tempfile::tempdir().unwrap();
    let mut ways = Ways::new(root.path()).await;
    Box::pin(reads(&mut ways)).await;
    Box::pin(exports(&mut ways)).await;
    Box::pin(changes(&mut ways)).await;
    Box::pin(changes_of_the_instance(&mut ways, root.path())).await;

    struct Names(BTreeSet<&'static str>);
    impl Visitor for Names {
        fn visit<O: Execute>(&mut self) {
            self.0.insert(O::ROUTE.name);
        }
    }
    let mut all = Names(BTreeSet::new());
    each_operation(&mut all);
    assert_eq!(ways.checked, all.0);
}

async fn reads(t: &mut Ways) {
    let root = diamond(&acme(), "1")[0].hop().hash();
    let (short, page) = (root.short(), Limit::default());
    let b = agent("b").id().clone();

    t.check(AnyToken, "operator", || WhoAmI {}).await;
    t.check(AnyToken, "window_millis", || GetInstance {}).await;
    t.check(AnyToken, "hopseal/", || GetKey {}).await;
    t.check(AnyToken, "since", || ListKeys {}).await;
    t.check(Read, "acme", || ListTenants {}).await;
    t.check(ReadEverywhere, "items", || ListMembers {}).await;
    t.check(ReadEverywhere, "https://a.example", || GetTrust {}).await;
    t.check(AdminEverywhere, "operator", || ListTokens {}).await;
    t.check(AdminEverywhere, "token.create", ListAudit::default).await;
    t.check(ReadEverywhere, "hopseal/", GetCheckpoint::default).await;
    t.check(ReadEverywhere, "leaf_hash", ProveInclusion::default).await;

    t.check(Read, &short, || ListTrails::new(acme())).await;
    t.check(Read, "billing", || ListTrails { principal: Some("ada".into()), events: true, ..ListTrails::new(acme()) })
        .await;
    t.check(Read, "t-9", || ListTrails { state: Some("completed".into()), events: true, ..ListTrails::new(acme()) })
        .await;
    t.check(Read, "main/b/d", || GetTrail { tenant: acme(), trail: root, part: None, events: true }).await;
    t.refuse(Read, ErrorKind::Invalid, || GetTrail { tenant: acme(), trail: root, part: Some(2), events: false }).await;
    t.check(Read, "delivered", || ListRecords { tenant: acme(), trail: root, after: None, limit: page }).await;
    t.check(Read, "missing_predecessor", || ListQuarantine { tenant: acme(), after: None, limit: page }).await;
    t.check(Read, r#""deliveries":1"#, || CountHeld { tenant: acme() }).await;
    t.check(Read, "released_by", || ListHeldTrails {
        tenant: acme(),
        per_trail: page,
        after: None,
        limit: page,
        scan_limit: Some(10),
    })
    .await;
    t.check(Read, r#""kind":"defect""#, || CountFindings { tenant: acme(), latest: page }).await;
    t.check(Read, "check", || FindCardCheck {
        tenant: acme(),
        agent: b.to_string(),
        at: Some(START),
        stored_until: None,
        scan_limit: None,
    })
    .await;
    t.check(Read, r#""number":1"#, || RenderTrail {
        tenant: acme(),
        trail: root,
        hop: Some("1".into()),
        at: None,
        branch: None,
        part: None,
    })
    .await;
    let search = || SearchTrails { tenant: Some(acme()), ..SearchTrails::default() };
    t.check(Read, "t-9", || SearchTrails { id: Some("t-9".into()), state: "working".parse().ok(), ..search() }).await;
    t.check(Read, "missing_predecessor", || SearchTrails { problem: Some(ProblemKind::Doubt), ..search() }).await;
    t.refuse(Read, ErrorKind::Invalid, || SearchTrails { trail: Some("abc".into()), ..search() }).await;
    t.refuse(Read, ErrorKind::Invalid, SearchTrails::default).await;
    t.check(Read, "holds", || GetRetention { tenant: acme() }).await;
    t.check(Read, "leaf_hash", || ProveInclusion { tenant: Some(acme()), index: 1 }).await;
    let saved = t.check(Read, "acme", || GetCheckpoint { tenant: Some(acme()) }).await;
    let bundle = BundleHeader {
        tenant: acme(),
        scope: Scope::Tenant,
        as_of: START,
        checkpoint: saved.clone(),
        endorsements: vec![],
    };
    t.check(Read, "", || ListChanges { bundle: bundle.clone() }).await;

    for named in [Some(acme()), None] {
        let tenant = || -> Option<Tenant> { named.clone() };
        t.check(Read, &short, || ReadTrails { tenant: tenant(), ..ReadTrails::default() }).await;
        t.check(Read, &short, || ReadTrails { tenant: tenant(), latest: Some(page), ..ReadTrails::default() }).await;
        t.check(Read, &short, || ReadTrails { tenant: tenant(), trail: Some(short.clone()), ..ReadTrails::default() })
            .await;
        t.refuse(Read, ErrorKind::NotFound, || ReadTrails {
            tenant: tenant(),
            trail: Some("0000".into()),
            ..ReadTrails::default()
        })
        .await;
        t.check(Read, "<svg", || DrawTrail { tenant: tenant(), trail: Some(short.clone()), ..DrawTrail::default() })
            .await;
        t.check(Read, &short, || SearchTrails {
            tenant: tenant(),
            trail: Some(short.clone()),
            ..SearchTrails::default()
        })
        .await;
        t.check(Read, "released_by", || FindHeld { tenant: tenant(), ..FindHeld::default() }).await;
        t.check(Read, "defect", || GetTask { tenant: tenant(), task_id: "t-9".into(), agent: None, attested_by: None })
            .await;
        t.check(Read, "differences", || CompareTask {
            tenant: tenant(),
            task_id: "paid".into(),
            agent: None,
            attested_by: None,
            reported: reported("paid").to_string(),
        })
        .await;
        t.check(Read, "t-9", || Search { tenant: tenant(), since: Some(START), ..Search::default() }).await;
        t.check(Read, "defect", || ListFindings { tenant: tenant(), ..ListFindings::default() }).await;
        t.check(Read, "opening", || MatchBody { tenant: tenant(), task_id: None, body: "paid".into() }).await;
        t.check(Read, "a-1", || GetCoverage { tenant: tenant(), older_than_millis: 0 }).await;
        t.check(Read, "leaf_hash", || ProveTrail { tenant: tenant(), trail: short.clone(), hop: None }).await;
        t.check(Read, "old", || ProveConsistency { tenant: tenant(), checkpoint: saved.clone() }).await;
        t.check(Read, r#""findings":[]"#, || Verify { tenant: tenant(), ..Verify::default() }).await;
        t.check(Read, r#""findings":[]"#, || Verify {
            tenant: tenant(),
            checkpoints: vec![saved.clone()],
            ..Verify::default()
        })
        .await;
        t.check(Read, "main/b", || FindExposure {
            tenant: tenant(),
            agent: b.clone(),
            kid: "b-1".parse().unwrap(),
            since: Some(START),
        })
        .await;
    }
}

/// From here on the instances' own logs differ, since only a token's exports are recorded.
async fn exports(t: &mut Ways) {
    let short = diamond(&acme(), "1")[0].hop().hash().short();
    t.check(Read, "manifest", || Export::new(acme())).await;
    t.check(Read, "manifest", || Export { trail: Some(short.clone()), ..Export::new(acme()) }).await;
    t.check(Read, "branch_status", || Export { format: ExportFormat::Csv, ..Export::new(acme()) }).await;
    t.check(Read, "class_uid", || Export { format: ExportFormat::Ocsf, since: Some(START), ..Export::new(acme()) })
        .await;
    t.refuse(Read, ErrorKind::Conflict, || Export { witness: vec!["nobody".into()], ..Export::new(acme()) }).await;
    for tenant in [Some(acme()), None] {
        t.check(Read, "written", || WriteReport {
            tenant: tenant.clone(),
            trail: short.clone(),
            all: false,
            part: None,
        })
        .await;
    }
}

async fn changes(t: &mut Ways) {
    let [root, from_b, ..] = diamond(&acme(), "new");
    let lines = [from_b.to_string(), root.to_string(), with_broken_signature(&root).to_string(), "nonsense".into()];
    let lines = lines.map(|line| Line::Bytes(line.into()));
    let options = SubmitOptions { explain: true, ..SubmitOptions::default() };
    let submitted = t.local.submit(&Caller::owner(operator()), lines.clone(), &options).await.unwrap();
    let local: Vec<_> = submitted.receipts().await.unwrap().collect();
    assert_eq!(local[1].redecided().len(), 1);
    for client in [&t.socket, &t.tcp[0]] {
        let mut receipts = client.submit_lines(&lines, &options).await.unwrap();
        receipts.iter_mut().for_each(|receipt| receipt.line = None);
        assert_eq!(receipts, local);
    }

    let root = root.hop().hash();
    let held = diamond(&acme(), "held")[0].hop().hash();
    t.check(Admin, "done", || Discard { tenant: acme(), trail: held, number: 0, reason: "a test".into() }).await;
    t.refuse(Read, ErrorKind::Conflict, || ListExpired { tenant: acme() }).await;
    t.check(Admin, r#""keep_seconds":0"#, || SetRetention { tenant: acme(), keep_seconds: Some(0) }).await;
    t.check(Admin, "matter", || PlaceHold { tenant: acme(), name: "matter".into(), trail: Some(root.short()) }).await;
    let forget =
        |despite_holds| Forget { tenant: acme(), principal: Some("ada".into()), digests: false, despite_holds };
    assert!(t.run(Admin, || forget(false)).await.unwrap_err().to_string().contains("legal hold"));
    t.check(Admin, r#""erased":true"#, || forget(true)).await;
    t.check(Read, r#""held":1"#, || ListExpired { tenant: acme() }).await;
    t.check(Admin, r#""holds":[]"#, || ReleaseHold { tenant: acme(), name: "matter".into() }).await;
    t.check(Admin, "manifest", || ArchiveTrails { tenant: acme(), trails: vec![root] }).await;
    let only = |records| RemoveExpired { tenant: acme(), only: Some(BTreeMap::from([(root, records)])) };
    t.check(Admin, r#""trails":[]"#, || only(1)).await;
    t.check(Admin, &root.short(), || only(3)).await;
    t.check(Admin, r#""exchanges":1"#, || import("refunded")).await;
}

async fn changes_of_the_instance(t: &mut Ways, root: &Path) {
    let (c, kid) = (agent("c").id().clone(), "c-1".parse::<hopseal_core::KeyId>().unwrap());
    let trust = trusting(&["a", "b", "c"]);
    t.check(AdminEverywhere, r#""agents":3"#, || SetTrust { trust: trust.clone(), may_be_old: false, decisions: true })
        .await;
    t.check(AdminEverywhere, "redecided", || RevokeKey {
        agent: c.clone(),
        kid: kid.clone(),
        since: START,
        decisions: true,
    })
    .await;
    t.check(AdminEverywhere, "redecided", || ReinstateKey {
        agent: c.clone(),
        kid: kid.clone(),
        reason: None,
        decisions: false,
    })
    .await;

    let url = "https://audit.example".to_owned();
    let request = || MakePeerCard { url: url.clone(), agents: Vec::new() };
    t.check(ReadEverywhere, "hopseal_peer", request).await;
    t.check(ReadEverywhere, r#""items":[]"#, || ListPeers {}).await;
    // The peer is a server that doesn't know us, and so refuses each exchange in the same words.
    let theirs = Rig::on(Storage::memory(), |_| {}).await;
    let card =
        theirs.client(&theirs.admin).call(MakePeerCard { url: theirs.url.clone(), agents: Vec::new() }).await.unwrap();
    let tenants = || [acme()].into_iter().collect();
    let add = || AddPeer {
        name: "b".into(),
        card: card.clone(),
        tenants: tenants(),
        agents: Vec::new(),
        replica: false,
        url: None,
    };
    t.check(AdminEverywhere, "newly_trusted", add).await;
    t.check(AdminEverywhere, "it doesn't know us", SyncPeers::default).await;
    for tenant in [Some(acme()), None] {
        t.check(Read, r#""failing":true,"error""#, || ListTenantPeers { tenant: tenant.clone() }).await;
    }
    let readers_view = t.tcp[2].call(ListTenantPeers::default()).await.unwrap().items;
    assert!(readers_view[0].failing && readers_view[0].error.is_none());
    t.check(AdminEverywhere, "done", || ResetPeer { name: "b".into() }).await;
    t.check(AdminEverywhere, "done", || RemovePeer { name: "b".into() }).await;

    let name = "spare".parse().ok();
    t.check(AdminEverywhere, "spare", || CreateToken {
        name: name.clone(),
        roles: vec![Role::Read],
        tenants: vec![acme()],
        expires_in: None,
    })
    .await;
    t.check(AdminEverywhere, "done", || RevokeToken { id: "spare".into() }).await;
    t.refuse(AdminEverywhere, ErrorKind::NotFound, || RevokeToken { id: "..".into() }).await;
    t.check(AdminEverywhere, "done", || Reindex {}).await;

    let new_place = || destination(&root.join(format!("copy-{}", rand::random::<u64>()))).unwrap();
    t.check(TheFolder, "redb", || CopyFolder { destination: new_place(), backend: None }).await;
    let elsewhere = Destination { ancestor: [0, 0], ..new_place() };
    t.refuse(TheFolder, ErrorKind::Conflict, || CopyFolder { destination: elsewhere.clone(), backend: None }).await;
    t.refuse(TheFolder, ErrorKind::Invalid, || EnrolFolder { destination: new_place() }).await;
    t.check(TheFolder, "key", || RotateKey { revoke: false }).await;
}
