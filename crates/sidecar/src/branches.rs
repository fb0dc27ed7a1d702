//! The branches that this sidecar writes. Each has exactly one head, in memory or in the log, so none can fork.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use hashlink::LruCache;
use hopseal_core::{AgentId, Branch, Delivery, Event, TrailId};
use hopseal_engine::a2a::{AuditEvent, Caller, Safe};
use parking_lot::{Mutex, MutexGuard};

use crate::Error;
use crate::writer::HopWriter;

/// This many open branches stay in memory while nobody uses them. Others are read from the log again when needed.
const MAX_IDLE: usize = 4096;
/// The deepest branch that can still open a child branch for a callee.
const MAX_DEPTH: usize = 63;
const MAX_LABEL_BYTES: usize = 24;

/// Identifies one branch of one trail.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BranchId {
    pub(crate) trail: TrailId,
    pub(crate) branch: Branch,
}

impl BranchId {
    pub(crate) fn of(delivery: &Delivery) -> Self {
        Self { trail: delivery.hop().trail(), branch: delivery.branch().clone() }
    }

    pub(crate) fn can_have_children(&self) -> bool {
        self.branch.as_str().matches('/').count() < MAX_DEPTH
    }
}

/// A hop that is yet to be signed.
pub(crate) struct NewHop {
    pub(crate) event: Event,
    pub(crate) link: Link,
}

/// How a hop connects its branch to another.
pub(crate) enum Link {
    None,
    /// Opens a child branch for a callee.
    Open(AgentId),
    /// Joins a callee's hop.
    Join(Delivery),
    /// Joins a callee's hop on a side branch, so that our branch isn't quarantined while that hop is missing.
    JoinOnSideBranch(Delivery),
}

impl From<Event> for NewHop {
    fn from(event: Event) -> Self {
        Self { event, link: Link::None }
    }
}

type LoadedBranches = Arc<Mutex<HashMap<BranchId, Weak<OpenBranch>>>>;

/// Appends hops to the sidecar's open branches.
pub(crate) struct Branches {
    writer: Arc<HopWriter>,
    /// Every branch that is in memory, so that no branch is there twice.
    loaded: LoadedBranches,
    /// Keeps recently used branches in memory while they have no guard.
    idle: Mutex<LruCache<BranchId, Arc<OpenBranch>>>,
}

impl Branches {
    pub(crate) fn new(writer: Arc<HopWriter>) -> Self {
        Self { writer, loaded: LoadedBranches::default(), idle: Mutex::new(LruCache::new(MAX_IDLE)) }
    }

    /// Starts a branch by storing its first hop.
    pub(crate) async fn begin(&self, first: Delivery) -> Result<BranchGuard, Error> {
        let guard = BranchGuard::new(self.get_or_insert(&BranchId::of(&first)));
        *guard.branch.head.lock().await = Some(Head { last: first.clone(), length: 1 });
        self.writer.store(vec![first]).await?;
        Ok(guard)
    }

    /// A guard for one of our branches. `None` if the branch is closed or was never begun.
    pub(crate) async fn acquire(&self, id: &BranchId) -> Result<Option<BranchGuard>, Error> {
        let branch = self.get_or_insert(id);
        let mut head = branch.head.lock().await;
        self.load_head(&branch, &mut head).await?;
        let is_open = head.as_ref().is_some_and(|head| !head.last.hop().closes());
        // The guard is counted while the head is locked, so the branch can't close in between.
        Ok(is_open.then(|| BranchGuard::new(branch.clone())))
    }

    /// Appends hops and leaves the branch open. Returns the last of them once it is on disk.
    pub(crate) async fn write(&self, guard: &BranchGuard, hops: Vec<NewHop>) -> Result<Option<Delivery>, Error> {
        let head = guard.branch.head.lock().await;
        self.append(&guard.branch, head, hops, false).await
    }

    /// Appends the guard's final hops. They close the branch if it is marked as done and has no other guard.
    pub(crate) async fn release(&self, guard: BranchGuard, mut hops: Vec<NewHop>) -> Result<Option<Delivery>, Error> {
        let branch = guard.branch.clone();
        let head = branch.head.lock().await;
        drop(guard);
        let was_last = branch.guards.load(SeqCst) == 0;
        let closes = was_last && branch.is_done.load(SeqCst);
        if closes {
            if hops.is_empty() {
                hops.push(branch.event("end").into());
            }
            self.idle.lock().remove(&branch.id);
        } else if was_last {
            self.idle.lock().insert(branch.id.clone(), branch.clone());
        }
        self.append(&branch, head, hops, closes).await
    }

    fn get_or_insert(&self, id: &BranchId) -> Arc<OpenBranch> {
        let mut loaded = self.loaded.lock();
        if let Some(branch) = loaded.get(id).and_then(Weak::upgrade) {
            return branch;
        }
        let branch = Arc::new(OpenBranch::new(id.clone(), self.loaded.clone()));
        loaded.insert(id.clone(), Arc::downgrade(&branch));
        branch
    }

    /// Reads the head from the log, unless the one in memory is known to be right.
    async fn load_head(&self, branch: &OpenBranch, head: &mut Option<Head>) -> Result<(), Error> {
        if head.is_some() && !branch.is_head_stale.load(SeqCst) {
            return Ok(());
        }
        let _no_writes = branch.writes_in_flight.write().await;
        let Some(history) = self.writer.healthy_instance()?.trail(&branch.id.trail).await? else { return Ok(()) };
        let hops: Vec<_> = self.writer.own_hops(&history).filter(|hop| *hop.branch() == branch.id.branch).collect();
        if head.is_none() {
            let mut events = hops.iter().map(|hop| AuditEvent::from_event(&hop.hop().event())).peekable();
            let caller = events.peek().map(|request| request.caller.clone()).unwrap_or_default();
            let task_id = events.find_map(|event| event.task_id);
            *branch.request.lock() = RequestInfo { task_id, caller, vouched: None };
        }
        *head = hops.last().map(|last| Head { last: Delivery::clone(last), length: hops.len() });
        branch.is_head_stale.store(false, SeqCst);
        Ok(())
    }

    async fn append(
        &self,
        branch: &OpenBranch,
        mut locked_head: tokio::sync::MutexGuard<'_, Option<Head>>,
        new_hops: Vec<NewHop>,
        closes: bool,
    ) -> Result<Option<Delivery>, Error> {
        if new_hops.is_empty() {
            return Ok(None);
        }
        self.load_head(branch, &mut locked_head).await?;
        let Some(head) = locked_head.as_mut() else { return Ok(None) };
        let length = head.length + new_hops.len();
        let mut last = head.last.clone();
        let mut signed = Vec::new();
        for (hop, position) in new_hops.into_iter().zip(head.length..) {
            last = self.sign(&last, hop, position, closes && position + 1 == length, &mut signed)?;
        }
        // Queue while the head is locked, so that no hop reaches the disk before its predecessor.
        let pending = self.writer.enqueue(signed).await?;
        *head = Head { last: last.clone(), length };
        let _in_flight = branch.writes_in_flight.read().await;
        drop(locked_head);
        if let Err(error) = self.writer.wait_until_stored(pending).await {
            branch.is_head_stale.store(true, SeqCst);
            return Err(error);
        }
        Ok(Some(last))
    }

    /// Signs the hop that follows `previous` and returns it. It is added to `signed`, with any hop on a side branch.
    fn sign(
        &self,
        previous: &Delivery,
        NewHop { event, link }: NewHop,
        position: usize,
        closes: bool,
        signed: &mut Vec<Delivery>,
    ) -> Result<Delivery, Error> {
        let signer = &self.writer.signer;
        let now = self.writer.now();
        let side_branch = || format!("join-{position}");
        let draft = signer.follow(previous, event);
        let mut draft = match &link {
            Link::None => draft,
            Link::Open(callee) => draft.open(&branch_name(callee, position), [callee]),
            Link::Join(hop) => draft.join(hop),
            Link::JoinOnSideBranch(_) => draft.open(&side_branch(), [signer.id()]),
        };
        if closes {
            draft = draft.close();
        }
        let hop = draft.sign(now)?;
        signed.push(hop.clone());
        if let Link::JoinOnSideBranch(joined) = &link {
            signed.push(signer.enter(&hop, &side_branch(), Event::new("join")).join(joined).close().sign(now)?);
        }
        Ok(hop)
    }
}

/// Keeps a branch open while an exchange or a call may still write to it.
///
/// Pass it to [`Branches::release`] to write the final hops. If it is only dropped, as after an error, nothing is
/// written, and the next guard to be released can still close the branch.
pub(crate) struct BranchGuard {
    branch: Arc<OpenBranch>,
}

impl BranchGuard {
    fn new(branch: Arc<OpenBranch>) -> Self {
        branch.guards.fetch_add(1, SeqCst);
        Self { branch }
    }

    pub(crate) fn id(&self) -> &BranchId {
        &self.branch.id
    }

    pub(crate) fn request(&self) -> MutexGuard<'_, RequestInfo> {
        self.branch.request.lock()
    }

    /// Has the branch closed when its last guard is released.
    pub(crate) fn mark_done(&self) {
        self.branch.is_done.store(true, SeqCst);
    }

    pub(crate) async fn last_hop(&self) -> Option<Delivery> {
        let head = self.branch.head.lock().await;
        head.as_ref().map(|head| head.last.clone())
    }

    /// A new event, with the branch's `task_id` if that is known yet.
    pub(crate) fn event(&self, kind: &str) -> Event {
        self.branch.event(kind)
    }
}

impl Drop for BranchGuard {
    fn drop(&mut self) {
        self.branch.guards.fetch_sub(1, SeqCst);
    }
}

/// What is known of the request that a branch records.
#[derive(Default)]
pub(crate) struct RequestInfo {
    pub(crate) task_id: Option<Safe>,
    pub(crate) caller: Caller,
    /// Who the agent says that the caller is.
    pub(crate) vouched: Option<Caller>,
}

/// The in-memory state of one branch.
struct OpenBranch {
    id: BranchId,
    /// `None` until it is read from the log.
    head: tokio::sync::Mutex<Option<Head>>,
    /// Set by a failed write, after which only the log knows where the branch ends.
    is_head_stale: AtomicBool,
    /// Each write keeps a read lock until its outcome is known. Reloading the head takes the write lock.
    writes_in_flight: tokio::sync::RwLock<()>,
    /// The number of [`BranchGuard`]s.
    guards: AtomicUsize,
    /// Whether releasing the last guard closes the branch.
    is_done: AtomicBool,
    request: Mutex<RequestInfo>,
    loaded: LoadedBranches,
}

struct Head {
    last: Delivery,
    length: usize,
}

impl OpenBranch {
    fn new(id: BranchId, loaded: LoadedBranches) -> Self {
        Self {
            id,
            head: tokio::sync::Mutex::default(),
            is_head_stale: AtomicBool::new(false),
            writes_in_flight: tokio::sync::RwLock::default(),
            guards: AtomicUsize::new(0),
            is_done: AtomicBool::new(false),
            request: Mutex::default(),
            loaded,
        }
    }

    fn event(&self, kind: &str) -> Event {
        match &self.request.lock().task_id {
            Some(id) => Event::new(kind).with("task_id", &**id),
            None => Event::new(kind),
        }
    }
}

impl Drop for OpenBranch {
    fn drop(&mut self) {
        let mut loaded = self.loaded.lock();
        // The branch may have been loaded again already, and that entry must stay.
        if loaded.get(&self.id).is_some_and(|branch| branch.strong_count() == 0) {
            loaded.remove(&self.id);
        }
    }
}

/// The name of a callee's branch: the first word of its id, for readers, and the opening hop's position, for
/// uniqueness.
pub(crate) fn branch_name(callee: &AgentId, position: usize) -> String {
    let id = callee.as_str();
    let letters = id.split_once("://").map_or(id, |(_, rest)| rest).chars().take(MAX_LABEL_BYTES);
    let label: String = letters.take_while(|c| c.is_ascii_alphanumeric() || *c == '-').collect();
    let is_word = label.starts_with(|c: char| c.is_ascii_alphabetic());
    format!("{}-{position}", if is_word { &label } else { "call" })
}
