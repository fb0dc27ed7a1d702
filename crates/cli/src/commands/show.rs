use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use hopseal::{Part, Tenant};
use hopseal_api::trails::{DrawTrail, DrawingFormat, ReadTrails, Trail};

use crate::context::Context;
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
    let Arguments { trail, all, part, tenant, format } = arguments;
    ensure!(!out.json || format == Format::Text, "--json and --format can't be combined; choose one");
    let api = context.reader_of(tenant.as_ref()).await?;
    if format != Format::Text {
        let format = if format == Format::Svg { DrawingFormat::Svg } else { DrawingFormat::Mermaid };
        let drawing = api.call(DrawTrail { tenant, trail, format, all, part }).await?;
        notice_part(drawing.part);
        out.verbatim(drawing.text)?;
        return Ok(Exit::Done);
    }

    let shows_latest = trail.is_none() && !all;
    let wants_every_part = all || (out.json && trail.is_some());
    let part = part.or((!wants_every_part).then_some(1));
    // One more tells whether there are more.
    let latest = shows_latest.then(|| (LATEST + 1).try_into()).transpose().map_err(anyhow::Error::msg)?;
    let mut trails = api.call(ReadTrails { tenant, trail, latest, part, events: !out.json }).await?;
    let mut printer = Printer { out, unfolded: all, shown: 0, has_shown_part: false };
    let mut has_more = false;
    if shows_latest {
        let latest: Vec<_> = trails.try_collect().await?;
        has_more = latest.len() > LATEST;
        latest.iter().skip(usize::from(has_more)).try_for_each(|trail| printer.print(trail))?;
    } else {
        while let Some(trail) = trails.try_next().await? {
            printer.print(&trail)?;
        }
    }

    printer.out.flush()?;
    if has_more {
        out::notice(format_args!("These are the latest {LATEST} trails; --all shows every one."));
    }
    if printer.has_shown_part && part.is_some() {
        out::notice("Only one part of a very large trail is shown; `hopseal show TRAIL --part NUMBER` shows another.");
    }
    if printer.shown == 0 {
        out::notice("No trail is on record.");
    }
    Ok(Exit::Done)
}

struct Printer<'a> {
    out: &'a mut Out,
    unfolded: bool,
    shown: usize,
    has_shown_part: bool,
}

impl Printer<'_> {
    fn print(&mut self, trail: &Trail) -> Result<()> {
        self.shown += 1;
        self.has_shown_part |= trail.view.part.is_some();
        if self.out.json {
            return self.out.object(trail);
        }
        let gap = if self.shown > 1 { "\n" } else { "" };
        self.out.verbatim(format_args!("{gap}{}", tree::draw(trail, self.unfolded)))
    }
}

pub(super) fn notice_part(part: Option<Part>) {
    if let Some(part) = part {
        out::notice(format_args!("{part} --part chooses another."));
    }
}
