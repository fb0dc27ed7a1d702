//! An edited card is valid only for what was signed, and every change to it is named. What we sign verifies.
#![no_main]

use std::sync::LazyLock;

use hopseal_a2a::card::{CardSigner, KeySet, Profile, Verdict, Verification, verify};
use hopseal_core::SigningKey;
use hopseal_fuzz::samples::{NOW, SEED, file, files, pick};
use hopseal_fuzz::{Edit, edited, read_plainly};
use serde_json::Value;

static JWKS: LazyLock<String> = LazyLock::new(|| file("crates/a2a/tests/data/cards/jwks.json"));
static CARDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let keys = KeySet::from_json(JWKS.as_bytes()).unwrap();
    let all = files("crates/a2a/tests/data/cards", "json").into_iter();
    all.filter(|card| verify(card.as_bytes(), &keys, NOW).card.is_some()).collect()
});
static GENUINE: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let keys = KeySet::from_json(JWKS.as_bytes()).unwrap();
    CARDS.iter().filter_map(|card| verify(card.as_bytes(), &keys, NOW).card).collect()
});
static OURS: LazyLock<(CardSigner, KeySet)> = LazyLock::new(|| {
    let signer =
        CardSigner::from_jwk(SigningKey::from_seed(&SEED, "ours".parse().unwrap()).to_jwk().as_bytes()).unwrap();
    let keys = KeySet::from_json(signer.jwks().unwrap().to_string().as_bytes()).unwrap();
    (signer, keys)
});

libfuzzer_sys::fuzz_target!(|input: (u8, u8, Vec<Edit>, Vec<Edit>)| {
    let (sample, profile, of_card, of_keys) = input;
    let served = edited(pick(&CARDS, sample), &of_card);
    if let Ok(keys) = KeySet::from_json(&edited(&*JWKS, &of_keys)) {
        let result = verify(&served, &keys, NOW);
        assert_eq!(result.card.is_some(), result.verdict == Verdict::Valid);
        assert!(result.card.as_ref().is_none_or(|card| GENUINE.contains(card)));
        assert_all_named(&served, result);
    }
    let (signer, keys) = &*OURS;
    if let Ok(signed) = signer.sign(&served, &[*pick(&Profile::ALL, profile)]) {
        let result = verify(signed.to_string().as_bytes(), keys, NOW);
        assert_eq!(result.verdict, Verdict::Valid, "{:?}", result.explanation);
        assert_all_named(signed.to_string().as_bytes(), result);
    }
});

/// With what is said to be uncovered set aside, anyone's parser finds the signed content in the served card.
fn assert_all_named(served: &[u8], result: Verification) {
    let Some(signed) = result.card else { return };
    let served = served.strip_prefix("\u{feff}".as_bytes()).unwrap_or(served);
    let mut served = read_plainly(served).expect("a card that parsers read differently");
    served.as_object_mut().unwrap().remove("signatures");
    let signed = read_plainly(signed.to_string().as_bytes()).unwrap();
    let uncovered: Vec<_> =
        result.uncovered.iter().map(|one| one.replace("/$serde_json::", "/_serde_json::")).collect();
    assert_within(&served, &signed, "", &uncovered);
}

fn assert_within(served: &Value, signed: &Value, pointer: &str, uncovered: &[String]) {
    match served {
        _ if uncovered.iter().any(|one| one == pointer) => {}
        Value::Object(members) if signed.is_object() => members.iter().for_each(|(name, value)| {
            let pointer = format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"));
            assert!(signed.get(name).is_some() || uncovered.contains(&pointer), "{pointer}");
            assert_within(value, &signed[name], &pointer, uncovered);
        }),
        Value::Array(items) if signed.as_array().is_some_and(|signed| signed.len() == items.len()) => {
            (0..items.len())
                .for_each(|at| assert_within(&items[at], &signed[at], &format!("{pointer}/{at}"), uncovered));
        }
        Value::Number(number) => assert_eq!(number.as_f64(), signed.as_f64(), "{pointer}"),
        _ => assert_eq!(served, signed, "{pointer}"),
    }
}
