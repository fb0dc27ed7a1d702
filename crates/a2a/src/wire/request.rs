//! Reads a request.

use std::sync::Arc;

use super::content::content;
use super::json::{Object, Raw};
use super::reply::{ItemCount, Said, read_result};
use super::route::{Address, Operation, decode, rest_route};
use crate::{Caller, Principal, Redactor, Safe};

const MAX_REFERENCES: usize = 256;
/// The observer looks up every prefix of a path, so what lies deeper than this counts as one segment.
const MAX_SEGMENTS: usize = 32;
const KEY_HEADERS: [&str; 4] = ["x-api-key", "api-key", "x-goog-api-key", "x-auth-token"];
const KEY_PARAMETERS: [&str; 5] = ["access_token", "api_key", "apikey", "key", "token"];

/// An HTTP request, as it was sent.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    method: &'a str,
    url: &'a str,
    headers: &'a [(&'a str, &'a str)],
    body: &'a [u8],
    agent: Option<&'a str>,
    principal: Option<Principal<'a>>,
    read_claims: bool,
}

impl<'a> Request<'a> {
    /// `url` is absolute. Header names may be in any case. `body` has no content encoding, and is empty if unknown.
    pub fn new(method: &'a str, url: &'a str, headers: &'a [(&'a str, &'a str)], body: &'a [u8]) -> Self {
        Self { method, url, headers, body, agent: None, principal: None, read_claims: false }
    }

    /// Names the agent that is called, or that sends the webhook. Otherwise the observer works it out from the URL.
    #[must_use]
    pub fn agent(self, agent: &'a str) -> Self {
        Self { agent: Some(agent), ..self }
    }

    /// Names the caller. Otherwise the record has a fingerprint of the credential.
    #[must_use]
    pub fn principal(self, principal: Principal<'a>) -> Self {
        Self { principal: Some(principal), ..self }
    }

    /// Takes the caller's name from an unchecked JWT or Basic credential, and marks it as claimed.
    ///
    /// Each new name costs a key, so don't use this where strangers can send requests.
    #[must_use]
    pub fn reading_claims(self) -> Self {
        Self { read_claims: true, ..self }
    }

    fn header(&self, name: &str) -> Option<&'a str> {
        self.headers.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }

    fn caller(&self, address: &Address, redactor: &Redactor<'_>) -> (Caller, Option<Safe>) {
        let in_url = address.parameter(&KEY_PARAMETERS);
        let (scheme, credential) = match self.header("authorization") {
            Some(header) => header.split_once(' ').map_or(("", Some(header)), |(scheme, rest)| (scheme, Some(rest))),
            None => {
                let in_header = KEY_HEADERS.iter().find_map(|name| self.header(name));
                ("", in_header.or(in_url.as_deref()).or(address.user_info()).or_else(|| self.header("cookie")))
            }
        };
        match (self.principal, credential.map(str::trim)) {
            (Some(principal), credential) => (redactor.named_caller(principal, credential), None),
            (None, Some(credential)) => (self.read_claims.then(|| redactor.claimed_caller(scheme, credential)))
                .flatten()
                .unwrap_or_else(|| (redactor.unnamed_caller(credential), None)),
            (None, None) => (Caller::default(), None),
        }
    }
}

/// A request that may be A2A, with nothing sensitive left in it.
#[derive(Clone, Debug)]
pub struct Call {
    pub(crate) operation: Operation,
    pub(crate) agent: Option<Safe>,
    pub(crate) origin: Safe,
    /// The path before the route, a segment at a time.
    pub(crate) prefix: Vec<Safe>,
    /// The id of an agent that is known by that origin and path.
    pub(crate) place: Safe,
    pub(crate) is_rest: bool,
    /// Whether the request alone shows that it is A2A.
    pub(crate) distinctive: bool,
    pub(crate) malformed: bool,
    pub(crate) caller: Arc<Caller>,
    pub(crate) scope: Option<Safe>,
    pub(crate) task_id: Option<Safe>,
    pub(crate) context_id: Option<Safe>,
    pub(crate) references: Vec<Safe>,
    pub(crate) request_digest: Option<Safe>,
    pub(crate) input_digest: Option<Safe>,
    /// Identifies the webhook that this request sets, or is sent to.
    pub(crate) hook: Option<Safe>,
    /// What a webhook says.
    pub(crate) pushed: Option<Said>,
    is_truncated: bool,
}

impl Call {
    /// `None` if the request can't be A2A. Where only the reply can tell, the observer decides later.
    pub fn read(request: &Request<'_>, redactor: &Redactor<'_>) -> Option<Self> {
        let address = Address::parse(request.url)?;
        let parsed = Object::from_bytes(request.body);
        let broken = parsed.is_none() && !request.body.trim_ascii().is_empty();
        let body = parsed.unwrap_or_default();
        let path = address.plain_path();
        let route = rest_route(request.method, &path);
        // A REST server ignores a `method` in the body, so such a member must not change how the request is recorded.
        let is_rest = route.as_ref().is_some_and(|route| match route.operation.is_message() {
            true => message_in(&body).is_some(),
            false => route.task_id.is_some(),
        });
        let rpc_method = body.text("method").filter(|_| request.method == "POST" && !is_rest);
        let route = route.filter(|_| rpc_method.is_none());
        if route.is_none() && request.method != "POST" {
            return None;
        }
        let mut items = ItemCount::default();
        let pushed = (route.is_none() && rpc_method.is_none()).then(|| read_result(&body, &mut items, redactor));
        let pushed = pushed.filter(Said::is_surely_a2a);
        let operation = match (&route, &rpc_method) {
            (Some(route), _) => route.operation,
            (_, Some(method)) => Operation::from_method(method),
            _ if pushed.is_some() => Operation::Webhook,
            _ => Operation::Unknown,
        };
        let params = if rpc_method.is_some() { body.object("params").unwrap_or_default() } else { body };
        let message = message_in(&params).filter(|_| operation.is_message());
        let has_message = message.is_some();
        let message = message.unwrap_or_default();
        let task_id = match &route {
            _ if operation.is_message() => message.scalar("taskId"),
            Some(route) => route.task_id.clone(),
            None if operation.method().is_some() => params.scalar("taskId").or_else(|| params.scalar("id")),
            None => None,
        };
        let has_a2a_header = ["a2a-version", "a2a-extensions", "x-a2a-extensions"].map(|name| request.header(name));
        let distinctive = has_a2a_header.iter().any(Option::is_some)
            || match &route {
                Some(route) => route.distinctive || message.raw("messageId").is_some(),
                // MCP has `tasks/get`, `tasks/list` and `tasks/cancel` too, with a `taskId` where A2A has an `id`.
                None if matches!(operation, Operation::Get | Operation::Cancel) => params.raw("id").is_some(),
                None => operation != Operation::Unknown && rpc_method.as_deref() != Some("tasks/list"),
            };

        let mut prefix = route.as_ref().map_or(&*path, |route| route.prefix);
        if route.is_some() && request.header("a2a-version").is_none_or(|version| version.starts_with("0.")) {
            prefix = prefix.strip_suffix("/v1").unwrap_or(prefix);
        }
        let (mut caller, scope) = match operation {
            Operation::Webhook => (Caller::default(), None),
            _ => request.caller(&address, redactor),
        };
        caller.traceparent = request.header("traceparent").map(|header| redactor.traceparent(header));
        caller.a2a_tenant = params.text("tenant").map(|tenant| redactor.id(&tenant));
        let references = message.list("referenceTaskIds").into_iter().filter_map(Raw::text).take(MAX_REFERENCES);
        let has_body = !request.body.is_empty();
        let origin = redactor.id(&address.origin);
        let prefix: Vec<_> =
            prefix.splitn(1 + MAX_SEGMENTS, '/').skip(1).map(|segment| redactor.id(&decode(segment))).collect();
        Some(Self {
            operation,
            agent: request.agent.map(|agent| redactor.agent(agent)),
            place: redactor.place(&origin, &prefix),
            origin,
            prefix,
            is_rest: route.is_some(),
            distinctive,
            malformed: broken || has_body && operation.is_message() && !has_message,
            caller: Arc::new(caller),
            scope,
            task_id: task_id.map(|id| redactor.id(&id)),
            context_id: message.scalar("contextId").map(|id| redactor.id(&id)),
            references: references.filter(|id| !id.is_empty()).map(|id| redactor.id(&id)).collect(),
            request_digest: has_body.then(|| redactor.digest(request.body)),
            input_digest: content(&message).map(|content| redactor.digest_content(&content)),
            hook: match operation {
                Operation::Webhook => Some(hook(&address, redactor)),
                _ => hook_url(&params).map(|address| hook(&address, redactor)),
            },
            is_truncated: pushed.is_some() && items.is_over_limit(),
            pushed,
        })
    }

    /// What the request asks for.
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// A webhook as a POST of no known meaning, for a receiver that only follows its own reply.
    #[must_use]
    pub fn without_push(self) -> Self {
        Self {
            operation: Operation::Unknown,
            distinctive: false,
            hook: None,
            pushed: None,
            is_truncated: false,
            ..self
        }
    }

    /// How many tasks it refers to, and how many tasks and artifacts a webhook holds. Each may become a record.
    pub fn records(&self) -> usize {
        self.references.len() + self.pushed.as_ref().map_or(0, Said::records)
    }

    /// Whether it is a webhook with more than 16,384 tasks and artifacts, so that the rest of them weren't read.
    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    /// The state that a webhook tells of.
    pub fn pushed_state(&self) -> Option<crate::TaskState> {
        self.pushed.as_ref()?.updates().first()?.state()
    }

    /// The task that the request names, or that the webhook is about.
    pub fn task_id(&self) -> Option<&Safe> {
        self.task_id.as_ref().or_else(|| Some(&self.pushed.as_ref()?.updates().first()?.task_id))
    }
}

/// The v0.3 proto calls it `request`.
fn message_in<'a>(params: &Object<'a>) -> Option<Object<'a>> {
    params.object("message").or_else(|| params.object("request"))
}

fn hook_url(params: &Object<'_>) -> Option<Address> {
    const HOLDERS: [&str; 5] =
        ["configuration", "config", "taskPushNotificationConfig", "pushNotificationConfig", "pushNotification"];
    let mut inner: Option<Object<'_>> = None;
    for name in HOLDERS {
        inner = inner.as_ref().unwrap_or(params).object(name).or(inner);
    }
    Address::parse(&inner.as_ref().unwrap_or(params).text("url")?)
}

fn hook(address: &Address, redactor: &Redactor<'_>) -> Safe {
    redactor.digest([&address.origin, address.path()].concat().as_bytes())
}
