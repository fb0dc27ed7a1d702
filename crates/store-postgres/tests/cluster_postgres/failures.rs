use hopseal_servers::wait_for;
use tokio::net::TcpListener;

use super::*;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_nothing_is_acknowledged_while_commits_arent_durable() {
    let server = Postgres::start().unwrap();
    let store = PostgresStore::open_or_create(&server.url()).unwrap();
    store.set_retention_url(&server.url());
    let writer = Writer::claim(&store, "a").await;
    store.append(writer.append(0, b"first")).await.unwrap();
    // The connections are open already, so only a check within each write sees the change.
    for setting in ["synchronous_commit", "fsync"] {
        server.set(setting, "off").unwrap();
        misconfigured(store.append(writer.append(1, b"")).await, setting);
        misconfigured(store.claim(&[LogId::new("b")]).await, setting);
        misconfigured(store.index_write(writer.index(b"k")).await, setting);
        misconfigured(store.index_clear(&writer.0, writer.1).await, setting);
        misconfigured(store.compare_and_swap(b"k", None, Some(b"")).await, setting);
        misconfigured(store.repack(&writer.0, writer.1, vec![block(0, b"")]).await, setting);
        misconfigured(store.check_right().await, setting);
        assert_eq!(writer.blocks(&store).await, [block(0, b"first")]);
        server.set(setting, "on").unwrap();
    }
    let lax = PostgresStore::open(&format!("{}?options=-csynchronous_commit%3Doff", server.url()), store.id()).unwrap();
    misconfigured(lax.append(writer.append(1, b"")).await, "synchronous_commit");
    store.append(writer.append(1, b"")).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_nothing_is_acknowledged_while_commits_skip_the_standbys() {
    let server = Postgres::start().unwrap();
    server.set("synchronous_commit", "local").unwrap();
    let store = PostgresStore::open_or_create(&server.url()).unwrap();
    let writer = Writer::claim(&store, "a").await;
    store.append(writer.append(0, b"first")).await.unwrap();

    server.set("synchronous_standby_names", "absent").unwrap();
    misconfigured(store.append(writer.append(1, b"")).await, "synchronous_commit is local");
    misconfigured(store.compare_and_swap(b"k", None, Some(b"")).await, "synchronous_commit is local");
    assert_eq!(writer.blocks(&store).await, [block(0, b"first")]);
    server.set("synchronous_standby_names", "").unwrap();
    store.append(writer.append(1, b"")).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_the_databases_own_timeouts_end_no_snapshot_or_wait() {
    let database = Database::new();
    let store = database.open();
    let rewriting = database.session("BEGIN; LOCK hopseal.state").await;
    // Whichever of these the server's version has.
    let timeouts = database.sql(
        "SELECT format('ALTER DATABASE %I SET %s = 1000;', current_database(), name) FROM pg_settings WHERE name IN
         ('statement_timeout', 'lock_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout')",
    );
    database.sql(&timeouts);
    let backup = store.snapshot().await.unwrap();
    let (read, ()) = tokio::join!(store.get(b"k"), async {
        tokio::time::sleep(Duration::from_secs(3)).await;
        rewriting.batch_execute("COMMIT").await.unwrap();
    });
    read.unwrap();
    backup.logs().await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_calls_go_on_after_a_crash_of_the_server() {
    let server = Postgres::start().unwrap();
    let store = PostgresStore::open_or_create(&server.url()).unwrap();
    let writer = Writer::claim(&store, "a").await;
    store.append(writer.append(0, b"first")).await.unwrap();
    assert!(store.compare_and_swap(b"k", None, Some(b"v")).await.unwrap());
    server.crash().unwrap();
    let outcome = store.append(writer.append(1, b"lost")).await;
    assert!(matches!(outcome, Err(StoreError::Unavailable { .. })), "{outcome:?}");
    server.resume().unwrap();
    store.append(writer.append(1, b"second")).await.unwrap();
    server.restart().unwrap();
    assert_eq!(writer.blocks(&store).await, [block(0, b"first"), block(1, b"second")]);
    assert_eq!(store.get(b"k").await.unwrap().unwrap(), b"v");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_the_writable_host_is_found_among_several() {
    let (primary, standby) = (Postgres::start().unwrap(), Postgres::start().unwrap());
    standby.set("default_transaction_read_only", "on").unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let ports = [silent.local_addr().unwrap().port(), standby.port(), primary.port()];
    let hosts = ports.map(|port| format!("127.0.0.1:{port}")).join(",");
    let url = format!("postgres://postgres:{PASSWORD}@{hosts}/postgres?target_session_attrs=primary&connect_timeout=2");
    let store = PostgresStore::open_or_create(&url).unwrap();
    drop(silent);
    Writer::claim(&store, "a").await;
    assert_eq!(psql(&primary.url(), "SELECT count(*) FROM hopseal.logs").unwrap(), "1");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_a_missing_block_is_damage() {
    let database = Database::new();
    let store = database.open();
    let writer = Writer::claim(&store, "a").await;
    for at in 0..4 {
        store.append(writer.append(at, b"x")).await.unwrap();
    }
    database.sql("DELETE FROM hopseal.blocks WHERE last IN (1, 3)");
    for range in [0..3, 1..2, 2..4, 3..4] {
        let outcome = store.read(&writer.0, range, usize::MAX).await;
        assert!(matches!(outcome, Err(StoreError::Damaged { .. })), "{outcome:?}");
    }
    assert_eq!(store.read(&writer.0, 2..3, usize::MAX).await.unwrap(), [block(2, b"x")]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn cluster_connections_outlive_their_callers_runtimes_but_not_the_store() {
    let database = Database::new();
    let store = database.open();
    for at in 0..3 {
        let bare = tokio::runtime::Builder::new_current_thread().build().unwrap();
        bare.block_on(async { store.append(Writer::claim(&store, "a").await.append(at, b"")).await.unwrap() });
    }
    let open =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'hopseal'";
    wait_for("one connection to be left", || database.sql(open) == "1").unwrap();
    drop(store);
    wait_for("the connections to close", || database.sql(open) == "0").unwrap();
}
