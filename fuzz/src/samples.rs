//! The files that the project's tests use, and keys to sign edited copies with.

use std::path::Path;
use std::sync::LazyLock;

use hopseal_core::{Delivery, Tenant, Timestamp, Trust};
use hopseal_evidence::merkle::{Frontier, leaf_hash};
use hopseal_evidence::{
    Body, BundleCheck, BundleHeader, BundleWriter, Checkpoint, NoteSigner, Record, Report, Scope, verify_bundle,
};

pub const NOW: Timestamp = Timestamp::from_seconds(1_800_000_000);
pub const SEED: [u8; 32] = [7; 32];

pub static TRUST_FILE: LazyLock<String> = LazyLock::new(|| file("tests/scenarios/trust.json"));
pub static TRUST: LazyLock<Trust> = LazyLock::new(|| Trust::from_json(&TRUST_FILE).unwrap());
pub static SCENARIOS: LazyLock<Vec<String>> = LazyLock::new(|| files("tests/scenarios", "jsonl"));
pub static DELIVERIES: LazyLock<Vec<Delivery>> =
    LazyLock::new(|| SCENARIOS.iter().flat_map(|scenario| scenario.lines().flat_map(str::parse)).collect());
pub static CAPTURES: LazyLock<Vec<String>> = LazyLock::new(|| files("crates/a2a/tests/data/traffic", "har"));
pub static OPERATOR: LazyLock<NoteSigner> = LazyLock::new(|| NoteSigner::new("operator", &SEED).unwrap());

/// One of `all`, whatever the number.
pub fn pick<T>(all: &[T], nth: u8) -> &T {
    &all[usize::from(nth) % all.len()]
}

/// A file of the repository.
pub fn file(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).unwrap()
}

/// The files of one type in a folder of the repository, in order of name.
pub fn files(folder: &str, extension: &str) -> Vec<String> {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder).read_dir().unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    paths.sort();
    paths.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect()
}

/// The bundle that [`OPERATOR`] signs for a log of these records, each with whether it ends its trail, and the report
/// on it. `None` if a record can't be in a bundle.
pub fn bundle_of(tenant: &Tenant, records: &[(Record, bool)]) -> Option<(Report, Vec<u8>)> {
    let leaves = (0..).zip(records).map(|(index, (record, last))| Some((index, record.to_leaf().ok()?, *last)));
    let leaves: Vec<_> = leaves.collect::<Option<_>>()?;
    let tree: Frontier = leaves.iter().map(|(_, leaf, _)| leaf_hash(leaf)).collect();
    let origin = Checkpoint::origin(OPERATOR.verifier(), Some(tenant));
    let checkpoint = Checkpoint { origin, size: tree.size(), root: tree.root() }.sign(&OPERATOR);
    let header =
        BundleHeader { tenant: tenant.clone(), scope: Scope::Tenant, as_of: NOW, checkpoint, endorsements: vec![] };
    let trust = records.iter().filter_map(|(record, _)| match &record.body {
        Body::Trust { agent, .. } => agent.clone(),
        _ => None,
    });
    let mut writer = BundleWriter::new(Vec::new(), header, trust.collect()).unwrap();
    writer.records(&leaves).ok()?;
    let bundle = writer.finish(&OPERATOR).unwrap();
    Some((verify_bundle(&bundle[..], &BundleCheck::new(OPERATOR.verifier().clone())).unwrap(), bundle))
}
