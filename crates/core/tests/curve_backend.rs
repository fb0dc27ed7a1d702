//! No build may select the AVX-512 backend of curve25519-dalek 5.0.
#![cfg(target_arch = "x86_64")]
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::fs;
use std::path::Path;
use std::process::Command;

const BACKEND: &str = "CARGO_CFG_CURVE25519_DALEK_BACKEND";

/// Whether `cargo check` of this crate prints the refusal.
///
/// The manifest leaves out the dependencies, which each set of flags would compile again. So every check fails, and
/// only the refusal tells them apart. With `--target`, the build script runs without the flags, on any processor.
fn is_refused(flags: &str, backend_variable: Option<&str>) -> bool {
    let core = Path::new(env!("CARGO_MANIFEST_DIR"));
    let project = Path::new(env!("CARGO_TARGET_TMPDIR")).join("curve-backend");
    let build = core.join("build.rs");
    let library = core.join("src/lib.rs");
    let manifest = format!(
        "package = {{ name = 'guarded', edition = '2024', build = {build:?} }}\nlib.path = {library:?}\n[workspace]"
    );
    fs::create_dir_all(&project).unwrap();
    fs::write(project.join("Cargo.toml"), manifest).unwrap();

    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(&project).args(["check", "--offline", "--message-format=short", "--target-dir=target"]);
    cargo.args(["--target", "host-tuple"]).env_remove("CARGO_ENCODED_RUSTFLAGS").env("RUSTFLAGS", flags);
    cargo.env_remove(BACKEND).envs(backend_variable.map(|backend| (BACKEND, backend)));
    let errors = String::from_utf8(cargo.output().unwrap().stderr).unwrap();
    assert!(errors.contains("could not compile `guarded` (lib)"), "{errors}");
    errors.contains(r#"add `--cfg curve25519_dalek_backend="simd"` to RUSTFLAGS"#)
}

#[test]
fn a_build_is_refused_exactly_when_it_selects_the_faulty_backend() {
    let processor = "-C target-cpu=icelake-server";
    let backend = |name: &str| format!(r#"--cfg curve25519_dalek_backend="{name}""#);
    let refused = [
        processor.to_owned(),
        "-C target-feature=+avx512ifma,+avx512vl".to_owned(),
        backend("avx512"),
        format!("{} {}", backend("simd"), backend("avx512")),
        format!("{processor} {}", backend("misspelled")),
        format!("{processor} {} {}", backend("simd"), backend("serial")),
    ];
    for flags in refused {
        assert!(is_refused(&flags, None), "{flags}");
    }
    let allowed = [
        "-C target-cpu=x86-64-v4".to_owned(),
        format!("{processor} {}", backend("simd")),
        format!(r#"{processor} --cfg curve25519_dalek_bits="32""#),
        String::new(),
    ];
    for flags in allowed {
        assert!(!is_refused(&flags, None), "{flags}");
    }
    assert!(is_refused("", Some("avx512")));
}
