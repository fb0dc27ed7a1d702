//! Cards that the official SDKs signed, and cards that they must accept.

use std::path::Path;
use std::process::Command;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair};
use hopseal_a2a::card::{CardSigner, JkuOrigins, KeySet, Profile, Verdict, Verification, verify};
use hopseal_core::Timestamp;
use serde_json::{Value, json};

use crate::support::*;

const NOW: Timestamp = Timestamp::from_seconds(1_800_000_000);

fn check(card: &Value, jwks: &Value) -> Verification {
    verify(card.to_string().as_bytes(), &KeySet::from_json(jwks.to_string().as_bytes()).unwrap(), NOW)
}

fn check_folder(folder: &Path) -> usize {
    let keys = KeySet::from_json(&std::fs::read(folder.join("jwks.json")).unwrap()).unwrap();
    let expectations = read_json(folder.join("expected.json"));
    for (name, expected) in expectations.as_object().unwrap() {
        let result = verify(&std::fs::read(folder.join(name)).unwrap(), &keys, NOW);
        let verdict = expected["verdict"].as_str().unwrap().replace("altered-uncovered", "valid");
        assert_eq!(result.verdict.to_string(), verdict, "{name}");
        if result.verdict != Verdict::Valid {
            assert!(result.card.is_none() && result.explanation.is_some(), "{name}");
            continue;
        }
        let list = |key: &str| expected[key].as_array().unwrap();
        assert!(
            list("profiles").contains(&json!(result.profile)) && list("goodKids").contains(&json!(result.kid)),
            "{name}"
        );
        assert_eq!(result.card, serde_json::from_str(expected["signedPayload"].as_str().unwrap()).ok(), "{name}");
        let mut uncovered: Vec<_> = list("uncovered").iter().map(|pointer| pointer.as_str().unwrap()).collect();
        uncovered.sort_unstable();
        assert_eq!(result.uncovered, uncovered, "{name}");
    }
    expectations.as_object().unwrap().len()
}

#[test]
fn cards_get_their_verdict_content_and_uncovered_members() {
    assert_eq!(check_folder(&data("cards")), 15);
}

#[test]
#[ignore = "needs HOPSEAL_SHARED"]
fn shared_cards_get_their_verdict_content_and_uncovered_members() {
    assert!(check_folder(&shared("cards")) > 40);
}

#[test]
fn a_barred_key_verifies_nothing_and_a_private_one_is_refused() {
    let card = read_json(data("cards/py1-plain-es256.json"));
    let with = |member: &str, value: Value| {
        Entry(read_json(data("cards/jwks.json"))).set(&format!("/keys/0/{member}"), value).0
    };
    let (past, future) = (json!(NOW.seconds()), json!(NOW.seconds() + 1));
    for (member, value) in
        [("exp", &past), ("nbf", &future), ("revoked", &future), ("use", &json!("enc")), ("alg", &json!("RS256"))]
    {
        assert_eq!(check(&card, &with(member, value.clone())).verdict, Verdict::Invalid, "{member}");
    }
    assert_eq!(check(&card, &with("exp", future)).verdict, Verdict::Valid);
    assert!(KeySet::from_json(with("d", "AAAA".into()).to_string().as_bytes()).is_err());
}

#[test]
fn a_jku_may_be_fetched_only_from_a_listed_origin() {
    let mut origins = JkuOrigins::default();
    let card_naming = |jku| signers().remove(0).published_at(jku).sign(br#"{"url": "u"}"#, &[]).unwrap().to_string();
    let listed = "https://KEYS.example:443/jwks.json";
    assert!(origins.fetchable(card_naming(listed).as_bytes()).is_empty());
    origins.allow("https://keys.example").unwrap();
    assert_eq!(origins.fetchable(card_naming(listed).as_bytes()), [listed]);
    for other in [
        "http://keys.example/",
        "https://keys.example:8443/",
        "https://keys.example:99999/",
        "https://keys.example.evil.example/",
        "https://keys.example@evil.example/",
        "https://evil.example\\@keys.example/",
    ] {
        assert!(origins.fetchable(card_naming(other).as_bytes()).is_empty(), "{other}");
    }
    for refused in ["https://keys.example/only/here", "http://keys.example", "http://127.0.0.1.example"] {
        assert!(origins.allow(refused).is_err(), "{refused}");
    }
    assert!(["http://127.0.0.1:8080", "http://[::1]", "http://localhost"].iter().all(|own| origins.allow(own).is_ok()));
}

fn signers() -> Vec<CardSigner> {
    let rsa = aws_lc_rs::rsa::KeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).unwrap();
    let keys = [
        EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap().to_pkcs8v1().unwrap().as_ref().to_vec(),
        Ed25519KeyPair::generate().unwrap().to_pkcs8v1().unwrap().as_ref().to_vec(),
        rsa.as_der().unwrap().as_ref().to_vec(),
    ];
    keys.map(|der| CardSigner::from_pem(pem::encode(&pem::Pem::new("PRIVATE KEY", der)).as_bytes(), "ours").unwrap())
        .into()
}

/// Each card with our signature alone, and the key to check it with.
fn signed_by_us(names: &[&str], profiles: &[Profile]) -> Vec<Value> {
    let mut signed = Vec::new();
    for signer in signers() {
        for name in names {
            let card = Entry(read_json(data(&format!("cards/{name}.json")))).set("/signatures", json!([])).0;
            let card = signer.sign(card.to_string().as_bytes(), profiles).unwrap();
            signed.push(json!({"card": card, "jwks": signer.jwks().unwrap()}));
        }
    }
    signed
}

const V1_CARDS: [&str; 4] =
    ["py1-plain-es256", "py11-unicode-es256", "handmade-spec-empty-es256", "gap-legacy-url-changed"];

#[test]
fn what_we_sign_verifies_until_it_is_changed() {
    for profile in Profile::ALL {
        for signed in signed_by_us(&V1_CARDS, &[profile]) {
            assert_eq!(check(&signed["card"], &signed["jwks"]).verdict, Verdict::Valid);
            let changed = Entry(signed["card"].clone()).set("/version", "6.6.6").0;
            assert_eq!(check(&changed, &signed["jwks"]).verdict, Verdict::Invalid);
        }
    }
}

#[test]
fn an_integer_that_canonicalisation_rounds_is_uncovered() {
    let signer = signers().remove(1);
    let card = signer.sign(br#"{"limit": 9007199254740993}"#, &[Profile::Raw]).unwrap();
    assert_eq!(check(&card, &signer.jwks().unwrap()).uncovered, ["/limit"]);
}

#[test]
fn a_member_cannot_be_swapped_for_an_object_that_only_our_json_library_reads_as_the_same() {
    let (card, jwks) = (read_json(data("cards/py1-plain-es256.json")), read_json(data("cards/jwks.json")));
    let hide = |value: &Value| json!({"$serde_json::private::RawValue": value.to_string()});
    assert_eq!(check(&Entry(card.clone()).set("/name", hide(&card["name"])).0, &jwks).verdict, Verdict::Invalid);
    assert_eq!(check(&hide(&card), &jwks).verdict, Verdict::Unsigned);
}

#[test]
fn an_unprotected_header_may_not_repeat_or_qualify_the_protected_one() {
    let (card, jwks) = (read_json(data("cards/py1-plain-es256.json")), read_json(data("cards/jwks.json")));
    let with = |header| check(&Entry(card.clone()).set("/signatures/0/header", header).0, &jwks).verdict;
    assert_eq!(with(json!({"note": "x"})), Verdict::Valid);
    assert_eq!([json!({"kid": "other"}), json!({"crit": ["x"]})].map(with), [Verdict::Invalid; 2]);
}

/// `HOPSEAL_A2A_SDKS` holds the virtual environments `py` and `py03`, as `examples/diamond/install` makes them.
#[test]
#[ignore = "needs HOPSEAL_A2A_SDKS"]
fn sdks_accept_what_we_sign() {
    let sdks = std::path::PathBuf::from(std::env::var("HOPSEAL_A2A_SDKS").unwrap());
    let node_package = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/diamond");
    let run = |program: &Path, flag: &str, script: &str, mut cases: Vec<Value>| {
        let tampered = Entry(cases[0].clone()).set("/card/version", "6.6.6").0;
        let expected = format!("{}refused\n", "accepted\n".repeat(cases.len()));
        cases.push(tampered);
        let output = Command::new(program)
            .current_dir(&node_package)
            .args([flag, script, &json!(cases).to_string()])
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected, "{}", String::from_utf8_lossy(&output.stderr));
    };
    let python = include_str!("verify_card.py");
    run(&sdks.join("py/bin/python"), "-c", python, signed_by_us(&V1_CARDS, &[]));
    run(&sdks.join("py03/bin/python"), "-c", python, signed_by_us(&["py03-floats-es256", "py03-plain-eddsa"], &[]));
    run(Path::new("node"), "-e", include_str!("verify_card.cjs"), signed_by_us(&V1_CARDS, &[]));
}
