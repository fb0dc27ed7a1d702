//! The rules for a hop's header and payload.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::event::{self, MAX_INTEGER};
use crate::json::Json;
use crate::{AgentId, Algorithm, Branch, Hash, HopError, KeyId, Opening, Tenant, Timestamp, branch};

pub(crate) const GENESIS: &str = "GENESIS";
pub(crate) const TYPE: &str = "hop+jws";
const MEMBERS: [&str; 11] = ["v", "iss", "tenant", "ts", "trail", "branch", "nonce", "open", "join", "close", "event"];
const MAX_OPENED: usize = 256;
const MAX_ENTITLED: usize = 64;
const MAX_JOINED: usize = 256;
const MAX_NONCE_BYTES: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) algorithm: Algorithm,
    pub(crate) kid: KeyId,
    pub(crate) prev: Option<Hash>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Payload {
    pub(crate) author: AgentId,
    pub(crate) tenant: Tenant,
    pub(crate) claimed_time: Timestamp,
    pub(crate) trail: Option<Hash>,
    pub(crate) branch: Option<Branch>,
    pub(crate) opens: Box<[Opening]>,
    pub(crate) joins: Box<[Hash]>,
    pub(crate) closes: bool,
}

impl Header {
    pub(crate) fn read(json: &Json<'_>) -> Result<Self, HopError> {
        if json.member("crit").or(json.member("b64")).is_some() {
            return Err(HopError::malformed("the header may hold neither `crit` nor `b64`"));
        }
        let text_of = |name| text(json.member(name), name);
        let algorithm = match text_of("alg")? {
            "EdDSA" | "Ed25519" => Algorithm::Ed25519,
            "ES256" => Algorithm::Es256,
            _ => return Err(HopError::malformed("`alg` must be EdDSA, Ed25519 or ES256")),
        };
        if text_of("typ")? != TYPE {
            return Err(HopError::malformed("`typ` must be hop+jws"));
        }
        let prev = if text_of("prev")? == GENESIS { None } else { Some(parsed(json.member("prev"), "prev")?) };
        Ok(Self { algorithm, kid: parsed(json.member("kid"), "kid")?, prev })
    }
}

impl Payload {
    /// Reads everything but the event, which is returned for the caller to check.
    pub(crate) fn read<'j, 'a>(json: &'j Json<'a>, is_root: bool) -> Result<(Self, &'j Json<'a>), HopError> {
        let mut found = [None; MEMBERS.len()];
        for (key, value) in json.members().unwrap_or_default() {
            let at = MEMBERS.iter().position(|name| name == key).ok_or_else(|| unknown_member(key))?;
            found[at] = Some(value);
        }
        let [version, iss, tenant, ts, trail, branch, nonce, open, join, close, event] = found;

        if !matches!(version, Some(Json::Integer(1))) {
            return Err(HopError::malformed("`v` must be 1"));
        }
        let Some(&Json::Integer(millis @ 0..=MAX_INTEGER)) = ts else {
            return Err(HopError::malformed("`ts` must be milliseconds since 1970, as a plain integer below 2^53"));
        };
        if (is_root || nonce.is_some()) && !(1..=MAX_NONCE_BYTES).contains(&text(nonce, "nonce")?.len()) {
            return Err(HopError::malformed(format!("`nonce` must have 1 to {MAX_NONCE_BYTES} bytes")));
        }
        let branch: Option<Branch> = branch.map(|branch| parsed(Some(branch), "branch")).transpose()?;
        if is_root && (trail.is_some() || branch.as_ref().is_some_and(|branch| *branch != Branch::MAIN)) {
            return Err(HopError::malformed("a root has no `trail`, and no `branch` other than main"));
        }
        let payload = Self {
            author: parsed(iss, "iss")?,
            tenant: parsed(tenant, "tenant")?,
            claimed_time: Timestamp::from_millis(millis.unsigned_abs()),
            trail: if is_root { None } else { Some(parsed(trail, "trail")?) },
            branch,
            opens: open.map(openings).transpose()?.unwrap_or_default(),
            joins: join.map(joins).transpose()?.unwrap_or_default(),
            closes: match close {
                None => false,
                Some(Json::Flag(closes)) => *closes,
                Some(_) => return Err(HopError::malformed("`close` must be true, or left out")),
            },
        };
        if let Some(branch) = payload.branch.as_ref().filter(|_| !payload.opens.is_empty()) {
            branch.may_open()?;
        }
        Ok((payload, event.ok_or_else(|| HopError::malformed("`event` is missing"))?))
    }
}

fn openings(json: &Json<'_>) -> Result<Box<[Opening]>, HopError> {
    let members = json.members().filter(|members| members.len() <= MAX_OPENED);
    let members = members
        .ok_or_else(|| HopError::malformed(format!("`open` must be an object of at most {MAX_OPENED} names")))?;
    let opening = |(name, agents): &(std::borrow::Cow<'_, str>, Json<'_>)| {
        branch::validate_name(name.as_bytes())?;
        let agents = agents.list().filter(|agents| (1..=MAX_ENTITLED).contains(&agents.len()));
        let agents =
            agents.ok_or_else(|| HopError::malformed(format!("`open.{name}` must list 1 to {MAX_ENTITLED} agents")))?;
        let agents = agents.iter().map(|agent| parsed(Some(agent), "open")).collect::<Result<_, _>>()?;
        Ok(Opening { name: name.as_ref().into(), agents })
    };
    members.iter().map(opening).collect()
}

fn joins(json: &Json<'_>) -> Result<Box<[Hash]>, HopError> {
    let hashes = json.list().filter(|hashes| hashes.len() <= MAX_JOINED);
    let hashes =
        hashes.ok_or_else(|| HopError::malformed(format!("`join` must be a list of at most {MAX_JOINED} hashes")))?;
    hashes.iter().map(|hash| parsed(Some(hash), "join")).collect()
}

fn text<'j>(json: Option<&'j Json<'_>>, name: &str) -> Result<&'j str, HopError> {
    let json = json.ok_or_else(|| HopError::malformed(format!("`{name}` is missing")))?;
    json.text().ok_or_else(|| HopError::malformed(format!("`{name}` must be a string")))
}

fn parsed<T: FromStr<Err = HopError>>(json: Option<&Json<'_>>, name: &str) -> Result<T, HopError> {
    text(json, name)?.parse().map_err(|cause| HopError::malformed(format!("`{name}`: {cause}")))
}

fn unknown_member(key: &str) -> HopError {
    // Quote the name only if it looks like an ordinary key. Anything else could be a secret.
    let named = if event::is_key(key) { format!(" `{key}`") } else { String::new() };
    HopError::malformed(format!("the payload has an unknown member{named}; free members belong in `event`"))
}
