//! Reads A2A's HTTP bodies into redacted values. Nothing here keeps state between exchanges, so a proxy can do this on
//! any thread, without locking its [`Observer`](crate::Observer).

mod abridge;
mod canonical;
mod content;
mod digested;
pub(crate) mod json;
mod reply;
mod request;
mod route;
pub(crate) mod strict;

pub use self::abridge::{ABRIDGED_ABOVE, Abridger};
pub use self::content::Content;
pub use self::digested::visit_digested;
pub(crate) use self::reply::{Artifact, Fault, Said, Status, Update};
pub use self::reply::{Replies, Reply};
pub use self::request::{Call, Request};
pub(crate) use self::route::Address;
pub use self::route::Operation;
