//! Measures `import` and look-ups: `cargo bench -p hopseal-cli --bench a2a -- --help`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use hopseal::a2a::har::Capture;
use hopseal::a2a::{MemoryKeys, Observer, Redactor, Search};
use hopseal::{Config, DataFolder, Instance, Timestamp};
use serde_json::Value;

/// As in the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../a2a/tests/data/traffic");
const SAMPLES: usize = 500;

#[derive(Parser)]
struct Arguments {
    /// The size of the capture, which is made of copies of the recordings with new ids and dates
    #[arg(long, default_value_t = 1000)]
    megabytes: u64,
    /// A folder of HAR files
    #[arg(long, default_value = RECORDINGS)]
    recordings: PathBuf,
    /// Leave out the requests for cards, which are recorded only once and so cost little
    #[arg(long)]
    no_cards: bool,
    /// Give every copy the same date, as if captures had been joined
    #[arg(long)]
    same_day: bool,
    /// Only time look-ups, in this data folder
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let folder = tempfile::tempdir()?;
    let data = arguments.data.clone().unwrap_or_else(|| folder.path().join("data"));
    if arguments.data.is_none() {
        let capture = folder.path().join("capture.har");
        write_capture(&arguments, &capture)?;
        observe(&capture)?;
        import(&capture, &data)?;
    }
    look_up(&Instance::open(DataFolder::open(&data)?, Config::default()).await?).await
}

fn write_capture(arguments: &Arguments, path: &Path) -> Result<()> {
    let mut entries = Vec::new();
    for file in arguments.recordings.read_dir()? {
        let path = file?.path();
        if path.extension().is_some_and(|extension| extension == "har") {
            let mut har: Value = serde_json::from_slice(&std::fs::read(path)?)?;
            entries.append(har["log"]["entries"].as_array_mut().context("a recording has no entries")?);
        }
    }
    entries.retain(|entry| !arguments.no_cards || !entry["request"]["url"].to_string().contains(".well-known"));
    let date = entries.first().and_then(|entry| entry["startedDateTime"].as_str()?.get(..10)).context("no entries")?;
    let mut template = entries.iter().map(Value::to_string).collect::<Vec<_>>().join(",\n").into_bytes();
    let is_hex = |bytes: &[u8]| bytes.iter().all(u8::is_ascii_hexdigit);
    let places = |len, is: &dyn Fn(&[u8]) -> bool| -> Vec<usize> {
        template.windows(len).enumerate().filter(|(_, window)| is(window)).map(|(at, _)| at).collect()
    };
    // The last 12 digits of a UUID or a trace id, and the date of a time.
    let uuids = places(18, &|text| text[0] == b'-' && text[5] == b'-' && is_hex(&text[1..5]) && is_hex(&text[6..]));
    let traces = places(18, &|text| text.starts_with(b"\"00-") && is_hex(&text[4..]));
    let dates = places(10, &|text| text == date.as_bytes());

    let mut file = BufWriter::new(File::create(path)?);
    for copy in 0..(arguments.megabytes * 1_000_000).div_ceil(template.len() as u64) {
        let (id, day) = (
            format!("{copy:06x}"),
            Timestamp::from_seconds(1_800_000_000 + u64::from(!arguments.same_day) * copy * 86_400).to_string(),
        );
        uuids.iter().chain(&traces).for_each(|at| template[at + 12..at + 18].copy_from_slice(id.as_bytes()));
        dates.iter().for_each(|at| template[*at..at + 10].copy_from_slice(&day.as_bytes()[..10]));
        file.write_all(if copy == 0 { br#"{"log": {"entries": ["# } else { b",\n" })?;
        file.write_all(&template)?;
    }
    file.write_all(b"]}}")?;
    Ok(file.into_inner()?.sync_all()?)
}

/// The share of `hopseal-a2a`: from the file to flat events, on one thread.
fn observe(capture: &Path) -> Result<()> {
    let (keys, started) = (MemoryKeys::default(), Instant::now());
    let redactor = Redactor::new(&keys, "bench");
    let mut playback = Capture::open(File::open(capture)?)?.play(Observer::default(), &redactor);
    while let Some(events) = playback.next_exchange()? {
        events.iter().for_each(|event| drop(std::hint::black_box(event.to_event())));
    }
    println!(
        "observer alone: {:.0} exchanges/s",
        playback.summary().exchanges as f64 / started.elapsed().as_secs_f64()
    );
    Ok(())
}

/// Reads the peak memory and the CPU time from Linux's `/proc`.
fn import(capture: &Path, data: &Path) -> Result<()> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hopseal"));
    command.args(["import", "--json", "--data"]).args([data, capture]).stdout(Stdio::piped());
    let (started, mut child) = (Instant::now(), command.spawn()?);
    let (mut peak_kib, mut cpu_ticks) = (0u64, 0u64);
    while child.try_wait()?.is_none() {
        let read = |name| std::fs::read_to_string(format!("/proc/{}/{name}", child.id())).unwrap_or_default();
        let peak = read("status").split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).map(str::parse);
        peak_kib = peak.and_then(Result::ok).unwrap_or(peak_kib);
        cpu_ticks = cpu_ticks.max(read("stat").split(' ').skip(13).take(2).flat_map(str::parse::<u64>).sum());
        std::thread::sleep(Duration::from_millis(20));
    }
    let seconds = started.elapsed().as_secs_f64();
    let imported: Value = serde_json::from_slice(&child.wait_with_output()?.stdout).context("the import failed")?;
    let count = |name: &str| imported[name].as_f64().unwrap_or_default();
    let (exchanges, megabytes) = (count("exchanges"), capture.metadata()?.len() / 1_000_000);
    println!("import: {megabytes} MB, {exchanges} exchanges, {} hops, {seconds:.1} s", count("recorded"));
    println!("  {:.0} exchanges/s", exchanges / seconds);
    println!("  {:.0} µs of CPU an exchange", cpu_ticks as f64 * 1e4 / exchanges);
    println!("  {} MiB at the peak", peak_kib >> 10);
    Ok(())
}

async fn look_up(instance: &Instance) -> Result<()> {
    let (mut sample, mut hops, mut stride) = (Vec::new(), 0, 1);
    let mut all = instance.find(Search::default());
    while let Some(records) = all.next().await? {
        for record in records {
            hops += 1;
            sample.extend((hops % stride == 0 && record.raw.kind() == "transition").then_some(record.event));
            if sample.len() == 4 * SAMPLES {
                (sample, stride) = (sample.into_iter().step_by(2).collect(), stride * 2);
            }
        }
    }
    println!("look-ups among {hops} hops");
    for by in ["find by task", "find by context", "find by trace id", "replay with links"] {
        let mut times = Vec::new();
        for event in &sample {
            let mut search = Search::default();
            let (field, value) = match by {
                "find by context" => (&mut search.context, event.context_id.as_deref()),
                "find by trace id" => (&mut search.trace, event.trace_id()),
                _ => (&mut search.task, event.task_id.as_deref()),
            };
            let Some(value) = value else { continue };
            *field = Some(value.to_owned());
            let started = Instant::now();
            if by == "replay with links" {
                instance.task(None, value).await?;
            } else {
                let mut found = instance.find(search);
                ensure!(found.next().await?.is_some(), "{by} missed an event");
                while found.next().await?.is_some() {}
            }
            times.push(started.elapsed());
        }
        times.sort_unstable();
        if let Some((median, slow)) = times.get(times.len() / 2).zip(times.get(times.len() * 99 / 100)) {
            println!("  {by}: median {median:.2?}, 99th percentile {slow:.2?}, of {}", times.len());
        }
    }
    Ok(())
}
