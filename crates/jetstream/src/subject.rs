//! How a delivery travels: the branch as the subject, and the hop as the body.

use hopseal_core::{Branch, Delivery, Hash};

use crate::Error;

const MAX_PREFIX_BYTES: usize = 255;
/// A broker hangs up on a control line of over 4,096 bytes, which also holds the prefix and a reply subject.
const MAX_SPELLED_BYTES: usize = 3072;
/// Marks a subject that stands for a branch too long to spell. No branch starts with it.
const LONG: &str = "long.";

/// The subjects under one prefix.
pub(crate) struct Subjects {
    /// With its last dot.
    prefix: String,
}

impl Subjects {
    pub(crate) fn new(prefix: &str) -> Result<Self, Error> {
        if prefix.len() > MAX_PREFIX_BYTES {
            return Err(Error::settings(format!("the prefix may have at most {MAX_PREFIX_BYTES} bytes")));
        }
        prefix.split('.').try_for_each(|part| check_name("each part of the prefix", part))?;
        Ok(Self { prefix: format!("{prefix}.") })
    }

    pub(crate) fn all(&self) -> String {
        format!("{}>", self.prefix)
    }

    /// Whether a pattern takes in every one of them.
    pub(crate) fn are_within(&self, pattern: &str) -> bool {
        let mut ours = self.prefix.split_terminator('.');
        let rest = pattern.split('.').find(|part| !ours.next().is_some_and(|our| our == *part || *part == "*"));
        rest == Some(">")
    }

    /// Whether a pattern takes in any of them.
    pub(crate) fn overlap(&self, pattern: &str) -> bool {
        let mut parts = pattern.split('.');
        for our in self.prefix.split_terminator('.') {
            match parts.next() {
                Some(">") => return true,
                Some(part) if part == our || part == "*" => {}
                _ => return false,
            }
        }
        parts.next().is_some()
    }

    /// Whether a message holds a hop, on a subject that isn't one of them.
    #[cfg(feature = "consumer")]
    pub(crate) fn is_stray_hop(&self, subject: &str, body: &[u8]) -> bool {
        if subject.starts_with(&self.prefix) {
            return false;
        }
        // Any branch will do, since only the hop is in question.
        self.line(&format!("{}main", self.prefix), body).is_ok_and(|line| Delivery::parse(&line).is_ok())
    }

    /// A delivery's subject and body.
    pub(crate) fn message(&self, delivery: &Delivery) -> (String, String) {
        let prefix = &self.prefix;
        let branch = delivery.branch();
        if branch.as_str().len() <= MAX_SPELLED_BYTES {
            (format!("{prefix}{}", branch.as_str().replace('/', ".")), delivery.hop().to_string())
        } else {
            (format!("{prefix}{LONG}{}", digest(branch)), delivery.to_string())
        }
    }

    /// A message as a delivery's line, or why it is none. The hop is left for the instance to parse on all cores.
    #[cfg(feature = "consumer")]
    pub(crate) fn line(&self, subject: &str, body: &[u8]) -> Result<Vec<u8>, String> {
        #[derive(serde::Deserialize)]
        struct Line {
            branch: Option<serde_json::Value>,
            hop: String,
        }
        let path = subject.strip_prefix(&self.prefix).filter(|path| !path.contains('/'));
        let path = path.ok_or_else(|| format!("the subject isn't {}main, with a dot before each name", self.prefix))?;
        let body = str::from_utf8(body).map_err(|_| "the body isn't UTF-8")?;
        let body = body.trim_start_matches('\u{feff}').trim_ascii();
        let line = body.starts_with('{').then(|| serde_json::from_str::<Line>(body)).transpose();
        let line = line.map_err(|_| "the body is neither a hop nor a delivery's line")?;

        let branch: Branch = match path.strip_prefix(LONG) {
            Some(wanted) => (line.as_ref().and_then(|line| line.branch.as_ref()?.as_str()?.parse().ok()))
                .filter(|branch| digest(branch).to_string() == wanted)
                .ok_or("the subject gives a branch's digest, and the body doesn't spell out that branch")?,
            None => path.replace('.', "/").parse().map_err(|error| format!("the subject names no branch: {error}"))?,
        };
        let hop = line.as_ref().map_or(body, |line| &line.hop);
        let mut bytes = Vec::with_capacity(branch.as_str().len() + hop.len() + 24);
        [r#"{"branch":""#, branch.as_str(), r#"","hop":"#].iter().for_each(|part| bytes.extend(part.as_bytes()));
        serde_json::to_writer(&mut bytes, hop).map_err(|error| error.to_string())?;
        bytes.push(b'}');
        Ok(bytes)
    }
}

/// Names become parts of subjects, where a dot, a space or a wildcard would mean something else.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    if (1..=64).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    Err(Error::settings(format!("{what} must match [A-Za-z0-9_-]{{1,64}}, and {name:?} doesn't")))
}

fn digest(branch: &Branch) -> Hash {
    Hash::of(&[branch.as_str().as_bytes()])
}

#[cfg(test)]
#[cfg(feature = "consumer")]
mod tests {
    use super::*;

    fn line(subject: &str, body: &str) -> Result<String, String> {
        Subjects::new("a.b").unwrap().line(subject, body.as_bytes()).map(|line| String::from_utf8(line).unwrap())
    }

    #[test]
    fn nothing_in_the_body_overrides_the_subject() {
        let expected = Ok(r#"{"branch":"main/c","hop":"x.y.z"}"#.to_owned());
        for body in
            ["x.y.z", "\u{feff}x.y.z\r\n", r#"{"hop": "x.y.z", "branch": "main/b"}"#, r#"{"hop":"x.y.z","branch":7}"#]
        {
            assert_eq!(line("a.b.main.c", body), expected, "{body}");
        }
        let spliced = line("a.b.main.c", r#"x.y.z","branch":"main/b"#).unwrap();
        assert_eq!(serde_json::from_str::<serde_json::Value>(&spliced).unwrap()["branch"], "main/c");

        let long = format!("a.b.long.{}", Hash::of(&[b"main/c"]));
        assert_eq!(line(&long, r#"{"branch":"main/c","hop":"x.y.z"}"#), expected);
        assert!(line(&long, r#"{"branch":"main/b","hop":"x.y.z"}"#).is_err());
        assert!(line(&long, "x.y.z").is_err());
    }

    #[test]
    fn a_branch_has_one_spelling() {
        for subject in ["a.b", "a.b.", "a.bmain", "a.b.c", "a.b.main/c", "a.b.main..c", "a.b.main.*", "a.b.main.é"] {
            assert!(line(subject, "x.y.z").is_err(), "{subject}");
        }
    }

    #[test]
    fn a_pattern_must_take_in_every_branch() {
        let within = |pattern| Subjects::new("a.b").unwrap().are_within(pattern);
        assert_eq!(["a.b.>", "a.>", ">", "*.b.>", "a.*.>"].map(within), [true; 5]);
        assert_eq!(["a.b", "a.b.*", "a.b.main.>", "a.b.*.>", "a.c.>", ""].map(within), [false; 6]);
    }

    #[test]
    fn a_pattern_overlaps_if_it_takes_in_one_subject() {
        let overlap = |pattern| Subjects::new("a.b").unwrap().overlap(pattern);
        assert_eq!([">", "a.>", "a.b.>", "a.b.main", "*.*.*"].map(overlap), [true; 5]);
        assert_eq!(["a", "a.b", "a.*", "a.c.>", "b.>"].map(overlap), [false; 5]);
    }
}
