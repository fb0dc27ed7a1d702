//! Browsers' sessions. They are kept in the store, by the hash of their cookie, so that every server knows them.

use std::sync::Arc;
use std::time::Duration;

use hopseal_api::Grant;
use hopseal_core::{Event, Hash, Submitter, Timestamp};
use hopseal_service::Caller;
use serde::{Deserialize, Serialize};

use crate::app::App;
use crate::routes::Answer;

const KEYS: &[u8] = b"session/";
const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// Past this many sessions of one caller, its oldest ends.
const PER_CALLER: usize = 256;

#[derive(Serialize, Deserialize)]
struct Session {
    name: Submitter,
    grant: Grant,
    /// The token that it was traded for, which ends it too if it is revoked.
    token: Option<Hash>,
    ends: Timestamp,
    form_key: String,
}

impl App {
    /// The caller of the session with this cookie, and what its forms must send back.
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
        let (state, now) = (self.instance.state(), self.instance.now());
        let (mut over, mut own) = (Vec::new(), Vec::new());
        for (key, stored) in state.scan(KEYS).await? {
            match serde_json::from_slice::<Session>(&stored).ok().filter(|session| now < session.ends) {
                Some(session) => own.extend((session.name == caller.name).then_some((session.ends, (key, stored)))),
                None => over.push((key, stored)),
            }
        }
        own.sort_unstable_by(|a, b| b.cmp(a));
        // Each removal is a commit, so a sign-in clears up only so many.
        for (key, stored) in own.into_iter().skip(PER_CALLER - 1).map(|(_, entry)| entry).chain(over).take(16) {
            state.compare_and_swap(&key, Some(&stored), None).await?;
        }
        let [cookie, form_key] = [(); 2].map(|()| Hash(rand::random()).to_string());
        let ends = caller.expires.map_or(now.after(LIFETIME), |expires| expires.min(now.after(LIFETIME)));
        let session =
            Session { name: caller.name.clone(), grant: caller.grant.clone(), token: caller.token(), ends, form_key };
        state
            .compare_and_swap(&key(Hash::of(&[cookie.as_bytes()])), None, Some(&serde_json::to_vec(&session)?))
            .await?;
        self.service.record_access(caller, Event::new("sign_in")).await?;
        Ok(cookie)
    }

    pub(crate) async fn end_session(&self, cookie: Hash) -> Answer<()> {
        if let Some(stored) = self.stored_session(cookie).await? {
            self.instance.state().compare_and_swap(&key(cookie), Some(&stored), None).await?;
        }
        Ok(())
    }

    /// Anyone can make a cookie up, so only a few are looked for at a time.
    async fn stored_session(&self, cookie: Hash) -> Answer<Option<Vec<u8>>> {
        let _turn = self.queued(self.session_reads.acquire()).await?;
        Ok(self.instance.state().get(&key(cookie)).await?)
    }
}

fn key(cookie: Hash) -> Vec<u8> {
    [KEYS, &cookie.0].concat()
}
