use hopseal_servers::pgbouncer::PgBouncer;
use tokio::task::JoinSet;

use super::*;

/// What the pool's next client would inherit.
const SESSION: &str = "SELECT current_user, current_setting('search_path'), current_setting('enable_seqscan'),
    current_setting('lock_timeout'), (SELECT count(*) FROM pg_prepared_statements)";
const UNTOUCHED: &str = "postgres|\"$user\", public|on|0|0";

/// Writes, reads on every connection at once, and removes.
async fn exercise(store: &PostgresStore, retention_url: &str) {
    let writer = Writer::claim(store, "a").await;
    store.append(writer.append(0, b"old")).await.unwrap();
    let reads = (0..20).map(|_| {
        let store = store.clone();
        async move { promptly(store.logs()).await.len() }
    });
    assert_eq!(JoinSet::from_iter(reads).join_all().await, [1; 20]);
    store.set_retention_url(retention_url);
    store.repack(&writer.0, writer.1, vec![block(0, b"new")]).await.unwrap();
    store.reclaim().await.unwrap();
    assert_eq!(writer.blocks(&store.snapshot().await.unwrap()).await, [block(0, b"new")]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn cluster_session_mode_works_with_the_only_login_that_the_pooler_knows() {
    let server = Postgres::start().unwrap();
    let pooler = PgBouncer::start(&server, "pool_mode = session").unwrap();
    let url = pooler.url("postgres");
    let store = PostgresStore::open_or_create(&url).unwrap().with_ingest_login().unwrap();
    assert_eq!(store.url(), url);
    assert_eq!(psql(&url, "SELECT count(*) FROM pg_roles WHERE rolname ~ '^hopseal_login'").unwrap(), "0");
    exercise(&store, &url).await;
    drop(store);
    assert_eq!(psql(&url, SESSION).unwrap(), UNTOUCHED);

    let wrong_password = PostgresStore::open_or_create(&url.replace(PASSWORD, "hunter2"));
    misconfigured(wrong_password, "the pooler's users");
    misconfigured(PostgresStore::open_or_create(&format!("{url}?options=-cjit%3Doff")), "startup parameter");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn cluster_a_pooler_that_looks_logins_up_admits_the_new_one_under_its_own_name_for_the_database() {
    let server = Postgres::start().unwrap();
    let pooler = PgBouncer::start(&server, "pool_mode = session\nauth_user = postgres").unwrap();
    let url = pooler.url("alias");
    let store = PostgresStore::open_or_create(&url).unwrap().with_ingest_login().unwrap();
    assert!(store.url().starts_with("postgres://hopseal_login_") && store.url().ends_with("/alias"));
    exercise(&store, &url).await;
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn cluster_a_session_pool_of_one_isnt_taken_for_transaction_mode() {
    let server = Postgres::start().unwrap();
    let pooler = PgBouncer::start(&server, "pool_mode = session\ndefault_pool_size = 1").unwrap();
    PostgresStore::open_or_create(&format!("{}?connect_timeout=2", pooler.url("postgres"))).unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn cluster_shared_sessions_are_refused_and_nothing_is_left_in_them() {
    let server = Postgres::start().unwrap();
    let store = PostgresStore::open_or_create(&server.url()).unwrap();
    for (settings, sessions) in [
        ("pool_mode = transaction", 1),
        ("pool_mode = transaction", 3),
        ("pool_mode = transaction\nserver_round_robin = 1", 2),
        ("pool_mode = transaction\nserver_round_robin = 1", 3),
        ("pool_mode = statement", 2),
    ] {
        let pooler = PgBouncer::start(&server, &format!("{settings}\ndefault_pool_size = {sessions}")).unwrap();
        let url = pooler.url("postgres");
        // Queries that overlap meet every session of the pool.
        let each_session = || {
            let ask = || psql(&url, &format!("{SESSION} FROM pg_sleep(0.3)")).unwrap();
            std::thread::scope(|scope| {
                let queries = Vec::from_iter((0..sessions).map(|_| scope.spawn(ask)));
                Vec::from_iter(queries.into_iter().map(|query| query.join().unwrap()))
            })
        };
        each_session();
        misconfigured(PostgresStore::open_or_create(&url), "session mode");
        store.set_retention_url(&url);
        misconfigured(store.check_right().await, "session mode");
        assert_eq!(each_session(), vec![UNTOUCHED; sessions], "{settings}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn cluster_a_pooler_that_leaves_session_mode_is_refused_until_it_is_back() {
    let server = Postgres::start().unwrap();
    let mut pooler = PgBouncer::start(&server, "pool_mode = session").unwrap();
    let url = pooler.url("postgres");
    let store = PostgresStore::open_or_create(&url).unwrap();
    store.logs().await.unwrap();

    pooler.restart("pool_mode = transaction\ndefault_pool_size = 1").unwrap();
    // This call may still meet the old connection.
    store.logs().await.unwrap_err();
    misconfigured(store.logs().await, "session mode");
    assert_eq!(psql(&url, SESSION).unwrap(), UNTOUCHED);

    pooler.restart("pool_mode = session\ndefault_pool_size = 3").unwrap();
    store.logs().await.unwrap();

    // Without a restart, the change shows once a prepared statement is gone.
    pooler.set("server_reset_query_always", "1").unwrap();
    pooler.set("pool_mode", "transaction").unwrap();
    let _ = store.logs().await;
    misconfigured(store.logs().await, "session mode");
    pooler.set("pool_mode", "session").unwrap();
    store.logs().await.unwrap();
}
