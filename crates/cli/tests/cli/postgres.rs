//! Commands on a real PostgreSQL server.

use hopseal::Backend;
use hopseal_servers::pgbouncer::PgBouncer;
use hopseal_servers::postgres::{PASSWORD, Postgres};
use hopseal_tests::{acme, diamond, scenario_folder, troubled_lines};
use rustix::process::Signal;

use crate::shell::{Run, Shell};
use crate::storage::copies::answers;
use crate::storage::scenarios::decided_alike;
use crate::storage::{files, filled, tenants};

const DATABASE: &str = "HOPSEAL_DATABASE_URL";
const RETENTION: &str = "HOPSEAL_RETENTION_URL";

/// Runs a command with one variable set. It must exit with `code`, and neither show nor save the password.
#[track_caller]
fn expect_with(shell: &Shell, (variable, url): (&str, &str), code: i32, arguments: &str) -> Run {
    let run = Run::of(shell.command(arguments).env(variable, url).env("HOPSEAL_LOG", "trace"));
    assert_eq!(run.code, code, "hopseal {arguments}\n{}{}", run.stdout, run.stderr);
    let saved = files(&shell.path("")).into_values().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(!saved.chain([run.stdout.clone(), run.stderr.clone()]).any(|text| text.contains(PASSWORD)));
    run
}

#[test]
#[ignore = "needs PostgreSQL"]
fn cluster_the_scenarios_are_decided_as_on_the_default_backend() {
    let server = Postgres::start().unwrap();
    decided_alike(&scenario_folder(), &[Backend::default(), Backend::Postgres], || server.new_database().unwrap());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn cluster_migrating_there_and_back_changes_no_answer() {
    let (server, shell) = (Postgres::start().unwrap(), filled(Backend::default()));
    let database = (DATABASE, &*server.url());
    shell.expect(0, "key rotate");
    let before = answers(&shell, "hopseal-data");
    shell.write("saved", &before[2]);
    assert!(expect_with(&shell, (DATABASE, ""), 2, "migrate --backend postgres there").stderr.contains(DATABASE));
    expect_with(&shell, database, 0, "migrate --backend postgres there");
    assert!(expect_with(&shell, database, 2, "migrate --backend postgres again").stderr.contains("empty database"));
    let by_url =
        format!("reconcile --data fresh --backend {} --trust four.json in.jsonl", server.new_database().unwrap());
    expect_with(&shell, database, 1, &by_url);
    assert!(shell.read("fresh/store.postgres").contains("/db0\n"));
    assert_eq!(answers(&shell, "there"), before);

    shell.write_lines("more.jsonl", troubled_lines(&tenants(), 5, 3));
    shell.expect(1, "reconcile --data there more.jsonl");
    server.restart().unwrap();
    shell.expect(0, "verify --data there --checkpoint saved");
    let after = answers(&shell, "there");
    assert_ne!(after, before);
    shell.expect(0, &format!("migrate --data there --backend {} back", Backend::default()));
    expect_with(&shell, database, 0, "backup --data there copy");

    server.crash().unwrap();
    assert!(expect_with(&shell, database, 2, "show --data there").stderr.contains("is unavailable"));
    for local in ["back", "copy"] {
        assert_eq!(answers(&shell, local), after);
        shell.expect(0, &format!("verify --data {local} --checkpoint saved"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn cluster_retention_removes_nothing_without_its_role() {
    let (server, shell) = (Postgres::start().unwrap(), filled(Backend::default()));
    expect_with(&shell, (DATABASE, &server.url()), 0, "migrate --backend postgres there");
    shell.expect(0, "retention set --data there --tenant acme --keep 0s");
    let before = answers(&shell, "there");
    shell.write("saved", &before[2]);

    let run = "retention run --data there --tenant acme --json";
    assert!(expect_with(&shell, (RETENTION, ""), 2, run).stderr.contains(RETENTION));
    let settings = shell.read("there/store.postgres");
    let ingest_url = settings.lines().find_map(|line| line.strip_prefix("url = ")).unwrap();
    assert!(expect_with(&shell, (RETENTION, ingest_url), 2, run).stderr.contains("lacks the role"));
    assert_eq!(answers(&shell, "there"), before);

    let removed = expect_with(&shell, (RETENTION, &server.url()), 0, run).json().len();
    let verified = shell.expect(0, "verify --data there --checkpoint saved --json").json().remove(0);
    assert!(removed > 0 && verified["removed"].as_u64() > Some(removed as u64), "{removed} trails: {verified}");
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn cluster_a_folder_is_set_up_through_a_pooler_only_in_session_mode() {
    let server = Postgres::start().unwrap();
    let mut pooler = PgBouncer::start(&server, "pool_mode = transaction").unwrap();
    let shell = Shell::new();
    shell.write_lines("in.jsonl", diamond(&acme(), "pooled"));
    let url = pooler.url("alias");
    let set_up = "reconcile --backend postgres --trust trust.json in.jsonl";
    assert!(expect_with(&shell, (DATABASE, &url), 2, set_up).stderr.contains("session mode"));

    pooler.restart("pool_mode = session").unwrap();
    let run = Run::of(shell.command(set_up).env(DATABASE, &url));
    assert!(run.code == 0 && run.stderr.contains("the given one is kept"), "{run:?}");
    shell.expect(0, "verify");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn cluster_a_server_stops_while_its_database_is_frozen() {
    let server = Postgres::start().unwrap();
    let shell = Shell::new();
    shell.write_lines("in.jsonl", diamond(&acme(), "frozen"));
    expect_with(&shell, (DATABASE, &server.url()), 0, "reconcile --backend postgres --trust trust.json in.jsonl");
    let serving = shell.serve("");

    let frozen = server.freeze().unwrap();
    let started = std::time::Instant::now();
    assert!(serving.stop(Signal::TERM).is_some());
    assert!(started.elapsed().as_secs() < 20, "{:?}", started.elapsed());
    drop(frozen);
    shell.expect(0, "verify");
}
