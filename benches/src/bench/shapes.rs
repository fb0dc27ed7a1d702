//! Input unlike the usual load. Each shape is measured in CPU time, so that the ranking holds on a busy machine too.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use anyhow::Result;
use clap::ValueEnum;
use hopseal::{Algorithm, Backend, Delivery};
use hopseal_benches::{HOPS_A_FAN, HOPS_A_TRAIL, Load};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::cases::Bench;
use crate::job::Job;
use crate::process;
use crate::report::Unit;

const RANKED_BY: &str = "yardstick's CPU / its CPU";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
pub(crate) enum Shape {
    /// The load itself
    Usual,
    /// One trail
    Long,
    /// One trail, last hop first
    Backwards,
    /// Hops that open 256 branches, and hops that join them
    Fans,
    /// 10,000 agents
    Agents,
    /// 1,000 tenants
    Tenants,
    /// ES256 signers, at a quarter of the size
    Es256,
    /// The load in random order
    Shuffled,
    /// The load, last line first
    Reversed,
    /// Every trail's first hop, then every trail's second, and so on
    Open,
    /// Half of the lines repeat a random earlier one
    Repeated,
    /// Nobody who signs is a member, and no quota turns them away
    Strangers,
}

/// A shape's files, as last written.
#[derive(Clone, Copy)]
struct Written {
    shape: Shape,
    lines: f64,
    accepted: u64,
}

impl Shape {
    pub(crate) fn file(self) -> String {
        format!("{}.jsonl", self.name())
    }

    pub(crate) fn trust_file(self) -> String {
        format!("{}.trust.json", self.name())
    }

    pub(crate) fn write(self, seed: u64, lines: u64) -> Result<Vec<f64>> {
        let load = match self {
            Self::Agents => Load::of(seed, 10_000, 4, Algorithm::Ed25519),
            Self::Tenants => Load::of(seed, 32, 1000, Algorithm::Ed25519),
            Self::Es256 => Load::of(seed, 32, 4, Algorithm::Es256),
            _ => Load::new(seed),
        }?;
        let mut trust = load.trust()?;
        if self == Self::Strangers {
            let members = trust.agents().into_iter().map(|agent| agent.to_json().replace("agent-", "member-"));
            trust = members.map(|entry| hopseal::Agent::from_json(&entry)).collect::<Result<_, _>>()?;
        }
        fs::write(self.trust_file(), serde_json::to_string(&trust)?)?;

        let distinct = self.distinct_lines(&load, lines)?;
        let (mut order, rng) = (Vec::from_iter(0..distinct.len()), &mut StdRng::seed_from_u64(seed));
        match self {
            Self::Backwards | Self::Reversed => order.reverse(),
            Self::Shuffled => order.shuffle(rng),
            Self::Open => order.sort_by_key(|at| at % HOPS_A_TRAIL as usize),
            Self::Repeated => order = order.into_iter().flat_map(|at| [at, rng.random_range(0..=at)]).collect(),
            _ => {}
        }
        let mut out = BufWriter::new(File::create(self.file())?);
        order.iter().try_for_each(|at| writeln!(out, "{}", distinct[*at]))?;
        // Or the writing back of the input would be measured with the store's own.
        out.into_inner()?.sync_all()?;
        Ok(vec![order.len() as f64, if self == Self::Strangers { 0.0 } else { distinct.len() as f64 }])
    }

    fn distinct_lines(self, load: &Load, lines: u64) -> Result<Vec<String>> {
        let text = |trail: Vec<Delivery>| Vec::from_iter(trail.iter().map(ToString::to_string));
        let in_turn = |trails: u64, trail: fn(&Load, u64) -> Result<Vec<Delivery>>| {
            let trails = (0..trails).into_par_iter().map(|number| trail(load, number).map(text));
            Ok(trails.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
        };
        let interleaved = |lines: u64| {
            let mut all = Vec::new();
            load.interleaved(lines / HOPS_A_TRAIL, |delivery| {
                all.push(delivery.to_string());
                Ok(())
            })?;
            Ok(all)
        };
        match self {
            Self::Long | Self::Backwards => load.chain(lines).map(text),
            Self::Fans => in_turn(lines.div_ceil(HOPS_A_FAN), Load::fan),
            Self::Open => in_turn(lines / HOPS_A_TRAIL, Load::diamond),
            Self::Es256 => interleaved(lines / 4),
            Self::Repeated => interleaved(lines / 2),
            _ => interleaved(lines),
        }
    }

    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Bench<'_> {
    /// Measures a shape at a quarter of the load's size and at the whole.
    pub(crate) fn shape(&mut self, shape: Shape) -> Result<()> {
        let (case, lines) = (format!("shape {}", shape.name()), self.options.trails * HOPS_A_TRAIL);
        let yardstick = self.yardstick_cpu()?;
        let written = self.write_shape(shape, lines / 4)?;
        self.in_turn(&format!("{case}, a quarter"), |bench, backend| {
            let cpu = bench.run_shape(written, backend)?.cpu_seconds * 1e6 / written.lines;
            bench.row(&case, backend).add("CPU a line, at a quarter", Unit::Microseconds, cpu);
            Ok(())
        })?;
        let written = self.write_shape(shape, lines)?;
        self.in_turn(&case, |bench, backend| {
            let cpu = bench.measure_shape(&case, written, backend)?;
            let quarter = bench.median(&case, "CPU a line, at a quarter", backend)?;
            let [batches] = Job::Batches(shape).run(bench.folder)?;
            let mut row = bench.row(&case, backend);
            row.add("growth: CPU a line / at a quarter", Unit::Ratio, cpu / quarter);
            row.add(RANKED_BY, Unit::Ratio, yardstick / cpu);
            if written.accepted > 0 {
                row.add("its CPU / that of its signatures alone", Unit::Ratio, cpu / batches);
            }
            Ok(())
        })?;
        self.report.rank_by(RANKED_BY);
        Ok(fs::remove_file(self.folder.join(shape.file()))?)
    }

    pub(crate) fn crowd(&mut self) -> Result<()> {
        for shape in [Shape::Open, Shape::Shuffled] {
            let case = format!("crowd, {}", shape.name());
            eprintln!("{case}");
            let written = self.write_shape(shape, self.options.trails * HOPS_A_TRAIL * 10)?;
            for backend in &self.options.backend {
                self.measure_shape(&case, written, *backend)?;
            }
            fs::remove_file(self.folder.join(shape.file()))?;
        }
        Ok(())
    }

    /// Measured once for all shapes.
    fn yardstick_cpu(&mut self) -> Result<f64> {
        let (name, backend) = ("yardstick, CPU a hop", self.options.backend[0]);
        if self.median("shapes", name, backend).is_err() {
            for _ in 0..self.options.runs {
                let [_, cpu] = Job::Yardstick.run(self.folder)?;
                self.row("shapes", backend).add(name, Unit::Microseconds, cpu);
            }
        }
        self.median("shapes", name, backend)
    }

    fn write_shape(&self, shape: Shape, lines: u64) -> Result<Written> {
        let [lines, accepted] = Job::Shape { shape, seed: self.options.seed, lines }.run(self.folder)?;
        Ok(Written { shape, lines, accepted: accepted as u64 })
    }

    fn run_shape(&self, Written { shape, lines, accepted }: Written, backend: Backend) -> Result<process::Finished> {
        let folder = format!("--data {} --backend {backend} --trust {}", self.fresh("scratch")?, shape.trust_file());
        let code = if accepted == 0 { 3 } else { 0 };
        let run = self.hopseal(code, &format!("reconcile {folder} --quota {lines} {}", shape.file()))?;
        run.require_accepted(accepted).map(|()| run)
    }

    /// Gives the microseconds of CPU a line too.
    fn measure_shape(&mut self, case: &str, written: Written, backend: Backend) -> Result<f64> {
        let run = self.run_shape(written, backend)?;
        let (cpu, bytes) = (run.cpu_seconds * 1e6 / written.lines, process::bytes_in(&self.folder.join("scratch"))?);
        self.row(case, backend)
            .add("reconcile", Unit::HopsASecond, written.lines / run.seconds)
            .add("CPU a line", Unit::Microseconds, cpu)
            .add("peak memory", Unit::Mebibytes, run.peak_mib)
            .add("disk", Unit::BytesAHop, bytes / written.lines);
        Ok(cpu)
    }
}
