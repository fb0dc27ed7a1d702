//! Exporting a tenant's log: as a bundle, or as a row for each delivery.

mod csv;
mod ocsf;
mod row;

use std::io::{self, Write};

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use hopseal_api::evidence::{Export, ExportFormat};
use hopseal_api::wire::JSON_LINES;
use hopseal_api::{Download, Error};
use hopseal_core::{Event, TrailId};
use hopseal_engine::{ExportOptions, History, Query};
use hopseal_evidence::Scope;

use self::row::Row;
use super::evidence::require_checkpoints_in_scope;
use super::trails::parts_of;
use super::{Call, Execute};
use crate::lookup::find_trail;

type Histories = BoxStream<'static, Result<History, Error>>;

impl Execute for Export {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        if self.trail.is_some() && self.since.or(self.until).is_some() {
            return Err(Error::invalid("ask for a trail or for a period, not both"));
        }
        call.instance.checkpoint(Some(&self.tenant))?;
        if !call.caller.sees_every_tenant() {
            require_checkpoints_in_scope(&call, Some(self.tenant.clone()), &self.checkpoint)?;
        }
        let trail = match &self.trail {
            Some(digits) => Some(find_trail(&call, digits, Some(&self.tenant)).await?),
            None => None,
        };
        call.service.record_access(&call.caller, access_event(&self, trail.as_ref())).await?;
        Ok(match self.format {
            ExportFormat::Bundle => bundle(call, self, trail).named("bundle.jsonl"),
            ExportFormat::Ocsf => {
                let histories = histories(&call, self, trail);
                Download::new(JSON_LINES, |out| write_rows(histories, ocsf::write, out)).named("events.ocsf.jsonl")
            }
            ExportFormat::Csv => {
                let histories = histories(&call, self, trail);
                Download::new("text/csv; charset=utf-8", async |mut out| {
                    csv::write_header(&mut out).map_err(unwritable)?;
                    write_rows(histories, csv::write, out).await
                })
                .named("deliveries.csv")
            }
        })
    }
}

fn bundle(call: Call, export: Export, trail: Option<TrailId>) -> Download {
    let Export { tenant, since, until, checkpoint, witness, .. } = export;
    let scope = match trail {
        Some(id) => Scope::Trail(id.root),
        None if since.or(until).is_some() => Scope::Period { since, until },
        None => Scope::Tenant,
    };
    let mut options = ExportOptions::default();
    options.saved = checkpoint;
    options.witnesses = witness;
    Download::new(JSON_LINES, async move |out| {
        call.instance.export_with(&tenant, scope, options, out).await?;
        Ok(())
    })
}

fn histories(call: &Call, export: Export, trail: Option<TrailId>) -> Histories {
    match trail {
        Some(id) => parts_of(call.instance.clone(), id, None).boxed(),
        None => call.trails(Some(export.tenant), Query::default().observed(export.since, export.until)).boxed(),
    }
}

async fn write_rows(
    mut histories: Histories,
    write_row: fn(&Row<'_>, &mut dyn Write) -> io::Result<()>,
    mut out: Box<dyn Write + Send>,
) -> Result<(), Error> {
    while let Some(history) = histories.try_next().await? {
        Row::all_of(&history).try_for_each(|row| write_row(&row, &mut out)).map_err(unwritable)?;
    }
    out.flush().map_err(unwritable)
}

fn access_event(export: &Export, trail: Option<&TrailId>) -> Event {
    let format = match export.format {
        ExportFormat::Bundle => None,
        ExportFormat::Ocsf => Some("ocsf".to_owned()),
        ExportFormat::Csv => Some("csv".to_owned()),
    };
    let members = [
        ("trail", trail.map(|id| id.root.to_string())),
        ("since", export.since.map(|time| time.to_string())),
        ("until", export.until.map(|time| time.to_string())),
        ("format", format),
    ];
    let mut event = Event::new("export").with("tenant", export.tenant.as_str());
    for (member, value) in members {
        if let Some(value) = value {
            event = event.with(member, value);
        }
    }
    event
}

fn unwritable(cause: io::Error) -> Error {
    Error::internal(format!("the export can't be written: {cause}"))
}
