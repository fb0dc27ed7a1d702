//! Rewrites JSON in its RFC 8785 form without building a tree, which would take up to a hundred times its size.

use std::fmt;
use std::ops::Range;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

/// `None` if `json` has no canonical form: it repeats a key, nests too deep, or has an invalid number or string.
pub(super) fn canonicalize(json: &str) -> Option<Vec<u8>> {
    let mut writer = Writer { out: Vec::with_capacity(json.len()), keys: String::new(), members: Vec::new() };
    let mut input = serde_json::Deserializer::from_str(json);
    writer.deserialize(&mut input).ok()?;
    input.end().ok()?;
    Some(writer.out)
}

struct Writer {
    out: Vec<u8>,
    /// The unescaped keys of the objects that are still open, outermost first.
    keys: String,
    /// The members of those objects.
    members: Vec<Member>,
}

struct Member {
    /// Its key in `keys`.
    key: Range<usize>,
    /// Its `"key":value` in `out`.
    text: Range<usize>,
}

impl Writer {
    /// Ends a list or an object. Each item was followed by a comma, which the last one must not keep.
    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }

    /// Sorts the members from `first` on, which are the last thing written. Fails if a key is repeated.
    fn sort_members<E: de::Error>(&mut self, first: usize) -> Result<(), E> {
        let members = &mut self.members[first..];
        let key = |member: &Member| self.keys[member.key.clone()].encode_utf16();
        if members.is_sorted_by(|left, right| key(left).lt(key(right))) {
            return Ok(());
        }
        let start = members[0].text.start;
        members.sort_unstable_by(|left, right| key(left).cmp(key(right)));
        if members.windows(2).any(|pair| key(&pair[0]).eq(key(&pair[1]))) {
            return Err(E::custom("a key is repeated"));
        }
        let unsorted = self.out.split_off(start);
        for Member { text, .. } in members {
            self.out.extend_from_slice(&unsorted[text.start - start..text.end - start]);
            self.out.push(b',');
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Writer {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Writer {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.out.extend_from_slice(b"null");
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        serde_json::to_writer(&mut self.out, &value).map_err(E::custom)
    }

    // RFC 8785 knows only doubles, so a large integer is rounded.
    fn visit_i64<E: de::Error>(self, number: i64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<(), E> {
        serde_json_canonicalizer::to_writer(&number, &mut self.out).map_err(E::custom)
    }

    // serde_json escapes exactly the characters that RFC 8785 does.
    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        serde_json::to_writer(&mut self.out, text).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.out.push(b'[');
        while items.next_element_seed(&mut *self)?.is_some() {
            self.out.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let first_member = self.members.len();
        let first_key = self.keys.len();
        self.out.push(b'{');
        while let Some(name) = members.next_key::<String>()? {
            let key = self.keys.len()..self.keys.len() + name.len();
            let start = self.out.len();
            self.keys.push_str(&name);
            (&mut *self).visit_str::<A::Error>(&name)?;
            self.out.push(b':');
            members.next_value_seed(&mut *self)?;
            self.members.push(Member { key, text: start..self.out.len() });
            self.out.push(b',');
        }
        self.sort_members::<A::Error>(first_member)?;
        self.members.truncate(first_member);
        self.keys.truncate(first_key);
        self.close(b'}');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::wire::strict;

    /// How the digests in existing records were computed.
    fn through_a_tree(json: &str) -> Option<Vec<u8>> {
        serde_json_canonicalizer::to_vec(&strict::parse(json.as_bytes(), usize::MAX).ok()?).ok()
    }

    /// U+FB33 sorts after an emoji in UTF-16 and before it in UTF-8. Escapes sort by what they stand for.
    const CHARACTERS: [&str; 20] = [
        "a",
        "b",
        "A",
        ",",
        " ",
        "é",
        "\u{fb33}",
        "😀",
        "\u{7f}",
        "\u{2028}",
        "/",
        r"\/",
        r"\n",
        r"\\",
        r#"\""#,
        r"\u0061",
        r"\u0000",
        r"\u001F",
        r"\ud83d\ude00",
        r"\b",
    ];
    const SCALARS: [&str; 16] = [
        "null",
        "true",
        "false",
        "0",
        "-0",
        "-0.0",
        "1.0",
        "1e20",
        "1E21",
        "1e-7",
        "5e-324",
        "9007199254740993",
        "18446744073709551615",
        "-9223372036854775809",
        "1e999",
        r#""\ud800""#,
    ];

    fn string(random: &mut StdRng) -> String {
        let text: String = (0..random.random_range(0..3)).map(|_| *CHARACTERS.choose(random).unwrap()).collect();
        format!("\"{text}\"")
    }

    fn value(random: &mut StdRng, depth: u32) -> String {
        let items = 0..random.random_range(0..6);
        match random.random_range(if depth == 0 { 4..9 } else { 0..9 }) {
            0 => format!("[ {}]", items.map(|_| value(random, depth - 1)).collect::<Vec<_>>().join(" ,")),
            1..4 => {
                let members = items.map(|_| format!("{} :\n{}", string(random), value(random, depth - 1)));
                format!("{{{} }}", members.collect::<Vec<_>>().join(","))
            }
            4 => string(random),
            5 => format!("{:e}", f64::from_bits(random.random())),
            6 => (random.random::<i64>() >> random.random_range(0..64)).to_string(),
            _ => (*SCALARS.choose(random).unwrap()).to_owned(),
        }
    }

    #[test]
    fn random_json_gets_the_same_bytes_as_through_a_tree() {
        let mut random = StdRng::seed_from_u64(8785);
        let mut refused = 0;
        for _ in 0..10_000 {
            let json = value(&mut random, 3);
            let expected = through_a_tree(&json);
            assert_eq!(canonicalize(&json), expected, "{json}");
            refused += usize::from(expected.is_none());
        }
        assert!((500..5000).contains(&refused), "both outcomes must be common: {refused}");
    }

    #[test]
    fn nesting_is_refused_from_the_same_depth_as_through_a_tree() {
        for (open, close) in [("[", "]"), (r#"{"b":0,"a":"#, "}")] {
            for depth in [126, 127, 128, 129, 100_000] {
                let json = format!("{}1.0{}", open.repeat(depth), close.repeat(depth));
                assert_eq!(canonicalize(&json), through_a_tree(&json), "{depth}");
            }
        }
    }
}
