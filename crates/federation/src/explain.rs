//! Puts a decision into a sentence. It looks up names, and decides nothing.

use std::fmt;

use hopseal_core::{AgentId, Branch, Claims, Hash, Reason};

use crate::Trail;
use crate::entitlement::Slot;
use crate::entry::Entry;

pub(crate) fn accepted(author: &AgentId, hash: Hash, branch: &Branch) -> String {
    format!("{author}'s hop {} is accepted on {branch}", hash.short())
}

impl Trail {
    /// `hop` is needed only to name a missing join.
    pub(crate) fn explain(&self, entry: &Entry, hop: Option<&Claims>) -> String {
        let Entry { author, branch, kid, .. } = entry;
        let Some(reason) = entry.decision.reason else { return accepted(author, entry.hash, branch) };
        // Without a checked signature, anyone could have written the author's name.
        let subject = fmt::from_fn(|f| match entry.decision.signature_checked {
            true => write!(f, "{author}'s hop {}", entry.hash.short()),
            false => write!(f, "hop {} in the name of {author}", entry.hash.short()),
        });
        let prev = fmt::from_fn(|f| match entry.prev {
            Some(prev) => write!(f, "hop {}", prev.short()),
            None => f.write_str("the root"),
        });
        // Out of order, most hops are explained, so the sentence is written once into room enough.
        let say = |rest: fmt::Arguments<'_>| {
            let mut sentence = String::with_capacity(192);
            let _ = fmt::write(&mut sentence, format_args!("{subject} {rest}"));
            sentence
        };
        let predecessor = entry.prev.and_then(|prev| self.members.get(&prev));
        let slots = predecessor.map_or(&[][..], |placed| &placed.slots);

        match reason {
            Reason::Duplicate => say(format_args!("was already accepted on {branch}; this repeat changes nothing")),
            Reason::Replay => say(format_args!("{}", self.explain_replay(entry))),
            Reason::WrongBranch => say(format_args!(
                "was signed for {}, but delivered on {branch}",
                entry.bound_to.as_ref().unwrap_or(&Branch::MAIN)
            )),
            Reason::MissingPredecessor => say(format_args!("waits on {branch} for its predecessor, {prev}")),
            Reason::BrokenLink => match predecessor.map(|placed| &self.entries[placed.arrival].branch) {
                Some(home) if home == branch => say(format_args!("follows {prev}, which closes {branch}")),
                Some(home) => {
                    say(format_args!("is on {branch}, but follows {prev} of {home}, which doesn't open {branch}"))
                }
                None => say(format_args!("is on {branch}, which may not follow {prev}")),
            },
            Reason::NotEntitled => {
                let slot = predecessor.and_then(|placed| placed.slot(branch));
                let entitled: Vec<_> = slot.iter().flat_map(|slot| slot.entitled.iter()).map(AgentId::as_str).collect();
                say(format_args!("is on {branch}, which only {} may extend", some_of(&entitled)))
            }
            Reason::UnknownSigner => {
                say(format_args!("waits on {branch} for the trust file to list that agent's key {kid}"))
            }
            Reason::KeyNotValid => say(format_args!(
                "is held on {branch}, since its key {kid} is revoked or wasn't valid at the hop's time"
            )),
            Reason::OutsideTenant => say(format_args!(
                "waits on {branch} for the trust file to let that agent sign in tenant {}",
                self.id.tenant
            )),
            Reason::MissingJoin => {
                let missing = hop.iter().flat_map(|hop| hop.joins()).filter(|joined| !self.members.contains(joined));
                say(format_args!(
                    "waits on {branch} for hop {}, which it joins",
                    some_of(&missing.map(Hash::short).collect::<Vec<_>>())
                ))
            }
            Reason::Fork => {
                say(format_args!("forks {branch}, where another hop already follows {prev}; both are kept"))
            }
            Reason::SiblingUnreconciled => {
                let is_rival = |slot: &&Slot| slot.branch != *branch && !slot.filled && slot.admits(author);
                let siblings: Vec<_> = slots.iter().filter(is_rival).map(|slot| slot.branch.as_str()).collect();
                say(format_args!(
                    "names no branch, and waits on {branch} for the hop of {}, where it could also belong",
                    some_of(&siblings)
                ))
            }
            Reason::BadSignature => say(format_args!("was held on {branch}, and its signature doesn't fit key {kid}")),
            _ => say(format_args!("is refused on {branch} as {reason}")),
        }
    }

    fn explain_replay(&self, entry: &Entry) -> String {
        let Some(original) = self.placed_entry(&entry.hash) else { return "is a replay".to_owned() };
        let how = if original.decision.reason.is_none() { "accepted" } else { "kept as a fork" };
        let copy = if entry.decision.signature_checked {
            String::new()
        } else {
            format!(", under the unknown key {},", entry.kid)
        };
        format!("was already {how} on {}, so this copy on {}{copy} is a replay", original.branch, entry.branch)
    }
}

fn some_of(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 3;
    let shown = names.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}
