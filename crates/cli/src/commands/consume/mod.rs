use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context as _, Result};
use hopseal::jetstream::{Consumer, Decided, Until};
use hopseal_client::Client;
use hopseal_server::FolderSocket;

pub(crate) use self::in_server::ServerConsumer;
pub(crate) use self::options::{Broker, Consuming};
use super::reconcile::Deciding;
use super::reconcile::tally::{Place, Tally};
use crate::Exit;
use crate::api::Api;
use crate::context::{Context, IfMissing};
use crate::out::{self, Out, count};

mod in_server;
mod options;

/// How long other processes' commands get to finish at the end.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);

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
    let submitter = options::submitter(&broker)?;
    let mut settings = consuming.consumer();
    settings.explain = deciding.verbose;
    let consumer = Consumer::connect(&broker, settings).await?;
    let stop = super::serve::stop_signal()?;
    let api = context.writer_with(IfMissing::Create, config, None).await?;
    let socket = match &api {
        Api::Local { service, .. } => Some(FolderSocket::serve(service.clone()).await?),
        Api::Remote(_) => None,
    };

    let mut tally = Tally::new(out, vec![broker.stream.clone()], deciding.verbose).endless(!drain);
    tally.set_trust(&api, trust).await?;
    let mut printed = Ok(());
    let report = |decided: &[Decided]| {
        let mut settled = decided.iter().filter(|one| !one.is_deferred);
        let told =
            settled.try_for_each(|one| tally.receipt(Place { file: 0, line: one.sequence }, one.receipt.clone()));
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
    let until = if drain { Until::Drained } else { Until::Stopped };
    match &api {
        Api::Local { service, .. } => consumer.run(service.instance(), &submitter, until, stop, report).await?,
        Api::Remote(server) => {
            // Through the folder's socket the stream keeps its name in the log. A token has a name of its own.
            let beside =
                if context.server_url().is_none() { Client::for_folder(context.data(), &submitter)? } else { None };
            match consumer.run_on_server(beside.as_ref().unwrap_or(server), until, stop, report).await {
                // Its kind gives the exit code.
                Err(hopseal::jetstream::Error::Server(error)) => return Err(error.into()),
                outcome => outcome?,
            }
        }
    }
    printed?;

    let is_unread = tally.is_unread();
    let decided = tally.finish()?;
    let left = if drain { consumer.backlog().await? } else { 0 };
    if left > 0 {
        let left = count(left, "message is", "messages are");
        out::notice(format_args!(
            "{left} left with the broker: past today's quota, outside the prefix, or not yet decided"
        ));
    }
    if let Some(socket) = socket {
        socket.close(SHUTDOWN_TIMEOUT).await;
    }
    api.close().await?;
    Ok(match decided {
        Exit::Done if left > 0 => Exit::StillHeld,
        decided if drain => decided,
        _ if is_unread => Exit::Interrupted,
        _ => Exit::Done,
    })
}
