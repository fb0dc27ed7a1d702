use anyhow::{Result, bail};
use futures_util::TryStreamExt;
use hopseal::{Branch, Tenant, Timestamp};
use hopseal_api::instance::GetInstance;
use hopseal_api::quarantine::{Discard, FindHeld, HeldDelivery};

use crate::Exit;
use crate::api::Api;
use crate::context::{Context, IfMissing};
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

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let Arguments { action, tenant, branch } = arguments;
    let api = match action {
        Some(Action::Discard { .. }) => context.writer(IfMissing::Fail).await?,
        _ => context.reader_of(tenant.as_ref()).await?,
    };
    let all = FindHeld { tenant, branch, hash: None };
    match action {
        None | Some(Action::List) => list(find(&api, context, all).await?, api.call(GetInstance {}).await?.now, out)?,
        Some(Action::Explain { hash }) => {
            find_one_hop(&api, context, all, &hash).await?.iter().try_for_each(|held| explain(held, out))?;
        }
        Some(Action::Discard { hash, reason }) => {
            for held in find_one_hop(&api, context, all, &hash).await? {
                discard(&api, held, &reason, out).await?;
            }
        }
    }
    api.close().await?;
    Ok(Exit::Done)
}

/// Oldest first.
async fn find(api: &Api, context: &Context, request: FindHeld) -> Result<Vec<HeldDelivery>> {
    let mut found: Vec<_> = api.call(request).await?.try_collect().await?;
    found.sort_by_key(|held| (held.delivery.first_seen, held.trail.root, held.delivery.number));
    if let Some(window) = context.window {
        found.iter_mut().for_each(|held| held.expires = held.delivery.first_seen.after(window.into()));
    }
    Ok(found)
}

async fn find_one_hop(api: &Api, context: &Context, among: FindHeld, digits: &str) -> Result<Vec<HeldDelivery>> {
    let found = find(api, context, FindHeld { hash: Some(digits.to_owned()), ..among }).await?;
    let Some(first) = found.first() else {
        bail!("no held hop has a hash that starts with {digits:?}; `hopseal held list` shows them")
    };
    if found.iter().any(|held| held.delivery.hash != first.delivery.hash) {
        bail!("several held hops have a hash that starts with {digits:?}; give more of its digits");
    }
    Ok(found)
}

async fn discard(api: &Api, held: HeldDelivery, reason: &str, out: &mut Out) -> Result<()> {
    let HeldDelivery { trail, branch, delivery, .. } = held;
    api.call(Discard { tenant: trail.tenant, trail: trail.root, number: delivery.number, reason: reason.into() })
        .await?;
    let counts = delivery.decision.signature_checked;
    let effect = if counts { "its signature was checked, so it still counts as held" } else { "it no longer counts" };
    let json = serde_json::json!({"hash": delivery.hash, "trail": trail.root, "branch": branch, "counts": counts});
    out.result(&json, format_args!("discarded hop {} on {branch}; {effect}", delivery.hash.short()))
}

fn list(mut held: Vec<HeldDelivery>, now: Timestamp, out: &mut Out) -> Result<()> {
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
    let row = |HeldDelivery { trail, branch, delivery, .. }: &HeldDelivery| {
        let reason = delivery.decision.reason.map(|reason| reason.to_string()).unwrap_or_default();
        [
            delivery.hash.short(),
            trail.root.short(),
            trail.tenant.to_string(),
            branch.to_string(),
            delivery.author.to_string(),
            reason,
            delivery.first_seen.to_string(),
        ]
    };
    out.table(["HOP", "TRAIL", "TENANT", "BRANCH", "AUTHOR", "REASON", "SINCE"], held.iter().map(row))
}

fn explain(held: &HeldDelivery, out: &mut Out) -> Result<()> {
    if out.json {
        return out.object(held);
    }
    let HeldDelivery { trail, branch, delivery, submitter, expires, released_by } = held;
    let submitter = submitter.as_ref().map(|submitter| format!(", from {submitter}")).unwrap_or_default();
    let signature =
        if delivery.decision.signature_checked { "holds" } else { "couldn't be checked, so it blames nobody" };
    let effect = if delivery.raises_doubt {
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
