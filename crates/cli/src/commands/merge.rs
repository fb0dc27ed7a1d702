use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use hopseal::evidence::{BundleCheck, VerifierKey, deliveries_in, verify_bundle};

use super::reconcile::tally::{Place, Tally};
use crate::context::Context;
use crate::out::{self, Out};
use crate::{Exit, files};

const CHUNK: usize = 8192;

/// Decide the deliveries in another instance's bundle, as if they had been pulled from it
#[derive(clap::Args)]
#[command(after_help = "\
The bundle's verdicts and trust are left behind. Exit codes are those of `reconcile`; a bundle that was changed after
signing exits 1, and nothing of it is merged.

Example:
  hopseal merge theirs.jsonl --key theirs.vkey")]
pub(crate) struct Arguments {
    /// The bundle
    bundle: PathBuf,
    /// Its instance's verifier key, or a file that holds it [default: the peers' keys]
    #[arg(long, value_name = "VKEY", value_parser = files::verifier_key)]
    key: Vec<VerifierKey>,
    /// Explain every decision, and not only what is rejected or stays held
    #[arg(short, long)]
    verbose: bool,
}

pub(crate) async fn run(
    Arguments { bundle: path, key, verbose }: Arguments,
    context: &Context,
    out: &mut Out,
) -> Result<Exit> {
    let size = files::size(&path)?.context("a bundle is read twice, so it must be a plain file")?;
    let trust = context.trust_file()?;
    ensure!(
        trust.is_some() || context.data().exists(),
        "a new data folder needs --trust FILE, since a bundle's own trust isn't taken"
    );
    let instance = context.open_or_create(context.config()).await?;
    let keys =
        if key.is_empty() { instance.peers().await?.into_iter().map(|status| status.peer.key).collect() } else { key };
    let mut check = BundleCheck::new(
        keys.first().context("give the other instance's key with --key, or add it as a peer")?.clone(),
    );
    check.keys = keys;

    let progress = out::progress("merging", Some(2 * size));
    let report = verify_bundle(files::open(&path, &progress)?, &check).with_context(|| files::cannot_read(&path))?;
    progress.suspend(|| {
        report.findings.iter().for_each(|finding| out::notice(format_args!("{}: {finding}", files::name(&path))))
    });
    // A wrong verdict under a good signature is the other side's lie, and its deliveries are still evidence.
    let Some(header) = &report.bundle else {
        out::notice("Nothing was merged.");
        return Ok(Exit::Finding);
    };
    let mut tally = Tally::new(out, vec![files::name(&path)], verbose);
    if let Some(trust) = trust {
        instance
            .load_trust(&context.submitter, trust, None)
            .await?
            .iter()
            .try_for_each(|outcome| tally.redecided(outcome))?;
    }
    let (mut deliveries, mut in_flight) = (deliveries_in(files::open(&path, &progress)?, header.tenant.clone()), None);
    loop {
        let chunk = deliveries.by_ref().take(CHUNK).collect::<Result<(Vec<_>, Vec<_>), _>>();
        let (lines, chunk) = chunk.with_context(|| files::cannot_read(&path))?;
        let next =
            if lines.is_empty() { None } else { Some((lines, instance.enqueue(&context.submitter, chunk).await?)) };
        if let Some((lines, pending)) = std::mem::replace(&mut in_flight, next) {
            let receipts = pending.receipts().await?;
            progress.suspend(|| {
                lines
                    .into_iter()
                    .zip(&receipts)
                    .try_for_each(|(line, receipt)| tally.receipt(Place { file: 0, line }, receipt))
            })?;
        }
        if in_flight.is_none() {
            break;
        }
    }
    progress.finish_and_clear();
    let exit = tally.finish()?;
    instance.close().await?;
    Ok(if report.is_ok() { exit } else { Exit::Finding })
}
