use hopseal_tests::{Scenario, scenario_folder, shared_folder};

use super::*;
use crate::shell::Run;

/// `url` names an empty database, for a backend that needs one.
pub(crate) fn decided_alike(folder: &Path, backends: &[Backend], url: impl Fn() -> String) {
    for scenario in Scenario::all_in(folder) {
        let decide = |&backend: &Backend| {
            let shell = Shell::new();
            shell.write("trust.json", std::fs::read(folder.join("trust.json")).unwrap());
            shell.write_lines("in.jsonl", &scenario.deliveries);
            let mut command =
                shell.command(&format!("reconcile --json --backend {backend} --trust trust.json in.jsonl"));
            let run = Run::of(command.envs((backend == Backend::Postgres).then(|| ("HOPSEAL_DATABASE_URL", url()))));
            assert!(shell.path(&format!("hopseal-data/store.{backend}")).exists());
            let shown = shell.expect(0, "show --all --json").json();
            assert_eq!(Scenario::shape(&shown), scenario.trails, "{} on {backend}", scenario.name);
            shell.expect(0, "verify");
            (run.code, run.stdout)
        };
        let decisions = Vec::from_iter(backends.iter().map(decide));
        assert!(decisions.iter().all(|other| *other == decisions[0]), "{}: {decisions:#?}", scenario.name);
    }
}

#[test]
fn every_backend_decides_the_scenarios_alike() {
    decided_alike(&scenario_folder(), &Vec::from_iter(backends()), String::new);
}

#[test]
#[ignore = "needs HOPSEAL_SHARED"]
fn shared_scenarios_are_decided_alike_on_every_backend() {
    decided_alike(&shared_folder().join("scenarios"), &Vec::from_iter(backends()), String::new);
}
