//! The headers that tie requests to branches, and the checks on what they carry.

use std::sync::Arc;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use base64_simd::URL_SAFE_NO_PAD;
use foldhash::HashSet;
use hmac::{Hmac, KeyInit, Mac};
use hopseal_core::{AgentId, Delivery, Event, Hash, Standing, Timestamp, TrailId};
use hopseal_engine::a2a::wire::Call;
use hopseal_engine::a2a::{Keys, Opening, Safe, Secret};
use parking_lot::Mutex;
use sha2::Sha256;

use crate::Error;
use crate::branches::BranchId;
use crate::writer::HopWriter;

/// The header that identifies an inbound request to the agent. Copy it onto a call to link the two.
pub const CONTEXT: HeaderName = HeaderName::from_static("hopseal-context");
/// The URL that the agent wants to call through the `local` address.
pub(crate) const TARGET: HeaderName = HeaderName::from_static("hopseal-target");
/// The caller's `call` hop, and the key of its body digest.
pub(crate) const CALL: HeaderName = HeaderName::from_static("hopseal-call");
/// The callee's latest hop.
pub(crate) const HOP: HeaderName = HeaderName::from_static("hopseal-hop");
/// In a request, asks for the id of the sidecar's agent. In the response, gives it.
pub(crate) const AGENT: HeaderName = HeaderName::from_static("hopseal-agent");

/// How far the time in a `call` hop may be from our clock, in either direction.
const MAX_CALL_AGE_MILLIS: u64 = 5 * 60 * 1000;

/// Why something isn't linked: the `link_error` in a record.
pub(crate) type LinkError = &'static str;

/// Converts between branches and values of [`CONTEXT`]. A handle is the branch's id under a MAC, so it survives a
/// restart and can't be guessed.
pub(crate) struct ContextHandles {
    mac: Hmac<Sha256>,
}

impl ContextHandles {
    pub(crate) fn new(keys: &dyn Keys) -> Self {
        let secret = keys.get_or_insert("sidecar/handles", Secret::new(rand::random()));
        let padded: [u8; 64] = std::array::from_fn(|at| secret.get(at).copied().unwrap_or_default());
        Self { mac: Hmac::new(&padded.into()) }
    }

    pub(crate) fn encode(&self, BranchId { trail, branch }: &BranchId) -> Option<HeaderValue> {
        let text = format!("{} {branch} {}", trail.root, trail.tenant);
        let tag = self.mac.clone().chain_update(&text).finalize().into_bytes();
        URL_SAFE_NO_PAD.encode_to_string([&tag[..], text.as_bytes()].concat()).try_into().ok()
    }

    pub(crate) fn decode(&self, handle: &[u8]) -> Option<BranchId> {
        let bytes = URL_SAFE_NO_PAD.decode_to_vec(handle).ok()?;
        let (tag, text) = bytes.split_at_checked(32)?;
        self.mac.clone().chain_update(text).verify_slice(tag).ok()?;
        let mut words = std::str::from_utf8(text).ok()?.splitn(3, ' ');
        let root = words.next()?.parse().ok()?;
        let branch = words.next()?.parse().ok()?;
        let tenant = words.next()?.parse().ok()?;
        Some(BranchId { trail: TrailId { tenant, root }, branch })
    }
}

/// A caller's `call` hop, and the branch that it opens for this agent.
pub(crate) struct CallLink {
    pub(crate) call: Delivery,
    pub(crate) branch_name: String,
}

impl CallLink {
    /// Whether the hop has the request's method and task. Its digest covers only the body, and REST puts these in the
    /// path.
    pub(crate) fn describes(&self, call: &Call) -> bool {
        let event = self.call.hop().event();
        event.text("method") == call.operation().method() && is_same_task(event.text("callee_task"), call.task_id())
    }
}

/// Checks the hops that other sidecars send.
pub(crate) struct LinkChecker {
    writer: Arc<HopWriter>,
    started: Timestamp,
    claimed: Mutex<ClaimedBranches>,
}

impl LinkChecker {
    pub(crate) fn new(writer: Arc<HopWriter>) -> Self {
        let started = writer.now();
        let claimed = ClaimedBranches { rotated: started, current: HashSet::default(), previous: HashSet::default() };
        Self { writer, started, claimed: Mutex::new(claimed) }
    }

    /// Checks a `Hopseal-Call` header against the trust and the request's body.
    pub(crate) fn check_call(&self, header: &HeaderValue, body: &[u8]) -> Result<CallLink, LinkError> {
        let (jws, key) = header.to_str().ok().and_then(|text| text.split_once("; key=")).ok_or("malformed")?;
        let digest_key: Opening = key.parse().map_err(|_| "malformed")?;
        let call = self.verify(jws.as_bytes())?;
        let hop = call.hop();
        let event = hop.event();
        let opening = hop.opens().iter().find(|opening| **opening.agents() == [self.writer.agent_id().clone()]);
        let branch_name = match opening {
            Some(opening) if event.kind() == "call" => opening.name().to_owned(),
            _ => return Err("not_for_this_agent"),
        };
        if !self.writer.may_sign_in(hop.tenant()) {
            return Err("outside_tenant");
        }
        if event.text("call_digest") != Some(&digest_key.digest(body)) {
            return Err("other_request");
        }
        if hop.claimed_time().millis().abs_diff(self.writer.now().millis()) > MAX_CALL_AGE_MILLIS {
            return Err("stale");
        }
        Ok(CallLink { call, branch_name })
    }

    /// Claims the branch that a call opens. Returns false if it was claimed before: entering it again would fork it.
    pub(crate) async fn claim_branch(&self, CallLink { call, branch_name }: &CallLink) -> Result<bool, Error> {
        let Ok(branch) = call.branch().child(branch_name) else { return Ok(false) };
        let id = BranchId { trail: call.hop().trail(), branch };
        if !self.claimed.lock().insert(&id, self.writer.now()) {
            return Ok(false);
        }
        if call.hop().claimed_time().millis() > self.started.millis() + MAX_CALL_AGE_MILLIS {
            return Ok(true);
        }
        // The call is old enough to have been served before this process started, which only the log can show.
        let history = self.writer.instance.trail(&id.trail).await?;
        Ok(history.is_none_or(|history| self.writer.own_hops(&history).all(|hop| *hop.branch() != id.branch)))
    }

    /// Checks that the hop which a callee returned belongs to this call, and not to another one.
    pub(crate) fn check_returned_hop(
        &self,
        jws: &[u8],
        callee: &AgentId,
        branch: &BranchId,
        task_id: Option<&Safe>,
    ) -> Result<Delivery, LinkError> {
        let hop = self.verify(jws)?;
        if hop.hop().author() != callee {
            return Err("other_author");
        }
        if BranchId::of(&hop) != *branch {
            return Err("other_branch");
        }
        let event = hop.hop().event();
        let their_task = event.text("task_id");
        if their_task.is_some() && task_id.is_some() && !is_same_task(their_task, task_id) {
            return Err("other_task");
        }
        Ok(hop)
    }

    /// Parses a hop, and checks that it is bound to its branch and signed by a trusted key.
    fn verify(&self, jws: &[u8]) -> Result<Delivery, LinkError> {
        let delivery = Delivery::parse(jws).map_err(|_| "malformed")?;
        if delivery.hop().bound_to() != Some(delivery.branch()) {
            return Err("malformed");
        }
        let checked = self.writer.instance.trust().check(delivery).map_err(|_| "bad_signature")?;
        match checked.standing() {
            Standing::Good => Ok(checked.delivery().clone()),
            Standing::UnknownKey => Err("unknown_signer"),
            Standing::OutsideTenant => Err("outside_tenant"),
            Standing::Revoked | Standing::OutsideValidity => Err("key_not_valid"),
        }
    }
}

/// Hashes of the branches that recent calls opened for this agent. Each is kept at least until its call is stale.
struct ClaimedBranches {
    /// When `current` was begun.
    rotated: Timestamp,
    current: HashSet<u64>,
    previous: HashSet<u64>,
}

impl ClaimedBranches {
    /// Returns whether the branch is new.
    fn insert(&mut self, BranchId { trail, branch }: &BranchId, now: Timestamp) -> bool {
        let hash = Hash::of(&[&trail.root.0, branch.as_str().as_bytes()]).0;
        let key = u64::from_le_bytes(std::array::from_fn(|at| hash[at]));
        if now.millis().saturating_sub(self.rotated.millis()) > 2 * MAX_CALL_AGE_MILLIS {
            self.rotated = now;
            self.previous = std::mem::take(&mut self.current);
        }
        !self.previous.contains(&key) && self.current.insert(key)
    }
}

/// An event of type `kind` for a request that concerns another agent's task. That task is given as `callee_task`.
pub(crate) fn describe_call(call: &Call, kind: &str, now: Timestamp) -> Event {
    let mut request = call.to_event(now);
    request.task_id = None;
    request.context_id = None;
    let event = request.to_event().with("type", kind);
    match call.task_id() {
        Some(id) => event.with("callee_task", &**id),
        None => event,
    }
}

/// An id that is unsafe to store becomes a digest under each sidecar's own key, so any two digests count as the same.
fn is_same_task(theirs: Option<&str>, ours: Option<&Safe>) -> bool {
    let is_digest = |id: &str| id.starts_with("digest:");
    match (theirs, ours) {
        (Some(theirs), Some(ours)) => theirs == &**ours || is_digest(theirs) && is_digest(ours),
        (None, None) => true,
        _ => false,
    }
}

/// A random key for the digest of one call's body.
pub(crate) fn new_digest_key() -> Opening {
    Opening::from(rand::random::<[u8; 32]>())
}

/// The value of [`CALL`].
pub(crate) fn call_header(call: &Delivery, digest_key: &Opening) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("{}; key={digest_key}", call.hop())).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Removes the sidecar's headers, so that neither an agent nor a client can pass one through.
pub(crate) fn remove_own_headers(headers: &mut HeaderMap) {
    for name in [CONTEXT, TARGET, CALL, HOP, AGENT] {
        headers.remove(name);
    }
}
