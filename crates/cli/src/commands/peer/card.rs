//! Writing a peer card, and adding a peer from one.

use std::io::Write;
use std::path::Path;

use anyhow::{Context as _, Result};
use hopseal_api::peers::{AddPeer, MakePeerCard, PeerCard};

use super::Addition;
use crate::commands::trust::file::TrustFile;
use crate::context::{Context, IfMissing};
use crate::files::{self, NewFile};
use crate::out;

pub(super) async fn write(context: &Context, request: MakePeerCard, path: &Path, force: bool) -> Result<()> {
    let (file, mut writer) = NewFile::for_output(path, force)?;
    let card = context.writer(IfMissing::Create).await?.call_and_close(request).await?;
    writeln!(writer, "{}", serde_json::to_string_pretty(&card)?)?;
    file.replace(writer)?;
    out::notice(format_args!(
        "Wrote {}. Have the other side confirm its key with you: {}",
        files::name(path),
        card.key
    ));
    Ok(())
}

pub(super) async fn add(context: &Context, addition: Addition) -> Result<()> {
    let Addition { card: path, name, tenant: tenants, agent: agents, replica, url } = addition;
    let card: PeerCard = serde_json::from_str(&files::read_text(&path)?)
        .with_context(|| format!("{} isn't a peer card", files::name(&path)))?;
    let key = card.key.clone();
    let request =
        AddPeer { name: name.clone(), card, tenants: tenants.iter().cloned().collect(), agents, replica, url };
    let added = context.writer(IfMissing::Create).await?.call_and_close(request).await?;

    let has_newcomers = !added.newly_trusted.is_empty();
    if let Some(path) = context.trust.as_deref().filter(|_| has_newcomers) {
        let update = || {
            let mut file = TrustFile::read(path)?;
            added.newly_trusted.iter().try_for_each(|agent| file.add(agent.id(), &tenants, agent.keys()))?;
            file.save()
        };
        update().context("the peer was added, but the trust file lacks its agents; run the command again")?;
    }
    for id in &added.with_other_keys {
        out::notice(format_args!(
            "The card has other keys for {id}. The trust file's stay; `hopseal trust add` adds one."
        ));
    }
    out::notice(format_args!("Added peer {name} with the key {key}, and these agents:"));
    added.agents.iter().for_each(|id| out::notice(format_args!("  {id}")));
    if has_newcomers && context.trust.is_none() {
        out::notice(
            "They are recorded as trusted. A trust file without them would replace that: pass --trust to add them to it.",
        );
    }
    Ok(())
}
