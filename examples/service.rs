//! A service that embeds an instance: a hundred tasks submit at once, and share commits and signature batches.
//!
//! `cargo run -p hopseal-examples --example service`

use std::time::SystemTime;

use hopseal::{Algorithm, Config, DataFolder, Delivery, Event, Instance, Signer, SigningKey, Tenants, Verdict};
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    println!("{} of 100 redeliveries were rejected", run().await?);
    Ok(())
}

async fn run() -> Result<usize> {
    let agents = [agent("a")?, agent("b")?, agent("c")?];
    let trust = agents.iter().map(|agent| Ok(agent.member(Tenants::All)?)).collect::<Result<_>>()?;
    let folder = tempfile::tempdir()?;
    let instance = Instance::open(DataFolder::open_or_create(folder.path(), None)?, Config::trusting(trust)).await?;

    let requests: JoinSet<_> = (0..100).map(|_| handle_request(instance.clone(), agents.clone())).collect();
    let verdicts = requests.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    instance.close().await?;
    Ok(verdicts.into_iter().filter(|verdict| *verdict == Verdict::Reject).count())
}

/// A asks B and C. B's answer also turns up on C's queue, and this returns what becomes of it there.
async fn handle_request(instance: Instance, [a, b, c]: [Signer; 3]) -> Result<Verdict> {
    let (queue, now) = ("queue".parse()?, SystemTime::now());
    let request = a.start(&"acme".parse()?, Event::new("request")).open("b", [b.id()]).open("c", [c.id()]).sign(now)?;
    let answer = b.enter(&request, "b", Event::new("result")).close().sign(now)?;
    instance.submit_all(&queue, [&request, &answer]).await?;

    let redelivered = Delivery::new("main/c".parse()?, answer.hop().clone())?;
    Ok(instance.submit(&queue, redelivered).await?.verdict())
}

fn agent(name: &str) -> Result<Signer> {
    Ok(Signer::new(format!("https://{name}.example").parse()?, SigningKey::generate(Algorithm::Ed25519, "1".parse()?)))
}

#[tokio::test]
async fn every_redelivery_is_rejected() {
    assert_eq!(run().await.unwrap(), 100);
}
