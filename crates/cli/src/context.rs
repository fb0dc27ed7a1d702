//! The options that every command takes, and the instance that they name.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hopseal::{BackendChoice, Config, DataFolder, Instance, Submitter, Trust};
use hopseal_server::{MemberClient, Tokens};

use crate::files;

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Context {
    /// The data folder, created on first write [default: ./hopseal-data]
    #[arg(long, global = true, value_name = "DIR")]
    pub(crate) data: Option<PathBuf>,
    /// The database of a new data folder: redb, rocksdb, sled, or postgres with its URL in HOPSEAL_DATABASE_URL
    #[arg(long, global = true)]
    pub(crate) backend: Option<BackendChoice>,
    /// The trust file, for a command that writes. It is recorded in the log, so later commands don't need it
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) trust: Option<PathBuf>,
    /// The name under which what you submit or change is recorded
    #[arg(long, global = true, value_name = "NAME", default_value = "local")]
    pub(crate) submitter: Submitter,
    /// How long a delivery stays on the quarantine list. A command that only reads records no expiry [default: 7days]
    #[arg(long, global = true, value_name = "DURATION")]
    pub(crate) window: Option<humantime::Duration>,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Under a server, whether the caller gave `--data`.
    #[arg(skip)]
    pub(crate) caller_named_data: bool,
    #[arg(skip)]
    pub(crate) served: Option<Served>,
}

/// What a server lends to the commands that it runs for other processes.
#[derive(Clone)]
pub(crate) struct Served {
    pub(crate) instance: Instance,
    pub(crate) tokens: Tokens,
    pub(crate) folder: Arc<DataFolder>,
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
        let mut config = self.served.as_ref().map_or_else(Config::default, |served| served.instance.config().clone());
        config.trust = None;
        config.link.get_or_insert_with(|| Arc::new(MemberClient::new(None)));
        config.observation_window = self.window.map_or(config.observation_window, Into::into);
        config
    }

    /// The instance of a data folder that exists, for a command that only reads. It adds no record.
    pub(crate) async fn read(&self) -> Result<Instance> {
        if let Some(path) = &self.trust {
            bail!(
                "this command only reads, and goes by the recorded trust; leave out --trust, or record the file first \
                 with `hopseal trust apply --trust {}`",
                files::name(path)
            );
        }
        self.read_in(&*self.folder()?).await
    }

    /// As [`Context::read`], where `--trust` means something else.
    pub(crate) async fn read_in(&self, folder: &DataFolder) -> Result<Instance> {
        if let Some(instance) = self.served_instance() {
            instance.refresh(None).await?;
            return Ok(instance);
        }
        let mut config = self.config();
        // With any shorter window, opening would record expiries.
        config.observation_window = Duration::MAX;
        Ok(Instance::open(folder.storage(), config).await?)
    }

    /// The instance of a data folder that exists, for a command that writes. Any trust file is recorded.
    pub(crate) async fn open(&self) -> Result<Instance> {
        let mut config = self.config();
        config.trust = self.trust_file()?;
        self.open_in(&*self.folder()?, config).await
    }

    /// For a command that writes. The caller records any trust file, and so learns what that releases.
    pub(crate) async fn open_or_create(&self, config: Config) -> Result<Instance> {
        match &self.served {
            Some(served) => self.open_in(&served.folder, config).await,
            None => self.open_in(&self.create_folder(self.data())?, config).await,
        }
    }

    /// The instance of the server that holds the folder, if one does.
    ///
    /// Nothing is read from the store first, so a revocation reaches the server even while its database is away.
    pub(crate) fn served_instance(&self) -> Option<Instance> {
        self.served.as_ref().map(|served| served.instance.clone())
    }

    pub(crate) fn names_data(&self) -> bool {
        if self.served.is_some() { self.caller_named_data } else { self.data.is_some() }
    }

    /// Opens the data folder at `path`, or makes it on the chosen backend.
    pub(crate) fn create_folder(&self, path: &Path) -> Result<DataFolder> {
        Ok(DataFolder::open_or_create_on(path, self.backend.clone().unwrap_or_default())?)
    }

    /// The data folder, which must exist.
    pub(crate) fn folder(&self) -> Result<Arc<DataFolder>> {
        Ok(match &self.served {
            Some(served) => served.folder.clone(),
            None => DataFolder::open(self.data())?.into(),
        })
    }

    /// The instance of [`Context::folder`].
    pub(crate) async fn open_in(&self, folder: &DataFolder, config: Config) -> Result<Instance> {
        let Some(Served { instance, .. }) = &self.served else {
            return Ok(Instance::open(folder.storage(), config).await?);
        };
        let Config { observation_window, quota, .. } = instance.config();
        ensure!(
            config.quota == *quota && self.window.is_none_or(|window| *window == *observation_window),
            "a server holds this data folder, so its own window and quota apply; leave out --window and --quota"
        );
        if let Some(trust) = config.trust {
            instance.load_trust(&self.submitter, trust, None).await?;
        }
        instance.refresh(None).await?;
        Ok(instance.clone())
    }

    /// The service's tokens. If a server runs, they are its own, so that a change holds at once.
    pub(crate) async fn tokens(&self, instance: &Instance) -> Result<Tokens> {
        let tokens = match &self.served {
            Some(served) => served.tokens.clone(),
            None => Tokens::load(instance).await?,
        };
        Ok(tokens.acting_as(&self.submitter))
    }
}
