//! Shows which records hold the digest of a body.

use foldhash::HashMap;
use hopseal_a2a::replay::Recorded;
use hopseal_a2a::wire::digested_parts;
use hopseal_a2a::{Opening, TenantKeys};
use hopseal_core::Value;

use super::Search;
use crate::{Error, Instance};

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

impl Instance {
    /// The records among those that meet `search` that hold a digest of `body`, or of a message, artifact, error text
    /// or piece of metadata in it. Digests aren't indexed, so name the task if you can.
    pub async fn match_body(&self, search: Search, body: &[u8]) -> Result<Vec<BodyMatch>, Error> {
        self.check_custody().await?;
        let (parts, mut matches) = (digested_parts(body), Vec::new());
        for tenant in self.tenants_among(search.tenant.as_ref()) {
            let keys = TenantKeys::new(self.vault(), tenant.as_str());
            let opened = parts.iter().filter_map(|part| {
                let opening = keys.opening(part)?;
                Some((opening.digest(part).to_string(), (opening, part == body)))
            });
            let openings: HashMap<_, _> = opened.collect();
            let mut events = self.find(Search { tenant: Some(tenant), ..search.clone() });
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
}
