//! The trust: who may sign, where, and with which keys.

use std::collections::BTreeSet;

use hopseal_core::{AgentId, Branch, Hash, KeyId, Tenant, Timestamp, TrailId, Trust};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::deliveries::Receipt;
use crate::operation::MAX_BODY_BYTES;
use crate::operation::operation;
use crate::values::AnyTime;
use crate::{Document, Error, Input, Items};

/// Read the trust in force, as a trust file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GetTrust {}
operation!(GetTrust -> Trust, Get ["/v1/trust"], Input::Query, Lookup, Instance(Read));

/// Replace the trust with the trust file in the body, and decide held deliveries again. Revoked keys stay revoked.
///
/// A server that takes its trust from a file records only the revocations, and answers 409 if there is any other change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SetTrust {
    /// The new trust.
    #[serde(skip)]
    pub trust: Trust,
    /// The file may be an old copy, so it brings back no agent, key or tenant that has since been taken away.
    pub may_be_old: bool,
    /// List the new decisions in the answer.
    pub decisions: bool,
}
operation!(
    SetTrust -> TrustChanged, Put ["/v1/trust"], Input::Bytes("application/json", MAX_BODY_BYTES), Change, Instance(Admin);

    fn take_document(&mut self) -> Result<Option<Document>, Error> {
        Ok(Some(Document::Bytes(serde_json::to_vec(&self.trust).map_err(Error::invalid)?)))
    }

    fn set_document(&mut self, document: Document) -> Result<(), Error> {
        self.trust = Trust::from_json(&document.into_text()?).map_err(Error::invalid)?;
        Ok(())
    }
);

/// Revoke an agent's key, also if the trust comes from a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RevokeKey {
    /// Whose key.
    pub agent: AgentId,
    /// The key's id.
    pub kid: KeyId,
    /// Since when the key may have been in other hands: RFC 3339, or a date.
    #[serde(with = "time_as_text")]
    #[schemars(with = "String")]
    pub since: Timestamp,
    /// List the new decisions in the answer.
    #[serde(default)]
    pub decisions: bool,
}
operation!(RevokeKey -> TrustChanged, Post ["/v1/trust/revocations"], Input::SMALL_JSON, Change, Instance(Admin));

/// Withdraw a revocation. A trust file that still has it revokes the key again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReinstateKey {
    /// Whose key.
    pub agent: AgentId,
    /// The key's id.
    pub kid: KeyId,
    /// Why, for the record.
    pub reason: Option<String>,
    /// List the new decisions in the answer.
    #[serde(default)]
    pub decisions: bool,
}
operation!(ReinstateKey -> TrustChanged, Post ["/v1/trust/reinstatements"], Input::SMALL_JSON, Change, Instance(Admin));

/// List the placed hops that a key signed since some time, and the branches that were built on them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindExposure {
    /// Only this tenant's. Without it, those of every tenant that the caller may see.
    pub tenant: Option<Tenant>,
    /// Whose key.
    pub agent: AgentId,
    /// The key's id.
    pub kid: KeyId,
    /// By the instance's clock. The default is the time since which the key is revoked.
    #[serde(default, with = "AnyTime")]
    pub since: Option<Timestamp>,
}
operation!(FindExposure -> Items<Exposure>, Get ["/v1/trust/exposure"], Input::Query, Scan, Tenant(Read) in tenant);

/// What a change of trust did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TrustChanged {
    /// How many agents the new trust file lists. A revocation or a reinstatement has no file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agents: Option<usize>,
    /// How many new decisions there are on held deliveries.
    pub redecided: usize,
    /// Those decisions, if they were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decisions: Option<Vec<Receipt>>,
}

/// What one key signed in one trail since some time, and what depends on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Exposure {
    /// Which trail.
    #[serde(flatten)]
    pub trail: TrailId,
    /// The placed hops that the key signed.
    pub hops: Vec<ExposedHop>,
    /// The branches with a placed hop that follows or joins one of them, at any distance.
    pub built_on: BTreeSet<Branch>,
}

/// A placed hop that the key signed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ExposedHop {
    /// Its content hash.
    pub hash: Hash,
    /// Where it is placed.
    pub branch: Branch,
    /// When the instance first saw it.
    pub first_seen: Timestamp,
    /// The time that it claims.
    pub claimed_time: Timestamp,
}

/// Only text, since a number could be in seconds, as in a trust file, or in milliseconds, as elsewhere.
mod time_as_text {
    use hopseal_core::Timestamp;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(time)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
