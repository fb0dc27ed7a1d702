//! The worked cases of the format, with their expected results.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use hopseal::{Delivery, Trust};
use serde_json::{Map, Value, json};

/// One case.
pub struct Scenario {
    /// Its name.
    pub name: String,
    /// Its file of deliveries.
    pub file: PathBuf,
    /// The lines of that file.
    pub deliveries: Vec<Delivery>,
    /// The trust that it is decided under.
    pub trust: Trust,
    /// For each line, `accept` or the reason for which it ends held or rejected.
    pub fates: Vec<String>,
    /// Trail, then branch, then its `status` and `hops`.
    pub trails: Value,
}

/// The cases that this repository keeps.
pub fn scenario_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios")
}

/// The full sets and public vectors, which are kept outside it.
pub fn shared_folder() -> PathBuf {
    std::env::var_os("HOPSEAL_SHARED").expect("run this with `cargo xtask test-shared FOLDER`").into()
}

impl Scenario {
    /// Every case in `folder`.
    pub fn all_in(folder: &Path) -> Vec<Self> {
        let trust = Trust::from_json(&read_to_string(folder.join("trust.json")).unwrap()).unwrap();
        let expected: Map<_, _> = serde_json::from_str(&read_to_string(folder.join("expected.json")).unwrap()).unwrap();
        let scenario = |(name, expected): (String, Value)| {
            let file = folder.join(format!("{name}.jsonl"));
            let deliveries = read_to_string(&file).unwrap().lines().map(|line| line.parse().unwrap()).collect();
            let fates = expected["lines"]
                .as_array()
                .unwrap()
                .iter()
                .map(|line| line["fate"].as_str().unwrap().to_owned())
                .collect();
            Self { name, file, deliveries, trust: trust.clone(), fates, trails: expected["trails"].clone() }
        };
        assert!(!expected.is_empty());
        expected.into_iter().map(scenario).collect()
    }

    /// One of the cases that this repository keeps.
    pub fn named(name: &str) -> Self {
        Self::all_in(&scenario_folder()).into_iter().find(|scenario| scenario.name == name).unwrap()
    }

    /// Trails as `show --json` gives them, in the shape of [`Scenario::trails`].
    pub fn shape(shown: &[Value]) -> Value {
        let name = |value: &Value| value.as_str().unwrap().to_owned();
        let branch = |view: &Value| (name(&view["branch"]), json!({"status": view["status"], "hops": view["hops"]}));
        shown
            .iter()
            .map(|trail| {
                (name(&trail["trail"]), trail["branches"].as_array().unwrap().iter().map(branch).collect::<Value>())
            })
            .collect()
    }
}
