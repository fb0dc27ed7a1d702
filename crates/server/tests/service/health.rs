//! The probes and the metric `failing`.

use hopseal_engine::{Config, Instance};
use hopseal_server::{Server, Settings};
use hopseal_store::Storage;

use crate::rig::Rig;

#[tokio::test]
async fn a_closed_instance_takes_a_restart() {
    let rig = Rig::new().await;
    assert!(rig.get("/metrics").await.body.contains("hopseal_failing{check=\"instance\"} 0"));
    rig.instance.clone().close().await.unwrap();
    for path in ["/healthz", "/readyz"] {
        let reply = rig.get(path).await;
        assert!(reply.status == 503 && reply.body.contains("Failing: instance"), "{reply:?}");
    }
    let metrics = rig.get("/metrics").await.body;
    assert!(metrics.contains("hopseal_failing{check=\"instance\"} 1") && metrics.contains("hopseal_ready 0"));
}

#[tokio::test]
async fn an_added_check_drives_both_probes() {
    let mut settings = Settings::default();
    settings.listen = "127.0.0.1:0".to_owned();
    let instance = Instance::open(Storage::memory(), Config::default()).await.unwrap();
    let server = Server::bind(instance, settings).await.unwrap();
    let (url, check) = (server.url(), server.health_check("broker"));
    tokio::spawn(server.run(std::future::pending()));
    let http = reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap();
    let status = async |path| http.get(format!("{url}/{path}")).send().await.unwrap().status().as_u16();
    let probes = async || (status("healthz").await, status("readyz").await);

    check.set_unready("it is away");
    assert_eq!(probes().await, (200, 503));
    check.set_ok();
    assert_eq!(probes().await, (200, 200));
    check.set_failed("it has ended");
    assert_eq!(probes().await, (503, 503));
}
