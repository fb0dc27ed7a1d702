//! Notes, keys and endorsements as strangers may write them.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use base64_simd::STANDARD as BASE64;
use hopseal_core::{Hash, Timestamp};
use hopseal_evidence::witness::{cosign, cosigned_at};
use hopseal_evidence::{Checkpoint, NoteError, NoteSigner, VerifierKey, endorse, successors};

fn signer(seed: u8) -> NoteSigner {
    NoteSigner::new("operator", &[seed; 32]).unwrap()
}

fn checkpoint() -> String {
    Checkpoint { origin: "operator".into(), size: 3, root: Hash([1; 32]) }.sign(&signer(0))
}

#[test]
fn a_repeated_endorsement_adds_no_key_and_cannot_bring_an_old_one_back() {
    let signers = [0, 1, 2].map(signer);
    let keys = signers.each_ref().map(|signer| signer.verifier().clone());
    let (first, second) = (endorse(&signers[0], &keys[1]), endorse(&signers[1], &keys[2]));
    let notes = [vec![first.clone(); 50], vec![second; 50], vec![first]].concat();
    assert_eq!(successors(&keys[..1], &notes), keys);
}

#[test]
fn a_key_cannot_endorse_one_of_another_name() {
    let (own, other) = (signer(0), NoteSigner::new("other", &[1; 32]).unwrap());
    let keys = [own.verifier().clone()];
    assert_eq!(successors(&keys, &[endorse(&own, other.verifier())]), keys);
}

#[test]
fn a_key_for_which_anyone_can_sign_is_refused() {
    let spelled = |point: &[u8]| {
        let encoded = [&[1], point].concat();
        let id = Hash::of(&[b"operator\n", &encoded]).to_string();
        format!("operator+{}+{}", &id[..8], BASE64.encode_to_string(encoded)).parse::<VerifierKey>()
    };
    assert!(spelled(ed25519_zebra::SigningKey::from([1; 32]).verification_key().as_ref()).is_ok());
    assert_eq!(spelled(&[0; 32]), Err(NoteError::Key));
}

#[test]
fn what_the_specifications_forbid_is_refused_with_its_cause() {
    let note = checkpoint();
    for (text, cause) in [
        (format!("{note}— a+b AAAAAAAA\n"), "signature line"),
        (format!("{note}— witness AAAA\n"), "signature line"),
        (format!("{note}{}", "— witness AAAAAAAA\n".repeat(100)), "over 100"),
        (note.replace("\n\n", "\n\nextension\n\n"), "blank lines"),
        (format!("\n{note}"), "blank lines"),
        (note.replacen('\n', " \n", 2), "spaces at the end"),
        ("\n".to_owned(), "empty"),
    ] {
        let error = Checkpoint::claimed_by(&text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
    let crowded = format!("{note}{}", "— witness AAAAAAAA\n".repeat(99));
    assert!(Checkpoint::open(&crowded, &[signer(0).verifier().clone()]).is_ok());
}

#[test]
fn a_cosignature_with_no_time_does_not_count() {
    let (note, witness) = (checkpoint(), signer(1));
    let read = |at| cosigned_at(&(note.clone() + &cosign(&note, &witness, at).unwrap()), witness.verifier());
    assert_eq!([0, 1].map(Timestamp::from_seconds).map(read), [None, Some(Timestamp::from_seconds(1))]);
}
