//! Three honest instances and a liar, on a network that loses, delays, repeats and partitions.
//!
//! The instances are real. One call is under way at a time, and the seed makes every choice, so a seed repeats a
//! failure: `cargo xtask simulate --first SEED --seeds 1`.

use std::collections::BTreeMap;
use std::sync::Mutex;

use async_trait::async_trait;
use hopseal::evidence::Body;
use hopseal::evidence::exchange::{Heads, Page, PageRequest, Piece};
use hopseal::evidence::witness::{AddCheckpoint, Answer};
use hopseal::{
    Agent, Delivery, Event, LinkError, PeerLink, Query, Step, Tenants, Timestamp, TrustedKey, VerifyOptions,
};
use hopseal_tests::{Forger, START, acme, agent, agent_with_key, on, trusting};
use rand::prelude::*;

use crate::link::{Direct, introduce};
use crate::rig::Rig;
use crate::tampering::{Culprit, rewritten};
use crate::world::{MEMBERS, World};

const LIAR: usize = 3;

/// What one direction of one connection remembers, to deliver late or again.
#[derive(Default)]
struct Stale {
    heads: Vec<Heads>,
    pages: Vec<Page>,
    requests: Vec<AddCheckpoint>,
}

struct Network<'a> {
    direct: Direct,
    from_liar: bool,
    /// How often each kind of fault happens.
    faults: f64,
    state: Mutex<(&'a mut StdRng, &'a mut Stale)>,
}

impl Network<'_> {
    fn happens(&self, chance: f64) -> bool {
        self.state.lock().unwrap().0.random_bool(chance)
    }

    fn survives(&self) -> Result<(), LinkError> {
        if self.happens(self.faults) { Err("lost".into()) } else { Ok(()) }
    }

    /// Now and then, an earlier message in place of this one.
    fn delayed<T: Clone>(&self, message: T, earlier: fn(&mut Stale) -> &mut Vec<T>) -> T {
        let (rng, stale) = &mut *self.state.lock().unwrap();
        earlier(stale).push(message.clone());
        if rng.random_bool(self.faults) { earlier(stale).choose(rng).unwrap().clone() } else { message }
    }
}

#[async_trait]
impl PeerLink for Network<'_> {
    async fn heads(&self) -> Result<Heads, LinkError> {
        self.survives()?;
        Ok(self.delayed(self.direct.heads().await?, |stale| &mut stale.heads))
    }

    async fn page(&self, request: &PageRequest) -> Result<Page, LinkError> {
        let mut page = self.delayed(self.direct.page(request).await?, |stale| &mut stale.pages);
        if self.from_liar && self.happens(0.2) {
            let rng = &mut self.state.lock().unwrap().0;
            let at = rng.random_range(0..page.pieces.len());
            match &mut page.pieces[at] {
                Piece::Leaf(leaf) if rng.random() => *leaf.choose_mut(rng).unwrap() ^= 1,
                _ => drop(page.pieces.remove(at)),
            }
        }
        self.survives().map(|()| page)
    }

    async fn add_checkpoint(&self, request: &AddCheckpoint) -> Result<Answer, LinkError> {
        self.survives()?;
        let answer = self.direct.add_checkpoint(&self.delayed(request.clone(), |stale| &mut stale.requests)).await?;
        self.survives().map(|()| answer)
    }
}

struct Federation {
    nodes: Vec<Rig>,
    stale: BTreeMap<(usize, usize), Stale>,
    world: World,
}

impl Federation {
    async fn new(seed: u64) -> Self {
        // The liar accepts what a thief signs in any member's name.
        let thief: TrustedKey = agent_with_key("a", "thief-1").member(Tenants::All).unwrap().keys()[0].clone();
        let gullible = trusting(&MEMBERS)
            .agents()
            .into_iter()
            .map(|member| {
                Agent::new(member.id().clone(), Tenants::All, [member.keys(), std::slice::from_ref(&thief)].concat())
                    .unwrap()
            })
            .collect();
        let mut nodes = Vec::new();
        for trust in [trusting(&MEMBERS), trusting(&MEMBERS), trusting(&MEMBERS), gullible] {
            nodes.push(Rig::with(trust, |config| config.cache_bytes = seed as usize % 2 * (1 << 20)).await);
        }
        for (at, other) in pairs() {
            // A partner with every agent sees each trail once its root is placed; a replica sees the rest too.
            let agents: &[&str] = if other == LIAR || (at, other) == (0, 2) { &MEMBERS } else { &[] };
            introduce(&nodes[at], &other.to_string(), &nodes[other], agents).await;
        }
        Self { nodes, stale: BTreeMap::new(), world: World::new(seed) }
    }

    async fn exchange(&mut self, at: usize, other: usize, faults: f64) -> bool {
        let (direct, stale) =
            (Direct::new(&self.nodes[at], &self.nodes[other]).await, self.stale.entry((at, other)).or_default());
        let network =
            Network { direct, from_liar: other == LIAR, faults, state: Mutex::new((&mut self.world.rng, stale)) };
        self.nodes[at].exchange(&other.to_string(), &network).await.is_ok()
    }

    /// The liar signs over a log in which it has accepted everything, at other times.
    async fn rewrite(&mut self) {
        let when = Timestamp::from_millis(self.world.rng.random::<u32>().into());
        let edit = |records: &mut Vec<hopseal::evidence::Record>| {
            records[0].observed = when;
            if let Some(Body::Step { step: Step::Delivered { decision, .. }, .. }) =
                records.last_mut().map(|record| &mut record.body)
            {
                decision.reason = None;
            }
        };
        let storage = rewritten(&self.nodes[LIAR], Culprit::Operator, edit).await;
        self.nodes[LIAR].replace_storage(storage).await;
    }

    /// Whatever is accepted stays accepted, so a look at the end sees every false accept that there ever was.
    async fn assert_no_false_accept(&self, seed: u64) {
        for node in &self.nodes[..LIAR] {
            for history in node.found(Query::default()).await {
                for (_, delivery) in history.accepted() {
                    assert_eq!(
                        self.world.homes.get(&delivery.hop().hash()).map(String::as_str),
                        Some(delivery.branch().as_str()),
                        "seed {seed}"
                    );
                    assert_ne!(delivery.hop().kid().as_str(), "thief-1", "seed {seed}");
                }
            }
        }
    }
}

fn pairs() -> impl Iterator<Item = (usize, usize)> {
    (0..=LIAR).flat_map(|at| (0..=LIAR).filter(move |other| *other != at).map(move |other| (at, other)))
}

/// Says whether an honest instance caught the liar.
async fn simulate(seed: u64) -> bool {
    let mut federation = Federation::new(seed).await;
    let mut unsent = federation.world.shuffled();
    let invented = agent("a").start(&acme(), Event::new("t")).nonce("n").sign(START).unwrap();
    let stolen = |delivery: &Delivery| on(delivery.branch().as_str(), &Forger("thief-1").resign(delivery.hop()));
    let loot: Vec<_> = federation.world.genuine.iter().take(4).chain([&invented]).map(stolen).collect();
    federation.nodes[LIAR].send_all(&loot).await;

    let (mut cut, mut has_rewritten) = (Vec::new(), false);
    while !unsent.is_empty() {
        let rng = &mut federation.world.rng;
        let ((at, other), action) = (pairs().choose(rng).unwrap(), rng.random_range(0..20));
        match action {
            0..6 => {
                let batch = unsent.split_off(unsent.len().saturating_sub(rng.random_range(1..8)));
                // What the liar is given, an honest instance is given too: it might withhold it.
                federation.nodes[at % LIAR].send_all(&batch).await;
                if at == LIAR && !has_rewritten {
                    federation.nodes[LIAR].send_all(&batch).await;
                }
            }
            6 => cut = pairs().filter(|_| rng.random_bool(0.4)).collect(),
            7 if at != LIAR || !has_rewritten => federation.nodes[at].restart().await,
            8 if at == LIAR && !has_rewritten => {
                federation.rewrite().await;
                has_rewritten = true;
            }
            _ if cut.contains(&(at, other)) || (at == LIAR && has_rewritten) => {}
            _ => drop(federation.exchange(at, other, 0.15).await),
        }
    }

    for at in 0..LIAR {
        federation.exchange(at, LIAR, 0.0).await;
    }
    for (at, other) in pairs().chain(pairs()).filter(|(at, other)| *at != LIAR && *other != LIAR) {
        assert!(federation.exchange(at, other, 0.0).await, "seed {seed}: {:?}", federation.nodes[at].peers().await);
    }
    federation.assert_no_false_accept(seed).await;
    let (agreed, mut has_caught) = (federation.nodes[0].standing().await, false);
    for node in &federation.nodes[..LIAR] {
        assert_eq!(node.standing().await, agreed, "seed {seed}");
        assert_eq!(node.verify(VerifyOptions::default()).await.unwrap().findings, [], "seed {seed}");
        for status in node.peers().await.unwrap().iter().filter(|status| !status.caught.is_empty()) {
            assert!(has_rewritten && status.peer.name == LIAR.to_string(), "seed {seed}: an honest peer was accused");
            has_caught = true;
        }
    }
    has_caught
}

#[tokio::test]
async fn honest_instances_never_accept_falsely_and_agree_once_the_network_heals() {
    let setting = |name, default| std::env::var(name).map_or(default, |value: String| value.parse().unwrap());
    let (first, count, mut caught) = (setting("HOPSEAL_FIRST_SEED", 0), setting("HOPSEAL_SIMULATIONS", 200), 0);
    for seed in first..first + count {
        caught += u64::from(simulate(seed).await);
    }
    assert!(caught >= count / 50, "the liar was caught in only {caught} runs");
}
