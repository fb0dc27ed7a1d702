//! Commands from another machine: with `--server` and a token, and no data folder.

use hopseal_tests::{Scenario, acme, diamond};

use crate::serving::Serving;
use crate::shell::{Run, Shell, in_repository};

struct Remote {
    /// Where the data folder is.
    home: Shell,
    /// Where the commands run.
    away: Shell,
    server: Serving,
}

impl Remote {
    fn new() -> Self {
        let home = Shell::after("lost-predecessor");
        let away = Shell::new();
        // As an editor on Windows saves it.
        away.write("admin", format!("\u{feff}{}\r\n", home.token("--role admin --tenant * --name ops")));
        away.write("reader", home.token("--role read --tenant acme"));
        away.write("stranger", home.token("--role admin --tenant other"));
        Self { server: home.serve(""), home, away }
    }

    #[track_caller]
    fn expect(&self, code: i32, token: &str, command: &str) -> Run {
        self.away.expect(code, &format!("{command} --server {} --token-file {token}", self.server.url))
    }
}

#[test]
fn a_reading_command_prints_the_same_from_a_folder_beside_a_server_and_from_afar() {
    let commands = [
        "show",
        "show --all --json",
        "held list",
        "held list --json",
        "find --json",
        "findings",
        "coverage",
        "task t-a",
        "key list",
        "checkpoint --tenant acme",
        "prove inclusion --tenant acme --index 1",
        "verify --json",
        "retention show --tenant acme",
        "trust list",
        "token list",
        "audit",
        "export --tenant acme --format csv --out -",
        "show 0000",
    ];
    let Remote { home, away, server } = Remote::new();
    let shown = |run: Run| (run.code, run.stdout, run.stderr);
    let mut answers = Vec::new();
    for command in commands {
        let beside = shown(home.run(command));
        assert_eq!(
            shown(away.run(&format!("{command} --server {} --token-file admin", server.url))),
            beside,
            "{command}"
        );
        answers.push(beside);
    }
    drop(server);
    // The export from afar has added a record since.
    for (command, beside) in
        commands.into_iter().zip(answers).filter(|(command, _)| !["verify --json", "audit"].contains(command))
    {
        assert_eq!(shown(home.run(command)), beside, "{command}");
    }
    assert!(!away.path("hopseal-data").exists());
}

#[test]
fn a_dispute_is_handled_from_afar_and_its_files_stay_with_the_caller() {
    let remote = Remote::new();
    let away = &remote.away;
    away.write_lines("late.jsonl", Scenario::named("honest-diamond").deliveries);
    assert!(remote.expect(0, "admin", "reconcile late.jsonl").stdout.contains("left quarantine"));
    let capture = in_repository("crates/a2a/tests/data/traffic/py1-to-py1-rest-tenant.har");
    assert!(remote.expect(0, "admin", &format!("import --tenant acme {}", capture.display())).stdout.contains("added"));

    let trail =
        remote.expect(0, "reader", "task t-a --json").json()[0]["timeline"][0]["trail"].as_str().unwrap().to_owned();
    remote.expect(0, "reader", &format!("report {} --out report.html", &trail[..8]));
    let exported = &remote.expect(0, "reader", "export --tenant acme --out bundle.jsonl --json").json()[0];
    let verified =
        &away.expect(0, &format!("verify bundle.jsonl --json --key {}", exported["key"].as_str().unwrap())).json()[0];
    assert_eq!(exported["records"], verified["records"]);
    assert!(remote.expect(0, "reader", "verify").stderr.contains("Only the logs of this token's tenants"));

    remote.expect(0, "admin", &format!("retention hold --tenant acme --name matter --trail {trail}"));
    assert!(remote.expect(2, "admin", "forget --tenant acme --digests").stderr.contains("legal hold"));
    remote.expect(0, "admin", "retention set --tenant acme --keep 0s");
    assert!(
        remote
            .expect(0, "admin", "retention run --tenant acme --archive old.jsonl")
            .stderr
            .contains("holds keep 1 more")
    );
    away.expect(0, &format!("verify old.jsonl --key {}", exported["key"].as_str().unwrap()));
    assert_eq!(remote.home.expect(0, "find --json").json().iter().filter(|event| event["trail"] != trail).count(), 0);

    remote.expect(0, "admin", "trust revoke --agent https://b.example --kid b-1 --since 2020-01-01");
    remote.expect(1, "reader", "trust exposed --agent https://b.example --kid b-1");
    let audit = remote.home.expect(0, "audit").stdout;
    assert!(audit.contains("ops  key.revoke") && audit.contains(r#"format="archive""#), "{audit}");
}

#[test]
fn what_a_token_may_not_do_is_refused_with_its_own_exit_code() {
    let remote = Remote::new();
    remote.away.write_lines("in.jsonl", diamond(&acme(), "1"));
    remote.away.write("wrong", "hopseal_0");
    remote.expect(4, "wrong", "show");
    remote.expect(4, "reader", "reconcile in.jsonl");
    remote.expect(4, "reader", "retention hold --tenant acme --name matter");
    remote.expect(2, "stranger", "retention hold --tenant acme --name matter");
    assert!(remote.expect(1, "stranger", "reconcile in.jsonl").stdout.contains("forbidden_tenant"));
    assert_eq!(remote.expect(0, "stranger", "show --all").stdout, "");
    for command in ["backup copy", "migrate --backend redb copy", "cluster enrol copy", "key rotate"] {
        assert!(remote.expect(2, "admin", command).stderr.contains("needs the data folder itself"), "{command}");
    }
    for option in ["--data here", "--submitter someone"] {
        remote.expect(2, "admin", &format!("show {option}"));
    }
    let in_the_clear = remote.away.expect(2, "show --server http://audit.example --token-file admin");
    assert!(in_the_clear.stderr.contains("https"), "{in_the_clear:?}");

    let Remote { away, server, .. } = remote;
    let url = server.url.clone();
    let show = || Run::of(away.command("show").env("HOPSEAL_SERVER", &url).env("HOPSEAL_TOKEN_FILE", "reader"));
    assert!(show().stdout.contains("tenant acme"));
    drop(server);
    assert_eq!(show().code, 5);
}
