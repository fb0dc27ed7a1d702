//! Taking one trail out of a bundle, which is handed over only if the whole bundle verifies.

use std::io::{self, BufRead};
use std::sync::Arc;

use foldhash::HashSet;
use hopseal_core::{Agent, TrailId, Trust};
use hopseal_federation::{Step, Trail, TrailView};

use super::read::verify_keeping;
use super::{BundleCheck, BundleError};
use crate::scratch::{Scratch, Stashed};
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
/// the bundle has it and the report has no finding. The trail is whole, however large.
pub fn read_trail(
    bundle: impl BufRead,
    check: &BundleCheck,
    digits: &str,
) -> Result<(Report, Option<VerifiedTrail>), BundleError> {
    read(bundle, check, digits, None)
}

/// As [`read_trail`], in bounded memory: it returns only the part with this number, from 1. An ordinary trail has one
/// part, which is all of it.
pub fn read_trail_part(
    bundle: impl BufRead,
    check: &BundleCheck,
    digits: &str,
    part: usize,
) -> Result<(Report, Option<VerifiedTrail>), BundleError> {
    read(bundle, check, digits, Some(part))
}

fn read(
    bundle: impl BufRead,
    check: &BundleCheck,
    digits: &str,
    part: Option<usize>,
) -> Result<(Report, Option<VerifiedTrail>), BundleError> {
    let mut kept = Kept { digits: Some(digits.to_ascii_lowercase()), ..Kept::default() };
    let report = verify_keeping(bundle, check, &mut kept)?;
    if !report.is_ok() {
        return Ok((report, None));
    }
    if kept.is_ambiguous {
        return Err(BundleError::Ambiguous(digits.to_owned()));
    }
    Ok((report, kept.into_trail(part)?))
}

/// What is set aside while a bundle streams past. The default keeps nothing.
#[derive(Default)]
pub(super) struct Kept {
    digits: Option<String>,
    trust: Trust,
    id: Option<TrailId>,
    scratch: Scratch,
    steps: Vec<KeptStep>,
    failure: Option<io::Error>,
    is_ambiguous: bool,
}

struct KeptStep {
    index: u64,
    /// The number of the delivery that it brings or changes.
    delivery: u64,
    stashed: Stashed,
}

impl Kept {
    pub(super) fn agent(&mut self, agent: &Arc<Agent>) {
        if self.digits.is_some() {
            self.trust.insert(agent.clone());
        }
    }

    pub(super) fn record(&mut self, index: u64, record: &Record) {
        let (Some(digits), Body::Step { trail, number, step, .. }) = (&self.digits, &record.body) else { return };
        if !trail.root.to_string().starts_with(digits) {
            return;
        }
        self.is_ambiguous |= self.id.get_or_insert_with(|| trail.clone()) != trail;
        if self.is_ambiguous || self.failure.is_some() {
            return;
        }
        match self.scratch.put(record) {
            Ok(stashed) => self.steps.push(KeptStep { index, delivery: step.delivery_number(*number), stashed }),
            Err(error) => self.failure = Some(error),
        }
    }

    fn into_trail(mut self, part: Option<usize>) -> Result<Option<VerifiedTrail>, BundleError> {
        if let Some(error) = self.failure {
            return Err(error.into());
        }
        let Some(trail) = self.restore()? else { return Ok(None) };
        let view = match part {
            None => trail.view(&self.trust),
            Some(asked) => {
                let parts = trail.into_parts(&self.trust);
                parts.view(asked).ok_or(BundleError::NoSuchPart { asked, count: parts.count() })?
            }
        };
        let shown: HashSet<_> = view.branches.iter().flat_map(|on| on.deliveries()).map(|one| one.number).collect();
        let steps = self.steps.iter().filter(|step| shown.contains(&step.delivery));
        let records = steps.map(|step| Ok((step.index, self.scratch.get(step.stashed)?))).collect::<io::Result<_>>()?;
        Ok(Some(VerifiedTrail { view, records }))
    }

    fn restore(&mut self) -> io::Result<Option<Trail>> {
        let Some(mut trail) = self.id.clone().map(Trail::lean) else { return Ok(None) };
        for kept in &self.steps {
            let Body::Step { number, step, .. } = self.scratch.get(kept.stashed)?.body else { continue };
            if let Step::Redecided { of, decision } = step
                && decision.signature_checked
                && trail.lacks(of)
                && let Some(arrival) = usize::try_from(of).ok().and_then(|of| self.steps.get(of))
                && let Some(delivery) = self.scratch.get(arrival.stashed)?.delivery()
            {
                trail.supply(of, delivery);
            }
            if trail.restore(number, &step).is_err() {
                return Ok(None);
            }
        }
        Ok(Some(trail))
    }
}
