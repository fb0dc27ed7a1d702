use std::time::Instant;

use hopseal_servers::pgbouncer::PgBouncer;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};

use super::*;

/// The documented 15 s, and some for a busy machine. Two rounds of connecting would take 20 s.
const LIMIT: Duration = Duration::from_secs(19);

/// A store with a record, a snapshot, and open connections of each kind.
struct Caller {
    store: PostgresStore,
    snapshot: PostgresStore,
    writer: Writer,
}

impl Caller {
    async fn new(url: String) -> Self {
        let store = spawn_blocking(move || PostgresStore::open_or_create(&url)).await.unwrap().unwrap();
        store.set_retention_url(store.url());
        let writer = Writer::claim(&store, "a").await;
        store.append(writer.append(0, b"first")).await.unwrap();
        store.logs().await.unwrap();
        store.get(b"k").await.unwrap();
        Self { snapshot: store.snapshot().await.unwrap(), store, writer }
    }

    /// Makes every kind of call, and many more than there are connections.
    async fn expect_unavailable(&self) {
        let mut calls = JoinSet::new();
        for kind in (0..6).cycle().take(90) {
            let store = self.store.clone();
            let snapshot = self.snapshot.clone();
            let writer = self.writer.clone();
            calls.spawn(async move {
                match kind {
                    // First, so that the call with the longest limit gets the open connection.
                    0 => store.index_clear(&writer.0, writer.1).await,
                    1 => store.append(writer.append(1, b"in doubt")).await,
                    2 => store.logs().await.map(drop),
                    3 => store.compare_and_swap(b"k", None, None).await.map(drop),
                    4 => snapshot.logs().await.map(drop),
                    _ => store.get(b"k").await.map(drop),
                }
            });
        }
        let store = self.store.clone();
        calls.spawn(async move { store.reclaim().await });
        let store = self.store.clone();
        calls.spawn(async move { store.snapshot().await.map(drop) });
        let store = self.store.clone();
        calls.spawn_blocking(move || PostgresStore::open(store.url(), store.id()).map(drop));
        for outcome in tokio::time::timeout(LIMIT, calls.join_all()).await.expect("a call still waits") {
            assert!(matches!(outcome, Err(StoreError::Unavailable { .. })), "{outcome:?}");
        }
    }

    async fn expect_working(&self) {
        // The claim fences any append that the server still finds in its buffers.
        let writer = Writer::claim(&self.store, "a").await;
        let len = writer.blocks(&self.store).await.len();
        promptly(self.store.append(writer.append(len as u64, b"thawed"))).await;
        promptly(self.store.get(b"k")).await;
        assert_eq!(writer.blocks(&self.snapshot).await, [block(0, b"first")]);
    }
}

/// Passes connections on to `port`. While `is_open` is false it keeps them, and passes no byte.
async fn relay(listener: TcpListener, port: u16, is_open: watch::Receiver<bool>) {
    loop {
        let mut client = listener.accept().await.unwrap().0;
        let mut is_open = is_open.clone();
        tokio::spawn(async move {
            let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            let mut copy = std::pin::pin!(tokio::io::copy_bidirectional(&mut client, &mut server));
            while is_open.wait_for(|is_open| *is_open).await.is_ok() {
                tokio::select! {
                    biased;
                    _ = is_open.changed() => {}
                    _ = &mut copy => return,
                }
            }
        });
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn cluster_calls_to_a_frozen_server_end_in_time_and_work_after_the_thaw() {
    let server = Postgres::start().unwrap();
    let pooler = PgBouncer::start(&server, "pool_mode = session").unwrap();
    let direct = Caller::new(server.new_database().unwrap()).await;
    let pooled = Caller::new(pooler.url("postgres")).await;
    let leaving = Caller::new(server.new_database().unwrap()).await;

    let frozen = server.freeze().unwrap();
    let started = Instant::now();
    tokio::time::timeout(Duration::from_millis(100), leaving.store.logs()).await.unwrap_err();
    drop(leaving);
    assert!(started.elapsed() < Duration::from_secs(4), "dropping a store waited for its call");
    tokio::join!(direct.expect_unavailable(), pooled.expect_unavailable());
    drop(frozen);
    tokio::join!(direct.expect_working(), pooled.expect_working());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_a_silent_network_ends_calls_and_a_slow_statement_doesnt() {
    let database = Database::new();
    let busy = Database::new();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let is_open = watch::Sender::new(true);
    tokio::spawn(relay(listener, database.server.port(), is_open.subscribe()));
    let cut_off = Caller::new(format!("postgres://postgres:{PASSWORD}@{address}/{}", database.name())).await;

    // Its login has no connection to spare, so the server answers pings only with a refusal.
    let id = busy.open().id().to_owned();
    let (_, url) = busy.login("single", &format!("CONNECTION LIMIT 1 IN ROLE hopseal_ingest_{}", busy.name()));
    let limited = PostgresStore::open(&url, &id).unwrap();
    let sessions = format!("SELECT count(*) FROM pg_stat_activity WHERE usename = 'single_{}'", busy.name());
    hopseal_servers::wait_for("the opening connections to close", || busy.sql(&sessions) == "0").unwrap();
    let unlimited = busy.open();
    let rewriting = busy.session("BEGIN; LOCK hopseal.logs").await;

    is_open.send_replace(false);
    let (limited_read, unlimited_read, ()) = tokio::join!(limited.logs(), unlimited.logs(), async {
        cut_off.expect_unavailable().await;
        tokio::time::sleep(Duration::from_secs(2)).await;
        rewriting.batch_execute("COMMIT").await.unwrap();
    });
    limited_read.unwrap();
    unlimited_read.unwrap();
    is_open.send_replace(true);
    cut_off.expect_working().await;
}
