//! Each command as a whole process, on a store of ten hops and on one of the load.
//!
//! Those that serve or talk to a server have cases of their own.

use std::fs;

use anyhow::{Context, Result};
use hopseal::{Backend, Delivery, TrailId};
use hopseal_benches::{HOPS_A_TRAIL, Load};

use crate::cases::Bench;
use crate::reading::NO_BURSTS;
use crate::report::Unit;

const A2A_DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/a2a/tests/data");

impl Bench<'_> {
    pub(crate) fn commands(&mut self, backend: Backend) -> Result<()> {
        let diamond = Load::new(self.options.seed)?.diamond(0)?;
        let ten = String::from_iter(diamond[..10].iter().map(|delivery| format!("{delivery}\n")));
        fs::write(self.folder.join("ten.jsonl"), ten)?;
        for (size, file, hops) in
            [("ten hops", "ten.jsonl", 10), ("the load", "hops.jsonl", self.options.trails * HOPS_A_TRAIL)]
        {
            let (case, run) = (format!("commands, {size}"), self.reconcile("scratch", backend, file, hops, 0)?);
            self.row(&case, backend).add("reconcile", Unit::Milliseconds, run.seconds * 1e3);
            self.prepare_files()?;
            let commands = on_a_store(&diamond[0], file, &self.key_of("scratch")?, backend)?;
            self.time_each(
                &case,
                backend,
                commands.iter().map(|(name, line)| (*name, format!("{line} --data scratch"))),
            )?;
        }
        self.time_each("commands, no store", backend, WITHOUT_A_STORE.map(|(name, line)| (name, line.to_owned())))
    }

    fn time_each(
        &mut self,
        case: &str,
        backend: Backend,
        commands: impl IntoIterator<Item = (&'static str, String)>,
    ) -> Result<()> {
        for (name, line) in commands {
            let seconds = self.hopseal(0, &line)?.seconds;
            self.row(case, backend).add(name, Unit::Milliseconds, seconds * 1e3);
        }
        Ok(())
    }

    /// Copies in what the commands read, and removes what they refuse to overwrite.
    fn prepare_files(&self) -> Result<()> {
        for (from, to) in [
            ("traffic/js-to-py1_js_py1_js-rest-diamond.har", "capture.har"),
            ("cards/py1-plain-es256.json", "card.json"),
            ("cards/jwks.json", "jwks.json"),
        ] {
            fs::copy(format!("{A2A_DATA}/{from}"), self.folder.join(to))?;
        }
        for folder in ["backup", "migrated", "made"] {
            self.fresh(folder)?;
        }
        Ok(fs::create_dir(self.folder.join("made"))?)
    }
}

const WITHOUT_A_STORE: [(&str, &str); 6] = [
    ("demo", "demo"),
    ("keygen", "keygen --kid a-1 --out made/a.key"),
    ("sign", r#"sign --key made/a.key --agent https://a.example --tenant acme --event {"type":"note"}"#),
    ("trust list", "trust list --trust trust.json"),
    ("card verify", "card verify card.json --jwks jwks.json"),
    ("card sign", "card sign card.json --key made/a.key"),
];

/// In an order in which each finds what it needs. `root` is one of the store's, and `file` is what filled it.
fn on_a_store(root: &Delivery, file: &str, key: &str, backend: Backend) -> Result<Vec<(&'static str, String)>> {
    let (event, TrailId { tenant, root }) = (root.hop().event(), root.hop().trail());
    let (task, trace) = event.text("task_id").zip(event.text("traceparent")).context("the load has changed")?;
    Ok(vec![
        ("reconcile, all repeats", format!("reconcile {file}")),
        ("show", "show".into()),
        ("show one trail", format!("show {root}")),
        ("show --all", "show --all --json".into()),
        ("report", format!("report {root} --out made/report.html")),
        ("held list", "held list".into()),
        ("task", format!("task {task}")),
        ("find by trace", format!("find --trace {trace}")),
        ("findings", format!("findings {NO_BURSTS}")),
        ("coverage", "coverage --older-than 100years".into()),
        ("verify", "verify".into()),
        ("key", "key".into()),
        ("checkpoint", format!("checkpoint --tenant {tenant}")),
        ("prove inclusion", format!("prove inclusion --tenant {tenant} --trail {root}")),
        ("export a tenant as CSV", format!("export --tenant {tenant} --format csv --out made/tenant.csv")),
        ("export a tenant", format!("export --tenant {tenant} --out made/tenant.jsonl")),
        ("verify its bundle", format!("verify made/tenant.jsonl --key {key}")),
        ("since", "since made/tenant.jsonl".into()),
        ("merge", format!("merge made/tenant.jsonl --key {key}")),
        ("import a short capture", format!("import --tenant {tenant} capture.har")),
        ("forget", format!("forget --tenant {tenant} --digests")),
        ("token create", format!("token create --role read --tenant {tenant}")),
        ("trust apply", "trust apply --trust trust.json".into()),
        ("key rotate", "key rotate".into()),
        ("reindex", "reindex".into()),
        ("backup", "backup backup".into()),
        ("migrate", format!("migrate --backend {backend} migrated")),
        ("retention set", format!("retention set --tenant {tenant} --keep 1ms")),
        ("retention run, of a whole tenant", format!("retention run --tenant {tenant}")),
    ])
}
