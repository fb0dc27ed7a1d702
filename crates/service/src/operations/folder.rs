//! Copying the data folder, and making another for the same database. Only the folder's owner may.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use hopseal_api::instance::{CopyFolder, Destination, EnrolFolder, FolderCopied};
use hopseal_api::{Done, Error, ErrorKind};
use hopseal_backends::{Backend, BackendChoice, DataFolder, FolderError};
use hopseal_engine::Instance;
use hopseal_net::with_causes;
use hopseal_store::LogId;

use super::{Call, Execute, blocking};

impl Execute for CopyFolder {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let choice = self.backend.as_deref().map(str::parse::<BackendChoice>).transpose().map_err(Error::invalid)?;
        // The name alone would mean the database in this process's environment, and not in the caller's.
        if choice == Some(Backend::Postgres.into()) {
            return Err(folder_error(FolderError::NoDatabaseUrl));
        }
        copy_folder(&*folder(&call)?, as_the_caller_sees_it(&self.destination)?, choice, |_, _| {}).await
    }
}

impl Execute for EnrolFolder {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let source = folder(&call)?;
        let path = as_the_caller_sees_it(&self.destination)?.to_owned();
        blocking(move || source.share_with(path, Instance::SECRET_PREFIX)).await?.map_err(folder_error)?;
        Ok(Done)
    }
}

/// Names a new or empty directory so that another process can tell whether it sees the same one.
pub fn destination(path: &Path) -> Result<Destination, Error> {
    let unusable = |cause| Error::invalid(format!("{} can't be used: {cause}", path.display()));
    let path = std::path::absolute(path).map_err(unusable)?;
    let nearest = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&path).metadata().map_err(unusable)?;
    Ok(Destination { ancestor: [nearest.dev(), nearest.ino()], path })
}

fn as_the_caller_sees_it(theirs: &Destination) -> Result<&Path, Error> {
    if destination(&theirs.path)? == *theirs {
        return Ok(&theirs.path);
    }
    Err(Error::conflict(format!(
        "the process that has the data folder open sees another place at {}, so nothing was written; name a directory \
         that both have mounted at the same path, or stop that process first",
        theirs.path.display()
    )))
}

/// Copies a folder to the backend `choice`, or else to a local one like the source, and checks the copy.
///
/// It needs no open instance, so it adds no record. `progress` is told how many records are done, and of how many.
pub async fn copy_folder(
    source: &DataFolder,
    destination: &Path,
    choice: Option<BackendChoice>,
    progress: impl Fn(u64, u64) + Send + Sync,
) -> Result<FolderCopied, Error> {
    let before = heads(source).await?;
    let is_shared = source.storage().store.is_shared();
    let choice = choice.unwrap_or_else(|| if is_shared { Backend::default() } else { source.backend() }.into());
    let backend = choice.backend().name().to_owned();
    source.copy_to(destination, choice, |done| progress(done.records, done.total)).await.map_err(folder_error)?;

    let path = destination.to_owned();
    let copy = blocking(move || DataFolder::open(path)).await?.map_err(folder_error)?;
    let copied = heads(&copy).await?;
    // A server may have written more between our look and the copy.
    let is_complete =
        |(log, head): (&LogId, &(u64, Vec<u8>))| copied.get(log).is_some_and(|own| own == head || own.0 > head.0);
    if !before.iter().all(is_complete) {
        let path = destination.display();
        let detail = format!("the copy in {path} doesn't have the source's checkpoints; delete it and copy again");
        return Err(Error::new(ErrorKind::Damaged, detail));
    }
    Ok(FolderCopied {
        from: source.path().display().to_string(),
        to: copy.path().display().to_string(),
        backend,
        logs: copied.len(),
        records: copied.values().map(|(records, _)| records).sum(),
    })
}

/// Each log's size and checkpoint.
async fn heads(folder: &DataFolder) -> Result<BTreeMap<LogId, (u64, Vec<u8>)>, Error> {
    let heads = folder.storage().store.logs().await.map_err(hopseal_engine::Error::from)?;
    Ok(heads.into_iter().map(|head| (head.log, (head.len, head.checkpoint))).collect())
}

fn folder(call: &Call) -> Result<Arc<DataFolder>, Error> {
    call.service.folder().ok_or_else(|| Error::conflict("this instance has no data folder"))
}

fn folder_error(error: FolderError) -> Error {
    match error {
        FolderError::Store(error) => hopseal_engine::Error::from(error).into(),
        other => Error::invalid(with_causes(&other)),
    }
}
