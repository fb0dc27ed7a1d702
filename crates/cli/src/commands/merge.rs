use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use hopseal::evidence::{BundleCheck, VerifierKey, deliveries_in, verify_bundle};
use hopseal::{Line, Tenant};
use hopseal_api::peers::ListPeers;
use indicatif::ProgressBar;

use super::reconcile::read::{self, CHUNK_LINES, Chunk, Chunks};
use super::reconcile::tally::Tally;
use crate::context::{Context, IfMissing};
use crate::out::{self, Out};
use crate::{Exit, files};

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
        trust.is_some() || context.has_instance(),
        "a new data folder needs --trust FILE, since a bundle's own trust isn't taken"
    );
    let api = context.writer_with(IfMissing::Create, context.config(), None).await?;
    let keys = if key.is_empty() {
        api.call(ListPeers {}).await?.items.into_iter().map(|status| status.peer.key).collect()
    } else {
        key
    };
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
    tally.set_trust(&api, trust).await?;
    super::reconcile::decide(&api, chunks(path, header.tenant.clone(), &progress), &mut tally, &progress).await?;
    progress.finish_and_clear();
    let exit = tally.finish()?;
    api.close().await?;
    Ok(if report.is_ok() { exit } else { Exit::Finding })
}

fn chunks(bundle: PathBuf, tenant: Tenant, progress: &ProgressBar) -> Chunks {
    let progress = progress.clone();
    read::on_own_thread(move |chunks| {
        let mut deliveries = deliveries_in(files::open(&bundle, &progress)?, tenant);
        loop {
            let mut chunk = Chunk { file: 0, numbers: Vec::new(), lines: Vec::new() };
            for next in deliveries.by_ref().take(CHUNK_LINES) {
                let (number, delivery) = next.with_context(|| files::cannot_read(&bundle))?;
                chunk.numbers.push(number);
                chunk.lines.push(Line::Bytes(delivery.to_string().into()));
            }
            if chunk.lines.is_empty() || chunks.blocking_send(Ok(chunk)).is_err() {
                return Ok(());
            }
        }
    })
}
