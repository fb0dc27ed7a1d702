//! Who the members are, who writes which log, and who should. It lives in the store's state.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hopseal_core::Tenant;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{Member, Offer, Seat};
use crate::Error;
use crate::saved::Saved;
use crate::shared::Shared;

const ALL: &str = "cluster/";
pub(super) const MEMBERS: &str = "cluster/member/";
const SEATS: &str = "cluster/seats";

pub(super) type Id = String;

/// What a member says of itself. Only it writes this, and only another member removes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Entry {
    /// Grows with each heartbeat.
    pub(super) beat: u64,
    /// How long it may be silent.
    pub(super) lease: Duration,
    pub(super) offer: Option<Offer>,
    /// Whether it can take up a log.
    pub(super) is_ready: bool,
    pub(super) wants: BTreeSet<Seat>,
    pub(super) applied: Option<Applied>,
}

/// A member holds all that these seats give it, and has brought it to this trust.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Applied {
    pub(super) generation: u64,
    /// Told only while a change of trust is unsettled.
    pub(super) revision: Option<u64>,
}

/// Who writes which log. A member changes only seats that are its own or vacant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Seats {
    /// Grows with each change.
    pub(super) generation: u64,
    /// The most servers, standbys aside, that have run at once. Standbys keep the number up.
    pub(super) places: usize,
    lead: Option<Id>,
    /// A log that isn't listed is new, and still with the lead, who made it.
    pub(super) tenants: BTreeMap<Tenant, Id>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Roster {
    pub(super) members: BTreeMap<Id, Entry>,
    pub(super) seats: Seats,
}

/// The stored values behind a [`Roster`], for changing them.
pub(super) struct Stored {
    pub(super) members: BTreeMap<Id, Saved<Entry>>,
    pub(super) seats: Saved<Seats>,
}

impl Seats {
    pub(super) fn give(&mut self, seat: &Seat, member: &Id) {
        match seat {
            Some(tenant) => drop(self.tenants.insert(tenant.clone(), member.clone())),
            None => self.lead = Some(member.clone()),
        }
    }
}

impl Roster {
    /// In one reading, so that the members and the seats fit.
    pub(super) async fn read(shared: &Shared) -> Result<(Self, Stored), Error> {
        let (mut members, mut seats) = (BTreeMap::new(), Saved::absent(shared, SEATS.to_owned()));
        for saved in shared.saved_under::<IgnoredAny>(ALL).await? {
            match saved.key().strip_prefix(MEMBERS).map(str::to_owned) {
                Some(id) => drop(members.insert(id, saved.into_type::<Entry>()?)),
                None if saved.key() == SEATS => seats = saved.into_type::<Seats>()?,
                None => {}
            }
        }
        let entries = members.iter().filter_map(|(id, saved)| Some((id.clone(), saved.value.clone()?)));
        let roster = Self { members: entries.collect(), seats: seats.value.clone().unwrap_or_default() };
        Ok((roster, Stored { members, seats }))
    }

    /// Who writes this log; `None` while it is vacant.
    pub(super) fn holder(&self, seat: &Seat) -> Option<&Id> {
        let seated = seat.as_ref().and_then(|tenant| self.seats.tenants.get(tenant)).or(self.seats.lead.as_ref());
        seated.filter(|id| self.members.contains_key(*id))
    }

    /// Where a member takes deliveries, if it is a server.
    pub(super) fn address_of(&self, member: &Id) -> Option<&str> {
        Some(&self.members.get(member)?.offer.as_ref()?.address)
    }

    /// What [`Seats::places`] should be.
    pub(super) fn places(&self) -> usize {
        let offers = || self.members.values().filter_map(|entry| entry.offer.as_ref());
        offers().next().map_or(0, |_| offers().filter(|offer| !offer.standby).count().max(self.seats.places).max(1))
    }

    /// Who should write each of these logs, with as few moves as will do. Every member works out the same.
    pub(super) fn plan<'a>(&'a self, logs: &'a BTreeSet<Seat>) -> BTreeMap<&'a Seat, &'a Id> {
        let mut shares: BTreeMap<_, Vec<_>> = self.on_duty().into_iter().map(|id| (id, Vec::new())).collect();
        let (mut plan, mut loose) = (BTreeMap::new(), Vec::new());
        for seat in logs {
            let holder = self.holder(seat);
            let mut wanting = holder.into_iter().chain(self.members.keys());
            match (wanting.find(|id| self.members[*id].wants.contains(seat)), holder.and_then(|id| shares.get_mut(id)))
            {
                (Some(borrower), _) => drop(plan.insert(seat, borrower)),
                (None, Some(share)) => share.push(seat),
                (None, None) => loose.push(seat),
            }
        }
        let mut shares = Vec::from_iter(shares);
        for seat in loose {
            let guest = || self.holder(seat).or(self.ready().map(|(id, _)| id).next());
            match shares.iter_mut().min_by_key(|(_, share)| share.len()) {
                Some((_, share)) => share.push(seat),
                None => plan.extend(guest().map(|guest| (seat, guest))),
            }
        }
        loop {
            shares.sort_by_key(|(id, share)| (share.len(), *id));
            match &mut shares[..] {
                [(_, least), .., (_, most)] if most.len() > least.len() + 1 => least.extend(most.pop()),
                _ => break,
            }
        }
        plan.extend(shares.into_iter().flat_map(|(id, share)| share.into_iter().map(move |seat| (seat, id))));
        plan
    }

    pub(super) fn describe(&self, here: &Id) -> Vec<Member> {
        let describe = |(id, entry): (&Id, &Entry)| Member {
            id: id.clone(),
            offer: entry.offer.clone(),
            leads: self.holder(&None) == Some(id),
            tenants: self
                .seats
                .tenants
                .iter()
                .filter(|(_, holder)| *holder == id)
                .map(|(one, _)| one.clone())
                .collect(),
            is_here: id == here,
        };
        self.members.iter().map(describe).collect()
    }

    fn ready(&self) -> impl Iterator<Item = (&Id, &Entry)> {
        self.members.iter().filter(|(_, entry)| entry.is_ready)
    }

    /// The servers, and a standby for each that is missing.
    fn on_duty(&self) -> Vec<&Id> {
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
    fn settle(roster: &mut Roster, members: &[&str], logs: &BTreeSet<Seat>) -> (Vec<usize>, usize) {
        let entry = |id: &str| {
            let offer = Offer { address: id.to_owned(), standby: id.starts_with('w') };
            let wants = roster.members.get(id).map(|entry| entry.wants.clone()).unwrap_or_default();
            Entry { offer: (!id.starts_with('g')).then_some(offer), is_ready: true, wants, ..Entry::default() }
        };
        roster.members = members.iter().map(|id| ((*id).to_owned(), entry(id))).collect();
        let before = roster.clone();
        let plan = before.plan(logs);
        plan.iter().for_each(|(seat, id)| roster.seats.give(seat, id));
        roster.seats.places = roster.places();
        assert_eq!(roster.plan(logs), plan, "a plan that was carried out calls for no more moves");
        let moves = plan.iter().filter(|(seat, id)| before.holder(seat) != Some(**id)).count();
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
    fn a_borrower_keeps_a_log_until_it_is_done() {
        let (logs, roster) = (BTreeSet::from([None, "acme".parse().ok()]), &mut Roster::default());
        assert_eq!(settle(roster, &["g1", "g2", "s1"], &logs).0, [0, 0, 2]);
        let mut want = |id: &str, wants: &[Seat]| {
            roster.members.entry(id.to_owned()).or_default().wants = wants.iter().cloned().collect();
            settle(roster, &["g1", "g2", "s1"], &logs).0
        };
        assert_eq!(want("g2", &[None]), [0, 1, 1]);
        assert_eq!(want("g1", &[None]), [0, 1, 1]);
        assert_eq!(want("g2", &[]), [1, 0, 1]);
        assert_eq!(want("g1", &[]), [0, 0, 2]);
    }
}
