use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hopseal::evidence::{BundleCheck, verify_bundle};
use hopseal::{Expired, ExpiredTrail, Instance, Tenant};
use serde_json::json;

use crate::Exit;
use crate::context::Context;
use crate::files::{self, NewFile};
use crate::lookup::find_trail;
use crate::out::{self, Out, count};

/// Set how long a tenant's trails are kept, place legal holds, and remove what has expired
#[derive(clap::Args)]
#[command(after_help = "\
Nothing is removed unless a period is set and `run` is called.

Examples:
  hopseal retention set --tenant acme --keep 400days
  hopseal retention hold --tenant acme --name matter-17 --trail f674839c
  hopseal retention release --tenant acme --name matter-17
  hopseal retention show --tenant acme
  hopseal retention off --tenant acme
  hopseal retention run --tenant acme --dry-run
  hopseal retention run --tenant acme --archive acme-2026.jsonl")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Args)]
struct Of {
    /// Whose trails
    #[arg(long)]
    tenant: Tenant,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the period and the holds
    Show(Of),
    /// Set how long a trail is kept after its last record
    Set {
        #[command(flatten)]
        of: Of,
        /// Such as 90days or 7years
        #[arg(long, value_name = "DURATION")]
        keep: humantime::Duration,
    },
    /// Keep everything again
    Off(Of),
    /// Place a legal hold on the tenant, or on one trail
    Hold {
        #[command(flatten)]
        of: Of,
        /// The matter that it is for
        #[arg(long)]
        name: String,
        /// Only this trail
        #[arg(long, value_name = "ID")]
        trail: Option<String>,
    },
    /// Release the holds of one name
    Release {
        #[command(flatten)]
        of: Of,
        /// The name under which they were placed
        #[arg(long)]
        name: String,
    },
    /// Remove the trails that have expired
    Run {
        #[command(flatten)]
        of: Of,
        /// Only list what would go
        #[arg(long, conflicts_with = "archive")]
        dry_run: bool,
        /// First write them to this new bundle, and check it
        #[arg(long, value_name = "FILE")]
        archive: Option<PathBuf>,
    },
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let instance = match arguments.action {
        Action::Show(_) | Action::Run { dry_run: true, .. } => context.read().await?,
        _ => context.open().await?,
    };
    let submitter = &context.submitter;
    let Of { tenant } = match arguments.action {
        Action::Show(of) => of,
        Action::Set { of, keep } => {
            instance.set_retention(submitter, &of.tenant, Some(keep.into())).await.map(|()| of)?
        }
        Action::Off(of) => instance.set_retention(submitter, &of.tenant, None).await.map(|()| of)?,
        Action::Hold { of, name, trail } => {
            let root = match trail {
                Some(digits) => Some(find_trail(&instance, &digits, Some(&of.tenant)).await?.root),
                None => None,
            };
            instance.hold(submitter, &of.tenant, &name, root).await.map(|()| of)?
        }
        Action::Release { of, name } => instance.release(submitter, &of.tenant, &name).await.map(|()| of)?,
        Action::Run { of, dry_run, archive } => {
            expire(&instance, context, &of.tenant, dry_run, archive.as_deref(), out).await?;
            return Ok(instance.close().await.map(|()| Exit::Done)?);
        }
    };
    let retention = instance.retention(&tenant).await?;
    instance.close().await?;
    if out.json {
        let keep_seconds = retention.keep().map(|keep| keep.as_secs());
        return out
            .object(&json!({"tenant": tenant, "keep_seconds": keep_seconds, "holds": retention.holds}))
            .map(|()| Exit::Done);
    }
    let period =
        retention.keep().map(|keep| format!("for {} after their last record", humantime::format_duration(keep)));
    out.line(format_args!("tenant {tenant} keeps its trails {}", period.as_deref().unwrap_or("for ever")))?;
    for hold in retention.holds {
        let what = hold.trail.map_or_else(|| "every trail".to_owned(), |root| format!("trail {}", root.short()));
        out.line(format_args!("  hold {} on {what}, since {}", hold.name, hold.since))?;
    }
    Ok(Exit::Done)
}

async fn expire(
    instance: &Instance,
    context: &Context,
    tenant: &Tenant,
    dry_run: bool,
    archive: Option<&Path>,
    out: &mut Out,
) -> Result<()> {
    ensure!(
        instance.retention(tenant).await?.keep().is_some(),
        "tenant {tenant} keeps everything; `hopseal retention set` gives it a period"
    );
    if !dry_run {
        instance.check_right_to_remove().await?;
    }
    let spinner = out::spinner("applying retention");
    let expired = instance.expired(tenant).await?;
    if let Some(path) = archive.filter(|_| !expired.trails.is_empty()) {
        write_archive(instance, &expired, path).await?;
    }
    let held = expired.held;
    let trails = if dry_run { expired.trails } else { instance.remove(&context.submitter, expired).await? };
    spinner.finish_and_clear();

    let verb = if dry_run { "would remove" } else { "removed" };
    for expired @ ExpiredTrail { trail, status, records, last_observed, .. } in &trails {
        out.result(
            expired,
            format_args!("{verb} trail {}  {status}, {records} records, last at {last_observed}", trail.root),
        )?;
    }
    out.flush()?;
    out::notice(format_args!("Retention {verb} {}; holds keep {held} more.", count(trails.len(), "trail", "trails")));
    Ok(())
}

/// The archive is about to be the only copy, so it is read back from the disk and verified.
async fn write_archive(instance: &Instance, expired: &Expired, path: &Path) -> Result<()> {
    ensure!(!path.exists(), "{} exists, and an archive is never replaced; choose another name", path.display());
    let (file, writer) = NewFile::create(path)?;
    file.keep(
        instance
            .archive(&expired.tenant, Vec::from_iter(expired.trails.iter().map(|one| one.trail.root)), writer)
            .await?,
    )?;
    let report =
        verify_bundle(files::open(path, &indicatif::ProgressBar::hidden())?, &BundleCheck::new(instance.key()))?;
    ensure!(report.is_ok(), "the archive doesn't verify, so nothing was removed: {}", report.findings[0]);
    Ok(())
}
