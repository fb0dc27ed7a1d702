//! Audit events from A2A traffic, with no I/O of its own.
//!
//! | to | use |
//! | --- | --- |
//! | follow live traffic, v0.3 or v1.0, JSON-RPC or REST | [`wire`], then an [`Observer`] |
//! | read a capture | [`har`] |
//! | report from inside an agent | [`Report`] |
//! | rebuild a task, or compare it with what its agent says | [`replay`] |
//! | look for defects, bursts and stripped cards | [`findings`] |
//! | verify or sign an Agent Card | [`card`] |
//!
//! Text reaches an [`AuditEvent`] only as [`Safe`], which a [`Redactor`] makes.
//!
//! ```
//! use hopseal_a2a::wire::{Call, Replies, Request};
//! use hopseal_a2a::{MemoryKeys, Observer, Redactor};
//! use hopseal_core::Timestamp;
//!
//! let keys = MemoryKeys::default();
//! let redactor = Redactor::new(&keys, "acme");
//! let mut observer = Observer::default();
//! let now = Timestamp::from_seconds(1_800_000_000);
//!
//! let body = br#"{"message": {"parts": [{"text": "pay the invoice"}]}}"#;
//! let request = Request::new("POST", "https://billing.example/message:send", &[], body);
//! let call = Call::read(&request, &redactor).expect("an A2A route");
//! let mut exchange = observer.start(call, now);
//!
//! let mut replies = Replies::new(200, "application/json");
//! replies.push(br#"{"task": {"id": "t-1", "status": {"state": "TASK_STATE_WORKING"}}}"#, &redactor);
//! for reply in replies.finish(&redactor) {
//!     observer.observe(&mut exchange, reply, now);
//! }
//! let events = observer.finish(exchange, now);
//! assert_eq!(events[0].to_event().text("to"), Some("TASK_STATE_WORKING"));
//! ```

pub mod card;
mod event;
pub mod findings;
pub mod har;
mod observer;
mod recent;
mod redact;
pub mod replay;
mod state;
mod timeline;
pub mod wire;

pub use event::{Anomaly, AuditEvent, Authorization, Caller, Change, Channel, Detail, Incident, Refusal, Trigger};
pub use observer::{Exchange, Observer, Report};
pub use redact::{Basis, Keys, MemoryKeys, Opening, Principal, Redactor, Safe, Secret, TenantKeys};
pub use state::{TaskState, UnknownState};
