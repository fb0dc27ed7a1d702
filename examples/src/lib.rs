//! Compiles and runs the whole programs in the docs. The smaller pieces are in `quoted/`.

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct Library;

#[cfg(doctest)]
#[doc = include_str!("../../docs/signing.md")]
struct Signing;

// These two need a server, so they are only compiled here. `.ci/packages` runs them.
#[cfg(all(doctest, feature = "nats"))]
#[doc = include_str!("../../docs/jetstream.md")]
struct JetStream;

#[cfg(all(doctest, feature = "postgres"))]
#[doc = include_str!("../../docs/postgres.md")]
struct Postgres;
