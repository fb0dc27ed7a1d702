use super::*;

/// All that a reader can ask of a data folder.
pub(crate) fn answers(shell: &Shell, data: &str) -> [String; 7] {
    [
        "key list",
        "checkpoint",
        "checkpoint --tenant acme",
        "checkpoint --tenant globex",
        "show --all",
        "show --all --json",
        "held list --json",
    ]
    .map(|command| shell.expect(0, &format!("{command} --data {data}")).stdout)
}

#[test]
fn migrating_between_any_two_backends_changes_no_answer() {
    for from in backends() {
        let shell = filled(from);
        shell.expect(0, "key rotate");
        let before = answers(&shell, "hopseal-data");
        assert!(before.iter().all(|answer| !answer.is_empty()));
        shell.write("saved", &before[2]);
        shell.write_lines("more.jsonl", troubled_lines(&tenants(), 5, 3));
        for to in backends() {
            let said = shell.expect(0, &format!("migrate --json --backend {to} {to}")).json().remove(0);
            assert_eq!((&said["backend"], &said["logs"]), (&to.name().into(), &3.into()));
            assert!(shell.path(&format!("{to}/store.{to}")).exists());
            assert_eq!(answers(&shell, to.name()), before, "{from} to {to}");
            assert_eq!(shell.expect(0, &format!("verify --json --data {to}")).json()[0]["records"], said["records"]);

            shell.expect(1, &format!("reconcile --data {to} more.jsonl"));
            shell.expect(0, &format!("verify --data {to} --checkpoint saved"));
        }
        assert_eq!(answers(&shell, "hopseal-data"), before, "the source, on {from}");
        shell.expect(0, "verify");
    }
}

#[test]
fn a_backup_keeps_its_backend_and_outlives_its_source() {
    for backend in backends() {
        let shell = filled(backend);
        let before = answers(&shell, "hopseal-data");
        assert!(shell.expect(0, "backup copy").stdout.ends_with(&format!("copy, on {backend}.\n")));
        std::fs::remove_dir_all(shell.path("hopseal-data")).unwrap();
        assert_eq!(answers(&shell, "copy"), before, "{backend}");
        shell.expect(0, "verify --data copy");
    }
}

#[test]
fn reindexing_changes_no_answer() {
    for backend in backends() {
        let shell = filled(backend);
        let before = answers(&shell, "hopseal-data");
        shell.expect(0, "reindex");
        assert_eq!(answers(&shell, "hopseal-data"), before, "{backend}");
        shell.expect(0, "verify");
    }
}

#[test]
fn a_copy_that_cant_be_made_says_why_and_touches_nothing() {
    let shell = filled(Backend::default());
    shell.expect(0, "backup taken");
    let taken = files(&shell.path("taken"));
    for (command, cause) in [
        ("migrate new", "--backend"),
        ("backup taken", "isn't empty"),
        ("backup hopseal-data", "within the data folder"),
        ("backup hopseal-data/new", "within the data folder"),
        ("backup --data nowhere new", "no Hopseal data folder"),
    ] {
        let stderr = shell.expect(2, command).stderr;
        assert!(stderr.contains(cause), "{command}: {stderr}");
    }
    let in_use = DataFolder::open(shell.path("hopseal-data")).unwrap();
    assert!(shell.expect(2, "backup new").stderr.contains("in use"));
    drop(in_use);
    assert!(["new", "nowhere", "hopseal-data/new"].iter().all(|name| !shell.path(name).exists()));
    assert!(files(&shell.path("taken")) == taken);
    shell.expect(0, "verify");
}

/// `cargo xtask features` runs this, since the usual test build has every backend.
#[cfg(not(all(feature = "redb", feature = "rocksdb", feature = "sled")))]
#[test]
fn a_missing_backend_is_named_with_its_feature() {
    let missing = Backend::ALL.into_iter().find(|backend| !backend.is_compiled_in()).unwrap();
    let shell = filled(Backend::default());
    let names_it = |command: &str| {
        let stderr = shell.expect(2, command).stderr;
        assert!(stderr.contains(&format!("cargo feature `{missing}`")), "{command}: {stderr}");
    };
    names_it(&format!("migrate --backend {missing} new"));
    names_it(&format!("reconcile --data new --backend {missing} --trust four.json in.jsonl"));
    let marker = "hopseal-data/hopseal-folder";
    shell.write(marker, shell.read(marker).replace(Backend::default().name(), missing.name()));
    ["show", "verify", "backup new"].into_iter().for_each(names_it);
    assert!(!shell.path("new").exists());
}
