//! Revoking and reinstating a key in a data folder, and keeping the trust file in step.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use hopseal::{Instance, Timestamp};

use super::file::TrustFile;
use super::{KeyName, report};
use crate::context::Context;
use crate::out::{self, Out};
use crate::{Exit, files};

/// Whether `trust revoke` is to record the revocation, and not only to edit the file.
pub(super) fn is_for_folder(file: &Path, context: &Context) -> bool {
    let has_no_file = context.trust.is_none() && !file.exists();
    (context.names_data() || has_no_file) && context.data().exists()
}

/// The file is edited even if the folder fails, and the other way round, so that the revocation lands somewhere.
pub(super) async fn revoke(
    KeyName { agent, kid }: &KeyName,
    since: Timestamp,
    path: &Path,
    context: &Context,
    out: &mut Out,
) -> Result<Exit> {
    let edited = edit(path, context, |file| {
        let is_listed = file.listed_key(agent, kid).is_some();
        if is_listed {
            file.revoke(agent, kid, since.seconds())?;
        }
        Ok(is_listed)
    });
    let instance = open(context).await?;
    let redecided = instance.revoke_key(&context.submitter, agent, kid, since).await?;
    instance.close().await?;
    if let Err(error) = edited {
        out::notice(format_args!("The trust file is unchanged, which can't withdraw the revocation: {error:#}"));
    }
    report(format_args!("the revocation of key {kid} of {agent}"), &redecided, out)
}

/// The file is edited first, since one that still had the revocation would bring it back.
pub(super) async fn reinstate(
    KeyName { agent, kid }: &KeyName,
    reason: Option<&str>,
    path: &Path,
    context: &Context,
    out: &mut Out,
) -> Result<Exit> {
    let instance = open(context).await?;
    instance.refresh(None).await?;
    let is_revoked = instance.trust().agent(agent).and_then(|entry| entry.key(kid)?.revoked).is_some();
    ensure!(is_revoked, "the recorded trust doesn't revoke key {kid} of {agent}; `hopseal trust list` shows its keys");
    let edited = edit(path, context, |file| {
        let is_revoked = file.listed_key(agent, kid).is_some_and(|key| key.revoked.is_some());
        if is_revoked {
            file.reinstate(agent, kid)?;
        }
        Ok(is_revoked)
    });
    edited.context("the key stays revoked")?;
    let redecided = instance.reinstate_key(&context.submitter, agent, kid, reason).await?;
    instance.close().await?;
    report(format_args!("that key {kid} of {agent} is valid again"), &redecided, out)
}

/// Here `--trust` names the file to edit, and isn't recorded.
async fn open(context: &Context) -> Result<Instance> {
    match context.served_instance() {
        Some(instance) => Ok(instance),
        None => context.open_in(&*context.folder()?, context.config()).await,
    }
}

/// Edits the trust file, if there is one. `change` says whether it has changed anything.
fn edit(path: &Path, context: &Context, change: impl FnOnce(&mut TrustFile) -> Result<bool>) -> Result<()> {
    if !path.exists() {
        ensure!(context.trust.is_none(), "there is no trust file {}", files::name(path));
        return Ok(());
    }
    let mut file = TrustFile::read(path)?;
    if change(&mut file)? {
        file.save()?;
        out::notice(format_args!("Saved {}.", files::name(path)));
    }
    Ok(())
}
