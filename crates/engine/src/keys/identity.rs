//! The instance's own keys: one signs checkpoints, and one signs the hops that the instance itself attests.

use hopseal_api::instance::InstanceKey;
use hopseal_core::{Agent, Hash, Signer, SigningKey, Tenant, Tenants, Timestamp, Trust, TrustedKey};
use hopseal_evidence::{Body, Checkpoint, NoteSigner, Record, VerifierKey, endorse};
use hopseal_store::Keyring;
use zeroize::Zeroizing;

use crate::error::Error;

pub(crate) const SECRET: &str = "instance/";

/// What becomes of the instance's old key when it gets a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rotation {
    /// The old key endorses the new, so auditors who hold it can check new evidence too.
    Routine,
    /// The old key may be in other hands. It endorses nothing, and auditors must be given the new one.
    Revoke,
}

pub(crate) struct Identity {
    /// Oldest first; never empty.
    pub(crate) keys: Vec<InstanceKey>,
    pub(crate) notes: NoteSigner,
    pub(crate) hops: Signer,
}

impl Identity {
    /// The identity that these records of the instance's log describe.
    pub(crate) fn load(keyring: &dyn Keyring, records: Vec<(u64, Record)>) -> Result<Self, Error> {
        let mut keys = Vec::new();
        for (_, record) in records {
            if let Body::InstanceKey { key, endorsement } = record.body {
                succeed(&mut keys, key, endorsement, record.observed);
            }
        }
        let (current, older) = keys.split_last().ok_or(Error::WrongKeyring)?;
        let seed = keyring.get(&secret_name(older.len())).ok_or(Error::WrongKeyring)?;
        let (notes, hops) = signers(current.key.name(), older.len(), &seed)?;
        if *notes.verifier() == current.key { Ok(Self { keys, notes, hops }) } else { Err(Error::WrongKeyring) }
    }

    /// The identity after `previous`, or the first. Its secret is on disk when this returns.
    pub(crate) fn next(
        keyring: &dyn Keyring,
        previous: Option<(&Self, Rotation)>,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let mut keys = previous.map(|(previous, _)| previous.keys.clone()).unwrap_or_default();
        let secret = secret_name(keys.len());
        if previous.is_some() {
            // What an interrupted attempt left was never used, and whoever holds the old key may have read it.
            keyring.erase(&secret)?;
        } else if keyring.names(SECRET).iter().any(|name| *name != secret) {
            return Err(Error::WrongKeyring);
        }
        keyring.insert(&[(secret.clone(), Zeroizing::new(rand::random()))])?;
        let seed = keyring.get(&secret).ok_or(Error::WrongKeyring)?;
        let name = keys
            .first()
            .map_or_else(|| format!("hopseal/{:016x}", rand::random::<u64>()), |first| first.key.name().to_owned());
        let (notes, hops) = signers(&name, keys.len(), &seed)?;
        let endorser = previous.filter(|(_, rotation)| *rotation == Rotation::Routine);
        succeed(
            &mut keys,
            notes.verifier().clone(),
            endorser.map(|(old, _)| endorse(&old.notes, notes.verifier())),
            now,
        );
        Ok(Self { keys, notes, hops })
    }

    /// The record that announces the current key.
    pub(crate) fn announcement(&self) -> Body {
        Body::InstanceKey {
            key: self.notes.verifier().clone(),
            endorsement: self.keys.last().and_then(|key| key.endorsement.clone()),
        }
    }

    pub(crate) fn erase_old_secrets(&self, keyring: &dyn Keyring) -> Result<(), Error> {
        let current = secret_name(self.keys.len() - 1);
        for name in keyring.names(SECRET) {
            if name != current {
                keyring.erase(&name)?;
            }
        }
        Ok(())
    }

    pub(crate) fn origin(&self, tenant: Option<&Tenant>) -> String {
        Checkpoint::origin(self.notes.verifier(), tenant)
    }

    pub(crate) fn all_keys(&self) -> Vec<VerifierKey> {
        self.keys.iter().map(|key| key.key.clone()).collect()
    }

    pub(crate) fn endorsements(&self) -> Vec<String> {
        self.keys.iter().filter_map(|key| key.endorsement.clone()).collect()
    }

    /// The instance as a member of its own trust file, with the keys that `recorded` already lists for it.
    pub(crate) fn member(&self, recorded: &Trust) -> Result<Agent, Error> {
        let invalid = |error: hopseal_core::TrustError| Error::Invalid(error.to_string());
        let mut keys: Vec<TrustedKey> = self.hops.member(Tenants::All).map_err(invalid)?.keys().to_vec();
        for (generation, older) in self.keys[..self.keys.len() - 1].iter().enumerate() {
            let known =
                recorded.agent(self.hops.id()).and_then(|agent| agent.key(&generation.to_string().parse().ok()?));
            keys.extend(known.map(|key| TrustedKey { revoked: older.revoked.map(Timestamp::seconds), ..key.clone() }));
        }
        Agent::new(self.hops.id().clone(), Tenants::All, keys).map_err(invalid)
    }
}

fn succeed(keys: &mut Vec<InstanceKey>, key: VerifierKey, endorsement: Option<String>, since: Timestamp) {
    if let Some(previous) = keys.last_mut().filter(|_| endorsement.is_none()) {
        previous.revoked = Some(since);
    }
    keys.push(InstanceKey { key, since, revoked: None, endorsement });
}

fn secret_name(generation: usize) -> String {
    format!("{SECRET}{generation}")
}

fn signers(name: &str, generation: usize, seed: &[u8; 32]) -> Result<(NoteSigner, Signer), Error> {
    let build = || {
        let hop_seed = Zeroizing::new(Hash::of(&[b"hopseal hop key\0", seed]).0);
        let key = SigningKey::from_seed(&hop_seed, generation.to_string().parse().ok()?);
        Some((
            NoteSigner::new(name, seed).ok()?,
            Signer::new(format!("urn:{}", name.replace('/', ":")).parse().ok()?, key),
        ))
    };
    build().ok_or(Error::WrongKeyring)
}
