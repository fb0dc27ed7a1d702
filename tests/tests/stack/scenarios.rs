//! The worked cases, in every order and with a restart between any two lines.

use std::path::Path;

use hopseal::{BranchStatus, Query};
use hopseal_tests::{Scenario, scenario_folder, shared_folder};
use itertools::Itertools;

use crate::rig::Rig;

async fn every_order_ends_the_same(folder: &Path) {
    for Scenario { name, deliveries, trust, trails, .. } in Scenario::all_in(folder) {
        let rig = Rig::new(trust.clone()).await;
        rig.send_all(&deliveries).await;
        let views: Vec<_> = rig
            .found(Query::default())
            .await
            .iter()
            .map(|history| serde_json::json!(history.view.clone().with_hashes()))
            .collect();
        assert_eq!(Scenario::shape(&views), trails, "{name}");
        let expected = rig.standing().await;

        for (order, restarts) in deliveries.iter().permutations(deliveries.len()).cartesian_product([false, true]) {
            let mut rig = Rig::new(trust.clone()).await;
            if restarts {
                for delivery in &order {
                    rig.send(delivery).await;
                    rig.restart().await;
                }
                rig.assert_sound().await;
            } else {
                rig.send_all(order.iter().copied()).await;
            }
            let standing = rig.standing().await;
            if name == "unbound-both-copied" {
                // This case is beyond the promise, which then only says that it is flagged.
                let flagged =
                    standing.iter().filter(|(_, (status, ..))| *status == BranchStatus::ProvenanceUnconfirmed);
                assert_eq!(flagged.map(|((_, branch), _)| branch).collect_vec(), ["main/x", "main/y"], "{order:?}");
            } else {
                assert_eq!(standing, expected, "{name} in the order {order:?}, restarts: {restarts}");
            }
        }
    }
}

#[tokio::test]
async fn order_and_restarts_change_no_scenario() {
    every_order_ends_the_same(&scenario_folder()).await;
}

#[tokio::test]
#[ignore = "needs HOPSEAL_SHARED"]
async fn shared_scenarios_in_every_order() {
    every_order_ends_the_same(&shared_folder().join("scenarios")).await;
}

#[tokio::test]
async fn every_decision_is_explained() {
    let mut sentences = std::collections::BTreeMap::new();
    for scenario in Scenario::all_in(&scenario_folder()) {
        for receipt in Rig::new(scenario.trust).await.send_all(&scenario.deliveries).await {
            let later = receipt.redecided().iter().map(|outcome| (outcome.decision, outcome.to_string()));
            for (decision, sentence) in later.chain([(receipt.decision(), receipt.to_string())]) {
                sentences.entry((decision.to_string(), decision.signature_checked)).or_insert(sentence);
            }
        }
    }
    insta::assert_snapshot!(
        sentences.iter().map(|((decision, _), sentence)| format!("{decision}: {sentence}")).join("\n")
    );
}
