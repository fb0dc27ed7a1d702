//! Random trails, and what networks, strangers and crashing agents do to them.

use std::collections::{BTreeMap, BTreeSet};

use hopseal::{Delivery, Hash, Hop};
use hopseal_tests::{Forger, START, on, with_broken_signature};
use rand::prelude::*;
use serde_json::json;

pub(crate) const MEMBERS: [&str; 4] = ["a", "b", "c", "d"];

pub(crate) struct World {
    /// What members really signed, each on its own branch. Some of it may be lost.
    pub(crate) genuine: Vec<Delivery>,
    /// Copies on other branches, re-signed copies, forgeries, and hops of agents with no right to the branch.
    pub(crate) noise: Vec<Delivery>,
    /// The branch for which each content was meant.
    pub(crate) homes: BTreeMap<Hash, String>,
    pub(crate) rng: StdRng,
}

#[derive(Clone)]
struct Tip {
    branch: String,
    after: Option<Hop>,
    entitled: Vec<&'static str>,
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        let mut world =
            Self { genuine: Vec::new(), noise: Vec::new(), homes: BTreeMap::new(), rng: StdRng::seed_from_u64(seed) };
        for _ in 0..3 {
            world.add_trail();
        }
        world
    }

    /// Everything, some of it twice, in a new order.
    pub(crate) fn shuffled(&mut self) -> Vec<Delivery> {
        let mut all = [&self.genuine[..], &self.noise].concat();
        all.extend(all.clone().into_iter().filter(|_| self.rng.random_bool(0.2)));
        all.shuffle(&mut self.rng);
        all
    }

    fn add_trail(&mut self) {
        // The promises for unbound hops hold only where none forks, so a trail has one or the other.
        let (unbound, forks) = [(0.0, 0.1), (0.6, 0.0), (0.0, 0.0)][self.rng.random_range(0..3)];
        let (loss, mut hops) = ([0.0, 0.1][self.rng.random_range(0..2)], Vec::<Delivery>::new());
        let mut tips = vec![Tip { branch: "main".into(), after: None, entitled: vec![self.member()] }];
        for _ in 0..self.rng.random_range(2..14) {
            if tips.is_empty() {
                break;
            }
            let tip = tips.swap_remove(self.rng.random_range(0..tips.len()));
            if tip.after.is_some() && self.rng.random_bool(forks) {
                tips.push(tip.clone());
            }
            let author = *tip.entitled.choose(&mut self.rng).unwrap();
            let mut payload = self.payload(author, &tip);
            if tip.after.is_some() && self.rng.random_bool(unbound) {
                payload.as_object_mut().unwrap().remove("branch");
            }
            let mut children = Vec::new();
            for _ in 0..[0, 0, 1, 2, 3][self.rng.random_range(0..5)] {
                let name = format!("n{}", self.rng.random_range(0..if forks > 0.0 { 5 } else { 1_000_000 }));
                let entitled = vec![self.member(), self.member()];
                if payload["open"][&name].is_null() {
                    payload["open"][&name] = entitled.iter().map(|name| id(name)).collect();
                    children.push((format!("{}/{name}", tip.branch), entitled));
                }
            }
            if let Some(joined) = hops.choose(&mut self.rng).filter(|_| self.rng.random_bool(0.3)) {
                payload["join"] = json!([joined.hop().hash()]);
            }
            if self.rng.random_bool(0.25) {
                payload["close"] = true.into();
            }
            let hop = Forger(&format!("{author}-1")).hop(tip.after.as_ref().map(|hop| hop.hash()), payload.to_string());
            let own = (!hop.closes()).then(|| (tip.branch.clone(), tip.entitled));
            tips.extend(children.into_iter().chain(own).map(|(branch, entitled)| Tip {
                branch,
                after: Some(hop.clone()),
                entitled,
            }));
            self.homes.insert(hop.hash(), tip.branch.clone());
            hops.push(on(&tip.branch, &hop));
        }
        self.add_noise(&hops, &tips);
        self.genuine.extend(hops.into_iter().filter(|_| !self.rng.random_bool(loss)));
    }

    fn add_noise(&mut self, hops: &[Delivery], tips: &[Tip]) {
        let branches: Vec<_> =
            hops.iter().map(|hop| hop.branch().to_string()).chain(tips.iter().map(|tip| tip.branch.clone())).collect();
        let mut misdelivered_after = BTreeSet::new();
        for delivery in hops {
            let (hop, home) = (delivery.hop(), delivery.branch().as_str());
            let elsewhere = branches.choose(&mut self.rng).unwrap();
            match self.rng.random_range(0..7) {
                0 | 1 if elsewhere != home && (hop.bound_to().is_some() || misdelivered_after.insert(hop.prev())) => {
                    self.noise.push(on(elsewhere, hop));
                }
                2 => {
                    self.noise.push(on([home, elsewhere][self.rng.random_range(0..2)], &Forger("thief-1").resign(hop)))
                }
                3 => self.noise.push(with_broken_signature(delivery)),
                4 => {
                    let tip = Tip { branch: elsewhere.clone(), after: Some(hop.clone()), entitled: Vec::new() };
                    let payload = self.payload("stranger", &tip).to_string();
                    self.noise.push(on(elsewhere, &Forger("stranger-1").hop(Some(hop.hash()), payload)));
                }
                _ => {}
            }
        }
    }

    fn payload(&mut self, author: &str, tip: &Tip) -> serde_json::Value {
        let event = json!({"type": "step", "n": self.rng.random::<u32>()});
        let mut payload =
            json!({"v": 1, "iss": id(author), "tenant": "acme", "ts": START, "branch": tip.branch, "event": event});
        match &tip.after {
            Some(after) => payload["trail"] = json!(after.trail().root),
            None => payload["nonce"] = "root".into(),
        }
        payload
    }

    fn member(&mut self) -> &'static str {
        MEMBERS.choose(&mut self.rng).unwrap()
    }
}

fn id(name: &str) -> String {
    format!("https://{name}.example")
}
