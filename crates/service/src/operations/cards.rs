//! Finding the check of an Agent Card that is nearest to some time.

use std::cmp::Reverse;

use hopseal_api::cards::{CardCheck, FindCardCheck, FoundCardCheck};
use hopseal_api::{Error, Limit};
use hopseal_engine::a2a::{AuditEvent, Detail};
use hopseal_engine::{Field, History, Instance};

use super::{Call, Execute, bounded_query};

impl Execute for FindCardCheck {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let query = bounded_query(self.scan_limit).with(Field::Type, "card").with(Field::Agent, &self.agent);
        let query = query.latest_first().observed(None, self.stored_until);
        let has_check = |history: &History| checks_in(history, &self.agent).next().is_some();
        let limit = self.scan_limit.unwrap_or(usize::MAX).min(Limit::MAX.get());
        let page = call.instance.list(&self.tenant, &query, None, limit, has_check).await?;
        let mut checks = Vec::new();
        for history in page.trails {
            checks.extend(checks_in_trail(&call.instance, history, &self.agent).await?);
        }
        let at = self.at.map_or(u64::MAX, |at| at.millis());
        // Of checks with the same time the first wins, which is the one that was recorded last.
        let check = checks.into_iter().min_by_key(|check| (check.at.millis() > at, check.at.millis().abs_diff(at)));
        let is_complete = page.next.is_none() || check.as_ref().is_some_and(|check| check.at.millis() <= at);
        Ok(FoundCardCheck { check, is_complete })
    }
}

/// The checks in `first` and, if that is a part of a very large trail, in the parts after it. The latest comes first.
async fn checks_in_trail(instance: &Instance, first: History, agent: &str) -> Result<Vec<CardCheck>, Error> {
    let mut checks: Vec<_> = checks_in(&first, agent).collect();
    if let Some(part) = first.view.part.filter(|part| part.number < part.of) {
        let id = first.view.id.clone();
        drop(first);
        if let Some(parts) = instance.trail_parts(&id).await? {
            for number in part.number + 1..=parts.count() {
                checks.extend(checks_in(&parts.read(number).await?, agent));
            }
        }
    }
    checks.sort_by_key(|check| Reverse(check.number));
    Ok(checks)
}

fn checks_in<'a>(history: &'a History, agent: &'a str) -> impl Iterator<Item = CardCheck> {
    history.view.branches.iter().flat_map(|branch| &branch.hops).filter_map(move |accepted| {
        let hop = history.delivery(accepted.number)?.hop();
        if !Field::Type.matches(hop, "card") {
            return None;
        }
        let event = AuditEvent::from_event(&hop.event());
        let Detail::Card { outcome, kid, .. } = &event.detail else { return None };
        if event.agent.as_deref().unwrap_or(hop.author().as_str()) != agent {
            return None;
        }
        Some(CardCheck {
            outcome: *outcome,
            kid: kid.as_deref().map(str::to_owned),
            at: event.observed_at.unwrap_or(hop.claimed_time()),
            trail: history.view.id.clone(),
            number: accepted.number,
        })
    })
}
