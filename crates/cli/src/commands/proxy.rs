use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context as _, Result};
use hopseal::{AgentId, Hash, Instance, Signer, SigningKey, Storage, Tenant, Tenants, Trust};
use hopseal_server::Tokens;
use hopseal_sidecar::{Outcome, Proxy, Route, Server, Settings, Sidecar};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::context::{Context, Served};
use crate::out::Out;
use crate::relay::Host;
use crate::{Exit, files};

const KEY_NAME: &str = "sidecar/key";
const AGENT_NAME: &[u8] = b"sidecar/agent";
/// A sidecar's trails are short and soon over.
const CACHE_BYTES: usize = 32 << 20;

/// Record an agent's A2A traffic, as a reverse proxy before it
#[derive(clap::Args)]
#[command(after_help = "\
Options override the environment (such as HOPSEAL_PROXY_TENANT), which overrides the settings file.
Other commands on the same data folder keep working: the proxy runs them.

Example:
  hopseal proxy --listen 127.0.0.1:8000 --upstream http://127.0.0.1:9000
  hopseal proxy --config sidecar.toml --trust trust.json --check")]
pub(crate) struct Arguments {
    /// Where the agent's clients connect; port 0 takes a free one
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The agent's own address
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// A loopback address for the agent's own calls and reports
    #[arg(long, value_name = "ADDR")]
    local: Option<String>,
    /// Let the agent call every URL under a prefix, where that agent answers; may be repeated
    #[arg(long, value_name = "URL[=ID]", value_parser = route)]
    route: Vec<Route>,
    /// The agent's id [default: as last time, or else the upstream URL]
    #[arg(long, value_name = "ID")]
    agent: Option<AgentId>,
    /// The agent's private key, from `hopseal keygen` [default: one that is made and kept in the data folder]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// The tenant of trails that start here [default: default]
    #[arg(long)]
    tenant: Option<Tenant>,
    /// Send every hop on to this `hopseal serve`; the data folder is the spool
    #[arg(long, value_name = "URL", requires = "token_file")]
    server: Option<String>,
    /// Holds the server's token
    #[arg(long, value_name = "FILE", requires = "server")]
    token_file: Option<PathBuf>,
    /// Pass traffic on even when it can't be recorded
    #[arg(long)]
    allow_unrecorded: bool,
    /// A settings file in TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Only check the set-up, and exit 1 if something is miswired
    #[arg(long)]
    pub(crate) check: bool,
    #[cfg(feature = "nats")]
    #[command(flatten)]
    broker: super::consume::Broker,
}

fn route(text: &str) -> Result<Route> {
    let (url, agent) = text.split_once('=').map_or((text, None), |(url, agent)| (url, Some(agent)));
    Ok(Route::new(url, agent.map(str::parse).transpose()?))
}

pub(crate) async fn run(arguments: Arguments, context: &Context, out: &mut Out) -> Result<Exit> {
    let only_checks = arguments.check;
    let mut settings = settings(arguments)?;
    if only_checks {
        return check(&settings, context, out).await;
    }
    super::serve::raise_file_limit();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut config = context.config();
    (config.trust, config.cache_bytes) = (context.trust_file()?, CACHE_BYTES);
    let folder = Arc::new(context.create_folder(context.data())?);
    let signer = identity(&settings, &folder.storage()).await?;
    let instance = Instance::open(folder.storage(), config).await?;

    settings.scratch.get_or_insert_with(|| folder.path().to_owned());
    let patience = settings.shutdown_timeout;
    let proxy = Proxy::bind(Sidecar::start(instance.clone(), signer.clone(), settings).await?).await?;
    remember(signer.id(), &folder.storage()).await?;
    let host = Host::bind(Served { tokens: Tokens::load(&instance).await?, instance: instance.clone(), folder })?;
    let member: serde_json::Value = serde_json::from_str(&signer.member(Tenants::All)?.to_json())?;
    let started = json!({"url": proxy.url(), "local": proxy.local_url(), "metrics": proxy.metrics_url(), "agent": signer.id(), "keys": member["keys"]});
    out.result(&started, format_args!("listening on {}", proxy.url()))?;
    if let Some(url) = proxy.local_url().filter(|_| !out.json) {
        out.line(format_args!("the agent calls and reports through {url}"))?;
    }
    out.flush()?;

    let serving = tokio::spawn(proxy.run(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }));
    tokio::select! {
        served = serving => served?,
        never = host.run() => match never {},
    }
    host.close(patience).await;
    instance.close().await?;
    Ok(Exit::Done)
}

fn settings(arguments: Arguments) -> Result<Settings> {
    let mut settings = Settings::load(arguments.config.as_deref())?;
    let server = arguments.server.zip(arguments.token_file).map(|(url, token_file)| Server { url, token_file });
    settings.listen = arguments.listen.or(settings.listen);
    settings.upstream = arguments.upstream.or(settings.upstream);
    settings.local = arguments.local.or(settings.local);
    settings.agent = arguments.agent.or(settings.agent);
    settings.key = arguments.key.or(settings.key);
    settings.tenant = arguments.tenant.or(settings.tenant);
    if server.is_some() {
        (settings.server, settings.nats) = (server.clone(), None);
    }
    #[cfg(feature = "nats")]
    {
        if let Some(broker) = arguments.broker.settings() {
            (settings.server, settings.nats) = (server, Some(broker));
        }
        settings.outlet = settings.nats.as_ref().map(super::publish::outlet).transpose()?;
    }
    settings.allow_unrecorded |= arguments.allow_unrecorded;
    settings.routes.extend(arguments.route);
    settings.check_for_proxy()?;
    Ok(settings)
}

/// The signer, with a key that is made now if none is given or kept.
async fn identity(settings: &Settings, storage: &Storage) -> Result<Signer> {
    if settings.key.is_none() {
        storage.keyring.insert(&[(KEY_NAME.to_owned(), rand::random::<[u8; 32]>().into())])?;
    }
    signer(settings, Some(storage)).await?.context("the key that was just made can't be read")
}

async fn signer(settings: &Settings, storage: Option<&Storage>) -> Result<Option<Signer>> {
    let key = match (&settings.key, storage.and_then(|storage| storage.keyring.get(KEY_NAME))) {
        (Some(path), _) => SigningKey::from_jwk(&files::read_text(path)?)
            .with_context(|| format!("the key {} can't be used", files::name(path)))?,
        (None, Some(seed)) => {
            // Replicas that each make a key need ids that differ.
            let kid = format!("sidecar-{}", Hash::of(&[b"key id", &seed[..]]).short());
            SigningKey::from_seed(&seed, kid.parse()?)
        }
        (None, None) => return Ok(None),
    };
    let remembered = match storage {
        Some(storage) => storage.state.get(AGENT_NAME).await?.map(String::from_utf8).transpose()?,
        None => None,
    };
    let unnamed = || remembered.or(settings.upstream.clone()).unwrap_or_default().trim_end_matches('/').parse();
    Ok(Some(Signer::new(settings.agent.clone().map_or_else(unnamed, Ok)?, key)))
}

/// An agent that moves to another port keeps its id, and so its tasks.
async fn remember(agent: &AgentId, storage: &Storage) -> Result<()> {
    let old = storage.state.get(AGENT_NAME).await?;
    storage.state.compare_and_swap(AGENT_NAME, old.as_deref(), Some(agent.as_str().as_bytes())).await?;
    Ok(())
}

async fn check(settings: &Settings, context: &Context, out: &mut Out) -> Result<Exit> {
    let is_made = context.data().read_dir().is_ok_and(|mut entries| entries.next().is_some());
    let folder = is_made.then(|| context.folder()).transpose()?;
    let signer = signer(settings, folder.as_ref().map(|folder| folder.storage()).as_ref()).await?;
    let trust = match (context.trust_file()?, &folder) {
        (Some(trust), _) => trust,
        (None, Some(folder)) => Trust::clone(&context.read_in(folder).await?.trust()),
        (None, None) => Trust::default(),
    };
    let checks = hopseal_sidecar::check(settings, &trust, signer.as_ref(), SystemTime::now().into()).await?;
    for check in &checks {
        let outcome = match check.outcome {
            Outcome::Ok => "ok",
            Outcome::Warning => "warning",
            Outcome::Fault => "FAULT",
        };
        out.result(check, format_args!("{outcome:8} {}: {}", check.subject, check.detail))?;
    }
    Ok(Exit::finding_if(checks.iter().any(|check| check.outcome == Outcome::Fault)))
}
