//! A trail's report, from a verified bundle.

use std::io::{self, BufRead, BufReader, BufWriter, Seek};

use hopseal_api::Error;
use hopseal_api::trails::{ReportOutcome, ReportSummary, WriteReport};
use hopseal_core::Event;
use hopseal_evidence::{BundleCheck, Record, Scope, VerifierKey, read_trail, read_trail_part};
use hopseal_federation::TrailView;
use hopseal_net::with_causes;
use hopseal_report::{Source, Story};

use super::trails::drawable;
use super::{Call, Execute};
use crate::lookup::find_trail;

/// A bundle of up to this size isn't written to a temporary file.
const BUNDLE_IN_MEMORY: usize = 8 << 20;
const ORIGIN: &str = "the instance's data folder";

impl Execute for WriteReport {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let instance = &call.instance;
        let id = find_trail(&call, &self.trail, self.tenant.as_ref()).await?;
        let mut history = drawable(instance, id.clone(), self.part.unwrap_or(1)).await?;
        let takes_it_whole = self.all && self.part.is_none() && history.view.part.is_some();
        if takes_it_whole && !call.caller.is_owner() {
            return Err(Error::invalid(
                "this trail is too large for a server to report whole; name a part, or export the trail and report on the bundle",
            ));
        }
        let access = Event::new("export").with("tenant", id.tenant.as_str()).with("trail", id.root.to_string());
        call.service.record_access(&call.caller, access.with("format", "report")).await?;

        // A trail whose tenant has no log yet can't have a bundle.
        if instance.log_of(&id).is_none() {
            if takes_it_whole {
                history = instance.trail(&id).await?.ok_or(hopseal_engine::Error::NoSuchTrail(id))?;
            }
            let source = Source { as_of: instance.now(), key: instance.key(), checkpoint: None, origin: ORIGIN.into() };
            return Ok(written(&history.view, &history.records, &source, self.all));
        }
        // Any other goes through a bundle, so that its report rests on the same checks as an auditor's.
        drop(history);
        let scratch = BufWriter::new(tempfile::spooled_tempfile(BUNDLE_IN_MEMORY));
        let (scratch, _) = instance.export(&id.tenant, Scope::Trail(id.root), scratch).await?;
        let mut bundle = scratch.into_inner().map_err(|error| no_scratch(error.into()))?;
        bundle.rewind().map_err(no_scratch)?;
        let whole_id = Self { trail: id.root.to_string(), ..self };
        report_on_bundle(BufReader::new(bundle), instance.key(), &whole_id, ORIGIN)
    }
}

/// Verifies a bundle under `key`, and writes the report that `request` asks for. `origin` says where the bundle is from.
pub fn report_on_bundle(
    bundle: impl BufRead,
    key: VerifierKey,
    request: &WriteReport,
    origin: &str,
) -> Result<ReportOutcome, Error> {
    let check = BundleCheck::new(key.clone());
    let digits = &request.trail;
    let read = match request.part {
        None if request.all => read_trail(bundle, &check, digits),
        part => read_trail_part(bundle, &check, digits, part.unwrap_or(1)),
    };
    let (report, trail) =
        read.map_err(|error| Error::invalid(format!("can't use {origin}: {}", with_causes(&error))))?;
    if !report.is_ok() {
        return Ok(ReportOutcome::Unverifiable { findings: report.findings });
    }
    let Some((trail, header)) = trail.zip(report.bundle) else {
        return Err(Error::not_found(format!("no trail in {origin} has an id that starts with {digits:?}")));
    };
    let source = Source { as_of: header.as_of, key, checkpoint: Some(header.checkpoint), origin: origin.to_owned() };
    Ok(written(&trail.view, &trail.records, &source, request.all))
}

fn written(view: &TrailView, records: &[(u64, Record)], source: &Source, all: bool) -> ReportOutcome {
    let summary = ReportSummary {
        id: view.id.clone(),
        status: view.status,
        as_of: source.as_of,
        verified: source.checkpoint.is_some(),
        part: view.part,
    };
    ReportOutcome::Written { html: Story::new(view, records).report(source, all), summary }
}

fn no_scratch(cause: io::Error) -> Error {
    Error::internal(format!("a temporary file can't be written: {cause}; check TMPDIR"))
}
