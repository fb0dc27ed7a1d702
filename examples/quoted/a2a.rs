use hopseal::a2a::{Principal, Report, TaskState, Trigger};
use hopseal::{Error, Instance, Signer, Submitter, Tenant};

async fn pay(instance: &Instance, submitter: &Submitter, agent: Signer, tenant: Tenant) -> Result<(), Error> {
    let recorder = instance.recorder(submitter, agent, tenant);
    let (customer, manager) = (Principal::person("ada@example.com"), Principal::person("max@example.com"));
    recorder.record(Report::state("t-1", TaskState::Submitted, Trigger::Message).by(customer)).await?;
    recorder.record(Report::state("t-1", TaskState::AuthRequired, Trigger::AuthChallenge).body(b"Over 500")).await?;
    recorder.record(Report::approval("t-1", manager, "payments:write", b"code 5521")).await?;
    recorder.record(Report::action("t-1", "charge_card").body(b"4111 1111 1111 1111")).await?;
    recorder.record(Report::state("t-1", TaskState::Completed, Trigger::Agent)).await?;
    Ok(())
}

#[tokio::test]
async fn the_payment_is_recorded() -> crate::Result {
    use hopseal::{Algorithm, Config, SigningKey, Storage, Tenants};

    let agent = Signer::new("https://a.example".parse()?, SigningKey::generate(Algorithm::Ed25519, "a-1".parse()?));
    let trust = [agent.member(Tenants::All)?].into_iter().collect();
    let instance = Instance::open(Storage::memory(), Config::trusting(trust)).await?;
    pay(&instance, &"agent".parse()?, agent, "acme".parse()?).await?;
    assert_eq!(instance.task(None, "t-1").await?[0].timeline.len(), 5);
    Ok(())
}
