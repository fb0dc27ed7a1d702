//! Signing. A hop's branch is never typed in: it follows from the hop before it.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::payload::{GENESIS, TYPE};
use crate::{
    Agent, AgentId, Algorithm, Branch, Delivery, Event, Hash, Hop, HopError, KeyId, PublicKey, SigningKey, Tenant,
    Tenants, Timestamp, TrailId, TrustError, TrustedKey, hop, json,
};

/// An agent with its private key, or with only its public [`TrustedKey`] if a KMS or a device holds the private one.
///
/// Store each signed hop before sending it, and resend those bytes on a retry: signing again is a fork.
#[derive(Clone, Debug)]
pub struct Signer<K = SigningKey> {
    id: AgentId,
    key: K,
}

/// A hop that isn't signed yet. Any mistake in it is reported by [`Draft::sign`] or [`Draft::unsigned`].
#[must_use = "a draft does nothing until it is signed"]
pub struct Draft<'a, K = SigningKey> {
    signer: &'a Signer<K>,
    place: Result<Place, SignError>,
    nonce: Option<String>,
    opens: BTreeMap<String, Vec<AgentId>>,
    joins: Vec<Hop>,
    closes: bool,
    event: Event,
}

/// A well-formed hop that lacks only a signature, by a private key that is kept elsewhere.
#[derive(Clone, Debug)]
#[must_use = "a hop does nothing until it has its signature"]
pub struct UnsignedHop {
    content: Content,
    key: PublicKey,
}

/// A hop's header and payload, and where it goes.
#[derive(Clone, Debug)]
struct Content {
    branch: Branch,
    header: String,
    payload: String,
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
    /// A signature that was made elsewhere doesn't fit.
    #[error(
        "the signature is invalid for this signing input and the signer's key; check which key and algorithm made it"
    )]
    WrongSignature,
    /// The hop would break the format.
    #[error(transparent)]
    Format(#[from] HopError),
}

impl Signer {
    /// Signs as `id` with `key`.
    pub fn new(id: AgentId, key: SigningKey) -> Self {
        Self { id, key }
    }

    /// The entry that lets this signer into a trust file.
    pub fn member(&self, tenants: Tenants) -> Result<Agent, TrustError> {
        Agent::new(self.id.clone(), tenants, vec![(&self.key).into()])
    }
}

impl Signer<TrustedKey> {
    /// Drafts hops as `id` for a private key that is kept elsewhere. `key` is its public half.
    pub fn external(id: AgentId, key: TrustedKey) -> Self {
        Self { id, key }
    }
}

impl<K> Signer<K> {
    /// The agent's id.
    pub fn id(&self) -> &AgentId {
        &self.id
    }

    /// Starts a trail, with a root on `main`.
    pub fn start(&self, tenant: &Tenant, event: Event) -> Draft<'_, K> {
        let draft = self.draft(Ok(Place { tenant: tenant.clone(), branch: Branch::MAIN, after: None }), event);
        draft.nonce(&const_hex::encode(rand::random::<[u8; 16]>()))
    }

    /// Goes on after this signer's own hop, on the same branch.
    pub fn follow(&self, previous: &Delivery, event: Event) -> Draft<'_, K> {
        self.draft(self.same_branch(previous, false), event)
    }

    /// Goes on after another agent's hop, on a branch that was opened for both.
    pub fn take_over(&self, previous: &Delivery, event: Event) -> Draft<'_, K> {
        self.draft(self.same_branch(previous, true), event)
    }

    /// Writes the first hop of the branch that `opener` opened for this signer as `name`.
    pub fn enter(&self, opener: &Delivery, name: &str, event: Event) -> Draft<'_, K> {
        let opened = opener.hop().opens().iter().any(|open| open.name() == name && open.agents().contains(&self.id));
        let place = match home(opener).child(name) {
            Ok(branch) if opened => Ok(Place::after(opener, branch)),
            _ => Err(SignError::NotOpened { name: name.to_owned(), agent: self.id.clone() }),
        };
        self.draft(place, event)
    }

    fn same_branch(&self, previous: &Delivery, shared: bool) -> Result<Place, SignError> {
        let branch = home(previous).clone();
        let author = previous.hop().author();
        if *author != self.id && (!shared || branch == Branch::MAIN) {
            return Err(SignError::NotYours { branch, author: author.clone() });
        }
        if previous.hop().closes() {
            return Err(SignError::Closed(branch));
        }
        Ok(Place::after(previous, branch))
    }

    fn draft(&self, place: Result<Place, SignError>, event: Event) -> Draft<'_, K> {
        Draft { signer: self, place, nonce: None, opens: BTreeMap::new(), joins: Vec::new(), closes: false, event }
    }
}

/// The branch that a hop was signed for or, if it is unbound, the one that it was delivered on.
fn home(delivery: &Delivery) -> &Branch {
    delivery.hop().bound_to().unwrap_or(delivery.branch())
}

impl Place {
    fn after(previous: &Delivery, branch: Branch) -> Self {
        let TrailId { tenant, root } = previous.hop().trail();
        Self { tenant, branch, after: Some((root, previous.hop().hash())) }
    }
}

impl<K> Draft<'_, K> {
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

    fn content(self, kid: &KeyId, algorithm: Algorithm, at: Timestamp) -> Result<Content, SignError> {
        let place = self.place?;
        let (trail, prev) = place.after.unzip();
        let is_foreign = |other: &TrailId| other.tenant != place.tenant || Some(other.root) != trail;
        if let Some(other) = self.joins.iter().map(|hop| hop.trail()).find(is_foreign) {
            return Err(SignError::ForeignJoin(other));
        }
        let header = json::to_string(&HeaderJson {
            alg: algorithm.jose_name(),
            typ: TYPE,
            kid: kid.as_str(),
            prev: &prev.map_or_else(|| GENESIS.to_owned(), |prev| prev.to_string()),
        });
        let payload = json::to_string(&PayloadJson {
            v: 1,
            iss: &self.signer.id,
            tenant: &place.tenant,
            ts: at,
            trail,
            branch: &place.branch,
            nonce: self.nonce,
            open: self.opens,
            join: self.joins.iter().map(|hop| hop.hash()).collect(),
            close: self.closes,
            event: self.event,
        });
        Ok(Content { branch: place.branch, header, payload })
    }
}

impl Draft<'_> {
    /// Signs the hop at the author's time `at`, and returns it on its branch.
    pub fn sign(self, at: impl Into<Timestamp>) -> Result<Delivery, SignError> {
        let key = &self.signer.key;
        let content = self.content(key.kid(), key.public_key().algorithm(), at.into())?;
        content.with_signature(&key.sign(&content.signing_input()))
    }
}

impl Draft<'_, TrustedKey> {
    /// Fixes the hop at the author's time `at`, to be signed elsewhere. It refuses what [`Draft::sign`] would.
    pub fn unsigned(self, at: impl Into<Timestamp>) -> Result<UnsignedHop, SignError> {
        let TrustedKey { kid, key, .. } = &self.signer.key;
        let content = self.content(kid, key.algorithm(), at.into())?;
        // Checked now, so that a credential in the event never reaches whoever holds the key.
        content.with_signature(&[0; 64])?;
        Ok(UnsignedHop { content, key: key.clone() })
    }
}

impl UnsignedHop {
    /// The message to sign. For ES256, a signer that takes a digest needs the SHA-256 of this.
    pub fn signing_input(&self) -> Vec<u8> {
        self.content.signing_input()
    }

    /// Checks the signature, and returns the hop on its branch. An ES256 signature may be 64 bytes, or in DER.
    pub fn with_signature(&self, signature: &[u8]) -> Result<Delivery, SignError> {
        let signature = self.key.as_jose_signature(signature);
        if !self.key.verifies(&self.signing_input(), &signature) {
            return Err(SignError::WrongSignature);
        }
        self.content.with_signature(&signature)
    }
}

impl Content {
    fn signing_input(&self) -> Vec<u8> {
        let mut message = Vec::new();
        hop::write_signing_input(self.header.as_bytes(), self.payload.as_bytes(), &mut message);
        message
    }

    /// Parses the finished hop, so that it is checked by the same rules that a receiver applies.
    fn with_signature(&self, signature: &[u8]) -> Result<Delivery, SignError> {
        let hop = Hop::from_parts([self.header.as_bytes(), self.payload.as_bytes(), signature])?;
        Ok(Delivery::new(self.branch.clone(), hop)?)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Standing, Trust};

    const NOW: Timestamp = Timestamp::from_seconds(1_798_761_600);

    fn external(key: &SigningKey) -> Signer<TrustedKey> {
        Signer::external("a".parse().unwrap(), key.into())
    }

    #[test]
    fn a_hop_that_is_signed_elsewhere_is_the_one_that_is_signed_here() {
        for algorithm in [Algorithm::Ed25519, Algorithm::Es256] {
            let key = SigningKey::generate(algorithm, "k".parse().unwrap());
            let local = Signer::new("a".parse().unwrap(), key.clone());
            let tenant = "acme".parse().unwrap();
            let expected = local.start(&tenant, Event::new("t")).nonce("n").sign(NOW).unwrap();

            let unsigned = external(&key).start(&tenant, Event::new("t")).nonce("n").unsigned(NOW).unwrap();
            let mut signatures = vec![key.sign(&unsigned.signing_input()).to_vec()];
            if algorithm == Algorithm::Es256 {
                let der = p256::ecdsa::Signature::from_slice(&signatures[0]).unwrap().to_der();
                signatures.push(der.as_bytes().to_vec());
            }
            for signature in signatures {
                let delivery = unsigned.with_signature(&signature).unwrap();
                assert_eq!(delivery.to_string(), expected.to_string());
                let trust: Trust = [local.member(Tenants::All).unwrap()].into_iter().collect();
                assert!(trust.check(delivery).is_ok_and(|checked| checked.standing() == Standing::Good));
            }
            for wrong in [&key.sign(b"other")[..], &[]] {
                assert!(matches!(unsigned.with_signature(wrong), Err(SignError::WrongSignature)));
            }
        }
    }

    #[test]
    fn a_credential_is_refused_before_there_is_anything_to_sign() {
        let signer = external(&SigningKey::from_seed(&[1; 32], "k".parse().unwrap()));
        let event = Event::new("t").with("note", "Bearer abcdefghijklmno1");
        let refused = signer.start(&"acme".parse().unwrap(), event).unsigned(NOW);
        assert!(matches!(refused, Err(SignError::Format(HopError::SensitiveContent { .. }))));
    }
}
