//! Turns a database's panic into an error. redb and sled trust their files, and index out of bounds on damaged ones.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::thread;

use hopseal_store::StoreError;

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `job`, and reports a panic in it as damage at `place`, printing nothing. Other panics print as before.
pub(crate) fn as_damage<T>(place: &str, job: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
    static HOOK: Once = Once::new();
    // A thread that is unwinding may not change the hook.
    if !thread::panicking() {
        HOOK.call_once(|| {
            let earlier = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                if !CATCHING.get() {
                    earlier(info);
                }
            }));
        });
    }
    let outer = CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(job));
    CATCHING.set(outer);
    outcome.unwrap_or_else(|payload| {
        let said = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(StoreError::damaged(
            place,
            format!("the database found its own files inconsistent ({:?})", said.unwrap_or("")),
        ))
    })
}
