//! The first stage: parsing and signature checks, on all cores. What queues up meanwhile shares the next batch.

use std::sync::Arc;

use foldhash::HashMap;
use hopseal_core::{Checked, Checker, Delivery, Forged, ForgeryRate, Submitter, Trust};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::writer::{Task, Work};
use crate::error::Error;
use crate::logs::LogName;
use crate::shared::Shared;
use crate::submission::input::Input;
use crate::submission::receipt::{Receipt, Refusal};

/// Larger batches save little more per signature.
pub(crate) const BATCH: usize = 2048;

pub(crate) enum Job {
    Submit(Submission<Input>),
    Task(Task),
}

pub(crate) struct Submission<T> {
    pub(crate) submitter: Submitter,
    pub(crate) items: Vec<T>,
    pub(crate) reply: Reply,
}

pub(crate) struct Reply {
    pub(crate) answer: oneshot::Sender<Result<Answer, Error>>,
    /// Its share of the bound on everything in flight.
    pub(crate) _budget: OwnedSemaphorePermit,
}

impl Reply {
    pub(crate) fn send(self, answer: Result<Answer, Error>) {
        // A submitter that stopped waiting changes nothing.
        let _ = self.answer.send(answer);
    }
}

/// What became of a submission's items.
#[derive(Default)]
pub(crate) struct Answer {
    /// The receipts of the items that were decided here, in order.
    pub(crate) receipts: Vec<Receipt>,
    /// The positions of the others, each with the log whose writer it needs.
    pub(crate) elsewhere: Vec<(usize, LogName)>,
}

pub(crate) type CheckResult = Result<Checked, Box<NotDecided>>;

/// Why an item isn't decided in its trail here.
pub(crate) enum NotDecided {
    Refused(Refusal),
    Elsewhere(LogName),
}

/// Submissions that have been parsed, and whose signatures have been checked under `trust`.
pub(crate) struct CheckedBatch {
    pub(crate) trust: Arc<Trust>,
    pub(crate) submissions: Vec<Submission<CheckResult>>,
}

pub(crate) struct Intake {
    shared: Arc<Shared>,
    /// Both ends under one lock, so that batches reach the writer in the order in which they were taken.
    queues: Mutex<(mpsc::UnboundedReceiver<Job>, Option<mpsc::UnboundedSender<Work>>)>,
    /// The submitters whose signatures have failed lately.
    suspects: Mutex<HashMap<Submitter, ForgeryRate>>,
    /// It is replaced whenever the trust changes.
    checker: Mutex<Arc<Checker>>,
}

impl Intake {
    pub(crate) fn new(
        shared: Arc<Shared>,
        jobs: mpsc::UnboundedReceiver<Job>,
        work: mpsc::UnboundedSender<Work>,
    ) -> Self {
        let checker = Arc::new(Checker::new(shared.trust())).into();
        Self { shared, checker, queues: Mutex::new((jobs, Some(work))), suspects: Mutex::default() }
    }

    pub(crate) fn run(&self) {
        while let Some((submissions, done)) = self.take() {
            let checker = self.checker();
            let trust = checker.trust().clone();
            let submissions = self.check_submissions(submissions, &checker);
            // If the writer is gone, dropping the replies tells the submitters.
            let _ = done.send(CheckedBatch { trust, submissions });
        }
    }

    fn checker(&self) -> Arc<Checker> {
        let mut checker = self.checker.lock();
        let trust = self.shared.trust();
        if !Arc::ptr_eq(checker.trust(), &trust) {
            *checker = Checker::new(trust).into();
        }
        checker.clone()
    }

    fn take(&self) -> Option<(Vec<Submission<Input>>, oneshot::Sender<CheckedBatch>)> {
        let (jobs, work) = &mut *self.queues.lock();
        let mut submissions = Vec::new();
        let mut size = 0;
        let mut task = None;
        while submissions.is_empty() {
            let Some(first) = jobs.blocking_recv() else {
                *work = None;
                return None;
            };
            for job in [first].into_iter().chain(std::iter::from_fn(|| jobs.try_recv().ok())) {
                match job {
                    Job::Task(next) if submissions.is_empty() => work.as_ref()?.send(Work::Task(next)).ok()?,
                    Job::Task(next) => task = Some(next),
                    Job::Submit(submission) => {
                        size += submission.items.len();
                        submissions.push(submission);
                    }
                }
                if size >= BATCH || task.is_some() {
                    break;
                }
            }
        }
        let (done, batch) = oneshot::channel();
        let work = work.as_ref()?;
        work.send(Work::Batch(batch)).ok()?;
        if let Some(task) = task {
            work.send(Work::Task(task)).ok()?;
        }
        Some((submissions, done))
    }

    /// Submitters share one batch of signature checks. One with recent forgeries gets its own, so that it slows only
    /// itself.
    fn check_submissions(
        &self,
        submissions: Vec<Submission<Input>>,
        checker: &Checker,
    ) -> Vec<Submission<CheckResult>> {
        let mut groups: HashMap<Option<Submitter>, (ForgeryRate, Vec<_>)> = HashMap::default();
        for (at, submission) in submissions.into_iter().enumerate() {
            let rate = self.suspects.lock().get(&submission.submitter).copied();
            let group = groups.entry(rate.map(|_| submission.submitter.clone()));
            group.or_insert_with(|| (rate.unwrap_or_default(), Vec::new())).1.push((at, submission));
        }
        let mut checked: Vec<_> =
            groups.into_values().flat_map(|(rate, group)| self.check_group(group, rate, checker)).collect();
        checked.sort_unstable_by_key(|(at, _)| *at);
        checked.into_iter().map(|(_, submission)| submission).collect()
    }

    fn check_group(
        &self,
        mut group: Vec<(usize, Submission<Input>)>,
        rate: ForgeryRate,
        checker: &Checker,
    ) -> Vec<(usize, Submission<CheckResult>)> {
        let counts: Vec<_> = group.iter().map(|(_, submission)| submission.items.len()).collect();
        let inputs: Vec<_> = group.iter_mut().flat_map(|(_, submission)| submission.items.drain(..)).collect();
        let mut refusals = Vec::with_capacity(inputs.len());
        let deliveries = inputs.into_iter().filter_map(|input| match self.parse(input) {
            Ok(delivery) => {
                refusals.push(None);
                Some(delivery)
            }
            Err(refusal) => {
                refusals.push(Some(refusal));
                None
            }
        });
        let mut results = checker.check_all(deliveries, rate).into_iter();
        let mut refusals = refusals.into_iter();

        let check_submissions = |((at, Submission { submitter, reply, .. }), count): ((_, Submission<_>), usize)| {
            let mut suspects = self.suspects.lock();
            let mut rate = suspects.remove(&submitter).unwrap_or_default();
            let mut checked = || results.next().inspect(|result| rate.observe(result.is_err())).map(check_result);
            let items =
                refusals.by_ref().take(count).filter_map(|refusal| refusal.map(Err).or_else(&mut checked)).collect();
            if !rate.is_clean() {
                suspects.insert(submitter.clone(), rate);
            }
            (at, Submission { submitter, items, reply })
        };
        group.into_iter().zip(counts).map(check_submissions).collect()
    }

    /// A signature is checked only by the process that decides its hop.
    fn parse(&self, input: Input) -> Result<Delivery, Box<NotDecided>> {
        let delivery = input.parse().map_err(|refusal| NotDecided::Refused(*refusal))?;
        let tenant = delivery.hop().tenant();
        if self.shared.is_shared() && !self.shared.home(tenant).is_writable() {
            return Err(NotDecided::Elsewhere(Some(tenant.clone())).into());
        }
        Ok(delivery)
    }
}

pub(crate) fn check_result(result: Result<Checked, Forged>) -> CheckResult {
    result.map_err(|forged| NotDecided::Refused(Refusal::forged(forged)).into())
}
