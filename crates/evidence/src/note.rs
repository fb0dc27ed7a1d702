//! Signed notes and their Ed25519 keys, as C2SP `signed-note` defines them.

use std::fmt;
use std::str::FromStr;

use base64_simd::STANDARD as BASE64;
use curve25519_dalek::edwards::CompressedEdwardsY;
use ed25519_zebra::{SigningKey, VerificationKey};
use hopseal_core::Hash;

/// Signature types: of a log's own notes, and of a witness's timestamped cosignatures. One key serves both.
const ED25519: u8 = 1;
pub(crate) const COSIGNATURE: u8 = 4;
const KEY_ID_BYTES: usize = 4;
const MAX_SIGNATURES: usize = 100;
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
    /// It names one of the given keys, and the signature is invalid.
    #[error("its signature is invalid, so it was changed after signing")]
    Altered,
}

impl VerifierKey {
    /// The instance's name, which stays the same when the key is rotated.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same key as C2SP `tlog-cosignature` verifiers want it. Parsing takes either spelling.
    pub fn as_witness(&self) -> String {
        self.spelled(COSIGNATURE)
    }

    pub(crate) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        signature.try_into().is_ok_and(|signature| self.key.verify(&signature, message).is_ok())
    }

    /// What follows this key's id in each of its signatures of this type.
    pub(crate) fn signatures<'a>(&self, kind: u8, lines: &'a [(&str, Vec<u8>)]) -> impl Iterator<Item = &'a [u8]> {
        let id = self.id(kind);
        lines.iter().filter(|(name, _)| *name == self.name).filter_map(move |(_, bytes)| bytes.strip_prefix(&id))
    }

    fn spelled(&self, kind: u8) -> String {
        format!(
            "{}+{:08x}+{}",
            self.name,
            u32::from_be_bytes(self.id(kind)),
            BASE64.encode_to_string(self.encoded(kind))
        )
    }

    fn encoded(&self, kind: u8) -> Vec<u8> {
        [&[kind], self.key.as_ref().as_ref()].concat()
    }

    fn id(&self, kind: u8) -> [u8; KEY_ID_BYTES] {
        let [a, b, c, d, ..] = Hash::of(&[self.name.as_bytes(), b"\n", &self.encoded(kind)]).0;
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
            let key = VerificationKey::try_from(encoded.get(1..)?).ok()?;
            // Anyone can sign for a key of small order, so its owner could deny any signature.
            CompressedEdwardsY(key.into()).decompress().filter(|point| !point.is_small_order())?;
            Some(Self { name: name.to_owned(), key: Box::new(key) })
        };
        // Writing it back also checks the id.
        parse().filter(|key| key.to_string() == text || key.as_witness() == text).ok_or(NoteError::Key)
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled(ED25519))
    }
}

#[cfg(feature = "schema")]
impl schemars::JsonSchema for VerifierKey {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "VerifierKey".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"description": "A C2SP verifier key.", "type": "string"})
    }
}

impl serde::Serialize for VerifierKey {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for VerifierKey {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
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
        format!("{text}\n{}", self.signature_line(ED25519, &[], text))
    }

    pub(crate) fn signature_line(&self, kind: u8, prefix: &[u8], message: &str) -> String {
        let signature = [&self.public.id(kind), prefix, &self.secret.sign(message.as_bytes()).to_bytes()].concat();
        format!("{SIGNATURE_MARK}{} {}\n", self.public.name, BASE64.encode_to_string(signature))
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c == '+' || c.is_whitespace() || c.is_control())
}

/// Each signer's name, and its key id and signature.
type SignatureLines<'a> = Vec<(&'a str, Vec<u8>)>;

/// A note's text and its signature lines, unchecked.
pub(crate) fn split<'a>(note: &'a str) -> Result<(&'a str, SignatureLines<'a>), NoteError> {
    let note = note.trim_end();
    if note.contains('\r') {
        return Err(NoteError::Syntax(
            "its line endings were changed to CRLF, but it was signed with LF; convert them back",
        ));
    }
    if note.contains(|c: char| c < ' ' && c != '\n') {
        return Err(NoteError::Syntax("it holds a control character"));
    }
    if note.is_empty() {
        return Err(NoteError::Syntax("it is empty"));
    }
    let blank = note.rfind("\n\n").ok_or(NoteError::Syntax("no blank line comes before a signature"))?;
    let signature = |line: &'a str| {
        let (name, signature) = line.strip_prefix(SIGNATURE_MARK)?.split_once(' ')?;
        let bytes = BASE64.decode_to_vec(signature).ok()?;
        (is_name(name) && bytes.len() > KEY_ID_BYTES).then_some((name, bytes))
    };
    let lines = note[blank + 2..].split('\n').take(MAX_SIGNATURES + 1).map(signature).collect::<Option<Vec<_>>>();
    let lines = lines.filter(|lines| lines.len() <= MAX_SIGNATURES);
    Ok((&note[..=blank], lines.ok_or(NoteError::Syntax("a signature line is malformed, or there are over 100"))?))
}

/// A note's text, if one of `keys` signed it. Other keys' signatures, such as witnesses', are passed over.
pub(crate) fn open<'a>(note: &'a str, keys: &[VerifierKey]) -> Result<&'a str, NoteError> {
    let (text, lines) = split(note)?;
    let checks = keys
        .iter()
        .flat_map(|key| key.signatures(ED25519, &lines).map(|signature| key.verifies(text.as_bytes(), signature)));
    match checks.reduce(|all, one| all && one) {
        Some(true) => Ok(text),
        Some(false) => Err(NoteError::Altered),
        None => Err(NoteError::Unsigned),
    }
}
