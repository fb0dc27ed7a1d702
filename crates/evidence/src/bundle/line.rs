//! A bundle's lines as JSON. A record's line is readable, and gives back its leaf byte for byte.

use std::sync::Arc;

use hopseal_core::{
    Agent, AgentId, Branch, Decision, Delivery, Event, Hash, Reason, Submitter, Tenant, Timestamp, TrailId, Verdict,
};
use hopseal_federation::{Dismissal, Step};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::BundleHeader;
use crate::{Body, Record};

/// One line. Exactly one of `header`, `agent`, `record`, `gap` and `manifest` is set.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Line {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) hopseal_bundle: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) header: Option<Box<BundleHeader>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) agent: Option<AgentJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) record: Option<RecordJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) gap: Option<Gap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) manifest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) sum: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Gap {
    pub(super) end: u64,
    pub(super) hashes: Vec<Hash>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RecordJson {
    pub(super) index: u64,
    observed: Timestamp,
    submitter: Submitter,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) last: bool,
    body: BodyJson,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum BodyJson {
    Delivery {
        trail: Hash,
        number: u64,
        hash: Hash,
        branch: Branch,
        decision: DecisionJson,
        #[serde(skip_serializing_if = "Option::is_none")]
        first_seen: Option<Timestamp>,
        hop: String,
    },
    Redecision {
        trail: Hash,
        number: u64,
        of: u64,
        decision: DecisionJson,
    },
    Dismissal {
        trail: Hash,
        number: u64,
        of: u64,
        how: Dismissal,
        counts: bool,
        remark: String,
    },
    Trust {
        id: AgentId,
        revision: u64,
        agent: Option<AgentJson>,
    },
    Removal {
        trail: Hash,
        sealed: bool,
        indexes: Vec<u64>,
    },
    Refusal {
        digest: Hash,
        reason: Reason,
    },
    Settled {},
    LogOpened(Tenant),
    Note(Event),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct DecisionJson {
    verdict: Verdict,
    reason: Option<Reason>,
    signature_checked: bool,
}

/// An agent's entry with no unknown members. A trust file may have them, but in a bundle they would be unsigned.
#[derive(Serialize, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub(super) struct AgentJson(pub(super) Arc<Agent>);

impl TryFrom<Box<RawValue>> for AgentJson {
    type Error = String;

    fn try_from(json: Box<RawValue>) -> Result<Self, String> {
        // Read from its text, since a `Value` would hide a repeated member.
        let agent = Agent::from_json(json.get()).map_err(|error| error.to_string())?;
        if serde_json::from_str(json.get()).is_ok_and(|json: Value| json == json!(agent)) {
            Ok(Self(Arc::new(agent)))
        } else {
            Err("an agent's entry isn't as it was exported".to_owned())
        }
    }
}

/// The hash that a record's line adds to the bundle's digest.
pub(super) fn meaning_of_record(index: u64, leaf: Hash, last: bool) -> Hash {
    Hash::of(&[&[0, last.into()], &index.to_be_bytes(), &leaf.0])
}

impl Line {
    /// The hash that any other line adds to the digest: that of the line as we would write it, without its `sum`.
    pub(super) fn meaning(&self) -> Hash {
        Hash::of(&[&self.to_json()])
    }

    pub(super) fn to_json(&self) -> Vec<u8> {
        let mut json = Vec::with_capacity(1536);
        serde_json::to_writer(&mut json, self).expect("a line has only string keys, and no fallible field");
        json
    }
}

impl RecordJson {
    /// `None` for the kinds that only the instance's own log holds.
    pub(super) fn new(index: u64, record: Record, last: bool) -> Option<Self> {
        let Record { observed, submitter, body } = record;
        let body = match body {
            Body::Step { trail: TrailId { root: trail, .. }, number, step, remark } => match step {
                Step::Delivered { delivery, decision, first_seen } => BodyJson::Delivery {
                    trail,
                    number,
                    hash: delivery.hop().hash(),
                    branch: delivery.branch().clone(),
                    decision: decision.into(),
                    first_seen: (first_seen != observed).then_some(first_seen),
                    hop: delivery.hop().to_string(),
                },
                Step::Redecided { of, decision } => {
                    BodyJson::Redecision { trail, number, of, decision: decision.into() }
                }
                Step::Dismissed { of, how, counts } => BodyJson::Dismissal { trail, number, of, how, counts, remark },
            },
            Body::Trust { id, revision, agent } => BodyJson::Trust { id, revision, agent: agent.map(AgentJson) },
            Body::Removal { trail, sealed, indexes } => BodyJson::Removal { trail: trail.root, sealed, indexes },
            Body::Refusal { digest, reason } => BodyJson::Refusal { digest, reason },
            Body::Settled => BodyJson::Settled {},
            Body::LogOpened(tenant) => BodyJson::LogOpened(tenant),
            Body::Note(event) => BodyJson::Note(event),
            _ => return None,
        };
        Some(Self { index, observed, submitter, last, body })
    }

    /// Members that only help a reader are checked too, so that nothing in a verified bundle is untrue.
    pub(super) fn into_record(self, tenant: &Tenant) -> Result<Record, String> {
        let id = |root| TrailId { tenant: tenant.clone(), root };
        let step = |trail, number, step, remark| Body::Step { trail: id(trail), number, step, remark };
        let body = match self.body {
            BodyJson::Delivery { trail, number, hash, branch, decision, first_seen, hop } => {
                let delivery = hop.parse().and_then(|hop| Delivery::new(branch, hop));
                let delivery = delivery.map_err(|error| format!("its hop is malformed: {error}"))?;
                if delivery.hop().hash() != hash || delivery.hop().trail() != id(trail) {
                    return Err("its hop doesn't have the hash, trail or tenant that is given for it".to_owned());
                }
                let decision = decision.try_into()?;
                let first_seen = first_seen.unwrap_or(self.observed);
                step(trail, number, Step::Delivered { delivery, decision, first_seen }, String::new())
            }
            BodyJson::Redecision { trail, number, of, decision } => {
                step(trail, number, Step::Redecided { of, decision: decision.try_into()? }, String::new())
            }
            BodyJson::Dismissal { trail, number, of, how, counts, remark } => {
                step(trail, number, Step::Dismissed { of, how, counts }, remark)
            }
            BodyJson::Trust { id, revision, agent } => Body::Trust { id, revision, agent: agent.map(|agent| agent.0) },
            BodyJson::Removal { trail, sealed, indexes } => Body::Removal { trail: id(trail), sealed, indexes },
            BodyJson::Refusal { digest, reason } => Body::Refusal { digest, reason },
            BodyJson::Settled {} => Body::Settled,
            BodyJson::LogOpened(tenant) => Body::LogOpened(tenant),
            BodyJson::Note(event) => Body::Note(event),
        };
        Ok(Record { observed: self.observed, submitter: self.submitter, body })
    }
}

impl From<Decision> for DecisionJson {
    fn from(decision: Decision) -> Self {
        Self { verdict: decision.verdict(), reason: decision.reason, signature_checked: decision.signature_checked }
    }
}

impl TryFrom<DecisionJson> for Decision {
    type Error = String;

    fn try_from(json: DecisionJson) -> Result<Self, String> {
        let decision = Self { reason: json.reason, signature_checked: json.signature_checked };
        if decision.verdict() == json.verdict {
            Ok(decision)
        } else {
            Err("its verdict doesn't go with its reason".to_owned())
        }
    }
}
