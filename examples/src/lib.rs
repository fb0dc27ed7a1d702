//! Compiles and runs the Rust in the docs.

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct Library;

#[cfg(doctest)]
#[doc = include_str!("../../docs/signing.md")]
struct Signing;
