//! Branch paths.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::HopError;
use crate::ids::text_type;

const MAX_DEPTH: usize = 64;
const MAX_NAME_BYTES: usize = 64;

text_type!(
    /// One linear chain in a trail, named by a path: `main`, `main/b`, `main/b/d`.
    Branch
);

impl Branch {
    /// The branch of every root.
    pub const MAIN: Self = Self(SmolStr::new_inline("main"));

    /// The branch that a hop on this one opens as `name`.
    pub fn child(&self, name: &str) -> Result<Self, HopError> {
        validate_name(name.as_bytes())?;
        self.may_open()?;
        Ok(Self([self.as_str(), "/", name].into_iter().collect()))
    }

    /// The branch that opens this one; `None` for `main`.
    pub fn parent(&self) -> Option<Self> {
        self.0.rsplit_once('/').map(|(parent, _)| Self(parent.into()))
    }

    /// The last name of the path.
    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub(crate) fn may_open(&self) -> Result<(), HopError> {
        if self.0.bytes().filter(|byte| *byte == b'/').count() + 1 < MAX_DEPTH {
            return Ok(());
        }
        Err(HopError::malformed(format!("no branch may be opened below a path of {MAX_DEPTH} names")))
    }

    fn validate(text: &str) -> Result<(), HopError> {
        let mut names = text.as_bytes().split(|byte| *byte == b'/');
        if names.next() != Some(b"main") {
            return Err(HopError::malformed("a branch must be `main` or start with `main/`"));
        }
        names.by_ref().take(MAX_DEPTH - 1).try_for_each(validate_name)?;
        match names.next() {
            Some(_) => Err(HopError::malformed(format!("a branch has at most {MAX_DEPTH} names"))),
            None => Ok(()),
        }
    }
}

pub(crate) fn validate_name(name: &[u8]) -> Result<(), HopError> {
    let allowed = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.iter().all(allowed) {
        return Ok(());
    }
    Err(HopError::malformed("a branch name must match [A-Za-z0-9_-]{1,64}"))
}
