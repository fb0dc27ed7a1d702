//! The tests that every backend must pass. See [`conformance_tests!`](crate::conformance_tests).
//!
//! They check what the traits mean, across reopening. Whether a write survives a power cut is beyond them.

#![allow(clippy::unwrap_used, reason = "these are tests, which fail by panicking")]

#[doc(hidden)]
pub mod cases;
mod model;

pub use model::Model;

use crate::Storage;

/// Declares one `#[test]` for each case of the suite.
///
/// An attribute before the block, such as `#[ignore]`, goes on each test.
///
/// The block is evaluated anew for each. It must give an async closure that opens the same store, empty at
/// first, each time it is called. The [`Storage`] from one call is dropped before the next.
///
/// ```
/// mod memory {
///     use hopseal_store::kv::KvStore;
///     use hopseal_store::{MemoryKeyring, MemoryKv, Storage};
///
///     hopseal_store::conformance_tests!({
///         let (kv, keyring) = (MemoryKv::default(), MemoryKeyring::default());
///         async move || Storage::new(KvStore::open(kv.clone()).unwrap(), keyring.clone())
///     });
/// }
/// ```
#[macro_export]
macro_rules! conformance_tests {
    ($(#[$attribute:meta])? $opener:block) => {
        $crate::conformance_tests!(@cases [$(#[$attribute])?] $opener;
            unclaimed_logs_read_as_empty,
            claims_fence_earlier_writers,
            refused_appends_change_nothing,
            reads_return_whole_overlapping_blocks,
            values_of_any_size_survive,
            indexes_are_ordered_and_apart,
            repacking_keeps_the_shape,
            one_of_racing_writers_wins,
            readers_see_whole_commits,
            secrets_last_until_erased,
            random_calls_match_a_model
        );
    };
    (@cases $attributes:tt $opener:block; $($case:ident),+) => {
        $($crate::conformance_tests!(@case $attributes $opener $case);)+
    };
    (@case [$($attribute:tt)*] $opener:block $case:ident) => {
        #[test]
        $($attribute)*
        fn $case() {
            $crate::conformance::block_on(async { $crate::conformance::cases::$case($opener).await });
        }
    };
}

/// Opens the store under test.
#[doc(hidden)]
pub trait Opener: AsyncFnMut() -> Storage {}

impl<F: AsyncFnMut() -> Storage> Opener for F {}

#[doc(hidden)]
pub fn block_on(case: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(case);
}
