//! Making a change of trust, and retrying it while the store is unavailable.

use hopseal_core::{Submitter, Timestamp};
use hopseal_evidence::Body;
use hopseal_federation::Outcome;

use crate::engine::Engine;
use crate::error::Error;
use crate::trust::change::TrustChange;
use crate::trust::pending::PendingChange;
use crate::write::WriteScope;

pub(crate) async fn apply(engine: &Engine, submitter: &Submitter, change: TrustChange) -> Result<Vec<Outcome>, Error> {
    let pending = &engine.shared().pending_trust;
    let attempt = pending.attempt(PendingChange {
        submitter: submitter.clone(),
        change: change.clone(),
        requested_at: engine.shared().clock.observation_time(),
        before: engine.shared().trust(),
    });
    let in_order = pending.order.lock().await;
    let recorded = match record_pending_changes(engine).await {
        Ok(()) => record_change(engine, submitter, &change, None).await,
        Err(error) => Err(error),
    };
    let redecided = attempt.end(recorded)?;
    drop(in_order);
    engine.wait_until_trust_settles().await?;
    Ok(redecided)
}

pub(crate) async fn retry_pending(engine: &Engine) {
    let pending = &engine.shared().pending_trust;
    if pending.check().is_err() {
        let _in_order = pending.order.lock().await;
        if let Err(cause) = record_pending_changes(engine).await {
            tracing::debug!(%cause, "a change of trust has failed again");
        }
    }
}

async fn record_pending_changes(engine: &Engine) -> Result<(), Error> {
    let pending = &engine.shared().pending_trust;
    while let Some(PendingChange { submitter, change, requested_at, .. }) = pending.oldest() {
        match record_change(engine, &submitter, &change, Some(requested_at)).await {
            Ok(_) => {}
            Err(cause) if cause.is_refusal() => {
                tracing::error!(%cause, "a change of trust that had to wait is refused")
            }
            Err(error) => return Err(error),
        }
        pending.drop_oldest();
    }
    Ok(())
}

/// `deferred_since` is the time of the request, if the change had to wait for the store.
async fn record_change(
    engine: &Engine,
    submitter: &Submitter,
    change: &TrustChange,
    deferred_since: Option<Timestamp>,
) -> Result<Vec<Outcome>, Error> {
    engine.shared().store_answers()?;
    if engine.shared().is_shared() && is_on_record(engine, change.clone()).await? {
        return Ok(Vec::new());
    }
    let submitter = submitter.clone();
    let change = change.clone();
    engine
        .write_to(WriteScope::Own, move |writer| {
            Box::pin(async move {
                let trust = writer.plan(&change).await?.announce();
                if let Some(mut note) = change.note() {
                    if let Some(at) = deferred_since {
                        note = note.with("at", at.to_string());
                    }
                    writer.record_own(&submitter, Body::Note(note));
                }
                let mut redecided = Vec::new();
                writer.change_trust(submitter, trust, &mut |outcome| redecided.push(outcome)).await?;
                Ok(redecided)
            })
        })
        .await
}

/// Whether the change is already in force. Then this process needn't take over the instance's own log.
async fn is_on_record(engine: &Engine, change: TrustChange) -> Result<bool, Error> {
    // A task of its own, since following may change the writer, and then a refused plan would stop the instance.
    engine.with_writer(|writer| Box::pin(writer.follow_trust())).await?;
    engine
        .with_writer(|writer| {
            Box::pin(async move {
                let plan = writer.plan(&change).await?;
                let is_on_record = plan.trust == *writer.shared.trust();
                if is_on_record {
                    plan.announce();
                }
                Ok(is_on_record)
            })
        })
        .await
}
