//! Compiles and runs the whole programs in the docs. The smaller pieces are in `quoted/`.

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct Library;

#[cfg(doctest)]
#[doc = include_str!("../../docs/signing.md")]
struct Signing;
