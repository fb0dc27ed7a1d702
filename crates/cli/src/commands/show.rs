use anyhow::{Context as _, Result, bail, ensure};
use hopseal::{History, Instance, Query, Tenant, TrailId, TrailView};
use hopseal_report::{Focus, Story};

use crate::context::Context;
use crate::lookup::{find_trail, find_trails};
use crate::out::{self, Out};
use crate::{Exit, tree};

const LATEST: usize = 20;

/// Draw trails and their branches
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hopseal show
  hopseal show f674839c
  hopseal show f674839c --format svg > trail.svg
  hopseal show --all --json")]
pub(crate) struct Arguments {
    /// A trail's id, or the start of it. Without one, the latest 20 trails
    trail: Option<String>,
    /// Every trail, every hop of a long branch, and every part of a very large trail
    #[arg(long)]
    all: bool,
    /// Only this part of a very large trail [default: 1, or each with --all or --json]
    #[arg(long, value_name = "NUMBER", requires = "trail")]
    part: Option<usize>,
    /// Only this tenant's trails
    #[arg(long)]
    tenant: Option<Tenant>,
    /// SVG and Mermaid draw one trail, which needn't be named if it is the only one
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A tree for the terminal
    Text,
    /// A picture that follows the reader's choice of light or dark
    Svg,
    /// A flowchart for Markdown
    Mermaid,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    ensure!(!out.json || arguments.format == Format::Text, "--json and --format can't be combined; choose one");
    let instance = context.read().await?;
    if arguments.format != Format::Text {
        let history = one_trail(&instance, arguments.trail.as_deref(), arguments.tenant, arguments.part).await?;
        notice_part(&history.view);
        let story = Story::new(&history.view, &history.records);
        let drawing = story.draw(if arguments.all { Focus::All } else { Focus::Start });
        out.verbatim(if arguments.format == Format::Svg { drawing.svg() } else { drawing.mermaid() })?;
        return Ok(Exit::Done);
    }
    let mut shown = 0;
    let mut is_cut = false;
    let wants_every_part = arguments.part.is_none() && (arguments.all || (out.json && arguments.trail.is_some()));
    let mut show = |history: &History| {
        shown += 1;
        is_cut |= history.view.part.is_some() && !wants_every_part;
        if out.json {
            return out.object(&history.clone().into_answer(false));
        }
        out.verbatim(format_args!("{}{}", if shown > 1 { "\n" } else { "" }, tree::draw(history, arguments.all)))
    };
    let query = Query::default().tenant(arguments.tenant.clone());
    if let Some(digits) = &arguments.trail {
        for id in find_trails(&instance, digits, arguments.tenant.as_ref()).await? {
            let Some(parts) = instance.trail_parts(&id).await? else { continue };
            let first = arguments.part.unwrap_or(1);
            let last = if wants_every_part { parts.count() } else { first };
            for number in first..=last {
                show(&parts.read(number).await?)?;
            }
        }
    } else if arguments.all {
        let mut trails = instance.trails(query.in_parts());
        while let Some(history) = trails.next().await? {
            show(&history)?;
        }
    } else {
        let latest = latest(&instance, query).await?;
        for id in latest.iter().take(LATEST).rev() {
            if let Some(parts) = instance.trail_parts(id).await? {
                show(&parts.read(1).await?)?;
            }
        }
        if latest.len() > LATEST {
            out.flush()?;
            out::notice(format_args!("These are the latest {LATEST} trails; --all shows every one."));
        }
    }
    if is_cut {
        out.flush()?;
        out::notice("Only one part of a very large trail is shown; `hopseal show TRAIL --part NUMBER` shows another.");
    }
    if shown == 0 {
        out::notice("No trail is on record.");
    }
    Ok(Exit::Done)
}

pub(super) fn notice_part(view: &TrailView) {
    if let Some(part) = view.part {
        out::notice(format_args!("{part} --part chooses another."));
    }
}

/// One part of the trail that `digits` name, or else of the only one there is. It has records, so it can be drawn.
pub(super) async fn one_trail(
    instance: &Instance,
    digits: Option<&str>,
    tenant: Option<Tenant>,
    part: Option<usize>,
) -> Result<History> {
    let history = if let Some(digits) = digits {
        let parts = instance.trail_parts(&find_trail(instance, digits, tenant.as_ref()).await?).await?;
        parts.context("no trail is on record")?.read(part.unwrap_or(1)).await?
    } else {
        let mut trails = instance.trails(Query::default().tenant(tenant).in_parts());
        let first = trails.next().await?;
        trails.skip_parts();
        ensure!(trails.next().await?.is_none(), "there are several trails; name one, as `hopseal show` lists them");
        first.context("no trail is on record")?
    };
    if let Some(when) = history.removed {
        bail!("retention removed trail {} at {when}; `hopseal report --bundle` reads its archive", history.view.id);
    }
    Ok(history)
}

/// Newest first, and one more than is shown if there is one.
async fn latest(instance: &Instance, query: Query) -> Result<Vec<TrailId>> {
    let mut trails = instance.trails(query.newest_first().at_most_per_log(LATEST + 1).in_parts());
    let mut latest = Vec::new();
    while let Some(history) = trails.next().await? {
        trails.skip_parts();
        latest.push((history.records.last().map(|(_, record)| record.observed), history.view.id));
        latest.sort_by_key(|(observed, _)| std::cmp::Reverse(*observed));
        latest.truncate(LATEST + 1);
    }
    Ok(latest.into_iter().map(|(_, id)| id).collect())
}
