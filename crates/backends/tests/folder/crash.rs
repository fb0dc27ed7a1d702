//! Each test runs itself again as a child process, which writes until it is killed or its files can't grow.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use super::*;

const FOLDER: &str = "HOPSEAL_TEST_CHILD_FOLDER";
const BACKEND: &str = "HOPSEAL_TEST_CHILD_BACKEND";

fn spawn(test: &str, setup: &str, path: &Path, backend: Backend) -> Child {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"{setup} exec "$@""#), "sh"]).arg(env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]).env(FOLDER, path).env(BACKEND, backend.name());
    command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

fn as_child() -> Option<Storage> {
    Some(create(Path::new(&env::var_os(FOLDER)?), env::var(BACKEND).ok()?.parse().ok()?).storage())
}

fn lines(child: &mut Child) -> impl Iterator<Item = String> + use<> {
    BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap)
}

#[tokio::test]
async fn a_kill_loses_nothing_acknowledged() {
    if let Some(storage) = as_child() {
        let mut model = Model::default();
        for seed in 0..2000 {
            model.step(&storage, seed).await.unwrap();
            eprintln!("done");
        }
        return;
    }
    let rounds = env::var("HOPSEAL_KILL_ROUNDS").map_or(10, |rounds| rounds.parse().unwrap());
    for (backend, round) in backends().flat_map(|backend| (0..rounds).map(move |round| (backend, round))) {
        let dir = tempfile::tempdir().unwrap();
        let mut child = spawn("crash::a_kill_loses_nothing_acknowledged", "", dir.path(), backend);
        let mut lines = lines(&mut child);
        // Every other round aims at the folder's creation.
        let mut done = lines.by_ref().take(round % 2 * (round * 7 % 90)).count();
        thread::sleep(Duration::from_micros(round as u64 * 3571 % 30_000));
        child.kill().and_then(|()| child.wait()).unwrap();
        done += lines.count();

        let (storage, memory, mut model) = (create(dir.path(), backend).storage(), Storage::memory(), Model::default());
        fill(&memory, &mut model, 0..done as u64).await;
        if model.compare(&storage).await.unwrap().is_some() {
            model.step(&memory, done as u64).await.unwrap();
            assert_eq!(model.compare(&storage).await.unwrap(), None, "{backend} after {done} steps");
        }
    }
}

#[tokio::test]
async fn a_file_that_cant_grow_fails_the_write_and_loses_nothing() {
    if let Some(storage) = as_child() {
        for _ in 0..1000 {
            match append_blocks(&storage, 8).await {
                Ok(()) => eprintln!("done"),
                Err(error) => return assert!(matches!(error, StoreError::Disk { .. }), "{error}"),
            }
        }
        panic!("the limit was never met");
    }
    for backend in backends() {
        let dir = tempfile::tempdir().unwrap();
        let test = "crash::a_file_that_cant_grow_fails_the_write_and_loses_nothing";
        let mut child = spawn(test, "trap '' XFSZ; ulimit -f 6000;", dir.path(), backend);
        let said: Vec<_> = lines(&mut child).collect();
        assert!(child.wait().unwrap().success() && !said.is_empty(), "{backend}: {said:?}");
        assert!(said.iter().all(|line| line == "done"), "{backend}: {said:?}");

        let storage = DataFolder::open(&dir).unwrap().storage();
        append_blocks(&storage, 1).await.unwrap();
        let blocks = storage.store.read(&LogId::new("bulk"), 0..u64::MAX, usize::MAX).await.unwrap();
        assert!(
            blocks.len() > said.len() * 8 && blocks.into_iter().zip(0..).all(|(found, n)| found == block(n, 17_400))
        );
    }
}
