//! JSON Schemas of the types whose serialisation is written by hand.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{Agent, AgentId, Branch, Event, Hash, KeyId, Submitter, Tenant, Tenants, Timestamp, Trust};

macro_rules! schemas {
    ($($name:ident => $schema:tt,)*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

schemas! {
    AgentId => {"type": "string", "minLength": 1},
    Branch => {"type": "string", "minLength": 1},
    KeyId => {"type": "string", "minLength": 1},
    Submitter => {"type": "string", "minLength": 1},
    Tenant => {"type": "string", "minLength": 1, "maxLength": 128},
    Tenants => {"description": "Tenants, or `*` for all.", "type": ["array", "string"], "items": {"type": "string"}},
    Hash => {"type": "string", "pattern": "^[0-9a-f]{64}$"},
    Timestamp => {"description": "Milliseconds since 1970.", "type": "integer", "minimum": 0},
    Event => {"type": "object", "additionalProperties": {"type": ["string", "integer", "boolean"]}},
}

impl JsonSchema for Agent {
    fn schema_name() -> Cow<'static, str> {
        "Agent".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "required": ["id", "tenants", "keys"],
            "properties": {
                "id": generator.subschema_for::<AgentId>(),
                "tenants": generator.subschema_for::<Tenants>(),
                "keys": {"description": "Public JWKs.", "type": "array", "items": {"type": "object"}},
            },
        })
    }
}

impl JsonSchema for Trust {
    fn schema_name() -> Cow<'static, str> {
        "Trust".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "required": ["agents"],
            "properties": {"agents": generator.subschema_for::<Vec<Agent>>()},
        })
    }
}
