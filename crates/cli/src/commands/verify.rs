use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use hopseal::evidence::{BundleCheck, Finding, Provenance, Report, Scope, VerifierKey, verify_bundle};
use hopseal::store::StoreError;
use hopseal::{BranchStatus, FolderError, Trust, VerifyOptions};

use crate::context::Context;
use crate::out::{self, Out, count};
use crate::{Exit, files};

/// How many troubled trails are drawn for a person. `--json` has more.
const TROUBLED_SHOWN: usize = 20;

/// Check every signature, decision and tree hash of the data folder, or of a bundle
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if the evidence was tampered with, cut short or wrongly decided. Provenance is reported apart from that.
Here --trust is your own trust file: it isn't recorded, and gives a second report on provenance.

Examples:
  hopseal verify --checkpoint acme.checkpoint
  hopseal verify trail.jsonl --key operator.vkey")]
pub(crate) struct Arguments {
    /// A bundle to check offline, with no data folder; - is standard input
    #[arg(requires = "key")]
    pub(super) bundle: Option<PathBuf>,
    /// The instance's verifier key, or a file that holds it
    #[arg(long, value_name = "VKEY", value_parser = files::verifier_key)]
    key: Vec<VerifierKey>,
    /// A checkpoint saved earlier, which the log must extend
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// The key of a witness that must have cosigned everything that is checked, or a file that holds it
    #[arg(long, value_name = "VKEY", value_parser = files::verifier_key)]
    witness: Vec<VerifierKey>,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let saved = arguments.checkpoint.iter().map(|path| files::read_checkpoint(path)).collect::<Result<_>>()?;
    let own_trust = context.trust_file()?;
    let report = match (&arguments.bundle, arguments.key.first()) {
        (Some(path), Some(key)) => {
            let mut check = BundleCheck::new(key.clone());
            (check.keys, check.saved, check.own_trust) = (arguments.key, saved, own_trust);
            check.witnesses = arguments.witness;
            let progress = out::progress("verifying", files::size(path)?);
            verify_bundle(files::open(path, &progress)?, &check)
                .with_context(|| format!("can't check {}", files::name(path)))?
        }
        _ => match verify_folder(context, &arguments, saved, own_trust).await {
            Err(error) if is_damage(&error) => Finding::new("the data folder", error).into(),
            other => other?,
        },
    };
    // A reader that stops early mustn't turn a finding into success.
    print(&report, out).or_else(|error| error.downcast().map(|out::ClosedPipe| ()))?;
    Ok(Exit::finding_if(!report.is_ok()))
}

async fn verify_folder(
    context: &Context,
    arguments: &Arguments,
    saved: Vec<String>,
    own_trust: Option<Trust>,
) -> Result<Report> {
    let folder = context.folder()?;
    if folder.storage().store.logs().await?.iter().all(|head| head.len == 0) {
        bail!("{} has no records yet, so there is nothing to verify", context.data().display());
    }
    let instance = context.read_in(&folder).await?;
    let (mut check, progress) = (VerifyOptions::default(), out::progress("verifying", Some(0)));
    (check.saved, check.own_trust, check.witnesses) = (saved, own_trust, arguments.witness.clone());
    check.progress = Some(Arc::new(move |done, all| progress.update(|bar| (bar.set_len(all), bar.set_pos(done)).1)));
    let mut report = instance.verify(check).await?;
    for key in arguments.key.iter().filter(|key| !instance.keys().iter().any(|own| own.key == **key)) {
        report.add(Finding::new("the data folder", format!("its instance never had the key {key}")));
    }
    Ok(report)
}

fn is_damage(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(hopseal::Error::is_damage)
        || matches!(error.downcast_ref(), Some(FolderError::Store(StoreError::Damaged { .. })))
        || matches!(error.downcast_ref(), Some(StoreError::Damaged { .. }))
}

fn print(report: &Report, out: &mut Out) -> Result<()> {
    if out.json {
        #[derive(serde::Serialize)]
        struct Shown<'a> {
            ok: bool,
            status: Option<BranchStatus>,
            #[serde(flatten)]
            report: &'a Report,
        }
        return out.object(&Shown {
            ok: report.is_ok(),
            status: report.is_ok().then(|| report.provenance.status()),
            report,
        });
    }
    if let Some(header) = &report.bundle {
        let scope = match &header.scope {
            Scope::Tenant => "the whole log".to_owned(),
            Scope::Trail(root) => format!("trail {root}"),
            Scope::Period { since, until } => {
                let bound = |word, time: &Option<_>| {
                    time.map(|time: hopseal::Timestamp| format!(" {word} {time}")).unwrap_or_default()
                };
                format!("the trails active{}{}", bound("from", since), bound("until", until))
            }
            _ => "archived trails".to_owned(),
        };
        out.line(format_args!("bundle:     {scope} of tenant {}, as of {}", header.tenant, header.as_of))?;
    }
    if !report.is_ok() {
        let findings = count(report.findings.len() as u64 + report.more_findings, "finding", "findings");
        out.line(format_args!("integrity:  FAILED, {findings}"))?;
        return report.findings.iter().try_for_each(|finding| out.line(format_args!("  {finding}")));
    }
    let removed =
        if report.removed > 0 { format!("; retention removed {} more", report.removed) } else { String::new() };
    out.line(format_args!(
        "integrity:  ok, {} checked and decided again{removed}",
        count(report.records, "record", "records")
    ))?;
    print_provenance("provenance:", &report.provenance, out)?;
    report.own_provenance.iter().try_for_each(|own| print_provenance("under your trust file:", own, out))
}

fn print_provenance(title: &str, provenance: &Provenance, out: &mut Out) -> Result<()> {
    let Provenance { confirmed, provenance_unconfirmed, forked, bad_signatures, troubled, .. } = provenance;
    let counts = format!(
        "{} confirmed, {provenance_unconfirmed} unconfirmed, {forked} forked",
        count(confirmed, "trail", "trails")
    );
    out.line(format_args!("{title} {} ({counts})", provenance.status()))?;
    if *bad_signatures > 0 {
        out.line(format_args!(
            "  {} not fit the keys that you list",
            count(bad_signatures, "signature does", "signatures do")
        ))?;
    }
    for trail in troubled.iter().take(TROUBLED_SHOWN) {
        for branch in trail.branches.iter().filter(|branch| branch.status > BranchStatus::Confirmed) {
            let why = branch.doubts.first().map(|doubt| format!(": {doubt}")).unwrap_or_default();
            out.line(format_args!("  trail {}, {} is {}{why}", trail.id.root.short(), branch.branch, branch.status))?;
        }
        if let Some(part) = trail.part {
            let hopseal::Part { number, of, .. } = part;
            let root = trail.id.root.short();
            out.line(format_args!(
                "  trail {root} is very large: that is from part {number} of {of}, and others may have more"
            ))?;
        }
    }
    Ok(())
}
