//! Sets `faulty_curve_backend` when curve25519-dalek 5.0 is built with its AVX-512 backend, which `lib.rs` refuses.
//!
//! That crate doesn't export its choice. This repeats the choice from the variables that its build script reads.

use std::env;

/// Cargo sets these from `--cfg`. They can also come straight from the environment, where `#[cfg]` doesn't see them.
const BACKEND: &str = "CARGO_CFG_CURVE25519_DALEK_BACKEND";
const BITS: &str = "CARGO_CFG_CURVE25519_DALEK_BITS";

fn main() {
    println!("cargo::rerun-if-env-changed={BACKEND}");
    println!("cargo::rerun-if-env-changed={BITS}");
    println!("cargo::rustc-check-cfg=cfg(faulty_curve_backend)");
    if selects_avx512() {
        println!("cargo::rustc-cfg=faulty_curve_backend");
    }
}

fn selects_avx512() -> bool {
    if lists(BACKEND, "avx512") {
        return true;
    }
    // An unknown backend, or several at once, overrides nothing.
    if matches!(env::var(BACKEND).as_deref(), Ok("simd" | "serial" | "fiat")) {
        return false;
    }
    let has_64_bit_limbs = match env::var(BITS).as_deref() {
        Ok("32") => false,
        Ok("64") => true,
        _ => lists("CARGO_CFG_TARGET_POINTER_WIDTH", "64"),
    };
    has_64_bit_limbs && lists("CARGO_CFG_TARGET_FEATURE", "avx512ifma") && lists("CARGO_CFG_TARGET_FEATURE", "avx512vl")
}

fn lists(variable: &str, value: &str) -> bool {
    env::var(variable).is_ok_and(|values| values.split(',').any(|listed| listed == value))
}
