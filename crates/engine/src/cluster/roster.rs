//! Who the members are, who writes which log, and who should. It lives in the store's state.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hopseal_api::instance::{Member, Offer};
use hopseal_core::Tenant;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::logs::LogName;
use crate::shared::Shared;
use crate::shared::state_cell::StateCell;

const ALL: &str = "cluster/";
pub(super) const MEMBERS: &str = "cluster/member/";
const ASSIGNMENTS: &str = "cluster/seats";

pub(super) type MemberId = String;

/// What a member says of itself. Only it writes this, and only another member removes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct MemberEntry {
    /// Grows with each heartbeat.
    pub(super) beat: u64,
    /// How long it may be silent.
    pub(super) lease: Duration,
    pub(super) offer: Option<Offer>,
    /// Whether it can take up a log.
    pub(super) is_ready: bool,
    pub(super) wants: BTreeSet<LogName>,
    pub(super) applied: Option<Applied>,
}

/// The member writes every log that this generation of the assignments gives it, and has applied this trust to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Applied {
    pub(super) generation: u64,
    /// The revision of the trust. It is given only while a change of trust is unsettled.
    pub(super) revision: Option<u64>,
}

/// Who writes which log. A member changes only the assignments that are its own or vacant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Assignments {
    /// Grows with each change.
    pub(super) generation: u64,
    /// The most servers, standbys aside, that have run at once. Standbys keep the number up.
    pub(super) places: usize,
    /// The leader.
    lead: Option<MemberId>,
    /// A log that isn't listed is new. The leader, which writes the instance's own log, created it and still writes it.
    pub(super) tenants: BTreeMap<Tenant, MemberId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Roster {
    pub(super) members: BTreeMap<MemberId, MemberEntry>,
    pub(super) assignments: Assignments,
}

/// The stored values behind a [`Roster`], for changing them.
pub(super) struct StoredRoster {
    pub(super) members: BTreeMap<MemberId, StateCell<MemberEntry>>,
    pub(super) assignments: StateCell<Assignments>,
}

impl Assignments {
    pub(super) fn assign(&mut self, log_name: &LogName, member: &MemberId) {
        match log_name {
            Some(tenant) => {
                self.tenants.insert(tenant.clone(), member.clone());
            }
            None => self.lead = Some(member.clone()),
        }
    }
}

impl Roster {
    /// Reads it in one scan, so that the members and the assignments are consistent.
    pub(super) async fn read(shared: &Shared) -> Result<(Self, StoredRoster), Error> {
        let mut members = BTreeMap::new();
        let mut assignments = StateCell::absent(shared, ASSIGNMENTS.to_owned());
        for cell in shared.cells_under::<IgnoredAny>(ALL).await? {
            match cell.key().strip_prefix(MEMBERS).map(str::to_owned) {
                Some(id) => {
                    members.insert(id, cell.into_type::<MemberEntry>()?);
                }
                None if cell.key() == ASSIGNMENTS => assignments = cell.into_type::<Assignments>()?,
                None => {}
            }
        }
        let entries = members.iter().filter_map(|(id, cell)| Some((id.clone(), cell.value.clone()?)));
        let roster = Self { members: entries.collect(), assignments: assignments.value.clone().unwrap_or_default() };
        Ok((roster, StoredRoster { members, assignments }))
    }

    /// Who writes this log; `None` while it is vacant.
    pub(super) fn writer(&self, log_name: &LogName) -> Option<&MemberId> {
        let seated = log_name
            .as_ref()
            .and_then(|tenant| self.assignments.tenants.get(tenant))
            .or(self.assignments.lead.as_ref());
        seated.filter(|id| self.members.contains_key(*id))
    }

    /// Where a member takes deliveries, if it is a server.
    pub(super) fn address_of(&self, member: &MemberId) -> Option<&str> {
        Some(&self.members.get(member)?.offer.as_ref()?.address)
    }

    /// What [`Assignments::places`] should be.
    pub(super) fn places(&self) -> usize {
        let offers = || self.members.values().filter_map(|entry| entry.offer.as_ref());
        offers()
            .next()
            .map_or(0, |_| offers().filter(|offer| !offer.standby).count().max(self.assignments.places).max(1))
    }

    /// Who should write each of these logs, with as few moves as will do. Every member works out the same.
    pub(super) fn plan<'a>(&'a self, logs: &'a BTreeSet<LogName>) -> BTreeMap<&'a LogName, &'a MemberId> {
        let mut shares: BTreeMap<_, Vec<_>> = self.on_duty().into_iter().map(|id| (id, Vec::new())).collect();
        let mut plan = BTreeMap::new();
        let mut unassigned = Vec::new();
        for log_name in logs {
            let writer = self.writer(log_name);
            let mut wanting = writer.into_iter().chain(self.members.keys());
            match (
                wanting.find(|id| self.members[*id].wants.contains(log_name)),
                writer.and_then(|id| shares.get_mut(id)),
            ) {
                (Some(requester), _) => {
                    plan.insert(log_name, requester);
                }
                (None, Some(share)) => share.push(log_name),
                (None, None) => unassigned.push(log_name),
            }
        }
        let mut shares = Vec::from_iter(shares);
        for log_name in unassigned {
            let fallback = || self.writer(log_name).or(self.ready().map(|(id, _)| id).next());
            match shares.iter_mut().min_by_key(|(_, share)| share.len()) {
                Some((_, share)) => share.push(log_name),
                None => plan.extend(fallback().map(|fallback| (log_name, fallback))),
            }
        }
        loop {
            shares.sort_by_key(|(id, share)| (share.len(), *id));
            match &mut shares[..] {
                [(_, least), .., (_, most)] if most.len() > least.len() + 1 => least.extend(most.pop()),
                _ => break,
            }
        }
        plan.extend(shares.into_iter().flat_map(|(id, share)| share.into_iter().map(move |log_name| (log_name, id))));
        plan
    }

    pub(super) fn describe(&self, here: &MemberId) -> Vec<Member> {
        let describe = |(id, entry): (&MemberId, &MemberEntry)| Member {
            id: id.clone(),
            offer: entry.offer.clone(),
            leads: self.writer(&None) == Some(id),
            tenants: self
                .assignments
                .tenants
                .iter()
                .filter(|(_, writer)| *writer == id)
                .map(|(one, _)| one.clone())
                .collect(),
            is_here: id == here,
        };
        self.members.iter().map(describe).collect()
    }

    fn ready(&self) -> impl Iterator<Item = (&MemberId, &MemberEntry)> {
        self.members.iter().filter(|(_, entry)| entry.is_ready)
    }

    /// The members that should write logs: the servers, and a standby for each missing server.
    fn on_duty(&self) -> Vec<&MemberId> {
        let mut servers: Vec<_> =
            self.ready().filter_map(|(id, entry)| Some((entry.offer.as_ref()?.standby, id))).collect();
        servers.sort_unstable();
        servers.into_iter().take(self.places()).map(|(_, id)| id).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Members are named by kind: `s…` serves, `w…` waits as a standby, and `g…` is a guest.
    fn settle(roster: &mut Roster, members: &[&str], logs: &BTreeSet<LogName>) -> (Vec<usize>, usize) {
        let entry = |id: &str| {
            let offer = Offer { address: id.to_owned(), standby: id.starts_with('w') };
            let wants = roster.members.get(id).map(|entry| entry.wants.clone()).unwrap_or_default();
            MemberEntry {
                offer: (!id.starts_with('g')).then_some(offer),
                is_ready: true,
                wants,
                ..MemberEntry::default()
            }
        };
        roster.members = members.iter().map(|id| ((*id).to_owned(), entry(id))).collect();
        let before = roster.clone();
        let plan = before.plan(logs);
        for (log_name, id) in &plan {
            roster.assignments.assign(log_name, id);
        }
        roster.assignments.places = roster.places();
        assert_eq!(roster.plan(logs), plan, "a plan that was carried out calls for no more moves");
        let moves = plan.iter().filter(|(log_name, id)| before.writer(log_name) != Some(**id)).count();
        (members.iter().map(|member| plan.values().filter(|id| **id == member).count()).collect(), moves)
    }

    #[test]
    fn logs_spread_evenly_and_a_standby_stands_in() {
        let logs = (0..11).map(|n| format!("t{n}").parse().ok()).chain([None]).collect();
        let roster = &mut Roster::default();
        assert_eq!(settle(roster, &["g1", "g2"], &logs), (vec![12, 0], 12));
        assert_eq!(settle(roster, &["g1", "s1", "w1"], &logs), (vec![0, 12, 0], 12));
        assert_eq!(settle(roster, &["s1", "s2", "s3", "w1"], &logs), (vec![4, 4, 4, 0], 8));
        assert_eq!(settle(roster, &["s1", "s3", "w1"], &logs), (vec![4, 4, 4], 4));
        assert_eq!(settle(roster, &["s1", "w1"], &logs), (vec![6, 6], 4));
        assert_eq!(settle(roster, &["s1", "s4", "s5", "w1"], &logs), (vec![4, 4, 4, 0], 8));
    }

    #[test]
    fn a_member_that_asks_for_a_log_keeps_it_until_it_is_done() {
        let logs = BTreeSet::from([None, "acme".parse().ok()]);
        let roster = &mut Roster::default();
        assert_eq!(settle(roster, &["g1", "g2", "s1"], &logs).0, [0, 0, 2]);
        let mut want = |id: &str, wants: &[LogName]| {
            roster.members.entry(id.to_owned()).or_default().wants = wants.iter().cloned().collect();
            settle(roster, &["g1", "g2", "s1"], &logs).0
        };
        assert_eq!(want("g2", &[None]), [0, 1, 1]);
        assert_eq!(want("g1", &[None]), [0, 1, 1]);
        assert_eq!(want("g2", &[]), [1, 0, 1]);
        assert_eq!(want("g1", &[]), [0, 0, 2]);
    }
}
