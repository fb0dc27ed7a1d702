//! Revoking and reinstating a key in a data folder, and keeping the trust file in step.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use hopseal::Timestamp;
use hopseal_api::trust::{GetTrust, ReinstateKey, RevokeKey};

use super::file::TrustFile;
use super::{KeyName, report};
use crate::api::Api;
use crate::context::{Context, IfMissing};
use crate::out::{self, Out};
use crate::{Exit, files};

/// Whether `trust revoke` is to record the revocation, and not only to edit the file.
pub(super) fn is_for_instance(file: &Path, context: &Context) -> bool {
    let has_no_file = context.trust.is_none() && !file.exists();
    context.data.is_some() || context.server_url().is_some() || (has_no_file && context.has_instance())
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
    let request = RevokeKey { agent: agent.clone(), kid: kid.clone(), since, decisions: true };
    let api = open(context).await.context("the revocation isn't recorded")?;
    let changed =
        api.call_and_close(request).await.context("the revocation may not be recorded; repeat this command")?;
    if let Err(error) = edited {
        out::notice(format_args!("The trust file is unchanged, which can't withdraw the revocation: {error:#}"));
    }
    report(format_args!("the revocation of key {kid} of {agent}"), changed, out)
}

/// The file is edited first, since one that still had the revocation would bring it back.
pub(super) async fn reinstate(
    KeyName { agent, kid }: &KeyName,
    reason: Option<&str>,
    path: &Path,
    context: &Context,
    out: &mut Out,
) -> Result<Exit> {
    let api = open(context).await?;
    let is_revoked = api.call(GetTrust {}).await?.agent(agent).and_then(|entry| entry.key(kid)?.revoked).is_some();
    ensure!(is_revoked, "the recorded trust doesn't revoke key {kid} of {agent}; `hopseal trust list` shows its keys");
    let edited = edit(path, context, |file| {
        let is_revoked = file.listed_key(agent, kid).is_some_and(|key| key.revoked.is_some());
        if is_revoked {
            file.reinstate(agent, kid)?;
        }
        Ok(is_revoked)
    });
    edited.context("the key stays revoked")?;
    let request =
        ReinstateKey { agent: agent.clone(), kid: kid.clone(), reason: reason.map(str::to_owned), decisions: true };
    let changed = api.call_and_close(request).await?;
    report(format_args!("that key {kid} of {agent} is valid again"), changed, out)
}

/// Here `--trust` names the file to edit, and isn't recorded.
async fn open(context: &Context) -> Result<Api> {
    context.writer_with(IfMissing::Fail, context.config(), None).await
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
