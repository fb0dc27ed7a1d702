//! What the docs show is what happens.

mod links;
mod page;
mod scripts;
mod sources;

pub(crate) use page::read;
