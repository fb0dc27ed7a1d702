//! A peer's catch-up, with both instances on the same cores.

use anyhow::{Result, ensure};
use hopseal::Backend;
use hopseal_benches::{HOPS_A_TRAIL, Load};

use crate::cases::Bench;
use crate::http::Target;
use crate::report::Unit;

impl Bench<'_> {
    pub(crate) fn catch_up(&mut self, backend: Backend) -> Result<()> {
        let (hops, trust) = (self.options.trails * HOPS_A_TRAIL, Load::new(self.options.seed)?.trust()?);
        let reconcile = hops as f64 / self.reconcile("source", backend, "hops.jsonl", hops, 0)?.seconds;
        let (_server, Target { address, .. }) = self.serve("--data source", "read")?;
        let every_agent = String::from_iter(trust.agents().iter().map(|agent| format!(" --agent {}", agent.id())));
        for (name, sight) in [("replica", " --replica"), ("partner", &every_agent)] {
            let folder = format!("--data {} --backend {backend} --trust trust.json", self.fresh("scratch")?);
            // The new instance runs no server, so its card points the source at itself, which refuses.
            for command in [
                format!("peer card --data source --url http://{address} --out source.peer"),
                format!("peer card {folder} --url http://{address} --out new.peer"),
                format!("peer add new.peer --data source --name {name} --tenant *{sight}"),
                "peer add source.peer --data scratch --name source --tenant * --replica".to_owned(),
            ] {
                self.hopseal(0, &command)?;
            }
            let run = self.hopseal(0, "peer sync --data scratch")?;
            ensure!(
                run.last_line.contains(&format!("pulled {hops} ")),
                "the source has {hops} hops: {}",
                run.last_line
            );
            let rate = hops as f64 / run.seconds;
            self.row("peers", backend).add(name, Unit::HopsASecond, rate).add(
                &format!("{name} / reconcile"),
                Unit::Ratio,
                rate / reconcile,
            );
        }
        Ok(())
    }
}
