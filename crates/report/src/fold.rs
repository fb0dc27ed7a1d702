//! Chooses what to draw of a trail that is too large to take in: what is in focus, what went wrong, and the ends.

use foldhash::{HashMap, HashSet};
use hopseal_core::BranchStatus;

use crate::story::{Story, Strand};

/// More lanes than this don't fit a screen, and then fewer are drawn, beside one for all the others.
const LANES: usize = 7;
const LANES_OF_MANY: usize = 5;
/// A strand of up to this many deliveries is drawn whole.
const STRAND: usize = 16;
const AT_EACH_END: usize = 2;
const BEFORE_FOCUS: usize = 2;
const AFTER_FOCUS: usize = 12;
/// For each strand, how many troubled deliveries are drawn, and how many more that link to other lanes.
const NOTABLE: usize = 8;

/// Which part of a large trail is unfolded. A small one is always drawn whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Focus {
    /// Its first branches, the ends of each, and what went wrong.
    #[default]
    Start,
    /// The surroundings of the delivery with this number.
    Delivery(u64),
    /// The branch at this position in the view, and those after it.
    Branch(usize),
    /// Everything.
    All,
}

pub(crate) struct Folding {
    /// The branches that get a lane, in the view's order.
    pub(crate) lanes: Vec<usize>,
    /// For each item, whether it has a card of its own.
    pub(crate) is_drawn: Vec<bool>,
}

impl Folding {
    /// `chosen` is an item that is drawn wherever the focus is.
    pub(crate) fn of(story: &Story<'_>, focus: Focus, chosen: Option<usize>) -> Self {
        let mut lanes: Vec<_> = (0..story.view.branches.len()).collect();
        if focus == Focus::All {
            return Self { lanes, is_drawn: vec![true; story.items.len()] };
        }
        let centre = if let Focus::Delivery(number) = focus { story.numbered(number) } else { None };
        let pinned: Vec<_> = chosen.into_iter().chain(centre).flat_map(|at| with_context(story, at)).collect();
        if lanes.len() > LANES {
            let start = if let Focus::Branch(lane) = focus { Some(lane) } else { None };
            lanes = choose_lanes(story, &pinned, start);
        }
        let is_drawn = choose_items(story, &lanes, &pinned, centre);
        Self { lanes, is_drawn }
    }
}

/// An item, with its predecessor and, for a replay, its original.
fn with_context(story: &Story<'_>, at: usize) -> impl Iterator<Item = usize> {
    let item = &story.items[at];
    [Some(at), story.original(item), story.predecessor(item)].into_iter().flatten()
}

fn choose_lanes(story: &Story<'_>, pinned: &[usize], start: Option<usize>) -> Vec<usize> {
    let branches = &story.view.branches;
    let lane_of = |at: usize| story.items[at].lane;
    let asked_for = start.into_iter().flat_map(|start| start..branches.len());
    let troubled = (0..story.items.len()).filter(|at| story.items[*at].is_troubled());
    let doubted = (0..branches.len()).filter(|lane| branches[*lane].status > BranchStatus::Confirmed);
    let wanted = (pinned.iter().copied().map(lane_of))
        .chain([0])
        .chain(asked_for)
        .chain(troubled.flat_map(|at| with_context(story, at)).map(lane_of))
        .chain(doubted)
        .chain(0..branches.len());
    let mut seen = HashSet::default();
    let mut lanes: Vec<_> = wanted.filter(|lane| seen.insert(*lane)).take(LANES_OF_MANY).collect();
    lanes.sort_unstable();
    lanes
}

fn choose_items(story: &Story<'_>, lanes: &[usize], pinned: &[usize], centre: Option<usize>) -> Vec<bool> {
    let items = &story.items;
    let mut strands = HashMap::<(usize, Strand), Vec<usize>>::default();
    let mut troubled = HashSet::default();
    let mut linked = HashSet::default();
    for (at, item) in items.iter().enumerate().filter(|(_, item)| lanes.contains(&item.lane)) {
        strands.entry((item.lane, item.strand)).or_default().push(at);
        if item.is_troubled() {
            troubled.extend(with_context(story, at));
        }
        for basis in item.hop.prev().iter().chain(item.joins()).filter_map(|hash| story.hashed(hash)) {
            if items[basis].lane != item.lane {
                linked.extend([at, basis]);
            }
        }
    }

    let mut is_drawn = vec![false; items.len()];
    for strand in strands.values() {
        let focused = strand.iter().position(|at| Some(*at) == centre);
        let is_near = |place: usize| {
            strand.len() <= STRAND
                || place.min(strand.len() - 1 - place) < AT_EACH_END
                || focused.is_some_and(|focused| place + BEFORE_FOCUS >= focused && place <= focused + AFTER_FOCUS)
        };
        for (place, at) in strand.iter().enumerate() {
            is_drawn[*at] = is_near(place) || pinned.contains(at);
        }
        for notable in [&troubled, &linked] {
            for at in strand.iter().filter(|at| notable.contains(*at)).take(NOTABLE) {
                is_drawn[*at] = true;
            }
        }
        // A fold of one would take the same room as the card.
        for three in strand.windows(3) {
            is_drawn[three[1]] |= is_drawn[three[0]] && is_drawn[three[2]];
        }
    }
    is_drawn
}
