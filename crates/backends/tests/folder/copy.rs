use hopseal_store::IndexWrite;

use super::*;

#[tokio::test]
async fn a_copy_holds_everything_on_any_backend() {
    for from in backends() {
        let dir = tempfile::tempdir().unwrap();
        let (source, mut model) = (create(&dir.path().join("source"), from), Model::default());
        fill(&source.storage(), &mut model, 0..120).await;
        source.storage().keyring.insert(&[("name".into(), [7; 32].into())]).unwrap();
        let commits = fs::read(source.path().join("commits")).unwrap();
        for to in backends() {
            let path = dir.path().join(to.name());
            source.copy_to(&path, to, |_| ()).await.unwrap();
            let copy = DataFolder::open(&path).unwrap();
            assert_eq!((copy.backend(), model.compare(&copy.storage()).await.unwrap()), (to, None));
            assert_eq!(copy.storage().keyring.get("name").as_deref(), Some(&[7; 32]));
        }
        assert_eq!(fs::read(source.path().join("commits")).unwrap(), commits);
    }
}

#[tokio::test]
async fn a_large_copy_goes_in_steps_while_writers_wait() {
    let dir = tempfile::tempdir().unwrap();
    let (source, path) = (create(&dir.path().join("source"), Backend::default()), dir.path().join("copy"));
    let (storage, log) = (source.storage(), LogId::new("bulk"));
    append_blocks(&storage, 600).await.unwrap();
    let epoch = storage.store.claim(std::slice::from_ref(&log)).await.unwrap()[0];
    let changes = (0..20_000u32).map(|key| (key.to_be_bytes().to_vec(), Some(Vec::new()))).collect();
    storage.store.index_write(vec![IndexWrite { log: log.clone(), epoch, upto: 64, changes }]).await.unwrap();

    let (mut seen, mut clearing) = (Vec::new(), None);
    let copying = source.copy_to(&path, Backend::default(), |progress| {
        seen.push((progress.records, progress.total));
        let (store, log) = (storage.store.clone(), log.clone());
        clearing.get_or_insert_with(|| tokio::spawn(async move { store.index_clear(&log, epoch).await }));
    });
    copying.await.unwrap();
    clearing.unwrap().await.unwrap().unwrap();

    assert!(seen.len() > 3 && seen.is_sorted() && seen.ends_with(&[(38_400, 38_400)]), "{seen:?}");
    let copy = DataFolder::open(&path).unwrap().storage().store;
    assert!(copy.read(&log, 0..u64::MAX, usize::MAX).await.unwrap().into_iter().eq((0..600).map(|n| block(n, 17_400))));
    assert_eq!(copy.index_scan(&log, vec![vec![]..vec![1]], usize::MAX).await.unwrap()[0].len(), 20_000);
}

#[tokio::test]
async fn a_copy_needs_a_vacant_destination() {
    let dir = tempfile::tempdir().unwrap();
    let [source, other] = ["source", "other"].map(|name| create(&dir.path().join(name), Backend::default()));
    let refusal = async |name| source.copy_to(dir.path().join(name), Backend::default(), |_| ()).await.unwrap_err();
    assert!(matches!(refusal("other").await, FolderError::InUse(_)));
    drop(other);
    assert!(matches!(refusal("other").await, FolderError::NotEmpty(_)));
    assert!(matches!(refusal(".").await, FolderError::NotEmpty(_)));
    assert!(matches!(refusal("other/../source/inner").await, FolderError::InsideSource(_)));
    DataFolder::open(dir.path().join("other")).unwrap();
}

#[tokio::test]
async fn an_abandoned_copy_never_opens() {
    let dir = tempfile::tempdir().unwrap();
    let (source, path) = (create(&dir.path().join("source"), Backend::default()), dir.path().join("copy"));
    append_blocks(&source.storage(), 4).await.unwrap();
    let destination = path.clone();
    let copying = tokio::spawn(async move {
        source.copy_to(destination, Backend::default(), |progress| assert_eq!(progress.records, 0, "as planned")).await
    });
    assert!(copying.await.is_err());
    assert!(matches!(DataFolder::open_or_create(&path, None), Err(FolderError::UnfinishedCopy(_))));
}

#[cfg(feature = "redb")]
#[tokio::test]
async fn a_copy_that_meets_damage_leaves_nothing() {
    let (source, destination) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    append_blocks(&create(source.path(), Backend::Redb).storage(), 4).await.unwrap();
    let file = source.path().join("store.redb");
    let mut bytes = fs::read(&file).unwrap();
    let in_a_block = bytes.windows(2000).position(|run| run == [3; 2000]).unwrap() + 1000;
    bytes[in_a_block] = 4;
    fs::write(file, bytes).unwrap();
    assert!(is_damage(&DataFolder::open(&source).unwrap().copy_to(&destination, Backend::Redb, |_| ()).await));
    assert_eq!(fs::read_dir(&destination).unwrap().count(), 0);
}
