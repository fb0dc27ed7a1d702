//! A trail as people and programs read it.

use foldhash::HashMap;
use hopseal_core::{AgentId, Branch, BranchStatus, Decision, Hash, KeyId, Timestamp, TrailId, Trust, Verdict};
use serde::{Serialize, Serializer};

use crate::entry::Arrival;
use crate::{Dismissal, Trail};

/// A trail's branches and statuses at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TrailView {
    /// Which trail.
    #[serde(flatten)]
    pub id: TrailId,
    /// The status of its worst branch.
    pub status: BranchStatus,
    /// How many branches are empty. They don't lower the status.
    pub empty_branches: usize,
    /// Every branch that was opened or delivered to, each before those below it.
    pub branches: Vec<BranchView>,
}

/// One branch of a [`TrailView`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BranchView {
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
    /// The accepted hops, each after its predecessor. Serialised as their hashes.
    #[serde(serialize_with = "hashes")]
    pub hops: Vec<DeliveryView>,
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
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
    /// The decision as a sentence.
    pub explanation: String,
}

impl Trail {
    /// The trail as it stands under `trust`, which is the one that its decisions were last made with.
    pub fn view(&self, trust: &Trust) -> TrailView {
        let named = self.entitlements.branches().chain(self.entries.iter().map(|entry| &entry.branch));
        let mut branches: HashMap<&Branch, BranchView> = HashMap::default();
        for branch in named {
            branches.entry(branch).or_insert_with(|| self.bare_branch(branch));
        }
        let mut edit = |branch: &Branch, change: &mut dyn FnMut(&mut BranchView)| branches.get_mut(branch).map(change);

        for placed in self.members.iter() {
            let entry = &self.entries[placed.arrival];
            edit(&entry.branch, &mut |view| {
                view.closed |= placed.closes;
                view.status = BranchStatus::Confirmed;
                if entry.decision.reason.is_none() {
                    view.hops.push(self.delivery_view(placed.arrival));
                }
            });
        }
        for (arrival, entry) in self.entries.iter().enumerate() {
            edit(&entry.branch, &mut |view| match entry.decision.verdict() {
                Verdict::Accept => {}
                Verdict::Reject => view.rejected.push(self.delivery_view(arrival)),
                Verdict::Quarantine if entry.dismissed.is_some() => view.dismissed.push(self.delivery_view(arrival)),
                Verdict::Quarantine => view.held.push(self.delivery_view(arrival)),
            });
        }
        for (branch, mut doubt) in self.doubts(trust) {
            edit(branch, &mut |view| {
                view.status = BranchStatus::ProvenanceUnconfirmed;
                view.doubts.push(std::mem::take(&mut doubt));
            });
        }
        for branch in self.forked_branches() {
            edit(branch, &mut |view| view.status = BranchStatus::Forked);
        }

        let mut branches: Vec<_> = branches.into_values().collect();
        branches.sort_by(|a, b| a.branch.as_str().split('/').cmp(b.branch.as_str().split('/')));
        TrailView {
            id: self.id.clone(),
            status: branches.iter().map(|branch| branch.status).max().unwrap_or(BranchStatus::Empty),
            empty_branches: branches.iter().filter(|branch| branch.status == BranchStatus::Empty).count(),
            branches,
        }
    }

    fn bare_branch(&self, branch: &Branch) -> BranchView {
        let grants = self.entitlements.grants(branch);
        let mut entitled: Vec<_> = grants.iter().flat_map(|grant| grant.entitled.iter().cloned()).collect();
        entitled.sort();
        entitled.dedup();
        BranchView {
            branch: branch.clone(),
            status: BranchStatus::Empty,
            closed: false,
            opened_by: grants.iter().map(|grant| grant.opener).collect(),
            entitled,
            hops: Vec::new(),
            held: Vec::new(),
            rejected: Vec::new(),
            dismissed: Vec::new(),
            doubts: Vec::new(),
        }
    }

    fn delivery_view(&self, arrival: Arrival) -> DeliveryView {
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
            explanation: self.explain(entry, self.quarantine.held.get(&arrival).map(|held| &**held.claims())),
        }
    }
}

impl TrailView {
    /// One branch, by its path.
    pub fn branch(&self, path: &str) -> Option<&BranchView> {
        self.branches.iter().find(|view| view.branch.as_str() == path)
    }
}

impl BranchView {
    /// Every delivery that is listed with it, whatever became of it.
    pub fn deliveries(&self) -> impl Iterator<Item = &DeliveryView> {
        [&self.hops, &self.held, &self.rejected, &self.dismissed].into_iter().flatten()
    }
}

fn hashes<S: Serializer>(hops: &[DeliveryView], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(hops.iter().map(|hop| hop.hash))
}
