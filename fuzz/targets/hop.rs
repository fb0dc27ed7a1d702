//! A hop is read exactly when a second reading of the format's rules allows it, and says the same in both.
#![no_main]

use std::sync::LazyLock;

use base64_simd::URL_SAFE_NO_PAD as BASE64URL;
use hopseal_core::{
    Agent, Algorithm, Branch, Delivery, ForgeryRate, Hash, Hop, HopError, SEARCHABLE, SigningKey, Tenants, Trust,
};
use hopseal_fuzz::samples::{DELIVERIES, SEED, pick};
use hopseal_fuzz::{Edit, edited, read_plainly};
use regex_lite::Regex;
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|input: (u8, Option<u16>, Vec<Edit>, Vec<Edit>)| {
    let (sample, spoil, of_header, of_payload) = input;
    let [header, payload, _] = pick(&DELIVERIES, sample).hop().parts();
    let (header, payload) = (edited(header, &of_header), edited(payload, &of_payload));
    let text = format!("{}.{}", BASE64URL.encode_to_string(&header), BASE64URL.encode_to_string(&payload));
    static KEY: LazyLock<ed25519_zebra::SigningKey> = LazyLock::new(|| SEED.into());
    let read = Hop::from_parts([&header, &payload, &[0; 64]]);

    let allowed = read_plainly(&header).zip(read_plainly(&payload));
    let allowed = allowed.filter(|(header, payload)| text.len() + 87 <= 60_000 && allows(header, payload));
    let Some((header_json, payload_json)) = allowed else {
        return assert!(matches!(read, Err(HopError::Malformed(_))), "{read:?}");
    };
    let event = &payload_json["event"];
    if event.as_object().unwrap().values().filter_map(Value::as_str).any(holds_credential) {
        return assert!(matches!(read, Err(HopError::SensitiveContent { .. })), "{read:?}");
    }
    let hop = read.unwrap();
    assert_eq!(hop.hash(), Hash::of(&[header_json["prev"].as_str().unwrap().as_bytes(), &payload]));
    assert_eq!(json!([hop.author(), hop.tenant(), hop.claimed_time(), hop.event()]), {
        json!([payload_json["iss"], payload_json["tenant"], payload_json["ts"], event])
    });
    assert_eq!(hop.searchable(), SEARCHABLE.map(|key| event[key].as_str().filter(|text| !text.is_empty())));

    let mut signature = KEY.sign(text.as_bytes()).to_bytes();
    spoil.into_iter().for_each(|bit| signature[usize::from(bit / 8 % 64)] ^= 1 << (bit % 8));
    let jws = format!("{text}.{}", BASE64URL.encode_to_string(signature));
    let hop: Hop = jws.parse().unwrap();
    assert_eq!((hop.to_string(), hop.parts()), (jws, [&header[..], &payload, &signature]));

    let key = SigningKey::from_seed(&SEED, hop.kid().clone());
    let trust = Trust::from_iter([Agent::new(hop.author().clone(), Tenants::All, vec![(&key).into()]).unwrap()]);
    let holds = spoil.is_none() && hop.algorithm() == Algorithm::Ed25519;
    let delivery = Delivery::new(Branch::MAIN, hop).unwrap();
    assert_eq!(trust.check(delivery.clone()).is_ok(), holds);
    assert_eq!(trust.check_all([delivery], ForgeryRate::default())[0].is_ok(), holds);
});

macro_rules! patterns {
    ($($name:ident = $pattern:literal;)*) => {
        $(static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new($pattern).unwrap());)*
    };
}

patterns! {
    HASH = "^[0-9a-f]{64}$";
    NAME = "^[A-Za-z0-9_-]{1,64}$";
    KEY = "^[a-z][a-z0-9_.]{0,63}$";
    JWT = r"eyJ[\w-]{8,}\.[\w-]{8,}\.";
    AFTER_SCHEME = r"^(?i:bearer|basic) ([\w.~+/=-]{16,})";
}

fn fits(value: &Value, pattern: &Regex) -> bool {
    value.as_str().is_some_and(|text| pattern.is_match(text))
}

fn holds_credential(text: &str) -> bool {
    let mut tokens = text.match_indices(['b', 'B']).filter_map(|(at, _)| AFTER_SCHEME.captures(&text[at..]));
    JWT.is_match(text) || tokens.any(|token| token[1].contains(|c: char| c.is_ascii_digit()))
}

fn is_id(value: &Value, bytes: std::ops::RangeInclusive<usize>) -> bool {
    value.as_str().is_some_and(|text| bytes.contains(&text.len()) && !text.contains(char::is_control))
}

fn is_list(value: &Value, len: std::ops::RangeInclusive<usize>, each: impl Fn(&Value) -> bool) -> bool {
    value.as_array().is_some_and(|items| len.contains(&items.len()) && items.iter().all(each))
}

fn is_map(value: &Value, most: usize, keys: &Regex, each: impl Fn(&Value) -> bool) -> bool {
    value
        .as_object()
        .is_some_and(|map| map.len() <= most && map.iter().all(|(key, one)| keys.is_match(key) && each(one)))
}

/// The rules of `docs/format.md`.
fn allows(header: &Value, payload: &Value) -> bool {
    let is_root = header["prev"] == "GENESIS";
    let is_exact = |value: &Value| value.as_i64().is_some_and(|number| number.unsigned_abs() < 1 << 53);
    let opens = payload["open"].as_object().is_some_and(|names| !names.is_empty());
    let is_branch = |path: &str| {
        let names: Vec<_> = path.split('/').collect();
        let most = if is_root { 1 } else { 64 - usize::from(opens) };
        names[0] == "main" && names.len() <= most && names.iter().all(|name| NAME.is_match(name))
    };
    let is_flat =
        |value: &Value| value.is_boolean() || is_exact(value) || value.as_str().is_some_and(|text| text.len() <= 512);
    let member = |(name, value): (&String, &Value)| match name.as_str() {
        "v" => value.as_u64() == Some(1),
        "iss" => is_id(value, 1..=256),
        "tenant" => is_id(value, 1..=128),
        "ts" => value.is_u64() && is_exact(value),
        "trail" => !is_root && fits(value, &HASH),
        "branch" => value.as_str().is_some_and(is_branch),
        "nonce" => value.as_str().is_some_and(|nonce| (1..=64).contains(&nonce.len())),
        "open" => is_map(value, 256, &NAME, |agents| is_list(agents, 1..=64, |id| is_id(id, 1..=256))),
        "join" => is_list(value, 0..=256, |hash| fits(hash, &HASH)),
        "close" => value.is_boolean(),
        "event" => value["type"].is_string() && is_map(value, 32, &KEY, is_flat),
        _ => false,
    };
    let required = ["v", "iss", "tenant", "ts", "event", if is_root { "nonce" } else { "trail" }];
    ["EdDSA", "Ed25519", "ES256"].iter().any(|name| header["alg"] == *name)
        && header["typ"] == "hop+jws"
        && is_id(&header["kid"], 0..=usize::MAX)
        && (is_root || fits(&header["prev"], &HASH))
        && header.get("crit").or(header.get("b64")).is_none()
        && required.iter().all(|name| payload.get(name).is_some())
        && payload.as_object().is_some_and(|members| members.iter().all(member))
}
