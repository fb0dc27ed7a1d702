//! Reading settings files.

use std::path::{Path, PathBuf};

use config::{Environment, File, FileFormat};
use serde::de::DeserializeOwned;

/// A setting, or a file that one names, that can't be used.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// A setting is wrong.
    #[error("the settings can't be used: {0}")]
    Settings(String),
    /// A file is missing or wrong.
    #[error("{path} can't be used: {cause}")]
    File {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: String,
    },
    /// An address can't be listened on.
    #[error("can't listen on {address}: {cause}; give another address and port, such as 127.0.0.1:0")]
    Listen {
        /// The address, as the settings give it.
        address: String,
        /// What went wrong.
        cause: std::io::Error,
    },
}

impl SetupError {
    /// An error about the file at `path`.
    pub fn file(path: &Path, cause: impl ToString) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// Reads a TOML file, if one is given, and then overrides from variables such as `<prefix>_LIMITS__CONNECTIONS`.
pub fn load_settings<T: DeserializeOwned>(file: Option<&Path>, prefix: &str) -> Result<T, SetupError> {
    let text = file.map(read_text).transpose()?.unwrap_or_default();
    let environment = Environment::with_prefix(prefix).prefix_separator("_").separator("__");
    let sources = config::Config::builder().add_source(File::from_str(&text, FileFormat::Toml));
    let settings = sources.add_source(environment).build().and_then(config::Config::try_deserialize);
    // A TOML syntax error quotes the file over several lines. Leave those out, and keep the message on one line.
    let on_one_line = |text: String| Vec::from_iter(text.lines().filter(|line| !line.contains(" |"))).join(": ");
    settings.map_err(|error| SetupError::Settings(on_one_line(error.to_string())))
}

/// Reads a text file. It is UTF-8, unless a byte order mark says otherwise; the mark is dropped.
pub fn read_text(path: &Path) -> Result<String, SetupError> {
    let decode = |file| encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    std::fs::File::open(path)
        .map(decode)
        .and_then(std::io::read_to_string)
        .map_err(|error| SetupError::file(path, error))
}
