//! What a hop says of itself, apart from its bytes and its event.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::payload::{Header, Payload};
use crate::{AgentId, Algorithm, Branch, Hash, KeyId, Tenant, Timestamp};

/// A hop's author, place and links: all that deciding it needs. A [`Hop`](crate::Hop) dereferences to them.
#[derive(Debug)]
pub struct Claims {
    pub(crate) hash: Hash,
    pub(crate) fingerprint: Hash,
    pub(crate) header: Header,
    pub(crate) payload: Payload,
}

/// A child branch that a hop opens, and who may extend it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Opening {
    pub(crate) name: SmolStr,
    pub(crate) agents: Arc<[AgentId]>,
}

/// A trail: all of one tenant's hops that descend from one root.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TrailId {
    /// Who owns it.
    pub tenant: Tenant,
    /// The root's content hash.
    #[serde(rename = "trail")]
    pub root: Hash,
}

impl Claims {
    /// The content hash. It leaves out the key and the signature, so re-signing doesn't change it.
    pub fn hash(&self) -> Hash {
        self.hash
    }

    /// Tells apart copies of one content whose header or signature differs.
    pub fn fingerprint(&self) -> Hash {
        self.fingerprint
    }

    /// The predecessor's content hash; `None` on a root.
    pub fn prev(&self) -> Option<Hash> {
        self.header.prev
    }

    /// The trail that it names, or starts.
    pub fn trail(&self) -> TrailId {
        TrailId { tenant: self.tenant().clone(), root: self.payload.trail.unwrap_or(self.hash) }
    }

    /// The tenant that owns the trail.
    pub fn tenant(&self) -> &Tenant {
        &self.payload.tenant
    }

    /// Who it says signed it.
    pub fn author(&self) -> &AgentId {
        &self.payload.author
    }

    /// Which of the author's keys it names.
    pub fn kid(&self) -> &KeyId {
        &self.header.kid
    }

    /// The signature algorithm that it names.
    pub fn algorithm(&self) -> Algorithm {
        self.header.algorithm
    }

    /// The author's clock: a claim, never used for ordering.
    pub fn claimed_time(&self) -> Timestamp {
        self.payload.claimed_time
    }

    /// The branch that it was signed for, which for a root is `main`; `None` if it is unbound.
    pub fn bound_to(&self) -> Option<&Branch> {
        static MAIN: Branch = Branch::MAIN;
        self.payload.branch.as_ref().or(self.prev().is_none().then_some(&MAIN))
    }

    /// The branches that it opens.
    pub fn opens(&self) -> &[Opening] {
        &self.payload.opens
    }

    /// The hops that it builds on beside its predecessor.
    pub fn joins(&self) -> &[Hash] {
        &self.payload.joins
    }

    /// Whether it ends its branch.
    pub fn closes(&self) -> bool {
        self.payload.closes
    }

    /// Roughly the memory that they take.
    pub fn footprint(&self) -> usize {
        let entitled: usize = self.opens().iter().map(Opening::footprint).sum();
        size_of::<Self>()
            + self.author().as_str().len()
            + self.kid().as_str().len()
            + size_of_val(self.joins())
            + entitled
    }
}

impl Opening {
    /// The child's name, without its parent's path.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The agents that may extend the child.
    pub fn agents(&self) -> &Arc<[AgentId]> {
        &self.agents
    }

    /// Roughly the memory that it takes.
    pub fn footprint(&self) -> usize {
        size_of::<Self>() + self.agents.iter().map(|agent| 48 + agent.as_str().len()).sum::<usize>()
    }
}

impl fmt::Display for TrailId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of tenant {}", self.root.short(), self.tenant)
    }
}
