//! A trail as people and programs read it.

use foldhash::HashMap;
use hopseal_core::{AgentId, Branch, BranchStatus, Decision, Hash, KeyId, Reason, Timestamp, TrailId, Trust, Verdict};
use serde::{Deserialize, Serialize};

use crate::entry::Arrival;
use crate::status::Doubt;
use crate::{Dismissal, Part, Totals, Trail};

/// A trail's branches and statuses at one moment. It gives each accepted hop as an `H`: in full, or as its hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TrailView<H = DeliveryView> {
    /// Which trail.
    #[serde(flatten)]
    pub id: TrailId,
    /// The status of its worst branch.
    pub status: BranchStatus,
    /// How many branches are empty. They don't lower the status.
    pub empty_branches: usize,
    /// Every branch that was opened or delivered to, each before those below it.
    pub branches: Vec<BranchView<H>>,
    /// Set if this is only one part of a very large trail. The branches are then those that the part's deliveries are
    /// on or open, and list only its deliveries. Statuses and `empty_branches` still speak for the whole trail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<Part>,
}

/// One branch of a [`TrailView`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct BranchView<H = DeliveryView> {
    /// Its path.
    pub branch: Branch,
    /// How far its story can be trusted.
    pub status: BranchStatus,
    /// Whether a placed hop ends it.
    pub closed: bool,
    /// The placed hops that open it: none if it isn't opened, and several if that is a fork.
    pub opened_by: Vec<Hash>,
    /// Who may extend it.
    pub entitled: Vec<AgentId>,
    /// The accepted hops, each after its predecessor.
    pub hops: Vec<H>,
    /// The deliveries on the quarantine list.
    pub held: Vec<DeliveryView>,
    /// The rejected deliveries, second arms of forks among them.
    pub rejected: Vec<DeliveryView>,
    /// The deliveries that expired or were discarded.
    pub dismissed: Vec<DeliveryView>,
    /// What could change its story, in sentences.
    pub doubts: Vec<String>,
}

/// One delivery of a [`BranchView`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct DeliveryView {
    /// The hop's content hash.
    pub hash: Hash,
    /// Its number in the trail.
    pub number: u64,
    /// Who it says signed it.
    pub author: AgentId,
    /// With which key.
    pub kid: KeyId,
    /// The decision that stands.
    #[serde(flatten)]
    pub decision: Decision,
    /// When the instance first saw it.
    pub first_seen: Timestamp,
    /// For a replay, where the original is placed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original: Option<Branch>,
    /// How it left the quarantine list, if it is still undecided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dismissed: Option<Dismissal>,
    /// Whether it is undecided, and leaves its branch `provenance_unconfirmed`.
    pub raises_doubt: bool,
    /// The decision as a sentence.
    pub explanation: String,
}

/// What a view takes from the whole trail, whichever deliveries it shows.
pub(crate) struct Outline {
    /// For each branch that was delivered to: its status, and whether it is closed.
    delivered: HashMap<Branch, (BranchStatus, bool)>,
    pub(crate) doubts: Vec<(Arrival, Doubt)>,
    pub(crate) totals: Totals,
    status: BranchStatus,
    empty_branches: usize,
}

impl Trail {
    /// The trail as it stands under `trust`, which is the one that its decisions were last made with.
    ///
    /// It takes about [`Trail::weight`] of memory. [`Trail::into_parts`] bounds that.
    pub fn view(&self, trust: &Trust) -> TrailView {
        self.view_of(&self.outline(trust), |_| true)
    }

    pub(crate) fn outline(&self, trust: &Trust) -> Outline {
        let doubts = self.doubts(trust);
        let mut delivered = HashMap::default();
        let mut raise = |arrival: Arrival, status: BranchStatus, closes: bool| {
            let state = delivered.entry(self.entries[arrival].branch.clone()).or_insert((status, closes));
            *state = (status.max(state.0), closes || state.1);
        };
        for (arrival, entry) in self.entries.iter().enumerate() {
            match entry.decision.reason {
                None => {}
                Some(Reason::Fork) => raise(arrival, BranchStatus::Forked, false),
                Some(_) => raise(arrival, BranchStatus::Empty, false),
            }
        }
        for placed in self.members.iter() {
            raise(placed.arrival, BranchStatus::Confirmed, placed.closes);
        }
        for (arrival, _) in &doubts {
            raise(*arrival, BranchStatus::ProvenanceUnconfirmed, false);
        }

        let mut totals = Totals { branches: self.entitlements.opened(), ..self.count_deliveries() };
        let mut not_empty = self.entitlements.reopened();
        let mut worst = if not_empty > 0 { BranchStatus::Forked } else { BranchStatus::Empty };
        for (branch, (status, _)) in &delivered {
            let openers = self.entitlements.grants(branch).len();
            totals.branches += usize::from(openers == 0);
            not_empty += usize::from(openers <= 1 && *status != BranchStatus::Empty);
            worst = worst.max(*status);
        }
        Outline { delivered, doubts, totals, status: worst, empty_branches: totals.branches - not_empty }
    }

    /// The view with only the deliveries that are `shown`.
    pub(crate) fn view_of(&self, outline: &Outline, shown: impl Fn(Arrival) -> bool) -> TrailView {
        let mut branches: HashMap<Branch, BranchView> = HashMap::default();
        let mut edit = |branch: &Branch, change: &mut dyn FnMut(&mut BranchView)| {
            change(branches.entry(branch.clone()).or_insert_with(|| self.bare_branch(branch, outline, &shown)));
        };
        let doubting: foldhash::HashSet<_> =
            outline.doubts.iter().filter(|(_, doubt)| matches!(doubt, Doubt::Held)).map(|(at, _)| *at).collect();
        let delivery = |arrival| self.delivery_view(arrival, doubting.contains(&arrival));
        for placed in self.members.iter().filter(|placed| shown(placed.arrival)) {
            let entry = &self.entries[placed.arrival];
            if entry.decision.reason.is_none() {
                edit(&entry.branch, &mut |view| view.hops.push(delivery(placed.arrival)));
            }
            for slot in placed.slots.iter().filter(|slot| slot.is_opened()) {
                edit(&slot.branch(&entry.branch), &mut |_| {});
            }
        }
        for (arrival, entry) in self.entries.iter().enumerate() {
            if entry.decision.reason.is_none() || !shown(arrival) {
                continue;
            }
            edit(&entry.branch, &mut |view| match entry.decision.verdict() {
                Verdict::Accept => {}
                Verdict::Reject => view.rejected.push(delivery(arrival)),
                Verdict::Quarantine if entry.dismissed.is_some() => view.dismissed.push(delivery(arrival)),
                Verdict::Quarantine => view.held.push(delivery(arrival)),
            });
        }
        for &(arrival, doubt) in outline.doubts.iter().filter(|(arrival, _)| shown(*arrival)) {
            edit(&self.entries[arrival].branch, &mut |view| view.doubts.push(self.describe(arrival, doubt)));
        }

        let mut branches: Vec<_> = branches.into_values().collect();
        branches.sort_unstable_by(|a, b| in_tree_order(&a.branch, &b.branch));
        let Outline { status, empty_branches, .. } = *outline;
        TrailView { id: self.id.clone(), status, empty_branches, branches, part: None }
    }

    /// It names the branch's first opener, and the later ones that are `shown`.
    fn bare_branch(&self, branch: &Branch, outline: &Outline, shown: impl Fn(Arrival) -> bool) -> BranchView {
        let all = self.entitlements.grants(branch);
        let grants = || all.iter().take(1).chain(all.iter().skip(1).filter(|grant| shown(grant.opener)));
        let mut entitled: Vec<_> = grants().flat_map(|grant| grant.entitled.iter().cloned()).collect();
        entitled.sort();
        entitled.dedup();
        let (status, closed) = outline.delivered.get(branch).copied().unwrap_or((BranchStatus::Empty, false));
        BranchView {
            branch: branch.clone(),
            status: if all.len() > 1 { BranchStatus::Forked } else { status },
            closed,
            opened_by: grants().map(|grant| self.entries[grant.opener].hash).collect(),
            entitled,
            hops: Vec::new(),
            held: Vec::new(),
            rejected: Vec::new(),
            dismissed: Vec::new(),
            doubts: Vec::new(),
        }
    }

    fn delivery_view(&self, arrival: Arrival, raises_doubt: bool) -> DeliveryView {
        let entry = &self.entries[arrival];
        DeliveryView {
            hash: entry.hash,
            number: entry.number,
            author: entry.author.clone(),
            kid: entry.kid.clone(),
            decision: entry.decision,
            first_seen: entry.first_seen,
            original: self.original(entry).cloned(),
            dismissed: entry.dismissed,
            raises_doubt,
            explanation: self.explain(entry, self.held_claims(arrival)),
        }
    }
}

/// Compares paths name by name. Deep paths share a long start, which is passed over in large steps.
fn in_tree_order(a: &Branch, b: &Branch) -> std::cmp::Ordering {
    const STEP: usize = 256;
    let [a, b] = [a, b].map(|branch| branch.as_str().as_bytes());
    let same = STEP * a.chunks_exact(STEP).zip(b.chunks_exact(STEP)).take_while(|(a, b)| a == b).count();
    let is_slash = |byte: &u8| *byte == b'/';
    a[same..].split(is_slash).cmp(b[same..].split(is_slash))
}

impl TrailView {
    /// The same, with each accepted hop as its hash.
    pub fn with_hashes(self) -> TrailView<Hash> {
        let Self { id, status, empty_branches, branches, part } = self;
        let branches = branches.into_iter().map(BranchView::with_hashes).collect();
        TrailView { id, status, empty_branches, branches, part }
    }
}

impl<H> TrailView<H> {
    /// The counts for the whole trail, even if this is one part of it.
    pub fn totals(&self) -> Totals {
        if let Some(part) = self.part {
            return part.total;
        }
        let sum = |count: fn(&BranchView<H>) -> usize| self.branches.iter().map(count).sum();
        Totals {
            branches: self.branches.len(),
            accepted: sum(|branch| branch.hops.len()),
            held: sum(|branch| branch.held.len()),
            rejected: sum(|branch| branch.rejected.len()),
            dismissed: sum(|branch| branch.dismissed.len()),
        }
    }

    /// One branch, by its path.
    pub fn branch(&self, path: &str) -> Option<&BranchView<H>> {
        self.branches.iter().find(|view| view.branch.as_str() == path)
    }
}

impl BranchView {
    /// Every delivery that is listed with it, whatever became of it.
    pub fn deliveries(&self) -> impl Iterator<Item = &DeliveryView> {
        [&self.hops, &self.held, &self.rejected, &self.dismissed].into_iter().flatten()
    }

    fn with_hashes(self) -> BranchView<Hash> {
        let Self { branch, status, closed, opened_by, entitled, hops, held, rejected, dismissed, doubts } = self;
        let hops = hops.iter().map(|hop| hop.hash).collect();
        BranchView { branch, status, closed, opened_by, entitled, hops, held, rejected, dismissed, doubts }
    }
}
