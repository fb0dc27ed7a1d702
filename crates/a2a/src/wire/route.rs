//! Which operation a JSON-RPC method or a REST route means.

use std::borrow::Cow;
use std::net::IpAddr;

use http::Uri;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// A message, answered once.
    Send,
    /// A message, answered with a stream.
    Stream,
    /// Reads a task.
    Get,
    /// Lists tasks.
    List,
    /// Cancels a task.
    Cancel,
    /// Streams a task's updates.
    Subscribe,
    /// Sets a webhook.
    CreatePushConfig,
    /// Reads a webhook's settings.
    GetPushConfig,
    /// Lists a task's webhooks.
    ListPushConfigs,
    /// Removes a webhook.
    DeletePushConfig,
    /// Reads the extended Agent Card.
    ExtendedCard,
    /// Reads the public Agent Card.
    Card,
    /// A push notification, from the agent.
    Webhook,
    /// A POST whose body is missing, broken or names no A2A method.
    Unknown,
}

/// The v1.0 and the v0.3 JSON-RPC method.
const METHODS: [(Operation, &str, &str); 11] = [
    (Operation::Send, "SendMessage", "message/send"),
    (Operation::Stream, "SendStreamingMessage", "message/stream"),
    (Operation::Get, "GetTask", "tasks/get"),
    (Operation::List, "ListTasks", "tasks/list"),
    (Operation::Cancel, "CancelTask", "tasks/cancel"),
    (Operation::Subscribe, "SubscribeToTask", "tasks/resubscribe"),
    (Operation::CreatePushConfig, "CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set"),
    (Operation::GetPushConfig, "GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get"),
    (Operation::ListPushConfigs, "ListTaskPushNotificationConfigs", "tasks/pushNotificationConfig/list"),
    (Operation::DeletePushConfig, "DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete"),
    (Operation::ExtendedCard, "GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"),
];

impl Operation {
    /// The v1.0 method, if A2A has one for it.
    pub fn method(self) -> Option<&'static str> {
        METHODS.iter().find(|(operation, ..)| *operation == self).map(|(_, name, _)| *name)
    }

    pub(super) fn from_method(method: &str) -> Self {
        let found = METHODS.iter().find(|(_, current, legacy)| method == *current || method == *legacy);
        found.map_or(Self::Unknown, |(operation, ..)| *operation)
    }

    /// Whether the request carries a message.
    pub fn is_message(self) -> bool {
        matches!(self, Self::Send | Self::Stream)
    }

    /// Whether the request changes something, and so must leave a record whatever the reply.
    pub fn writes(self) -> bool {
        self.is_message() || matches!(self, Self::Cancel | Self::CreatePushConfig | Self::DeletePushConfig)
    }
}

/// A URL's parts. The origin is in lower case, with no user, password or default port.
pub(crate) struct Address {
    pub(crate) origin: String,
    uri: Uri,
}

impl Address {
    pub(crate) fn parse(url: &str) -> Option<Self> {
        let uri: Uri = url.parse().ok()?;
        let (scheme, default_port) = match uri.scheme_str()? {
            "http" => ("http", 80),
            "https" => ("https", 443),
            _ => return None,
        };
        let host = uri.host()?.to_ascii_lowercase();
        let has_port = !uri.authority()?.as_str().ends_with(uri.host()?);
        let port = if has_port { Some(uri.port_u16()?) } else { None };
        let origin = match port.filter(|port| *port != default_port) {
            Some(port) => format!("{scheme}://{host}:{port}"),
            None => format!("{scheme}://{host}"),
        };
        Some(Self { origin, uri })
    }

    /// With no slash at the end.
    pub(crate) fn path(&self) -> &str {
        self.uri.path().trim_end_matches('/')
    }

    /// The path with needless percent-escapes decoded, since servers route on the decoded path.
    pub(super) fn plain_path(&self) -> Cow<'_, str> {
        const KEPT: &AsciiSet = &CONTROLS.add(b'%').add(b'/');
        if !self.path().contains('%') {
            return self.path().into();
        }
        let segments = self.path().split('/').map(|segment| utf8_percent_encode(&decode(segment), KEPT).to_string());
        Vec::from_iter(segments).join("/").into()
    }

    /// Whether a response from this address is safe from tampering in transit.
    pub(crate) fn is_protected(&self) -> bool {
        let host = self.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        self.origin.starts_with("https:")
            || host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    pub(crate) fn user_info(&self) -> Option<&str> {
        Some(self.uri.authority()?.as_str().rsplit_once('@')?.0)
    }

    pub(super) fn parameter(&self, names: &[&str]) -> Option<Cow<'_, str>> {
        let mut pairs = self.uri.query()?.split('&').filter_map(|pair| pair.split_once('='));
        pairs.find(|(name, _)| names.iter().any(|known| name.eq_ignore_ascii_case(known))).map(|(_, text)| decode(text))
    }
}

pub(super) fn decode(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

pub(super) struct Route<'a> {
    pub(super) operation: Operation,
    /// The path before the route: the interface's, then perhaps a tenant or `v1`.
    pub(super) prefix: &'a str,
    pub(super) task_id: Option<Cow<'a, str>>,
    /// Whether other web APIs are unlikely to have such a route.
    pub(super) distinctive: bool,
}

pub(super) fn rest_route<'a>(method: &str, path: &'a str) -> Option<Route<'a>> {
    use Operation::*;
    const FIXED: [(&str, &str, Operation, bool); 9] = [
        ("POST", "/message:send", Send, true),
        ("POST", "/message:stream", Stream, true),
        ("POST", "/message/send", Send, false),
        ("POST", "/message/stream", Stream, false),
        ("GET", "/.well-known/agent-card.json", Card, true),
        ("GET", "/.well-known/agent.json", Card, false),
        ("GET", "/extendedagentcard", ExtendedCard, true),
        ("GET", "/v1/card", ExtendedCard, false),
        ("GET", "/tasks", List, false),
    ];
    // Express matches routes in any case. Offsets are the same in both.
    let lower = path.to_ascii_lowercase();
    let fixed = FIXED.iter().filter(|(verb, ..)| *verb == method).find_map(|&(_, suffix, operation, distinctive)| {
        Some(Route { operation, prefix: &path[..lower.strip_suffix(suffix)?.len()], task_id: None, distinctive })
    });
    if fixed.is_some() {
        return fixed;
    }
    const TASKS: &str = "/tasks/";
    let (prefix, rest) = lower.rsplit_once(TASKS)?;
    let mut segments = rest.split('/');
    let first = segments.next()?;
    let second = segments.next();
    let third = segments.next();
    let with_verb = first.rsplit_once(':').filter(|(_, verb)| matches!(*verb, "cancel" | "subscribe"));
    let (id, action) = with_verb.map_or((first, second), |(id, verb)| (id, Some(verb)));
    let is_config = matches!(action, Some("pushnotificationconfigs" | "push-configs"));
    let operation = match (method, action, third) {
        ("GET", None, _) => Get,
        ("POST", Some("cancel"), None) => Cancel,
        ("GET" | "POST", Some("subscribe"), None) => Subscribe,
        ("POST", _, None) if is_config => CreatePushConfig,
        ("GET", _, None) if is_config => ListPushConfigs,
        ("GET", ..) if is_config => GetPushConfig,
        ("DELETE", _, Some(_)) if is_config => DeletePushConfig,
        _ => return None,
    };
    let id = &path[prefix.len() + TASKS.len()..][..id.len()];
    let prefix = &path[..prefix.len()];
    Some(Route { operation, prefix, task_id: Some(decode(id)), distinctive: with_verb.is_some() || is_config })
}
