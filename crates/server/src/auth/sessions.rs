//! Browsers' sessions. They are kept in the store, by the hash of their cookie, so that every server knows them.

use std::sync::Arc;
use std::time::Duration;

use hopseal_api::Grant;
use hopseal_core::{Event, Hash, Submitter, Timestamp};
use hopseal_service::Caller;
use serde::{Deserialize, Serialize};

use crate::app::App;
use crate::routes::Answer;

const KEY_PREFIX: &[u8] = b"session/";
const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// When a caller has more sessions than this, the oldest ends.
const PER_CALLER: usize = 256;
/// Each removal is a commit, so one sign-in removes at most this many old sessions.
const REMOVALS_PER_SIGN_IN: usize = 16;

#[derive(Serialize, Deserialize)]
struct Session {
    name: Submitter,
    grant: Grant,
    /// The hash of the token that signed in. Revoking that token ends the session.
    token: Option<Hash>,
    ends: Timestamp,
    form_key: String,
}

impl App {
    /// The caller of the session with this cookie, and the session's CSRF token.
    pub(crate) async fn session(&self, cookie: Hash) -> Answer<Option<(Arc<Caller>, String)>> {
        let session = self.stored_session(cookie).await?.and_then(|stored| serde_json::from_slice(&stored).ok());
        let Some(Session { name, grant, token, ends, form_key }) = session else { return Ok(None) };
        let caller = match token {
            Some(token) => self.tokens.caller(token).await?,
            None => Some(Caller::external(name, grant, Some(ends)).into()),
        };
        let caller = caller.filter(|caller| self.instance.now() < ends && self.require_valid(caller).is_ok());
        Ok(caller.map(|caller| (caller, form_key)))
    }

    /// Returns the cookie's value.
    pub(crate) async fn start_session(&self, caller: &Caller) -> Answer<String> {
        let now = self.instance.now();
        self.remove_old_sessions(&caller.name, now).await?;
        let cookie = Hash(rand::random()).to_string();
        let latest_end = now.after(LIFETIME);
        let session = Session {
            name: caller.name.clone(),
            grant: caller.grant.clone(),
            token: caller.token(),
            ends: caller.expires.map_or(latest_end, |expires| expires.min(latest_end)),
            form_key: Hash(rand::random()).to_string(),
        };
        let stored = serde_json::to_vec(&session)?;
        self.instance.state().compare_and_swap(&key(Hash::of(&[cookie.as_bytes()])), None, Some(&stored)).await?;
        self.service.record_access(caller, Event::new("sign_in")).await?;
        Ok(cookie)
    }

    /// Makes room for one more session of this caller, and removes anyone's expired sessions.
    async fn remove_old_sessions(&self, caller: &Submitter, now: Timestamp) -> Answer<()> {
        let state = self.instance.state();
        let mut expired = Vec::new();
        let mut own = Vec::new();
        for (key, stored) in state.scan(KEY_PREFIX).await? {
            match serde_json::from_slice::<Session>(&stored) {
                Ok(session) if now < session.ends => {
                    if session.name == *caller {
                        own.push((session.ends, (key, stored)));
                    }
                }
                _ => expired.push((key, stored)),
            }
        }
        own.sort_unstable_by(|a, b| b.cmp(a));
        let excess = own.into_iter().skip(PER_CALLER - 1).map(|(_, entry)| entry);
        for (key, stored) in excess.chain(expired).take(REMOVALS_PER_SIGN_IN) {
            state.compare_and_swap(&key, Some(&stored), None).await?;
        }
        Ok(())
    }

    pub(crate) async fn end_session(&self, cookie: Hash) -> Answer<()> {
        if let Some(stored) = self.stored_session(cookie).await? {
            self.instance.state().compare_and_swap(&key(cookie), Some(&stored), None).await?;
        }
        Ok(())
    }

    /// Anyone can send a made-up cookie, so only a few of these reads run at a time.
    async fn stored_session(&self, cookie: Hash) -> Answer<Option<Vec<u8>>> {
        let _permit = self.queued(self.session_reads.acquire()).await?;
        Ok(self.instance.state().get(&key(cookie)).await?)
    }
}

fn key(cookie: Hash) -> Vec<u8> {
    [KEY_PREFIX, &cookie.0].concat()
}
