//! Pictures and reports. How they look in a browser is tested in `tests/browser`.

use hopseal::{Config, DataFolder, Delivery, Instance};
use hopseal_tests::{acme, queue, shapes};

use crate::shell::{Shell, in_repository};

/// A folder with these deliveries, and the id of the first one's trail.
fn recorded(deliveries: Vec<Delivery>) -> (Shell, String) {
    let (shell, root) = (Shell::new(), deliveries[0].hop().trail().root.to_string());
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let folder = DataFolder::open_or_create(shell.path("hopseal-data"), None).unwrap();
        let instance = Instance::open(folder, Config::trusting(shapes::trust())).await.unwrap();
        instance.submit_all(&queue(), deliveries).await.unwrap();
        instance.close().await.unwrap();
    });
    (shell, root)
}

fn with_bundle(deliveries: Vec<Delivery>) -> (Shell, String) {
    let (shell, root) = recorded(deliveries);
    shell.expect(0, "export --tenant acme --out bundle.jsonl");
    shell.save("operator.vkey", "key");
    (shell, root)
}

#[test]
fn the_picture_of_the_incident_is_current() {
    let svg = recorded(shapes::incident(&acme(), "order")).0.expect(0, "show --format svg").stdout;
    if std::env::var_os("HOPSEAL_REDRAW").is_some() {
        std::fs::write(in_repository("docs/incident.svg"), &svg).unwrap();
    }
    let kept = std::fs::read_to_string(in_repository("docs/incident.svg")).unwrap();
    assert!(kept == svg, "docs/incident.svg is out of date; run this test with HOPSEAL_REDRAW=1");
}

#[test]
fn mermaid_has_a_lane_for_each_branch_and_points_a_replay_at_its_original() {
    insta::assert_snapshot!(recorded(shapes::incident(&acme(), "order")).0.expect(0, "show --format mermaid").stdout);
}

#[test]
fn a_report_from_a_bundle_needs_no_folder_and_says_the_same() {
    let (shell, root) = with_bundle([shapes::held(&acme()), shapes::fork()].concat());
    shell.expect(0, &format!("report {root} --out folder.html"));
    std::fs::remove_dir_all(shell.path("hopseal-data")).unwrap();
    let run = shell
        .expect(0, &format!("report {} --bundle bundle.jsonl --key operator.vkey --out b.html --json", &root[..6]));

    let header: serde_json::Value = serde_json::from_str(shell.read("bundle.jsonl").lines().next().unwrap()).unwrap();
    let (told, as_of) = (&run.json()[0], &header["header"]["as_of"]);
    assert_eq!((&told["as_of"], &told["status"]), (as_of, &"provenance_unconfirmed".into()));
    let as_of = hopseal_report::moment(hopseal::Timestamp::from_millis(as_of.as_u64().unwrap()));
    assert!(shell.read("b.html").contains(&format!("as of {as_of}")));

    let substance = |name| {
        let text = shell.read(name);
        text.lines()
            .filter(|line| !["as of", "As of", "Read from"].iter().any(|words| line.contains(words)))
            .collect::<String>()
    };
    assert_eq!(substance("folder.html"), substance("b.html"));
    assert!(!shell.path("hopseal-data").exists());
}

#[test]
fn evidence_that_does_not_verify_gives_no_report() {
    let (shell, root) = with_bundle(shapes::incident(&acme(), "order"));
    let bundle = shell.read("bundle.jsonl");
    shell.write_lines("cut.jsonl", bundle.lines().filter(|line| !line.contains("replay")));
    shell.write("other.vkey", recorded(shapes::fork()).0.expect(0, "key").stdout);
    for (bundle, key) in [("cut.jsonl", "operator.vkey"), ("bundle.jsonl", "other.vkey")] {
        let run = shell.expect(1, &format!("report {root} --bundle {bundle} --key {key} --out r.html"));
        assert!(run.stderr.contains("line ") && !shell.path("r.html").exists(), "{}", run.stderr);
    }
}

#[test]
fn bad_usage_names_its_remedy() {
    let trails = (0..17).flat_map(|nonce| shapes::incident(&acme(), &nonce.to_string())).collect::<Vec<_>>();
    let mut digits: Vec<_> = trails.iter().step_by(5).map(|root| root.hop().hash().short()[..1].to_owned()).collect();
    digits.sort();
    let shared = &digits.windows(2).find(|pair| pair[0] == pair[1]).unwrap()[0];
    let (shell, root) = with_bundle(trails);
    let from_bundle = "--bundle bundle.jsonl --key operator.vkey";
    for (arguments, remedy) in [
        ("show --format svg".to_owned(), "name one"),
        (format!("show {root} --format svg --json"), "choose one"),
        (format!("report {root} --bundle bundle.jsonl --out r.html"), "--key"),
        (format!("report {shared} {from_bundle} --out r.html"), "give more of its digits"),
        (format!("report ffffffffffff {from_bundle} --out r.html"), "no trail in the bundle"),
        (format!("report {root} {from_bundle} --out bundle.jsonl"), "would replace its bundle"),
    ] {
        let stderr = shell.expect(2, &arguments).stderr;
        assert!(stderr.contains(remedy), "{arguments}: {stderr}");
    }
}

#[test]
fn a_trail_with_no_log_of_its_own_is_reported_as_not_verified() {
    let stranger = hopseal_tests::agent("stranger");
    let root = stranger.start(&"nobody".parse().unwrap(), hopseal::Event::new("request"));
    let (shell, root) = recorded(vec![root.sign(hopseal_tests::START).unwrap()]);
    let html = shell.expect(0, &format!("report {root} --out -")).stdout;
    assert!(html.contains(">not verified<") && html.contains("Claimed signer") && html.contains(">not checked<"));
}

#[test]
fn an_auditors_checks_are_not_left_to_the_server_that_holds_the_folder() {
    let shell = Shell::after("honest-diamond");
    let trail = shell.expect(0, "show --json").json()[0]["trail"].as_str().unwrap().to_owned();
    shell.save("operator.vkey", "key");
    shell.save("proof.jsonl", "prove inclusion --tenant acme --index 0");
    shell.expect(0, "export --tenant acme --out acme.jsonl");

    // A command that was handed to it would never end.
    let server = shell.serve("");
    server.signal(rustix::process::Signal::STOP);
    for check in
        ["verify acme.jsonl", "prove check proof.jsonl", &format!("report {trail} --bundle acme.jsonl --out -")]
    {
        let mut command = shell.command(&format!("{check} --key operator.vkey"));
        let mut child = command.stdout(std::process::Stdio::null()).spawn().unwrap();
        assert!(crate::serving::eventually(|| child.try_wait().unwrap()).success(), "{check}");
    }
}
