use std::error::Error;
use std::time::SystemTime;

use hopseal::{Delivery, Event, Signer, TrustedKey};

fn with_a_key_elsewhere(public_jwk: &str, kms_sign: impl Fn(&[u8]) -> Vec<u8>) -> Result<Delivery, Box<dyn Error>> {
    let signer = Signer::external("https://a.example".parse()?, TrustedKey::from_jwk(public_jwk)?);
    let unsigned = signer.start(&"acme".parse()?, Event::new("request")).unsigned(SystemTime::now())?;
    let signature = kms_sign(&unsigned.signing_input());
    let delivery = unsigned.with_signature(&signature)?;
    Ok(delivery)
}
