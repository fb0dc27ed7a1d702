//! Where a consumer has its messages decided: by an instance in this process, or by a server.

use std::sync::Arc;

use hopseal_api::deliveries::{Receipt, SubmitOptions};
use hopseal_api::tokens::WhoAmI;
use hopseal_api::{ErrorKind, Role};
use hopseal_client::Client;
use hopseal_core::{Line, Reason, Submitter, Tenants};
use hopseal_engine::{Input, Instance, Pending};

use super::ConsumerSettings;
use crate::Error;

#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Instance(&'a Instance, &'a Submitter),
    Server(&'a Client),
}

/// Lines that are on their way to a decision.
pub(super) enum Queued {
    InInstance(Instance, Pending),
    /// They are sent once the batch before them is decided, which keeps their order.
    ForServer(Client, Vec<Line>),
}

pub(super) struct Decision {
    pub(super) receipt: Receipt,
    /// It was turned away for the quota alone, so the broker has the only copy of what may be evidence.
    pub(super) may_be_genuine: bool,
}

/// A hop that the token can't submit would be rejected and acknowledged, and so be lost to its own tenant.
pub(super) async fn check_token(server: &Client, wanted: &Tenants) -> Result<(), hopseal_api::Error> {
    let grant = server.call(WhoAmI {}).await?.grant;
    let is_covered = match wanted {
        Tenants::All => *grant.tenants == Tenants::All,
        Tenants::Only(tenants) => tenants.iter().all(|tenant| grant.tenants.contains(tenant)),
    };
    if is_covered && grant.has(Role::Submit) {
        return Ok(());
    }
    let detail = format!(
        "the consumer takes hops of the tenants {wanted}, and its token can't submit them all; use another token, or \
         confine the consumer to the token's tenants (--nats-tenant)"
    );
    Err(hopseal_api::Error::new(ErrorKind::Forbidden, detail))
}

impl Target<'_> {
    pub(super) async fn enqueue(self, lines: Vec<Vec<u8>>, tenants: &Arc<Tenants>) -> Result<Queued, Error> {
        match self {
            Self::Instance(instance, submitter) => {
                let inputs: Vec<_> = lines.into_iter().map(|line| Input::from(line).confined_to(tenants)).collect();
                Ok(Queued::InInstance(instance.clone(), instance.enqueue(submitter, inputs).await?))
            }
            Self::Server(client) => Ok(Queued::ForServer(client.clone(), lines.into_iter().map(Line::Bytes).collect())),
        }
    }

    pub(super) async fn is_healthy(self) -> bool {
        match self {
            Self::Instance(instance, _) => instance.health().is_ok(),
            Self::Server(client) => client.is_ready().await,
        }
    }
}

impl Queued {
    pub(super) async fn decisions(self, settings: &ConsumerSettings) -> Result<Vec<Decision>, Error> {
        match self {
            Self::InInstance(instance, pending) => {
                let decide = |receipt: hopseal_engine::Receipt| {
                    let may_be_genuine = matches!(&receipt, hopseal_engine::Receipt::Refused(refusal)
                        if refusal.reason == Reason::QuotaExceeded
                            && refusal.delivery.clone().is_some_and(|delivery| instance.trust().check(delivery).is_ok()));
                    Decision { receipt: receipt.into_answer(settings.explain), may_be_genuine }
                };
                Ok(pending.receipts().await?.into_iter().map(decide).collect())
            }
            Self::ForServer(client, lines) => {
                let tenant = match &settings.tenants {
                    Tenants::All => Vec::new(),
                    Tenants::Only(tenants) if tenants.is_empty() => {
                        return Err(
                            hopseal_api::Error::invalid("the consumer's settings allow no tenant; name one").into()
                        );
                    }
                    Tenants::Only(tenants) => tenants.iter().cloned().collect(),
                };
                let receipts = client.submit_lines(&lines, &SubmitOptions { explain: settings.explain, tenant }).await;
                // Without the trust, a forgery can't be told from a genuine hop.
                let decide = |receipt: Receipt| Decision {
                    may_be_genuine: receipt.reason() == Some(Reason::QuotaExceeded),
                    receipt,
                };
                Ok(receipts.map_err(hopseal_api::Error::from)?.into_iter().map(decide).collect())
            }
        }
    }
}
