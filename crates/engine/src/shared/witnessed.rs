//! Noticing when the database forgets a peer's checkpoint that this instance has cosigned.

use foldhash::HashMap;
use hopseal_evidence::Checkpoint;
use parking_lot::Mutex;

use super::Shared;
use crate::error::Error;

pub(crate) const WITNESSED: &str = "peers/witnessed/";

/// The latest checkpoint that this process has seen cosigned for each log, by its key in the state.
///
/// A witness whose database forgot a checkpoint would vouch for two histories.
#[derive(Default)]
pub(crate) struct Witnessed(Mutex<HashMap<String, String>>);

impl Witnessed {
    /// The size of the latest checkpoint under this key, or 0.
    pub(crate) fn size(&self, key: &str) -> u64 {
        checkpoint_size(self.0.lock().get(key).map(String::as_str))
    }

    pub(crate) fn learn(&self, key: &str, signed: &str) {
        let mut latest = self.0.lock();
        if checkpoint_size(Some(signed)) > checkpoint_size(latest.get(key).map(String::as_str)) {
            latest.insert(key.to_owned(), signed.to_owned());
        }
    }
}

impl Shared {
    /// Halts the instance if the state lacks a checkpoint that was cosigned.
    pub(crate) async fn check_cosigned(&self) -> Result<(), Error> {
        // Copy first. Otherwise a cosignature that is made during the scan would seem lost.
        let mut unconfirmed = self.witnessed.0.lock().clone();
        for cell in self.cells_under::<String>(WITNESSED).await? {
            let Some(signed) = cell.value.as_deref() else { continue };
            self.witnessed.learn(cell.key(), signed);
            if checkpoint_size(Some(signed)) >= checkpoint_size(unconfirmed.get(cell.key()).map(String::as_str)) {
                unconfirmed.remove(cell.key());
            }
        }
        let Some(lost) = unconfirmed.values().next().and_then(|signed| Checkpoint::claimed_by(signed).ok()) else {
            return Ok(());
        };
        // Write them back. Otherwise the restart that follows the halt would forget them for good.
        for (key, signed) in unconfirmed {
            let mut cell = self.cell::<String>(key).await?;
            if checkpoint_size(cell.value.as_deref()) < checkpoint_size(Some(&signed)) {
                cell.swap(Some(signed)).await?;
            }
        }
        let Checkpoint { size, origin, .. } = lost;
        Err(self.halt(Error::Lost(format!("the checkpoint of size {size} that was cosigned for {origin}"))))
    }
}

pub(crate) fn checkpoint_size(signed: Option<&str>) -> u64 {
    signed.and_then(|signed| Checkpoint::claimed_by(signed).ok()).map_or(0, |checkpoint| checkpoint.size)
}
