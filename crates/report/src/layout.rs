//! The one layout: a lane for each branch, side by side, and each card in a row below all that it builds on.
//!
//! A lane has a main column, its spine, and a second column for deliveries that compete for a place on the spine.

use foldhash::{HashMap, HashSet};
use hopseal_core::{BranchStatus, Hash, Reason};

use crate::fold::{Focus, Folding};
use crate::story::{Item, Story, Strand};
use crate::text::count;
use crate::{Badge, Links};

/// A trail, laid out.
pub struct Drawing<'a> {
    pub(crate) story: &'a Story<'a>,
    pub(crate) focus: Focus,
    /// The item that the reader has chosen.
    pub(crate) chosen: Option<usize>,
    pub(crate) lanes: Vec<Lane>,
    pub(crate) cards: Vec<Card>,
    pub(crate) edges: Vec<Edge>,
}

pub(crate) struct Lane {
    /// Its position in the view; `None` for the lane that stands for all that have none.
    pub(crate) branch: Option<usize>,
    /// The first free row of the spine, and of the column beside it.
    pub(crate) free: [usize; 2],
}

pub(crate) struct Card {
    pub(crate) content: Content,
    pub(crate) lane: usize,
    pub(crate) is_aside: bool,
    pub(crate) row: usize,
}

pub(crate) enum Content {
    Delivery(usize),
    /// A run of one strand, or all that is on the branches without a lane.
    Fold {
        first: usize,
        size: usize,
        troubled: usize,
    },
    /// A hop that a held delivery waits for.
    Missing(Hash),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Edge {
    pub(crate) link: Link,
    pub(crate) from: usize,
    pub(crate) to: usize,
}

/// In the order of drawing, so that a solid line covers a broken one.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Link {
    Tried,
    Joins,
    Follows,
    Replays,
}

/// The words on a card, or at the head of a lane.
pub(crate) struct Caption {
    pub(crate) title: String,
    pub(crate) hash: String,
    pub(crate) subject: String,
    pub(crate) badge: Badge,
}

impl<'a> Story<'a> {
    /// Lays the trail out.
    pub fn draw(&'a self, focus: Focus) -> Drawing<'a> {
        self.draw_choosing(focus, None)
    }

    /// As [`Story::draw`], with the delivery of this number marked.
    pub fn draw_choosing(&'a self, focus: Focus, chosen: Option<u64>) -> Drawing<'a> {
        let chosen = chosen.and_then(|number| self.numbered(number));
        let Folding { lanes, is_drawn } = Folding::of(self, focus, chosen);
        let lane_of: HashMap<_, _> = lanes.iter().copied().zip(0..).collect();
        let others = (lanes.len() < self.view.branches.len()).then_some(None);
        let lanes = lanes.into_iter().map(Some).chain(others).map(|branch| Lane { branch, free: [0; 2] }).collect();
        let mut placer = Placer {
            drawing: Drawing { story: self, focus, chosen, lanes, cards: Vec::new(), edges: Vec::new() },
            card_of: Vec::with_capacity(self.items.len()),
            open_folds: HashMap::default(),
            missing: HashMap::default(),
        };
        for (at, is_drawn) in is_drawn.into_iter().enumerate() {
            placer.place(at, lane_of.get(&self.items[at].lane).copied(), is_drawn);
        }
        placer.link()
    }
}

struct Placer<'a> {
    drawing: Drawing<'a>,
    /// For each item so far, the card that shows it.
    card_of: Vec<usize>,
    open_folds: HashMap<(usize, Strand), usize>,
    missing: HashMap<Hash, usize>,
}

impl<'a> Placer<'a> {
    fn place(&mut self, at: usize, lane: Option<usize>, is_drawn: bool) {
        let item = &self.drawing.story.items[at];
        let run = lane.map_or((self.drawing.lanes.len() - 1, Strand::Spine), |lane| (lane, item.strand));
        let card = if is_drawn {
            self.open_folds.remove(&run);
            self.place_missing(item, run);
            self.add(Content::Delivery(at), run, self.row_for(item, run.0))
        } else if let Some(fold) = self.open_folds.get(&run) {
            *fold
        } else {
            let fold = self.add(Content::Fold { first: at, size: 0, troubled: 0 }, run, self.row_for(item, run.0));
            *self.open_folds.entry(run).or_insert(fold)
        };
        if let Content::Fold { size, troubled, .. } = &mut self.drawing.cards[card].content {
            *size += 1;
            *troubled += usize::from(item.is_troubled());
        }
        self.card_of.push(card);
    }

    fn place_missing(&mut self, item: &Item<'_>, run: (usize, Strand)) {
        let awaited = match item.view.decision.reason {
            Some(Reason::MissingPredecessor) => item.hop.prev(),
            Some(Reason::MissingJoin) => item.joins().iter().copied().find(|hash| self.card_with(hash).is_none()),
            _ => None,
        };
        if let Some(hash) = awaited.filter(|hash| self.card_with(hash).is_none()) {
            let card = self.add(Content::Missing(hash), run, self.row_for(item, run.0));
            self.missing.insert(hash, card);
        }
    }

    fn card_with(&self, hash: &Hash) -> Option<usize> {
        let shown = self.drawing.story.hashed(hash).and_then(|at| self.card_of.get(at));
        shown.or_else(|| self.missing.get(hash)).copied()
    }

    fn row_for(&self, item: &Item<'_>, lane: usize) -> usize {
        let below = |hash: &Hash| self.card_with(hash).map(|card| self.drawing.cards[card].row + 1);
        let after_predecessor = item.hop.prev().map_or(0, |prev| {
            // With no predecessor on record, it belongs somewhere after all that is known of its branch.
            let openers = self.drawing.story.view.branches[item.lane].opened_by.iter().filter_map(below);
            below(&prev).unwrap_or_else(|| openers.fold(self.drawing.lanes[lane].free[0], usize::max))
        });
        item.joins().iter().filter_map(below).fold(after_predecessor, usize::max)
    }

    fn add(&mut self, content: Content, (lane, strand): (usize, Strand), row: usize) -> usize {
        let free = &mut self.drawing.lanes[lane].free;
        let is_aside = strand == Strand::Arm || (strand == Strand::Unplaced && free[0] > row);
        let row = row.max(free[usize::from(is_aside)]);
        free[usize::from(is_aside)] = row + 1;
        self.drawing.cards.push(Card { content, lane, is_aside, row });
        self.drawing.cards.len() - 1
    }

    fn link(mut self) -> Drawing<'a> {
        let story = self.drawing.story;
        let cards = &self.drawing.cards;
        let mut edges = Vec::new();
        let mut seen = HashSet::default();
        for (item, &to) in story.items.iter().zip(&self.card_of) {
            let follows = if item.strand == Strand::Unplaced { Link::Tried } else { Link::Follows };
            let joins = item.joins().iter().map(|hash| (*hash, Link::Joins));
            for (hash, link) in item.hop.prev().map(|prev| (prev, follows)).into_iter().chain(joins) {
                // A fold stands at its first delivery's row, so what its later ones build on may lie below it.
                let from = self.card_with(&hash).filter(|from| cards[*from].row < cards[to].row);
                if let Some(from) = from {
                    let edge = Edge { link, from, to };
                    if seen.insert(edge) {
                        edges.push(edge);
                    }
                }
            }
            if let (Content::Delivery(_), Some(original)) = (&cards[to].content, story.original(item)) {
                edges.push(Edge { link: Link::Replays, from: to, to: self.card_of[original] });
            }
        }
        edges.sort_by_key(|edge| edge.link);
        self.drawing.edges = edges;
        self.drawing
    }
}

impl Drawing<'_> {
    /// The items that have a card of their own.
    pub(crate) fn drawn(&self) -> impl Iterator<Item = usize> {
        self.cards.iter().filter_map(|card| if let Content::Delivery(at) = card.content { Some(at) } else { None })
    }

    /// Whether anything is folded away.
    pub fn is_folded(&self) -> bool {
        self.drawn().count() < self.story.items.len() || self.lanes.iter().any(|lane| lane.branch.is_none())
    }

    /// The branches without a lane, starting with those that a reader who pages through would see next.
    fn unseen_branches(&self) -> impl Iterator<Item = usize> {
        let start = if let Focus::Branch(start) = self.focus { start.min(self.story.view.branches.len()) } else { 0 };
        let in_turn = (start..self.story.view.branches.len()).chain(0..start);
        in_turn.filter(|branch| self.lanes.iter().all(|lane| lane.branch != Some(*branch)))
    }

    pub(crate) fn heading(&self, lane: &Lane) -> Caption {
        let branches = &self.story.view.branches;
        let Some(branch) = lane.branch.map(|at| &branches[at]) else {
            let statuses: Vec<_> = self.unseen_branches().map(|at| branches[at].status).collect();
            let worst = statuses.iter().copied().max().unwrap_or(BranchStatus::Empty);
            let mut badge = Badge::status(worst);
            badge.words = format!("{} {}", statuses.iter().filter(|status| **status == worst).count(), badge.words);
            let title = count(statuses.len(), "more branch", "more branches");
            return Caption { title, hash: String::new(), subject: "folded".to_owned(), badge };
        };
        let mut subject = match &branch.entitled[..] {
            [] => "not opened".to_owned(),
            [agent] => agent.to_string(),
            several => count(several.len(), "agent", "agents"),
        };
        let mut badge = Badge::status(branch.status);
        if branch.closed && branch.status != BranchStatus::ProvenanceUnconfirmed {
            badge.words += ", closed";
        }
        if let Some(part) = self.story.view.part {
            subject = format!("part {} of {} · {subject}", part.number, part.of);
        }
        Caption { title: branch.branch.to_string(), hash: String::new(), subject, badge }
    }

    pub(crate) fn caption(&self, card: &Card) -> Caption {
        let short = |hash: &Hash| hash.short()[..6].to_owned();
        let (title, hash, subject, badge) = match &card.content {
            Content::Delivery(at) => {
                let item = &self.story.items[*at];
                (item.happening(), short(&item.view.hash), item.view.author.to_string(), Badge::fate(item.view))
            }
            Content::Fold { first, size, troubled } => {
                let badge = match troubled {
                    0 => Badge::good("all accepted"),
                    _ => Badge::open(count(*troubled, "not accepted", "not accepted")),
                };
                let subject = match self.lanes[card.lane].branch {
                    Some(_) => format!("from #{}", self.story.items[*first].view.number),
                    None => "on other branches".to_owned(),
                };
                (count(*size, "more hop", "more hops"), String::new(), subject, badge)
            }
            Content::Missing(hash) => {
                let words = if self.story.view.part.is_some() { "not in this part" } else { "not on record" };
                ("missing hop".to_owned(), short(hash), "signer unknown".to_owned(), Badge::quiet(words))
            }
        };
        Caption { title, hash, subject, badge }
    }

    pub(crate) fn link_of_card(&self, card: &Card, links: Links) -> Option<String> {
        let number = |at: usize| self.story.items[at].view.number;
        match card.content {
            Content::Delivery(at) => links.choose(number(at), self.focus),
            Content::Fold { .. } if self.lanes[card.lane].branch.is_none() => {
                self.link_of_lane(&self.lanes[card.lane], links)
            }
            Content::Fold { first, .. } => links.unfold(Focus::Delivery(number(first))),
            Content::Missing(_) => None,
        }
    }

    pub(crate) fn link_of_lane(&self, lane: &Lane, links: Links) -> Option<String> {
        if lane.branch.is_some() { None } else { links.unfold(Focus::Branch(self.unseen_branches().next()?)) }
    }
}
