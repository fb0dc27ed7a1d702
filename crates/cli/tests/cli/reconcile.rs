use std::collections::BTreeMap;
use std::path::Path;

use hopseal_tests::{Scenario, scenario_folder, shared_folder};

use crate::shell::Shell;

fn scenarios_end_as_expected(folder: &Path) {
    for scenario in Scenario::all_in(folder) {
        let shell = Shell::new();
        shell.write("trust.json", std::fs::read(folder.join("trust.json")).unwrap());
        shell.write("in.jsonl", std::fs::read(&scenario.file).unwrap());
        let run = shell.run("reconcile --json --trust trust.json in.jsonl");

        let decisions = run.json();
        let last: BTreeMap<_, _> =
            decisions.iter().map(|decision| (decision["line"].as_u64().unwrap(), decision)).collect();
        let fates = last
            .values()
            .map(|last| if last["verdict"] == "accept" { "accept" } else { last["reason"].as_str().unwrap() });
        assert_eq!(fates.collect::<Vec<_>>(), scenario.fates, "{}", scenario.name);

        let shown = shell.expect(0, "show --all --json");
        assert_eq!(Scenario::shape(&shown.json()), scenario.trails, "{}", scenario.name);

        let any = |verdict: &str| last.values().any(|last| last["verdict"] == verdict);
        let code =
            if any("reject") || shown.stdout.contains("\"forked\"") { 1 } else { 3 * i32::from(any("quarantine")) };
        assert_eq!(run.code, code, "{}", scenario.name);
        assert_eq!(shell.expect(0, "verify --json").json()[0]["ok"], true);
    }
}

#[test]
fn every_scenario_ends_as_expected() {
    scenarios_end_as_expected(&scenario_folder());
}

#[test]
#[ignore = "needs HOPSEAL_SHARED"]
fn shared_scenarios_end_as_expected() {
    scenarios_end_as_expected(&shared_folder().join("scenarios"));
}
