use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

fn restore(dir: &Path, saved: &BTreeMap<PathBuf, Vec<u8>>) {
    files(dir).keys().for_each(|file| fs::remove_file(file).unwrap());
    for (file, bytes) in saved {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, bytes).unwrap();
    }
}

/// The ways to harm a file; `None` removes it.
fn harms(bytes: &[u8], rng: &mut SmallRng) -> Vec<(String, Option<Vec<u8>>)> {
    let mut harms = vec![("removed".into(), None), ("zeroed".into(), Some(vec![0; bytes.len()]))];
    if !bytes.is_empty() {
        harms.extend(
            [0, bytes.len() / 2, bytes.len() - 1].map(|len| (format!("cut to {len}"), Some(bytes[..len].to_vec()))),
        );
        let rounds = std::env::var("HOPSEAL_DAMAGE_ROUNDS").map_or(6, |rounds| rounds.parse().unwrap());
        harms.extend((0..rounds).map(|round| {
            let at = rng.random_range(0..bytes.len());
            // A page's header, a few bytes, or a sector or more.
            let (at, len) = [(at / 4096 * 4096, 64), (at, 4), (at, 5000)][round % 3];
            let mut scribbled = bytes.to_vec();
            scribbled.iter_mut().skip(at).take(len).for_each(|byte| *byte = rng.random());
            (format!("scribbled on from {at} for {len}"), Some(scribbled))
        }));
    }
    harms
}

#[tokio::test]
async fn harm_to_any_file_is_reported_or_harmless() {
    let mut wrong = Vec::new();
    for backend in backends() {
        let (dir, mut model) = (tempfile::tempdir().unwrap(), Model::default());
        fill(&create(dir.path(), backend).storage(), &mut model, 0..40).await;
        let storage = create(dir.path(), backend).storage();
        fill(&storage, &mut model, 40..60).await;
        let killed = files(dir.path());
        drop(storage);
        let (closed, mut rng, mut reported) = (files(dir.path()), SmallRng::seed_from_u64(1), 0);
        for (state, saved) in [("closed", closed), ("killed", killed)] {
            for (file, bytes) in &saved {
                for (harm, harmed) in harms(bytes, &mut rng) {
                    restore(dir.path(), &saved);
                    harmed.map_or_else(|| fs::remove_file(file), |bytes| fs::write(file, bytes)).unwrap();
                    let outcome =
                        async { Ok(model.compare(&DataFolder::open_or_create(&dir, None)?.storage()).await?) }.await;
                    if is_damage(&outcome) {
                        reported += 1;
                    } else if !matches!(outcome, Ok(None)) {
                        wrong.push(format!("{state}, {file:?} {harm}: {outcome:?}"));
                    }
                }
            }
        }
        assert!(reported > 40, "{backend}: {reported}");
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn a_database_put_back_to_an_earlier_state_is_refused() {
    for backend in backends() {
        let dir = tempfile::tempdir().unwrap();
        append_blocks(&create(dir.path(), backend).storage(), 1).await.unwrap();
        let mut earlier = files(dir.path());
        append_blocks(&create(dir.path(), backend).storage(), 1).await.unwrap();
        earlier.insert(dir.path().join("commits"), fs::read(dir.path().join("commits")).unwrap());
        restore(dir.path(), &earlier);
        // Twice, since a refusal must not erase its own cause.
        assert!(is_damage(&DataFolder::open(&dir)) && is_damage(&DataFolder::open(&dir)), "{backend}");
    }
}

/// sled writes a snapshot each time it opens. A full disk or a kill leaves an empty or partial one.
#[cfg(feature = "sled")]
#[tokio::test]
async fn a_snapshot_that_sled_could_not_finish_is_not_damage() {
    let dir = tempfile::tempdir().unwrap();
    let mut model = Model::default();
    for (round, len) in [(0, 0), (1, 12), (2, 4096)] {
        fill(&create(dir.path(), Backend::Sled).storage(), &mut model, round * 20..round * 20 + 20).await;
        let generation = fs::read_dir(dir.path().join("store.sled")).unwrap().next().unwrap().unwrap().path();
        let torn = generation.join("snap.00000000FFFFFFFF.generating");
        fs::write(&torn, vec![0; len]).unwrap();
        assert_eq!(model.compare(&DataFolder::open(&dir).unwrap().storage()).await.unwrap(), None);
        assert!(!torn.exists());
    }
}
