//! Submitting deliveries. Queueing and waiting are two steps, so that a long stream keeps every core busy.

use std::sync::Arc;

use hopseal_api::deliveries::{Receipt, SubmitOptions};
use hopseal_api::{Access, Error, Role};
use hopseal_core::{Line, Tenants};
use hopseal_engine::{Input, Pending};

use crate::{Caller, Service};

/// Deliveries that are queued, and will be decided whether or not anyone waits.
#[must_use = "a delivery is acknowledged only by its receipt"]
pub struct Submitted {
    pending: Pending,
    explain: bool,
}

impl Service {
    /// Queues deliveries behind all that were queued before. Hops of tenants that the caller may not see are refused.
    pub async fn submit(
        &self,
        caller: &Caller,
        lines: impl IntoIterator<Item = Line>,
        options: &SubmitOptions,
    ) -> Result<Submitted, Error> {
        caller.require(Access::Tenant(Role::Submit))?;
        let tenants = if options.tenant.is_empty() {
            caller.grant.tenants.clone()
        } else {
            Arc::new(Tenants::Only(options.tenant.iter().filter(|tenant| caller.sees(tenant)).cloned().collect()))
        };
        let input = |line| match *tenants {
            Tenants::All => Input::from(line),
            Tenants::Only(_) => Input::from(line).confined_to(&tenants),
        };
        let inputs: Vec<_> = lines.into_iter().map(input).collect();
        Ok(Submitted { pending: self.instance().enqueue(&caller.name, inputs).await?, explain: options.explain })
    }
}

impl Submitted {
    /// Waits until the decisions are on disk, and gives a receipt for each delivery, in order.
    pub async fn receipts(self) -> Result<impl ExactSizeIterator<Item = Receipt> + Send, Error> {
        Ok(self.pending.receipts().await?.into_iter().map(move |receipt| receipt.into_answer(self.explain)))
    }
}
