//! The report: one HTML file with no script, which loads nothing.

use std::collections::BTreeSet;

use askama::Template;
use base64_simd::STANDARD as BASE64;
use hopseal_core::{Hash, Timestamp};
use hopseal_evidence::VerifierKey;
use hopseal_federation::TrailView;

use crate::html::{Branches, Concerns, Details};
use crate::story::Item;
use crate::svg::Graph;
use crate::text::{count, moment};
use crate::{Badge, Focus, Links, STYLE, Story};

/// How many concerns and branches a report lists, unless it is asked for all.
const CONCERNS: usize = 50;
const BRANCHES: usize = 300;
/// A longer list of deliveries comes in closed parts of this size, which a browser doesn't lay out until asked.
const PART: usize = 500;

/// What a report rests on.
#[derive(Clone, Debug)]
pub struct Source {
    /// The time, by the instance's clock, up to which the evidence goes.
    pub as_of: Timestamp,
    /// The key of the instance that recorded it.
    pub key: VerifierKey,
    /// The signed checkpoint against which the records were verified; `None` if they weren't.
    pub checkpoint: Option<String>,
    /// Where the evidence was read, such as `the bundle trail.jsonl`.
    pub origin: String,
}

#[derive(Template)]
#[template(path = "report.html")]
struct Document<'a> {
    view: &'a TrailView,
    source: &'a Source,
    style_digest: String,
    concerns: Option<Concerns<'a>>,
    /// The rejected and held deliveries in the trail's other parts, in words.
    elsewhere: Option<String>,
    graph: Graph,
    is_folded: bool,
    branches: Branches<'a>,
    details: Vec<Details<'a>>,
    /// Every delivery in order of arrival, if some have no details.
    parts: Vec<Vec<&'a Item<'a>>>,
    deliveries: usize,
    is_unfolded: bool,
}

impl Story<'_> {
    /// A self-contained HTML report. `unfolded` lists every concern and branch, and opens the list of all deliveries
    /// so that it prints.
    pub fn report(&self, source: &Source, unfolded: bool) -> String {
        let drawing = self.draw(Focus::Start);
        let limit = |limit| if unfolded { usize::MAX } else { limit };
        let concerns = drawing.list_concerns(Links::Within, limit(CONCERNS));

        let listed = concerns.iter().flat_map(Concerns::items).filter_map(|item| self.numbered(item.view.number));
        let listed = listed.flat_map(|at| [Some(at), self.original(&self.items[at])]).flatten();
        let detailed: BTreeSet<_> = drawing.drawn().chain(listed).map(|at| (self.items[at].view.number, at)).collect();
        let link = |at: usize| {
            let number = self.items[at].view.number;
            Links::Within.choose(number, Focus::Start).filter(|_| detailed.contains(&(number, at)))
        };
        let mut arrivals: Vec<_> = self.items.iter().filter(|_| detailed.len() < self.items.len()).collect();
        arrivals.sort_by_key(|item| item.view.number);

        let document = Document {
            view: self.view,
            source,
            style_digest: BASE64.encode_to_string(Hash::of(&[STYLE.as_bytes()]).0),
            concerns,
            elsewhere: in_other_parts(self.view),
            graph: drawing.graph(Links::Within),
            is_folded: drawing.is_folded(),
            branches: drawing.list_branches(Links::Within, limit(BRANCHES)),
            details: detailed.iter().map(|(_, at)| drawing.describe(*at, &link)).collect(),
            parts: arrivals.chunks(PART).map(<[_]>::to_vec).collect(),
            deliveries: self.items.len(),
            is_unfolded: unfolded,
        };
        format!("{document}\n")
    }
}

/// Counts the rejected and held deliveries that the whole trail has and this part doesn't; `None` if there are none.
fn in_other_parts(view: &TrailView) -> Option<String> {
    let total = view.part?.total;
    let rejected = total.rejected.saturating_sub(view.branches.iter().map(|branch| branch.rejected.len()).sum());
    let held = total.held.saturating_sub(view.branches.iter().map(|branch| branch.held.len()).sum());
    let mut phrases = Vec::new();
    if rejected > 0 {
        phrases.push(count(rejected, "rejected delivery", "rejected deliveries"));
    }
    if held > 0 {
        phrases.push(count(held, "held delivery", "held deliveries"));
    }
    (!phrases.is_empty()).then(|| phrases.join(" and "))
}
