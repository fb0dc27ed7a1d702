//! What every operation declares.

use std::io::{Read, Seek};

use hopseal_core::Tenant;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::wire::Answer;
use crate::{Access, Error};

/// A request that an instance can answer.
pub trait Operation: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    /// What it is answered with.
    type Answer: Answer;

    /// How it travels over HTTP, and who may call it.
    const ROUTE: Route;

    /// The tenant that it names. A caller who may not see that tenant is refused before the operation runs.
    fn tenant(&self) -> Option<&Tenant>;

    /// Takes out the part of the request that travels as a document, if its [`Input`] has one.
    fn take_document(&mut self) -> Result<Option<Document>, Error> {
        Ok(None)
    }

    /// Puts that part back.
    fn set_document(&mut self, _: Document) -> Result<(), Error> {
        Ok(())
    }
}

/// An operation's place in the HTTP API.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// The name of the request type.
    pub name: &'static str,
    /// The HTTP method.
    pub method: Method,
    /// Its paths. Each `{name}` is a member of the request. A client takes the first path that it can fill in.
    pub paths: &'static [&'static str],
    /// Where the other members go.
    pub input: Input,
    /// Who may call it.
    pub access: Access,
    /// Whether it writes, and whether it may take long.
    pub work: Work,
}

/// An HTTP method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are HTTP's own")]
pub enum Method {
    Get,
    Post,
    Put,
    Delete,
}

/// Where the members of a request go that aren't in its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// In the query string. There is no body.
    Query,
    /// In a JSON body of up to this many bytes.
    Json(usize),
    /// In the query string. The body is a document of this media type and up to this many bytes, read into memory.
    Bytes(&'static str, usize),
    /// In the query string. The body is a document of this media type and of any size, which a server keeps on disk.
    File(&'static str),
}

/// What an operation costs, and whether it changes anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Reads little.
    Lookup,
    /// May read many records.
    Scan,
    /// Writes little, so a server never makes it queue behind scans.
    Change,
    /// Makes one new thing, and is otherwise a [`Work::Change`].
    Create,
    /// May read many records, and can't be stopped midway.
    Job,
}

/// A file that a request brings.
pub enum Document {
    /// One that is in memory.
    Bytes(Vec<u8>),
    /// One that is on disk, at its start.
    File(Box<dyn Source>),
}

/// A file that can be read more than once.
pub trait Source: Read + Seek + Send {}

impl<T: Read + Seek + Send> Source for T {}

impl Input {
    /// A JSON body with room for a few names and a reason.
    pub(crate) const SMALL_JSON: Self = Self::Json(64 << 10);
    /// A JSON body with room for a trust file.
    pub(crate) const LARGE_JSON: Self = Self::Json(MAX_BODY_BYTES);
}

/// The limit on a body that a server reads into memory.
pub(crate) const MAX_BODY_BYTES: usize = 64 << 20;

impl Method {
    /// Its name in HTTP.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Post => "POST",
            Self::Put => "PUT",
            Self::Delete => "DELETE",
        }
    }
}

impl Work {
    /// Whether it changes what is stored. Only an operation that doesn't is safe to send twice.
    pub fn writes(self) -> bool {
        !matches!(self, Self::Lookup | Self::Scan)
    }
}

impl Document {
    pub(crate) fn into_bytes(self) -> Result<Vec<u8>, Error> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::File(_) => Err(Error::invalid("this operation takes its document in memory")),
        }
    }

    /// Its text, without a byte order mark.
    pub(crate) fn into_text(self) -> Result<String, Error> {
        let mut text = String::from_utf8(self.into_bytes()?).map_err(|_| Error::invalid("the body isn't UTF-8"))?;
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        Ok(text)
    }
}

/// A request's member that names a tenant, or may.
pub(crate) trait NamesTenant {
    fn named(&self) -> Option<&Tenant>;
}

impl NamesTenant for Tenant {
    fn named(&self) -> Option<&Tenant> {
        Some(self)
    }
}

impl NamesTenant for Option<Tenant> {
    fn named(&self) -> Option<&Tenant> {
        self.as_ref()
    }
}

/// Implements [`Operation`]. `in MEMBER` says which member names the tenant. Methods may follow a semicolon.
macro_rules! operation {
    (
        $name:ident -> $answer:ty, $method:ident $paths:tt, $input:expr, $work:ident,
        $access:ident $(($role:ident))? $(in $($tenant:ident).+)? $(; $($item:item)*)?
    ) => {
        impl $crate::Operation for $name {
            type Answer = $answer;

            const ROUTE: $crate::Route = $crate::Route {
                name: stringify!($name),
                method: $crate::Method::$method,
                paths: &$paths,
                input: $input,
                access: $crate::Access::$access $(($crate::Role::$role))?,
                work: $crate::Work::$work,
            };

            fn tenant(&self) -> Option<&hopseal_core::Tenant> {
                None $(.or($crate::operation::NamesTenant::named(&self.$($tenant).+)))?
            }

            $($($item)*)?
        }
    };
}
pub(crate) use operation;
