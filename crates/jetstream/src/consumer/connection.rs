//! A consumer's connection, which is replaced after a failure so that rotated credentials and certificates are read.

use std::sync::Arc;

use tokio::sync::watch;

use crate::Error;
use crate::broker::Broker;

pub(super) struct Connection(watch::Sender<Arc<Broker>>);

impl Connection {
    pub(super) fn new(broker: Broker) -> Self {
        Self(watch::Sender::new(Arc::new(broker)))
    }

    /// The present client, connected or not.
    pub(super) fn current(&self) -> Arc<Broker> {
        self.0.borrow().clone()
    }

    /// The present client if it is connected, and otherwise a new one.
    pub(super) async fn live(&self) -> Result<Arc<Broker>, Error> {
        let current = self.current();
        if current.is_connected() { Ok(current) } else { self.renew().await }
    }

    /// A new client, from the files as they are now.
    ///
    /// The old one is kept until that works, since only it knows the cluster's members that the settings don't name.
    pub(super) async fn renew(&self) -> Result<Arc<Broker>, Error> {
        let old = self.current();
        match Broker::connect(&old.settings).await {
            Ok(new) => {
                let new = Arc::new(new);
                self.0.send_replace(new.clone());
                Ok(new)
            }
            Err(_) if old.is_connected() => Ok(old),
            Err(error) => Err(error),
        }
    }
}
