//! Finds a misspelt `revoked`, `exp` or `nbf` in a trust file.
//!
//! Unknown members are ignored, as RFC 7517 asks. Ignoring one of these would leave a key valid by mistake.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

/// Each member, with the words that people write for it, in lower case and without separators.
const SYNONYMS: [(&str, &[&str]); 3] = [
    ("revoked", &["revoked", "revoke", "revokes", "revocation", "revokation", "revocated", "revokd", "isrevoked"]),
    ("exp", &["exp", "expire", "expires", "expired", "expiry", "expiration", "notafter", "validuntil", "validto"]),
    ("nbf", &["nbf", "notbefore", "validfrom", "validafter", "validsince", "notvalidbefore"]),
];
/// What may follow such a word, as in `revoked_at` and `expirationTime`.
const SUFFIXES: [&str; 11] = ["", "at", "on", "in", "since", "from", "after", "time", "date", "timestamp", "ts"];

/// The members of a JSON object that no field reads. A `null` is `None`.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct UnknownMembers(BTreeMap<String, Option<IgnoredAny>>);

impl UnknownMembers {
    /// A member that is meant as `revoked`, `exp` or `nbf`, and that right name, unless `is_present` for that name.
    pub(crate) fn misspelt(&self, is_present: impl Fn(&str) -> bool) -> Option<(&str, &'static str)> {
        for (name, value) in &self.0 {
            if value.is_some()
                && let Some(meant) = meant_by(name)
                && !is_present(meant)
            {
                return Some((name, meant));
            }
        }
        None
    }
}

fn meant_by(name: &str) -> Option<&'static str> {
    let letters: String = name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect();
    let is_form_of = |word: &&str| letters.strip_prefix(word).is_some_and(|rest| SUFFIXES.contains(&rest));
    SYNONYMS.iter().find(|(_, words)| words.iter().any(is_form_of)).map(|(member, _)| *member)
}

#[cfg(test)]
mod tests {
    use crate::{SigningKey, Trust, TrustError, TrustedKey, json};

    /// Reads a trust file with these further members on its agent and on its key. Each ends with a comma.
    fn read(on_agent: &str, on_key: &str) -> Result<Trust, TrustError> {
        let key = json::to_string(&TrustedKey::from(&SigningKey::from_seed(&[1; 32], "k".parse().unwrap())));
        let key = key.replacen('{', &format!("{{{on_key}"), 1);
        Trust::from_json(&format!(r#"{{"agents":[{{{on_agent}"id":"a","tenants":"*","keys":[{key}]}}]}}"#))
    }

    #[test]
    fn a_misspelt_member_is_refused_unless_the_right_one_is_there_too() {
        let cases: [(&str, &[&str]); 3] = [
            ("revoked", &["Revoked", "revoked ", "revoked_at", "revokedAt", "revoke", "revocation-time"]),
            ("exp", &["EXP", "expires", "expires_at", "expiry", "notAfter", "valid until"]),
            ("nbf", &["Nbf", "not_before", "notBefore", "validFrom"]),
        ];
        for (right, names) in cases {
            for name in names {
                let wrong = format!(r#""{name}":1798761600,"#);
                for refused in [read("", &wrong), read(&wrong, ""), read("", &format!(r#"{wrong}"{right}":null,"#))] {
                    let message = refused.unwrap_err().to_string();
                    assert!(message.contains(&format!("`{name}`")), "{message}");
                    assert!(message.contains(&format!("`{right}`")), "{message}");
                }
                let trust = read(&wrong, &format!(r#"{wrong}"{right}":1798761600,"#)).unwrap();
                assert_eq!(Trust::from_json(&json::to_string(&trust)).unwrap(), trust);
            }
        }
    }

    #[test]
    fn other_unknown_members_are_ignored() {
        let others = r#""export":1,"ext":true,"iat":1.5,"revoked_by":"x","revocation_url":{"a":[]},"revoked_at":null,"#;
        assert_eq!(read(others, others).unwrap(), read("", "").unwrap());
    }
}
