//! The nine task states, in every spelling.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The state of an A2A task. Read from any version's spelling; shown and stored in v1.0's.
///
/// ```
/// # use hopseal_a2a::TaskState;
/// for spelling in ["TASK_STATE_CANCELED", "TASK_STATE_CANCELLED", "canceled", "5"] {
///     assert_eq!(spelling.parse(), Ok(TaskState::Canceled));
/// }
/// assert!("paused".parse::<TaskState>().is_err());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaskState {
    /// The agent didn't say; `unknown` in v0.3.
    Unspecified,
    /// Acknowledged.
    Submitted,
    /// Being worked on.
    Working,
    /// Done. Terminal.
    Completed,
    /// Ended by an error. Terminal.
    Failed,
    /// Canceled. Terminal.
    Canceled,
    /// Waiting for input. Interrupted.
    InputRequired,
    /// The agent chose not to do it. Terminal.
    Rejected,
    /// Waiting for a credential or an approval, and granting nothing. Interrupted.
    AuthRequired,
}

/// A name or number that no version of A2A gives to a state.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "not a task state; use submitted, working, completed, failed, canceled, rejected, input-required, auth-required \
     or unknown, or a TASK_STATE_ name"
)]
pub struct UnknownState;

/// In order of enum number, with the v1.0 and the v0.3 JSON spelling.
const STATES: [(TaskState, &str, &str); 9] = [
    (TaskState::Unspecified, "TASK_STATE_UNSPECIFIED", "unknown"),
    (TaskState::Submitted, "TASK_STATE_SUBMITTED", "submitted"),
    (TaskState::Working, "TASK_STATE_WORKING", "working"),
    (TaskState::Completed, "TASK_STATE_COMPLETED", "completed"),
    (TaskState::Failed, "TASK_STATE_FAILED", "failed"),
    (TaskState::Canceled, "TASK_STATE_CANCELED", "canceled"),
    (TaskState::InputRequired, "TASK_STATE_INPUT_REQUIRED", "input-required"),
    (TaskState::Rejected, "TASK_STATE_REJECTED", "rejected"),
    (TaskState::AuthRequired, "TASK_STATE_AUTH_REQUIRED", "auth-required"),
];
const CANCELLED_IN_V03_PROTO: &str = "TASK_STATE_CANCELLED";

impl TaskState {
    /// The v1.0 name.
    pub fn name(self) -> &'static str {
        STATES[self as usize].1
    }

    /// Every name that the state has in some version.
    pub fn spellings(self) -> impl Iterator<Item = &'static str> {
        let (_, current, legacy) = STATES[self as usize];
        [current, legacy].into_iter().chain((self == Self::Canceled).then_some(CANCELLED_IN_V03_PROTO))
    }

    /// Whether no other state may follow.
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    /// Whether the task waits for its client.
    pub fn is_interrupted(self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    /// Whether moving to this state from an interrupted one means that the task has resumed its work.
    pub(crate) fn goes_on(self) -> bool {
        matches!(self, Self::Submitted | Self::Working | Self::InputRequired | Self::Completed)
    }
}

impl FromStr for TaskState {
    type Err = UnknownState;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut states = STATES.iter().map(|(state, ..)| *state);
        match text.as_bytes() {
            [digit @ b'0'..=b'9'] => states.nth(usize::from(digit - b'0')),
            _ => states.find(|state| state.spellings().any(|name| name == text)),
        }
        .ok_or(UnknownState)
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(feature = "schema")]
impl schemars::JsonSchema for TaskState {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "TaskState".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "examples": ["TASK_STATE_FAILED", "failed"]})
    }
}

impl Serialize for TaskState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for TaskState {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        hopseal_core::Value::deserialize(deserializer)?.to_string().parse().map_err(serde::de::Error::custom)
    }
}
