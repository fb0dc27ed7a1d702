use super::*;

const BLOCK_BYTES: usize = 17_400;

fn size(dir: &Path) -> usize {
    files(dir).values().map(Vec::len).sum()
}

#[tokio::test]
async fn blocks_take_little_more_than_their_size_and_give_it_back() {
    for backend in backends() {
        let dir = tempfile::tempdir().unwrap();
        // Each opening finds a file that the one before has trimmed.
        for _ in 0..3 {
            let storage = create(dir.path(), backend).storage();
            for _ in 0..7 {
                append_blocks(&storage, 30).await.unwrap();
            }
        }
        let full = size(dir.path());
        assert!(full < 630 * BLOCK_BYTES * 115 / 100, "{backend}: {full}");

        let (storage, log) = (create(dir.path(), backend).storage(), LogId::new("bulk"));
        let epoch = storage.store.claim(std::slice::from_ref(&log)).await.unwrap()[0];
        let shrunk = (0..630).filter(|number| number % 3 != 0).map(|number| block(number, 2048)).collect();
        storage.repack.repack(&log, epoch, shrunk).await.unwrap();
        storage.repack.reclaim().await.unwrap();
        drop(storage);
        assert!(size(dir.path()) < full / 2, "{backend}: {} of {full}", size(dir.path()));
    }
}
