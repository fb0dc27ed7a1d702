//! Taking one trail out of a bundle, which is handed over only if the whole bundle verifies.

use std::io::BufRead;
use std::sync::Arc;

use hopseal_core::{Agent, Trust};
use hopseal_federation::{Trail, TrailView};

use super::read::verify_keeping;
use super::{BundleCheck, BundleError};
use crate::{Body, Record, Report};

/// A trail of a bundle in which nothing was found wrong.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VerifiedTrail {
    /// Its branches and statuses, under the trust that the bundle records.
    pub view: TrailView,
    /// Its records in order, each with its index in the log.
    pub records: Vec<(u64, Record)>,
}

/// As [`verify_bundle`](super::verify_bundle), and also returns the trail whose id starts with these hex digits, if
/// the bundle has it and the report has no finding.
pub fn read_trail(
    bundle: impl BufRead,
    check: &BundleCheck,
    digits: &str,
) -> Result<(Report, Option<VerifiedTrail>), BundleError> {
    let mut kept = Kept { digits: Some(digits.to_ascii_lowercase()), ..Kept::default() };
    let report = verify_keeping(bundle, check, &mut kept)?;
    if !report.is_ok() {
        return Ok((report, None));
    }
    if kept.is_ambiguous {
        return Err(BundleError::Ambiguous(digits.to_owned()));
    }
    Ok((report, kept.into_trail()))
}

/// What is set aside while a bundle streams past. The default keeps nothing.
#[derive(Default)]
pub(super) struct Kept {
    digits: Option<String>,
    trust: Trust,
    records: Vec<(u64, Record)>,
    is_ambiguous: bool,
}

impl Kept {
    pub(super) fn agent(&mut self, agent: &Arc<Agent>) {
        if self.digits.is_some() {
            self.trust.insert(agent.clone());
        }
    }

    pub(super) fn record(&mut self, index: u64, record: &Record) {
        let (Some(digits), Body::Step { trail, .. }) = (&self.digits, &record.body) else { return };
        if !trail.root.to_string().starts_with(digits) {
            return;
        }
        match self.records.first() {
            Some((_, first)) if first.trail() != Some(trail) => self.is_ambiguous = true,
            _ => self.records.push((index, record.clone())),
        }
    }

    fn into_trail(self) -> Option<VerifiedTrail> {
        let mut trail = Trail::new(self.records.first()?.1.trail()?.clone());
        for (_, record) in &self.records {
            let Body::Step { number, step, .. } = &record.body else { continue };
            trail.restore(*number, step).ok()?;
        }
        Some(VerifiedTrail { view: trail.view(&self.trust), records: self.records })
    }
}
