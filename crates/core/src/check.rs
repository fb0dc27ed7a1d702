//! Signature checks, and the proof that they were made.

use std::sync::Arc;

use crate::batch::{self, ForgeryRate};
use crate::keys::Public;
use crate::{Agent, Algorithm, Branch, Claims, Delivery, Hop, Trust, TrustedKey};

/// A delivery that has been through the signature check: either its signature holds, or its key isn't known.
///
/// Only [`Trust::check`] and [`Trust::check_all`] make one, and nothing else leads to a [`Vetted`].
///
/// ```compile_fail
/// fn skip(delivery: hopseal_core::Delivery) -> hopseal_core::Checked {
///     hopseal_core::Checked { delivery, author: None }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Checked {
    delivery: Delivery,
    author: Option<Arc<Agent>>,
}

/// What a signature check established, which is the only thing that the decision table takes.
///
/// It keeps the hop's bytes only while they may be needed again, so that a large quarantine stays small.
#[derive(Clone, Debug)]
pub struct Vetted {
    branch: Branch,
    claims: Arc<Claims>,
    author: Option<Arc<Agent>>,
    basis: Basis,
}

#[derive(Clone, Debug)]
enum Basis {
    Bytes(Hop),
    /// The entry under whose Ed25519 key the signature held. It covers that key, so it holds under no other.
    HeldUnder(Arc<Agent>),
}

/// A delivery whose key is known, and whose signature or algorithm doesn't fit it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the signature doesn't fit key {} of {}", .0.hop().kid(), .0.hop().author())]
pub struct Forged(pub Delivery);

/// What the trust file says of the key that a hop names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The author has no such key.
    UnknownKey,
    /// The key is revoked.
    Revoked,
    /// The hop's time is outside the key's validity.
    OutsideValidity,
    /// The author may not sign in the hop's tenant.
    OutsideTenant,
    /// Nothing speaks against it.
    Good,
}

impl Checked {
    /// The delivery.
    pub fn delivery(&self) -> &Delivery {
        &self.delivery
    }

    /// The author's entry in the trust file that it was checked against.
    pub fn author(&self) -> Option<&Arc<Agent>> {
        self.author.as_ref()
    }

    /// What that entry says of the key. With anything but [`Standing::UnknownKey`], the signature holds.
    pub fn standing(&self) -> Standing {
        standing(self.author.as_deref(), self.delivery.hop())
    }
}

impl From<&Checked> for Vetted {
    fn from(Checked { delivery, author }: &Checked) -> Self {
        let hop = delivery.hop();
        let verifier =
            author.clone().filter(|author| hop.algorithm() == Algorithm::Ed25519 && author.key(hop.kid()).is_some());
        let basis = verifier.map_or_else(|| Basis::Bytes(hop.clone()), Basis::HeldUnder);
        Self { branch: delivery.branch().clone(), claims: hop.claims().clone(), author: author.clone(), basis }
    }
}

impl Vetted {
    /// Where it was delivered.
    pub fn branch(&self) -> &Branch {
        &self.branch
    }

    /// What the hop says.
    pub fn claims(&self) -> &Arc<Claims> {
        &self.claims
    }

    /// As [`Checked::standing`].
    pub fn standing(&self) -> Standing {
        standing(self.author.as_deref(), &self.claims)
    }

    /// Whether `trust` says the same of its author as the one that it was checked against.
    pub fn is_current(&self, trust: &Trust) -> bool {
        self.author.as_ref() == trust.agent(self.claims.author())
    }

    /// The delivery, if checking it against another trust file takes its bytes.
    pub fn delivery(&self) -> Option<Delivery> {
        let Basis::Bytes(hop) = &self.basis else { return None };
        Delivery::new(self.branch.clone(), hop.clone()).ok()
    }

    /// The same under another trust file; `None` if the signature doesn't fit the key that this lists.
    pub fn under(&self, trust: &Trust) -> Option<Self> {
        let holds = trust.key_of(&self.claims).is_none_or(|key| match &self.basis {
            Basis::Bytes(hop) => holds_alone(key, hop),
            Basis::HeldUnder(agent) => agent.key(&key.kid).is_some_and(|verified| verified.key == key.key),
        });
        holds.then(|| Self { author: trust.agent(self.claims.author()).cloned(), ..self.clone() })
    }

    /// Roughly the memory that it takes.
    pub fn footprint(&self) -> usize {
        match &self.basis {
            Basis::Bytes(hop) => hop.footprint(),
            Basis::HeldUnder(_) => self.claims.footprint(),
        }
    }
}

fn standing(author: Option<&Agent>, hop: &Claims) -> Standing {
    let Some((author, key)) = author.and_then(|author| Some((author, author.key(hop.kid())?))) else {
        return Standing::UnknownKey;
    };
    let second = hop.claimed_time().seconds();
    if key.revoked.is_some() {
        Standing::Revoked
    } else if key.not_before.is_some_and(|nbf| second < nbf) || key.expires.is_some_and(|exp| second >= exp) {
        Standing::OutsideValidity
    } else if !author.tenants().contains(hop.tenant()) {
        Standing::OutsideTenant
    } else {
        Standing::Good
    }
}

impl Trust {
    /// What this file says of the key that `hop` names. It doesn't check the signature.
    pub fn standing(&self, hop: &Claims) -> Standing {
        standing(self.agent(hop.author()).map(Arc::as_ref), hop)
    }

    /// Checks one signature.
    pub fn check(&self, delivery: Delivery) -> Result<Checked, Forged> {
        let holds = self.key_of(delivery.hop()).is_none_or(|key| holds_alone(key, delivery.hop()));
        self.conclude(delivery, holds)
    }

    /// Checks many signatures, with the same results as [`Trust::check`] in a fraction of the time.
    ///
    /// `rate` only sets the size of the batches.
    pub fn check_all(&self, deliveries: Vec<Delivery>, rate: ForgeryRate) -> Vec<Result<Checked, Forged>> {
        let mut holds = vec![true; deliveries.len()];
        let mut batched = Vec::with_capacity(deliveries.len());
        let mut message = Vec::new();
        for (position, hop) in deliveries.iter().map(Delivery::hop).enumerate() {
            let Some(key) = self.key_of(hop) else { continue };
            match (&key.key.0, hop.parts()[2].try_into()) {
                (Public::Ed25519(public), Ok(signature)) if hop.algorithm() == key.key.algorithm() => {
                    message.clear();
                    hop.write_signing_input(&mut message);
                    batched.push(batch::Signed::new(position, public, signature, &message));
                }
                _ => holds[position] = holds_alone(key, hop),
            }
        }
        for position in batch::find_forged(batched, rate) {
            holds[position] = false;
        }
        deliveries.into_iter().zip(holds).map(|(delivery, holds)| self.conclude(delivery, holds)).collect()
    }

    fn key_of(&self, hop: &Claims) -> Option<&TrustedKey> {
        self.agent(hop.author())?.key(hop.kid())
    }

    fn conclude(&self, delivery: Delivery, holds: bool) -> Result<Checked, Forged> {
        if !holds {
            return Err(Forged(delivery));
        }
        Ok(Checked { author: self.agent(delivery.hop().author()).cloned(), delivery })
    }
}

fn holds_alone(key: &TrustedKey, hop: &Hop) -> bool {
    let mut message = Vec::new();
    hop.write_signing_input(&mut message);
    hop.algorithm() == key.key.algorithm() && key.key.verifies(&message, hop.parts()[2])
}
