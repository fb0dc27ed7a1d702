use super::*;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_the_ingest_login_can_only_add() {
    let (database, other) = (Database::new(), Database::new());
    let store = database.open().with_ingest_login().unwrap();
    assert!(!store.url().contains(PASSWORD) && !format!("{store:?}").contains('@'));
    assert_eq!(store.with_ingest_login().unwrap().url(), store.url());
    let writer = Writer::claim(&store, "a").await;
    store.append(writer.append(0, b"evidence")).await.unwrap();

    let as_role = |role| format!("SET ROLE hopseal_{role}_{}", database.name());
    for sql in [
        "UPDATE hopseal.blocks SET bytes = ''",
        "DELETE FROM hopseal.blocks",
        "TRUNCATE hopseal.blocks",
        "INSERT INTO hopseal.blocks VALUES (1, 9, 1, '')",
        "UPDATE hopseal.nodes SET index = 0",
        "DELETE FROM hopseal.nodes",
        "TRUNCATE hopseal.nodes",
        "UPDATE hopseal.logs SET len = 0",
        "DELETE FROM hopseal.logs",
        "UPDATE hopseal.about SET version = 0",
        "ALTER TABLE hopseal.blocks DROP bytes",
        "DROP SCHEMA hopseal CASCADE",
        "CREATE TABLE hopseal.more ()",
        "DROP PROCEDURE hopseal.append",
        "CALL hopseal.repack('a', 1, '{0}', '{1}', '{x}')",
        "SELECT hopseal.apply_repack('a', 1, '{0}', '{1}', '{x}')",
        "CALL hopseal.rewrite('blocks', NULL)",
        &as_role("retention"),
        &as_role("owner"),
    ] {
        let refusal = psql(store.url(), sql).unwrap_err().to_string();
        assert!(refusal.contains("permission denied") || refusal.contains("must be owner"), "{sql}: {refusal}");
    }
    // What the client would never send is refused by the database as well.
    for (arguments, cause) in [
        ("'{1}', '{c}', '{1}', '{-1}', '{x}', '{}', '{}', '{}', '{}'", "one or more records"),
        ("'{1}', '{c}', '{2}', '{1}', '{x}', '{}', '{}', '{}', '{}'", "needs a log"),
        ("'{0}', '{c}', '{1}', '{1}', '{x}', '{}', '{}', '{}', '{}'", "another length"),
        ("'{NULL}', '{c}', '{}', '{}', '{}', '{}', '{}', '{}', '{}'", "another length"),
        ("'{1}', '{c}', '{}', '{}', '{}', '{1}', '{0}', '{0}', '{x}'", "complete a node"),
    ] {
        let refusal = psql(store.url(), &format!("CALL hopseal.append('{{a}}', '{{1}}', {arguments})")).unwrap_err();
        assert!(refusal.to_string().contains(cause), "{arguments}: {refusal}");
    }
    assert_eq!(writer.blocks(&store).await, [block(0, b"evidence")]);

    other.open();
    let elsewhere = format!("{}/{}", store.url().rsplit_once('/').unwrap().0, other.name());
    misconfigured(PostgresStore::open_or_create(&elsewhere), "lacks the role");
    let unfixed = "SELECT count(*) FROM pg_proc p JOIN pg_roles r ON r.oid = proowner
        WHERE prosecdef AND (rolsuper OR NOT 'search_path=pg_catalog, pg_temp' = ANY(coalesce(proconfig, '{}')))";
    assert_eq!(database.sql(unfixed), "0");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_an_owner_is_told_which_roles_to_ask_for() {
    let database = Database::new();
    misconfigured(PostgresStore::open_or_create(&database.login("guest", "").1), "may not create one");
    let (owner, url) = database.login("owner", "");
    database.sql(&format!("ALTER DATABASE {} OWNER TO {owner}", database.name()));
    let message = misconfigured(PostgresStore::open_or_create(&url), "CREATEROLE");
    database.sql(message.split_once("run: ").unwrap().1);

    // It can make no weaker login, so it keeps its own and takes the ingest role.
    let store = PostgresStore::open_or_create(&url).unwrap().with_ingest_login().unwrap();
    assert_eq!(store.url(), url);
    store.append(Writer::claim(&store, "a").await.append(0, b"")).await.unwrap();
    database.sql(&format!("REVOKE SELECT ON hopseal.logs FROM hopseal_ingest_{}", database.name()));
    misconfigured(store.logs().await, "permission denied");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_an_owner_with_createrole_needs_no_help() {
    let database = Database::new();
    let (owner, url) = database.login("owner", "CREATEROLE");
    database.sql(&format!("ALTER DATABASE {} OWNER TO {owner}", database.name()));
    let store = PostgresStore::open_or_create(&url).unwrap().with_ingest_login().unwrap();
    assert!(store.url().starts_with("postgres://hopseal_login_"));
    store.append(Writer::claim(&store, "a").await.append(0, b"")).await.unwrap();
    store.set_retention_url(&url);
    store.check_right().await.unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn cluster_a_login_that_isnt_admitted_is_dropped_again() {
    let database = Database::new();
    database.sql(&format!("REVOKE CONNECT ON DATABASE {} FROM PUBLIC", database.name()));
    assert_eq!(database.open().with_ingest_login().unwrap().url(), database.url);
    let members = format!("SELECT FROM pg_auth_members WHERE roleid = 'hopseal_ingest_{}'::regrole", database.name());
    assert_eq!(database.sql(&format!("SELECT EXISTS ({members})")), "f");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn cluster_the_wrong_database_is_refused_with_its_cause() {
    let database = Database::new();
    let open = PostgresStore::open_or_create;
    misconfigured(open(&database.server.url_as("postgres", "hunter2", "postgres")), "authentication failed");
    misconfigured(open(&database.url.replace(&format!(":{PASSWORD}"), "")), "password missing");
    misconfigured(open(&format!("{}_absent", database.url)), "does not exist");
    database.sql("CREATE SCHEMA hopseal");
    misconfigured(open(&database.url), "isn't a Hopseal store");
    database.sql("DROP SCHEMA hopseal");
    database.open();
    database.sql("UPDATE hopseal.about SET version = 2");
    misconfigured(open(&database.url), "upgrade Hopseal");
}
