//! The drawing as a Mermaid flowchart: the same lanes, cards and folds, which Mermaid then places itself.

use crate::layout::{Caption, Drawing, Link};
use crate::text::fit;

const LINE_COLUMNS: usize = 128;
const CLASSES: &str = "  classDef good stroke:#1a7f4b
  classDef open stroke:#b7791f,stroke-width:2px,stroke-dasharray:6 3
  classDef bad stroke:#d1352b,stroke-width:3px
  classDef fork stroke:#8250df,stroke-width:3px
  classDef quiet stroke:#8a929c,stroke-dasharray:2 3
";

impl Drawing<'_> {
    /// The text of a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        let mut lanes = vec![String::new(); self.lanes.len()];
        for (at, card) in self.cards.iter().enumerate() {
            let Caption { title, hash, subject, badge } = self.caption(card);
            let lines = [format!("{title} {hash}").trim_end(), &subject, &badge.words].map(label).join("<br>");
            lanes[card.lane] += &format!("    n{at}[\"{lines}\"]:::{}\n", badge.tone);
        }
        let mut text = "flowchart TB\n".to_owned();
        if let Some(part) = self.story.view.part {
            text += &format!("  part[\"Part {} of {} of a very large trail\"]:::quiet\n", part.number, part.of);
        }
        for (at, (lane, cards)) in self.lanes.iter().zip(lanes).enumerate() {
            let Caption { title, badge, .. } = self.heading(lane);
            text += &format!("  subgraph lane{at}[\"{}, {}\"]\n{cards}  end\n", label(&title), label(&badge.words));
        }
        for edge in &self.edges {
            let arrow = match edge.link {
                Link::Follows => "-->",
                Link::Joins => "-->|joins|",
                Link::Tried => "-.->|tried to land|",
                Link::Replays => "==>|replay of|",
            };
            text += &format!("  n{} {arrow} n{}\n", edge.from, edge.to);
        }
        text + CLASSES
    }
}

/// Within quotes Mermaid still reads HTML, Markdown, maths, icons and its own directives, so all that could start
/// one is written as an entity. It marks entities with the characters `ﬂ°¶ß` while it parses, so those are too.
fn label(text: &str) -> String {
    let is_inert = |c: char| matches!(c, ' ' | ',' | '/' | '→' | '…') || c.is_ascii_alphanumeric();
    let text = fit(text, LINE_COLUMNS);
    text.chars().map(|c| if is_inert(c) { c.to_string() } else { format!("#{};", u32::from(c)) }).collect()
}
