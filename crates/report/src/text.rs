//! Escapes and shortens untrusted text, so that it can't act as markup or as control characters.

use std::fmt::{self, Display, Write};

use askama::filters::{self, Escaper as _};
use hopseal_core::{AgentId, Timestamp};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Escapes characters that would move the cursor, break or reorder a line, or be invisible, and those invalid in XML.
pub fn plain(text: impl Display) -> String {
    let text = text.to_string();
    if !text.contains(is_active) {
        return text;
    }
    text.chars().map(|c| if is_active(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}' | '\u{fffe}' | '\u{ffff}')
}

/// What every value in a template goes through: [`plain`], and then the escaping of markup.
#[derive(Clone, Copy, Debug)]
pub struct Escaper;

impl filters::Escaper for Escaper {
    fn write_escaped_str<W: Write>(&self, out: W, text: &str) -> fmt::Result {
        if text.contains(is_active) {
            filters::Html.write_escaped_str(out, &plain(text))
        } else {
            filters::Html.write_escaped_str(out, text)
        }
    }
}

/// A sentence of ours as HTML, in which an agent's id can't reorder the words around it.
#[derive(Clone, Copy, Debug)]
pub struct Sentence<'a> {
    text: &'a str,
    agent: &'a AgentId,
}

impl<'a> Sentence<'a> {
    /// `text`, which may name `agent`.
    pub fn new(text: &'a str, agent: &'a AgentId) -> Self {
        Self { text, agent }
    }
}

impl Display for Sentence<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let agent = self.agent.as_str();
        let Some((before, after)) = self.text.split_once(agent).filter(|_| !agent.is_ascii()) else {
            return Escaper.write_escaped_str(f, self.text);
        };
        for (text, tag) in [(before, "<bdi>"), (agent, "</bdi>"), (after, "")] {
            Escaper.write_escaped_str(&mut *f, text)?;
            f.write_str(tag)?;
        }
        Ok(())
    }
}

/// `1 hop`, `10,000 hops`.
pub fn count(number: usize, one: &str, many: &str) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{} {}", groups.join(","), if number == 1 { one } else { many })
}

/// `2027-01-31 09:00:00.000 UTC`.
pub fn moment(time: Timestamp) -> String {
    time.to_string().replace('T', " ").replace('Z', " UTC")
}

/// Roughly how far apart two instants are, such as `3 hours`; `None` under a minute.
pub fn apart(one: Timestamp, other: Timestamp) -> Option<String> {
    let seconds = one.seconds().abs_diff(other.seconds());
    let units = [(86_400, "day", "days"), (3600, "hour", "hours"), (60, "minute", "minutes")];
    let (unit, one, many) = units.into_iter().find(|(unit, ..)| seconds >= *unit)?;
    Some(count(((seconds + unit / 2) / unit) as usize, one, many))
}

/// Shortens `text` to at most `columns`. It cuts the middle, since ids usually differ at one end.
pub(crate) fn fit(text: &str, columns: usize) -> String {
    let text = plain(text);
    if text.width() <= columns {
        return text;
    }
    let within = |mut room: usize| {
        move |c: &char| {
            let width = c.width().unwrap_or(0).max(1);
            let fits = width <= room;
            if fits {
                room -= width;
            }
            fits
        }
    };
    let tail: Vec<_> = text.chars().rev().take_while(within(columns / 2)).collect();
    text.chars().take_while(within(columns - columns / 2 - 1)).chain(['…']).chain(tail.into_iter().rev()).collect()
}
