//! The branches that this sidecar writes. Each has one head, here or in the log, so none can fork.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use hashlink::LruCache;
use hopseal_core::{AgentId, Branch, Delivery, Event, TrailId, Verdict};
use hopseal_engine::History;
use hopseal_engine::a2a::{AuditEvent, Caller, Safe};
use parking_lot::Mutex;

use crate::Error;
use crate::sidecar::Shared;

/// This many open branches stay in memory while nobody uses them. Others are read from the log again.
const KEPT_IDLE: usize = 4096;
/// A call needs room below it for the callee's branch.
const MAX_DEPTH: usize = 63;
const MAX_LABEL_BYTES: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub(crate) trail: TrailId,
    pub(crate) branch: Branch,
}

type InUse = Arc<Mutex<HashMap<Place, Weak<Line>>>>;

pub(crate) struct Branches {
    in_use: InUse,
    idle: Mutex<LruCache<Place, Arc<Line>>>,
}

/// One of our branches. Whoever writes to it keeps it until the hop is on disk.
pub(crate) struct Line {
    pub(crate) place: Place,
    /// `None` until it is read from the log.
    head: tokio::sync::Mutex<Option<Head>>,
    /// Whether a write has failed since the head was read, so that only the log knows where the branch ends.
    has_failed: AtomicBool,
    /// Each write shares this until its outcome is known.
    writes: tokio::sync::RwLock<()>,
    /// The exchanges and calls in progress, which will write here.
    holds: AtomicUsize,
    /// Whether it closes with its last hold.
    is_done: AtomicBool,
    pub(crate) about: Mutex<About>,
    in_use: InUse,
}

struct Head {
    last: Delivery,
    length: usize,
}

/// What is known of the request that a branch answers.
#[derive(Default)]
pub(crate) struct About {
    pub(crate) task_id: Option<Safe>,
    pub(crate) caller: Caller,
    /// Who the agent says that caller is.
    pub(crate) vouched: Option<Caller>,
}

/// A hop to be written.
pub(crate) struct Entry {
    pub(crate) event: Event,
    pub(crate) link: Link,
}

pub(crate) enum Link {
    None,
    /// Opens a branch for a callee.
    Open(AgentId),
    Join(Delivery),
    /// Joins on a side branch, so that ours never waits for the hop.
    JoinAside(Delivery),
}

/// Keeps a branch open. It must be given back through [`Shared::release`].
pub(crate) struct Hold(pub(crate) Arc<Line>);

impl From<Event> for Entry {
    fn from(event: Event) -> Self {
        Self { event, link: Link::None }
    }
}

impl Place {
    pub(crate) fn of(delivery: &Delivery) -> Self {
        Self { trail: delivery.hop().trail(), branch: delivery.branch().clone() }
    }

    pub(crate) fn has_room_below(&self) -> bool {
        self.branch.as_str().matches('/').count() < MAX_DEPTH
    }
}

impl Default for Branches {
    fn default() -> Self {
        Self { in_use: InUse::default(), idle: LruCache::new(KEPT_IDLE).into() }
    }
}

impl Branches {
    fn line(&self, place: &Place) -> Arc<Line> {
        let mut in_use = self.in_use.lock();
        in_use.get(place).and_then(Weak::upgrade).unwrap_or_else(|| {
            let line = Arc::new(Line {
                place: place.clone(),
                head: None.into(),
                has_failed: false.into(),
                writes: ().into(),
                holds: 0.into(),
                is_done: false.into(),
                about: Mutex::default(),
                in_use: self.in_use.clone(),
            });
            in_use.insert(place.clone(), Arc::downgrade(&line));
            line
        })
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let mut in_use = self.in_use.lock();
        if in_use.get(&self.place).is_some_and(|line| line.strong_count() == 0) {
            in_use.remove(&self.place);
        }
    }
}

impl Line {
    /// Nothing more is expected here, beyond what is in progress.
    pub(crate) fn mark_done(&self) {
        self.is_done.store(true, SeqCst);
    }

    pub(crate) async fn last(&self) -> Option<Delivery> {
        Some(self.head.lock().await.as_ref()?.last.clone())
    }

    /// An event that names the branch's task, if that is known yet.
    pub(crate) fn event(&self, kind: &str) -> Event {
        self.about.lock().task_id.iter().fold(Event::new(kind), |event, id| event.with("task_id", &**id))
    }
}

impl Shared {
    /// The hops of a trail that were written here, in order.
    pub(crate) fn own_hops<'h>(&'h self, history: &'h History) -> impl Iterator<Item = &'h Delivery> {
        let ours = history.records.iter().filter(|(_, record)| record.submitter == self.submitter);
        ours.filter_map(|(_, record)| record.delivery()).filter(|delivery| delivery.hop().author() == self.id())
    }

    /// Holds a branch of ours, unless it is closed or was never begun.
    pub(crate) async fn hold(&self, place: &Place) -> Result<Option<Hold>, Error> {
        let line = self.branches.line(place);
        let mut head = line.head.lock().await;
        self.read_head(&line, &mut head).await?;
        let is_open = head.as_ref().is_some_and(|head| !head.last.hop().closes());
        line.holds.fetch_add(is_open.into(), SeqCst);
        drop(head);
        Ok(is_open.then_some(Hold(line)))
    }

    /// Reads the head from the log, unless the one in memory is known to be right.
    async fn read_head(&self, line: &Line, head: &mut Option<Head>) -> Result<(), Error> {
        if head.is_some() && !line.has_failed.load(SeqCst) {
            return Ok(());
        }
        let _no_writes = line.writes.write().await;
        let Some(history) = self.recovered_instance()?.trail(&line.place.trail).await? else { return Ok(()) };
        let hops: Vec<_> = self.own_hops(&history).filter(|hop| *hop.branch() == line.place.branch).collect();
        if head.is_none() {
            let mut events = hops.iter().map(|hop| AuditEvent::from_event(&hop.hop().event())).peekable();
            let caller = events.peek().map(|request| request.caller.clone()).unwrap_or_default();
            *line.about.lock() = About { task_id: events.find_map(|event| event.task_id), caller, vouched: None };
        }
        *head = hops.last().map(|last| Head { last: Delivery::clone(last), length: hops.len() });
        line.has_failed.store(false, SeqCst);
        Ok(())
    }

    /// Starts a branch with its first hop, which the caller has just signed.
    pub(crate) async fn begin(&self, first: Delivery) -> Result<Hold, Error> {
        let line = self.branches.line(&Place::of(&first));
        line.holds.fetch_add(1, SeqCst);
        *line.head.lock().await = Some(Head { last: first.clone(), length: 1 });
        self.store(vec![first]).await?;
        Ok(Hold(line))
    }

    /// Writes a whole trail of one branch.
    pub(crate) async fn write_trail(&self, tenant: &hopseal_core::Tenant, events: Vec<Event>) -> Result<(), Error> {
        let (count, now) = (events.len(), self.instance.now());
        let mut hops: Vec<Delivery> = Vec::with_capacity(count);
        for event in events {
            let draft = match hops.last() {
                Some(last) => self.signer.follow(last, event),
                None => self.signer.start(tenant, event),
            };
            hops.push(if hops.len() + 1 == count { draft.close() } else { draft }.sign(now)?);
        }
        self.store(hops).await
    }

    /// Writes hops that keep the branch open, and returns its head once that is on disk.
    pub(crate) async fn write(&self, hold: &Hold, entries: Vec<Entry>) -> Result<Option<Delivery>, Error> {
        self.extend(&hold.0, entries, false).await
    }

    /// Writes the holder's last hops. If the branch is done and nobody else holds it, they close it.
    pub(crate) async fn release(&self, Hold(line): Hold, entries: Vec<Entry>) -> Result<Option<Delivery>, Error> {
        self.extend(&line, entries, true).await
    }

    async fn extend(
        &self,
        line: &Arc<Line>,
        mut entries: Vec<Entry>,
        lets_go: bool,
    ) -> Result<Option<Delivery>, Error> {
        let mut locked = line.head.lock().await;
        let is_last = lets_go && line.holds.fetch_sub(1, SeqCst) == 1;
        let closes = is_last && line.is_done.load(SeqCst);
        if closes && entries.is_empty() {
            entries.push(line.event("end").into());
        }
        if closes {
            self.branches.idle.lock().remove(&line.place);
        } else if is_last {
            self.branches.idle.lock().insert(line.place.clone(), line.clone());
        }
        if entries.is_empty() {
            return Ok(None);
        }
        self.read_head(line, &mut locked).await?;
        let Some(head) = locked.as_mut() else { return Ok(None) };
        let (mut last, mut hops, end) = (head.last.clone(), Vec::new(), head.length + entries.len());
        for (entry, number) in entries.into_iter().zip(head.length..) {
            last = self.sign(&last, entry, number, closes && number + 1 == end, &mut hops)?;
        }
        // Queued under the lock, so that no hop is on disk without the one before it.
        self.instance.save_keys().await?;
        let pending = self.instance.enqueue(&self.submitter, hops).await?;
        *head = Head { last: last.clone(), length: end };
        let _writing = line.writes.read().await;
        drop(locked);
        self.stored(pending).await.inspect_err(|_| line.has_failed.store(true, SeqCst))?;
        Ok(Some(last))
    }

    fn sign(
        &self,
        previous: &Delivery,
        Entry { event, link }: Entry,
        number: usize,
        closes: bool,
        hops: &mut Vec<Delivery>,
    ) -> Result<Delivery, Error> {
        let (draft, now) = (self.signer.follow(previous, event), self.instance.now());
        let aside = || format!("join-{number}");
        let draft = match &link {
            Link::None => draft,
            Link::Open(callee) => draft.open(&branch_name(callee, number), [callee]),
            Link::Join(hop) => draft.join(hop),
            Link::JoinAside(_) => draft.open(&aside(), [self.id()]),
        };
        let hop = if closes { draft.close() } else { draft }.sign(now)?;
        hops.push(hop.clone());
        if let Link::JoinAside(joined) = &link {
            hops.push(self.signer.enter(&hop, &aside(), Event::new("join")).join(joined).close().sign(now)?);
        }
        Ok(hop)
    }

    async fn store(&self, hops: Vec<Delivery>) -> Result<(), Error> {
        self.instance.save_keys().await?;
        self.stored(self.instance.enqueue(&self.submitter, hops).await?).await
    }

    /// A hop may well be held, since the hops before it can be at another instance. It is on disk all the same.
    async fn stored(&self, pending: hopseal_engine::Pending) -> Result<(), Error> {
        let receipts = pending.receipts().await?;
        self.metrics.hops.inc_by(receipts.len() as u64);
        let rejected = receipts.iter().find(|receipt| receipt.verdict() == Verdict::Reject);
        rejected.map_or(Ok(()), |receipt| Err(Error::Rejected(receipt.to_string())))
    }
}

/// The first word of the callee's id, for readers, and the hop's position, which makes it unique.
pub(crate) fn branch_name(callee: &AgentId, number: usize) -> String {
    let id = callee.as_str();
    let letters = id.split_once("://").map_or(id, |(_, rest)| rest).chars().take(MAX_LABEL_BYTES);
    let label: String = letters.take_while(|c| c.is_ascii_alphanumeric() || *c == '-').collect();
    let is_word = label.starts_with(|c: char| c.is_ascii_alphabetic());
    format!("{}-{number}", if is_word { &label } else { "call" })
}
