//! Reading the user's files, and writing files that are whole or absent.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use hopseal::evidence::{BundleHeader, Checkpoint, VerifierKey};
use hopseal::{DataFolder, SigningKey, Trust};
use hopseal_api::Download;
use indicatif::ProgressBar;
use tempfile::NamedTempFile;

const BUFFER_BYTES: usize = 1 << 20;
/// Room for a trust file of several hundred thousand agents.
const MAX_TEXT_BYTES: u64 = 256 << 20;

pub(crate) type Reader = BufReader<Box<dyn Read + Send>>;

pub(crate) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// How a message names a file.
pub(crate) fn name(path: &Path) -> String {
    if is_stdin(path) { "stdin".to_owned() } else { path.display().to_string() }
}

/// The size of a file that can be read; `None` for a stream.
pub(crate) fn size(path: &Path) -> Result<Option<u64>> {
    if is_stdin(path) {
        return Ok(None);
    }
    let metadata = path.metadata().with_context(|| cannot_read(path))?;
    ensure!(!metadata.is_dir(), "{} is a folder; name the files in it", name(path));
    Ok(metadata.is_file().then_some(metadata.len()))
}

/// Opens a file, or `-` for standard input, as UTF-8: a byte order mark is honoured and dropped.
pub(crate) fn open(path: &Path, progress: &ProgressBar) -> Result<Reader> {
    let raw = open_raw(path)?;
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(progress.wrap_read(raw));
    Ok(BufReader::with_capacity(BUFFER_BYTES, Box::new(text)))
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    String::from_utf8(read_all(open(path, &ProgressBar::hidden())?, path)?).map_err(|error| {
        let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = before.split(|byte| *byte == b'\n').count();
        anyhow!("line {line} of {} isn't UTF-8; save the file as UTF-8", name(path))
    })
}

/// A file's very bytes, for what is signed or digested.
pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    read_all(open_raw(path)?, path)
}

fn read_all(reader: impl Read, path: &Path) -> Result<Vec<u8>> {
    let too_large = || format!("{} is over the limit of {} MiB", name(path), MAX_TEXT_BYTES >> 20);
    ensure!(size(path)? <= Some(MAX_TEXT_BYTES), too_large());
    let mut reader = reader.take(MAX_TEXT_BYTES);
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).with_context(|| cannot_read(path))?;
    ensure!(reader.into_inner().read(&mut [0]).with_context(|| cannot_read(path))? == 0, too_large());
    Ok(bytes)
}

pub(crate) fn open_raw(path: &Path) -> Result<Box<dyn Read + Send>> {
    Ok(if is_stdin(path) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).with_context(|| cannot_read(path))?)
    })
}

pub(crate) fn read_trust(path: &Path) -> Result<Trust> {
    Trust::from_json(&read_text(path)?).with_context(|| format!("the trust file {} can't be used", name(path)))
}

/// A key as it was typed, or from the file of that name.
pub(crate) fn verifier_key(text: &str) -> Result<VerifierKey> {
    let path = Path::new(text);
    match text.parse() {
        Err(_) if path.exists() => Ok(read_text(path)?.parse()?),
        Err(error) => bail!("there is no such file, and it is {error}"),
        Ok(key) => Ok(key),
    }
}

pub(crate) fn read_checkpoint(path: &Path) -> Result<String> {
    let note = read_text(path)?;
    Checkpoint::claimed_by(&note).with_context(|| format!("the checkpoint {} can't be used", name(path)))?;
    Ok(note)
}

pub(crate) fn cannot_read(path: &Path) -> String {
    format!("can't read {}", name(path))
}

/// A file that is private to its owner, and takes its name only once it is whole and on disk.
pub(crate) struct NewFile {
    path: PathBuf,
    draft: NamedTempFile,
}

impl NewFile {
    pub(crate) fn create(path: &Path) -> Result<(Self, BufWriter<File>)> {
        // Through a symbolic link, it is the target that the user means, which may be on another file system.
        let target = if path.is_symlink() { path.canonicalize().ok() } else { None };
        let path = target.as_deref().unwrap_or(path);
        let draft = NamedTempFile::with_prefix_in(".hopseal-unfinished-", folder_of(path))
            .with_context(|| cannot_write(path))?;
        let writer = BufWriter::with_capacity(BUFFER_BYTES, draft.as_file().try_clone()?);
        Ok((Self { path: path.to_owned(), draft }, writer))
    }

    /// As [`NewFile::create`], for a result that may replace an earlier one, but not evidence or a key unless forced.
    pub(crate) fn for_output(path: &Path, force: bool) -> Result<(Self, BufWriter<File>)> {
        if !force && let Some(what) = irreplaceable(path) {
            bail!("{} is {what}; give --out another name, or replace it with --force", name(path));
        }
        Self::create(path)
    }

    /// Writes a download to the draft.
    pub(crate) async fn fill(&self, download: Download) -> Result<()> {
        let writer = BufWriter::with_capacity(BUFFER_BYTES, self.draft.as_file().try_clone()?);
        download.write_to(writer).await.with_context(|| format!("{} wasn't written", self.path.display()))
    }

    /// Takes the place of any file of that name, with that file's owner and permissions.
    pub(crate) fn replace(self, writer: BufWriter<File>) -> Result<()> {
        if let Ok(old) = self.path.metadata() {
            ensure!(old.is_file(), "{} isn't a plain file, so it wasn't replaced", self.path.display());
            // Only root may give a file away, and then must, or the file's owner could no longer read it.
            let _ = fchown(self.draft.as_file(), Some(old.uid()), Some(old.gid()));
            self.draft.as_file().set_permissions(old.permissions())?;
        }
        self.finish(writer, |draft, path| draft.persist(path))
    }

    /// Fails if the name is taken.
    pub(crate) fn keep(self, writer: BufWriter<File>) -> Result<()> {
        self.finish(writer, |draft, path| draft.persist_noclobber(path))
    }

    fn finish(
        self,
        writer: BufWriter<File>,
        name: impl FnOnce(NamedTempFile, &Path) -> Result<File, tempfile::PersistError>,
    ) -> Result<()> {
        let finish = || -> io::Result<()> {
            writer.into_inner()?.sync_all()?;
            name(self.draft, &self.path)?;
            File::open(folder_of(&self.path))?.sync_all()
        };
        finish().with_context(|| cannot_write(&self.path))
    }
}

/// What an existing file is, if it is evidence or a key.
fn irreplaceable(path: &Path) -> Option<&'static str> {
    let path = path.canonicalize().ok().filter(|path| path.is_file())?;
    if path.ancestors().any(DataFolder::exists) {
        return Some("part of a data folder");
    }
    let Ok(file) = open(&path, &ProgressBar::hidden()) else { return Some("a file that can't be read") };
    let mut start = String::new();
    // Keys and checkpoints are short text, so a file that isn't is neither.
    let _ = file.take(BUFFER_BYTES as u64).read_to_string(&mut start);
    let is_pem_key = start.lines().any(|line| line.starts_with("-----BEGIN") && line.contains("PRIVATE KEY"));
    if BundleHeader::claimed_by(open(&path, &ProgressBar::hidden()).ok()?).is_ok_and(|header| header.is_some()) {
        Some("an evidence bundle")
    } else if Checkpoint::claimed_by(&start).is_ok() {
        Some("a checkpoint")
    } else if is_pem_key || SigningKey::from_jwk(&start).is_ok() {
        Some("a private key")
    } else if start.trim().parse::<VerifierKey>().is_ok() {
        Some("a verifier key")
    } else if start.starts_with(hopseal_service::Tokens::PREFIX) {
        Some("a token")
    } else if Trust::from_json(&start).is_ok() {
        Some("a trust file")
    } else {
        None
    }
}

/// Makes others who would edit this file wait until the result is dropped. An edit replaces the file, so it is the
/// folder that is locked.
pub(crate) fn lock_for_editing(path: &Path) -> Result<File> {
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = File::open(folder_of(&target)).with_context(|| cannot_write(path))?;
    // NFS locks only what is open for writing, which a folder can't be.
    let _ = folder.lock();
    Ok(folder)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn cannot_write(path: &Path) -> String {
    format!("can't write {}", path.display())
}
