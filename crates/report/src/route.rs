//! Turns lanes and rows into pixels. Lines run only where no card is: down empty columns, along the gaps between
//! rows, and down the gutters between columns.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use crate::layout::{Drawing, Edge, Link};

pub(crate) const CARD_WIDTH: i64 = 184;
pub(crate) const CARD_HEIGHT: i64 = 64;
const HEADING: i64 = 84;
const LANE_PADDING: i64 = 12;
const LANE_GAP: i64 = 6;
const COLUMN_GAP: i64 = 24;
const ROW_GAP: i64 = 26;
const TRACK: i64 = 10;
const CORNER: i64 = 8;

pub(crate) struct Geometry {
    pub(crate) width: i64,
    pub(crate) height: i64,
    /// Each lane's left edge and width.
    pub(crate) lanes: Vec<(i64, i64)>,
    /// Each card's top left corner.
    pub(crate) cards: Vec<(i64, i64)>,
    /// Each edge as SVG path data.
    pub(crate) paths: Vec<String>,
}

/// The route of one edge, before the rows' heights are known.
enum Way {
    /// From side to side, within a row.
    Across { from: i64, to: i64 },
    /// Down from `start`. Each turn is a row and an x: the line follows the gap below that row to that x.
    Along { start: i64, turns: Vec<(usize, i64)> },
}

/// Edges that fan out from one card, or into one, share a track.
type Bundle = (bool, usize);

impl Geometry {
    pub(crate) fn of(drawing: &Drawing<'_>) -> Self {
        let (lanes, lefts) = columns(drawing);
        let grid = Grid {
            drawing,
            by_column: lefts.iter().zip(&drawing.cards).map(|(x, card)| (*x, card.row)).collect(),
            by_row: lefts.iter().zip(&drawing.cards).map(|(x, card)| (card.row, *x)).collect(),
            lefts: &lefts,
        };
        let ways: Vec<_> = drawing.edges.iter().map(|edge| grid.way(edge)).collect();
        let rows = drawing.cards.iter().map(|card| card.row + 1).max().unwrap_or(0);
        let (tracks, track_counts) = tracks(&drawing.edges, &ways, rows);

        let mut tops = vec![HEADING];
        for (row, count) in track_counts.iter().enumerate() {
            tops.push(tops[row] + CARD_HEIGHT + ROW_GAP + TRACK * count);
        }
        let path = |(edge, way): (&Edge, &Way)| {
            let [from, to] = [edge.from, edge.to].map(|card| tops[drawing.cards[card].row]);
            match way {
                Way::Across { from: start, to: end } => format!("M{start} {}H{end}", from + CARD_HEIGHT / 2),
                Way::Along { start, turns } => {
                    let mut points = vec![(*start, from + CARD_HEIGHT)];
                    let mut x = *start;
                    for (row, next) in turns {
                        let y = tops[*row] + CARD_HEIGHT + ROW_GAP / 2 + TRACK * tracks[&(*row, bundle(edge))];
                        points.extend([(x, y), (*next, y)]);
                        x = *next;
                    }
                    points.push((x, if edge.link == Link::Replays { to + CARD_HEIGHT } else { to }));
                    // Joins share their end, so their dots line up only if they are drawn from there.
                    if edge.link == Link::Joins {
                        points.reverse();
                    }
                    rounded(&points)
                }
            }
        };
        Self {
            width: lanes.last().map_or(0, |(x, width)| x + width),
            height: tops[rows] - if rows > 0 { ROW_GAP - LANE_PADDING - 2 } else { 0 },
            paths: drawing.edges.iter().zip(&ways).map(path).collect(),
            cards: lefts.iter().zip(&drawing.cards).map(|(x, card)| (*x, tops[card.row])).collect(),
            lanes,
        }
    }
}

/// The lanes' extents, and each card's left edge.
fn columns(drawing: &Drawing<'_>) -> (Vec<(i64, i64)>, Vec<i64>) {
    // A replay stands on the side of its original.
    let replays = drawing.edges.iter().filter(|edge| edge.link == Link::Replays);
    let lane_pairs = replays.map(|edge| (drawing.cards[edge.from].lane, drawing.cards[edge.to].lane));
    let leftward: BTreeSet<_> = lane_pairs.filter(|(own, original)| original < own).map(|(own, _)| own).collect();

    let mut lanes = Vec::new();
    let mut lefts = Vec::new();
    let mut x = 0;
    for (at, lane) in drawing.lanes.iter().enumerate() {
        let second = if lane.free[1] > 0 { CARD_WIDTH + COLUMN_GAP } else { 0 };
        let mut pair = [x + LANE_PADDING, x + LANE_PADDING + second];
        if leftward.contains(&at) {
            pair.reverse();
        }
        let width = CARD_WIDTH + second + 2 * LANE_PADDING;
        lanes.push((x, width));
        lefts.push(pair);
        x += width + LANE_GAP;
    }
    (lanes, drawing.cards.iter().map(|card| lefts[card.lane][usize::from(card.is_aside)]).collect())
}

struct Grid<'a> {
    drawing: &'a Drawing<'a>,
    lefts: &'a [i64],
    by_column: BTreeSet<(i64, usize)>,
    by_row: BTreeSet<(usize, i64)>,
}

impl Grid<'_> {
    fn way(&self, edge: &Edge) -> Way {
        let [(from_x, from_row), (to_x, to_row)] =
            [edge.from, edge.to].map(|card| (self.lefts[card], self.drawing.cards[card].row));
        let toward = if to_x < from_x { -1 } else { 1 };
        // Each kind of line has its own place on a card's edge and in a gutter.
        let (out, into, gutter) = match edge.link {
            Link::Follows | Link::Tried => (0, 0, 8),
            Link::Joins if from_x == to_x => (48, 48, 12),
            Link::Joins => (32 * toward, -48 * toward, 12),
            Link::Replays => (68 * toward, -68 * toward, 16),
        };
        let start = from_x + CARD_WIDTH / 2 + out;
        let end = to_x + CARD_WIDTH / 2 + into;
        let gutter = to_x - gutter;
        let gutter = gutter.max(3);

        let turns = if edge.link == Link::Replays {
            let between = (from_row, from_x.min(to_x) + 1)..(from_row, from_x.max(to_x));
            if from_row != to_row {
                vec![(from_row, gutter), (to_row, end)]
            } else if self.by_row.range(between).next().is_some() {
                vec![(from_row, end)]
            } else if toward < 0 {
                return Way::Across { from: from_x, to: to_x + CARD_WIDTH };
            } else {
                return Way::Across { from: from_x + CARD_WIDTH, to: to_x };
            }
        } else {
            let is_clear = |x| self.by_column.range((x, from_row + 1)..(x, to_row)).next().is_none();
            match (is_clear(from_x), is_clear(to_x)) {
                (true, _) if start == end => Vec::new(),
                (true, _) if edge.link == Link::Joins => vec![(to_row - 1, end)],
                (_, true) => vec![(from_row, end)],
                _ => vec![(from_row, gutter), (to_row - 1, end)],
            }
        };
        Way::Along { start, turns }
    }
}

fn bundle(edge: &Edge) -> Bundle {
    if matches!(edge.link, Link::Joins | Link::Replays) { (true, edge.to) } else { (false, edge.from) }
}

/// For each gap, a track for each bundle, so that no two overlap; and how many tracks each gap needs.
fn tracks(edges: &[Edge], ways: &[Way], rows: usize) -> (BTreeMap<(usize, Bundle), i64>, Vec<i64>) {
    let mut spans = BTreeMap::<_, (i64, i64)>::new();
    for (edge, way) in edges.iter().zip(ways) {
        let Way::Along { start, turns } = way else { continue };
        let mut x = *start;
        for (row, next) in turns {
            let span = spans.entry((*row, bundle(edge))).or_insert((x, x));
            *span = (span.0.min(x).min(*next), span.1.max(x).max(*next));
            x = *next;
        }
    }
    let mut spans = Vec::from_iter(spans);
    spans.sort_by_key(|(_, span)| *span);
    let (mut tracks, mut taken_to) = (BTreeMap::new(), vec![Vec::<i64>::new(); rows]);
    for (key, (left, right)) in spans {
        let ends = &mut taken_to[key.0];
        let track = ends.iter().position(|end| end + TRACK < left).unwrap_or(ends.len());
        ends.resize(ends.len().max(track + 1), 0);
        ends[track] = right;
        tracks.insert(key, track as i64);
    }
    (tracks, taken_to.iter().map(|ends| ends.len() as i64).collect())
}

fn rounded(points: &[(i64, i64)]) -> String {
    let mut path = String::new();
    for (at, &(x, y)) in points.iter().enumerate() {
        let near = |&(to_x, to_y): &(i64, i64)| {
            let step = |distance: i64| (distance / 2).clamp(-CORNER, CORNER);
            format!("{} {}", x + step(to_x - x), y + step(to_y - y))
        };
        let _ = match (at.checked_sub(1).map(|before| &points[before]), points.get(at + 1)) {
            (None, _) => write!(path, "M{x} {y}"),
            (Some(before), Some(after)) => write!(path, "L{}Q{x} {y} {}", near(before), near(after)),
            (Some(_), None) => write!(path, "L{x} {y}"),
        };
    }
    path
}
