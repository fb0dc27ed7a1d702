//! An answer as the body of an HTTP response, and back.

use std::io::{self, Write};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{AsyncBufReadExt, TryStreamExt};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{JSON_LINES, Problem};
use crate::{Done, Download, Error, ErrorKind, Items, Text};

/// How a line that reports a failure starts. No item does.
const PROBLEM_START: &str = r#"{"type":"about:blank","#;

/// What an operation can be answered with.
pub trait Answer: Sized + Send + 'static {
    /// Whether it is a file, of which a server writes only a few at a time.
    const IS_FILE: bool = false;

    /// What its body looks like.
    fn shape(generator: &mut SchemaGenerator) -> Shape;

    /// Writes it as a body.
    fn encode(self) -> Result<Encoded, Error>;

    /// Reads it from a body.
    fn decode(body: Body) -> impl Future<Output = Result<Self, Error>> + Send;
}

/// What a body looks like, for the OpenAPI document.
pub enum Shape {
    /// There is none.
    Empty,
    /// One JSON value.
    Json(Schema),
    /// One JSON value a line.
    JsonLines(Schema),
    /// Plain text.
    Text,
    /// A file.
    File,
}

/// A body to be sent.
pub enum Encoded {
    /// There is none.
    Empty,
    /// A media type, and all of the body.
    Whole(&'static str, Vec<u8>),
    /// JSON Lines. If writing them fails midway, a [`Problem`] should follow as the last line.
    Lines(Download),
    /// A file.
    File(Download),
}

/// A body that is being received.
pub struct Body {
    /// Its media type.
    pub media_type: String,
    /// Its bytes, piece by piece.
    pub pieces: BoxStream<'static, Result<Bytes, Error>>,
}

impl Body {
    async fn into_bytes(mut self) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        while let Some(piece) = self.pieces.try_next().await? {
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    }
}

impl<T: Serialize + DeserializeOwned + JsonSchema + Send + 'static> Answer for T {
    fn shape(generator: &mut SchemaGenerator) -> Shape {
        Shape::Json(generator.subschema_for::<T>())
    }

    fn encode(self) -> Result<Encoded, Error> {
        Ok(Encoded::Whole("application/json", serde_json::to_vec(&self).map_err(Error::internal)?))
    }

    async fn decode(body: Body) -> Result<Self, Error> {
        serde_json::from_slice(&body.into_bytes().await?).map_err(unreadable)
    }
}

impl Answer for Done {
    fn shape(_: &mut SchemaGenerator) -> Shape {
        Shape::Empty
    }

    fn encode(self) -> Result<Encoded, Error> {
        Ok(Encoded::Empty)
    }

    async fn decode(body: Body) -> Result<Self, Error> {
        if body.into_bytes().await?.is_empty() { Ok(Self) } else { Err(unreadable("it should be empty")) }
    }
}

impl Answer for Text {
    fn shape(_: &mut SchemaGenerator) -> Shape {
        Shape::Text
    }

    fn encode(self) -> Result<Encoded, Error> {
        Ok(Encoded::Whole("text/plain; charset=utf-8", self.0.into()))
    }

    async fn decode(body: Body) -> Result<Self, Error> {
        String::from_utf8(body.into_bytes().await?).map(Self).map_err(unreadable)
    }
}

impl<T: Serialize + DeserializeOwned + JsonSchema + Send + 'static> Answer for Items<T> {
    fn shape(generator: &mut SchemaGenerator) -> Shape {
        Shape::JsonLines(generator.subschema_for::<T>())
    }

    fn encode(mut self) -> Result<Encoded, Error> {
        Ok(Encoded::Lines(Download::new(JSON_LINES, async move |mut out| {
            while let Some(item) = self.try_next().await? {
                serde_json::to_writer(&mut out, &item).map_err(|error| unwritable(error.into()))?;
                out.write_all(b"\n").map_err(unwritable)?;
            }
            out.flush().map_err(unwritable)
        })))
    }

    async fn decode(body: Body) -> Result<Self, Error> {
        // Otherwise any empty page would read as "nothing found".
        if !body.media_type.starts_with(JSON_LINES) {
            return Err(unreadable("it isn't JSON Lines"));
        }
        let lines = body.pieces.map_err(io::Error::other).into_async_read().lines();
        let lines = lines.map_err(|error| error.downcast().unwrap_or_else(unreadable));
        Ok(Self::new(stream::try_unfold(lines, async |mut lines| {
            let Some(line) = lines.try_next().await? else { return Ok(None) };
            match problem_in(&line).map_or_else(|| serde_json::from_str(&line).map_err(unreadable), Err) {
                Ok(item) => Ok(Some((item, lines))),
                Err(error) if line.starts_with(PROBLEM_START) => Err(error),
                // A failure cuts a line short, and the next one then tells of it.
                Err(error) => Err(lines.try_next().await?.as_deref().and_then(problem_in).unwrap_or(error)),
            }
        })))
    }
}

impl Answer for Download {
    const IS_FILE: bool = true;

    fn shape(_: &mut SchemaGenerator) -> Shape {
        Shape::File
    }

    fn encode(self) -> Result<Encoded, Error> {
        Ok(Encoded::File(self))
    }

    async fn decode(body: Body) -> Result<Self, Error> {
        let Body { media_type, mut pieces } = body;
        Ok(Self::new(&media_type, async move |mut out| {
            while let Some(piece) = pieces.try_next().await? {
                out.write_all(&piece).map_err(unwritable)?;
            }
            out.flush().map_err(unwritable)
        }))
    }
}

fn problem_in(line: &str) -> Option<Error> {
    if !line.starts_with(PROBLEM_START) {
        return None;
    }
    serde_json::from_str(line).ok().map(Problem::into_error)
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!(
        "the answer can't be read: {cause}; check that the URL is that of a Hopseal server of this release"
    ))
}

fn unwritable(cause: io::Error) -> Error {
    Error::new(ErrorKind::Internal, format!("the answer can't be written: {cause}"))
}
