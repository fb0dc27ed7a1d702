//! Row 1, the trust file and the signing API: what is refused, and in which words.

use hopseal::{Algorithm, Delivery, Event, Hop, Signer, SigningKey, Tenants, Trust, TrustedKey};
use hopseal_tests::{Forger, START, acme, agent, diamond, on};
use itertools::Itertools;
use rand::prelude::*;

const HEADER: &str = r#"{"alg":"EdDSA","typ":"hop+jws","kid":"a-1","prev":"GENESIS"}"#;
const PAYLOAD: &str = r#"{"v":1,"iss":"a","tenant":"acme","ts":5,"nonce":"n","event":{"type":"t"}}"#;

fn header(old: &str, new: &str) -> String {
    assert!(HEADER.contains(old));
    Forger("a-1").jws(&HEADER.replace(old, new), PAYLOAD)
}

fn payload(old: &str, new: &str) -> String {
    assert!(PAYLOAD.contains(old));
    Forger("a-1").jws(HEADER, PAYLOAD.replace(old, new))
}

fn with(member: &str) -> String {
    payload(r#""ts":5"#, &format!(r#""ts":5,{member}"#))
}

fn event(member: &str) -> String {
    payload(r#""type":"t""#, &format!(r#""type":"t",{member}"#))
}

fn unbound(member: &str) -> String {
    let hash = "0".repeat(64);
    Forger("a-1").jws(
        &HEADER.replace("GENESIS", &hash),
        PAYLOAD.replace(r#""nonce":"n""#, &format!(r#""trail":"{hash}"{member}"#)),
    )
}

fn line(branch: &str, jws: &str) -> String {
    format!(r#"{{"branch":"{branch}","hop":"{jws}"}}"#)
}

fn opening(names: usize, agents: usize) -> String {
    with(&format!(
        r#""open":{{{}}}"#,
        (0..names).map(|n| format!(r#""n{n}":[{}]"#, vec![r#""b""#; agents].join(","))).join(",")
    ))
}

fn joining(hashes: usize) -> String {
    with(&format!(r#""join":[{}]"#, vec![format!("\"{}\"", "a".repeat(64)); hashes].join(",")))
}

fn members(count: usize) -> String {
    event(&(1..count).map(|n| format!(r#""k{n}":1"#)).join(","))
}

fn path(names: usize) -> String {
    format!("main{}", "/x".repeat(names - 1))
}

fn of_size(bytes: usize) -> String {
    let padded = |pad: usize| header("\"alg\"", &format!("\"pad\":\"{}\",\"alg\"", "x".repeat(pad)));
    (44_700..45_000).map(padded).find(|jws| jws.len() >= bytes).unwrap()
}

#[test]
fn what_the_format_allows_is_read() {
    let good = header("", "");
    let allowed = [
        good.clone(),
        format!("  {{ \"hop\" : \"{good}\", \"queue\": {{\"a\": [1.5, null]}} }}\r"),
        header("EdDSA", "Ed25519"),
        header("\"alg\"", r#""x5t":[1.5e3,null,{"a":"\ud83d\ude00"}],"alg""#),
        payload("\"v\":1,", " \"v\" :\n1 , "),
        payload("\"iss\":\"a\"", &format!(r#""\u0069ss":"{}""#, "é".repeat(128))),
        payload("5", "9007199254740991"),
        with(r#""open":{},"join":[],"close":false,"branch":"main""#),
        opening(256, 1),
        opening(1, 64),
        joining(256),
        members(32),
        event(&format!(r#""{}":"{}","n":-9007199254740991,"b":true,"z":0"#, "k".repeat(64), "x".repeat(512))),
        line(&path(64), &unbound("")),
        line(&path(63), &unbound(r#","open":{"x":["b"]}"#)),
    ];
    for line in allowed {
        assert!(line.parse::<Delivery>().is_ok(), "{:?}", line.parse::<Delivery>());
    }
    let largest = of_size(Hop::MAX_BYTES - 1);
    assert!(largest.len() <= Hop::MAX_BYTES);
    assert_eq!(largest.parse::<Hop>().unwrap().to_string(), largest);
}

#[test]
fn each_breach_is_named() {
    let good = header("", "");
    let breaches = [
        ("an array", format!("[\"{good}\"]")),
        ("an open brace", "{".to_owned()),
        ("carriage returns", format!("{0}\r{0}", line("main", &good))),
        ("no hop", r#"{"branch":"main"}"#.to_owned()),
        ("two hops", format!(r#"{{"hop":"{good}","hop":"{good}"}}"#)),
        ("two parts", good.rsplit_once('.').unwrap().0.to_owned()),
        ("padding", format!("{good}==")),
        ("spare bits", format!("{}B", &good[..good.len() - 1])),
        ("too large", of_size(Hop::MAX_BYTES + 1)),
        ("bare and unbound", unbound("")),
        ("path without main", line("b", &good)),
        ("empty name", line("main/", &good)),
        ("deep path", line(&path(65), &good)),
        ("opens too deep", line(&path(64), &unbound(r#","open":{"x":["b"]}"#))),
        ("bound and opens too deep", unbound(&format!(r#","branch":"{}","open":{{"x":["b"]}}"#, path(64)))),
        ("alg none", header("EdDSA", "none")),
        ("typ", header("hop+jws", "JWT")),
        ("crit", header("\"alg\"", "\"crit\":[],\"alg\"")),
        ("b64", header("\"alg\"", "\"b64\":true,\"alg\"")),
        ("no kid", header("\"kid\"", "\"id\"")),
        ("repeat in header", header("\"alg\"", "\"kid\":\"x\",\"alg\"")),
        ("surrogate in header", header("\"alg\"", r#""x":"\ud800","alg""#)),
        ("deep header", header("\"alg\"", &format!("\"x\":{}{},\"alg\"", "[".repeat(5000), "]".repeat(5000)))),
        ("capitals in prev", header("GENESIS", &"A".repeat(64))),
        ("0x in prev", header("GENESIS", &format!("0x{}", "a".repeat(62)))),
        ("not UTF-8", Forger("a-1").jws(HEADER, b"{\"v\":\"\xff\"}")),
        ("BOM in payload", payload("{\"v\"", "\u{feff}{\"v\"")),
        ("version", payload("\"v\":1", "\"v\":2")),
        ("version 1.0", payload("\"v\":1", "\"v\":1.0")),
        ("unknown member", with(r#""note":"x""#)),
        ("escaped repeat", with(r#""\u0076":1"#)),
        ("null", with(r#""close":null"#)),
        ("minus zero", payload("5", "-0")),
        ("exponent", payload("5", "5e0")),
        ("late", payload("5", "9007199254740992")),
        ("empty iss", payload("\"a\"", "\"\"")),
        ("control in iss", payload("\"a\"", r#""a\u0085""#)),
        ("long tenant", payload("acme", &"t".repeat(129))),
        ("no nonce", payload(r#""nonce":"n","#, "")),
        ("long nonce", payload("\"n\"", &format!("\"{}\"", "n".repeat(65)))),
        ("root with trail", with(&format!(r#""trail":"{}""#, "a".repeat(64)))),
        ("root off main", with(r#""branch":"main/b""#)),
        ("no trail", header("GENESIS", &"a".repeat(64))),
        ("bad name", with(r#""open":{"a/b":["b"]}"#)),
        ("repeated name", with(r#""open":{"b":["b"],"b":["c"]}"#)),
        ("257 names", opening(257, 1)),
        ("no agents", opening(1, 0)),
        ("65 agents", opening(1, 65)),
        ("257 joins", joining(257)),
        ("no type", payload("\"type\"", "\"kind\"")),
        ("33 members", members(33)),
        ("key", event(r#""Task":1"#)),
        ("repeat in event", event(r#""type":"u""#)),
        ("nested", event(r#""k":{}"#)),
        ("fraction", event(r#""k":0.5"#)),
        ("large", event(r#""k":-9007199254740992"#)),
        ("long value", event(&format!(r#""k":"{}""#, "x".repeat(513)))),
        ("escaped token", event(r#""k":"Bearer\u0020abcdefghijklmno1""#)),
        ("token and more", event(r#""k":"Bearer abcdefghijklmno1","l":null"#)),
    ];
    let said = breaches.iter().map(|(name, line)| {
        let error = line.parse::<Delivery>().expect_err(name);
        format!("{name}: {}: {error}", error.reason())
    });
    insta::assert_snapshot!(said.collect::<Vec<_>>().join("\n"));
}

/// A hop is stored decoded, so whatever is let in must encode back to the very bytes that were signed.
#[test]
fn a_mangled_hop_is_refused_or_kept_exactly() {
    let (mut rng, mut kept) = (StdRng::seed_from_u64(1), 0);
    for delivery in diamond(&acme(), "n").iter().cycle().take(8000) {
        let mut jws = delivery.hop().to_string().into_bytes();
        let at = rng.random_range(0..jws.len());
        match rng.random_range(0..3) {
            0 => jws[at] = *b"AQgw_-.=+/ \xff".choose(&mut rng).unwrap(),
            1 => jws.truncate(at),
            _ => jws.insert(at, rng.random()),
        }
        if let Ok(read) = Delivery::parse(&jws) {
            assert_eq!(read.hop().to_string().as_bytes(), jws.trim_ascii());
            kept += 1;
        }
    }
    assert!(kept > 100);
}

#[test]
fn a_trust_file_that_cannot_be_used_says_why() {
    let good = serde_json::json!(agent("a").member(Tenants::All).unwrap().keys()[0]).to_string();
    let file = |keys: &str| format!(r#"{{"agents":[{{"id":"a","tenants":["acme"],"keys":[{keys}]}}]}}"#);
    let key = |member: &str| file(&good.replacen('{', &format!("{{{member},"), 1));
    let zeros = "A".repeat(43);
    let files = [
        String::new(),
        r#"{"agent":[]}"#.to_owned(),
        key(&format!(r#""d":"{zeros}""#)),
        file(r#"{"kty":"oct","kid":"k","k":"c2VjcmV0"}"#),
        file(r#"{"kty":"OKP","crv":"X25519","kid":"k","x":"AA"}"#),
        file(r#"{"kty":"OKP","crv":"Ed25519","kid":"k","x":"AA"}"#),
        file(&format!(r#"{{"kty":"OKP","crv":"Ed25519","kid":"k","x":"{zeros}"}}"#)),
        file(&format!(r#"{{"kty":"EC","crv":"P-256","kid":"k","x":"{zeros}","y":"{zeros}"}}"#)),
        file(&format!("{good},{good}")),
        key(r#""revoked":1798761600000"#),
        key(r#""revoked":true"#),
        file(&good).replace("\"tenants\"", "\"revoked\":5,\"tenants\""),
        file(&good).replace("[\"acme\"]", "[\"\"]"),
        r#"{"agents":[{"id":"a","tenants":[],"keys":[]},{"id":"a","tenants":[],"keys":[]}]}"#.to_owned(),
    ];
    insta::assert_snapshot!(files.iter().map(|file| Trust::from_json(file).unwrap_err()).join("\n"));

    let everywhere = Trust::from_json(&key(r#""use":"sig""#).replace("[\"acme\"]", "\"*\"")).unwrap();
    assert_eq!(everywhere, Trust::from_json(&file(&good).replace("acme", "*")).unwrap());
    assert_eq!(everywhere, Trust::from_json(&serde_json::json!(everywhere).to_string()).unwrap());
}

#[test]
fn keys_survive_as_jwks_and_never_show_their_secret() {
    for algorithm in [Algorithm::Ed25519, Algorithm::Es256] {
        let [key, other] = [(); 2].map(|()| SigningKey::generate(algorithm, "k".parse().unwrap()));
        let [mut jwk, other]: [serde_json::Value; 2] = [&key, &other].map(|key| key.to_jwk().parse().unwrap());
        assert_eq!(SigningKey::from_jwk(&jwk.to_string()).unwrap().public_key(), key.public_key());
        let public = serde_json::json!(TrustedKey::from(&key)).to_string();
        assert_eq!(TrustedKey::from_jwk(&public).unwrap().key, key.public_key());
        let secret = jwk["d"].as_str().unwrap();
        assert!(!public.contains(secret) && !format!("{:?}", Signer::new("a".parse().unwrap(), key)).contains(secret));
        jwk["d"] = other["d"].clone();
        assert!(SigningKey::from_jwk(&jwk.to_string()).is_err());
    }
}

#[test]
fn a_wrong_branch_is_not_signed() {
    let ([root, from_b, from_c, _], [other_root, ..]) = (diamond(&acme(), "one"), diamond(&acme(), "other"));
    let ([a, b, c], event) = (["a", "b", "c"].map(agent), || Event::new("t"));
    let drafts = [
        b.enter(&root, "c", event()),
        b.follow(&root, event()),
        b.take_over(&root, event()),
        c.follow(&from_c, event()),
        a.follow(&root, event()).join(&other_root),
        a.follow(&root, event()).open("a b", [b.id()]),
        a.follow(&root, event().with("auth", "Basic dXNlcjpwYXNzd29yZDEyMw==")),
    ];
    insta::assert_snapshot!(drafts.into_iter().map(|draft| draft.sign(START).unwrap_err()).join("\n"));

    let misdelivered = on("main/c", from_b.hop());
    assert_eq!(b.follow(&misdelivered, event()).sign(START).unwrap().branch().as_str(), "main/b");
}
