//! A [`Vetted`] delivery as sealed bytes, to keep outside memory. The seal is a hash keyed with a secret of this
//! process, so no other bytes can be turned into a `Vetted`.

use std::sync::{Arc, LazyLock};

use super::{Basis, Vetted};
use crate::keys::Public;
use crate::{Claims, Hash, Trust};

static SECRET: LazyLock<[u8; 32]> = LazyLock::new(rand::random);

impl Vetted {
    /// Bytes for [`Vetted::unstow`]; `None` unless it has a valid Ed25519 signature that was checked against
    /// its author's current entry.
    pub fn stow(&self) -> Option<Vec<u8>> {
        let Claims { hash, fingerprint, header, payload } = &*self.claims;
        let bytes = Vec::with_capacity(self.claims.footprint());
        let mut bytes = postcard::to_io(&(&self.branch, hash, fingerprint, header, payload), bytes).ok()?;
        bytes.extend(self.seal(&bytes)?.0);
        Some(bytes)
    }

    /// Reads bytes that this process sealed. `None` for any other bytes, or if the key or its standing differs in
    /// `trust`.
    pub fn unstow(bytes: &[u8], trust: &Trust) -> Option<Self> {
        let (body, seal) = bytes.split_last_chunk()?;
        let (branch, hash, fingerprint, header, payload) = postcard::from_bytes(body).ok()?;
        let claims = Arc::new(Claims { hash, fingerprint, header, payload });
        let author = trust.agent(claims.author()).cloned();
        let standing = super::standing(author.as_deref(), &claims);
        let vetted = Self { branch, claims, author, standing, basis: Basis::Verified(None) };
        (vetted.seal(body)?.0 == *seal).then_some(vetted)
    }

    fn seal(&self, body: &[u8]) -> Option<Hash> {
        let key = &self.author.as_ref()?.key(self.claims.kid())?.key;
        let (Basis::Verified(None), Public::Ed25519(key)) = (&self.basis, &key.0) else { return None };
        Some(Hash::of(&[&*SECRET, key.as_ref(), &[self.standing as u8], &body.len().to_le_bytes(), body]))
    }
}

#[cfg(test)]
mod tests {
    use crate::{Algorithm, Event, Signer, SigningKey, Tenants, Timestamp, Trust, Vetted};

    #[test]
    fn only_the_same_bytes_under_the_same_key_and_standing_come_back() {
        let signer =
            || Signer::new("a".parse().unwrap(), SigningKey::generate(Algorithm::Ed25519, "k".parse().unwrap()));
        let trusting = |signer: &Signer, tenants| Trust::from_iter([signer.member(tenants).unwrap()]);
        let a = signer();
        let root = a.start(&"acme".parse().unwrap(), Event::new("x")).sign(Timestamp::default()).unwrap();
        let trust = trusting(&a, Tenants::All);
        let bytes = trust.check(root.clone()).unwrap().into_parts().0.stow().unwrap();

        assert_eq!(Vetted::unstow(&bytes, &trust).unwrap().claims().hash(), root.hop().hash());
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            assert!(Vetted::unstow(&changed, &trust).is_none(), "byte {at}");
        }
        for other in [trusting(&signer(), Tenants::All), trusting(&a, Tenants::from_iter([])), Trust::default()] {
            assert!(Vetted::unstow(&bytes, &other).is_none());
        }
        assert!(Trust::default().check(root).unwrap().into_parts().0.stow().is_none());
    }
}
