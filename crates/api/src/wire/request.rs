//! An operation as an HTTP request, and back.

use serde_json::{Map, Value};

use crate::{Document, Error, Input, Operation};

/// The parts of an HTTP request that depend on the operation's members.
pub struct Request {
    /// The segments of its path, not yet escaped.
    pub path: Vec<String>,
    /// Its query string, which may be empty.
    pub query: String,
    /// Its body.
    pub body: Option<Document>,
}

/// The member that a segment such as `{tenant}` stands for.
pub fn parameter_in(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}

/// Writes an operation as a request.
pub fn encode<O: Operation>(mut operation: O) -> Result<Request, Error> {
    let document = operation.take_document()?;
    let members = serde_json::to_value(&operation).and_then(serde_json::from_value).map_err(Error::invalid)?;
    request_of(O::ROUTE.paths, O::ROUTE.input, members, document)
}

fn request_of(
    paths: &[&str],
    input: Input,
    mut members: Map<String, Value>,
    document: Option<Document>,
) -> Result<Request, Error> {
    let (template, path) = paths
        .iter()
        .find_map(|template| Some((template, fill_in(template, &members)?)))
        .ok_or_else(|| Error::invalid("a name that is empty, `.` or `..` can't be sent to a server"))?;
    for name in template.split('/').filter_map(parameter_in) {
        members.remove(name);
    }
    if let Input::Json(_) = input {
        let body = Document::Bytes(Value::Object(members).to_string().into());
        return Ok(Request { path, query: String::new(), body: Some(body) });
    }
    let mut pairs = Vec::new();
    for (name, value) in &members {
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        pairs.extend(values.iter().filter_map(text_of).map(|text| (name, text)));
    }
    Ok(Request { path, query: serde_html_form::to_string(pairs).map_err(Error::invalid)?, body: document })
}

/// `None` if the path names a member that is missing, or that URL libraries would take for a relative step.
fn fill_in(template: &str, members: &Map<String, Value>) -> Option<Vec<String>> {
    let fill = |segment: &str| match parameter_in(segment) {
        Some(name) => text_of(members.get(name)?).filter(|text| !matches!(text.as_str(), "" | "." | "..")),
        None => Some(segment.to_owned()),
    };
    template.split('/').skip(1).map(fill).collect()
}

fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

/// Reads an operation from the parameters of a request's path, its query string and its body.
pub fn decode<O: Operation>(parameters: &[(String, String)], query: &str, body: Option<Document>) -> Result<O, Error> {
    if let Input::Json(_) = O::ROUTE.input {
        let json = with_parameters(parameters, body)?;
        return serde_json::from_str(&json).map_err(|error| Error::invalid(format!("the body is wrong: {error}")));
    }
    // A name that is in both is then repeated, which is refused.
    let all = format!("{}&{query}", serde_html_form::to_string(parameters).map_err(Error::invalid)?);
    let mut operation: O =
        serde_html_form::from_str(&all).map_err(|error| Error::invalid(format!("a parameter is wrong: {error}")))?;
    if let Some(document) = body {
        operation.set_document(document)?;
    }
    Ok(operation)
}

/// A JSON body with the path's parameters as its last members. A body that has one of them too then fails to parse.
///
/// It works on the text, since parsing into a map would hide a repeated member and take many times the memory.
fn with_parameters(parameters: &[(String, String)], body: Option<Document>) -> Result<String, Error> {
    let mut json = body.map(Document::into_text).transpose()?.unwrap_or_default();
    if json.trim().is_empty() {
        json = "{}".to_owned();
    }
    json.truncate(json.trim_end().len());
    if !json.trim_start().starts_with('{') || json.pop() != Some('}') {
        return Err(Error::invalid("the body must be one JSON object"));
    }
    for (name, value) in parameters {
        if json.trim() != "{" {
            json.push(',');
        }
        json += &format!("{}:{}", Value::from(name.as_str()), Value::from(value.as_str()));
    }
    json.push('}');
    Ok(json)
}

#[cfg(test)]
mod tests {
    use hopseal_core::Timestamp;

    use super::*;
    use crate::evidence::{Export, GetCheckpoint};
    use crate::retention::ReleaseHold;

    fn in_tenant(tenant: &str) -> [(String, String); 1] {
        [("tenant".to_owned(), tenant.to_owned())]
    }

    #[test]
    fn lists_times_and_odd_text_survive_a_query_string() {
        let mut export = Export::new("a&b=c/ü +%".parse().unwrap());
        export.since = Some(Timestamp::from_millis(1234));
        export.witness = vec!["x,y".into(), "z\n".into()];
        let request = encode(export.clone()).unwrap();
        assert_eq!(decode::<Export>(&[], &request.query, None).unwrap(), export);
    }

    #[test]
    fn a_name_that_no_path_can_hold_travels_in_the_query() {
        let request = encode(GetCheckpoint { tenant: Some("..".parse().unwrap()) }).unwrap();
        assert_eq!((request.path.join("/"), request.query), ("v1/checkpoint".into(), "tenant=..".into()));
    }

    #[test]
    fn neither_the_query_nor_the_body_overrides_the_path() {
        assert!(decode::<GetCheckpoint>(&in_tenant("acme"), "tenant=other", None).is_err());
        let release = |body: &str| decode::<ReleaseHold>(&in_tenant("acme"), "", Some(Document::Bytes(body.into())));
        assert_eq!(release("\u{feff} {\"name\": \"m\"}\r\n").unwrap().tenant.as_str(), "acme");
        for body in [r#"{"name": "m", "tenant": "other"}"#, r#"{"name": "m",}"#, r#"{"name": "m}"#, "[]", "{", ""] {
            assert!(release(body).is_err(), "{body}");
        }
    }
}
