//! A disk that fails once and comes back, under an instance that stays open.

use std::time::Duration;

use hopseal::a2a::{Incident, Report, TaskState, Trigger};
use hopseal::store::fault::{Disk, Failure};
use hopseal::{Error, Field, Query, Rotation};
use hopseal_tests::{DAY, START, acme, agent, diamond, queue, trusting};
use tokio::task::JoinSet;

use crate::rig::{Rig, Standing};
use crate::world::MEMBERS;

async fn until_done<T>(mut call: impl AsyncFnMut() -> Result<T, Error>) -> T {
    for _ in 0..2400 {
        match call().await {
            Err(error) if error.is_transient() => tokio::time::sleep(Duration::from_millis(50)).await,
            done => return done.unwrap(),
        }
    }
    panic!("it never recovered");
}

/// Fails one write, and returns how the trails then stand, and how many writes there were.
async fn work(failing: Option<(u64, Failure)>) -> (Standing, u64) {
    let disk = Disk::recovering();
    let rig = Rig::on(disk.open().unwrap(), trusting(&["a", "b"]), |_| {}).await;
    let before = disk.writes();
    if let Some((after, failure)) = failing {
        disk.fail_write(after, failure);
    }
    let (first, second) = (diamond(&acme(), "first"), diamond(&acme(), "second"));
    let (by, c, kid) = (queue(), agent("c"), "c-1".parse().unwrap());
    until_done(async || rig.submit_all(&by, &first).await).await;
    until_done(async || rig.set_trust(&by, trusting(&MEMBERS)).await).await;
    until_done(async || rig.rotate_key(&by, Rotation::Routine).await).await;
    until_done(async || rig.revoke_key(&by, c.id(), &kid, START).await).await;
    until_done(async || rig.submit_all(&by, &second).await).await;
    assert!(!disk.failure_pending());
    let writes = disk.writes() - before;
    rig.assert_sound().await;
    (rig.standing().await, writes)
}

#[tokio::test]
async fn whichever_write_fails_the_instance_recovers_and_ends_the_same() {
    let (expected, writes) = work(None).await;
    assert!(writes > 10);
    let all = async {
        let mut runs = JoinSet::new();
        for after in 0..writes {
            for failure in Failure::ALL {
                runs.spawn_local(async move { (after, failure, work(Some((after, failure))).await.0) });
            }
        }
        runs.join_all().await
    };
    for (after, failure, standing) in tokio::task::LocalSet::new().run_until(all).await {
        assert_eq!(standing, expected, "write {after}, {failure:?}");
    }
}

#[tokio::test]
async fn a_report_whose_write_failed_is_stored_once_when_it_is_repeated() {
    for failure in Failure::ALL {
        let disk = Disk::recovering();
        let rig = Rig::on(disk.open().unwrap(), trusting(&MEMBERS), |_| {}).await;
        let recorder = rig.recorder(&queue(), agent("a"), acme());
        let report = |state| recorder.record(Report::state("t-1", state, Trigger::Agent));
        report(TaskState::Submitted).await.unwrap();
        disk.fail_write(0, failure);
        report(TaskState::Working).await.unwrap_err();
        until_done(async || report(TaskState::Working).await).await;
        report(TaskState::Completed).await.unwrap();

        let task = rig.task(Some(&acme()), "t-1").await.unwrap().remove(0);
        let states: Vec<_> = task.timeline.iter().filter_map(|record| Some(record.change()?.to)).collect();
        assert_eq!(states, [TaskState::Submitted, TaskState::Working, TaskState::Completed], "{failure:?}");
    }
}

#[tokio::test]
async fn a_failed_call_is_stored_once_and_in_one_trail_whether_or_not_it_landed() {
    let state = |state| Report::state("t-1", state, Trigger::Agent);
    let (start, end) = (
        [state(TaskState::Submitted), state(TaskState::Working)],
        [Report::action("t-1", "pay"), state(TaskState::Completed)],
    );
    for failure in Failure::ALL {
        let disk = Disk::recovering();
        let rig = Rig::on(disk.open().unwrap(), trusting(&MEMBERS), |_| {}).await;
        let recorder = rig.recorder(&queue(), agent("a"), acme());
        recorder.record(Report::action("other", "look")).await.unwrap();
        for reports in [start, end] {
            disk.fail_write(0, failure);
            recorder.record_all(&reports).await.unwrap_err();
            // Another task's call sends the kept hops first.
            until_done(async || recorder.record(Report::action("other", "look")).await).await;
            assert_eq!(recorder.record_all(&reports).await.unwrap().len(), 2, "{failure:?}");
        }

        let task = rig.task(Some(&acme()), "t-1").await.unwrap().remove(0);
        assert_eq!(task.states(), [TaskState::Submitted, TaskState::Working, TaskState::Completed], "{failure:?}");
        assert_eq!(task.timeline.len(), 4, "{failure:?}");
        assert_eq!(rig.found(Query::default().with(Field::Task, "t-1")).await.len(), 1, "{failure:?}");
    }
}

#[tokio::test]
async fn the_same_incident_on_another_day_is_not_taken_for_a_retry() {
    let disk = Disk::recovering();
    let rig = Rig::on(disk.open().unwrap(), trusting(&MEMBERS), |_| {}).await;
    let recorder = rig.recorder(&queue(), agent("a"), acme());
    recorder.record(Report::action("t-1", "look")).await.unwrap();
    let incident = || recorder.record(Report::security(None, Incident::AuthenticationFailed));
    disk.fail_write(0, Failure::ALL[0]);
    incident().await.unwrap_err();
    rig.clock.advance(DAY);
    until_done(async || incident().await).await;
    assert_eq!(rig.found(Query::default().with(Field::Type, "security")).await.len(), 2);
}
