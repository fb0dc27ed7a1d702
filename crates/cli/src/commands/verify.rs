use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use hopseal::evidence::{BundleCheck, Finding, Provenance, Report, Scope, VerifierKey, verify_bundle};
use hopseal::store::StoreError;
use hopseal::{BranchStatus, FolderError, Tenant, Tenants};
use hopseal_api::ErrorKind;
use hopseal_api::evidence::Verify;
use hopseal_api::tokens::WhoAmI;
use hopseal_service::Options;

use crate::api::Api;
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
    bundle: Option<PathBuf>,
    /// Only this tenant's log
    #[arg(long, conflicts_with = "bundle")]
    tenant: Option<Tenant>,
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
    let Arguments { bundle, tenant, key: keys, checkpoint, witness: witnesses } = arguments;
    let checkpoints = checkpoint.iter().map(|path| files::read_checkpoint(path)).collect::<Result<_>>()?;
    let own_trust = context.trust_file()?;
    let report = if let Some((path, key)) = bundle.as_ref().zip(keys.first()) {
        let mut check = BundleCheck::new(key.clone());
        check.keys = keys;
        check.saved = checkpoints;
        check.own_trust = own_trust;
        check.witnesses = witnesses;
        let progress = out::progress("verifying", files::size(path)?);
        verify_bundle(files::open(path, &progress)?, &check)
            .with_context(|| format!("can't check {}", files::name(path)))?
    } else {
        match verify_instance(context, Verify { tenant, keys, checkpoints, witnesses, own_trust }).await {
            Err(error) if is_damage(&error) => Finding::new("the data folder", error).into(),
            other => other?,
        }
    };
    match print(&report, out) {
        // A reader that stops early mustn't turn a finding into success.
        Err(error) if !error.is::<out::ClosedPipe>() => Err(error),
        _ => Ok(Exit::finding_if(!report.is_ok())),
    }
}

async fn verify_instance(context: &Context, request: Verify) -> Result<Report> {
    if let Some(client) = context.other_process()? {
        let api = Api::Remote(client);
        if let (None, Tenants::Only(_)) = (&request.tenant, &*api.call(WhoAmI {}).await?.grant.tenants) {
            out::notice("Only the logs of this token's tenants are checked.");
        }
        let _spinner = out::spinner("verifying");
        return Ok(api.call(request).await?);
    }
    let folder = context.folder()?;
    if folder.storage().store.logs().await?.iter().all(|head| head.len == 0) {
        bail!("{} has no records yet, so there is nothing to verify", context.data().display());
    }
    let bar = out::progress("verifying", Some(0));
    let mut options = Options::default();
    options.progress = Some(Arc::new(move |done, total| out::advance(&bar, done, total)));
    Ok(context.read_folder(folder, options).await?.call(request).await?)
}

fn is_damage(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(hopseal::Error::is_damage)
        || error.downcast_ref().map(hopseal_api::Error::kind) == Some(ErrorKind::Damaged)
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
