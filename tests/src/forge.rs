//! Hops that the signing API refuses to make.

use base64_simd::URL_SAFE_NO_PAD as BASE64URL;
use hopseal::{Delivery, Hash, Hop};

/// The secret of the test key with this id.
pub fn seed(kid: &str) -> [u8; 32] {
    Hash::of(&[kid.as_bytes()]).0
}

/// Signs any bytes with the test key of this id.
pub struct Forger<'a>(pub &'a str);

impl Forger<'_> {
    /// A JWS over exactly this header and payload.
    pub fn jws(&self, header: &str, payload: impl AsRef<[u8]>) -> String {
        let text = format!("{}.{}", BASE64URL.encode_to_string(header), BASE64URL.encode_to_string(payload));
        let signature = ed25519_zebra::SigningKey::from_bytes(&seed(self.0)).sign(text.as_bytes());
        format!("{text}.{}", BASE64URL.encode_to_string(signature.to_bytes()))
    }

    /// A hop with this payload after `prev`.
    pub fn hop(&self, prev: Option<Hash>, payload: impl AsRef<[u8]>) -> Hop {
        let prev = prev.map_or_else(|| "GENESIS".to_owned(), |prev| prev.to_string());
        self.jws(&format!(r#"{{"alg":"EdDSA","typ":"hop+jws","kid":"{}","prev":"{prev}"}}"#, self.0), payload)
            .parse()
            .unwrap()
    }

    /// The same content, under this key.
    pub fn resign(&self, hop: &Hop) -> Hop {
        self.hop(hop.prev(), hop.parts()[1])
    }
}

/// `hop`, delivered on `branch`.
pub fn on(branch: &str, hop: &Hop) -> Delivery {
    Delivery::new(branch.parse().unwrap(), hop.clone()).unwrap()
}

/// The same delivery with one bit of its signature changed.
pub fn with_broken_signature(delivery: &Delivery) -> Delivery {
    let [header, payload, signature] = delivery.hop().parts();
    let mut signature = signature.to_vec();
    signature[40] ^= 1;
    on(delivery.branch().as_str(), &Hop::from_parts([header, payload, &signature]).unwrap())
}
