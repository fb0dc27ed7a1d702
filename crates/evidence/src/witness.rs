//! Witnessing, as C2SP `tlog-witness` and `tlog-cosignature` define it.
//!
//! A witness cosigns a checkpoint only if it extends the last one that it cosigned, so a log's operator can't show
//! two histories that both carry its cosignature.

use std::fmt;
use std::str::FromStr;

use base64_simd::STANDARD as BASE64;
use hopseal_core::{Hash, Timestamp};

use crate::checkpoint::{hash_in, size_in};
use crate::note::{self, COSIGNATURE};
use crate::{Checkpoint, NoteError, NoteSigner, VerifierKey};

const MAX_PROOF: usize = 63;

/// The body of an `add-checkpoint` request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddCheckpoint {
    /// The size that the witness is believed to have cosigned last.
    pub old_size: u64,
    /// The consistency proof from there.
    pub proof: Vec<Hash>,
    /// The signed checkpoint.
    pub checkpoint: String,
}

/// A witness's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// 200: its signature lines.
    Cosigned(String),
    /// 400: the request can't be read.
    Malformed,
    /// 403: the checkpoint isn't signed by the log's key.
    Unsigned,
    /// 404: it doesn't witness this log.
    UnknownLog,
    /// 409: the size that it really cosigned last.
    Conflict(u64),
    /// 422: the checkpoint doesn't extend that one.
    Inconsistent,
}

impl Answer {
    /// The HTTP status and body that stand for it.
    pub fn to_http(&self) -> (u16, String) {
        match self {
            Self::Cosigned(lines) => (200, lines.clone()),
            Self::Malformed => (
                400,
                "the body must be an old size, a proof, a blank line and a checkpoint of at least that size\n".into(),
            ),
            Self::Unsigned => (403, "the checkpoint isn't signed by the log's key\n".into()),
            Self::UnknownLog => (404, "this witness doesn't know the log\n".into()),
            Self::Conflict(size) => (409, format!("{size}\n")),
            Self::Inconsistent => {
                (422, "the checkpoint doesn't extend the last one that this witness cosigned\n".into())
            }
        }
    }

    /// Reads an HTTP status and body; `None` if the protocol gives them no meaning.
    pub fn from_http(status: u16, body: &str) -> Option<Self> {
        Some(match status {
            200 => Self::Cosigned(body.to_owned()),
            400 => Self::Malformed,
            403 => Self::Unsigned,
            404 => Self::UnknownLog,
            409 => Self::Conflict(body.trim_end().parse().ok()?),
            422 => Self::Inconsistent,
            _ => return None,
        })
    }
}

impl FromStr for AddCheckpoint {
    type Err = NoteError;

    fn from_str(body: &str) -> Result<Self, NoteError> {
        let parse = || {
            let (head, checkpoint) = body.split_once("\n\n")?;
            let mut lines = head.split('\n');
            let old_size = size_in(lines.next()?.strip_prefix("old ")?)?;
            let proof: Vec<_> = lines.take(MAX_PROOF + 1).map(hash_in).collect::<Option<_>>()?;
            (proof.len() <= MAX_PROOF).then(|| Self { old_size, proof, checkpoint: checkpoint.to_owned() })
        };
        parse().ok_or(NoteError::Syntax("it isn't an old size, a proof, a blank line and a checkpoint"))
    }
}

impl fmt::Display for AddCheckpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "old {}", self.old_size)?;
        self.proof.iter().try_for_each(|hash| writeln!(f, "{}", BASE64.encode_to_string(hash.0)))?;
        write!(f, "\n{}", self.checkpoint)
    }
}

/// The line with which `witness` cosigns a signed checkpoint at this time.
pub fn cosign(signed: &str, witness: &NoteSigner, at: Timestamp) -> Result<String, NoteError> {
    // Sign only checkpoints, so that nobody can get a cosignature on another kind of note.
    Checkpoint::claimed_by(signed)?;
    Ok(witness.signature_line(COSIGNATURE, &at.seconds().to_be_bytes(), &message(at.seconds(), note::split(signed)?.0)))
}

/// When `witness` cosigned this checkpoint, if it did.
pub fn cosigned_at(signed: &str, witness: &VerifierKey) -> Option<Timestamp> {
    let (text, lines) = note::split(signed).ok()?;
    witness.signatures(COSIGNATURE, &lines).find_map(|bytes| {
        let (time, signature) = bytes.split_first_chunk()?;
        // A witness must give the time, and in 63 bits.
        let seconds = Some(u64::from_be_bytes(*time)).filter(|seconds| seconds.cast_signed() > 0)?;
        witness.verifies(message(seconds, text).as_bytes(), signature).then_some(Timestamp::from_seconds(seconds))
    })
}

fn message(seconds: u64, text: &str) -> String {
    format!("cosignature/v1\ntime {seconds}\n{text}")
}
