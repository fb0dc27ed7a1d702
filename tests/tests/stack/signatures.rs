//! Row 2: checking in a batch and checking alone always agree.

use hopseal::{Algorithm, Delivery, Event, Hop, Signer, SigningKey, Standing, Tenants, Trust};
use hopseal_core::ForgeryRate;
use hopseal_tests::{Forger, START, acme, agent, on, with_broken_signature};
use rand::prelude::*;

fn root(signer: &Signer, n: i64) -> Delivery {
    signer.start(&acme(), Event::new("t").with("n", n)).sign(START).unwrap()
}

fn with_signature(delivery: &Delivery, signature: &[u8]) -> Delivery {
    let [header, payload, _] = delivery.hop().parts();
    on("main", &Hop::from_parts([header, payload, signature]).unwrap())
}

#[test]
fn a_batch_finds_exactly_the_forgeries() {
    let p256 = Signer::new("e".parse().unwrap(), SigningKey::generate(Algorithm::Es256, "e-1".parse().unwrap()));
    let members = [agent("a"), agent("b"), agent("c"), p256];
    let trust: Trust = members.iter().map(|member| member.member(Tenants::All).unwrap()).collect();
    let genuine: Vec<_> = (0..300).map(|n| root(&members[if n % 50 == 0 { 3 } else { n as usize % 3 }], n)).collect();

    let mut rng = StdRng::seed_from_u64(2);
    for share in [0.0, 0.005, 0.05, 0.5, 1.0] {
        let (mut rate, is_forged): (_, Vec<_>) =
            (ForgeryRate::default(), genuine.iter().map(|_| rng.random_bool(share)).collect());
        let forge = |(delivery, is_forged): (&Delivery, &bool)| match (is_forged, rng.random_range(0..4)) {
            (false, _) => delivery.clone(),
            (true, 0) => with_signature(delivery, &[0xff; 64]),
            (true, 1) => with_signature(delivery, &delivery.hop().parts()[2][..63]),
            (true, _) => with_broken_signature(delivery),
        };
        let deliveries: Vec<_> = genuine.iter().zip(&is_forged).map(forge).collect();
        assert!(deliveries.iter().map(|delivery| trust.check(delivery.clone()).is_err()).eq(is_forged.iter().copied()));
        for _ in 0..2 {
            assert_eq!(
                trust.check_all(deliveries.clone(), rate).iter().map(Result::is_err).collect::<Vec<_>>(),
                is_forged
            );
            is_forged.iter().for_each(|forged| rate.observe(*forged));
        }
    }
}

#[test]
fn an_algorithm_that_is_not_the_keys_is_a_bad_signature() {
    let (a, trust) = (agent("a"), hopseal_tests::trusting(&["a"]));
    let good = root(&a, 0);
    let [header, payload, _] = good.hop().parts().map(String::from_utf8_lossy);
    let check = |alg| {
        trust.check_all(
            vec![Forger("a-1").jws(&header.replace("EdDSA", alg), &*payload).parse().unwrap()],
            ForgeryRate::default(),
        )
    };
    assert_eq!(check("Ed25519")[0].as_ref().unwrap().standing(), Standing::Good);
    assert!(check("ES256")[0].is_err());
}

/// Verifiers that don't follow ZIP-215 disagree, between batch and single checks, on an `R` of small order.
#[test]
fn a_signature_with_a_small_order_commitment_holds_both_ways() {
    use curve25519_dalek::{Scalar, constants::EIGHT_TORSION, scalar::clamp_integer};
    use sha2::{Digest, Sha512};

    let (trust, seed) = (hopseal_tests::trusting(&["a"]), hopseal_tests::seed("a-1"));
    let secret = Scalar::from_bytes_mod_order(clamp_integer(Sha512::digest(seed)[..32].try_into().unwrap()));
    let public: [u8; 32] = ed25519_zebra::SigningKey::from_bytes(&seed).verification_key().into();
    let odd = EIGHT_TORSION.iter().zip(0..).map(|(point, n)| {
        let (delivery, commitment) = (root(&agent("a"), n), point.compress().0);
        let jws = delivery.hop().to_string();
        let challenge =
            Sha512::new().chain_update(commitment).chain_update(public).chain_update(jws.rsplit_once('.').unwrap().0);
        let response = Scalar::from_bytes_mod_order_wide(&challenge.finalize().into()) * secret;
        with_signature(&delivery, &[commitment, response.to_bytes()].concat())
    });
    let odd: Vec<_> = odd.collect();
    assert!(odd.iter().all(|delivery| trust.check(delivery.clone()).is_ok()));
    assert!(trust.check_all(odd, ForgeryRate::default()).iter().all(Result::is_ok));
}
