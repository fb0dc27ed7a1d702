//! What every request shares.

use std::sync::Arc;

use hopseal_core::{AgentId, Signer, Submitter, Tenant, Tenants, Trust};
use hopseal_engine::Instance;
use hopseal_engine::a2a::Redactor;
use hopseal_net::Issuer;
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::branches::Branches;
use crate::budget::Budgets;
use crate::link::{Handles, SeenCalls};
use crate::metrics::Metrics;
use crate::routes::Routes;
use crate::spool::Spool;
use crate::tasks::Tasks;
use crate::upload::MAX_DRAINS;
use crate::{Error, Settings};

/// Marks the hops that were written here, as against those of a replica that came from a peer.
pub(crate) const SUBMITTER: &str = "sidecar";

/// Records one agent's traffic, signed with its key. Clones share it.
#[derive(Clone)]
pub struct Sidecar {
    pub(crate) shared: Arc<Shared>,
    /// The spool stops with the last clone.
    _spooling: Arc<DropGuard>,
}

pub(crate) struct Shared {
    pub(crate) instance: Instance,
    pub(crate) signer: Signer,
    pub(crate) submitter: Submitter,
    pub(crate) tenant: Tenant,
    pub(crate) settings: Settings,
    pub(crate) budgets: Arc<Budgets>,
    /// One permit for each refused upload that is still being read.
    pub(crate) drains: Arc<Semaphore>,
    pub(crate) routes: Routes,
    pub(crate) issuer: Option<Issuer>,
    pub(crate) branches: Branches,
    pub(crate) tasks: Tasks,
    pub(crate) handles: Handles,
    pub(crate) seen_calls: SeenCalls,
    pub(crate) metrics: Metrics,
    pub(crate) spool: Option<Spool>,
    /// Whatever signs runs here, where a caller that hangs up can't interrupt it.
    pub(crate) work: TaskTracker,
    /// Ends the exchanges that outlast a shutdown.
    pub(crate) cut_off: CancellationToken,
}

impl Sidecar {
    /// Records into `instance`, whose trust it joins unless that lists the agent already.
    pub async fn start(instance: Instance, signer: Signer, settings: Settings) -> Result<Self, Error> {
        let (submitter, tenant) = (SUBMITTER.parse().map_err(Error::settings)?, settings.home_tenant()?);
        let mut trust = Trust::clone(&instance.trust());
        // A trust file that lists the agent, and yet hasn't brought it in, is an old one: the agent was removed since.
        let is_in_file = instance.config().trust.as_ref().is_some_and(|file| file.agent(signer.id()).is_some());
        if trust.agent(signer.id()).is_none() && !is_in_file {
            trust.insert(signer.member(Tenants::All).map_err(Error::settings)?);
            instance.set_trust(&submitter, trust.clone()).await?;
        }
        crate::check::may_sign(&trust, &signer, &tenant, instance.now()).map_err(Error::settings)?;
        let metrics = Metrics::new();
        let shared = Arc::new(Shared {
            budgets: Budgets::new(&settings, metrics.refused_bodies.clone())?,
            drains: Semaphore::new(MAX_DRAINS).into(),
            routes: Routes::new(&settings.routes)?,
            issuer: crate::principal::issuer(&settings)?,
            branches: Branches::default(),
            tasks: Tasks::default(),
            handles: Handles::new(instance.vault()),
            seen_calls: SeenCalls::new(instance.now()),
            spool: Spool::open(&instance, settings.chosen_outlet(metrics.spool_rejected.clone())?).await?,
            metrics,
            work: TaskTracker::new(),
            cut_off: CancellationToken::new(),
            instance,
            signer,
            submitter,
            tenant,
            settings,
        });
        shared.instance.save_keys().await?;
        let (spooling, spooler) = (CancellationToken::new(), shared.clone());
        if shared.spool.is_some() {
            tokio::spawn(spooling.clone().run_until_cancelled_owned(async move { spooler.forward().await }));
        }
        Ok(Self { shared, _spooling: spooling.drop_guard().into() })
    }

    /// The metrics, in OpenMetrics text.
    pub fn metrics(&self) -> String {
        let Shared { metrics, tasks, spool, instance, budgets, .. } = &*self.shared;
        metrics.memory.set(budgets.memory_used() as i64);
        metrics.scratch.set(budgets.scratch.used() as i64);
        metrics.unfinished.set(tasks.unfinished() as i64);
        metrics.backlog.set(spool.as_ref().map_or(0, |spool| spool.backlog(instance)) as i64);
        metrics.text()
    }

    /// Ends the exchanges in progress, records that, and gives the spool a last chance. The instance stays open.
    pub async fn close(self) {
        self.shared.cut_off.cancel();
        self.shared.work.close();
        self.shared.work.wait().await;
        self.shared.forward_the_rest().await;
    }
}

impl Shared {
    pub(crate) fn id(&self) -> &AgentId {
        self.signer.id()
    }

    pub(crate) fn redactor<'a>(&'a self, tenant: &'a Tenant) -> Redactor<'a> {
        Redactor::new(self.instance.vault(), tenant.as_str())
    }

    /// The instance, for reading what was stored. Until it has recovered, it may not show a write that seemed to fail.
    pub(crate) fn recovered_instance(&self) -> Result<&Instance, Error> {
        self.instance.health()?;
        Ok(&self.instance)
    }

    pub(crate) fn may_sign_in(&self, tenant: &Tenant) -> bool {
        self.instance.trust().agent(self.id()).is_some_and(|agent| agent.tenants().contains(tenant))
    }

    /// Notes a failure to record, which stops the traffic unless the operator chose otherwise.
    pub(crate) fn tolerate<T>(&self, recorded: Result<T, Error>) -> Result<Option<T>, Error> {
        recorded.map(Some).or_else(|error| {
            self.metrics.failures.inc();
            tracing::error!(cause = hopseal_net::with_causes(&error), "traffic can't be recorded");
            if self.settings.allow_unrecorded { Ok(None) } else { Err(error) }
        })
    }
}
