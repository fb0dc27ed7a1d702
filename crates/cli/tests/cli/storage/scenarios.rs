use hopseal_tests::{Scenario, scenario_folder, shared_folder};

use super::*;

fn decided_alike(folder: &Path) {
    for scenario in Scenario::all_in(folder) {
        let decide = |backend: Backend| {
            let shell = Shell::new();
            shell.write("trust.json", std::fs::read(folder.join("trust.json")).unwrap());
            shell.write_lines("in.jsonl", &scenario.deliveries);
            let run = shell.run(&format!("reconcile --json --backend {backend} --trust trust.json in.jsonl"));
            assert!(shell.path(&format!("hopseal-data/store.{backend}")).exists());
            let shown = shell.expect(0, "show --all --json").json();
            assert_eq!(Scenario::shape(&shown), scenario.trails, "{} on {backend}", scenario.name);
            shell.expect(0, "verify");
            (run.code, run.stdout)
        };
        let decisions = Vec::from_iter(backends().map(decide));
        assert!(decisions.iter().all(|other| *other == decisions[0]), "{}: {decisions:#?}", scenario.name);
    }
}

#[test]
fn every_backend_decides_the_scenarios_alike() {
    decided_alike(&scenario_folder());
}

#[test]
#[ignore = "needs HOPSEAL_SHARED"]
fn shared_scenarios_are_decided_alike_on_every_backend() {
    decided_alike(&shared_folder().join("scenarios"));
}
