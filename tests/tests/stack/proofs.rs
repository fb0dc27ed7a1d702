//! Merkle trees and proofs.

use base64_simd::STANDARD as BASE64;
use hopseal::Hash;
use hopseal::evidence::merkle::{self, Frontier};
use hopseal_tests::{acme, diamond, shared_folder, trusting};
use serde_json::Value;

use crate::rig::Rig;
use crate::world::MEMBERS;

/// RFC 6962's definition, word for word.
fn root(leaves: &[Hash]) -> Hash {
    let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
    if leaves.len() == 1 { leaves[0] } else { Hash::of(&[&[1], &root(left).0, &root(right).0]) }
}

#[test]
fn proofs_hold_for_exactly_what_they_prove() {
    let leaves: Vec<_> = (0..34).map(|n| merkle::leaf_hash(&[n])).collect();
    let hashes = |path: Option<Vec<std::ops::Range<u64>>>| {
        path.unwrap().into_iter().map(|run| root(&leaves[run.start as usize..run.end as usize])).collect::<Vec<_>>()
    };
    let tree = |size: u64| (size, root(&leaves[..size as usize]));
    for size in 1..=33 {
        assert_eq!(leaves[..size as usize].iter().copied().collect::<Frontier>().root(), tree(size).1);
        for at in 0..size {
            let (leaf, included) = (leaves[at as usize], hashes(merkle::inclusion_path(at, size)));
            assert!(merkle::proves_inclusion(&included, leaf, at, size, tree(size).1));
            assert!(!merkle::proves_inclusion(&included, leaf, at + 1, size, tree(size).1));
            assert!(!merkle::proves_inclusion(&included, leaves[33], at, size, tree(size).1));

            let consistent = hashes(merkle::consistency_path(at + 1, size));
            assert!(merkle::proves_consistency(&consistent, tree(at + 1), tree(size)));
            assert!(!merkle::proves_consistency(&consistent, (at + 1, leaves[33]), tree(size)));
            assert!(!merkle::proves_consistency(&consistent, tree(at + 1), (size, leaves[33])));
        }
    }
}

#[tokio::test]
async fn an_instance_proves_every_record_and_every_earlier_checkpoint() {
    let (mut rig, mut saved) = (Rig::new(trusting(&MEMBERS)).await, Vec::new());
    for n in 0..36 {
        rig.send_all(&diamond(&acme(), &n.to_string())).await;
        saved.push(rig.checkpoint(Some(&acme())).unwrap());
    }
    rig.restart().await;
    let (keys, size) = ([rig.key()], rig.size(Some(&acme())));
    for index in 0..size {
        let mut proof = rig.prove_inclusion(Some(&acme()), index).await.unwrap();
        assert!(proof.verify(&keys).unwrap().1.is_some());
        proof.index ^= 1;
        assert!(proof.verify(&keys).is_err());
    }
    assert!(rig.prove_inclusion(Some(&acme()), size).await.is_err());
    for pair in saved.windows(2) {
        let mut proof = rig.prove_consistency(&pair[0]).await.unwrap();
        assert_eq!(proof.verify(&keys).unwrap().1.size, size);
        proof.old = pair[1].clone();
        assert!(proof.verify(&keys).is_err());
    }
}

#[test]
#[ignore = "needs HOPSEAL_SHARED"]
fn shared_rfc6962_vectors() {
    let read = |name: &str| -> Value {
        std::fs::read_to_string(shared_folder().join("vectors/rfc6962").join(name)).unwrap().parse().unwrap()
    };
    let (tree, mut frontier) = (read("tree.json"), Frontier::default());
    assert_eq!(tree["roots"][0], frontier.root().to_string());
    for (leaf, root) in tree["leaves"].as_array().unwrap().iter().zip(&tree["roots"].as_array().unwrap()[1..]) {
        frontier.push(merkle::leaf_hash(&const_hex::decode(leaf.as_str().unwrap()).unwrap()), |_, _| {});
        assert_eq!(*root, frontier.root().to_string());
    }

    let hash = |text: &Value| Some(Hash(BASE64.decode_to_vec(text.as_str()?).ok()?.try_into().ok()?));
    let proof = |case: &Value| case["proof"].as_array().into_iter().flatten().map(hash).collect::<Option<Vec<_>>>();
    let included = |case: &Value| {
        let (index, size) = (case["leafIdx"].as_u64()?, case["treeSize"].as_u64()?);
        Some(merkle::proves_inclusion(&proof(case)?, hash(&case["leafHash"])?, index, size, hash(&case["root"])?))
    };
    let consistent = |case: &Value| {
        let (old, new) =
            ((case["size1"].as_u64()?, hash(&case["root1"])?), (case["size2"].as_u64()?, hash(&case["root2"])?));
        Some(merkle::proves_consistency(&proof(case)?, old, new))
    };
    let mut checked = 0;
    for (file, holds) in
        [("inclusion.json", &included as &dyn Fn(&Value) -> Option<bool>), ("consistency.json", &consistent)]
    {
        // This one case expects roots of 12 bytes to be accepted.
        for case in read(file)
            .as_array()
            .unwrap()
            .iter()
            .filter(|case| case["name"] != "additional/sizes-are-equal-one-and-proof-is-empty")
        {
            assert_eq!(holds(case) != Some(true), case["wantErr"], "{file}: {}", case["name"]);
            checked += 1;
        }
    }
    assert_eq!(checked, 195);
}
