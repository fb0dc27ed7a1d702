//! The members of an Agent Card, as far as the signed forms depend on them.

use serde_json::{Map, Value};

/// What a member holds.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    /// Anything, kept as it is.
    Any,
    /// An object with these members, or a list of such objects.
    Message(&'static [Field]),
    /// An object whose every value has these members.
    MapOf(&'static [Field]),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Presence {
    /// REQUIRED or `optional`: kept even at its default.
    Kept,
    /// Dropped at its default.
    Implicit,
}

pub(super) type Field = (&'static str, Presence, Shape);

use Presence::{Implicit, Kept};
use Shape::{Any, MapOf, Message};

const fn kept(name: &'static str) -> Field {
    (name, Kept, Any)
}

const fn implicit(name: &'static str) -> Field {
    (name, Implicit, Any)
}

const fn message(name: &'static str, fields: &'static [Field]) -> Field {
    (name, Kept, Message(fields))
}

const PROVIDER: Field = message("provider", &[kept("url"), kept("organization")]);
const REQUIREMENTS: Field =
    ("securityRequirements", Implicit, Message(&[("schemes", Implicit, MapOf(&[implicit("list")]))]));
const DESCRIPTION: Field = implicit("description");
const REFRESH: Field = implicit("refreshUrl");

const FLOWS: &[Field] = &[
    message(
        "authorizationCode",
        &[kept("authorizationUrl"), kept("tokenUrl"), REFRESH, kept("scopes"), implicit("pkceRequired")],
    ),
    message("clientCredentials", &[kept("tokenUrl"), REFRESH, kept("scopes")]),
    message("implicit", &[implicit("authorizationUrl"), REFRESH, implicit("scopes")]),
    message("password", &[implicit("tokenUrl"), REFRESH, implicit("scopes")]),
    message("deviceCode", &[kept("deviceAuthorizationUrl"), kept("tokenUrl"), REFRESH, kept("scopes")]),
];

const SCHEME: &[Field] = &[
    message("apiKeySecurityScheme", &[DESCRIPTION, kept("location"), kept("name")]),
    message("httpAuthSecurityScheme", &[DESCRIPTION, kept("scheme"), implicit("bearerFormat")]),
    message("oauth2SecurityScheme", &[DESCRIPTION, message("flows", FLOWS), implicit("oauth2MetadataUrl")]),
    message("openIdConnectSecurityScheme", &[DESCRIPTION, kept("openIdConnectUrl")]),
    message("mtlsSecurityScheme", &[DESCRIPTION]),
];

/// What a card and a skill have in both versions.
const COMMON: &[Field] = &[kept("name"), kept("description")];
const COMMON_TO_CARDS: &[Field] = &[
    PROVIDER,
    kept("version"),
    kept("documentationUrl"),
    kept("iconUrl"),
    kept("defaultInputModes"),
    kept("defaultOutputModes"),
];

pub(super) const V1: &[&[Field]] = &[
    COMMON,
    COMMON_TO_CARDS,
    &[
        message(
            "supportedInterfaces",
            &[kept("url"), kept("protocolBinding"), implicit("tenant"), kept("protocolVersion")],
        ),
        message(
            "capabilities",
            &[
                kept("streaming"),
                kept("pushNotifications"),
                kept("extendedAgentCard"),
                (
                    "extensions",
                    Implicit,
                    Message(&[implicit("uri"), DESCRIPTION, implicit("required"), kept("params")]),
                ),
            ],
        ),
        ("securitySchemes", Implicit, MapOf(SCHEME)),
        REQUIREMENTS,
        message(
            "skills",
            &[
                kept("id"),
                kept("name"),
                kept("description"),
                kept("tags"),
                implicit("examples"),
                implicit("inputModes"),
                implicit("outputModes"),
                REQUIREMENTS,
            ],
        ),
    ],
];

pub(super) const V03: &[&[Field]] = &[
    COMMON,
    COMMON_TO_CARDS,
    &[
        kept("url"),
        kept("protocolVersion"),
        kept("preferredTransport"),
        kept("supportsAuthenticatedExtendedCard"),
        kept("security"),
        message("additionalInterfaces", &[kept("url"), kept("transport")]),
        message(
            "capabilities",
            &[
                kept("streaming"),
                kept("pushNotifications"),
                kept("stateTransitionHistory"),
                message("extensions", &[kept("uri"), DESCRIPTION, kept("required"), kept("params")]),
            ],
        ),
        (
            "securitySchemes",
            Kept,
            MapOf(&[
                DESCRIPTION,
                kept("in"),
                kept("name"),
                kept("scheme"),
                kept("bearerFormat"),
                kept("flows"),
                kept("oauth2MetadataUrl"),
                kept("openIdConnectUrl"),
            ]),
        ),
        message(
            "skills",
            &[
                kept("id"),
                kept("name"),
                DESCRIPTION,
                kept("tags"),
                kept("examples"),
                kept("inputModes"),
                kept("outputModes"),
                kept("security"),
            ],
        ),
    ],
];

/// Keeps the members that `schema` knows, under ProtoJSON's rules of presence.
pub(super) fn project(card: &Value, schema: &[&[Field]]) -> Value {
    members(card, &schema.concat())
}

fn members(value: &Value, fields: &[Field]) -> Value {
    let Value::Object(object) = value else {
        return match value {
            Value::Array(items) => items.iter().map(|item| members(item, fields)).collect(),
            other => other.clone(),
        };
    };
    let known = fields.iter().filter_map(|&(name, presence, shape)| {
        let value = match (shape, object.get(name)?) {
            (_, Value::Null) => return None,
            (Message(fields), value) => members(value, fields),
            (MapOf(fields), Value::Object(map)) => {
                Value::Object(map.iter().map(|(key, value)| (key.clone(), members(value, fields))).collect())
            }
            (_, value) => value.clone(),
        };
        (presence == Kept || !(is_empty(&value) || value == false)).then(|| (name.to_owned(), value))
    });
    Value::Object(known.collect::<Map<_, _>>())
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        _ => false,
    }
}

/// Removes `null`, `""`, `[]` and `{}` at every depth, innermost first, as the official SDKs do.
pub(super) fn prune(mut value: Value) -> Value {
    let keep = |inner: &mut Value| {
        *inner = prune(inner.take());
        !is_empty(inner)
    };
    match &mut value {
        Value::Array(items) => items.retain_mut(keep),
        Value::Object(members) => members.retain(|_, inner| keep(inner)),
        _ => {}
    }
    value
}
