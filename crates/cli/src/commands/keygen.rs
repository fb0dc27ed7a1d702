use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use hopseal::{Algorithm, KeyId, SigningKey, TrustedKey};

use crate::Exit;
use crate::context::Context;
use crate::files::NewFile;
use crate::out::Out;

/// Make an agent's private key, and print its public half
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hopseal keygen --kid b-1 --out b.key > b.pub")]
pub(crate) struct Arguments {
    /// The key's id among the agent's keys
    #[arg(long)]
    kid: KeyId,
    /// Where to write the private JWK, with mode 0600. An existing file is never replaced
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The algorithm. Ed25519 is checked many times faster
    #[arg(long, value_enum, ignore_case = true, default_value = "ed25519")]
    alg: Alg,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Alg {
    #[value(alias = "eddsa")]
    Ed25519,
    Es256,
}

pub(crate) async fn run(arguments: Arguments, _: &Context, out: &mut Out) -> Result<Exit> {
    ensure!(
        !arguments.out.exists(),
        "{} exists, and a key is never replaced; choose another name",
        arguments.out.display()
    );
    let algorithm = match arguments.alg {
        Alg::Ed25519 => Algorithm::Ed25519,
        Alg::Es256 => Algorithm::Es256,
    };
    let key = SigningKey::generate(algorithm, arguments.kid);
    let (file, mut writer) = NewFile::create(&arguments.out)?;
    writeln!(writer, "{}", *key.to_jwk())?;
    file.keep(writer)?;
    out.object(&TrustedKey::from(&key))?;
    Ok(Exit::Done)
}
