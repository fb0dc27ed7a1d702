//! The canonical forms in which SDKs sign cards. No official SDK uses the form in the specification.

use std::fmt::{self, Write};
use std::str::FromStr;

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::schema::{V1, V03, project, prune};

/// A way to turn a card into the bytes that are signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// RFC 8785 of the card as served.
    Raw,
    /// The specification's rules: empty required members stay, other defaults go.
    Spec,
    /// Python from 1.1.4, and JavaScript given plain JSON: v1.0 members only, with nothing empty.
    Sdk1,
    /// JavaScript given its typed card: `sdk1` without `securitySchemes`.
    Sdk1NoSchemes,
    /// Python 1.x before 1.1.4: `sdk1` as Python's `json` writes it.
    Sdk1PyJson,
    /// Python 0.3: a v0.3 card with no defaults and nothing empty, as Python's `json` writes it.
    Py03,
}

impl Profile {
    /// From the one that covers most to the one that covers least.
    pub const ALL: [Self; 6] = [Self::Raw, Self::Spec, Self::Sdk1, Self::Sdk1PyJson, Self::Py03, Self::Sdk1NoSchemes];

    /// The name in results and records.
    pub fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Spec => "spec",
            Self::Sdk1 => "sdk1",
            Self::Sdk1NoSchemes => "sdk1-noschemes",
            Self::Sdk1PyJson => "sdk1-pyjson",
            Self::Py03 => "py03",
        }
    }

    /// The bytes to sign for a card that has no `signatures`.
    pub(super) fn payload(self, card: &Value) -> String {
        let sdk1 = || prune(project(card, V1));
        match self {
            Self::Raw => jcs(card),
            Self::Spec => jcs(&project(card, V1)),
            Self::Sdk1 => jcs(&sdk1()),
            Self::Sdk1NoSchemes => jcs(&without(sdk1(), |name, _| name == "securitySchemes")),
            // Protobuf holds every number in `params` as a double.
            Self::Sdk1PyJson => python_json(&sdk1(), true),
            Self::Py03 => {
                let is_default = |name: &str, value: &Value| {
                    matches!(
                        (name, value.as_str()),
                        ("protocolVersion", Some("0.3.0")) | ("preferredTransport", Some("JSONRPC"))
                    )
                };
                python_json(&prune(without(project(card, V03), is_default)), false)
            }
        }
    }
}

impl FromStr for Profile {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|profile| profile.name() == name);
        found.ok_or_else(|| format!("the profiles are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for Profile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

fn without(mut card: Value, unwanted: impl Fn(&str, &Value) -> bool) -> Value {
    if let Some(members) = card.as_object_mut() {
        members.retain(|name, value| !unwanted(name, value));
    }
    card
}

fn jcs(value: &Value) -> String {
    // Only a number that isn't finite has no canonical form, and a `Value` can't hold one.
    serde_json_canonicalizer::to_string(value).unwrap_or_default()
}

/// `json.dumps(value, separators=(",", ":"), sort_keys=True)`.
fn python_json(value: &Value, all_floats: bool) -> String {
    let join = |parts: Vec<String>| parts.join(",");
    match value {
        Value::Number(number) if all_floats || number.is_f64() => python_float(number.as_f64().unwrap_or_default()),
        Value::String(text) => python_string(text),
        Value::Array(items) => format!("[{}]", join(items.iter().map(|item| python_json(item, all_floats)).collect())),
        Value::Object(members) => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by_key(|(key, _)| *key);
            let member =
                |(key, value): (&String, _)| format!("{}:{}", python_string(key), python_json(value, all_floats));
            format!("{{{}}}", join(members.into_iter().map(member).collect()))
        }
        other => other.to_string(),
    }
}

fn python_string(text: &str) -> String {
    Value::from(text).to_string().encode_utf16().fold(String::new(), |mut out, unit| {
        match u8::try_from(unit) {
            Ok(ascii @ ..0x7f) => out.push(ascii.into()),
            _ => drop(write!(out, "\\u{unit:04x}")),
        }
        out
    })
}

/// Rust's `Debug` switches to an exponent at the same sizes as Python's `repr`, but doesn't sign or pad it.
fn python_float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_spellings() {
        let value = serde_json::json!({"é": [1e-6, 0.0001, 5.0, 1e16, 9e15, 1.5e300, -0.0, 42], "z": "\u{7f}\n😀"});
        assert_eq!(
            python_json(&value, false),
            r#"{"z":"\u007f\n\ud83d\ude00","\u00e9":[1e-06,0.0001,5.0,1e+16,9000000000000000.0,1.5e+300,-0.0,42]}"#
        );
    }

    #[test]
    #[ignore = "needs HOPSEAL_SHARED"]
    fn shared_jcs_vectors() {
        let folder = std::path::Path::new(&std::env::var("HOPSEAL_SHARED").unwrap()).join("vectors/jcs");
        let inputs: Vec<_> = std::fs::read_dir(folder.join("input")).unwrap().map(Result::unwrap).collect();
        assert!(!inputs.is_empty());
        for input in inputs {
            let value = crate::wire::strict::parse(&std::fs::read(input.path()).unwrap(), usize::MAX).unwrap();
            assert_eq!(jcs(&value), std::fs::read_to_string(folder.join("output").join(input.file_name())).unwrap());
        }
        for line in std::fs::read_to_string(folder.join("es6-numbers-10k.txt")).unwrap().lines() {
            let (bits, expected) = line.split_once(',').unwrap();
            assert_eq!(jcs(&f64::from_bits(u64::from_str_radix(bits, 16).unwrap()).into()), expected);
            assert_eq!(jcs(&crate::wire::strict::parse(expected.as_bytes(), 1).unwrap()), expected);
        }
    }
}
