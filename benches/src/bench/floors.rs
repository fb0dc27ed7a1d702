//! What signature checks alone cost.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ed25519_dalek::{Signature, SigningKey, Verifier};
use hopseal::{Delivery, Trust};
use hopseal_benches::{secret, signed_bytes};
use hopseal_core::ForgeryRate;
use rayon::prelude::*;
use rustix::time::{ClockId, clock_gettime};

use crate::shapes::Shape;

/// As in the instance.
const BATCH: usize = 2048;
const BATCHES: usize = 8;

/// Only the checks are timed: one signature at a time with ed25519-dalek, on all cores, with the keys decompressed.
pub(crate) fn yardstick() -> Result<Vec<f64>> {
    let (mut keys, mut signed) = (HashMap::new(), Vec::new());
    for line in BufReader::new(File::open("hops.jsonl")?).lines() {
        let delivery: Delivery = line?.parse()?;
        let (hop, kid) = (delivery.hop(), delivery.hop().kid());
        let key =
            keys.entry(kid.clone()).or_insert_with(|| SigningKey::from_bytes(&secret(kid.as_str())).verifying_key());
        signed.push((*key, signed_bytes(hop), Signature::from_slice(hop.parts()[2])?));
    }
    let (started, cpu, count) = (Instant::now(), cpu_time()?, signed.len() as f64);
    signed.par_iter().try_for_each(|(key, message, signature)| key.verify(message, signature))?;
    Ok(vec![count / started.elapsed().as_secs_f64(), (cpu_time()? - cpu).as_secs_f64() * 1e6 / count])
}

/// Only the checks are timed: the first lines of a shape, in batches, as the instance checks them.
pub(crate) fn batches(shape: Shape) -> Result<f64> {
    let trust = Trust::from_json(&fs::read_to_string(shape.trust_file())?)?;
    let lines = BufReader::new(File::open(shape.file())?).lines().take(BATCH * BATCHES);
    let deliveries = lines.map(|line| Ok(line?.parse()?)).collect::<Result<Vec<Delivery>>>()?;
    let cpu = cpu_time()?;
    for batch in deliveries.chunks(BATCH) {
        let checked = trust.check_all(batch.iter().cloned(), ForgeryRate::default());
        ensure!(checked.iter().all(Result::is_ok), "a signature of {} doesn't hold", shape.file());
    }
    Ok((cpu_time()? - cpu).as_secs_f64() * 1e6 / deliveries.len() as f64)
}

fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}
