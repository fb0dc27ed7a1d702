use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use futures_util::TryStreamExt;
use hopseal::evidence::{Checkpoint, ConsistencyProof, InclusionProof, ProofError, VerifierKey};
use hopseal::{Lines, Tenant};
use hopseal_api::evidence::{ProveConsistency, ProveInclusion, ProveTrail};
use indicatif::ProgressBar;
use serde::Deserialize;
use serde_json::json;

use crate::context::Context;
use crate::out::Out;
use crate::{Exit, files};

/// Make or check inclusion and consistency proofs
#[derive(clap::Args)]
#[command(after_help = "\
Proofs are printed one JSON object a line, each with the signed checkpoints that it speaks of.

Examples:
  hopseal prove inclusion --trail f674839c --hop 36efd6 > proof.jsonl
  hopseal prove consistency --checkpoint acme.checkpoint > proof.jsonl
  hopseal prove check proof.jsonl --key operator.vkey")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Prove that records are in a log
    Inclusion {
        /// Whose log. With --index and without this, the instance's own
        #[arg(long)]
        tenant: Option<Tenant>,
        /// The record at this position
        #[arg(long, required_unless_present = "trail", conflicts_with = "trail")]
        index: Option<u64>,
        /// Every record of this trail
        #[arg(long, value_name = "ID")]
        trail: Option<String>,
        /// Only the deliveries of the hop whose hash starts so
        #[arg(long, value_name = "HASH", requires = "trail")]
        hop: Option<String>,
    },
    /// Prove that a log has only grown since a saved checkpoint
    Consistency {
        /// The saved checkpoint
        #[arg(long, value_name = "FILE")]
        checkpoint: PathBuf,
    },
    /// Check proofs offline. Exits 1 if one doesn't hold
    Check {
        /// A file of proofs; - is standard input
        proofs: PathBuf,
        /// The instance's verifier key, or a file that holds it
        #[arg(long, required = true, value_name = "VKEY", value_parser = files::verifier_key)]
        key: Vec<VerifierKey>,
    },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "it is neither an inclusion nor a consistency proof")]
enum Proof {
    Inclusion(InclusionProof),
    Consistency(ConsistencyProof),
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    match arguments.action {
        Action::Inclusion { tenant, trail: Some(trail), hop, .. } => {
            let api = context.reader().await?;
            let mut proofs = api.call(ProveTrail { tenant, trail, hop }).await?;
            while let Some(proof) = proofs.try_next().await? {
                out.object(&proof)?;
            }
        }
        Action::Inclusion { tenant, index, .. } => {
            let index = index.context("give --index or --trail")?;
            out.object(&context.reader().await?.call(ProveInclusion { tenant, index }).await?)?;
        }
        Action::Consistency { checkpoint } => {
            let checkpoint = files::read_checkpoint(&checkpoint)?;
            out.object(&context.reader().await?.call(ProveConsistency { tenant: None, checkpoint }).await?)?;
        }
        Action::Check { proofs, key } => return check(&proofs, &key, out),
    }
    Ok(Exit::Done)
}

fn check(path: &Path, keys: &[VerifierKey], out: &mut Out) -> Result<Exit> {
    let mut proofs = 0;
    let mut failed = false;
    for line in Lines::new(files::open(path, &ProgressBar::hidden())?) {
        let (number, line) = line.with_context(|| files::cannot_read(path))?;
        let proof = serde_json::from_slice(line.bytes().unwrap_or_default())
            .with_context(|| format!("{}:{number}", files::name(path)))?;
        let (ok, says) = shown_by(&proof, keys).map_or_else(|error| (false, error.to_string()), |says| (true, says));
        proofs += 1;
        failed |= !ok;
        out.result(
            &json!({"line": number, "ok": ok, "says": says}),
            format_args!("{}: {says}", if ok { "ok" } else { "FAILED" }),
        )?;
    }
    ensure!(proofs > 0, "{} holds no proof", files::name(path));
    Ok(Exit::finding_if(failed))
}

fn shown_by(proof: &Proof, keys: &[VerifierKey]) -> Result<String, ProofError> {
    Ok(match proof {
        Proof::Inclusion(proof) => {
            let (Checkpoint { origin, size, .. }, record) = proof.verify(keys)?;
            let delivery = record.as_ref().and_then(|record| record.delivery());
            let what =
                delivery.map(|delivery| format!(", hop {} delivered on {},", delivery.hop().hash(), delivery.branch()));
            format!("record {}{} is among the first {size} of {origin}", proof.index, what.unwrap_or_default())
        }
        Proof::Consistency(proof) => {
            let (old, new) = proof.verify(keys)?;
            format!("the first {} records of {} are unchanged among its first {}", old.size, old.origin, new.size)
        }
    })
}
