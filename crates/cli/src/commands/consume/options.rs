//! The options that name a broker, for each command that can use one.

use std::path::PathBuf;

use hopseal::jetstream::{ConsumerSettings, Settings, Tls};
use hopseal::{Submitter, Tenant, Tenants};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Broker options")]
pub(crate) struct Broker {
    /// The NATS server, or several of one cluster with commas between. Beyond loopback, TLS is required
    #[arg(long, value_name = "URL")]
    nats: Option<String>,
    /// JetStream's domain, for a stream on the other side of a leaf node [default: the server's own]
    #[arg(long, value_name = "NAME", requires = "nats")]
    nats_domain: Option<String>,
    /// The stream, made on first use [default: HOPSEAL]
    #[arg(long, value_name = "NAME", requires = "nats")]
    nats_stream: Option<String>,
    /// What each subject starts with [default: hopseal]
    #[arg(long, value_name = "PREFIX", requires = "nats")]
    nats_prefix: Option<String>,
    /// How many copies a new stream has [default: 3 in a cluster, else 1]
    #[arg(long, value_name = "COUNT", requires = "nats", value_parser = clap::value_parser!(u8).range(1..=5))]
    nats_replicas: Option<u8>,
    /// Log in with this .creds file
    #[arg(long, value_name = "FILE", requires = "nats", group = "nats_login")]
    nats_creds: Option<PathBuf>,
    /// Log in with the token in this file
    #[arg(long, value_name = "FILE", requires = "nats", group = "nats_login")]
    nats_token_file: Option<PathBuf>,
    /// Log in as this user
    #[arg(long, value_name = "NAME", requires_all = ["nats", "nats_password_file"], group = "nats_login")]
    nats_user: Option<String>,
    /// Holds the user's password
    #[arg(long, value_name = "FILE", requires = "nats_user")]
    nats_password_file: Option<PathBuf>,
    /// The authorities for the broker's certificate, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", requires = "nats")]
    nats_roots: Option<PathBuf>,
    /// Present this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["nats", "nats_key"])]
    nats_certificate: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "nats_certificate")]
    nats_key: Option<PathBuf>,
    /// Allow a broker beyond loopback without TLS
    #[arg(long, requires = "nats")]
    nats_plaintext: bool,
}

/// A broker to consume from. Every option may be left out.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Broker options")]
pub(crate) struct Consuming {
    #[command(flatten)]
    pub(super) broker: Broker,
    /// The durable consumer, made on first use; servers on one database share it [default: hopseal]
    #[arg(long, value_name = "NAME", requires = "nats")]
    nats_consumer: Option<String>,
    /// For a new consumer, how long the broker waits before it delivers a message again [default: 10s]
    #[arg(long, value_name = "DURATION", requires = "nats")]
    nats_ack_wait: Option<humantime::Duration>,
    /// Refuse the hops of every other tenant; may be repeated
    #[arg(long, value_name = "TENANT", requires = "nats")]
    nats_tenant: Vec<Tenant>,
}

impl Broker {
    /// `None` without `--nats`.
    pub(crate) fn settings(&self) -> Option<Settings> {
        let given = self.clone();
        let mut settings = Settings::new(&given.nats?);
        settings.domain = given.nats_domain;
        settings.stream = given.nats_stream.unwrap_or(settings.stream);
        settings.prefix = given.nats_prefix.unwrap_or(settings.prefix);
        settings.replicas = given.nats_replicas;
        settings.creds = given.nats_creds;
        settings.token_file = given.nats_token_file;
        settings.user = given.nats_user;
        settings.password_file = given.nats_password_file;
        settings.roots = given.nats_roots;
        settings.identity =
            given.nats_certificate.zip(given.nats_key).map(|(certificate, key)| Tls { certificate, key });
        settings.plaintext = given.nats_plaintext;
        Some(settings)
    }
}

impl Consuming {
    pub(super) fn consumer(&self) -> ConsumerSettings {
        let mut settings = ConsumerSettings::default();
        settings.name = self.nats_consumer.clone().unwrap_or(settings.name);
        settings.ack_wait = self.nats_ack_wait.map_or(settings.ack_wait, Into::into);
        if !self.nats_tenant.is_empty() {
            settings.tenants = Tenants::Only(self.nats_tenant.iter().cloned().collect());
        }
        settings
    }
}

/// Each stream has a name in the log, and so a quota, of its own.
pub(super) fn submitter(broker: &Settings) -> anyhow::Result<Submitter> {
    Ok(format!("nats:{}", broker.stream).parse()?)
}
