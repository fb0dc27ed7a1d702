use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, bail, ensure};
use hopseal::a2a::card::{self, CardSigner, JkuOrigins, KeySet, Profile, Verdict, Verification};
use serde_json::json;

use crate::context::Context;
use crate::files::NewFile;
use crate::out::{self, Out};
use crate::{Exit, files};

const FETCH_TIME: Duration = Duration::from_secs(10);
const MAX_FETCHES: usize = 4;
const MAX_FETCHED_BYTES: usize = 1 << 20;

/// Check or sign an Agent Card
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hopseal card verify agent-card.json --jwks keys.json
  hopseal card sign agent-card.json --key b.key --jwks-out b-keys.json > signed.json")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Verify(Verify),
    Sign(Sign),
}

/// Check a card's signatures, and say what they leave out
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 unless a signature holds. With --json, `card` is the signed content: trust only that.

Example:
  curl -s https://billing.example/.well-known/agent-card.json | hopseal card verify - --jwks keys.json")]
struct Verify {
    /// The card as it was served; - is standard input
    card: PathBuf,
    /// The public keys that you trust
    #[arg(long, value_name = "FILE", required_unless_present = "jku_origin")]
    jwks: Option<PathBuf>,
    /// Also trust keys fetched from a signature's `jku`, if it is on this HTTPS origin. No other is ever fetched
    #[arg(long, value_name = "ORIGIN")]
    jku_origin: Vec<String>,
}

/// Add a signature that the official SDKs accept, and print the card
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hopseal card sign agent-card.json --key b.key --jwks-out b-keys.json > signed.json"
)]
struct Sign {
    /// The card; - is standard input
    card: PathBuf,
    /// A private key from `hopseal keygen`, or one in PEM: P-256, Ed25519 or RSA
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The id of a key in PEM
    #[arg(long)]
    kid: Option<String>,
    /// The URL at which the public key is published
    #[arg(long, value_name = "URL")]
    jku: Option<String>,
    /// Sign in this form: raw, spec, sdk1, sdk1-noschemes, sdk1-pyjson or py03 [default: sdk1 for v1.0, py03 for v0.3]
    #[arg(long)]
    profile: Vec<Profile>,
    /// Write the public key to this new file, as a JWKS
    #[arg(long, value_name = "FILE")]
    jwks_out: Option<PathBuf>,
}

pub(crate) async fn run(arguments: Arguments, _: &Context, out: &mut Out) -> Result<Exit> {
    match arguments.action {
        Action::Verify(arguments) => verify(&arguments, out).await,
        Action::Sign(arguments) => sign(&arguments, out).map(|()| Exit::Done),
    }
}

fn read_keys(path: Option<&Path>) -> Result<KeySet> {
    let Some(path) = path else { return Ok(KeySet::default()) };
    KeySet::from_json(files::read_text(path)?.as_bytes()).with_context(|| files::cannot_read(path))
}

async fn verify(arguments: &Verify, out: &mut Out) -> Result<Exit> {
    let served = files::read_text(&arguments.card)?;
    let mut keys = read_keys(arguments.jwks.as_deref())?;
    let mut origins = JkuOrigins::default();
    arguments.jku_origin.iter().try_for_each(|origin| origins.allow(origin)).context("--jku-origin")?;
    let check = |keys: &KeySet| card::verify(served.as_bytes(), keys, SystemTime::now().into());
    if check(&keys).verdict != Verdict::Valid {
        for url in origins.fetchable(served.as_bytes()).iter().take(MAX_FETCHES) {
            match fetch(url).await {
                Ok(fetched) => keys.extend(fetched),
                Err(error) => out::notice(format_args!("A listed jku gave no keys: {error:#}")),
            }
        }
    }
    let Verification { verdict, explanation, kid, profile, uncovered, card, .. } = check(&keys);
    let verified = verdict == Verdict::Valid;
    if out.json {
        let reason = (!verified).then_some(verdict);
        out.object(&json!({
            "verified": verified, "kid": kid, "reason": reason, "explanation": explanation,
            "profile": profile, "uncovered": uncovered, "card": card,
        }))?;
    } else if let Some((kid, profile)) = kid.zip(profile) {
        out.line(format_args!("verified with key {kid}, profile {profile}"))?;
        for pointer in &uncovered {
            let what = if pointer.is_empty() { "more than can be listed" } else { pointer };
            out.line(format_args!("  not signed, so not to be trusted: {what}"))?;
        }
    } else {
        out.line(format_args!("{verdict}: {}", explanation.unwrap_or_default()))?;
    }
    Ok(Exit::finding_if(!verified))
}

/// A redirect could lead off the listed origin.
async fn fetch(url: &str) -> Result<KeySet> {
    let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(FETCH_TIME).build()?;
    let mut response = client.get(url).send().await.map_err(reqwest::Error::without_url)?;
    ensure!(response.status().is_success(), "it answered {}, and redirects aren't followed", response.status());
    let mut jwks = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        jwks.extend(chunk);
        ensure!(jwks.len() <= MAX_FETCHED_BYTES, "its answer is over {} MiB", MAX_FETCHED_BYTES >> 20);
    }
    Ok(KeySet::from_json(&jwks)?)
}

fn sign(arguments: &Sign, out: &mut Out) -> Result<()> {
    let key = files::read_text(&arguments.key)?;
    let signer = match (key.contains("-----BEGIN"), &arguments.kid) {
        (true, Some(kid)) => CardSigner::from_pem(key.as_bytes(), kid),
        (true, None) => bail!("a key in PEM has no id; give one with --kid"),
        (false, None) => CardSigner::from_jwk(key.as_bytes()),
        (false, Some(_)) => bail!("--kid is for a key in PEM; a JWK has its own"),
    };
    let mut signer = signer.with_context(|| files::cannot_read(&arguments.key))?;
    if let Some(jku) = &arguments.jku {
        signer = signer.published_at(jku);
    }
    let signed = signer.sign(files::read_text(&arguments.card)?.as_bytes(), &arguments.profile)?;
    let jwks = signer.jwks()?;
    if let Some(path) = &arguments.jwks_out {
        let (file, mut writer) = NewFile::create(path)?;
        serde_json::to_writer_pretty(&mut writer, &jwks)?;
        file.keep(writer)?;
    }
    let keys = KeySet::from_json(jwks.to_string().as_bytes())?;
    let uncovered = card::verify(signed.to_string().as_bytes(), &keys, SystemTime::now().into()).uncovered;
    if !uncovered.is_empty() {
        out::notice(format_args!("The signed form leaves out {}.", uncovered.join(", ")));
    }
    out.object(&signed)
}
