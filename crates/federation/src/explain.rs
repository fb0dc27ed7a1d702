//! Puts a decision into a sentence. It looks up names, and decides nothing.

use std::borrow::Cow;
use std::fmt;

use hopseal_core::{AgentId, Branch, Claims, Hash, Reason};

use crate::Trail;
use crate::entitlement::Slot;
use crate::entry::Entry;

/// How much of a path is shown if the signature wasn't checked, so that anyone could have written it.
const PATH_BYTES: usize = 256;

pub(crate) fn accepted(author: &AgentId, hash: Hash, branch: &Branch) -> String {
    format!("{author}'s hop {} is accepted on {branch}", hash.short())
}

impl Trail {
    /// `hop` is needed only to name a missing join.
    pub(crate) fn explain(&self, entry: &Entry, hop: Option<&Claims>) -> String {
        let Entry { author, kid, .. } = entry;
        let Some(reason) = entry.decision.reason else { return accepted(author, entry.hash, &entry.branch) };
        let branch = path_in(entry, &entry.branch);
        // Without a checked signature, anyone could have written the author's name.
        let subject = fmt::from_fn(|f| match entry.decision.signature_checked {
            true => write!(f, "{author}'s hop {}", entry.hash.short()),
            false => write!(f, "hop {} in the name of {author}", entry.hash.short()),
        });
        let prev = fmt::from_fn(|f| match entry.prev {
            Some(prev) => write!(f, "hop {}", prev.short()),
            None => f.write_str("the root"),
        });
        // When hops arrive out of order, most need an explanation, so each is written into one preallocated string.
        let say = |rest: fmt::Arguments<'_>| {
            let mut sentence = String::with_capacity(192);
            let _ = fmt::write(&mut sentence, format_args!("{subject} {rest}"));
            sentence
        };
        let predecessor = entry.prev.and_then(|prev| self.slots_after(&prev));

        match reason {
            Reason::Duplicate => say(format_args!("was already accepted on {branch}; this repeat changes nothing")),
            Reason::Replay => say(format_args!("{}", self.explain_replay(entry))),
            Reason::WrongBranch => say(format_args!(
                "was signed for {}, but delivered on {branch}",
                path_in(entry, entry.bound_to.as_ref().unwrap_or(&Branch::MAIN))
            )),
            Reason::MissingPredecessor => say(format_args!("waits on {branch} for its predecessor, {prev}")),
            Reason::BrokenLink => match predecessor.map(|(home, _)| home) {
                Some(home) if *home == entry.branch => say(format_args!("follows {prev}, which closes {branch}")),
                Some(home) => {
                    say(format_args!("is on {branch}, but follows {prev} of {home}, which doesn't open {branch}"))
                }
                None => say(format_args!("is on {branch}, which may not follow {prev}")),
            },
            Reason::NotEntitled => {
                let slot = self.slot_of(entry);
                let entitled: Vec<_> = slot.iter().flat_map(|slot| slot.entitled.iter()).collect();
                say(format_args!("is on {branch}, which only {} may extend", some_of(&entitled, ToString::to_string)))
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
                    some_of(&missing.collect::<Vec<_>>(), |hash| hash.short())
                ))
            }
            Reason::Fork => {
                say(format_args!("forks {branch}, where another hop already follows {prev}; both are kept"))
            }
            Reason::SiblingUnreconciled => {
                let (home, slots) = predecessor.unwrap_or((&entry.branch, &[]));
                let own = self.slot_of(entry).map(|slot| &slot.name);
                let is_rival = |slot: &&Slot| Some(&slot.name) != own && !slot.filled && slot.admits(author);
                let siblings: Vec<_> = slots.iter().filter(is_rival).collect();
                say(format_args!(
                    "names no branch, and waits on {branch} for the hop of {}, where it could also belong",
                    some_of(&siblings, |slot| slot.branch(home).to_string())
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
        format!(
            "was already {how} on {}, so this copy on {}{copy} is a replay",
            original.branch,
            path_in(entry, &entry.branch)
        )
    }
}

/// A path that `entry` names. A long one is cut if the signature wasn't checked.
fn path_in<'a>(entry: &Entry, path: &'a Branch) -> Cow<'a, str> {
    let path = path.as_str();
    if entry.decision.signature_checked || path.len() <= PATH_BYTES {
        return path.into();
    }
    format!("{}…", &path[..path.floor_char_boundary(PATH_BYTES)]).into()
}

fn some_of<T>(names: &[T], show: impl Fn(&T) -> String) -> String {
    const SHOWN: usize = 3;
    let shown = names.iter().take(SHOWN).map(show).collect::<Vec<_>>().join(", ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}
