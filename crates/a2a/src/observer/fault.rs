//! What an error reply means.

use crate::wire::{Fault, Operation};
use crate::{Authorization, Detail, Incident, Refusal};

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const INVALID_PARAMS: i32 = -32602;
const INTERNAL_ERROR: i32 = -32603;
const TASK_NOT_FOUND: i32 = -32001;
const TASK_NOT_CANCELABLE: i32 = -32002;
const UNSUPPORTED_OPERATION: i32 = -32004;
const INVALID_AGENT_RESPONSE: i32 = -32006;

pub(super) struct Circumstances {
    pub(super) operation: Operation,
    pub(super) names_task: bool,
    /// `None` if the task's state isn't known.
    pub(super) task_is_over: Option<bool>,
    /// Whether the stream has shown a result already.
    pub(super) served: bool,
}

impl Fault {
    /// Whether the server couldn't even tell which method was meant.
    pub(super) fn is_unparsed(&self) -> bool {
        matches!(self.code, Some(PARSE_ERROR | INVALID_REQUEST))
    }

    pub(super) fn explain(self, request: &Circumstances) -> (Detail, Option<Authorization>) {
        let Self { code, digest, says_terminal } = self;
        // The JavaScript SDK ends a task's first stream with -32004 when a second one resumes the task.
        if request.served {
            return (Detail::Error { code, digest }, Some(Authorization::Allowed));
        }
        let is_live =
            request.operation.is_message() || matches!(request.operation, Operation::Subscribe | Operation::Cancel);
        let is_over = request.names_task
            && is_live
            && (says_terminal
                || request
                    .task_is_over
                    .unwrap_or(request.operation == Operation::Send && code == Some(UNSUPPORTED_OPERATION)));
        let security = |incident| Detail::Security { incident, code };
        let reason = match code {
            Some(401) => return (security(Incident::AuthenticationFailed), Some(Authorization::Unauthenticated)),
            Some(403) => return (security(Incident::Denied), Some(Authorization::Denied)),
            Some(429) => Refusal::RateLimited,
            Some(TASK_NOT_FOUND) => Refusal::TaskNotFound,
            Some(404) if request.names_task => Refusal::TaskNotFound,
            Some(INTERNAL_ERROR | INVALID_AGENT_RESPONSE | 500 | 502..) => {
                return (Detail::Error { code, digest }, None);
            }
            Some(TASK_NOT_CANCELABLE) if !is_over => Refusal::NotCancelable,
            Some(409) if !is_over && request.operation == Operation::Cancel => Refusal::NotCancelable,
            None | Some(-32009..=-32002 | INVALID_PARAMS | 400 | 409 | 422) if is_over => Refusal::TaskOver,
            Some(PARSE_ERROR | INVALID_PARAMS..=INVALID_REQUEST | 400 | 413 | 422) => {
                return (security(Incident::MalformedRequest), None);
            }
            Some(-32009..=-32003 | 405 | 415 | 501) => Refusal::Unsupported,
            Some(_) => Refusal::Other,
            None => return (Detail::Error { code, digest }, None),
        };
        (Detail::Refused { reason, code, digest }, None)
    }
}
