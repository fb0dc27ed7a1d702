//! Reads a reply, whole or as a stream of events.

use std::num::NonZeroUsize;
use std::sync::Arc;

use hopseal_core::Timestamp;
use sse_core::{SseDecoder, SseEvent};

use super::content::{Content, content, metadata};
use super::json::Object;
use crate::timeline::{AgentTime, agent_time};
use crate::{Redactor, Safe, TaskState};

/// The largest reply, or event of a stream, that is read.
const MAX_BODY_BYTES: usize = 192 << 20;
/// The most tasks and artifacts that are read from one message. Each takes as little as 3 bytes to send, and becomes
/// a signed hop.
const MAX_ITEMS: usize = 16_384;
/// About what one task, artifact or error takes in a [`Reply`], with its digests.
const ITEM_BYTES: usize = 320;
/// Nanoseconds and an offset fit. A longer time has an annotation, which could hold anything.
const MAX_TIME_BYTES: usize = 35;

/// The ErrorInfo reasons of codes -32001 and down.
const REASONS: [&str; 9] = [
    "TASK_NOT_FOUND",
    "TASK_NOT_CANCELABLE",
    "PUSH_NOTIFICATION_NOT_SUPPORTED",
    "UNSUPPORTED_OPERATION",
    "CONTENT_TYPE_NOT_SUPPORTED",
    "INVALID_AGENT_RESPONSE",
    "EXTENDED_AGENT_CARD_NOT_CONFIGURED",
    "EXTENSION_SUPPORT_REQUIRED",
    "VERSION_NOT_SUPPORTED",
];

/// One whole reply or one event of a stream, with nothing sensitive left in it.
#[derive(Clone, Debug)]
pub struct Reply {
    pub(crate) said: Said,
    pub(crate) streamed: bool,
    /// When it had certainly arrived, if a capture doesn't give the time itself.
    pub(crate) arrived_by: Option<Timestamp>,
    is_truncated: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Said {
    Updates(Vec<Update>),
    Message {
        task_id: Option<Safe>,
        context_id: Option<Safe>,
        digest: Option<Safe>,
    },
    Card {
        served: Arc<[u8]>,
        digest: Safe,
    },
    Fault(Fault),
    /// A success with nothing in it to record.
    Nothing,
    /// A success whose body isn't a JSON object, or is too large.
    Unreadable,
}

/// What a Task, a status update or an artifact update says.
#[derive(Clone, Debug)]
pub(crate) struct Update {
    pub(crate) task_id: Safe,
    pub(crate) context_id: Option<Safe>,
    pub(crate) status: Option<Status>,
    pub(crate) artifacts: Vec<Artifact>,
    /// Whether it has a member that is specific to A2A, beyond an id and a status.
    marked: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Status {
    /// The error is a state that A2A doesn't define.
    pub(crate) state: Result<TaskState, Safe>,
    pub(crate) time: Option<(AgentTime, Safe)>,
    pub(crate) message_digest: Option<Safe>,
    pub(crate) metadata_digest: Option<Safe>,
}

#[derive(Clone, Debug)]
pub(crate) struct Artifact {
    pub(crate) id: Option<Safe>,
    pub(crate) name: Option<Safe>,
    pub(crate) digest: Safe,
    pub(crate) metadata_digest: Option<Safe>,
    pub(crate) append: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Fault {
    /// A JSON-RPC code, which is negative, or an HTTP status.
    pub(crate) code: Option<i32>,
    pub(crate) digest: Option<Safe>,
    /// Whether the error's text says that the task is finished. v0.3 has no error code for that.
    pub(crate) says_terminal: bool,
}

/// Counts the tasks and artifacts of one message against [`MAX_ITEMS`].
#[derive(Default)]
pub(super) struct ItemCount(usize);

impl ItemCount {
    /// Counts one more, and says whether it may be read.
    fn admit(&mut self) -> bool {
        self.0 += 1;
        !self.is_over_limit()
    }

    pub(super) fn is_over_limit(&self) -> bool {
        self.0 > MAX_ITEMS
    }
}

impl Update {
    pub(crate) fn state(&self) -> Option<TaskState> {
        self.status.as_ref()?.state.as_ref().ok().copied()
    }
}

impl Said {
    pub(crate) fn updates(&self) -> &[Update] {
        match self {
            Self::Updates(updates) => updates,
            _ => &[],
        }
    }

    pub(crate) fn records(&self) -> usize {
        match self {
            Self::Updates(updates) => updates.iter().map(|update| 1 + update.artifacts.len()).sum(),
            Self::Message { .. } | Self::Card { .. } | Self::Fault(_) => 1,
            Self::Nothing | Self::Unreadable => 0,
        }
    }

    /// Whether this could hardly have come from another protocol.
    pub(crate) fn is_surely_a2a(&self) -> bool {
        self.updates().iter().any(|update| update.marked) || matches!(self, Self::Card { .. })
    }
}

/// Reads the body of one response as it arrives.
pub struct Replies {
    status: u16,
    stream: Option<SseDecoder>,
    /// `None` once it is too large.
    whole: Option<Vec<u8>>,
}

impl Replies {
    /// For a response with this status and `Content-Type`.
    pub fn new(status: u16, content_type: &str) -> Self {
        let is_stream = is_success(status) && content_type.to_ascii_lowercase().contains("text/event-stream");
        Self { status, stream: is_stream.then(decoder), whole: Some(Vec::new()) }
    }

    /// Whether the body is an SSE stream.
    pub fn is_stream(&self) -> bool {
        self.stream.is_some()
    }

    /// Takes more of the body, with no content encoding, and gives the stream's events that are now complete.
    ///
    /// A decoded event can be many times larger than its text, so give a long stream in pieces.
    pub fn push(&mut self, mut bytes: &[u8], redactor: &Redactor<'_>) -> Vec<Reply> {
        let Some(stream) = &mut self.stream else {
            self.whole.take_if(|whole| whole.len() + bytes.len() > MAX_BODY_BYTES);
            if let Some(whole) = &mut self.whole {
                whole.extend_from_slice(bytes);
            }
            return Vec::new();
        };
        let replies = std::iter::from_fn(|| stream.next(&mut bytes)).filter_map(|event| match event {
            Ok(SseEvent::Message(event)) => {
                Some(Reply::read(event.data.as_bytes(), None, event.event == "error", redactor))
            }
            Ok(SseEvent::Retry(_)) => None,
            Err(_) => Some(Reply::new(Said::Unreadable)),
        });
        replies.map(|reply| Reply { streamed: true, ..reply }).collect()
    }

    /// Ends the body, and gives the whole reply, or a last event that no blank line followed.
    pub fn finish(mut self, redactor: &Redactor<'_>) -> Vec<Reply> {
        match self.stream {
            Some(_) => self.push(b"\n\n", redactor),
            None => vec![Reply::whole(self.status, &self.whole.unwrap_or_default(), redactor)],
        }
    }
}

impl Reply {
    /// Reads a reply that isn't a stream and is all at hand.
    pub fn whole(status: u16, body: &[u8], redactor: &Redactor<'_>) -> Self {
        match status {
            204 | 300..400 => Self::new(Said::Nothing),
            _ => Self::read(body, (!is_success(status)).then_some(status), false, redactor),
        }
    }

    fn new(said: Said) -> Self {
        Self { said, streamed: false, arrived_by: None, is_truncated: false }
    }

    /// Stands for a stream that broke before its first event.
    pub(crate) fn broken_stream() -> Self {
        Self { streamed: true, ..Self::new(Said::Fault(Fault::default())) }
    }

    fn read(bytes: &[u8], failure: Option<u16>, is_error_event: bool, redactor: &Redactor<'_>) -> Self {
        let mut items = ItemCount::default();
        let said = read_body(bytes, failure, is_error_event, &mut items, redactor);
        Self { is_truncated: items.is_over_limit(), ..Self::new(said) }
    }

    /// How many tasks, artifacts, messages, cards and errors it holds. Each may become a record.
    pub fn records(&self) -> usize {
        self.said.records()
    }

    /// Whether it has more than 16,384 tasks and artifacts, so that the rest of them weren't read.
    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    /// About how much memory it holds.
    pub(crate) fn footprint(&self) -> usize {
        let card = if let Said::Card { served, .. } = &self.said { served.len() } else { 0 };
        size_of::<Self>() + self.records() * ITEM_BYTES + card
    }

    /// The tasks that it shows, each with its state if it gives one.
    pub fn tasks(&self) -> impl Iterator<Item = (&Safe, Option<TaskState>)> {
        self.said.updates().iter().map(|update| (&update.task_id, update.state()))
    }

    /// The JSON-RPC code or the HTTP status, if it is an error.
    pub fn fault_code(&self) -> Option<i32> {
        if let Said::Fault(fault) = &self.said { fault.code } else { None }
    }

    /// Whether the agent answered with success, in a body that couldn't be read.
    pub fn is_unreadable(&self) -> bool {
        matches!(self.said, Said::Unreadable)
    }
}

fn is_success(status: u16) -> bool {
    (200..300).contains(&status)
}

fn decoder() -> SseDecoder {
    SseDecoder::with_limit(NonZeroUsize::MIN.saturating_add(MAX_BODY_BYTES))
}

/// The data of each event, including a last one that no blank line follows.
pub(super) fn events_in(mut stream: &[u8]) -> impl Iterator<Item = String> {
    let mut decoder = decoder();
    let mut ending = &b"\n\n"[..];
    let events = std::iter::from_fn(move || decoder.next(&mut stream).or_else(|| decoder.next(&mut ending)));
    events.filter_map(|event| if let Ok(SseEvent::Message(event)) = event { Some(event.data) } else { None })
}

fn read_body(
    bytes: &[u8],
    failure: Option<u16>,
    is_error_event: bool,
    items: &mut ItemCount,
    redactor: &Redactor<'_>,
) -> Said {
    let body = Object::from_bytes(bytes);
    let error = body.as_ref().and_then(|body| body.object("error"));
    if failure.is_some() || is_error_event || error.is_some() {
        return Said::Fault(read_fault(&error.or(body).unwrap_or_default(), failure, bytes, redactor));
    }
    let Some(body) = body else { return Said::Unreadable };
    let wrapped = body.raw("result");
    let result = wrapped.and_then(Object::from_raw).unwrap_or(body);
    if ["capabilities", "supportedInterfaces", "skills"].iter().any(|name| result.raw(name).is_some())
        && result.raw("name").is_some()
    {
        let served = wrapped.map_or(bytes, |raw| raw.get().as_bytes());
        return Said::Card { served: served.into(), digest: redactor.digest(served) };
    }
    read_result(&result, items, redactor)
}

fn read_fault(error: &Object<'_>, status: Option<u16>, bytes: &[u8], redactor: &Redactor<'_>) -> Fault {
    let by_reason = error.objects("details").chain(error.objects("data")).find_map(|info| {
        let reason = info.text("reason")?;
        REASONS.iter().zip(1..).find(|(known, _)| **known == reason).map(|(_, nth)| -32000 - nth)
    });
    let status = status.map(i32::from);
    let own = error.parsed::<i32>("code");
    let text = error.text("message");
    let digested = text.as_deref().map_or(bytes, str::as_bytes);
    Fault {
        code: (status.filter(|status| matches!(status, 401 | 403)))
            .or(by_reason)
            .or(own.filter(|code| *code < 0))
            .or(status)
            .or(own),
        digest: (!digested.is_empty()).then(|| redactor.digest(digested)),
        says_terminal: text.is_some_and(|text| text.contains("terminal state") || text.contains("current state")),
    }
}

/// Reads a Task, a list of them, an update or a message, in its v1.0 wrapper or with v0.3's `kind`.
pub(super) fn read_result(result: &Object<'_>, items: &mut ItemCount, redactor: &Redactor<'_>) -> Said {
    if result.raw("tasks").is_some() {
        let updates = result.objects("tasks").filter_map(|task| read_update(&task, false, items, redactor));
        return Said::Updates(updates.collect());
    }
    let inner = ["task", "statusUpdate", "artifactUpdate"].into_iter().find_map(|name| result.object(name));
    if let Some(update) = read_update(inner.as_ref().unwrap_or(result), inner.is_some(), items, redactor) {
        return Said::Updates(vec![update]);
    }
    let inner = result.object("message").or_else(|| result.object("msg"));
    let message = inner.as_ref().unwrap_or(result);
    match content(message) {
        Some(content) => Said::Message {
            task_id: message.scalar("taskId").map(|id| redactor.id(&id)),
            context_id: message.scalar("contextId").map(|id| redactor.id(&id)),
            digest: Some(redactor.digest_content(&content)),
        },
        None => Said::Nothing,
    }
}

fn read_update(update: &Object<'_>, wrapped: bool, items: &mut ItemCount, redactor: &Redactor<'_>) -> Option<Update> {
    let task_id = update.scalar("taskId").or_else(|| update.scalar("id"))?;
    let status = update.object("status");
    let mut artifacts = update.object("artifact").into_iter().chain(update.objects("artifacts")).peekable();
    if status.is_none() && artifacts.peek().is_none() || !items.admit() {
        return None;
    }
    let status = status.map(|status| read_status(&status, update, redactor));
    let append = update.parsed("append") == Some(true);
    let artifacts = artifacts.take_while(|_| items.admit());
    let artifacts = artifacts.map(|artifact| read_artifact(&artifact, append, redactor)).collect();
    let context_id = update.scalar("contextId").map(|id| redactor.id(&id));
    let has_kind =
        update.text("kind").is_some_and(|kind| ["task", "status-update", "artifact-update"].contains(&&*kind));
    let has_known_state =
        status.as_ref().is_some_and(|status| status.state.as_ref().is_ok_and(|state| *state != TaskState::Unspecified));
    Some(Update {
        task_id: redactor.id(&task_id),
        marked: has_kind || context_id.is_some() || has_known_state || wrapped && update.raw("taskId").is_some(),
        context_id,
        status,
        artifacts,
    })
}

fn read_status(status: &Object<'_>, holder: &Object<'_>, redactor: &Redactor<'_>) -> Status {
    let state = status.raw("state").map(|raw| status.text("state").unwrap_or(raw.get().into()));
    let time = status.text("timestamp").filter(|text| text.len() <= MAX_TIME_BYTES && !text.contains('['));
    // The v0.3 proto calls the message `update`.
    let message = status.object("message").or_else(|| status.object("update"));
    Status {
        // ProtoJSON leaves out an enum's default.
        state: state.map_or(Ok(TaskState::Unspecified), |text| text.parse().map_err(|_| redactor.name(&text))),
        time: time.and_then(|text| Some((agent_time(&text)?, Safe::vetted(&text)))),
        message_digest: message.as_ref().and_then(content).map(|content| redactor.digest_content(&content)),
        metadata_digest: metadata(holder).map(|metadata| redactor.digest_content(&metadata)),
    }
}

fn read_artifact(artifact: &Object<'_>, append: bool, redactor: &Redactor<'_>) -> Artifact {
    Artifact {
        id: artifact.scalar("artifactId").map(|id| redactor.id(&id)),
        name: artifact.text("name").map(|name| redactor.artifact_name(&name)),
        digest: redactor.digest_content(&content(artifact).unwrap_or(Content::bytes(b""))),
        metadata_digest: metadata(artifact).map(|metadata| redactor.digest_content(&metadata)),
        append,
    }
}
