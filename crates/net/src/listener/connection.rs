//! The state of one connection: who its client is, and whether it is making progress.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

/// A connection counts as idle until it has transferred this many bytes, so a trickle doesn't protect it from eviction.
const PROGRESS_BYTES: usize = 4096;

/// A request extension: the connection that the request came on.
#[derive(Clone)]
pub struct Connection(Arc<Inner>);

/// Keeps a connection from being closed to make room, until it is dropped.
pub struct KeepOpen(Connection);

struct Inner {
    client: IpAddr,
    certificate: OnceLock<Vec<u8>>,
    state: Mutex<State>,
}

pub(super) struct State {
    /// How many [`KeepOpen`]s there are.
    keep_open_guards: usize,
    /// When a request last began or ended, or [`PROGRESS_BYTES`] had been transferred.
    idle_since: Instant,
    transferred_since_idle: usize,
    /// All bytes read and written.
    pub(super) transferred: u64,
    /// The bytes read while waiting for a request's headers. `None` during a request.
    pub(super) header_bytes: Option<usize>,
    /// Asks an event stream to write something, which shows whether the client is still there.
    pub(super) wants_ping: bool,
}

impl Connection {
    pub(super) fn new(peer: IpAddr) -> Self {
        let client = match peer.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let state = State {
            keep_open_guards: 0,
            idle_since: Instant::now(),
            transferred_since_idle: 0,
            transferred: 0,
            header_bytes: Some(0),
            wants_ping: false,
        };
        Self(Arc::new(Inner { client, certificate: OnceLock::new(), state: Mutex::new(state) }))
    }

    /// The client's address. For IPv6 it is the /64 network, since one host may use all of that.
    pub fn client(&self) -> IpAddr {
        self.0.client
    }

    /// The client certificate that the TLS handshake verified, in DER.
    pub fn certificate(&self) -> Option<&[u8]> {
        self.0.certificate.get().map(Vec::as_slice)
    }

    /// Protects the connection of an admitted request from eviction, however idle it is. Timeouts still apply.
    ///
    /// Move the guard into the response's body to keep it until the response is written.
    pub fn keep_open(&self) -> KeepOpen {
        self.state().keep_open_guards += 1;
        KeepOpen(self.clone())
    }

    pub(super) fn set_certificate(&self, der: &[u8]) {
        self.0.certificate.get_or_init(|| der.to_vec());
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }

    /// `None` while it has a [`KeepOpen`].
    pub(super) fn idle_since(&self) -> Option<Instant> {
        let state = self.state();
        (state.keep_open_guards == 0).then_some(state.idle_since)
    }
}

impl State {
    pub(super) fn begin_request(&mut self) {
        self.header_bytes = None;
        self.note_progress();
    }

    pub(super) fn end_request(&mut self) {
        self.header_bytes = Some(0);
        self.note_progress();
    }

    pub(super) fn note_read(&mut self, bytes: usize) {
        if let Some(header_bytes) = &mut self.header_bytes {
            *header_bytes = header_bytes.saturating_add(bytes);
        }
        self.note_transferred(bytes);
    }

    pub(super) fn note_transferred(&mut self, bytes: usize) {
        self.transferred += bytes as u64;
        self.transferred_since_idle += bytes;
        if self.transferred_since_idle >= PROGRESS_BYTES {
            self.note_progress();
        }
    }

    fn note_progress(&mut self) {
        self.idle_since = Instant::now();
        self.transferred_since_idle = 0;
    }
}

impl Drop for KeepOpen {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.keep_open_guards -= 1;
        state.note_progress();
    }
}
