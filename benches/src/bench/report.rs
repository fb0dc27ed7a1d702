//! The figures of a run, as JSON and as a table.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, Table, presets};
use serde::{Deserialize, Serialize};

use crate::Options;

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    hops: u64,
    seed: u64,
    runs: u64,
    cores: usize,
    pub(crate) backends: Vec<String>,
    pub(crate) figures: Vec<Figure>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Figure {
    pub(crate) case: String,
    pub(crate) name: String,
    pub(crate) unit: Unit,
    pub(crate) backends: BTreeMap<String, Samples>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Samples {
    pub(crate) median: f64,
    /// In ascending order.
    samples: Vec<f64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unit {
    HopsASecond,
    CallsASecond,
    Ratio,
    Microseconds,
    Milliseconds,
    Mebibytes,
    BytesAHop,
}

/// Takes one backend's samples in one case.
pub(crate) struct Row<'a> {
    figures: &'a mut Vec<Figure>,
    case: &'a str,
    backend: &'a str,
}

impl Report {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            hops: options.trails * hopseal_benches::HOPS_A_TRAIL,
            seed: options.seed,
            runs: options.runs,
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            backends: options.backend.iter().map(ToString::to_string).collect(),
            figures: Vec::new(),
        }
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(path)?)?);
        read().with_context(|| format!("can't read {} as a saved results.json", path.display()))
    }

    pub(crate) fn row<'a>(&'a mut self, case: &'a str, backend: &'a str) -> Row<'a> {
        Row { figures: &mut self.figures, case, backend }
    }

    pub(crate) fn median(&self, case: &str, name: &str, backend: &str) -> Result<f64> {
        let figure = self.figures.iter().find(|figure| figure.is(case, name));
        let median = figure.and_then(|figure| Some(figure.backends.get(backend)?.median));
        median.with_context(|| format!("{case}: {name} wasn't measured on {backend}"))
    }

    /// Puts the cases that have a figure of this name first, the one with the least of it foremost.
    pub(crate) fn rank_by(&mut self, name: &str) {
        let least = |figure: &Figure| figure.backends.values().map(|samples| samples.median).fold(f64::MAX, f64::min);
        let ranked = self.figures.iter().filter(|figure| figure.name == name);
        let ranks = BTreeMap::from_iter(ranked.map(|figure| (figure.case.clone(), least(figure))));
        let rank = |figure: &Figure| ranks.get(&figure.case).copied().unwrap_or(f64::MAX);
        self.figures.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
    }

    pub(crate) fn settings(&self) -> String {
        format!("{} hops, seed {}, {} cores, median of {}", self.hops, self.seed, self.cores, self.runs)
    }

    pub(crate) fn table(&self, saved: Option<&Self>) -> String {
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        table.set_header(["case", "figure", "unit"].into_iter().chain(self.backends.iter().map(String::as_str)));
        for Figure { case, name, unit, backends } in &self.figures {
            let cell = |backend: &String| {
                let Some(now) = backends.get(backend).map(|samples| samples.median) else { return String::new() };
                let before = saved.and_then(|saved| saved.median(case, name, backend).ok());
                let change = before.map(|before| format!(" ({:+.0}%)", (now / before - 1.0) * 100.0));
                unit.format(now) + &change.unwrap_or_default()
            };
            table.add_row(
                [case, name, unit.symbol()].map(String::from).into_iter().chain(self.backends.iter().map(cell)),
            );
        }
        table.column_iter_mut().skip(3).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        let compared = saved.map(|saved| format!("\nChanges are from a run of {}", saved.settings()));
        format!("{}{}\n\n{table}", self.settings(), compared.unwrap_or_default())
    }
}

impl Figure {
    fn is(&self, case: &str, name: &str) -> bool {
        self.case == case && self.name == name
    }
}

impl Row<'_> {
    pub(crate) fn add(&mut self, name: &str, unit: Unit, value: f64) -> &mut Self {
        let at = self.figures.iter().position(|figure| figure.is(self.case, name)).unwrap_or_else(|| {
            self.figures.push(Figure { case: self.case.into(), name: name.into(), unit, backends: BTreeMap::new() });
            self.figures.len() - 1
        });
        let Samples { median, samples } = self.figures[at].backends.entry(self.backend.into()).or_default();
        samples.insert(samples.partition_point(|other| *other < value), value);
        *median = samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2]);
        self
    }
}

impl Unit {
    pub(crate) fn symbol(self) -> &'static str {
        match self {
            Self::HopsASecond => "hops/s",
            Self::CallsASecond => "calls/s",
            Self::Ratio => "ratio",
            Self::Microseconds => "µs",
            Self::Milliseconds => "ms",
            Self::Mebibytes => "MiB",
            Self::BytesAHop => "bytes/hop",
        }
    }

    pub(crate) fn format(self, value: f64) -> String {
        match self {
            Self::Ratio => format!("{value:.2}"),
            Self::Milliseconds => format!("{value:.1}"),
            Self::Microseconds if value < 100.0 => format!("{value:.1}"),
            _ => format!("{value:.0}"),
        }
    }
}
