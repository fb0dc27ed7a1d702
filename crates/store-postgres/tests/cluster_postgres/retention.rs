use std::fs;

use super::*;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_retention_needs_its_own_role_on_the_same_store() {
    let (database, other) = (Database::new(), Database::new());
    let store = PostgresStore::open_or_create(&database.url).unwrap();
    let writer = Writer::claim(&store, "a").await;
    store.append(writer.append(0, b"old")).await.unwrap();
    let repack = || store.repack(&writer.0, writer.1, vec![block(0, b"new")]);

    misconfigured(store.check_right().await, "HOPSEAL_RETENTION_URL");
    misconfigured(repack().await, "HOPSEAL_RETENTION_URL");
    store.set_retention_url(other.open().url());
    misconfigured(repack().await, "another Hopseal store");
    let (_, url) = database.login("sweeper", "");
    store.set_retention_url(&url);
    let message = misconfigured(store.check_right().await, "lacks the role");
    database.sql(message.split_once("run: ").unwrap().1);

    store.check_right().await.unwrap();
    repack().await.unwrap();
    store.reclaim().await.unwrap();
    assert_eq!(writer.blocks(&store).await, [block(0, b"new")]);
    for sql in ["DELETE FROM hopseal.blocks", "UPDATE hopseal.logs SET len = 0", "CALL hopseal.claim('{a}', NULL)"] {
        assert!(psql(&url, sql).unwrap_err().to_string().contains("permission denied"), "{sql}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_reclaiming_takes_removed_bytes_out_of_the_files() {
    const SECRET: &[u8] = b"to-be-removed";
    let database = Database::new();
    let store = database.open();
    let files_with_it = || {
        database.sql("CHECKPOINT");
        let oid = database.sql("SELECT oid FROM pg_database WHERE datname = current_database()");
        let files = fs::read_dir(database.server.data_dir().join("base").join(oid)).unwrap();
        let contents = files.map(|file| fs::read(file.unwrap().path()).unwrap_or_default());
        contents.filter(|bytes| bytes.windows(SECRET.len()).any(|run| run == SECRET)).count()
    };
    let writer = Writer::claim(&store, "a").await;
    for (at, bytes) in [SECRET, &SECRET.repeat(2000), b"kept"].into_iter().enumerate() {
        store.append(writer.append(at as u64, bytes)).await.unwrap();
    }
    store.index_write([writer.index(SECRET), Writer::claim(&store, "b").await.index(b"kept")].concat()).await.unwrap();
    database.sql("ANALYZE hopseal.blocks, hopseal.index_entries");

    // A reader from before the removal ends while `reclaim` waits for it.
    let reader = database.session("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    store.repack(&writer.0, writer.1, vec![block(0, b""), block(1, b"")]).await.unwrap();
    store.index_clear(&writer.0, writer.1).await.unwrap();
    assert_eq!(files_with_it(), 4);
    let (reclaimed, ()) = tokio::join!(store.reclaim(), async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        reader.batch_execute("COMMIT").await.unwrap();
    });
    reclaimed.unwrap();
    assert_eq!(files_with_it(), 0);
    assert_eq!(writer.blocks(&store).await, [block(0, b""), block(1, b""), block(2, b"kept")]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_a_running_backup_neither_stops_a_removal_nor_sees_it() {
    let database = Database::new();
    let store = database.open();
    let writer = Writer::claim(&store, "a").await;
    store.append(writer.append(0, b"old")).await.unwrap();
    let backup = store.snapshot().await.unwrap();
    store.repack(&writer.0, writer.1, vec![block(0, b"")]).await.unwrap();
    promptly(store.reclaim()).await;
    assert_eq!(writer.blocks(&backup).await, [block(0, b"old")]);
    assert!(backup.append(writer.append(1, b"")).await.is_err());
    assert_eq!(writer.blocks(&store).await, [block(0, b"")]);
}
