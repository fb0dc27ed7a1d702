//! Replaying, searching, reviewing and erasing A2A tasks.

use hopseal_a2a::findings::{Finding, Thresholds};
use hopseal_a2a::replay::{Difference, TaskHistory};
use hopseal_api::tasks::Search;
use hopseal_core::{Submitter, Tenant};

use super::Instance;
use crate::error::Error;
use crate::keys::vault::Vault;
use crate::logs::index::Field;
use crate::tasks::body_match::{self, BodyMatch};
use crate::tasks::erasure::{self, Erasure, UnderHold};
use crate::tasks::search::{self, Found};
use crate::tasks::{histories, key_owner, review};

impl Instance {
    /// Each agent's task with this id, with its links to other tasks.
    pub async fn task(&self, tenant: Option<&Tenant>, task_id: &str) -> Result<Vec<TaskHistory>, Error> {
        histories::task(&self.engine, tenant, task_id).await
    }

    /// Where `reported`, a Task in JSON as its agent gives it, departs from `history`.
    pub async fn compare(&self, history: &TaskHistory, reported: &[u8]) -> Result<Vec<Difference>, Error> {
        histories::compare(&self.engine, history, reported).await
    }

    /// The accepted events that meet `search`.
    pub fn find(&self, search: Search) -> Found {
        Found::new(&self.engine, search)
    }

    /// Each field that `search` names, with every form that its value may have in this tenant's records.
    ///
    /// A name has its pseudonym among them only if this data folder keeps the key.
    #[doc(hidden)]
    pub fn stored_forms(&self, tenant: &Tenant, search: &Search) -> Vec<(Field, Vec<String>)> {
        search::stored_forms(&self.engine, tenant, search)
    }

    /// Reads every accepted event of a tenant, or of each, and gives its findings, oldest first.
    ///
    /// To ask more than once, keep a [`Reviewer`](crate::a2a::Reviewer).
    pub async fn findings(&self, tenant: Option<&Tenant>, thresholds: &Thresholds) -> Result<Vec<Finding>, Error> {
        review::find_all(&self.engine, tenant, thresholds).await
    }

    /// The records among those that meet `search` that hold a digest of `body`, or of a message, artifact, error text
    /// or piece of metadata in it. Digests aren't indexed, so name the task if you can.
    ///
    /// A body with more than a million different parts is refused.
    pub async fn match_body(&self, search: Search, body: &[u8]) -> Result<Vec<BodyMatch>, Error> {
        body_match::match_body(&self.engine, search, body).await
    }

    /// Erases a key for good, and says whether there was one. The log gets a note of it that names nobody.
    ///
    /// This doesn't reach older backups, or what other signers wrote in clear.
    pub async fn forget(
        &self,
        submitter: &Submitter,
        tenant: &Tenant,
        erasure: Erasure<'_>,
        under_hold: UnderHold,
    ) -> Result<bool, Error> {
        erasure::forget(&self.engine, submitter, tenant, erasure, under_hold).await
    }

    /// The keys behind digests and pseudonyms, for a proxy that runs an observer of its own.
    pub fn vault(&self) -> &Vault {
        self.shared().vault()
    }

    /// Returns once every key that the [`Vault`] has made is on disk. It costs nothing if there is no new one.
    pub async fn save_keys(&self) -> Result<(), Error> {
        key_owner::save_keys(&self.engine).await
    }
}
