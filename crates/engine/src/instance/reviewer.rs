//! A review of one tenant that is kept between calls.

use hopseal_a2a::findings::{Finding, Thresholds};
use hopseal_core::Tenant;

use super::Instance;
use crate::error::Error;
use crate::tasks::review::ReviewPass;

/// One tenant's findings, for a caller that asks again and again. Each call reads only the records that are new.
///
/// It keeps under a hundred bytes for each task. Use it with one store only.
pub struct Reviewer(ReviewPass);

impl Reviewer {
    /// One that has read nothing yet.
    pub fn new(tenant: Tenant) -> Self {
        Self(ReviewPass::new(tenant))
    }

    /// The tenant's findings as of now, oldest first. A call that is cancelled keeps what it has read.
    pub async fn findings(&mut self, instance: &Instance, thresholds: &Thresholds) -> Result<Vec<Finding>, Error> {
        self.0.findings(&instance.engine, thresholds).await
    }
}
