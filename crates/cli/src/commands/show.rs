use anyhow::Result;
use hopseal::{History, Instance, Query, Tenant};

use crate::context::{Context, find_trails};
use crate::out::{self, Out};
use crate::{Exit, tree};

const LATEST: usize = 20;

/// Draw trails and their branches
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hopseal show\n  hopseal show f674839c\n  hopseal show --all --json")]
pub(crate) struct Arguments {
    /// A trail's id, or the start of it. Without one, the latest 20 trails
    trail: Option<String>,
    /// Every trail, and every hop of a long branch
    #[arg(long)]
    all: bool,
    /// Only this tenant's trails
    #[arg(long)]
    tenant: Option<Tenant>,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let instance = context.open().await?;
    let mut shown = 0;
    let mut show = |history: &History| {
        shown += 1;
        if out.json {
            return out.object(history);
        }
        out.verbatim(format_args!("{}{}", if shown > 1 { "\n" } else { "" }, tree::draw(history, arguments.all)))
    };
    let query = Query::default().tenant(arguments.tenant.clone());
    if let Some(digits) = &arguments.trail {
        for id in find_trails(&instance, digits, arguments.tenant.as_ref()).await? {
            instance.trail(&id).await?.iter().try_for_each(&mut show)?;
        }
    } else if arguments.all {
        let mut trails = instance.trails(query);
        while let Some(history) = trails.next().await? {
            show(&history)?;
        }
    } else {
        let latest = latest(&instance, query).await?;
        latest.iter().take(LATEST).rev().try_for_each(&mut show)?;
        if latest.len() > LATEST {
            out.flush()?;
            out::notice(format_args!("These are the latest {LATEST} trails; --all shows every one."));
        }
    }
    if shown == 0 {
        out::notice("No trail is on record.");
    }
    Ok(Exit::Done)
}

/// Newest first, and one more than is shown if there is one.
async fn latest(instance: &Instance, query: Query) -> Result<Vec<History>> {
    let (mut trails, mut latest) = (instance.trails(query.newest_first().at_most_per_log(LATEST + 1)), Vec::new());
    while let Some(history) = trails.next().await? {
        latest.push(history);
        latest.sort_by_key(|history| std::cmp::Reverse(history.records.last().map(|(_, record)| record.observed)));
        latest.truncate(LATEST + 1);
    }
    Ok(latest)
}
