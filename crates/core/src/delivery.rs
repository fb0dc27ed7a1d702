//! A hop together with the branch that a transport put it on.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use crate::{Branch, Hop, HopError};

/// A hop on a branch. Parsed from and shown as one line: `{"branch":"main/c","hop":"<jws>"}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    branch: Branch,
    hop: Hop,
}

#[derive(Deserialize)]
struct Wire<'a> {
    branch: Option<Branch>,
    #[serde(borrow)]
    hop: Cow<'a, str>,
}

impl Delivery {
    /// The size limit of a delivery's line, with any members that are ignored.
    pub const MAX_LINE_BYTES: usize = 1 << 20;

    /// Puts a hop on the branch where it arrived, whichever it was signed for.
    pub fn new(branch: Branch, hop: Hop) -> Result<Self, HopError> {
        if hop.bound_to().is_none() && !hop.opens().is_empty() {
            branch.may_open()?;
        }
        Ok(Self { branch, hop })
    }

    /// Reads a JSON line, or the bare JWS of a bound hop.
    pub fn parse(line: &[u8]) -> Result<Self, HopError> {
        if line.len() > Self::MAX_LINE_BYTES {
            return Err(HopError::line_too_long(line.len() as u64));
        }
        let line = std::str::from_utf8(line.trim_ascii()).map_err(|_| HopError::malformed("the line isn't UTF-8"))?;
        let wire = match line.as_bytes().first() {
            Some(b'{') => serde_json::from_str(line).map_err(|error| not_a_delivery(line, &error))?,
            Some(byte) if byte.is_ascii_alphanumeric() => Wire { branch: None, hop: line.into() },
            _ => return Err(HopError::malformed(format!("the line is neither a JSON object nor a JWS; {SHAPE}"))),
        };
        let hop: Hop = wire.hop.parse()?;
        let branch = wire.branch.or_else(|| hop.bound_to().cloned());
        Self::new(branch.ok_or_else(|| HopError::malformed("an unbound hop needs a `branch` on its line"))?, hop)
    }

    /// Where it was delivered.
    pub fn branch(&self) -> &Branch {
        &self.branch
    }

    /// What was delivered.
    pub fn hop(&self) -> &Hop {
        &self.hop
    }
}

const SHAPE: &str = r#"write one {"branch": …, "hop": …} a line"#;

fn not_a_delivery(line: &str, error: &serde_json::Error) -> HopError {
    if line.contains("}\r{") {
        return HopError::malformed("its lines end in a carriage return alone; save the file with LF or CRLF");
    }
    let cause = error.to_string().replace("at line 1 column", "at column");
    HopError::malformed(format!("the line isn't a delivery: {cause}; {SHAPE}"))
}

impl FromStr for Delivery {
    type Err = HopError;

    fn from_str(line: &str) -> Result<Self, HopError> {
        Self::parse(line.as_bytes())
    }
}

impl fmt::Display for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Neither a path nor a JWS holds a character that JSON escapes.
        write!(f, r#"{{"branch":"{}","hop":"{}"}}"#, self.branch, self.hop)
    }
}
