//! The memory backend and the simulated disk.

use hopseal_store::conformance::Model;
use hopseal_store::fault::{Disk, Failure};
use hopseal_store::{LogId, Storage, StoreError};

// With the power cut before each reopening, a forgotten sync loses data.
hopseal_store::conformance_tests!({
    let disk = Disk::default();
    async move || {
        disk.cut_power();
        disk.open().unwrap()
    }
});

#[tokio::test]
async fn memory_storage_matches_the_model() {
    let (storage, mut model) = (Storage::memory(), Model::default());
    for seed in 0..200 {
        model.step(&storage, seed).await.unwrap();
    }
    assert_eq!(model.compare(&storage).await.unwrap(), None);
    assert!(model.compare(&Storage::memory()).await.unwrap().is_some());
}

#[tokio::test]
async fn a_failed_write_is_whole_or_absent_and_stops_the_rest() {
    for (failure, cut_power, kept) in [
        (Failure::Lost, false, false),
        (Failure::Persisted, true, true),
        (Failure::Unsynced, false, true),
        (Failure::Unsynced, true, false),
    ] {
        for after in 0..25 {
            let disk = Disk::default();
            let (storage, mut model, mut acknowledged) = (disk.open().unwrap(), Model::default(), Model::default());
            disk.fail_write(after, failure);
            for seed in 0..100 {
                if model.step(&storage, seed).await.is_err() {
                    break;
                }
                acknowledged = model.clone();
            }
            assert_eq!((disk.writes(), disk.failure_pending()), (after + 1, false));
            assert!(matches!(storage.store.claim(&[LogId::new("next")]).await, Err(StoreError::Stopped(_))));
            if cut_power {
                disk.cut_power();
            }
            // What an opener has seen must outlast a power cut too.
            disk.open().unwrap();
            disk.cut_power();
            let expected = if kept { model } else { acknowledged };
            assert_eq!(expected.compare(&disk.open().unwrap()).await.unwrap(), None, "{failure:?} after {after}");
        }
    }
}

#[test]
fn keyring_writes_fail_on_cue() {
    for failure in Failure::ALL {
        let disk = Disk::default();
        disk.fail_write(0, failure);
        assert!(disk.open().unwrap().keyring.insert(&[("name".into(), [1; 32].into())]).is_err());
        assert_eq!(disk.open().unwrap().keyring.get("name").is_some(), failure == Failure::Persisted);
    }
}
