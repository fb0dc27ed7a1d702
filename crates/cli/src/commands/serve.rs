use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use hopseal::{Config, Instance};
use hopseal_server::{MemberClient, Server, Settings, Tls};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::context::{Context, Served};
use crate::out::{self, Out};
use crate::relay::Host;
use crate::{Exit, files};

/// Run the instance as an HTTP service
#[derive(clap::Args)]
#[command(after_help = "\
Options override the environment (such as HOPSEAL_SERVE_LIMITS__CONNECTIONS), which overrides the settings file.
The trust file and the certificate are read again when they change, and on SIGHUP. SIGTERM shuts down cleanly.
Other commands on the same data folder keep working: the server runs them.

Example:
  hopseal token create --role submit --tenant acme
  hopseal serve --trust trust.json --listen 127.0.0.1:7411")]
pub(crate) struct Arguments {
    /// The host and port; port 0 takes a free one [default: 127.0.0.1:7411]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// A settings file in TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Serve HTTPS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
    /// Allow an address beyond loopback without TLS, behind a proxy that ends it
    #[arg(long)]
    plaintext: bool,
    /// On PostgreSQL, the URL at which other servers reach this one [default, on loopback: where it listens]
    #[arg(long, value_name = "URL")]
    advertise: Option<String>,
    /// On PostgreSQL, write logs only in place of a server that has gone
    #[arg(long)]
    standby: bool,
    #[cfg(feature = "nats")]
    #[command(flatten)]
    consuming: super::consume::Consuming,
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    #[cfg(feature = "nats")]
    let consuming = arguments.consuming.clone();
    let settings = settings(arguments, context)?;
    raise_file_limit();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;

    let mut config = Config::default();
    config.observation_window = settings.window.unwrap_or(config.observation_window);
    config.quota = settings.quota.unwrap_or(config.quota);
    config.trust = settings.trust.as_deref().map(files::read_trust).transpose()?;
    config.lease = settings.cluster.lease.unwrap_or(config.lease);
    config.link = Some(Arc::new(MemberClient::new(settings.cluster.roots.as_deref())));
    let folder = Arc::new(context.create_folder(settings.data.as_deref().unwrap_or(context.data()))?);
    let instance = Instance::open(folder.storage(), config).await?;

    let patience = settings.limits.shutdown_timeout;
    let server = Server::bind(instance.clone(), settings).await?;
    let (reloader, tokens) = (server.reloader(), server.tokens());
    if tokens.list().is_empty() {
        out::notice("There is no token yet; `hopseal token create` makes one.");
    }
    let host = Host::bind(Served { instance: instance.clone(), tokens, folder })?;
    out.result(&json!({"url": server.url()}), format_args!("listening on {}", server.url()))?;
    out.flush()?;

    let (stop, mut stopping) = watch::channel(());
    let mut tasks = JoinSet::<Result<()>>::new();
    #[cfg(feature = "nats")]
    if let Some(consumer) = super::consume::ServerConsumer::new(&consuming, &server) {
        let instance = instance.clone();
        let stopping = stopping.clone();
        tasks.spawn(async move { consumer.run(&instance, stopping).await });
    }
    tasks.spawn(async move {
        server.run(async { _ = stopping.changed().await }).await;
        Ok(())
    });
    // Whichever ends first, the rest is shut down in good order.
    let mut outcome = Ok(());
    loop {
        tokio::select! {
            ended = tasks.join_next() => match ended {
                Some(ended) => outcome = outcome.and(ended?),
                None => break,
            },
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hang_up.recv() => {
                reloader.reload();
                continue;
            }
            never = host.run() => match never {},
        }
        stop.send_replace(());
    }
    host.close(patience).await;
    instance.close().await?;
    outcome.map(|()| Exit::Done)
}

/// Connections must not use up the descriptors that the store needs.
pub(super) fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

fn settings(arguments: Arguments, context: &Context) -> Result<Settings> {
    let mut settings = Settings::load(arguments.config.as_deref())?;
    let tls = arguments.tls_certificate.zip(arguments.tls_key).map(|(certificate, key)| Tls { certificate, key });
    settings.tls = tls.or(settings.tls);
    settings.listen = arguments.listen.unwrap_or(settings.listen);
    settings.plaintext |= arguments.plaintext;
    settings.cluster.advertise = arguments.advertise.or(settings.cluster.advertise);
    settings.cluster.standby |= arguments.standby;
    settings.window = context.window.map(Into::into).or(settings.window);
    settings.trust = context.trust.clone().or(settings.trust);
    settings.data = Some(context.data.clone().or(settings.data).unwrap_or_else(|| context.data().to_owned()));
    if let Some(trust) = &settings.trust {
        ensure!(
            files::size(trust)?.is_some(),
            "a server reads its trust file again and again, so it must be a plain file"
        );
    }
    Ok(settings)
}
