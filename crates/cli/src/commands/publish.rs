use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use hopseal::Delivery;
use hopseal::jetstream::{Publisher, Settings};
use hopseal_sidecar::{Outlet, Sending};
use serde_json::json;

use super::consume::Broker;
use super::reconcile::read::{self, Chunk};
use crate::context::Context;
use crate::out::{self, Out, count};
use crate::{Exit, files};

/// Publish deliveries to NATS JetStream, each on its branch's subject
#[derive(clap::Args)]
#[command(after_help = "\
It ends once the broker has stored them all. Exits 1 if a line was left out because it is no delivery.

Example:
  hopseal publish --nats nats://127.0.0.1:4222 deliveries.jsonl")]
#[command(mut_arg("nats", |nats| nats.required(true)))]
pub(crate) struct Arguments {
    /// Files with one delivery a line; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    broker: Broker,
}

pub(crate) async fn run(arguments: Arguments, _: &Context, out: &mut Out) -> Result<Exit> {
    let progress = out::progress("publishing", read::total_size(&arguments.files)?);
    let settings = arguments.broker.settings().context("give the broker's URL with --nats")?;
    let publisher = Publisher::new(&settings)?;
    publisher.connect().await?;

    let mut chunks = read::chunks(arguments.files.clone(), &progress);
    let mut published = 0;
    let mut left_out = 0;
    while let Some(chunk) = chunks.recv().await {
        let Chunk { file, numbers, lines } = chunk?;
        let name = files::name(&arguments.files[file]);
        let mut deliveries = Vec::new();
        for (number, line) in numbers.iter().zip(lines) {
            match line.parse() {
                Ok(delivery) => deliveries.push(delivery),
                Err(error) => {
                    progress.suspend(|| out::notice(format_args!("{name}:{number}: left out: {error}")));
                    left_out += 1;
                }
            }
        }
        let stopped = || format!("publishing stopped after {published} deliveries, and is safe to run again");
        publisher.publish_all(&deliveries).await.with_context(stopped)?;
        published += deliveries.len();
    }
    progress.finish_and_clear();
    let summary = format!("{} published, {left_out} left out", count(published, "delivery", "deliveries"));
    out.result(&json!({"published": published, "left_out": left_out, "stream": settings.stream}), summary)?;
    Ok(Exit::finding_if(left_out > 0))
}

#[derive(Debug)]
struct ToBroker {
    name: String,
    publisher: Publisher,
}

/// Has a sidecar publish its spool.
pub(super) fn outlet(broker: &Settings) -> Result<Arc<dyn Outlet>> {
    // The sidecar sends its whole spool again when this name changes, and another domain has another stream.
    let name = match &broker.domain {
        Some(domain) => format!("stream {} of domain {domain} at {}", broker.stream, broker.url),
        None => format!("stream {} at {}", broker.stream, broker.url),
    };
    Ok(Arc::new(ToBroker { name, publisher: Publisher::new(broker)? }))
}

impl Outlet for ToBroker {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn send<'a>(&'a self, hops: &'a [Delivery]) -> Sending<'a> {
        Box::pin(async move {
            self.publisher.connect().await?;
            Ok(self.publisher.publish_all(hops).await?)
        })
    }
}
