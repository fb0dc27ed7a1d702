//! The OpenAPI document. Operations are described from their types, and the other routes in `openapi.yaml`.

use std::sync::LazyLock;

use axum::Json;
use hopseal_api::deliveries::{Decided, Receipt};
use hopseal_api::wire::{self, Answer, JSON_LINES, Shape};
use hopseal_api::{Input, Route, Work};
use hopseal_service::{Execute, Visitor, each_operation};
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let document = serde_saphyr::from_str(include_str!("../../openapi.yaml")).expect("it is compiled in, and tested");
    let shared = |settings: &mut SchemaSettings| settings.definitions_path = "/components/schemas".into();
    let mut describer = Describer {
        document,
        requests: SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true).into_generator(),
        answers: SchemaSettings::draft2020_12().for_serialize().with(shared).into_generator(),
    };
    each_operation(&mut describer);
    describer.finish()
});

pub(super) async fn document() -> Json<&'static Value> {
    Json(&DOCUMENT)
}

struct Describer {
    document: Value,
    requests: SchemaGenerator,
    answers: SchemaGenerator,
}

impl Visitor for Describer {
    fn visit<O: Execute>(&mut self) {
        let request = self.requests.subschema_for::<O>().to_value();
        let responses = responses(O::ROUTE, O::Answer::shape(&mut self.answers));
        for (position, path) in O::ROUTE.paths.iter().enumerate() {
            let mut operation = operation(O::ROUTE, path, request.clone());
            let suffix = if position == 0 { "" } else { "Alt" };
            operation["operationId"] = format!("{}{suffix}", O::ROUTE.name).into();
            operation["responses"] = responses.clone();
            self.document["paths"][path][O::ROUTE.method.as_str().to_lowercase()] = operation;
        }
    }
}

impl Describer {
    fn finish(mut self) -> Value {
        // `openapi.yaml` refers to these.
        self.answers.subschema_for::<(Receipt, Decided, wire::Problem)>();
        self.document["components"]["schemas"] = self.answers.take_definitions(true).into();
        self.document["info"]["version"] = env!("CARGO_PKG_VERSION").into();
        self.document
    }
}

/// Divides a request's members among its path, and its query string or its body.
fn operation(route: Route, path: &str, mut request: Value) -> Value {
    let comment = request["description"].take();
    let comment = comment.as_str().unwrap_or_default();
    let (summary, details) = comment.split_once("\n\n").unwrap_or((comment, ""));
    let description = format!("{details}\n\nThis needs {}.", route.access);
    let mut operation = json!({"summary": summary, "description": description.trim_start()});

    let is_required = |name: &str| request["required"].as_array().is_some_and(|names| names.contains(&name.into()));
    let mut parameters = Vec::new();
    let mut members = Map::new();
    for (name, schema) in request["properties"].as_object().cloned().unwrap_or_default() {
        if path.split('/').any(|segment| wire::parameter_in(segment) == Some(&name)) {
            parameters.push(parameter(&name, "path", true, schema));
        } else if let Input::Json(_) = route.input {
            members.insert(name, schema);
        } else {
            parameters.push(parameter(&name, "query", is_required(&name), schema));
        }
    }
    operation["parameters"] = parameters.into();
    let content = match route.input {
        Input::Query => return operation,
        Input::Json(_) => {
            let required: Vec<_> = members.keys().filter(|name| is_required(name)).collect();
            let schema =
                json!({"type": "object", "required": required, "properties": members, "additionalProperties": false});
            json!({"application/json": {"schema": schema}})
        }
        Input::Bytes(media_type, _) | Input::File(media_type) => {
            let kind = if media_type == "application/json" { "object" } else { "string" };
            json!({media_type: {"schema": {"type": kind}}})
        }
    };
    operation["requestBody"] = json!({"required": true, "content": content});
    operation
}

fn parameter(name: &str, place: &str, is_required: bool, mut schema: Value) -> Value {
    let description = schema.as_object_mut().and_then(|schema| schema.remove("description")).unwrap_or("".into());
    remove_null(&mut schema);
    json!({"name": name, "in": place, "required": is_required, "description": description, "schema": schema})
}

/// A URL has no null. There, an optional member is left out.
fn remove_null(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.retain(|_, value| !value.is_null());
    for keyword in ["type", "enum", "anyOf"] {
        if let Some(Value::Array(choices)) = schema.get_mut(keyword) {
            choices.retain(|choice| !choice.is_null() && choice != "null" && choice["type"] != "null");
        }
    }
}

fn responses(route: Route, shape: Shape) -> Value {
    let (description, content) = match shape {
        Shape::Empty => ("It is done.", None),
        Shape::Json(schema) => ("The answer.", Some(json!({"application/json": {"schema": schema}}))),
        Shape::JsonLines(schema) => (
            "One item a line. After a failure midway, the last line is a problem and the connection is broken.",
            Some(json!({JSON_LINES: {"x-line-schema": schema}})),
        ),
        Shape::Text => ("The text.", Some(json!({"text/plain": {"schema": {"type": "string"}}}))),
        Shape::File => (
            "The file. After a failure midway, the connection is broken.",
            Some(json!({JSON_LINES: {}, "text/csv": {}})),
        ),
    };
    let (status, success) = match content {
        None => ("204", json!({"description": description})),
        Some(content) => (
            if route.work == Work::Create { "201" } else { "200" },
            json!({"description": description, "content": content}),
        ),
    };
    json!({status: success, "default": {"$ref": "#/components/responses/Problem"}})
}
