//! Writes what the browser tests look at into a folder: `trust.json`, and a file of deliveries for each shape.

use std::path::PathBuf;

use hopseal_tests::{acme, shapes};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("name a folder to write into")?);
    let agents: Vec<_> = shapes::trust().agents().iter().map(|agent| agent.to_json()).collect();
    std::fs::write(folder.join("trust.json"), format!(r#"{{"agents": [{}]}}"#, agents.join(",")))?;
    let all = [
        ("incident", shapes::incident(&acme(), "order")),
        ("fork", shapes::fork()),
        ("held", shapes::held(&acme())),
        ("fan-out", shapes::fan_out(200)),
        ("chain", shapes::chain(10_000)),
        ("hostile", shapes::hostile()),
        ("tasks", shapes::tasks()),
        ("globex-incident", shapes::incident(&"globex".parse()?, "merger")),
        ("globex-held", shapes::held(&"globex".parse()?)),
    ];
    for (name, deliveries) in all {
        let lines: String = deliveries.iter().map(|delivery| format!("{delivery}\n")).collect();
        std::fs::write(folder.join(format!("{name}.jsonl")), lines)?;
    }
    Ok(())
}
