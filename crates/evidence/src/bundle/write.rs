//! Writes a bundle as a stream.

use std::io::Write;
use std::sync::Arc;

use hopseal_core::{Agent, Hash};
use rayon::prelude::*;

use super::line::{AgentJson, Gap, Line, RecordJson, meaning_of_record};
use super::{BundleError, BundleHeader, Digest, VERSION};
use crate::{Checkpoint, NoteSigner, Record, merkle};

/// Writes one bundle: the header, then [`records`](Self::records) and [`gap`](Self::gap)s in the log's order.
pub struct BundleWriter<W> {
    out: W,
    checkpoint: Checkpoint,
    digest: Digest,
}

impl<W: Write> BundleWriter<W> {
    /// Starts with the header and the trust in force for the authors that will appear.
    pub fn new(out: W, header: BundleHeader, trust: Vec<Arc<Agent>>) -> Result<Self, BundleError> {
        let mut writer = Self { out, checkpoint: Checkpoint::claimed_by(&header.checkpoint)?, digest: Digest::START };
        writer.line(Line { hopseal_bundle: Some(VERSION), header: Some(Box::new(header)), ..Line::default() })?;
        trust
            .into_iter()
            .try_for_each(|agent| writer.line(Line { agent: Some(AgentJson(agent)), ..Line::default() }))?;
        Ok(writer)
    }

    /// Adds consecutive records, each as its index, its leaf, and whether it is its trail's last.
    pub fn records(&mut self, records: &[(u64, Vec<u8>, bool)]) -> Result<(), BundleError> {
        let render = |&(index, ref leaf, last): &(u64, Vec<u8>, bool)| {
            let record = RecordJson::new(index, Record::from_leaf(leaf)?, last).ok_or(BundleError::Misplaced(index))?;
            let line = Line { record: Some(record), ..Line::default() };
            Ok((line.to_json(), meaning_of_record(index, merkle::leaf_hash(leaf), last)))
        };
        let lines: Vec<_> = records.par_iter().with_min_len(64).map(render).collect::<Result<_, BundleError>>()?;
        lines.iter().try_for_each(|(json, meaning)| self.write(json, *meaning))
    }

    /// Leaves out the records up to `end`, given the hashes of their [`subtrees`](merkle::subtrees).
    pub fn gap(&mut self, end: u64, hashes: Vec<Hash>) -> Result<(), BundleError> {
        self.line(Line { gap: Some(Gap { end, hashes }), ..Line::default() })
    }

    /// Ends with the signed manifest, and flushes.
    pub fn finish(mut self, signer: &NoteSigner) -> Result<W, BundleError> {
        let manifest = signer.sign(&self.digest.manifest(&self.checkpoint));
        self.out.write_all(&Line { manifest: Some(manifest), ..Line::default() }.to_json())?;
        self.out.write_all(b"\n")?;
        self.out.flush()?;
        Ok(self.out)
    }

    fn line(&mut self, line: Line) -> Result<(), BundleError> {
        self.write(&line.to_json(), line.meaning())
    }

    /// The sum depends on the lines before, so it is added after lines were rendered side by side.
    fn write(&mut self, json: &[u8], meaning: Hash) -> Result<(), BundleError> {
        self.out.write_all(json.strip_suffix(b"}").unwrap_or(json))?;
        Ok(writeln!(self.out, r#","sum":"{}"}}"#, self.digest.add(meaning))?)
    }
}
