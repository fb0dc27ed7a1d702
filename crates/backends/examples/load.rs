//! Measures a backend alone, with the shape of data that ingest gives it.
//!
//! ```text
//! load fill DIR BACKEND RECORDS LOGS [kill]    bulk commits; `kill` ends without closing
//! load single DIR BACKEND APPENDS              commits of one small block
//! load read DIR                                opens, and reads every block
//! load reclaim DIR                             shrinks every other block, and reclaims
//! load copy DIR BACKEND DESTINATION
//! ```

use std::time::Instant;

use anyhow::{Result, bail};
use hopseal_backends::DataFolder;
use hopseal_store::{Append, Block, Epoch, IndexWrite, LogId, NodeId, Storage};
use rand::rngs::SmallRng;
use rand::{Rng, RngExt, SeedableRng};

const COMMIT: u64 = 4096;
const INDEX_EVERY: u64 = 131_072;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let mut clock = Instant::now();
    let mut lap = |what| print!("{what} {:.1?}; ", std::mem::replace(&mut clock, Instant::now()).elapsed());
    let folder = match arguments[..] {
        ["fill" | "single", path, backend, ..] => DataFolder::open_or_create(path, Some(backend.parse()?))?,
        [_, path, ..] => DataFolder::open(path)?,
        _ => bail!("see the top of load.rs for usage"),
    };
    lap("open");
    match arguments[..] {
        ["fill", _, _, records, logs, ..] => Writer::new(&folder, logs.parse()?).await?.fill(records.parse()?).await?,
        ["single", _, _, appends] => Writer::new(&folder, 1).await?.singles(appends.parse()?).await?,
        ["read", _] => walk(&folder.storage(), false).await?,
        ["reclaim", _] => {
            walk(&folder.storage(), true).await?;
            lap("repack");
            folder.storage().repack.reclaim().await?;
        }
        ["copy", _, backend, destination] => folder.copy_to(destination, backend.parse()?, |_| ()).await?,
        _ => bail!("see the top of load.rs for usage"),
    }
    lap(arguments[0]);
    if arguments.last() == Some(&"kill") {
        std::mem::forget(folder);
    } else {
        drop(folder);
        lap("close");
    }
    println!();
    Ok(())
}

async fn walk(storage: &Storage, shrink: bool) -> Result<()> {
    for head in storage.store.logs().await? {
        let epoch = if shrink { storage.store.claim(std::slice::from_ref(&head.log)).await?.pop() } else { None };
        let mut at = 0;
        while at < head.len {
            let blocks = storage.store.read(&head.log, at..head.len, 4 << 20).await?;
            at = blocks.last().map_or(head.len, Block::end);
            if let Some(epoch) = epoch {
                let hashes = |block: Block| Block { bytes: vec![7; 32 * block.count as usize], ..block };
                storage.repack.repack(&head.log, epoch, blocks.into_iter().step_by(2).map(hashes).collect()).await?;
            }
        }
    }
    Ok(())
}

struct Writer {
    storage: Storage,
    logs: Vec<(LogId, Epoch, u64)>,
    rng: SmallRng,
}

impl Writer {
    async fn new(folder: &DataFolder, logs: usize) -> Result<Self> {
        let storage = folder.storage();
        let names: Vec<_> = (0..logs).map(|n| LogId::new(&format!("tenant-{n:04}"))).collect();
        let epochs = storage.store.claim(&names).await?;
        let heads = storage.store.logs().await?;
        let logs: Vec<_> = heads.into_iter().zip(epochs).map(|(head, epoch)| (head.log, epoch, head.len)).collect();
        Ok(Self { rng: SmallRng::seed_from_u64(logs[0].2), storage, logs })
    }

    fn bytes(&mut self, len: u64) -> Vec<u8> {
        let mut bytes = vec![0; len as usize];
        self.rng.fill_bytes(&mut bytes);
        bytes
    }

    fn append(&mut self, which: usize, records: u64, bytes_each: u64) -> Append {
        let (log, epoch, start) = self.logs[which].clone();
        let (end, mut first, mut blocks) = (start + records, start, Vec::new());
        while first < end {
            let count = (64 - first % 64).min(end - first);
            let len = count * bytes_each * self.rng.random_range(90..=110) / 100;
            blocks.push(Block { first, count: count as u32, bytes: self.bytes(len) });
            first += count;
        }
        self.logs[which].2 = end;
        let ids =
            (6..64).flat_map(|height| (start >> height..end >> height).map(move |index| NodeId { height, index }));
        let nodes = ids.map(|id| (id, self.rng.random())).collect();
        Append { log, epoch, expected_len: start, blocks, nodes, checkpoint: self.bytes(200) }
    }

    async fn fill(&mut self, records: u64) -> Result<()> {
        let (logs, mut done, mut indexed) = (self.logs.len(), 0, 0);
        while done < records {
            let mut shares = vec![0; logs];
            (0..COMMIT.min(records - done)).for_each(|_| shares[self.rng.random_range(0..logs)] += 1);
            done += shares.iter().sum::<u64>();
            for _ in 0..COMMIT / 2048 {
                let ranges =
                    (0..200).map(|_| self.bytes(33)).map(|key| key.clone()..[key, vec![255; 9]].concat()).collect();
                self.storage.store.index_scan(&self.logs[self.rng.random_range(0..logs)].0, ranges, 100).await?;
            }
            let appends = shares.iter().enumerate().map(|(which, share)| self.append(which, *share, 275)).collect();
            self.storage.store.append(appends).await?;
            if done - indexed >= INDEX_EVERY || done == records {
                let writes = (0..logs).map(|which| self.index(which, (done - indexed) / logs as u64)).collect();
                self.storage.store.index_write(writes).await?;
                indexed = done;
            }
        }
        Ok(())
    }

    fn index(&mut self, which: usize, records: u64) -> IndexWrite {
        let (log, epoch, upto) = self.logs[which].clone();
        let lens = [(17_000, 20), (4000, 300)].map(|(keys, len)| (0..keys * records / INDEX_EVERY).map(move |_| len));
        let mut changes: Vec<_> =
            lens.into_iter().flatten().map(|len| (self.bytes(41), Some(self.bytes(len)))).collect();
        changes.sort();
        IndexWrite { log, epoch, upto, changes }
    }

    async fn singles(&mut self, appends: usize) -> Result<()> {
        let mut times = Vec::new();
        for _ in 0..appends {
            let (append, start) = (self.append(0, 1, 570), Instant::now());
            self.storage.store.append(vec![append]).await?;
            times.push(start.elapsed());
        }
        times.sort();
        print!("median {:.1?}; p99 {:.1?}; ", times[appends / 2], times[appends * 99 / 100]);
        Ok(())
    }
}
