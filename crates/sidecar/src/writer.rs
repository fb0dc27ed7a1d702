//! Stores the agent's hops in the instance, and keeps the agent in the instance's trust.

use hopseal_core::{
    Agent, AgentId, Delivery, Event, Signer, SigningKey, Standing, Submitter, Tenant, Tenants, Timestamp, Trust,
    TrustedKey, Verdict,
};
use hopseal_engine::a2a::Redactor;
use hopseal_engine::{History, Instance, Pending};
use prometheus_client::metrics::counter::Counter;

use crate::Error;

/// The submitter of the hops that are written here. It tells them from a replica's hops that came through a peer.
const SUBMITTER: &str = "sidecar";

/// The agent's key, and the instance that its hops go into.
pub(crate) struct HopWriter {
    pub(crate) instance: Instance,
    pub(crate) signer: Signer,
    pub(crate) submitter: Submitter,
    /// False if the instance's trust file lists the agent. Its absence from the trust then means that it was removed on
    /// purpose.
    registers_agent: bool,
    /// Keeps concurrent requests from each registering the agent.
    registration_lock: tokio::sync::Mutex<()>,
    stored_hops: Counter,
}

impl HopWriter {
    pub(crate) fn new(instance: Instance, signer: Signer, stored_hops: Counter) -> Result<Self, Error> {
        let is_in_file = instance.config().trust.as_ref().is_some_and(|file| file.agent(signer.id()).is_some());
        Ok(Self {
            instance,
            signer,
            submitter: SUBMITTER.parse().map_err(Error::settings)?,
            registers_agent: !is_in_file,
            registration_lock: tokio::sync::Mutex::default(),
            stored_hops,
        })
    }

    pub(crate) fn agent_id(&self) -> &AgentId {
        self.signer.id()
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.instance.now()
    }

    pub(crate) fn redactor<'a>(&'a self, tenant: &'a Tenant) -> Redactor<'a> {
        Redactor::new(self.instance.vault(), tenant.as_str())
    }

    /// The instance, for reading what was stored. This fails until the instance has recovered from a failed write,
    /// because until then a read could miss a write that reached the disk although it reported an error.
    pub(crate) fn healthy_instance(&self) -> Result<&Instance, Error> {
        self.instance.health()?;
        Ok(&self.instance)
    }

    /// The hops of a trail that this sidecar wrote, in order.
    pub(crate) fn own_hops<'h>(&'h self, history: &'h History) -> impl Iterator<Item = &'h Delivery> {
        let ours = history.records.iter().filter(|(_, record)| record.submitter == self.submitter);
        ours.filter_map(|(_, record)| record.delivery()).filter(|delivery| delivery.hop().author() == self.agent_id())
    }

    /// Whether the trust lacks the agent, and the sidecar may add it.
    ///
    /// A revoked key keeps its agent listed through every change of trust, so this never undoes a revocation.
    fn must_register(&self, trust: &Trust) -> bool {
        self.registers_agent && trust.agent(self.agent_id()).is_none()
    }

    /// Adds the agent to the trust if it is missing: at the first start, and after the whole trust was replaced.
    pub(crate) async fn register_agent(&self) -> Result<(), Error> {
        if self.must_register(&self.instance.trust()) {
            Box::pin(self.add_agent_to_trust()).await?;
        }
        Ok(())
    }

    async fn add_agent_to_trust(&self) -> Result<(), Error> {
        let _lock = self.registration_lock.lock().await;
        let current = Trust::clone(&self.instance.trust());
        if !self.must_register(&current) {
            return Ok(());
        }
        let mut with_agent = current.clone();
        with_agent.insert(self.signer.member(Tenants::All).map_err(Error::settings)?);
        // Unlike `set_trust`, this can't bring back another agent that an operator removes at the same moment.
        self.instance.load_trust(&self.submitter, with_agent, Some(current)).await?;
        tracing::info!(agent = %self.agent_id(), "the trust didn't list the sidecar's own agent, so it was added");
        Ok(())
    }

    /// Whether the trust allows the agent to sign in `tenant`, or will once the agent is registered.
    pub(crate) fn may_sign_in(&self, tenant: &Tenant) -> bool {
        let trust = self.instance.trust();
        self.must_register(&trust) || trust.agent(self.agent_id()).is_some_and(|agent| agent.tenants().contains(tenant))
    }

    /// Fails, with advice for the operator, if the next hop in `tenant` wouldn't be accepted because of its key.
    pub(crate) fn check_key(&self, tenant: &Tenant) -> Result<(), String> {
        let trust = self.instance.trust();
        if self.must_register(&trust) {
            return Ok(());
        }
        let own = self.signer.member(Tenants::All).map_err(|error| error.to_string())?;
        check_key(&trust, &own, tenant, self.now())
    }

    /// Signs and stores a closed trail with one branch.
    pub(crate) async fn write_trail(&self, tenant: &Tenant, events: Vec<Event>) -> Result<(), Error> {
        let count = events.len();
        let now = self.now();
        let mut hops: Vec<Delivery> = Vec::with_capacity(count);
        for event in events {
            let mut draft = match hops.last() {
                Some(last) => self.signer.follow(last, event),
                None => self.signer.start(tenant, event),
            };
            if hops.len() + 1 == count {
                draft = draft.close();
            }
            hops.push(draft.sign(now)?);
        }
        self.store(hops).await
    }

    /// Returns once the hops are on disk.
    pub(crate) async fn store(&self, hops: Vec<Delivery>) -> Result<(), Error> {
        let pending = self.enqueue(hops).await?;
        self.wait_until_stored(pending).await
    }

    /// Queues hops, after storing what they depend on: the agent's trust entry, and the keys behind their digests.
    pub(crate) async fn enqueue(&self, hops: Vec<Delivery>) -> Result<Pending, Error> {
        self.register_agent().await?;
        self.instance.save_keys().await?;
        Ok(self.instance.enqueue(&self.submitter, hops).await?)
    }

    /// A quarantined hop counts as stored. It is on disk, and its predecessors may simply be at another instance.
    pub(crate) async fn wait_until_stored(&self, pending: Pending) -> Result<(), Error> {
        let receipts = pending.receipts().await?;
        self.stored_hops.inc_by(receipts.len() as u64);
        match receipts.iter().find(|receipt| receipt.verdict() == Verdict::Reject) {
            Some(receipt) => Err(Error::Rejected(receipt.to_string())),
            None => Ok(()),
        }
    }
}

/// Fails, with advice for the operator, unless `trust` accepts a hop that `signer` signs now in `tenant`.
pub(crate) fn check_key(trust: &Trust, own: &Agent, tenant: &Tenant, now: Timestamp) -> Result<(), String> {
    let id = own.id();
    let Some(listed) = trust.agent(id) else {
        return Err(format!("{id} was removed from the trust; add it again with `hopseal trust apply`"));
    };
    let Some(TrustedKey { kid, key, .. }) = own.keys().first() else { return Err(format!("{id} has no key")) };
    // A hop's standing depends only on what it claims, so any private key can sign the trial.
    let stand_in = Signer::new(id.clone(), SigningKey::from_seed(&[0; 32], kid.clone()));
    let trial = stand_in.start(tenant, Event::new("check")).sign(now).map_err(|error| error.to_string())?;
    let is_listed = listed.key(kid).is_some_and(|listed| listed.key == *key);
    match if is_listed { trust.standing(trial.hop()) } else { Standing::UnknownKey } {
        Standing::Good => Ok(()),
        Standing::OutsideTenant => Err(format!("the trust file doesn't let {id} sign in {tenant}; set `tenant`")),
        Standing::Revoked | Standing::OutsideValidity => {
            Err(format!("key {kid} of {id} is revoked, expired or not yet valid"))
        }
        Standing::UnknownKey => {
            Err(format!("the trust file lists {id} without this key, {kid}; give one of its keys with `key`"))
        }
    }
}
