//! Signature checks, and the proof that they were made.

use std::sync::Arc;

use crate::batch::{self, ForgeryRate};
use crate::keys::Public;
use crate::{Agent, Delivery, Hop, Trust, TrustedKey};

/// A delivery that has been through the signature check: either its signature holds, or its key isn't known.
///
/// Only [`Trust::check`] and [`Trust::check_all`] make one, and the decision table takes nothing else.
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

fn standing(author: Option<&Agent>, hop: &Hop) -> Standing {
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
    pub fn standing(&self, hop: &Hop) -> Standing {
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

    fn key_of(&self, hop: &Hop) -> Option<&TrustedKey> {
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
