//! Edits a trust file as JSON, so that members which Hopseal ignores are kept.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hopseal::{AgentId, KeyId, Tenant, Tenants, Trust, TrustedKey};
use serde_json::{Value, json};

use crate::files::{self, NewFile};
use crate::out;

pub(crate) struct TrustFile {
    path: PathBuf,
    /// As it was read. Since it passed, `json` has the shape that indexing assumes.
    trust: Trust,
    json: Value,
    /// Without it, an edit could undo a revocation that was made at the same time.
    _lock: File,
}

impl TrustFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        ensure!(!files::is_stdin(path), "standard input can't be edited; name the trust file with --trust");
        let _lock = files::lock_for_editing(path)?;
        let (trust, json) = match path.exists() {
            true => (files::read_trust(path)?, serde_json::from_str(&files::read_text(path)?)?),
            false => (Trust::default(), json!({"agents": []})),
        };
        ensure!(json.is_object(), "the trust file {} must be a JSON object", path.display());
        Ok(Self { path: path.to_owned(), trust, json, _lock })
    }

    pub(crate) fn save(self) -> Result<()> {
        let text = serde_json::to_string_pretty(&self.json)?;
        Trust::from_json(&text).context("the trust file was left as it was")?;
        let (file, mut writer) = NewFile::create(&self.path)?;
        writeln!(writer, "{text}")?;
        file.replace(writer)
    }

    pub(crate) fn add(&mut self, id: &AgentId, tenants: &[Tenant], keys: &[TrustedKey]) -> Result<()> {
        let known = self.trust.agent(id).cloned();
        if known.is_none() {
            ensure!(!tenants.is_empty() && !keys.is_empty(), "a new agent needs both --tenant and --key");
            list(&mut self.json["agents"])?.push(json!({"id": id, "tenants": [], "keys": []}));
        }
        let entry = self.entry(id)?;
        if let Tenants::Only(before) = known.as_ref().map_or(&Tenants::Only([].into()), |agent| agent.tenants()) {
            entry["tenants"] = json!(before.iter().chain(tenants).cloned().collect::<Tenants>());
        }
        for key in keys {
            match known.as_ref().and_then(|agent| agent.key(&key.kid)) {
                Some(listed) => ensure!(
                    listed.key == key.key,
                    "{id} has another key named {}; give the new one its own id",
                    key.kid
                ),
                None => list(&mut entry["keys"])?.push(json!(key)),
            }
        }
        Ok(())
    }

    pub(crate) fn rotate(&mut self, id: &AgentId, new: &TrustedKey, at: u64) -> Result<()> {
        for old in list(&mut self.entry(id)?["keys"])?.iter_mut().filter(|old| old["kid"] != new.kid.as_str()) {
            set_earlier(old, "exp", at)?;
        }
        self.add(id, &[], std::slice::from_ref(new))
    }

    pub(crate) fn listed_key(&self, id: &AgentId, kid: &KeyId) -> Option<&TrustedKey> {
        self.trust.agent(id)?.key(kid)
    }

    pub(crate) fn revoke(&mut self, id: &AgentId, kid: &KeyId, since: u64) -> Result<()> {
        set_earlier(self.key(id, kid)?, "revoked", since)
    }

    pub(crate) fn reinstate(&mut self, id: &AgentId, kid: &KeyId) -> Result<()> {
        self.key(id, kid)?.as_object_mut().context("a key in the trust file isn't an object")?.remove("revoked");
        Ok(())
    }

    fn key(&mut self, id: &AgentId, kid: &KeyId) -> Result<&mut Value> {
        let key = list(&mut self.entry(id)?["keys"])?.iter_mut().find(|key| key["kid"] == kid.as_str());
        key.with_context(|| format!("{id} has no key {kid}; `hopseal trust list` shows its keys"))
    }

    pub(crate) fn remove(&mut self, id: &AgentId, tenants: &[Tenant]) -> Result<()> {
        self.entry(id)?;
        match self.trust.agent(id).map(|agent| agent.tenants().clone()).filter(|_| !tenants.is_empty()) {
            None => self.remove_agent(id)?,
            Some(Tenants::All) => bail!("{id} may sign in every tenant; list its tenants in the file by name first"),
            Some(Tenants::Only(mut left)) => {
                for tenant in tenants {
                    ensure!(
                        left.remove(tenant),
                        "{id} doesn't have the tenant {tenant}; `hopseal trust list` shows its tenants"
                    );
                }
                self.entry(id)?["tenants"] = json!(left);
            }
        }
        Ok(())
    }

    /// Revoked keys stay, since the doubt on what they signed would go with them.
    fn remove_agent(&mut self, id: &AgentId) -> Result<()> {
        let entry = self.entry(id)?;
        entry["tenants"] = json!([]);
        let keys = list(&mut entry["keys"])?;
        keys.retain(|key| !key["revoked"].is_null());
        if keys.is_empty() {
            list(&mut self.json["agents"])?.retain(|entry| entry["id"] != id.as_str());
        } else {
            out::notice(format_args!(
                "{id} can sign nothing now. Its revoked keys stay listed, to keep the doubt on them."
            ));
        }
        Ok(())
    }

    fn entry(&mut self, id: &AgentId) -> Result<&mut Value> {
        let entry = list(&mut self.json["agents"])?.iter_mut().find(|entry| entry["id"] == id.as_str());
        entry.with_context(|| format!("{} doesn't list {id}; `hopseal trust add` adds an agent", self.path.display()))
    }
}

fn list(value: &mut Value) -> Result<&mut Vec<Value>> {
    value.as_array_mut().context("the trust file has something else where a list belongs")
}

/// A second revocation or rotation never makes a key valid for longer.
fn set_earlier(key: &mut Value, member: &str, seconds: u64) -> Result<()> {
    let earlier = key[member].as_u64().map_or(seconds, |before| before.min(seconds));
    key.as_object_mut().context("a key in the trust file isn't an object")?.insert(member.to_owned(), earlier.into());
    Ok(())
}
