//! The headers that tie requests to branches, and the checks on what they carry.

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use base64_simd::URL_SAFE_NO_PAD;
use foldhash::HashSet;
use hmac::{Hmac, KeyInit, Mac};
use hopseal_core::{AgentId, Delivery, Hash, Standing, Timestamp, TrailId};
use hopseal_engine::a2a::{Keys, Opening, Secret};
use parking_lot::Mutex;
use sha2::Sha256;

use crate::Error;
use crate::branches::Place;
use crate::sidecar::Shared;

/// The header that names an inbound request to the agent. Copied onto a call, it links the two.
pub const CONTEXT: HeaderName = HeaderName::from_static("hopseal-context");
pub(crate) const TARGET: HeaderName = HeaderName::from_static("hopseal-target");
pub(crate) const CALL: HeaderName = HeaderName::from_static("hopseal-call");
pub(crate) const HOP: HeaderName = HeaderName::from_static("hopseal-hop");
/// Asks whose sidecar this is, and answers.
pub(crate) const AGENT: HeaderName = HeaderName::from_static("hopseal-agent");

/// How far a call's time may be from ours, either way.
const CALL_LIFE_MILLIS: u64 = 5 * 60 * 1000;

/// Handles carry their branch under a MAC, so they outlive a restart and can't be guessed.
pub(crate) struct Handles(Hmac<Sha256>);

impl Handles {
    pub(crate) fn new(keys: &dyn Keys) -> Self {
        let secret = keys.get_or_insert("sidecar/handles", Secret::new(rand::random()));
        let block: [u8; 64] = std::array::from_fn(|at| secret.get(at).copied().unwrap_or_default());
        Self(Hmac::new(&block.into()))
    }

    pub(crate) fn make(&self, Place { trail, branch }: &Place) -> Option<HeaderValue> {
        let text = format!("{} {branch} {}", trail.root, trail.tenant);
        let tag = self.0.clone().chain_update(&text).finalize().into_bytes();
        URL_SAFE_NO_PAD.encode_to_string([&tag[..], text.as_bytes()].concat()).try_into().ok()
    }

    pub(crate) fn read(&self, handle: &[u8]) -> Option<Place> {
        let bytes = URL_SAFE_NO_PAD.decode_to_vec(handle).ok()?;
        let (tag, text) = bytes.split_at_checked(32)?;
        self.0.clone().chain_update(text).verify_slice(tag).ok()?;
        let mut words = std::str::from_utf8(text).ok()?.splitn(3, ' ');
        let (root, branch, tenant) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?, words.next()?);
        Some(Place { trail: TrailId { tenant: tenant.parse().ok()?, root }, branch })
    }
}

/// The branches that recent calls opened for us. Entering one twice would be a fork.
pub(crate) struct SeenCalls {
    started: Timestamp,
    /// When the young set was begun, that set, and the old one.
    sets: Mutex<(Timestamp, HashSet<u64>, HashSet<u64>)>,
}

impl SeenCalls {
    pub(crate) fn new(started: Timestamp) -> Self {
        Self { started, sets: Mutex::new((started, HashSet::default(), HashSet::default())) }
    }

    fn is_new(&self, Place { trail, branch }: &Place, now: Timestamp) -> bool {
        let hash = Hash::of(&[&trail.root.0, branch.as_str().as_bytes()]).0;
        let key = u64::from_le_bytes(std::array::from_fn(|at| hash[at]));
        let (since, young, old) = &mut *self.sets.lock();
        if now.millis().saturating_sub(since.millis()) > 2 * CALL_LIFE_MILLIS {
            (*since, *old) = (now, std::mem::take(young));
        }
        !old.contains(&key) && young.insert(key)
    }
}

/// A caller's `call` hop that opens a branch for us.
pub(crate) struct Invitation {
    pub(crate) call: Delivery,
    pub(crate) name: String,
}

/// Why something isn't linked, as it stands in a record.
pub(crate) type LinkError = &'static str;

/// A key for one call's body digest.
pub(crate) fn new_opening() -> Opening {
    Opening::from(rand::random::<[u8; 32]>())
}

pub(crate) fn call_header(call: &Delivery, key: &Opening) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("{}; key={key}", call.hop())).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Takes out all of our headers, which neither an agent nor a stranger may pass along.
pub(crate) fn strip(headers: &mut HeaderMap) {
    for name in [CONTEXT, TARGET, CALL, HOP, AGENT] {
        headers.remove(name);
    }
}

impl Shared {
    fn genuine(&self, jws: &[u8]) -> Result<Delivery, LinkError> {
        let delivery =
            Delivery::parse(jws).ok().filter(|delivery| delivery.hop().bound_to() == Some(delivery.branch()));
        let checked = self.instance.trust().check(delivery.ok_or("malformed")?).map_err(|_| "bad_signature")?;
        match checked.standing() {
            Standing::Good => Ok(checked.delivery().clone()),
            Standing::UnknownKey => Err("unknown_signer"),
            Standing::OutsideTenant => Err("outside_tenant"),
            Standing::Revoked | Standing::OutsideValidity => Err("key_not_valid"),
        }
    }

    /// Checks what can be told from a `Hopseal-Call` header and the body alone.
    pub(crate) fn invitation(&self, header: &HeaderValue, body: &[u8]) -> Result<Invitation, LinkError> {
        let (jws, key) = header.to_str().ok().and_then(|text| text.split_once("; key=")).ok_or("malformed")?;
        let (key, call): (Opening, _) = (key.parse().map_err(|_| "malformed")?, self.genuine(jws.as_bytes())?);
        let (hop, event) = (call.hop(), call.hop().event());
        let opening = hop.opens().iter().find(|opening| **opening.agents() == [self.id().clone()]);
        let name = opening.filter(|_| event.kind() == "call").ok_or("not_for_this_agent")?.name().to_owned();
        if !self.may_sign_in(hop.tenant()) {
            return Err("outside_tenant");
        }
        if event.text("call_digest") != Some(&key.digest(body)) {
            return Err("other_request");
        }
        if hop.claimed_time().millis().abs_diff(self.instance.now().millis()) > CALL_LIFE_MILLIS {
            return Err("stale");
        }
        Ok(Invitation { call, name })
    }

    /// Takes the branch that an invitation opens, and says whether it was still free.
    pub(crate) async fn claim(&self, Invitation { call, name }: &Invitation) -> Result<bool, Error> {
        let Ok(branch) = call.branch().child(name) else { return Ok(false) };
        let place = Place { trail: call.hop().trail(), branch };
        if !self.seen_calls.is_new(&place, self.instance.now()) {
            return Ok(false);
        }
        if call.hop().claimed_time().millis() > self.seen_calls.started.millis() + CALL_LIFE_MILLIS {
            return Ok(true);
        }
        // An earlier run may have served it.
        let history = self.instance.trail(&place.trail).await?;
        Ok(history.is_none_or(|history| self.own_hops(&history).all(|hop| *hop.branch() != place.branch)))
    }

    /// Checks the hop that a callee handed back, which could otherwise be a sibling's.
    pub(crate) fn returned_hop(&self, jws: &[u8], callee: &AgentId, opened: &Place) -> Result<Delivery, LinkError> {
        let hop = self.genuine(jws)?;
        if hop.hop().author() != callee {
            return Err("other_author");
        }
        if Place::of(&hop) == *opened { Ok(hop) } else { Err("other_branch") }
    }
}
