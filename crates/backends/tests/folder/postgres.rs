use std::os::unix::fs::PermissionsExt;

use hopseal_backends::BackendChoice;
use hopseal_servers::postgres::{PASSWORD, Postgres, psql};

use super::*;

fn create_at(path: &Path, url: &str) -> Result<DataFolder, FolderError> {
    DataFolder::open_or_create_on(path, BackendChoice::postgres(url))
}

/// A folder with random contents, and the model of them.
async fn filled(path: &Path, url: &str) -> (DataFolder, Model) {
    let (folder, mut model) = (create_at(path, url).unwrap(), Model::default());
    folder.set_retention_url(url);
    fill(&folder.storage(), &mut model, 0..40).await;
    folder.storage().keyring.insert(&[("key/1".into(), [7; 32].into()), ("other".into(), [8; 32].into())]).unwrap();
    (folder, model)
}

#[test]
fn a_choice_shows_no_password() {
    for text in ["postgres://me:hunter2@localhost/audit", "postgre://me:hunter2@localhost", "password=hunter2"] {
        let choice: BackendChoice = text.parse().unwrap();
        assert_eq!((choice.backend(), format!("{choice:?}").contains("hunter2")), (Backend::Postgres, false));
    }
    assert_eq!("Postgres".parse::<BackendChoice>().unwrap(), Backend::Postgres.into());
    let dir = tempfile::tempdir().unwrap();
    let message = create_at(dir.path(), "password=hunter2").unwrap_err().to_string();
    assert!(message.contains("postgres://USER") && !message.contains("hunter2"), "{message}");
    assert!(files(dir.path()).is_empty());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_folders_remember_and_share_their_database() {
    let (server, dir) = (Postgres::start().unwrap(), tempfile::tempdir().unwrap());
    let [first, second, third] = ["first", "second", "third"].map(|name| dir.path().join(name));
    let (folder, model) = filled(&first, &server.url()).await;
    folder.share_with(&second, "key/").unwrap();
    assert!(matches!(folder.share_with(&second, ""), Err(FolderError::NotEmpty(_))));
    assert!(matches!(create_at(&third, &server.url()), Err(FolderError::DatabaseNotEmpty(_))));
    assert!(matches!(create(&third, Backend::default()).share_with(&second, ""), Err(FolderError::NotShareable(_))));
    drop(folder);

    for (path, secrets) in [(&first, &["key/1", "other"][..]), (&second, &["key/1"])] {
        let folder = DataFolder::open(path).unwrap();
        assert_eq!((folder.backend(), model.compare(&folder.storage()).await.unwrap()), (Backend::Postgres, None));
        assert_eq!(folder.storage().keyring.names(""), secrets);
        assert!(folder.storage().repack.check_right().await.is_err());
        for (file, bytes) in files(path) {
            assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
            assert!(!String::from_utf8_lossy(&bytes).contains(PASSWORD));
        }
    }

    let settings = first.join("store.postgres");
    fs::write(&settings, format!("\u{feff}\r\n{}", fs::read_to_string(&settings).unwrap().replace('\n', "\r\n")))
        .unwrap();
    DataFolder::open(&first).unwrap();
    psql(&server.url(), "DROP SCHEMA hopseal CASCADE").unwrap();
    assert!(DataFolder::open_or_create(&first, None).unwrap_err().to_string().contains("no Hopseal store"));
    create_at(&dir.path().join("fourth"), &server.url()).unwrap();
    assert!(DataFolder::open(&first).unwrap_err().to_string().contains("another Hopseal store"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_copies_show_one_moment_and_need_an_empty_database() {
    let (server, dir) = (Postgres::start().unwrap(), tempfile::tempdir().unwrap());
    let path = |name: &str| dir.path().join(name);
    let (source, model) = filled(&path("source"), &server.url()).await;

    // Another server writes, repacks and swaps state once the copy has begun.
    let mut meanwhile = Some(source.storage());
    let copying = source.copy_to(path("local"), Backend::default(), |_| {
        let Some(storage) = meanwhile.take() else { return };
        let write = async move {
            for head in storage.store.logs().await.unwrap() {
                let (log, first) = (head.log, head.len);
                let epoch = storage.store.claim(std::slice::from_ref(&log)).await.unwrap()[0];
                let old = storage.store.read(&log, 0..first, usize::MAX).await.unwrap();
                let emptied = old.into_iter().map(|block| Block { bytes: Vec::new(), ..block }).collect();
                storage.repack.repack(&log, epoch, emptied).await.unwrap();
                storage.store.index_clear(&log, epoch).await.unwrap();
                let blocks = vec![Block { first, count: 1, bytes: vec![1] }];
                let append = Append { log, epoch, expected_len: first, blocks, nodes: vec![], checkpoint: vec![1] };
                storage.store.append(vec![append]).await.unwrap();
            }
            assert!(storage.state.compare_and_swap(b"later", None, Some(b"")).await.unwrap());
        };
        std::thread::spawn(|| hopseal_store::conformance::block_on(write)).join().unwrap();
    });
    copying.await.unwrap();
    assert!(model.compare(&source.storage()).await.unwrap().is_some());
    let local = DataFolder::open(path("local")).unwrap();
    assert_eq!(model.compare(&local.storage()).await.unwrap(), None);

    let refusal = local.copy_to(path("back"), BackendChoice::postgres(server.url()), |_| ()).await;
    assert!(matches!(refusal, Err(FolderError::DatabaseNotEmpty(_))), "{refusal:?}");
    local.copy_to(path("back"), BackendChoice::postgres(server.new_database().unwrap()), |_| ()).await.unwrap();
    let back = DataFolder::open(path("back")).unwrap().storage();
    assert_eq!((model.compare(&back).await.unwrap(), back.keyring.names("").len()), (None, 2));

    let url = server.new_database().unwrap();
    let (torn, choice) = (path("torn"), BackendChoice::postgres(&url));
    let copying = async move { local.copy_to(torn, choice, |done| assert_eq!(done.records, 0, "as planned")).await };
    assert!(tokio::spawn(copying).await.is_err());
    assert!(matches!(DataFolder::open(path("torn")), Err(FolderError::UnfinishedCopy(_))));
    assert!(create_at(&path("fresh"), &url).unwrap_err().to_string().contains("a copy that wasn't finished"));
}
