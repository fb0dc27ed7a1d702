use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn opening_creates_nothing() {
    let dir = tempfile::tempdir().unwrap();
    for path in [dir.path(), &dir.path().join("absent")] {
        assert!(matches!(DataFolder::open(path), Err(FolderError::NotFound(_))));
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[test]
fn what_isnt_ours_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    fs::set_permissions(&dir, fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(dir.path().join("keyring"), "someone else's").unwrap();
    let before = files(dir.path());
    for path in [dir.path(), &dir.path().join("keyring")] {
        assert!(matches!(DataFolder::open_or_create(path, None), Err(FolderError::Foreign(_))));
    }
    assert_eq!((files(dir.path()), fs::metadata(&dir).unwrap().permissions().mode() & 0o777), (before, 0o755));
}

#[tokio::test]
async fn a_folder_is_private_and_remembers_its_backend() {
    for backend in backends() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("new/data");
        fill(&create(&path, backend).storage(), &mut Model::default(), 0..30).await;
        for other in Backend::ALL {
            assert_eq!(create(&path, other).backend(), backend);
        }
        assert_eq!(backend.to_string().parse::<Backend>().unwrap(), backend);
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        for file in files(&path).keys() {
            assert_eq!((mode(file), mode(file.parent().unwrap())), (0o600, 0o700), "{file:?}");
        }
    }
}

#[test]
fn the_lock_lasts_as_long_as_any_part_of_the_storage() {
    for backend in backends() {
        let dir = tempfile::tempdir().unwrap();
        let in_use = || matches!(DataFolder::open_or_create(&dir, None), Err(FolderError::InUse(_)));
        let state = create(dir.path(), backend).storage().state;
        assert!(in_use());
        drop(state);
        let keyring = Storage::from(create(dir.path(), backend)).keyring;
        assert!(in_use());
        drop(keyring);
        DataFolder::open(&dir).unwrap();
    }
}

#[test]
fn one_of_racing_creators_wins() {
    for _ in 0..20 {
        let dir = tempfile::tempdir().unwrap();
        let outcomes = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(|| DataFolder::open_or_create(&dir, None))).map(|racer| racer.join().unwrap())
        });
        assert!(outcomes.iter().all(|outcome| matches!(outcome, Ok(_) | Err(FolderError::InUse(_)))), "{outcomes:?}");
        assert_eq!(outcomes.into_iter().flatten().count(), 1);
        DataFolder::open(&dir).unwrap();
    }
}

#[test]
fn an_interrupted_creation_is_finished() {
    for backend in backends() {
        let dir = tempfile::tempdir().unwrap();
        for leftover in ["hopseal-folder.creating", "commits", "store.redb"] {
            fs::write(dir.path().join(leftover), "torn").unwrap();
        }
        assert!(matches!(DataFolder::open(&dir), Err(FolderError::NotFound(_))));
        drop(create(dir.path(), backend));
        assert_eq!(DataFolder::open(&dir).unwrap().backend(), backend);
    }
}

#[test]
fn the_marker_is_read_with_care() {
    let dir = tempfile::tempdir().unwrap();
    let backend = DataFolder::open_or_create(&dir, None).unwrap().backend();
    let open_with = |marker: &str| {
        fs::write(dir.path().join("hopseal-folder"), marker).unwrap();
        DataFolder::open(&dir)
    };
    open_with(&format!("\u{feff}backend={backend}\r\n\r\nformat = 1\r\n")).unwrap();
    assert!(matches!(open_with("format = 2\nbackend = other\n"), Err(FolderError::NewerFormat { found: 2, .. })));
    for absent in Backend::ALL.into_iter().filter(|backend| !backend.is_compiled_in()) {
        let message = open_with(&format!("format = 1\nbackend = {absent}\n")).unwrap_err().to_string();
        assert!(message.contains(&format!("feature `{absent}`")), "{message}");
        assert!(DataFolder::open_or_create(dir.path().join("new"), Some(absent)).is_err());
        assert!(!dir.path().join("new").exists());
    }
}
