//! The instance's own bearer tokens. Only a hash of each secret is kept.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use hopseal_api::tokens::Token;
use hopseal_api::{Error, ErrorKind, Grant, Role};
use hopseal_core::{Event, Hash, Submitter, Tenants};
use hopseal_engine::Instance;
use hopseal_store::StoreError;
use parking_lot::{Mutex, RwLock};

use crate::Caller;
use crate::caller::Proof;

const KEYS: &[u8] = b"token/";
/// The record of a revocation that is stored later than this says when it was made.
const LATE: Duration = Duration::from_millis(500);
const LONGEST_LIFE: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Why a token can't be made, read or revoked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TokenError {
    /// Such a token can't be made.
    #[error("{0}")]
    Invalid(&'static str),
    /// No token has this id or name.
    #[error("no token has the id or name {0:?}; `hopseal token list` shows them")]
    NotFound(String),
    /// What is stored isn't what this process wrote.
    #[error("a stored token is damaged, or another process changed it; restart, or restore from a backup")]
    Damaged,
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The change can't be recorded in the instance's log, or the database has lost a revocation.
    #[error(transparent)]
    Instance(#[from] hopseal_engine::Error),
}

/// An instance's tokens. Clones share them; while a server runs, use the server's own.
///
/// Each creation and revocation is recorded in the instance's own log.
#[derive(Clone)]
pub struct Tokens {
    inner: Arc<Inner>,
    /// Whom changes are put down to.
    actor: Submitter,
}

struct Inner {
    instance: Instance,
    by_hash: RwLock<HashMap<Hash, (Token, Arc<Caller>)>>,
    changing: tokio::sync::Mutex<()>,
    /// The revocations that hold in memory and have yet to be stored, each with who made it.
    unsaved: Mutex<HashMap<Hash, Submitter>>,
    saving: tokio::sync::Mutex<()>,
}

impl From<TokenError> for Error {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::Invalid(_) => Self::invalid(error),
            TokenError::NotFound(_) => Self::not_found(error),
            TokenError::Damaged => Self::new(ErrorKind::Damaged, error),
            TokenError::Store(error) => hopseal_engine::Error::from(error).into(),
            TokenError::Instance(error) => error.into(),
        }
    }
}

fn event(kind: &str, token: &Token) -> Event {
    Event::new(kind).with("id", token.id.as_str()).with("name", token.name.as_str())
}

fn creation(token: &Token) -> Event {
    let roles = Vec::from_iter(token.grant.roles.iter().map(Role::to_string)).join(", ");
    let event = event("token.create", token).with("roles", roles).with("tenants", token.grant.tenants.to_string());
    match token.expires {
        Some(expires) => event.with("expires", expires.to_string()),
        None => event,
    }
}

impl Tokens {
    /// What every secret starts with, so that a secret scanner knows one.
    pub const PREFIX: &str = "hopseal_";
    /// What the name of an identity provider's subject starts with. No token's name does.
    pub const OIDC_PREFIX: &str = "oidc:";

    /// Reads them from the instance's store.
    pub async fn load(instance: &Instance) -> Result<Self, TokenError> {
        let inner = Arc::new(Inner {
            instance: instance.clone(),
            by_hash: RwLock::default(),
            changing: ().into(),
            unsaved: Mutex::default(),
            saving: ().into(),
        });
        let tokens = Self { inner, actor: Submitter::INSTANCE };
        tokens.read().await.map(|()| tokens)
    }

    /// The same tokens, with changes put down to `actor` and not to the instance.
    #[must_use]
    pub fn acting_as(&self, actor: &Submitter) -> Self {
        Self { inner: self.inner.clone(), actor: actor.clone() }
    }

    /// Takes in what other processes have changed, if the store is shared. A running server does so twice a second.
    pub async fn reload(&self) -> Result<(), TokenError> {
        if self.inner.instance.is_shared() { self.read().await } else { Ok(()) }
    }

    async fn read(&self) -> Result<(), TokenError> {
        let alone = self.inner.changing.lock().await;
        let mut stored = HashMap::default();
        for (key, value) in self.inner.instance.state().scan(KEYS).await? {
            let hash = key[KEYS.len()..].try_into().map_err(|_| TokenError::Damaged)?;
            stored.insert(Hash(hash), decode(&value)?);
        }
        let mut lost = Vec::new();
        for (hash, token) in stored {
            let is_stored_as_valid = token.revoked.is_none();
            let known = self.remember(hash, token);
            if is_stored_as_valid && known.revoked.is_some() && !self.inner.unsaved.lock().contains_key(&hash) {
                lost.push((hash, known));
            }
        }
        drop(alone);
        let Some((_, first)) = lost.first() else { return Ok(()) };
        let what = format!("the revocation of token {} of {}", first.id, first.name);
        // They are written back, or the restart that a failing probe brings about would revive the tokens.
        for (hash, token) in lost {
            if let Err(cause) = self.store(hash, token).await {
                tracing::error!(%cause, "a lost revocation can't be written back; revoke the token again");
            }
        }
        Err(self.inner.instance.halt_for_lost_state(what).into())
    }

    /// Makes a token, and returns it with its secret, which can't be had again.
    ///
    /// Several may share a name, so that one can take over from another. Without a name it gets one of its own.
    pub async fn create(
        &self,
        name: Option<Submitter>,
        grant: Grant,
        life: Option<Duration>,
    ) -> Result<(Token, String), TokenError> {
        let Some(role) = grant.roles.last() else { return Err(TokenError::Invalid("a token needs a role")) };
        if matches!(&*grant.tenants, Tenants::Only(tenants) if tenants.is_empty()) {
            return Err(TokenError::Invalid("a token needs a tenant, or `*` for all"));
        }
        if life.is_some_and(|life| life.is_zero() || life > LONGEST_LIFE) {
            return Err(TokenError::Invalid("a token's life must be over zero and at most 100 years"));
        }
        let secret = format!("{}{}", Self::PREFIX, const_hex::encode(rand::random::<[u8; 32]>()));
        let id = const_hex::encode(rand::random::<[u8; 6]>());
        let name = match name {
            Some(name) if is_reserved(&name) => {
                return Err(TokenError::Invalid(
                    "the names `instance`, `local` and `sidecar`, and those that start with `oidc:`, `peer:` or \
                     `nats:`, are Hopseal's own; choose another",
                ));
            }
            Some(name) => name,
            None => format!("{role}-{id}").parse().map_err(|_| TokenError::Damaged)?,
        };
        let created = self.inner.instance.now();
        let token = Token { id, name, grant, created, expires: life.map(|life| created.after(life)), revoked: None };
        // The record comes first, so that no token exists without one.
        self.inner.instance.audit(&self.actor, creation(&token)).await?;
        self.store(Hash::of(&[secret.as_bytes()]), token.clone()).await?;
        Ok((token, secret))
    }

    /// Every token, revoked ones too, oldest first.
    pub fn list(&self) -> Vec<Token> {
        let mut tokens: Vec<_> = self.inner.by_hash.read().values().map(|(token, _)| token.clone()).collect();
        tokens.sort_by(|a, b| (a.created, &a.id).cmp(&(b.created, &b.id)));
        tokens
    }

    /// Revokes the token with this id, or all with this name. Their streams end too.
    ///
    /// If the store fails, this process refuses them all the same, and a running server stores that when it can.
    pub async fn revoke(&self, id_or_name: &str) -> Result<Vec<Token>, TokenError> {
        self.revoke_in_memory(id_or_name);
        self.reload().await?;
        let found = self.revoke_in_memory(id_or_name);
        if found.is_empty() {
            return Err(TokenError::NotFound(id_or_name.to_owned()));
        }
        self.save_revocations().await?;
        Ok(found)
    }

    fn revoke_in_memory(&self, id_or_name: &str) -> Vec<Token> {
        let mut found = Vec::new();
        for (hash, (token, caller)) in self.inner.by_hash.write().iter_mut() {
            if token.id != id_or_name && token.name.as_str() != id_or_name {
                continue;
            }
            if token.revoked.is_none() {
                self.inner.unsaved.lock().insert(*hash, self.actor.clone());
                token.revoked = Some(self.inner.instance.now());
                if let Proof::Token { is_revoked, .. } = &caller.proof {
                    is_revoked.store(true, Ordering::Relaxed);
                }
            }
            found.push(token.clone());
        }
        found
    }

    /// Stores and records each revocation that holds only in memory.
    pub async fn save_revocations(&self) -> Result<(), TokenError> {
        let _saving = self.inner.saving.lock().await;
        let unsaved = self.inner.unsaved.lock().clone();
        for (hash, actor) in unsaved {
            let Some(token) = self.inner.by_hash.read().get(&hash).map(|(token, _)| token.clone()) else { continue };
            let mut event = event("token.revoke", &token);
            let now = self.inner.instance.now();
            if let Some(revoked) = token.revoked.filter(|revoked| revoked.after(LATE) < now) {
                event = event.with("at", revoked.to_string());
            }
            self.store(hash, token).await?;
            self.inner.instance.audit_or_defer(&actor, event).await?;
            self.inner.unsaved.lock().remove(&hash);
        }
        Ok(())
    }

    /// The tokens whose revocation this process has yet to store. They work again if it stops first.
    pub fn unsaved_revocations(&self) -> Vec<Token> {
        let unsaved = self.inner.unsaved.lock().clone();
        let by_hash = self.inner.by_hash.read();
        unsaved.keys().filter_map(|hash| Some(by_hash.get(hash)?.0.clone())).collect()
    }

    /// The id of the token whose secret has this hash.
    pub(crate) fn id_of(&self, hash: Hash) -> Option<String> {
        self.inner.by_hash.read().get(&hash).map(|(token, _)| token.id.clone())
    }

    /// The holder of the secret with this hash.
    pub async fn caller(&self, hash: Hash) -> Result<Option<Arc<Caller>>, TokenError> {
        let known = || self.inner.by_hash.read().get(&hash).map(|(_, caller)| caller.clone());
        if self.inner.instance.is_shared() && known().is_none() {
            // Another server may have made it just now. One at a time, so that guesses can't crowd the database.
            let _alone = self.inner.changing.lock().await;
            if let Some(value) = self.inner.instance.state().get(&[KEYS, &hash.0].concat()).await? {
                self.remember(hash, decode(&value)?);
            }
        }
        Ok(known())
    }

    /// Runs to its end even if the caller stops waiting, so that memory and disk agree.
    async fn store(&self, hash: Hash, token: Token) -> Result<(), TokenError> {
        let tokens = self.clone();
        let store = async move {
            let _alone = tokens.inner.changing.lock().await;
            let state = tokens.inner.instance.state();
            let key = [KEYS, &hash.0].concat();
            let old = state.get(&key).await?;
            let new = serde_json::to_vec(&token).map_err(|_| TokenError::Damaged)?;
            if !state.compare_and_swap(&key, old.as_deref(), Some(&new)).await? {
                return Err(TokenError::Damaged);
            }
            tokens.remember(hash, token);
            Ok(())
        };
        tokio::spawn(store).await.map_err(|_| TokenError::Damaged)?
    }

    /// Returns the token as it now counts: one that is known as revoked stays so.
    fn remember(&self, hash: Hash, mut token: Token) -> Token {
        let mut by_hash = self.inner.by_hash.write();
        let known = by_hash.get(&hash);
        token.revoked = token.revoked.or(known.and_then(|(known, _)| known.revoked));
        // Requests in progress share the flag, so it must stay the same one.
        let is_revoked = match known.map(|(_, caller)| &caller.proof) {
            Some(Proof::Token { is_revoked, .. }) => is_revoked.clone(),
            _ => Arc::<AtomicBool>::default(),
        };
        is_revoked.store(token.revoked.is_some(), Ordering::Relaxed);
        let proof = Proof::Token { hash, is_revoked };
        let caller = Caller { name: token.name.clone(), grant: token.grant.clone(), expires: token.expires, proof };
        by_hash.insert(hash, (token.clone(), Arc::new(caller)));
        token
    }
}

/// Whether records under this name would read as those of the instance, an operator, a sidecar, a peer or a broker.
fn is_reserved(name: &Submitter) -> bool {
    // Spaces and invisible characters don't tell two names apart for a reader.
    let visible = name.as_str().chars().filter(|character| character.is_alphanumeric() || character.is_ascii_graphic());
    let name = visible.collect::<String>().to_ascii_lowercase();
    [Submitter::INSTANCE.as_str(), "local", "sidecar"].contains(&name.as_str())
        || [Tokens::OIDC_PREFIX, "peer:", "nats:"].iter().any(|prefix| name.starts_with(prefix))
}

fn decode(stored: &[u8]) -> Result<Token, TokenError> {
    serde_json::from_slice(stored).map_err(|_| TokenError::Damaged)
}
