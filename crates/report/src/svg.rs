//! The drawing as SVG: a file of its own, or part of a page.

use askama::Template;

use crate::layout::{Caption, Content, Drawing, Link};
use crate::route::{CARD_HEIGHT, CARD_WIDTH, Geometry};
use crate::text::fit;
use crate::{Badge, Links};

const STYLE: &str = concat!(include_str!("../style/colours.css"), include_str!("../style/graph.css"));
/// The margin around the graph in a standalone file.
const MARGIN: i64 = 16;
const TITLE: i64 = 32;
const LEGEND: i64 = 32;
/// The widths in the legend: of a sample line, and of each letter of its label.
const KEY_LINE: i64 = 68;
const KEY_LETTER: i64 = 6;
const LEAST_FILE_WIDTH: i64 = 560;
/// How many characters fit on a card's lines.
const TITLE_COLUMNS: usize = 16;
const LINE_COLUMNS: usize = 24;

#[derive(Template)]
#[template(path = "graph.svg")]
pub(crate) struct Graph {
    /// The style sheet, title and status of a standalone file.
    file: Option<(&'static str, String, Badge)>,
    description: String,
    /// The box around everything: left, top, width and height.
    frame: [i64; 4],
    lane_height: i64,
    lanes: Vec<Shape>,
    cards: Vec<Shape>,
    edges: Vec<(&'static str, String)>,
    /// The kinds of line that are used, each with its x and its meaning.
    legend: Vec<(i64, &'static str, &'static str)>,
    /// Roughly how many cards wide it is, by which a page knows how far it may shrink.
    columns: i64,
}

struct Shape {
    x: i64,
    y: i64,
    width: i64,
    class: &'static str,
    number: Option<u64>,
    is_chosen: bool,
    href: Option<String>,
    caption: Caption,
    /// All that the caption says, unshortened.
    tip: String,
}

impl Link {
    fn class_and_meaning(self) -> (&'static str, &'static str) {
        match self {
            Self::Follows => ("follows", "follows or opens"),
            Self::Joins => ("joins", "joins"),
            Self::Tried => ("tried", "tried to land here"),
            Self::Replays => ("replays", "is a replay of"),
        }
    }
}

impl Shape {
    fn new((x, y): (i64, i64), mut caption: Caption, href: Option<String>) -> Self {
        let Caption { title, hash, subject, badge } = &mut caption;
        let parts = [&*title, &*hash, &*subject, &badge.words].map(String::as_str);
        let tip = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ");
        *title = fit(title, if hash.is_empty() { LINE_COLUMNS - 1 } else { TITLE_COLUMNS });
        *subject = fit(subject, LINE_COLUMNS);
        badge.words = fit(&badge.words, LINE_COLUMNS + 4);
        Self { x, y, width: CARD_WIDTH, class: "", number: None, is_chosen: false, href, caption, tip }
    }
}

impl Drawing<'_> {
    /// A whole SVG file, which follows the reader's choice of light or dark.
    pub fn svg(&self) -> String {
        let view = self.story.view;
        let mut graph = self.graph(Links::None);
        let title = format!("Trail {} of {}", view.id.root.short(), fit(view.id.tenant.as_str(), LINE_COLUMNS));
        let [_, _, width, height] = graph.frame;
        graph.frame = [-MARGIN, -MARGIN - TITLE, width.max(LEAST_FILE_WIDTH) + 2 * MARGIN, height + TITLE + 2 * MARGIN];
        graph.file = Some((STYLE, title, Badge::status(view.status)));
        format!("{graph}\n")
    }

    pub(crate) fn graph(&self, links: Links) -> Graph {
        let Geometry { width, height, lanes, cards, paths } = Geometry::of(self);
        let lanes = self.lanes.iter().zip(lanes).map(|(lane, (x, width))| Shape {
            width,
            ..Shape::new((x, 0), self.heading(lane), self.link_of_lane(lane, links))
        });
        let cards = self.cards.iter().zip(cards).map(|(card, corner)| {
            let shape = Shape::new(corner, self.caption(card), self.link_of_card(card, links));
            match card.content {
                Content::Delivery(at) => {
                    let number = Some(self.story.items[at].view.number);
                    Shape { class: shape.caption.badge.tone, number, is_chosen: self.chosen == Some(at), ..shape }
                }
                Content::Fold { .. } => Shape { class: "fold", ..shape },
                Content::Missing(_) => Shape { class: "quiet", ..shape },
            }
        });
        let mut used = vec![Link::Follows, Link::Joins, Link::Tried, Link::Replays];
        used.retain(|link| self.edges.iter().any(|edge| edge.link == *link));
        let mut legend = Vec::new();
        let mut legend_width = 0;
        for (class, meaning) in used.iter().map(|link| link.class_and_meaning()) {
            legend.push((legend_width, class, meaning));
            legend_width += KEY_LINE + KEY_LETTER * meaning.len() as i64;
        }
        let view = self.story.view;
        Graph {
            file: None,
            description: format!("The graph of trail {}, which is {}", view.id.root.short(), view.status),
            frame: [0, 0, width.max(legend_width), height + if used.is_empty() { 0 } else { LEGEND }],
            lane_height: height,
            lanes: lanes.collect(),
            cards: cards.collect(),
            edges: self.edges.iter().map(|edge| edge.link.class_and_meaning().0).zip(paths).collect(),
            legend,
            columns: (width / (CARD_WIDTH + 24)).min(10),
        }
    }
}
