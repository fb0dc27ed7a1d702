//! The options that every command takes, and the instance or the server that they name.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use hopseal::{BackendChoice, Config, DataFolder, Instance, Submitter, Tenant, Trust};
use hopseal_api::instance::{GetInstance, ListTenants};
use hopseal_api::trust::SetTrust;
use hopseal_client::Client;
use hopseal_service::{Caller, MemberClient, Options, Service};

use crate::api::Api;
use crate::{files, out};

const DEFAULT_SUBMITTER: &str = "local";

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Context {
    /// The data folder, created on first write [default: ./hopseal-data]
    #[arg(long, global = true, value_name = "DIR")]
    pub(crate) data: Option<PathBuf>,
    /// The database of a new data folder: redb, rocksdb, sled, or postgres with its URL in HOPSEAL_DATABASE_URL
    #[arg(long, global = true)]
    pub(crate) backend: Option<BackendChoice>,
    /// Work on this `hopseal serve`, in place of a data folder. `proxy` sends its hops there [env: HOPSEAL_SERVER]
    #[arg(long, global = true, value_name = "URL")]
    pub(crate) server: Option<String>,
    /// Holds the server's token [env: HOPSEAL_TOKEN_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) token_file: Option<PathBuf>,
    /// The trust file, for a command that writes. It is recorded in the log, so later commands don't need it
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) trust: Option<PathBuf>,
    /// The name under which what you submit or change is recorded
    #[arg(long, global = true, value_name = "NAME", default_value = DEFAULT_SUBMITTER)]
    pub(crate) submitter: Submitter,
    /// How long a delivery stays on the quarantine list. A command that only reads records no expiry [default: 7days]
    #[arg(long, global = true, value_name = "DURATION")]
    pub(crate) window: Option<humantime::Duration>,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

/// What a command that writes does if there is no data folder yet.
#[derive(Clone, Copy)]
pub(crate) enum IfMissing {
    Fail,
    Create,
}

impl Context {
    pub(crate) fn data(&self) -> &Path {
        self.data.as_deref().unwrap_or(Path::new("hopseal-data"))
    }

    pub(crate) fn trust_file(&self) -> Result<Option<Trust>> {
        self.trust.as_deref().map(files::read_trust).transpose()
    }

    /// The settings, without the trust file.
    pub(crate) fn config(&self) -> Config {
        let mut config = Config::default();
        config.link = Some(Arc::new(MemberClient::new(None)));
        config.observation_window = self.window.map_or(config.observation_window, Into::into);
        config
    }

    /// For a command that only reads. It adds no record.
    pub(crate) async fn reader(&self) -> Result<Api> {
        if let Some(path) = &self.trust {
            bail!(
                "this command only reads, and goes by the recorded trust; leave out --trust, or record the file first \
                 with `hopseal trust apply --trust {}`",
                files::name(path)
            );
        }
        match self.other_process()? {
            Some(client) => Ok(Api::Remote(client)),
            None => self.read_folder(self.folder()?, Options::default()).await,
        }
    }

    /// As [`Context::reader`]. Says so if `tenant` has no log, since an empty answer would then mislead.
    pub(crate) async fn reader_of(&self, tenant: Option<&Tenant>) -> Result<Api> {
        let api = self.reader().await?;
        if let Some(tenant) = tenant
            && !api.call(ListTenants {}).await?.items.contains(tenant)
        {
            out::notice(format_args!("No log of tenant {tenant} was found; check its spelling."));
        }
        Ok(api)
    }

    /// Opens a folder in this process, so that no record is added.
    pub(crate) async fn read_folder(&self, folder: DataFolder, mut options: Options) -> Result<Api> {
        let mut config = self.config();
        // With any shorter window, opening would record expiries.
        options.window = Some(std::mem::replace(&mut config.observation_window, Duration::MAX));
        self.open(folder, config, options).await
    }

    /// For a command that writes. Any trust file is recorded first.
    pub(crate) async fn writer(&self, if_missing: IfMissing) -> Result<Api> {
        self.writer_with(if_missing, self.config(), self.trust_file()?).await
    }

    /// As [`Context::writer`], with these settings and this trust file.
    ///
    /// Another process is asked nothing unless it must be, so a revocation reaches it even while its database is down.
    pub(crate) async fn writer_with(
        &self,
        if_missing: IfMissing,
        mut config: Config,
        trust: Option<Trust>,
    ) -> Result<Api> {
        let Some(client) = self.other_process()? else {
            let folder = match if_missing {
                IfMissing::Fail => self.folder()?,
                IfMissing::Create => self.create_folder(self.data())?,
            };
            config.trust = trust;
            return self.open(folder, config, Options::default()).await;
        };
        let api = Api::Remote(client);
        let has_quota = config.quota != Config::default().quota;
        if self.window.is_some() || has_quota {
            let theirs = api.call(GetInstance {}).await?;
            ensure!(
                self.window.is_none_or(|window| *window == Duration::from_millis(theirs.window_millis))
                    && (!has_quota || config.quota == theirs.quota),
                "a server holds this data folder, so its own window and quota apply; leave out --window and --quota"
            );
        }
        if let Some(trust) = trust {
            api.call(SetTrust { trust, may_be_old: true, decisions: false }).await?;
        }
        Ok(api)
    }

    /// Opens a folder in this process.
    pub(crate) async fn open(&self, folder: DataFolder, config: Config, options: Options) -> Result<Api> {
        let service = Service::new(Instance::open(folder.storage(), config).await?, options);
        service.set_folder(folder.into());
        Ok(Api::Local { service, owner: Caller::owner(self.submitter.clone()) })
    }

    /// A client of the server that is named, or else of the process that has the data folder open, if one has.
    pub(crate) fn other_process(&self) -> Result<Option<Client>> {
        let Some(url) = self.server_url() else {
            ensure!(self.token_file.is_none(), "--token-file is for a server; name one with --server");
            return Ok(Client::for_folder(self.data(), &self.submitter)?);
        };
        ensure!(self.data.is_none(), "--server and --data name two instances; choose one");
        ensure!(
            self.submitter.as_str() == DEFAULT_SUBMITTER,
            "a server records what you do under your token's name; leave out --submitter"
        );
        hopseal_net::protected_url("the server's address", &url)?;
        let token_file = self.token_file.clone().or_else(|| variable("HOPSEAL_TOKEN_FILE").map(PathBuf::from));
        let token_file =
            token_file.context("a server needs a token; name its file with --token-file or HOPSEAL_TOKEN_FILE")?;
        Ok(Some(Client::builder(&url, &files::read_text(&token_file)?).wait_for_answers().build()?))
    }

    /// The server that is named. `--data` overrides the variable.
    pub(crate) fn server_url(&self) -> Option<String> {
        self.server.clone().or_else(|| variable("HOPSEAL_SERVER").filter(|_| self.data.is_none()))
    }

    /// Fails if a server is named, for a command that copies the store or handles the instance's private key.
    pub(crate) fn require_folder(&self) -> Result<()> {
        ensure!(
            self.server_url().is_none(),
            "this command needs the data folder itself, so no token will do; run it on the folder's machine, with --data \
             and without --server"
        );
        Ok(())
    }

    /// Whether there is an instance to work on already.
    pub(crate) fn has_instance(&self) -> bool {
        self.server_url().is_some() || self.data().exists()
    }

    /// Opens the data folder at `path`, or makes it on the chosen backend.
    pub(crate) fn create_folder(&self, path: &Path) -> Result<DataFolder> {
        Ok(DataFolder::open_or_create_on(path, self.backend.clone().unwrap_or_default())?)
    }

    /// The data folder, which must exist.
    pub(crate) fn folder(&self) -> Result<DataFolder> {
        Ok(DataFolder::open(self.data())?)
    }
}

/// An environment variable, unless it is blank.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
