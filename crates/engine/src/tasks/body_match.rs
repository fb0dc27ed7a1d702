//! Shows which records hold the digest of a body.

use std::ops::ControlFlow;

use foldhash::{HashMap, HashSet};
use hopseal_a2a::replay::Recorded;
use hopseal_a2a::wire::visit_digested;
use hopseal_a2a::{Opening, TenantKeys};
use hopseal_api::tasks::Search;
use hopseal_core::Value;

use super::key_owner;
use super::search::{self, EventReader};
use crate::engine::Engine;
use crate::error::Error;
use crate::read::stream::Source;

/// The most different parts of one body that are looked for. Each takes about 200 bytes.
const MAX_PARTS: usize = 1_000_000;

/// A record that holds the digest of a body, or of a part of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BodyMatch {
    /// The record.
    pub record: Recorded,
    /// The member of its event that holds the digest.
    pub member: String,
    /// The digest.
    pub digest: String,
    /// Whether it is the digest of the whole body, and not of a part.
    pub whole: bool,
    /// With this and the body, anyone can work the digest out.
    pub opening: Opening,
}

/// The SHA-256 of everything in a body that a record may hold a digest of.
#[derive(Default)]
struct PartHashes {
    all: HashSet<[u8; 32]>,
    /// That of the body itself.
    whole: Option<[u8; 32]>,
}

/// See `Instance::match_body`.
pub(crate) async fn match_body(engine: &Engine, search: Search, body: &[u8]) -> Result<Vec<BodyMatch>, Error> {
    key_owner::check(engine).await?;
    let parts = PartHashes::of(body, MAX_PARTS)?;
    let mut matches = Vec::new();
    for tenant in search::tenants_among(engine, search.tenant.as_ref()).await? {
        let keys = TenantKeys::new(engine.shared().vault(), tenant.as_str());
        let opened = parts.all.iter().filter_map(|hash| {
            let opening = keys.opening_of_hash(hash)?;
            Some((opening.digest_of_hash(hash).to_string(), (opening, parts.whole == Some(*hash))))
        });
        let openings: HashMap<_, _> = opened.collect();
        let mut events = EventReader::new(engine, Search { tenant: Some(tenant), ..search.clone() });
        while !openings.is_empty()
            && let Some(records) = events.next().await?
        {
            for record in &records {
                matches.extend(record.raw.members().filter_map(|(member, value)| {
                    let Value::Text(digest) = value else { return None };
                    let (opening, whole) = openings.get(digest)?.clone();
                    Some(BodyMatch {
                        record: record.clone(),
                        member: member.into(),
                        digest: digest.clone(),
                        whole,
                        opening,
                    })
                }));
            }
        }
    }
    Ok(matches)
}

impl PartHashes {
    fn of(body: &[u8], limit: usize) -> Result<Self, Error> {
        let mut hashes = Self::default();
        let visited = visit_digested(body, |part| {
            let hash = part.sha256();
            hashes.whole.get_or_insert(hash);
            hashes.all.insert(hash);
            if hashes.all.len() > limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        if visited.is_break() {
            return Err(Error::Invalid(format!(
                "the body has more than {limit} different messages, artifacts and other parts; give only the \
                 message or the events in question"
            )));
        }
        Ok(hashes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_part_counts_once_against_the_limit() {
        let body = br#"[{"message": "a"}, {"message": "a"}, {"message": "b"}]"#;
        assert_eq!(PartHashes::of(body, 3).unwrap().all.len(), 3);
        assert!(matches!(PartHashes::of(body, 2), Err(Error::Invalid(text)) if text.contains("more than 2")));
    }
}
