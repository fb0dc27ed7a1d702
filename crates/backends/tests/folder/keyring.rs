use super::*;

fn with_secrets(dir: &Path, bytes: std::ops::Range<u8>) -> Vec<u8> {
    let secrets: Vec<_> = bytes.map(|byte| (format!("secret/{byte}"), [byte; 32].into())).collect();
    DataFolder::open_or_create(dir, None).unwrap().storage().keyring.insert(&secrets).unwrap();
    fs::read(dir.join("keyring")).unwrap()
}

#[test]
fn erasing_overwrites_the_secret() {
    let dir = tempfile::tempdir().unwrap();
    with_secrets(dir.path(), 100..103);
    assert!(DataFolder::open(&dir).unwrap().storage().keyring.erase("secret/101").unwrap());
    let stored = files(dir.path()).into_values().collect::<Vec<_>>().concat();
    assert_eq!([100, 101, 102].map(|byte| stored.windows(8).any(|run| run == [byte; 8])), [true, false, true]);
}

#[test]
fn a_torn_insert_loses_nothing_earlier() {
    let dir = tempfile::tempdir().unwrap();
    let (before, after) = (with_secrets(dir.path(), 1..3), with_secrets(dir.path(), 3..6));
    for cut in (before.len()..after.len()).step_by(13) {
        fs::write(dir.path().join("keyring"), [&before, &after[before.len()..cut], &[0; 70]].concat()).unwrap();
        with_secrets(dir.path(), 9..10);
        let keyring = DataFolder::open(&dir).unwrap().storage().keyring;
        assert_eq!([1, 2, 9].map(|byte| keyring.get(&format!("secret/{byte}")).unwrap()[31]), [1, 2, 9]);
    }
}

#[test]
fn damage_to_the_last_secret_isnt_taken_for_a_torn_insert() {
    let dir = tempfile::tempdir().unwrap();
    let whole = with_secrets(dir.path(), 1..4);
    let last = whole.len() - 36;
    for damaged in [whole[..whole.len() - 1].to_vec(), whole[..12].to_vec(), [&whole[..last], &[0; 36]].concat()] {
        fs::write(dir.path().join("keyring"), &damaged).unwrap();
        assert!(is_damage(&DataFolder::open(&dir)));
        assert_eq!(fs::read(dir.path().join("keyring")).unwrap(), damaged);
    }
}
