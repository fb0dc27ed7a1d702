//! The cases that need PostgreSQL or NATS. Each starts its own on loopback, on the same cores.

use std::time::Instant;

use anyhow::Result;
use hopseal::Backend;
use hopseal_benches::HOPS_A_TRAIL;
use hopseal_servers::nats::Nats;
use hopseal_servers::postgres::Postgres;
use hopseal_servers::wait_for;

use crate::cases::Bench;
use crate::http::{BATCH_CONNECTIONS, BATCH_LINES, Traffic};
use crate::job::Job;
use crate::process::{self, Finished};
use crate::report::Unit;

impl Bench<'_> {
    /// Its figures stand under the backend that it is compared with.
    pub(crate) fn postgres(&mut self, backend: Backend) -> Result<()> {
        let (server, hops) = (Postgres::start()?, self.options.trails * HOPS_A_TRAIL);
        let usual = self.reconcile("scratch", backend, "hops.jsonl", hops, 0)?;
        let run = self.reconcile("scratch", server.url(), "hops.jsonl", hops, 0)?;
        let verify = self.hopseal(0, "verify --data scratch")?;
        self.row("postgres", backend)
            .add("reconcile into PostgreSQL", Unit::HopsASecond, hops as f64 / run.seconds)
            .add("that / into this backend", Unit::Ratio, usual.seconds / run.seconds)
            .add("peak memory, without the server's", Unit::Mebibytes, run.peak_mib)
            .add("verify", Unit::HopsASecond, hops as f64 / verify.seconds);
        Ok(())
    }

    /// Each post holds hops of every tenant, so half of it is passed on to the other server.
    pub(crate) fn cluster(&mut self, backend: Backend) -> Result<()> {
        let (database, seed, trails) = (Postgres::start()?, self.options.seed, self.options.trails);
        let hops = trails * HOPS_A_TRAIL;
        let usual = hops as f64 / self.reconcile("scratch", backend, "hops.jsonl", hops, 0)?.seconds;
        // So that every tenant has a log to be shared out.
        self.write_diamonds("first.jsonl", !seed, 100, 0.0)?;
        self.reconcile("scratch", database.url(), "first.jsonl", 100 * HOPS_A_TRAIL, 0)?;
        let serve = |name| {
            self.hopseal(0, &format!("cluster enrol --data scratch {}", self.fresh(name)?))?;
            self.serve(&format!("--data {name}"), "submit")
        };
        let ((doomed, one), (_survivor, two)) = (serve("one")?, serve("two")?);
        wait_for("the servers to share the tenants", || self.writers_of_tenants().is_ok_and(|count| count == 2))?;

        let posts = Traffic::Posts { seed, trails, connections: BATCH_CONNECTIONS, lines: BATCH_LINES };
        let [rate, _, _] = Job::Http(vec![one, two.clone()], posts).run(self.folder)?;
        let killed = Instant::now();
        drop(doomed);
        let [] = Job::Http(vec![two], Traffic::Insist { seed: seed.wrapping_add(1) }).run(self.folder)?;
        self.row("cluster", backend)
            .add("batches to two servers", Unit::HopsASecond, rate)
            .add("that / reconcile into this backend", Unit::Ratio, rate / usual)
            .add("from a kill until every tenant accepts", Unit::Milliseconds, killed.elapsed().as_secs_f64() * 1e3);
        Ok(())
    }

    fn writers_of_tenants(&self) -> Result<usize> {
        let status = process::hopseal(self.folder, "cluster status --data scratch --json")?.output()?.stdout;
        let members = serde_json::Deserializer::from_slice(&status).into_iter::<serde_json::Value>();
        Ok(members.flatten().filter(|member| member["tenants"][0].is_string()).count())
    }

    pub(crate) fn broker(&mut self, backend: Backend) -> Result<()> {
        let hops = self.options.trails * HOPS_A_TRAIL;
        let usual = self.reconcile("scratch", backend, "hops.jsonl", hops, 0)?;
        let [publish, consume] = self.through_broker(backend, "hops.jsonl", hops)?;
        self.row("broker", backend)
            .add("publish", Unit::HopsASecond, hops as f64 / publish.seconds)
            .add("consume", Unit::HopsASecond, hops as f64 / consume.seconds)
            .add("consume / reconcile", Unit::Ratio, usual.seconds / consume.seconds)
            .add("peak memory, without the broker's", Unit::Mebibytes, consume.peak_mib);
        Ok(())
    }

    /// A million messages, at the default load.
    pub(crate) fn backlog(&mut self, backend: Backend) -> Result<()> {
        eprintln!("broker: a long backlog");
        let trails = self.options.trails * 42 / 10;
        self.write_diamonds("backlog.jsonl", self.options.seed, trails, 0.0)?;
        let [_, consume] = self.through_broker(backend, "backlog.jsonl", trails * HOPS_A_TRAIL)?;
        self.row("broker", backend)
            .add("a long backlog", Unit::HopsASecond, (trails * HOPS_A_TRAIL) as f64 / consume.seconds)
            .add("a long backlog, peak memory", Unit::Mebibytes, consume.peak_mib);
        Ok(std::fs::remove_file(self.folder.join("backlog.jsonl"))?)
    }

    /// Publishes all of a file to a new broker, and then consumes it.
    fn through_broker(&self, backend: Backend, file: &str, hops: u64) -> Result<[Finished; 2]> {
        let broker = Nats::start()?;
        let publish = self.hopseal(0, &format!("publish --nats {} {file}", broker.url()))?;
        let folder = format!("--data {} --backend {backend} --trust trust.json", self.fresh("scratch")?);
        let consume = self.hopseal(0, &format!("consume {folder} --nats {} --drain", broker.url()))?;
        consume.require_accepted(hops)?;
        Ok([publish, consume])
    }
}
