use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinSet, spawn_blocking};

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn cluster_first_users_that_start_together_make_one_store() {
    let database = Database::new();
    let stores = thread::scope(|scope| [(); 6].map(|()| scope.spawn(|| database.open())).map(|it| it.join().unwrap()));
    assert!(stores.iter().all(|store| store.id() == stores[0].id()));
}

/// Passes connections on to `port`. Once `frozen`, a client's closing Sync message no longer gets through.
async fn relay(listener: TcpListener, port: u16, frozen: Arc<AtomicBool>) {
    loop {
        let (mut from_client, mut to_client) = listener.accept().await.unwrap().0.into_split();
        let (mut from_server, mut to_server) = TcpStream::connect(("127.0.0.1", port)).await.unwrap().into_split();
        tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });
        let frozen = frozen.clone();
        tokio::spawn(async move {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(len @ 1..) = from_client.read(&mut buffer).await {
                let short = buffer[..len].strip_suffix(b"S\0\0\0\x04").filter(|_| frozen.load(SeqCst));
                to_server.write_all(short.unwrap_or(&buffer[..len])).await.unwrap();
            }
        });
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_a_writer_frozen_in_its_last_bytes_blocks_no_claim() {
    let database = Database::new();
    let (listener, frozen) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<AtomicBool>::default());
    let url =
        database.url.replace(&database.server.port().to_string(), &listener.local_addr().unwrap().port().to_string());
    tokio::spawn(relay(listener, database.server.port(), frozen.clone()));
    let (store, stalling) = (database.open(), spawn_blocking(move || PostgresStore::open_or_create(&url)));
    let stalling = stalling.await.unwrap().unwrap();
    let old = Writer::claim(&stalling, "a").await;
    stalling.append(old.append(0, b"")).await.unwrap();

    frozen.store(true, SeqCst);
    let append = old.append(1, b"");
    let stalled = tokio::spawn(async move { stalling.append(append).await });
    promptly(async {
        while store.head(&old.0).await?.unwrap().len < 2 {}
        store.claim(std::slice::from_ref(&old.0)).await
    })
    .await;
    assert!(!stalled.is_finished());
    assert!(matches!(store.append(old.append(2, b"")).await, Err(StoreError::Fenced(_))));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_state_and_others_claims_go_on_while_appends_and_reads_wait() {
    let database = Database::new();
    let (store, other) = (database.open(), database.open());
    let writer = Writer::claim(&store, "a").await;
    let rewriting = database.session("BEGIN; LOCK hopseal.blocks").await;
    let mut waiting = JoinSet::new();
    for _ in 0..10 {
        let (store, writer) = (store.clone(), writer.clone());
        waiting.spawn(async move { tokio::join!(store.append(writer.append(0, b"")), writer.blocks(&store)).0 });
    }
    let blocked = "SELECT FROM pg_locks WHERE relation = 'hopseal.blocks'::regclass AND NOT granted
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    while rewriting.execute(blocked, &[]).await.unwrap() < 9 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(promptly(store.compare_and_swap(b"heartbeat", None, Some(b"1"))).await);
    assert_eq!(promptly(store.scan(b"heart")).await.len(), 1);
    promptly(other.claim(std::slice::from_ref(&writer.0))).await;
    rewriting.batch_execute("COMMIT").await.unwrap();
    assert!(waiting.join_all().await.iter().all(|outcome| matches!(outcome, Err(StoreError::Fenced(_)))));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_a_thousand_logs_commit_at_once_in_any_order() {
    let database = Database::new();
    let racers = [false, true].map(|backwards| {
        let store = database.open();
        let mut logs: Vec<_> = (0..1000).map(|number| LogId::new(&format!("{number:04}"))).collect();
        if backwards {
            logs.reverse();
        }
        async move {
            let mut commits = 0;
            // A deadlock would end one of these calls with another error.
            while commits < 2 {
                let (epochs, len) = (store.claim(&logs).await.unwrap(), store.logs().await.unwrap()[0].len);
                let append =
                    |(log, epoch): (&LogId, _)| Writer(log.clone(), epoch).append(len, log.as_str().as_bytes());
                match store.append(logs.iter().zip(epochs).flat_map(append).collect()).await {
                    Ok(()) => commits += 1,
                    Err(StoreError::Fenced(_)) => {
                        tokio::time::sleep(Duration::from_millis(rand::random_range(0..500))).await
                    }
                    Err(error) => panic!("{error}"),
                }
            }
        }
    });
    JoinSet::from_iter(racers).join_all().await;
    let store = database.open();
    assert_eq!(Vec::from_iter(store.logs().await.unwrap().iter().map(|head| head.len)), [4; 1000]);
    assert_eq!(store.read(&LogId::new("0123"), 3..4, 0).await.unwrap(), [block(3, b"0123")]);
}
