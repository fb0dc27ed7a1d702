use anyhow::{Result, bail};
use hopseal::evidence::Body;
use hopseal::{
    Branch, BranchView, DeliveryView, History, Instance, Query, Step, Submitter, Tenant, Timestamp, TrailId,
};
use hopseal_report::remedy;
use serde::Serialize;

use crate::Exit;
use crate::context::Context;
use crate::out::{self, Out, count};

/// List, explain or discard the deliveries in quarantine
#[derive(clap::Args)]
#[command(after_help = "\
Nothing here can force an accept: only a missing hop or a better trust file releases a delivery.

Examples:
  hopseal held list
  hopseal held explain 4d75d4
  hopseal held discard 4d75d4 --reason 'test traffic'")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only this tenant's
    #[arg(long, global = true)]
    tenant: Option<Tenant>,
    /// Only those delivered on this branch
    #[arg(long, global = true)]
    branch: Option<Branch>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List what is held (the default)
    List,
    /// Say what a delivery waits for, and what would release it
    Explain {
        /// The hop's hash, or the start of it
        hash: String,
    },
    /// Take a hop's deliveries off the list. A doubt that a checked signature raised stays
    Discard {
        /// The hop's hash, or the start of it
        hash: String,
        /// Why, for the record
        #[arg(long)]
        reason: String,
    },
}

#[derive(Serialize)]
struct Held {
    #[serde(flatten)]
    trail: TrailId,
    branch: Branch,
    #[serde(flatten)]
    delivery: DeliveryView,
    submitter: Option<Submitter>,
    expires: Timestamp,
    #[serde(skip)]
    raises_doubt: bool,
    released_by: &'static str,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let instance = match arguments.action {
        Some(Action::Discard { .. }) => context.open().await?,
        _ => context.read().await?,
    };
    match &arguments.action {
        None | Some(Action::List) => list(find(&instance, context, &arguments, "").await?, instance.now(), out)?,
        Some(Action::Explain { hash }) => {
            find_one_hop(&instance, context, &arguments, hash).await?.iter().try_for_each(|held| explain(held, out))?;
        }
        Some(Action::Discard { hash, reason }) => {
            for Held { trail, branch, delivery, .. } in find_one_hop(&instance, context, &arguments, hash).await? {
                instance.discard(&context.submitter, &trail, delivery.number, reason).await?;
                let counts = delivery.decision.signature_checked;
                let effect = if counts {
                    "its signature was checked, so it still counts as held"
                } else {
                    "it no longer counts"
                };
                let json =
                    serde_json::json!({"hash": delivery.hash, "trail": trail.root, "branch": branch, "counts": counts});
                out.result(&json, format_args!("discarded hop {} on {branch}; {effect}", delivery.hash.short()))?;
            }
        }
    }
    instance.close().await?;
    Ok(Exit::Done)
}

async fn find(instance: &Instance, context: &Context, arguments: &Arguments, digits: &str) -> Result<Vec<Held>> {
    let (mut trails, mut found) =
        (instance.trails(Query::default().tenant(arguments.tenant.clone()).held().in_parts()), Vec::new());
    let (digits, window) = (digits.to_ascii_lowercase(), context.config().observation_window);
    while let Some(history) = trails.next().await? {
        let is_chosen = |view: &&BranchView| arguments.branch.as_ref().is_none_or(|only| *only == view.branch);
        for branch in history.view.branches.iter().filter(is_chosen) {
            let doubts: foldhash::HashSet<_> = branch.doubts.iter().collect();
            for delivery in branch.held.iter().filter(|held| held.hash.to_string().starts_with(&digits)) {
                found.push(Held {
                    trail: history.view.id.clone(),
                    branch: branch.branch.clone(),
                    submitter: submitter(&history, delivery),
                    expires: delivery.first_seen.after(window),
                    raises_doubt: doubts.contains(&delivery.explanation),
                    released_by: remedy(delivery.decision.reason),
                    delivery: delivery.clone(),
                });
            }
        }
    }
    found.sort_by_key(|held| (held.delivery.first_seen, held.trail.root, held.delivery.number));
    Ok(found)
}

async fn find_one_hop(
    instance: &Instance,
    context: &Context,
    arguments: &Arguments,
    digits: &str,
) -> Result<Vec<Held>> {
    let found = find(instance, context, arguments, digits).await?;
    let Some(first) = found.first() else {
        bail!("no held hop has a hash that starts with {digits:?}; `hopseal held list` shows them")
    };
    if found.iter().any(|held| held.delivery.hash != first.delivery.hash) {
        bail!("several held hops have a hash that starts with {digits:?}; give more of its digits");
    }
    Ok(found)
}

fn submitter(history: &History, delivery: &DeliveryView) -> Option<Submitter> {
    let (_, record) = history.record(delivery.number)?;
    matches!(record.body, Body::Step { step: Step::Delivered { .. }, .. }).then(|| record.submitter.clone())
}

fn list(mut held: Vec<Held>, now: Timestamp, out: &mut Out) -> Result<()> {
    let all = held.len();
    held.retain(|held| held.expires >= now);
    if held.len() < all {
        let left_out = count(all - held.len(), "held delivery is", "held deliveries are");
        out::notice(format_args!(
            "{left_out} past the observation window, and not listed; a longer --window lists all."
        ));
    }
    if out.json {
        return held.iter().try_for_each(|held| out.object(held));
    }
    if held.is_empty() {
        if all == 0 {
            out::notice("Nothing is held.");
        }
        return Ok(());
    }
    let row = |Held { trail, branch, delivery, .. }: &Held| {
        let reason = delivery.decision.reason.map(|reason| reason.to_string()).unwrap_or_default();
        let (hop, since) = (delivery.hash.short(), delivery.first_seen.to_string());
        [
            hop,
            trail.root.short(),
            trail.tenant.to_string(),
            branch.to_string(),
            delivery.author.to_string(),
            reason,
            since,
        ]
    };
    out.table(["HOP", "TRAIL", "TENANT", "BRANCH", "AUTHOR", "REASON", "SINCE"], held.iter().map(row))
}

fn explain(held: &Held, out: &mut Out) -> Result<()> {
    if out.json {
        return out.object(held);
    }
    let Held { trail, branch, delivery, submitter, expires, raises_doubt, released_by } = held;
    let submitter = submitter.as_ref().map(|submitter| format!(", from {submitter}")).unwrap_or_default();
    let signature =
        if delivery.decision.signature_checked { "holds" } else { "couldn't be checked, so it blames nobody" };
    let effect = if *raises_doubt {
        format!("{branch} reads provenance_unconfirmed")
    } else {
        "none, as it can't change the story".to_owned()
    };
    [
        format!("{}: {}", delivery.decision, delivery.explanation),
        format!("  trail:       {trail}"),
        format!("  first seen:  {}{submitter}", delivery.first_seen),
        format!("  signature:   {signature}"),
        format!("  effect:      {effect}"),
        format!("  released by: {released_by}"),
        format!("  expires:     {expires}"),
    ]
    .iter()
    .try_for_each(|line| out.line(line))
}
