//! Seeded loads for benchmarks: the same settings give the same bytes.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use base64_simd::URL_SAFE_NO_PAD as BASE64URL;
use hopseal::{Algorithm, Delivery, Draft, Event, Hash, Hop, Signer, SigningKey, Tenant, Timestamp, Trust};
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::index::sample;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

/// The hops of one diamond.
pub const HOPS_A_TRAIL: u64 = 12;
/// The hops of one [`Load::fan`].
pub const HOPS_A_FAN: u64 = 2 + 2 * FAN_OUT as u64;

const FAN_OUT: usize = 256;
const IN_FLIGHT: u64 = 1000;
const START_MILLIS: u64 = 1_798_761_600_000;
const STATES: [&str; 3] = ["TASK_STATE_SUBMITTED", "TASK_STATE_WORKING", "TASK_STATE_COMPLETED"];

/// Agents, their tenants, and the trails that they sign.
pub struct Load {
    agents: Vec<Signer>,
    tenants: Vec<Tenant>,
    seed: u64,
}

/// One agent's A2A task within a trail.
struct Task {
    common: Event,
    digest: String,
}

impl Load {
    /// 32 agents in 4 tenants. The keys are the same for every seed, and the trails differ.
    pub fn new(seed: u64) -> Result<Self> {
        Self::of(seed, 32, 4, Algorithm::Ed25519)
    }

    /// Another federation. ES256 keys are new each time.
    pub fn of(seed: u64, agents: usize, tenants: usize, algorithm: Algorithm) -> Result<Self> {
        let agent = |n| {
            let kid = format!("agent-{n}-1");
            let key = match algorithm {
                Algorithm::Ed25519 => SigningKey::from_seed(&secret(&kid), kid.parse()?),
                _ => SigningKey::generate(algorithm, kid.parse()?),
            };
            Ok(Signer::new(format!("https://agent-{n}.example").parse()?, key))
        };
        let tenants = (0..tenants).map(|n| format!("tenant-{n}").parse()).collect::<Result<_, _>>()?;
        Ok(Self { agents: (0..agents).map(agent).collect::<Result<_>>()?, tenants, seed })
    }

    /// Every agent, in every tenant.
    pub fn trust(&self) -> Result<Trust> {
        self.agents.iter().map(|agent| Ok(agent.member(self.tenants.iter().cloned().collect())?)).collect()
    }

    /// The tenants.
    pub fn tenants(&self) -> &[Tenant] {
        &self.tenants
    }

    /// The trail with this number, in order: A calls B and C, B calls D, and each task makes three transitions.
    pub fn diamond(&self, number: u64) -> Result<Vec<Delivery>> {
        let rng = &mut self.rng_of(number);
        let tenant = &self.tenants[rng.random_range(0..self.tenants.len())];
        let chosen = sample(rng, self.agents.len(), 4);
        let [a, b, c, d] = [0, 1, 2, 3].map(|n| &self.agents[chosen.index(n)]);
        let (trace, context, nonce) = (hex(rng, 16), uuid(rng), hex(rng, 16));
        let caller = |n| format!("agent-{}-1", chosen.index(n));
        let [ta, tb, tc, td] = [format!("client-{}", rng.random_range(0..500)), caller(0), caller(0), caller(1)]
            .map(|caller| Task::new(rng, &trace, &context, &caller));

        let mut hops = Vec::new();
        let mut add = |draft: Draft| {
            let hop = draft.sign(Timestamp::from_millis(START_MILLIS + number + rng.random_range(0..5000)))?;
            hops.push(hop.clone());
            anyhow::Ok(hop)
        };
        let a0 = add(a.start(tenant, ta.reaches(0)).nonce(&nonce))?;
        let a1 = add(a.follow(&a0, ta.reaches(1)).open("b", [b.id()]).open("c", [c.id()]))?;
        let b0 = add(b.enter(&a1, "b", tb.reaches(0)))?;
        let b1 = add(b.follow(&b0, tb.reaches(1)).open("d", [d.id()]))?;
        let c0 = add(c.enter(&a1, "c", tc.reaches(0)))?;
        let c1 = add(c.follow(&c0, tc.reaches(1)))?;
        let c2 = add(c.follow(&c1, tc.reaches(2)).close())?;
        let d0 = add(d.enter(&b1, "d", td.reaches(0)).join(&c2))?;
        let d1 = add(d.follow(&d0, td.reaches(1)))?;
        let d2 = add(d.follow(&d1, td.reaches(2)).close())?;
        let b2 = add(b.follow(&b1, tb.reaches(2)).join(&d2).close())?;
        add(a.follow(&a1, ta.reaches(2)).join(&b2).join(&c2).close())?;
        Ok(hops)
    }

    /// The trail with this number, in order: one hop opens 256 branches of two hops each, and one joins them all.
    pub fn fan(&self, number: u64) -> Result<Vec<Delivery>> {
        let (rng, at) = (&mut self.rng_of(number), Timestamp::from_millis(START_MILLIS + number));
        let (trace, context, tenant) = (hex(rng, 16), uuid(rng), &self.tenants[number as usize % self.tenants.len()]);
        let (lead, task) = (&self.agents[0], Task::new(rng, &trace, &context, "client-0"));
        let workers = || (0..FAN_OUT).map(|n| format!("w{n}")).zip(self.agents.iter().cycle());

        let root = lead.start(tenant, task.reaches(0)).nonce(&trace);
        let root = workers().fold(root, |root, (name, worker)| root.open(&name, [worker.id()])).sign(at)?;
        let (mut last, mut hops) = (lead.follow(&root, task.reaches(2)).close(), vec![root.clone()]);
        for (name, worker) in workers() {
            let task = Task::new(rng, &trace, &context, "agent-0-1");
            let begun = worker.enter(&root, &name, task.reaches(0)).sign(at)?;
            let done = worker.follow(&begun, task.reaches(2)).close().sign(at)?;
            last = last.join(&done);
            hops.extend([begun, done]);
        }
        hops.push(last.sign(at)?);
        Ok(hops)
    }

    /// Hands `each` the deliveries of `trails` diamonds, 1,000 of them interleaved at random at any time.
    pub fn interleaved(&self, trails: u64, mut each: impl FnMut(Delivery) -> Result<()>) -> Result<()> {
        let (mut rng, mut live) = (Rng::seed_from_u64(self.seed), Vec::<std::vec::IntoIter<Delivery>>::new());
        let mut drain_to = |live: &mut Vec<std::vec::IntoIter<_>>, left: u64| {
            while live.len() as u64 > left {
                let at = rng.random_range(0..live.len());
                live[at].next().map_or(Ok(()), &mut each)?;
                if live[at].as_slice().is_empty() {
                    live.swap_remove(at);
                }
            }
            anyhow::Ok(())
        };
        for first in (0..trails).step_by(IN_FLIGHT as usize) {
            let signed = (first..trails.min(first + IN_FLIGHT)).into_par_iter().map(|number| self.diamond(number));
            for diamond in signed.collect::<Result<Vec<_>>>()? {
                live.push(diamond.into_iter());
                drain_to(&mut live, IN_FLIGHT - 1)?;
            }
        }
        drain_to(&mut live, 0)
    }

    /// Writes [`Load::interleaved`] to a file. A share `forged` of the deliveries come after a forged copy.
    pub fn write(&self, path: &Path, trails: u64, forged: f64) -> Result<()> {
        let (mut out, mut rng) = (BufWriter::new(File::create(path)?), Rng::seed_from_u64(!self.seed));
        self.interleaved(trails, |delivery| {
            if rng.random_bool(forged) {
                writeln!(out, "{}", forge(&delivery)?)?;
            }
            Ok(writeln!(out, "{delivery}")?)
        })?;
        // Or its write-back would slow the syncs of whatever is measured next.
        Ok(out.into_inner()?.sync_all()?)
    }

    /// One trail of `hops` hops on `main`, in order.
    pub fn chain(&self, hops: u64) -> Result<Vec<Delivery>> {
        let (rng, agent) = (&mut Rng::seed_from_u64(self.seed), &self.agents[0]);
        let (trace, context, mut chain) = (hex(rng, 16), uuid(rng), Vec::new());
        let task = Task::new(rng, &trace, &context, "client-0");
        for number in 0..hops {
            let draft = match chain.last() {
                Some(last) => agent.follow(last, task.reaches(1)),
                None => agent.start(&self.tenants[0], task.reaches(0)).nonce(&trace),
            };
            chain.push(draft.sign(Timestamp::from_millis(START_MILLIS + number))?);
        }
        Ok(chain)
    }

    fn rng_of(&self, number: u64) -> Rng {
        Rng::from_seed(Hash::of(&[&self.seed.to_be_bytes(), &number.to_be_bytes()]).0)
    }
}

impl Task {
    fn new(rng: &mut Rng, trace: &str, context: &str, caller: &str) -> Self {
        let common = Event::new("transition")
            .with("task_id", uuid(rng))
            .with("context_id", context)
            .with("principal", format!("oauth2:{caller}"))
            .with("traceparent", format!("00-{trace}-{}-01", hex(rng, 8)));
        Self { common, digest: hex(rng, 32) }
    }

    fn reaches(&self, state: usize) -> Event {
        let event = self.common.clone().with("to", STATES[state]);
        match state {
            0 => event.with("trigger", "SendMessage").with("digest", &*self.digest),
            _ => event.with("trigger", "agent").with("from", STATES[state - 1]),
        }
    }
}

/// The private half of the load's key with this id.
pub fn secret(kid: &str) -> [u8; 32] {
    Hash::of(&[kid.as_bytes()]).0
}

/// The bytes that a hop's signature covers.
pub fn signed_bytes(hop: &Hop) -> Vec<u8> {
    let [header, payload, _] = hop.parts().map(|part| BASE64URL.encode_to_string(part));
    format!("{header}.{payload}").into_bytes()
}

/// The same delivery with a signature that is well formed and wrong, so that only the curve arithmetic finds it out.
pub fn forge(delivery: &Delivery) -> Result<Delivery> {
    let [header, payload, signature] = delivery.hop().parts();
    let mut signature = signature.to_vec();
    signature[32] ^= 1;
    Ok(Delivery::new(delivery.branch().clone(), Hop::from_parts([header, payload, &signature])?)?)
}

fn hex(rng: &mut Rng, bytes: usize) -> String {
    const_hex::encode(&rng.random::<[u8; 32]>()[..bytes])
}

fn uuid(rng: &mut Rng) -> String {
    uuid::Builder::from_random_bytes(rng.random()).into_uuid().to_string()
}
