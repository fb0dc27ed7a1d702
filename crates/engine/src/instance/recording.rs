//! Recording A2A events: the instance is the log that `hopseal-recorder` writes to.

use std::io::{Read, Seek};

use hopseal_a2a::Keys;
use hopseal_a2a::har::Capture;
use hopseal_a2a::replay::TaskHistory;
use hopseal_api::tasks::Imported;
use hopseal_core::{Delivery, Event, Reason, Signer, Submitter, Tenant, Timestamp, Verdict};
use hopseal_recorder::{AuditLog, HopOutcome, Import, Recorder};

use super::Instance;
use crate::error::Error;
use crate::submission::receipt::Receipt;
use crate::tasks::{histories, key_owner};

/// The kind of the note that an import leaves.
const IMPORT_NOTE: &str = "import";

impl Instance {
    /// A recorder for `agent`, which the trust file must list for `tenant`.
    ///
    /// ```
    /// use hopseal_core::{Algorithm, Signer, SigningKey, Tenants};
    /// use hopseal_engine::a2a::{Principal, Report, TaskState, Trigger};
    /// use hopseal_engine::{Config, Instance};
    ///
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
    /// let key = SigningKey::generate(Algorithm::Ed25519, "billing-1".parse()?);
    /// let agent = Signer::new("https://billing.example".parse()?, key);
    /// let trust = [agent.member(Tenants::All)?].into_iter().collect();
    /// let instance = Instance::open(hopseal_store::Storage::memory(), Config::trusting(trust)).await?;
    ///
    /// let recorder = instance.recorder(&"billing".parse()?, agent, "acme".parse()?);
    /// let customer = Principal::person("ada@example.com");
    /// recorder.record(Report::state("t-1", TaskState::Submitted, Trigger::Message).by(customer)).await?;
    /// recorder.record(Report::action("t-1", "charge_card").body(b"4111 1111 1111 1111")).await?;
    /// recorder.record(Report::state("t-1", TaskState::Completed, Trigger::Agent)).await?;
    ///
    /// assert_eq!(instance.task(None, "t-1").await?[0].states(), [TaskState::Submitted, TaskState::Completed]);
    /// # Ok(()) }) }
    /// ```
    pub fn recorder(&self, submitter: &Submitter, agent: Signer, tenant: Tenant) -> Recorder<Self> {
        Recorder::new(self.clone(), submitter.clone(), agent, tenant)
    }

    /// Records a capture: one closed trail for each exchange that shows something new, and a note of the import.
    ///
    /// A file that was imported before adds nothing. An interrupted import is finished by running it again.
    pub async fn import(
        &self,
        submitter: &Submitter,
        capture: Capture<impl Read + Seek + Send + 'static>,
        import: Import,
    ) -> Result<Imported, Error> {
        key_owner::claim(&self.engine).await?;
        let tenant = import.tenant.clone();
        let notes = self.engine.notes_of_kind(&tenant, IMPORT_NOTE).await?;
        let earlier = notes.iter().find(|(_, note)| note.text("capture") == Some(capture.digest())).map(|(at, _)| *at);
        if earlier.is_some() && !import.again {
            return Ok(Imported { already_imported: earlier, ..Import::empty_result(&capture, &self.own_signer()) });
        }
        let imported = import.run(self.clone(), submitter.clone(), self.own_signer(), capture).await?;
        if earlier.is_none() || imported.recorded > 0 {
            let note = Event::new(IMPORT_NOTE)
                .with("capture", &*imported.capture)
                .with("entries", imported.summary.entries.cast_signed())
                .with("exchanges", imported.summary.exchanges.cast_signed());
            self.engine.note(submitter, &tenant, note).await?;
        }
        Ok(imported)
    }
}

impl AuditLog for Instance {
    type Error = Error;

    fn redaction_keys(&self) -> &dyn Keys {
        self.vault()
    }

    async fn save_redaction_keys(&self) -> Result<(), Error> {
        self.save_keys().await
    }

    fn check_writable(&self) -> Result<(), Error> {
        self.shared().running()
    }

    fn event_time(&self) -> Timestamp {
        self.now()
    }

    async fn queue_hops(
        &self,
        submitter: &Submitter,
        hops: Vec<Delivery>,
    ) -> Result<impl Future<Output = Result<Vec<HopOutcome>, Error>> + Send, Error> {
        let pending = self.enqueue(submitter, hops).await?;
        Ok(async move { Ok(pending.receipts().await?.iter().map(outcome_of).collect()) })
    }

    async fn recall_task(&self, tenant: &Tenant, task_id: &str) -> Result<Vec<TaskHistory>, Error> {
        histories::with_stored_id(&self.engine, tenant, task_id).await
    }
}

fn outcome_of(receipt: &Receipt) -> HopOutcome {
    match receipt.reason() {
        Some(Reason::Duplicate) => HopOutcome::Duplicate,
        _ if receipt.verdict() == Verdict::Accept => HopOutcome::Accepted,
        _ => HopOutcome::NotAccepted(receipt.to_string()),
    }
}
