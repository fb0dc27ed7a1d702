//! Notes, keys, proofs, witness requests and peers' tokens: whatever is accepted after an edit is still true.
#![no_main]

use std::ops::Range;
use std::sync::LazyLock;

use arbitrary::Arbitrary;
use base64_simd::URL_SAFE_NO_PAD;
use hopseal_core::Hash;
use hopseal_evidence::exchange::Credential;
use hopseal_evidence::merkle::{self, Frontier};
use hopseal_evidence::witness::{AddCheckpoint, cosign, cosigned_at};
use hopseal_evidence::{Checkpoint, ConsistencyProof, InclusionProof, NoteSigner, VerifierKey, endorse, successors};
use hopseal_fuzz::samples::{NOW, OPERATOR, pick};
use hopseal_fuzz::{Edit, edited};
use serde_json::json;

#[derive(Arbitrary, Debug)]
enum What {
    Key,
    Note,
    Request,
    Inclusion,
    Consistency,
    Endorsements(Vec<u8>),
    Token,
    /// Runs of leaves that a tree is given only hashes for.
    Gaps(Vec<u64>),
}

/// The operator's first key, and its successors.
static KEYS: LazyLock<[NoteSigner; 3]> = LazyLock::new(|| {
    [OPERATOR.clone(), NoteSigner::new("operator", &[1; 32]).unwrap(), NoteSigner::new("operator", &[2; 32]).unwrap()]
});
static ENDORSEMENTS: LazyLock<Vec<String>> =
    LazyLock::new(|| KEYS.windows(2).map(|pair| endorse(&pair[0], pair[1].verifier())).collect());

fn leaf(index: u64) -> Hash {
    merkle::leaf_hash(&index.to_be_bytes())
}

fn root(leaves: Range<u64>) -> Hash {
    leaves.map(leaf).collect::<Frontier>().root()
}

fn head(size: u64) -> Checkpoint {
    Checkpoint { origin: "operator/tenant/acme".into(), size, root: root(0..size) }
}

libfuzzer_sys::fuzz_target!(|input: (What, u8, u8, Vec<Edit>)| {
    let (what, one, other, edits) = input;
    let (old, size) = (u64::from(one.min(other) % 64) + 1, u64::from(one.max(other)) + 1);
    let edit = |text: String| String::from_utf8_lossy(&edited(text, &edits)).into_owned();
    let (key, signed) = (OPERATOR.verifier(), |size| head(size).sign(&OPERATOR));
    let keys = std::slice::from_ref(key);
    let hashes = |path: Option<Vec<Range<u64>>>| path.unwrap().into_iter().map(root).collect();
    match what {
        What::Key => {
            let text = edit(key.to_string());
            assert!(
                text.parse()
                    .ok()
                    .is_none_or(|key: VerifierKey| [key.to_string(), key.as_witness()].contains(&text.trim().into()))
            );
        }
        What::Note => {
            let note = edit(signed(size) + &cosign(&signed(size), &KEYS[1], NOW).unwrap());
            let cosigned = cosigned_at(&note, KEYS[1].verifier());
            assert!(cosigned.is_none_or(|at| at == NOW));
            if Checkpoint::open(&note, keys).is_ok() || cosigned.is_some() {
                assert_eq!(Checkpoint::claimed_by(&note), Ok(head(size)));
            }
            if let Ok(claimed) = Checkpoint::claimed_by(&note) {
                assert_eq!(Checkpoint::open(&claimed.sign(&OPERATOR), keys).as_ref(), Ok(&claimed));
                assert!(
                    claimed.tenant(key).is_none_or(|tenant| Checkpoint::origin(key, Some(&tenant)) == claimed.origin)
                );
            }
        }
        What::Request => {
            let proof = hashes(merkle::consistency_path(old, size));
            let body = edit(AddCheckpoint { old_size: old, proof, checkpoint: signed(size) }.to_string());
            assert!(body.parse().ok().is_none_or(|request: AddCheckpoint| request.to_string() == body));
        }
        What::Inclusion => {
            let (index, path) = (old - 1, hashes(merkle::inclusion_path(old - 1, size)));
            let proof = InclusionProof {
                checkpoint: signed(size),
                endorsements: vec![],
                index,
                leaf: None,
                leaf_hash: leaf(index),
                path,
            };
            let Ok(read) = serde_json::from_str::<InclusionProof>(&edit(json!(proof).to_string())) else { return };
            match read.verify(keys) {
                Ok((checkpoint, _)) => assert_eq!((checkpoint, read.leaf_hash), (head(size), leaf(read.index))),
                Err(_) => assert_ne!(read, proof),
            }
        }
        What::Consistency => {
            let path = hashes(merkle::consistency_path(old, size));
            let proof = ConsistencyProof { old: signed(old), checkpoint: signed(size), endorsements: vec![], path };
            let Ok(read) = serde_json::from_str::<ConsistencyProof>(&edit(json!(proof).to_string())) else { return };
            match read.verify(keys) {
                Ok((old, new)) => assert_eq!(read.path, hashes(merkle::consistency_path(old.size, new.size))),
                Err(_) => assert_ne!(read, proof),
            }
        }
        What::Endorsements(order) => {
            let mut notes: Vec<_> = order.iter().take(8).map(|nth| pick(&ENDORSEMENTS, *nth).clone()).collect();
            notes.iter_mut().take(1).for_each(|note| *note = edit(note.clone()));
            let trusted = successors(keys, &notes);
            assert_eq!(trusted, Vec::from_iter(KEYS.iter().take(trusted.len()).map(|key| key.verifier().clone())));
        }
        What::Token => {
            let token = Credential::issue(&KEYS[2], ENDORSEMENTS.clone(), "peer", NOW);
            let bytes = edited(URL_SAFE_NO_PAD.decode_to_vec(&token[Credential::PREFIX.len()..]).unwrap(), &edits);
            let token = [Credential::PREFIX, &URL_SAFE_NO_PAD.encode_to_string(bytes)].concat();
            let Some(credential) = Credential::parse(&token) else { return };
            assert!(credential.verify(key, "peer", NOW).is_none_or(|present| present == *KEYS[2].verifier()));
            assert_eq!(credential.verify(key, "other", NOW), None);
        }
        What::Gaps(ends) => {
            let (mut tree, mut is_small) = (Frontier::default(), true);
            for end in ends {
                is_small &= end <= 256;
                let subtrees = merkle::subtrees(tree.size()..end);
                let hashes: Vec<_> =
                    subtrees.map(|subtree| if is_small { root(subtree.leaves()) } else { leaf(0) }).collect();
                let goes_on = end >= tree.size();
                assert_eq!(tree.skip_to(end, &hashes), goes_on);
                tree.push(leaf(tree.size()), |_, _| {});
            }
            assert!(!is_small || tree.root() == root(0..tree.size()));
        }
    }
});
