//! Commands show a very large trail part by part, and say so.

use hopseal_tests::large::deep_and_wide;

use crate::shell::Shell;

#[test]
fn a_very_large_trail_is_shown_reported_and_exported_in_parts() {
    let shell = Shell::new();
    let hops = deep_and_wide("1", 30);
    let root = hops[0].hop().hash();
    shell.write_lines("in.jsonl", &hops);
    shell.expect(0, "reconcile --trust trust.json in.jsonl");

    let shown = shell.expect(0, &format!("show {root} --part 2"));
    assert!(shown.stdout.contains("(part 2 of 2)") && shown.stderr.contains("--part"));
    let parts = shell.expect(0, &format!("show {root} --json")).json();
    assert_eq!(Vec::from_iter(parts.iter().map(|part| part["part"]["number"].clone())), [1, 2]);
    assert!(shell.expect(0, &format!("show {root} --part 2 --format mermaid")).stdout.contains("Part 2 of 2"));
    assert!(shell.expect(2, &format!("show {root} --part 3")).stderr.contains("from 1 to 2"));

    shell.expect(0, &format!("report {root} --part 2 --out r.html"));
    let report = shell.read("r.html");
    assert!(report.contains("This is part 2 of 2") && !report.contains("No delivery is held"));

    assert_eq!(shell.expect(0, "find --type fan --json").json().len(), 30);
    shell.expect(0, "export --tenant acme --format csv --out all.csv");
    assert_eq!(shell.read("all.csv").lines().count(), 1 + hops.len());
}

#[test]
fn a_report_points_to_the_rejections_in_other_parts() {
    let shell = Shell::new();
    let mut hops = deep_and_wide("1", 30);
    let root = hops[0].hop().hash();
    hops.push(hopseal_tests::on("main/elsewhere", hops[1].hop()));
    shell.write_lines("in.jsonl", &hops);
    shell.expect(1, "reconcile --trust trust.json in.jsonl");

    shell.expect(0, &format!("report {root} --part 1 --out 1.html"));
    let pointer = "Other parts have 1 rejected delivery.</strong> <code>hopseal report --part</code> shows them.";
    assert!(shell.read("1.html").contains(pointer));
    shell.expect(0, &format!("report {root} --part 2 --out 2.html"));
    assert!(!shell.read("2.html").contains("Other parts have"));
}
