//! [`Instance`], the public face of the engine. Each file here has the methods of one area, which call down into a
//! part.

#[cfg(feature = "a2a")]
mod a2a;
mod cluster;
mod evidence;
pub(crate) mod health;
mod keys;
mod notes;
mod peers;
pub(crate) mod position;
mod queries;
#[cfg(feature = "a2a")]
mod recording;
mod retention;
#[cfg(feature = "a2a")]
pub(crate) mod reviewer;
mod submit;
mod supervisor;
mod trust;

use std::fmt;
use std::sync::Arc;

use hopseal_core::{Tenant, Timestamp};
use hopseal_store::{State, Storage};

use crate::cluster::has_members;
use crate::config::Config;
use crate::engine::Engine;
use crate::error::Error;
use crate::shared::Shared;
use crate::write::WriteScope;

/// A running instance. Clones share it, and any number of tasks may submit at once.
///
/// Its calls need a tokio runtime. While the disk is full or the database is away it answers [`Error::Unavailable`],
/// and it recovers by itself. After damage, or a failure of a store that can't recover, it answers [`Error::Stopped`]
/// until it is reopened.
#[derive(Clone)]
pub struct Instance {
    engine: Engine,
}

impl Instance {
    /// Opens a store, or starts a new one with a new key. It finishes whatever a crash interrupted.
    pub async fn open(storage: impl Into<Storage>, config: Config) -> Result<Self, Error> {
        let instance = Self { engine: Engine::start(storage.into(), config).await? };
        match instance.engine.membership() {
            Some(membership) => instance.join(membership).await?,
            None => instance.engine.with_writer(|writer| Box::pin(writer.start())).await?,
        }
        instance.engine.supervise(|engine| supervisor::run(Self { engine }))?;
        Ok(instance)
    }

    /// As [`Instance::open`], after throwing away every index, so that they are rebuilt from the logs.
    pub async fn open_reindexed(storage: impl Into<Storage>, config: Config) -> Result<Self, Error> {
        let storage = storage.into();
        if has_members(&storage).await? {
            let instance = Self::open(storage, config).await?;
            return instance.reindex().await.map(|()| instance);
        }
        let logs: Vec<_> = storage.store.logs().await?.into_iter().map(|head| head.log).collect();
        for (log, epoch) in logs.iter().zip(storage.store.claim(&logs).await?) {
            storage.store.index_clear(log, epoch).await?;
        }
        Self::open(storage, config).await
    }

    /// Finishes what is queued and stores the index, so that the next opening is quick. Dropping the last clone
    /// does the same, but blocks and can't report a failure. The store stays locked until then.
    ///
    /// It fails with [`Error::TrustUnrecorded`] if changes of trust were still waiting for the store. It doesn't wait
    /// for a shared database that has stopped answering.
    pub async fn close(self) -> Result<(), Error> {
        self.engine.close().await
    }

    /// The settings that it was opened with.
    pub fn config(&self) -> &Config {
        &self.shared().config
    }

    /// The store's mutable values, which aren't evidence. Each user keeps to a key prefix of its own.
    #[doc(hidden)]
    pub fn state(&self) -> Arc<dyn State> {
        self.shared().storage.state.clone()
    }

    /// What the instance's clock reads. If that was set back, new records get a later time.
    pub fn now(&self) -> Timestamp {
        self.shared().now()
    }

    /// The tenants that have a log, in order.
    pub fn tenants(&self) -> Vec<Tenant> {
        self.shared().tenants()
    }

    /// Rebuilds every index from the logs. Submissions and queries wait meanwhile.
    pub async fn reindex(&self) -> Result<(), Error> {
        self.engine.write_exclusively(WriteScope::All, |writer| Box::pin(writer.reindex())).await
    }

    fn shared(&self) -> &Shared {
        self.engine.shared()
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance")
            .field("name", &self.key().name())
            .field("is_shared", &self.is_shared())
            .finish_non_exhaustive()
    }
}
