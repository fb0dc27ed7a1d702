use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use hopseal::jetstream::{Consumer, Decided, Until};
use tokio::signal::unix::{SignalKind, signal};

pub(crate) use self::in_server::ServerConsumer;
pub(crate) use self::options::{Broker, Consuming};
use super::reconcile::Deciding;
use super::reconcile::tally::{Place, Tally};
use crate::Exit;
use crate::context::{Context, Served};
use crate::out::{self, Out, count};
use crate::relay::Host;

mod in_server;
mod options;

/// How long other processes' commands get to finish at the end.
const PATIENCE: Duration = Duration::from_secs(20);

/// Decide the deliveries in a NATS JetStream stream, and store each decision
#[derive(clap::Args)]
#[command(after_help = "\
A message's subject is its branch (hopseal.main.c for main/c), and its body is the hop. It is acknowledged once its
decision is on disk, and recorded as submitted by nats:STREAM. Other commands on the same data folder keep working.
It runs until SIGTERM, and exits 0. With --drain it exits 1 if a delivery was rejected or a branch forked, else 3 if
one is still held or left with the broker.

Example:
  hopseal consume --trust trust.json --nats nats://127.0.0.1:4222 --drain")]
#[command(mut_arg("nats", |nats| nats.required(true)))]
pub(crate) struct Arguments {
    /// End when the backlog is drained
    #[arg(long)]
    drain: bool,
    #[command(flatten)]
    deciding: Deciding,
    #[command(flatten)]
    consuming: Consuming,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let Arguments { drain, deciding, consuming } = arguments;
    let (config, trust) = deciding.prepare(context)?;
    let broker = consuming.broker.settings().context("give the broker's URL with --nats")?;
    let consumer = Consumer::connect(&broker, consuming.consumer()).await?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (instance, host) = if context.served.is_some() {
        (context.open_or_create(config).await?, None)
    } else {
        let folder = Arc::new(context.create_folder(context.data())?);
        let instance = context.open_in(&folder, config).await?;
        let served = Served { tokens: context.tokens(&instance).await?, instance: instance.clone(), folder };
        (instance, Some(Host::bind(served)?))
    };

    let mut tally = Tally::new(out, vec![broker.stream.clone()], deciding.verbose).endless(!drain);
    tally.set_trust(&instance, &context.submitter, trust).await?;
    let mut printed = Ok(());
    let report = |decided: &[Decided]| {
        let mut settled = decided.iter().filter(|one| !one.is_put_off);
        let told = settled.try_for_each(|one| tally.receipt(Place { file: 0, line: one.sequence }, &one.receipt));
        if let Err(error) = told.and_then(|()| tally.flush()) {
            printed = Err(error);
        }
        // A backlog is decided to its end even if nobody reads on.
        if printed.is_err() || (tally.is_unread() && !drain) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let (submitter, until) = (options::submitter(&broker)?, if drain { Until::Drained } else { Until::Stopped });
    tokio::select! {
        consumed = consumer.run(&instance, &submitter, until, stop, report) => consumed?,
        Some(never) = async { Some(host.as_ref()?.run().await) } => match never {},
    }
    printed?;

    let (is_unread, decided) = (tally.is_unread(), tally.finish()?);
    let left = if drain { consumer.backlog().await? } else { 0 };
    if left > 0 {
        let left = count(left, "message is", "messages are");
        out::notice(format_args!(
            "{left} left with the broker: past today's quota, outside the prefix, or not yet decided"
        ));
    }
    if let Some(host) = host {
        host.close(PATIENCE).await;
    }
    instance.close().await?;
    Ok(match decided {
        Exit::Done if left > 0 => Exit::StillHeld,
        decided if drain => decided,
        _ if is_unread => Exit::Interrupted,
        _ => Exit::Done,
    })
}
