//! Finds credentials in event values. A signed hop can't be redacted, so they must never get in.

const MIN_JWT_PART: usize = 8;
const MIN_CREDENTIAL: usize = 16;

pub(crate) fn holds_credential(text: &str) -> bool {
    let bytes = text.as_bytes();
    // Both patterns are anchored on a byte that is rare in ids, so most values cost one vector scan.
    memchr::memchr2_iter(b'J', b' ', bytes).any(|at| {
        let before = &bytes[..at];
        let after = &bytes[at + 1..];
        if bytes[at] == b'J' {
            before.ends_with(b"ey") && after_jwt_part(after).and_then(after_jwt_part).is_some()
        } else {
            ends_with_scheme(before) && starts_with_credential(after)
        }
    })
}

/// What follows a run of base64url and its dot.
fn after_jwt_part(bytes: &[u8]) -> Option<&[u8]> {
    let part = run(bytes, b"_-");
    bytes[part.len()..].strip_prefix(b".").filter(|_| part.len() >= MIN_JWT_PART)
}

fn ends_with_scheme(bytes: &[u8]) -> bool {
    [&b"bearer"[..], b"basic"]
        .iter()
        .any(|scheme| bytes[bytes.len().saturating_sub(scheme.len())..].eq_ignore_ascii_case(scheme))
}

fn starts_with_credential(bytes: &[u8]) -> bool {
    let token = run(bytes, b"._~+/=-");
    token.len() >= MIN_CREDENTIAL && token.iter().any(u8::is_ascii_digit)
}

fn run<'a>(bytes: &'a [u8], punctuation: &[u8]) -> &'a [u8] {
    let len = bytes.iter().take_while(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(byte)).count();
    &bytes[..len]
}

#[cfg(test)]
mod tests {
    use super::holds_credential;

    #[test]
    fn credentials_are_found_anywhere_in_a_value() {
        for text in [
            "eyJ12345678.abcdefgh.",
            "x=eyJeyJ12345.abcdefgh.s",
            "bEaReR abcdefghijklmno1",
            "a Basic 1bcdefghijkl+/== z",
        ] {
            assert!(holds_credential(text), "{text}");
        }
    }

    #[test]
    fn near_misses_and_prose_pass() {
        for text in [
            "",
            " ",
            "eyJ1234567.abcdefgh.",
            "eyJ12345678.abcdefgh",
            "Bearer abcdefghijklmn1",
            "Basic internationalisation 1",
        ] {
            assert!(!holds_credential(text), "{text}");
        }
    }
}
