//! Keeps an old copy of the trust file from bringing back what has since been taken away.
//!
//! A right counts as taken away if an earlier version of the trust gave it, and the recorded one doesn't. A right that
//! no version ever gave is new, so the file that gives it can't be an old copy.

use hopseal_core::{Agent, Tenants, Trust, TrustedKey};

use super::revocations::{self, Revoked, entry};
use super::versions::Versions;
use crate::error::Error;

/// What to record for `file`. The agents that don't get what it gives them are added to `not_restored`.
pub(super) fn load(
    file: &Trust,
    recorded: &Trust,
    versions: &Versions,
    not_restored: &mut Vec<String>,
) -> Result<Trust, Error> {
    let mut trust = file.clone();
    for id in versions.agents() {
        let Some(listed) = file.agent(id) else { continue };
        let earlier: Vec<_> = versions.entries_of(id).collect();
        let allowed = without_old_rights(listed, recorded.agent(id).map(|agent| &**agent), &earlier)?;
        if allowed != **listed {
            not_restored.push(id.to_string());
            if allowed.keys().is_empty() {
                trust.remove(id)
            } else {
                trust.insert(allowed)
            };
        }
    }
    // A plain copy of an earlier version mustn't remove the agents and keys that came later either.
    let revoked = Revoked::in_any([recorded, file]);
    let is_as_in_file = |id: &_, entry: Option<&Agent>| {
        usable(entry, &revoked) == usable(file.agent(id).map(|agent| &**agent), &revoked)
    };
    if !not_restored.is_empty() && versions.has_version(is_as_in_file) {
        return revocations::with_those_of(recorded, file);
    }
    Ok(trust)
}

/// An entry's tenants and unrevoked keys, if it has such a key.
fn usable<'a>(entry: Option<&'a Agent>, revoked: &Revoked) -> Option<(&'a Tenants, Vec<&'a TrustedKey>)> {
    let keys: Vec<_> = entry?.keys().iter().filter(|key| revoked.since(key).is_none()).collect();
    (!keys.is_empty()).then_some((entry?.tenants(), keys))
}

fn without_old_rights(listed: &Agent, recorded: Option<&Agent>, earlier: &[&Agent]) -> Result<Agent, Error> {
    let mut keys = Vec::new();
    let mut has_new_key = false;
    for key in listed.keys() {
        let before: Vec<_> = earlier.iter().filter_map(|entry| same_key(entry, key)).collect();
        match recorded.and_then(|entry| same_key(entry, key)) {
            Some(now) => keys.push(without_old_lifetime(key, now, &before)),
            None if key.revoked.is_some() => keys.push(key.clone()),
            None if before.is_empty() => {
                has_new_key = true;
                keys.push(key.clone());
            }
            None => {}
        }
    }
    let nowhere = Tenants::from_iter([]);
    let now = recorded.map_or(&nowhere, Agent::tenants);
    // A removed agent that comes with a new key is being added again on purpose.
    let tenants = match has_new_key && *now == nowhere {
        true => listed.tenants().clone(),
        false => without_old_tenants(listed.tenants(), now, earlier),
    };
    entry(listed.id(), tenants, keys)
}

fn same_key<'a>(entry: &'a Agent, key: &TrustedKey) -> Option<&'a TrustedKey> {
    entry.key(&key.kid).filter(|other| other.key == key.key)
}

fn without_old_lifetime(key: &TrustedKey, now: &TrustedKey, before: &[&TrustedKey]) -> TrustedKey {
    let mut allowed = key.clone();
    let ends_later = key.expires.unwrap_or(u64::MAX) > now.expires.unwrap_or(u64::MAX);
    if ends_later && before.iter().any(|old| old.expires == key.expires) {
        allowed.expires = now.expires;
    }
    if key.not_before < now.not_before && before.iter().any(|old| old.not_before == key.not_before) {
        allowed.not_before = now.not_before;
    }
    allowed
}

fn without_old_tenants(listed: &Tenants, now: &Tenants, earlier: &[&Agent]) -> Tenants {
    let was_named =
        |tenant| earlier.iter().any(|entry| matches!(entry.tenants(), Tenants::Only(named) if named.contains(tenant)));
    match listed {
        Tenants::All if earlier.iter().any(|entry| *entry.tenants() == Tenants::All) => now.clone(),
        Tenants::All => Tenants::All,
        Tenants::Only(tenants) => {
            tenants.iter().filter(|tenant| now.contains(tenant) || !was_named(*tenant)).cloned().collect()
        }
    }
}
