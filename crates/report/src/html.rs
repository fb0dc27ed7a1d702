//! The parts of HTML that the report and the server's pages share.

use std::fmt::Display;

use askama::Template;
use foldhash::HashSet;
use hopseal_core::{Algorithm, BranchStatus, Hash, Verdict};
use hopseal_evidence::Body;
use hopseal_federation::{BranchView, Step};

use crate::story::Item;
use crate::text::{apart, count, moment};
use crate::{Badge, Drawing, Focus, Sentence, checks};

/// The style sheet of all HTML that this crate writes.
pub const STYLE: &str = concat!(
    include_str!("../style/colours.css"),
    include_str!("../style/document.css"),
    include_str!("../style/graph.css")
);

/// How many concerns and branches are listed, unless everything is asked for.
const CONCERNS: usize = 12;
const BRANCHES: usize = 25;

/// Where a drawing's cards lead.
#[derive(Clone, Copy, Debug)]
pub enum Links {
    /// Nowhere.
    None,
    /// To details further down in the same document.
    Within,
    /// To the same page with another query: `hop` for the chosen delivery, and `at` or `branch` for the [`Focus`].
    Page,
    /// As [`Links::Page`], with `part` for this part of a very large trail.
    PageOfPart(usize),
}

impl Links {
    pub(crate) fn choose(self, number: u64, focus: Focus) -> Option<String> {
        match (self, self.query(focus)) {
            (Self::None, _) => None,
            (Self::Within, _) => Some(format!("#hop-{number}")),
            (_, None) => Some(format!("?hop={number}#n{number}")),
            (_, Some(query)) => Some(format!("?{query}&hop={number}#n{number}")),
        }
    }

    pub(crate) fn unfold(self, focus: Focus) -> Option<String> {
        let anchor = if let Focus::Delivery(number) = focus { format!("n{number}") } else { "graph".to_owned() };
        let is_page = matches!(self, Self::Page | Self::PageOfPart(_));
        self.query(focus).filter(|_| is_page).map(|query| format!("?{query}#{anchor}"))
    }

    fn query(self, focus: Focus) -> Option<String> {
        match (self, focus.query()) {
            (Self::PageOfPart(part), Some(focus)) => Some(format!("part={part}&{focus}")),
            (Self::PageOfPart(part), None) => Some(format!("part={part}")),
            (_, focus) => focus,
        }
    }
}

impl Focus {
    fn query(self) -> Option<String> {
        match self {
            Self::Delivery(number) => Some(format!("at={number}")),
            Self::Branch(at) => Some(format!("branch={at}")),
            Self::Start | Self::All => None,
        }
    }
}

#[derive(Template)]
#[template(path = "concerns.html")]
pub(crate) struct Concerns<'a> {
    listed: Vec<Concern<'a>>,
    more: usize,
}

struct Concern<'a> {
    badge: Badge,
    text: String,
    item: Option<&'a Item<'a>>,
    href: Option<String>,
    original: Option<String>,
}

#[derive(Template)]
#[template(path = "branches.html")]
pub(crate) struct Branches<'a> {
    rows: Vec<(&'a BranchView, Option<String>)>,
    all: usize,
    /// Where the branches after these are listed.
    next: Option<String>,
}

#[derive(Template)]
#[template(path = "delivery.html")]
pub(crate) struct Details<'a> {
    item: &'a Item<'a>,
    branch: &'a BranchView,
    algorithm: &'static str,
    event: Vec<(String, String)>,
    /// The hops that it names, each with how, and with a link if it is on record.
    related: Vec<(&'static str, Hash, Option<String>)>,
    checks: Vec<(&'static str, Badge)>,
    remedy: Option<&'static str>,
    /// Its decisions in order, if there was more than one: when, and what.
    course: Vec<(String, String)>,
}

impl<'a> Drawing<'a> {
    /// The graph, as HTML.
    pub fn figure(&self, links: Links) -> impl Display + use<> {
        self.graph(links)
    }

    /// What went wrong or is in doubt, as HTML; `None` if nothing.
    pub fn concerns(&self, links: Links) -> Option<impl Display + use<'a>> {
        self.list_concerns(links, CONCERNS)
    }

    /// The branches in focus as an HTML table.
    pub fn branches(&self, links: Links) -> impl Display + use<'a> {
        self.list_branches(links, BRANCHES)
    }

    /// All about the chosen delivery, as HTML.
    pub fn details(&self, links: Links) -> Option<impl Display + use<'a>> {
        Some(self.describe(self.chosen?, &|at| links.choose(self.story.items[at].view.number, self.focus)))
    }

    /// The address of the same page with nothing chosen.
    pub fn unchosen(&self) -> String {
        let anchor = self.chosen.map(|at| format!("#n{}", self.story.items[at].view.number));
        let links = self.story.view.part.map_or(Links::Page, |part| Links::PageOfPart(part.number));
        format!("?{}{}", links.query(self.focus).unwrap_or_default(), anchor.unwrap_or_default())
    }

    pub(crate) fn list_concerns(&self, links: Links, limit: usize) -> Option<Concerns<'a>> {
        let story = self.story;
        let link = |item: &Item<'_>| links.choose(item.view.number, self.focus);
        let mut troubled: Vec<_> = story.items.iter().filter(|item| item.is_troubled()).collect();
        troubled.sort_by_key(|item| (!item.is_rejected(), item.view.dismissed.is_some(), item.view.number));
        let of_deliveries = troubled.iter().map(|&item| Concern {
            badge: Badge::fate(item.view),
            text: item.view.explanation.clone(),
            item: Some(item),
            href: link(item),
            original: story.original(item).and_then(|at| link(&story.items[at])),
        });

        // Don't list a doubt that only repeats the explanation of a held delivery.
        let explained: HashSet<_> = troubled.iter().map(|item| &item.view.explanation).collect();
        let mut of_branches = Vec::new();
        for branch in &story.view.branches {
            let concern = |badge, text| Concern { badge, text, item: None, href: None, original: None };
            if branch.opened_by.len() > 1 {
                let text = format!("{} was opened by {} hops; all are kept", branch.branch, branch.opened_by.len());
                of_branches.push(concern(Badge::status(BranchStatus::Forked), text));
            }
            let doubts = branch.doubts.iter().filter(|doubt| !explained.contains(doubt));
            of_branches.extend(doubts.map(|doubt| concern(Badge::open("in doubt"), doubt.clone())));
        }
        let all = troubled.len() + of_branches.len();
        of_branches.truncate(limit.saturating_sub(troubled.len()).max(limit / 3));
        let listed: Vec<_> = of_deliveries.take(limit - of_branches.len()).chain(of_branches).collect();
        (all > 0).then(|| Concerns { more: all - listed.len(), listed })
    }

    pub(crate) fn list_branches(&self, links: Links, limit: usize) -> Branches<'a> {
        let branches = &self.story.view.branches;
        let start = match self.focus {
            Focus::Branch(start) if branches.len() > limit => start.min(branches.len() - 1),
            _ => 0,
        };
        let end = branches.len().min(start.saturating_add(limit));
        let link = |at| links.unfold(Focus::Branch(at)).filter(|_| self.lanes.len() < branches.len());
        Branches {
            rows: (start..end).map(|at| (&branches[at], link(at))).collect(),
            all: branches.len(),
            next: link(end % branches.len().max(1)),
        }
    }

    pub(crate) fn describe(&self, at: usize, link: &dyn Fn(usize) -> Option<String>) -> Details<'a> {
        let story = self.story;
        let item = &self.story.items[at];
        let named = item.hop.prev().map(|prev| ("Follows", prev));
        let named = named.into_iter().chain(item.hop.joins().iter().map(|joined| ("Joins", *joined)));
        let original = story.original(item).map(|original| ("Replay of", item.view.hash, link(original)));
        let related = named.map(|(how, hash)| (how, hash, story.hashed(&hash).and_then(link)));
        let is_held = item.view.decision.verdict() == Verdict::Quarantine;
        Details {
            item,
            branch: &story.view.branches[item.lane],
            algorithm: if item.hop.algorithm() == Algorithm::Ed25519 { "Ed25519" } else { "ES256" },
            event: item.hop.event().members().map(|(key, value)| (key.to_owned(), value.to_string())).collect(),
            related: original.into_iter().chain(related).collect(),
            checks: checks::results(item.view.decision),
            remedy: is_held.then(|| checks::remedy(item.view.decision.reason)),
            course: self.course(item),
        }
    }

    fn course(&self, item: &Item<'_>) -> Vec<(String, String)> {
        let Body::Step { step: Step::Delivered { decision, .. }, .. } = &item.record.body else { return Vec::new() };
        if decision.verdict() != Verdict::Quarantine {
            return Vec::new();
        }
        let later = self.story.records.iter().filter_map(|(_, record)| {
            let Body::Step { step, remark, .. } = &record.body else { return None };
            let what = match step {
                Step::Redecided { of, decision } if *of == item.view.number => decision.to_string(),
                Step::Dismissed { of, how, .. } if *of == item.view.number && remark.is_empty() => how.to_string(),
                Step::Dismissed { of, how, .. } if *of == item.view.number => {
                    format!("{how} by {}: {remark}", record.submitter)
                }
                _ => return None,
            };
            Some((moment(record.observed), what))
        });
        let course: Vec<_> = [(moment(item.view.first_seen), decision.to_string())].into_iter().chain(later).collect();
        if course.len() > 1 { course } else { Vec::new() }
    }
}

impl<'a> Concerns<'a> {
    pub(crate) fn items(&self) -> impl Iterator<Item = &'a Item<'a>> {
        self.listed.iter().filter_map(|concern| concern.item)
    }
}

impl Details<'_> {
    /// How far the signer's clock is from the instance's, if that is worth a remark.
    fn skew(&self) -> Option<String> {
        let claimed = self.item.hop.claimed_time();
        let seen = self.item.view.first_seen;
        let side = if claimed > seen { "after" } else { "before" };
        Some(format!("{} {side} it was first seen", apart(claimed, seen)?))
    }
}
