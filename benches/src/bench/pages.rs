//! How long each page takes on the large store, with some trouble in it.

use anyhow::{Context, Result};
use hopseal::{Backend, Delivery, TrailId};
use hopseal_benches::{HOPS_A_TRAIL, Load};

use crate::cases::Bench;
use crate::http::Target;
use crate::job::Job;
use crate::report::Unit;

/// One trail in this many gets a replay, and as many new ones lose a hop.
const TROUBLED: usize = 200;
const CHAIN: u64 = 10_000;
const VISITS: usize = 15;
const PAGES: [&str; 13] = [
    "overview",
    "search by task",
    "search by trace",
    "search by agent",
    "search by agent and absent state",
    "search by trail id",
    "search for replays",
    "trail",
    "trail of 10,000 hops",
    "task",
    "quarantine",
    "bundle",
    "findings, over the API",
];

impl Bench<'_> {
    pub(crate) fn pages(&mut self, backend: Backend) -> Result<()> {
        eprintln!("pages: {backend}");
        let (seed, trails) = (self.options.seed, self.options.trails * 10);
        self.reconcile("scratch", backend, "large.jsonl", trails * HOPS_A_TRAIL, 0)?;
        let [] = Job::Trouble { seed, trails }.run(self.folder)?;
        self.hopseal(1, "reconcile --data scratch trouble.jsonl")?;
        let (_server, target) = self.serve("--data scratch", "read")?;
        let waits: [f64; 2 * PAGES.len()] = Job::Pages { target, seed, trails }.run(self.folder)?;
        for (page, waits) in PAGES.iter().zip(waits.chunks(2)) {
            self.row("pages", backend).add(page, Unit::Milliseconds, waits[0]).add(
                &format!("{page}, slowest"),
                Unit::Milliseconds,
                waits[1],
            );
        }
        Ok(())
    }
}

pub(crate) fn write_trouble(load: &Load, trails: u64) -> Result<()> {
    let mut all = load.chain(CHAIN)?;
    for number in (0..trails).step_by(TROUBLED) {
        all.push(Delivery::new("main/c".parse()?, load.diamond(number)?[2].hop().clone())?);
        let mut incomplete = load.diamond(trails + number)?;
        incomplete.remove(8);
        all.extend(incomplete);
    }
    Ok(std::fs::write("trouble.jsonl", String::from_iter(all.iter().map(|delivery| format!("{delivery}\n"))))?)
}

/// Gives each page's median and slowest wait in milliseconds. Each visit is about another trail. The first overview
/// starts the review for findings, which then runs beside the visits.
pub(crate) async fn visit(target: Target, load: &Load, trails: u64) -> Result<Vec<f64>> {
    let address = |TrailId { tenant, root }| format!("/ui/tenants/{tenant}/trails/{root}");
    let chain = address(load.chain(1)?[0].hop().trail());
    let (mut connection, mut waits) = (target.connect().await?, PAGES.map(|_| Vec::new()));
    for visit in 0..VISITS as u64 {
        let diamond = load.diamond(trails * visit / VISITS as u64 + 1)?;
        let (hop, event) = (diamond[2].hop(), diamond[2].hop().event());
        let (task, trace) = event.text("task_id").zip(event.text("traceparent")).context("the load has changed")?;
        let (trail, short, agent) = (address(hop.trail()), hop.trail().root.short(), hop.author());
        // Each with something that its page must show.
        let requests: [(String, &str); PAGES.len()] = [
            ("/ui".into(), "is a replay"),
            (format!("/ui/search?q={task}"), &short),
            (format!("/ui/search?q={trace}"), &short),
            (format!("/ui/search?q={agent}"), "/trails/"),
            (format!("/ui/search?q={agent}&state=failed"), "Nothing"),
            (format!("/ui/search?q={short}"), &trail),
            ("/ui/search?with=replay".into(), "is a replay"),
            (format!("{trail}?hop=2"), task),
            (format!("{chain}?at={}", CHAIN * visit / VISITS as u64), "more hops"),
            (format!("/ui/tenants/{}/task?id={task}", hop.tenant()), "Linked tasks"),
            ("/ui/quarantine".into(), "missing predecessor"),
            (format!("{trail}/bundle"), "manifest"),
            (format!("/v1/tenants/{}/findings?limit=10", hop.tenant()), "items"),
        ];
        for ((path, shown), waits) in requests.iter().zip(&mut waits) {
            waits.push(connection.get(path, shown).await? * 1e3);
        }
    }
    waits.iter_mut().for_each(|waits| waits.sort_by(f64::total_cmp));
    Ok(waits.iter().flat_map(|waits| [waits[VISITS / 2], waits[VISITS - 1]]).collect())
}
