use hopseal::{Delivery, Tenant, Verdict};

async fn submit_and_follow(token: String, delivery: Delivery, tenant: Tenant) -> crate::Result {
    let client = hopseal_client::Client::new("https://hopseal.example:7411", &token)?;
    let receipt = client.submit(&delivery).await?;
    assert_eq!(receipt.verdict(), Verdict::Accept, "{receipt}");

    let mut decisions = client.follow(&tenant, None).await?;
    let next = decisions.next().await?;

    let hold = hopseal_client::api::retention::PlaceHold { tenant, name: "matter-17".into(), trail: None };
    let retention = client.call(hold).await?;
    Ok(())
}
