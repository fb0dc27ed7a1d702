//! A sidecar whose store fails and comes back, and one that is restarted with an old trust file.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use hopseal_core::{BranchStatus, Tenants, Trust};
use hopseal_engine::{Config, Instance};
use hopseal_sidecar::{CONTEXT, Route, Settings, Sidecar};
use hopseal_store::Storage;
use hopseal_store::fault::{Disk, Failure};
use serde_json::json;
use tower::Layer;

use crate::world::{Agent, World, agent, ask, behind, completing, message, signer, soon, task};

#[tokio::test]
async fn a_state_whose_write_failed_is_recorded_once_when_it_is_seen_again() {
    for failure in Failure::ALL {
        let disk = Disk::recovering();
        let world = World::on(disk.open().unwrap()).await;
        let sidecar = world.sidecar("a", Settings::default()).await;
        let answer = |request: Request| async move {
            let is_poll = request.method() == "GET";
            axum::Json(if is_poll { task("t-1", "COMPLETED") } else { json!({"task": task("t-1", "WORKING")}) })
        };
        let service = behind(&sidecar, agent(answer));
        let poll = || Request::get("/tasks/t-1").body(Body::empty()).unwrap();
        assert_eq!(ask(&service, message("")).await, 200);

        disk.fail_write(0, failure);
        assert_eq!(ask(&service, poll()).await, 503, "{failure:?}");
        let until_served = async {
            while ask(&service, poll()).await != 200 {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        soon(until_served).await;
        assert_eq!(ask(&service, poll()).await, 200);
        let mut states = world.members("transition", "to").await;
        states.sort();
        assert_eq!(states, ["TASK_STATE_COMPLETED", "TASK_STATE_WORKING"], "{failure:?}");
    }
}

#[tokio::test]
async fn a_branch_whose_write_failed_goes_on_from_what_was_stored() {
    for failure in Failure::ALL {
        let disk = Disk::recovering();
        let world = World::on(disk.open().unwrap()).await;
        let sidecar = world.sidecar("a", Settings::default()).await;
        let service = behind(&sidecar, agent(|_| async { axum::Json(json!({"task": task("t-1", "WORKING")})) }));
        assert_eq!(ask(&service, message("")).await, 200);
        let action = |name| serde_json::from_value(json!({"type": "action", "task_id": "t-1", "name": name})).unwrap();

        disk.fail_write(0, failure);
        sidecar.report(None, action("first")).await.unwrap_err();
        let until_stored = async {
            while sidecar.report(None, action("second")).await.is_err() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        soon(until_stored).await;
        assert_eq!(world.members("action", "name").await.last().unwrap(), "second", "{failure:?}");
        let trails = world.trails().await;
        assert_eq!((trails.len(), trails[0].view.status), (1, BranchStatus::Confirmed), "{failure:?}");
    }
}

#[tokio::test]
async fn a_call_whose_write_failed_does_not_keep_its_requests_branch_open() {
    for failure in Failure::ALL {
        let disk = Disk::recovering();
        let world = World::on(disk.open().unwrap()).await;
        let mut settings = Settings::default();
        settings.routes.push(Route::new("http://b.example", None));
        let sidecar = world.sidecar("a", settings).await;
        let client = Agent::new(sidecar.outbound().layer(completing()));
        let instance = world.instance.clone();
        let calling = agent(move |request| {
            let disk = disk.clone();
            let client = client.clone();
            let instance = instance.clone();
            let mut call = message("http://b.example");
            call.headers_mut().insert(CONTEXT, request.headers()[CONTEXT].clone());
            async move {
                disk.fail_write(0, failure);
                assert_eq!(ask(&client, call).await, 503);
                while instance.health().is_err() {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                axum::Json(json!({"task": task("t-1", "COMPLETED")}))
            }
        });
        assert_eq!(ask(&behind(&sidecar, calling), message("")).await, 200, "{failure:?}");
        let [trail] = &world.trails().await[..] else { panic!("it is one trail") };
        assert_eq!(trail.view.status, BranchStatus::Confirmed, "{failure:?}");
        assert!(trail.view.branches[0].closed, "{failure:?}");
    }
}

#[tokio::test]
async fn a_barred_call_stays_barred_when_the_store_fails_and_unrecorded_traffic_is_allowed() {
    let disk = Disk::default();
    let world = World::on(disk.open().unwrap()).await;
    let mut route = Route::new("http://b.example", None);
    route.require_card = true;
    let mut settings = Settings::default();
    settings.routes.push(route);
    settings.allow_unrecorded = true;
    let client = Agent::new(world.sidecar("a", settings).await.outbound().layer(completing()));
    disk.fail_write(0, Failure::Lost);
    assert_eq!(ask(&client, message("http://b.example")).await, 403);
}

#[tokio::test]
async fn the_layers_add_their_agent_to_a_replaced_trust_before_the_next_hop() {
    let world = World { instance: Instance::open(Storage::memory(), Config::default()).await.unwrap() };
    let service = behind(&world.sidecar("a", Settings::default()).await, completing());
    world.instance.set_trust(&"operator".parse().unwrap(), Trust::default()).await.unwrap();
    assert_eq!(ask(&service, message("")).await, 200);
    assert_eq!(world.members("transition", "to").await, ["TASK_STATE_COMPLETED"]);
}

#[tokio::test]
async fn an_old_trust_file_does_not_let_a_removed_agent_join_again() {
    let storage = Storage::memory();
    let old: Trust = [signer("a").member(Tenants::All).unwrap()].into_iter().collect();
    let instance = Instance::open(storage.clone(), Config::trusting(old.clone())).await.unwrap();
    instance.set_trust(&"operator".parse().unwrap(), Trust::default()).await.unwrap();
    instance.close().await.unwrap();

    let instance = Instance::open(storage, Config::trusting(old)).await.unwrap();
    assert!(Sidecar::start(instance.clone(), signer("a"), Settings::default()).await.is_err());
    assert!(instance.trust().agent(signer("a").id()).is_none());
}
