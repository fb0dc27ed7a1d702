use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use hopseal::Tenant;
use hopseal::evidence::{BundleCheck, verify_bundle};
use hopseal_api::instance::GetKey;
use hopseal_api::retention::{
    ArchiveTrails, Expired, ExpiredTrail, GetRetention, ListExpired, PlaceHold, ReleaseHold, RemoveExpired, Retention,
    SetRetention,
};
use indicatif::ProgressBar;

use crate::Exit;
use crate::api::Api;
use crate::context::{Context, IfMissing};
use crate::files::{self, NewFile};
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
    let api = match arguments.action {
        Action::Show(_) | Action::Run { dry_run: true, .. } => context.reader().await?,
        _ => context.writer(IfMissing::Fail).await?,
    };
    let retention = match arguments.action {
        Action::Show(Of { tenant }) => api.call(GetRetention { tenant }).await?,
        Action::Set { of, keep } => {
            api.call(SetRetention { tenant: of.tenant, keep_seconds: Some(keep.as_secs()) }).await?
        }
        Action::Off(Of { tenant }) => api.call(SetRetention { tenant, keep_seconds: None }).await?,
        Action::Hold { of, name, trail } => api.call(PlaceHold { tenant: of.tenant, name, trail }).await?,
        Action::Release { of, name } => api.call(ReleaseHold { tenant: of.tenant, name }).await?,
        Action::Run { of: Of { tenant }, dry_run, archive } => {
            let spinner = out::spinner("applying retention");
            let expired = match archive {
                Some(path) => archive_and_remove(&api, tenant, &path).await?,
                None if dry_run => api.call(ListExpired { tenant }).await?,
                None => api.call(RemoveExpired { tenant, only: None }).await?,
            };
            spinner.finish_and_clear();
            api.close().await?;
            print_expired(&expired, if dry_run { "would remove" } else { "removed" }, out)?;
            return Ok(Exit::Done);
        }
    };
    api.close().await?;
    print_retention(&retention, out)?;
    Ok(Exit::Done)
}

/// The archive is about to be the only copy, so it is read back from the disk and verified before anything is removed.
async fn archive_and_remove(api: &Api, tenant: Tenant, path: &Path) -> Result<Expired> {
    ensure!(!files::is_stdin(path), "an archive must be a file, since it is read back before anything is removed");
    let name = path.display();
    let expired = api.call(ListExpired { tenant: tenant.clone() }).await?;
    if expired.trails.is_empty() {
        return Ok(api.call(RemoveExpired { tenant, only: Some(Default::default()) }).await?);
    }
    ensure!(
        !path.exists(),
        "{name} exists, and may be the only copy of removed trails; keep it, and choose another name"
    );
    let trails = expired.trails.iter().map(|one| one.trail.root).collect();
    let (file, writer) = NewFile::create(path)?;
    file.fill(api.call(ArchiveTrails { tenant: tenant.clone(), trails }).await?).await?;
    file.keep(writer)?;
    let check = BundleCheck::new(api.call(GetKey {}).await?.key);
    let report = verify_bundle(files::open(path, &ProgressBar::hidden())?, &check)?;
    ensure!(report.is_ok(), "the archive doesn't verify, so nothing was removed: {}", report.findings[0]);
    let archived = expired.trails.iter().map(|one| (one.trail.root, one.records)).collect();
    api.call(RemoveExpired { tenant, only: Some(archived) }).await.with_context(|| {
        format!(
            "{name} is complete, and some of its trails may have been removed; keep it, and run again with another name"
        )
    })
}

fn print_retention(retention: &Retention, out: &mut Out) -> Result<()> {
    if out.json {
        return out.object(retention);
    }
    let period =
        retention.keep().map(|keep| format!("for {} after their last record", humantime::format_duration(keep)));
    out.line(format_args!("tenant {} keeps its trails {}", retention.tenant, period.as_deref().unwrap_or("for ever")))?;
    for hold in &retention.holds {
        let what = hold.trail.map_or_else(|| "every trail".to_owned(), |root| format!("trail {}", root.short()));
        out.line(format_args!("  hold {} on {what}, since {}", hold.name, hold.since))?;
    }
    Ok(())
}

fn print_expired(Expired { trails, held, .. }: &Expired, verb: &str, out: &mut Out) -> Result<()> {
    for expired @ ExpiredTrail { trail, status, records, last_observed } in trails {
        let root = trail.root;
        out.result(expired, format_args!("{verb} trail {root}  {status}, {records} records, last at {last_observed}"))?;
    }
    out.flush()?;
    out::notice(format_args!("Retention {verb} {}; holds keep {held} more.", count(trails.len(), "trail", "trails")));
    Ok(())
}
