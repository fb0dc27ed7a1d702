//! Nothing leaves the backlog before the other end has it, and nothing stays that it will never take.

use std::sync::Arc;

use axum::body::to_bytes;
use hopseal_sidecar::{Server, Settings};
use parking_lot::Mutex;
use serde_json::json;

use crate::world::*;

async fn backlog(world: &World) -> Option<u64> {
    world.coverage().await.spool_backlog
}

#[tokio::test]
async fn a_hop_that_was_turned_away_is_offered_again_unless_its_trail_is_removed() {
    let world = World::new().await;
    let reason = Arc::new(Mutex::new("quota_exceeded"));
    let given = reason.clone();
    let server = agent(move |request| {
        let receipt = json!({"line": 1, "reason": *given.lock(), "signature_checked": false});
        async move {
            let body = to_bytes(request.into_body(), usize::MAX).await.unwrap();
            format!("{receipt}\n").repeat(body.iter().filter(|byte| **byte == b'\n').count())
        }
    });
    let token = tempfile::NamedTempFile::new().unwrap();
    let mut settings = Settings::default();
    settings.server = Some(Server { url: serve(server).await, token_file: token.path().to_owned() });

    let sidecar = world.sidecar("a", settings.clone()).await;
    assert_eq!(ask(&behind(&sidecar, completing()), message("")).await, 200);
    sidecar.close().await;
    assert!(backlog(&world).await > Some(1));
    let tenant = "default".parse().unwrap();
    let keep = Some(std::time::Duration::ZERO);
    world.instance.set_retention(&"operator".parse().unwrap(), &tenant, keep).await.unwrap();
    assert!(world.instance.expired(&tenant).await.unwrap().trails.is_empty());

    *reason.lock() = "trail_removed";
    world.sidecar("a", settings).await.close().await;
    assert_eq!(backlog(&world).await, Some(0));
    assert_eq!(world.instance.expired(&tenant).await.unwrap().trails.len(), 1);

    world.sidecar("a", Settings::default()).await.close().await;
    assert_eq!(backlog(&world).await, None);
}
