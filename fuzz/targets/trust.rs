//! A trust file that loads grants what it says and no more, holds no private key, and survives being written back.
#![no_main]

use hopseal_core::{Agent, Tenants, Trust};
use hopseal_fuzz::samples::TRUST_FILE;
use hopseal_fuzz::{Edit, edited, read_plainly};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|edits: Vec<Edit>| {
    let Ok(text) = String::from_utf8(edited(&*TRUST_FILE, &edits)) else { return };
    let Ok(trust) = Trust::from_json(&text) else { return };
    assert_eq!(Trust::from_json(&json!(trust).to_string()).unwrap(), trust);

    // Members that are ignored may repeat.
    let Some(file) = read_plainly(text.as_bytes()).filter(|file| file.is_object()) else { return };
    let entries = file["agents"].as_array().unwrap();
    assert_eq!(entries.len(), trust.agents().len());
    for entry in entries.iter().filter(|entry| entry.is_object()) {
        let agent = trust.agent(&entry["id"].as_str().unwrap().parse().unwrap()).unwrap();
        assert_eq!(Agent::from_json(&agent.to_json()).unwrap(), **agent);
        let listed = entry["tenants"].as_array().cloned().unwrap_or_else(|| vec![entry["tenants"].clone()]);
        match agent.tenants() {
            Tenants::All => assert!(listed.contains(&json!("*"))),
            Tenants::Only(tenants) => assert!(tenants.iter().all(|tenant| listed.contains(&json!(tenant)))),
        }
        assert_eq!(entry["keys"].as_array().unwrap().len(), agent.keys().len());
        for jwk in entry["keys"].as_array().unwrap().iter().filter(|jwk| jwk.is_object()) {
            let key = json!(agent.key(&jwk["kid"].as_str().unwrap().parse().unwrap()).unwrap());
            for member in ["kty", "crv", "x", "d"] {
                assert_eq!(key[member], jwk[member], "{member}");
            }
            for time in ["nbf", "exp", "revoked"] {
                assert_eq!((key[time].is_null(), key[time].as_f64()), (jwk[time].is_null(), jwk[time].as_f64()));
            }
        }
    }
});
