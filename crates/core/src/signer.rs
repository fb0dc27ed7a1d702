//! Signing. A hop's branch is never typed in: it follows from the hop before it.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::payload::{GENESIS, TYPE};
use crate::{
    Agent, AgentId, Branch, Delivery, Event, Hash, Hop, HopError, SigningKey, Tenant, Tenants, Timestamp, TrailId,
    TrustError, hop, json,
};

/// An agent with its private key.
///
/// Store each signed hop before sending it, and resend those bytes on a retry: signing again is a fork.
#[derive(Clone, Debug)]
pub struct Signer {
    id: AgentId,
    key: SigningKey,
}

/// A hop that isn't signed yet. Any mistake in it is reported by [`Draft::sign`].
#[must_use = "a draft does nothing until it is signed"]
pub struct Draft<'a> {
    signer: &'a Signer,
    place: Result<Place, SignError>,
    nonce: Option<String>,
    opens: BTreeMap<String, Vec<AgentId>>,
    joins: Vec<Hop>,
    closes: bool,
    event: Event,
}

struct Place {
    tenant: Tenant,
    branch: Branch,
    /// The trail's root and the predecessor; `None` for a root.
    after: Option<(Hash, Hash)>,
}

/// Why a hop wasn't signed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SignError {
    /// The predecessor ends its branch.
    #[error("the predecessor closes {0}, so no hop may follow it there")]
    Closed(Branch),
    /// The predecessor is another agent's.
    #[error(
        "the predecessor on {branch} is by {author}; enter a branch that it opens for you, or take over a shared one"
    )]
    NotYours {
        /// The predecessor's branch.
        branch: Branch,
        /// The predecessor's author.
        author: AgentId,
    },
    /// The predecessor opens no such branch for this signer.
    #[error("the predecessor doesn't open {name:?} for {agent}; its author has to open it")]
    NotOpened {
        /// The name asked for.
        name: String,
        /// The signer.
        agent: AgentId,
    },
    /// A joined hop is of another trail.
    #[error("the joined hop is of trail {0}; a join stays within its trail")]
    ForeignJoin(TrailId),
    /// The hop would break the format.
    #[error(transparent)]
    Format(#[from] HopError),
}

impl Signer {
    /// Signs as `id` with `key`.
    pub fn new(id: AgentId, key: SigningKey) -> Self {
        Self { id, key }
    }

    /// The agent's id.
    pub fn id(&self) -> &AgentId {
        &self.id
    }

    /// The entry that lets this signer into a trust file.
    pub fn member(&self, tenants: Tenants) -> Result<Agent, TrustError> {
        Agent::new(self.id.clone(), tenants, vec![(&self.key).into()])
    }

    /// Starts a trail, with a root on `main`.
    pub fn start(&self, tenant: &Tenant, event: Event) -> Draft<'_> {
        let draft = self.draft(Ok(Place { tenant: tenant.clone(), branch: Branch::MAIN, after: None }), event);
        draft.nonce(&const_hex::encode(rand::random::<[u8; 16]>()))
    }

    /// Goes on after this signer's own hop, on the same branch.
    pub fn follow(&self, previous: &Delivery, event: Event) -> Draft<'_> {
        self.draft(self.same_branch(previous, false), event)
    }

    /// Goes on after another agent's hop, on a branch that was opened for both.
    pub fn take_over(&self, previous: &Delivery, event: Event) -> Draft<'_> {
        self.draft(self.same_branch(previous, true), event)
    }

    /// Writes the first hop of the branch that `opener` opened for this signer as `name`.
    pub fn enter(&self, opener: &Delivery, name: &str, event: Event) -> Draft<'_> {
        let opened = opener.hop().opens().iter().any(|open| open.name() == name && open.agents().contains(&self.id));
        let place = match home(opener).child(name) {
            Ok(branch) if opened => Ok(Place::after(opener, branch)),
            _ => Err(SignError::NotOpened { name: name.to_owned(), agent: self.id.clone() }),
        };
        self.draft(place, event)
    }

    fn same_branch(&self, previous: &Delivery, shared: bool) -> Result<Place, SignError> {
        let (branch, author) = (home(previous).clone(), previous.hop().author());
        if *author != self.id && (!shared || branch == Branch::MAIN) {
            return Err(SignError::NotYours { branch, author: author.clone() });
        }
        if previous.hop().closes() {
            return Err(SignError::Closed(branch));
        }
        Ok(Place::after(previous, branch))
    }

    fn draft(&self, place: Result<Place, SignError>, event: Event) -> Draft<'_> {
        Draft { signer: self, place, nonce: None, opens: BTreeMap::new(), joins: Vec::new(), closes: false, event }
    }
}

/// What a hop was signed for outranks where a transport put it.
fn home(delivery: &Delivery) -> &Branch {
    delivery.hop().bound_to().unwrap_or(delivery.branch())
}

impl Place {
    fn after(previous: &Delivery, branch: Branch) -> Self {
        let TrailId { tenant, root } = previous.hop().trail();
        Self { tenant, branch, after: Some((root, previous.hop().hash())) }
    }
}

impl Draft<'_> {
    /// Fans out: opens a child branch that these agents may extend.
    pub fn open<'i>(mut self, name: &str, agents: impl IntoIterator<Item = &'i AgentId>) -> Self {
        self.opens.entry(name.to_owned()).or_default().extend(agents.into_iter().cloned());
        self
    }

    /// Fans in: builds on a hop of another branch. This hop is held until that one is placed.
    pub fn join(mut self, other: &Delivery) -> Self {
        self.joins.push(other.hop().clone());
        self
    }

    /// Ends the branch. Branches that it opened go on.
    pub fn close(mut self) -> Self {
        self.closes = true;
        self
    }

    /// Replaces a root's random nonce, so that the same input gives the same trail.
    pub fn nonce(mut self, nonce: &str) -> Self {
        self.nonce = Some(nonce.to_owned());
        self
    }

    /// Signs the hop at the author's time `at`, and returns it on its branch.
    pub fn sign(self, at: impl Into<Timestamp>) -> Result<Delivery, SignError> {
        let (Signer { id, key }, place) = (self.signer, self.place?);
        let (trail, prev) = place.after.unzip();
        let is_foreign = |other: &TrailId| other.tenant != place.tenant || Some(other.root) != trail;
        if let Some(other) = self.joins.iter().map(|hop| hop.trail()).find(is_foreign) {
            return Err(SignError::ForeignJoin(other));
        }
        let header = json::to_string(&HeaderJson {
            alg: key.public_key().algorithm().jose_name(),
            typ: TYPE,
            kid: key.kid().as_str(),
            prev: &prev.map_or_else(|| GENESIS.to_owned(), |prev| prev.to_string()),
        });
        let payload = json::to_string(&PayloadJson {
            v: 1,
            iss: id,
            tenant: &place.tenant,
            ts: at.into(),
            trail,
            branch: &place.branch,
            nonce: self.nonce,
            open: self.opens,
            join: self.joins.iter().map(|hop| hop.hash()).collect(),
            close: self.closes,
            event: self.event,
        });
        let mut message = Vec::new();
        hop::write_signing_input(header.as_bytes(), payload.as_bytes(), &mut message);
        // Reading it back applies the very rules that a receiver will.
        let hop = Hop::from_parts([header.as_bytes(), payload.as_bytes(), &key.sign(&message)])?;
        Ok(Delivery::new(place.branch, hop)?)
    }
}

#[derive(Serialize)]
struct HeaderJson<'a> {
    alg: &'a str,
    typ: &'a str,
    kid: &'a str,
    prev: &'a str,
}

#[derive(Serialize)]
struct PayloadJson<'a> {
    v: u8,
    iss: &'a AgentId,
    tenant: &'a Tenant,
    ts: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    trail: Option<Hash>,
    branch: &'a Branch,
    #[serde(skip_serializing_if = "Option::is_none")]
    nonce: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    open: BTreeMap<String, Vec<AgentId>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    join: Vec<Hash>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    close: bool,
    event: Event,
}
