//! Values in the store's mutable state, changed only if nobody else has since they were read.

use std::sync::Arc;

use hopseal_store::{State, StoreError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Shared;
use crate::error::Error;

pub(crate) struct StateCell<T> {
    state: Arc<dyn State>,
    key: String,
    stored: Option<Vec<u8>>,
    pub(crate) value: Option<T>,
}

impl Shared {
    pub(crate) async fn cell<T: DeserializeOwned>(&self, key: String) -> Result<StateCell<T>, Error> {
        let state = self.storage.state.clone();
        StateCell::new(state.get(key.as_bytes()).await?, state, key)
    }

    pub(crate) async fn cells_under<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<StateCell<T>>, Error> {
        let state = &self.storage.state;
        let cell = |(key, stored): (Vec<u8>, _)| {
            StateCell::new(Some(stored), state.clone(), String::from_utf8_lossy(&key).into_owned())
        };
        state.scan(prefix.as_bytes()).await?.into_iter().map(cell).collect()
    }
}

impl<T: DeserializeOwned> StateCell<T> {
    /// A value that was seen not to be there.
    pub(crate) fn absent(shared: &Shared, key: String) -> Self {
        Self { state: shared.storage.state.clone(), key, stored: None, value: None }
    }

    pub(crate) fn key(&self) -> &str {
        &self.key
    }

    /// Reads as another type what was found among others.
    pub(crate) fn into_type<U: DeserializeOwned>(self) -> Result<StateCell<U>, Error> {
        StateCell::new(self.stored, self.state, self.key)
    }

    fn new(stored: Option<Vec<u8>>, state: Arc<dyn State>, key: String) -> Result<Self, Error> {
        let value = stored.as_deref().map(serde_json::from_slice).transpose().map_err(|error| damaged(&key, error))?;
        Ok(Self { state, key, stored, value })
    }
}

impl<T: Serialize> StateCell<T> {
    /// Durably sets or removes it, and says whether it did.
    pub(crate) async fn swap(&mut self, value: Option<T>) -> Result<bool, Error> {
        let new = value.as_ref().map(serde_json::to_vec).transpose().map_err(|error| damaged(&self.key, error))?;
        let is_done = new == self.stored
            || self.state.compare_and_swap(self.key.as_bytes(), self.stored.as_deref(), new.as_deref()).await?;
        if is_done {
            self.stored = new;
            self.value = value;
        }
        Ok(is_done)
    }

    /// As [`StateCell::swap`], where losing a race is an error.
    pub(crate) async fn set(&mut self, value: impl Into<Option<T>>) -> Result<(), Error> {
        if self.swap(value.into()).await? {
            Ok(())
        } else {
            Err(Error::Conflict("another process changed it meanwhile; try again".to_owned()))
        }
    }
}

fn damaged(key: &str, cause: serde_json::Error) -> StoreError {
    StoreError::Damaged { place: format!("the state's key {key:?}"), cause: cause.to_string() }
}
