//! Signed notes and their Ed25519 keys, as C2SP `signed-note` defines them.

use std::fmt;
use std::str::FromStr;

use base64_simd::STANDARD as BASE64;
use ed25519_zebra::{SigningKey, VerificationKey};
use hopseal_core::Hash;

const ED25519: u8 = 1;
const SIGNATURE_MARK: &str = "— ";

/// The public key of an instance, written `name+id+key`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerifierKey {
    name: String,
    key: Box<VerificationKey>,
}

/// The private half of a [`VerifierKey`].
#[derive(Clone)]
pub struct NoteSigner {
    secret: SigningKey,
    public: VerifierKey,
}

/// Why a note, a checkpoint or a key can't be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NoteError {
    /// Not a verifier key.
    #[error("not an Ed25519 verifier key of the form name+id+key, as `hopseal key` prints it")]
    Key,
    /// Not a note, or not the kind of note expected.
    #[error("not a signed checkpoint or note: {0}")]
    Syntax(&'static str),
    /// None of the given keys signed it.
    #[error("it isn't signed by the given key")]
    Unsigned,
    /// It names a given key, and the signature doesn't hold.
    #[error("its signature doesn't hold, so it was changed after signing")]
    Altered,
}

impl VerifierKey {
    /// The instance's name, which stays the same when the key is rotated.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn encoded(&self) -> Vec<u8> {
        [&[ED25519], self.key.as_ref().as_ref()].concat()
    }

    fn id(&self) -> [u8; 4] {
        let [a, b, c, d, ..] = Hash::of(&[self.name.as_bytes(), b"\n", &self.encoded()]).0;
        [a, b, c, d]
    }
}

impl FromStr for VerifierKey {
    type Err = NoteError;

    fn from_str(text: &str) -> Result<Self, NoteError> {
        let text = text.trim();
        let parse = || {
            let (name, rest) = text.split_once('+').filter(|(name, _)| is_name(name))?;
            let encoded = BASE64.decode_to_vec(rest.split_once('+')?.1).ok()?;
            let key = VerificationKey::try_from(encoded.strip_prefix(&[ED25519])?).ok()?;
            Some(Self { name: name.to_owned(), key: Box::new(key) })
        };
        // Writing it back also checks the id.
        parse().filter(|key| key.to_string() == text).ok_or(NoteError::Key)
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{:08x}+{}", self.name, u32::from_be_bytes(self.id()), BASE64.encode_to_string(self.encoded()))
    }
}

impl NoteSigner {
    /// The key with this name and secret seed. A name has no space and no plus sign.
    pub fn new(name: &str, seed: &[u8; 32]) -> Result<Self, NoteError> {
        let secret = SigningKey::from_bytes(seed);
        let public = VerifierKey { name: name.to_owned(), key: Box::new(secret.verification_key()) };
        if is_name(name) { Ok(Self { secret, public }) } else { Err(NoteError::Key) }
    }

    /// Its public half.
    pub fn verifier(&self) -> &VerifierKey {
        &self.public
    }

    /// Signs `text`, which ends in a newline.
    pub(crate) fn sign(&self, text: &str) -> String {
        let signature = [&self.public.id()[..], &self.secret.sign(text.as_bytes()).to_bytes()].concat();
        format!("{text}\n{SIGNATURE_MARK}{} {}\n", self.public.name, BASE64.encode_to_string(signature))
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c == '+' || c.is_whitespace() || c.is_control())
}

/// A note's text and its signature lines, unchecked.
pub(crate) fn split(note: &str) -> Result<(&str, &str), NoteError> {
    let note = note.trim_end();
    if note.contains('\r') {
        return Err(NoteError::Syntax(
            "its line endings were changed to CRLF, but it was signed with LF; convert them back",
        ));
    }
    if note.contains(|c: char| c < ' ' && c != '\n') {
        return Err(NoteError::Syntax("it holds a control character"));
    }
    let blank = note.rfind("\n\n").ok_or(NoteError::Syntax("no blank line comes before a signature"))?;
    Ok((&note[..=blank], &note[blank + 2..]))
}

/// A note's text, if one of `keys` signed it. Other keys' signatures, such as witnesses', are passed over.
pub(crate) fn open<'a>(note: &'a str, keys: &[VerifierKey]) -> Result<&'a str, NoteError> {
    let (text, signatures) = split(note)?;
    let mut signed = Err(NoteError::Unsigned);
    for line in signatures.split('\n') {
        let parts = line.strip_prefix(SIGNATURE_MARK).and_then(|line| line.split_once(' '));
        let parts = parts.and_then(|(name, signature)| Some((name, BASE64.decode_to_vec(signature).ok()?)));
        let (name, bytes) = parts.ok_or(NoteError::Syntax("a signature line is malformed"))?;
        let Some(key) = keys.iter().find(|key| key.name == name && bytes.starts_with(&key.id())) else { continue };
        let holds = bytes[4..].try_into().is_ok_and(|signature| key.key.verify(&signature, text.as_bytes()).is_ok());
        if !holds {
            return Err(NoteError::Altered);
        }
        signed = Ok(text);
    }
    signed
}
