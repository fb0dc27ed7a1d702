//! Signature checks, and the proof that they were made.

mod checker;
mod sealed;

use std::sync::Arc;

pub use self::checker::Checker;
use crate::batch::{self, ForgeryRate};
use crate::keys::Public;
use crate::{Agent, Algorithm, Branch, Claims, Delivery, Hop, Trust, TrustedKey};

/// A delivery that has been through the signature check: either its signature is valid, or its key isn't known.
///
/// Only [`Trust::check`], [`Trust::check_all`] and a [`Checker`] make one, and every [`Vetted`] comes from one.
///
/// ```compile_fail
/// fn skip(delivery: hopseal_core::Delivery) -> hopseal_core::Checked {
///     hopseal_core::Checked { delivery, author: None, standing: hopseal_core::Standing::Good }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Checked {
    delivery: Delivery,
    author: Option<Arc<Agent>>,
    standing: Standing,
}

/// What a signature check established, which is the only thing that the decision table takes.
///
/// It keeps the hop's bytes only while they may be needed again, so that a large quarantine stays small.
#[derive(Clone, Debug)]
pub struct Vetted {
    branch: Branch,
    claims: Arc<Claims>,
    author: Option<Arc<Agent>>,
    standing: Standing,
    basis: Basis,
}

#[derive(Clone, Debug)]
enum Basis {
    Bytes(Hop),
    /// A valid Ed25519 signature. The signature covers its key, so it is invalid under any other key, and the hop's
    /// bytes aren't needed again. The key is in the agent entry given here or, with `None`, in `author`.
    Verified(Option<Arc<Agent>>),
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

    /// What that entry says of the key. With anything but [`Standing::UnknownKey`], the signature is valid.
    pub fn standing(&self) -> Standing {
        self.standing
    }

    /// What the decision table takes, and the delivery itself.
    pub fn into_parts(self) -> (Vetted, Delivery) {
        let Self { delivery, author, standing } = self;
        let hop = delivery.hop();
        let is_verified = standing != Standing::UnknownKey && hop.algorithm() == Algorithm::Ed25519;
        let basis = if is_verified { Basis::Verified(None) } else { Basis::Bytes(hop.clone()) };
        (Vetted { branch: delivery.branch().clone(), claims: hop.claims().clone(), author, standing, basis }, delivery)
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

    /// As [`Checked::author`].
    pub fn author(&self) -> Option<&Arc<Agent>> {
        self.author.as_ref()
    }

    /// As [`Checked::standing`].
    pub fn standing(&self) -> Standing {
        self.standing
    }

    /// Whether the author's entry in `trust` is the one that it was checked against.
    pub fn is_current(&self, trust: &Trust) -> bool {
        self.author.as_ref() == trust.agent(self.claims.author())
    }

    /// The delivery, if its bytes were kept because a check against another trust file needs them.
    pub fn delivery(&self) -> Option<Delivery> {
        let Basis::Bytes(hop) = &self.basis else { return None };
        Delivery::new(self.branch.clone(), hop.clone()).ok()
    }

    /// The result of checking it against another trust file; `None` if the signature is invalid under the key listed
    /// there.
    pub fn under(&self, trust: &Trust) -> Option<Self> {
        let basis = match &self.basis {
            Basis::Verified(None) => Basis::Verified(self.author.clone()),
            other => other.clone(),
        };
        let is_valid = trust.key_of(&self.claims).is_none_or(|key| match &basis {
            Basis::Bytes(hop) => verifies_alone(key, hop),
            Basis::Verified(agent) => {
                agent.as_ref().and_then(|agent| agent.key(&key.kid)).is_some_and(|verified| verified.key == key.key)
            }
        });
        let author = trust.agent(self.claims.author()).cloned();
        let standing = trust.standing(&self.claims);
        is_valid.then(|| Self { author, standing, basis, ..self.clone() })
    }

    /// Roughly the memory that it takes.
    pub fn footprint(&self) -> usize {
        match &self.basis {
            Basis::Bytes(hop) => hop.footprint(),
            Basis::Verified(_) => self.claims.footprint(),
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
        let is_valid = self.key_of(delivery.hop()).is_none_or(|key| verifies_alone(key, delivery.hop()));
        let author = self.agent(delivery.hop().author());
        conclude(delivery, author, is_valid)
    }

    /// Checks many signatures, with the same results as [`Trust::check`] in a fraction of the time.
    ///
    /// `rate` only sets the size of the batches. Each delivery is hashed as it is taken, which is quickest if the
    /// iterator has just parsed it.
    pub fn check_all(
        &self,
        deliveries: impl IntoIterator<Item = Delivery>,
        rate: ForgeryRate,
    ) -> Vec<Result<Checked, Forged>> {
        let deliveries = deliveries.into_iter();
        let room = deliveries.size_hint().1.unwrap_or_default().min(1 << 16);
        let mut results = Vec::with_capacity(room);
        let mut batched = Vec::with_capacity(room);
        let mut message = Vec::new();
        for delivery in deliveries {
            let hop = delivery.hop();
            let author = self.agent(delivery.hop().author());
            let is_valid = author.and_then(|author| author.key(hop.kid())).is_none_or(|key| {
                match (&key.key.0, hop.parts()[2].try_into()) {
                    (Public::Ed25519(public), Ok(signature)) if hop.algorithm() == key.key.algorithm() => {
                        message.clear();
                        hop.write_signing_input(&mut message);
                        batched.push(batch::Signed::new(results.len(), public, signature, &message));
                        // Assumed valid for now. The batch check below corrects the result.
                        true
                    }
                    _ => verifies_alone(key, hop),
                }
            });
            results.push(conclude(delivery, author, is_valid));
        }
        for position in batch::find_forged(batched, rate) {
            if let Ok(spoiled) = &results[position] {
                results[position] = Err(Forged(spoiled.delivery.clone()));
            }
        }
        results
    }

    fn key_of(&self, hop: &Claims) -> Option<&TrustedKey> {
        self.agent(hop.author())?.key(hop.kid())
    }
}

fn conclude(delivery: Delivery, author: Option<&Arc<Agent>>, is_valid: bool) -> Result<Checked, Forged> {
    let standing = standing(author.map(Arc::as_ref), delivery.hop());
    if is_valid { Ok(Checked { delivery, author: author.cloned(), standing }) } else { Err(Forged(delivery)) }
}

fn verifies_alone(key: &TrustedKey, hop: &Hop) -> bool {
    let mut message = Vec::new();
    hop.write_signing_input(&mut message);
    hop.algorithm() == key.key.algorithm() && key.key.verifies(&message, hop.parts()[2])
}
