//! The one way into every operation.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hopseal_api::Error;
use hopseal_backends::DataFolder;
use hopseal_core::{Agent, Event};
use hopseal_engine::Instance;
use tokio::sync::{OnceCell, Semaphore};

use crate::operations::Reviewers;
use crate::{Call, Caller, Execute, TokenError, Tokens};

/// An instance's operations. Clones share their tokens and caches.
#[derive(Clone)]
pub struct Service(pub(crate) Arc<State>);

pub(crate) struct State {
    pub(crate) instance: Instance,
    pub(crate) options: Options,
    folder: OnceLock<Arc<DataFolder>>,
    pub(crate) reviewers: Reviewers,
    /// One body is matched at a time, since that can take 200 MB.
    pub(crate) matching: Semaphore,
    tokens: OnceCell<Tokens>,
}

/// What a [`Service`] knows beside its instance.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// The trust comes from a file that is watched, so a token can change it only by revoking and reinstating keys.
    pub trust_is_from_file: bool,
    /// The observation window to report, if the instance was opened with a longer one so that it records no expiry.
    pub window: Option<Duration>,
    /// The agent and the public key of the sidecar that runs the instance.
    pub sidecar: Option<Agent>,
    /// A PEM file of the certificate authorities to trust for peers, in place of the system's.
    pub peer_roots: Option<PathBuf>,
    /// Told how many records a verification has checked, and how many there are.
    pub progress: Option<Arc<dyn Fn(u64, u64) + Send + Sync>>,
}

impl Service {
    /// The operations of `instance`.
    pub fn new(instance: Instance, options: Options) -> Self {
        Self(Arc::new(State {
            instance,
            options,
            folder: OnceLock::new(),
            reviewers: Reviewers::default(),
            matching: Semaphore::new(1),
            tokens: OnceCell::new(),
        }))
    }

    /// Names the data folder that the instance stores in, so that its owner can copy it. The first call counts.
    pub fn set_folder(&self, folder: Arc<DataFolder>) {
        self.0.folder.get_or_init(|| folder);
    }

    /// That data folder, if one was named.
    pub fn folder(&self) -> Option<Arc<DataFolder>> {
        self.0.folder.get().cloned()
    }

    /// Runs an operation, if the caller has the role that it needs in the tenant that it names.
    pub async fn call<O: Execute>(&self, caller: &Caller, operation: O) -> Result<O::Answer, Error> {
        caller.require(O::ROUTE.access)?;
        if let Some(tenant) = operation.tenant().cloned() {
            caller.require_tenant(&tenant)?;
            self.instance().refresh(Some(&tenant)).await?;
        }
        operation.execute(Call::new(self, caller)).await
    }

    /// The instance.
    pub fn instance(&self) -> &Instance {
        &self.0.instance
    }

    /// The instance's tokens, which are read from its store on first use.
    pub async fn tokens(&self) -> Result<&Tokens, TokenError> {
        self.0.tokens.get_or_try_init(|| Tokens::load(self.instance())).await
    }

    /// Records in the instance's own log what a caller did, with the id of their token. A full disk doesn't stop it.
    ///
    /// Nothing is recorded of the folder's owner, who could read its files anyway.
    pub async fn record_access(&self, caller: &Caller, mut event: Event) -> Result<(), Error> {
        if caller.is_owner() {
            return Ok(());
        }
        if let Some(hash) = caller.token()
            && let Some(id) = self.tokens().await?.id_of(hash)
        {
            event = event.with("token", id);
        }
        Ok(self.instance().audit_or_defer(&caller.name, event).await?)
    }

    /// How long a delivery stays on the quarantine list.
    pub fn window(&self) -> Duration {
        self.0.options.window.unwrap_or(self.instance().config().observation_window)
    }
}
