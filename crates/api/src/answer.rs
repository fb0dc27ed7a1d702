//! The shapes that answers have, beside a plain JSON value.

use std::io::Write;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;

/// One page of a listing. The listing goes on while `next` is set, even after an empty page.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    /// The items.
    pub items: Vec<T>,
    /// The `after` of the next page, unless this is the last.
    pub next: Option<String>,
}

/// The answer of an operation that has nothing to tell but that it is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Done;

/// An answer in plain text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Text(pub String);

/// An answer with any number of items, which come one by one. Over HTTP it is JSON Lines. It ends after an error.
pub struct Items<T>(BoxStream<'static, Result<T, Error>>);

/// An answer that is a file. Nothing is read or sent until it is [written](Download::write_to).
pub struct Download {
    media_type: String,
    write: WriteFile,
}

type WriteFile = Box<dyn FnOnce(Box<dyn Write + Send>) -> BoxFuture<'static, Result<(), Error>> + Send>;

impl<T> Page<T> {
    /// A listing that has only this page.
    pub fn whole(items: Vec<T>) -> Self {
        Self { items, next: None }
    }
}

impl<T> Items<T> {
    /// The items of a stream.
    pub fn new(items: impl Stream<Item = Result<T, Error>> + Send + 'static) -> Self {
        Self(items.boxed())
    }
}

impl<T> Stream for Items<T> {
    type Item = Result<T, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl Download {
    /// A file of this media type, which `write` writes and flushes.
    pub fn new<F>(media_type: &str, write: impl FnOnce(Box<dyn Write + Send>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        Self { media_type: media_type.to_owned(), write: Box::new(|out| Box::pin(write(out))) }
    }

    /// The file's media type.
    pub fn media_type(&self) -> &str {
        &self.media_type
    }

    /// Writes the file to `out`, and flushes. After an error, what was written is incomplete.
    pub async fn write_to(self, out: impl Write + Send + 'static) -> Result<(), Error> {
        (self.write)(Box::new(out)).await
    }
}
