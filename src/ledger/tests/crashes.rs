//! Power is lost at each storage operation in turn, under the real ledger, writer and store.

use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tokio::sync::mpsc::unbounded_channel;

use super::{
    disk::Disk,
    support::{
        Attempt, Bench, COMMENTS, Verdict, comment, comments, created, id, minute, reserved,
    },
};
use crate::{
    effect::Code,
    ledger::{
        Ledger, RedbStore,
        State::{self, Committed, Failed, Unknown},
    },
};

const NEVER: usize = usize::MAX;

/// What a restart must show after each commit of [`work`]: whether the grant is revoked, and the
/// effects' states. Whatever was in flight is unknown.
const AFTER: [(Option<bool>, &[State]); 5] = [
    (None, &[]),
    (Some(false), &[]),
    (Some(false), &[Unknown, Unknown, Unknown]),
    (Some(false), &[Committed, Failed, Unknown, Unknown]),
    (Some(true), &[Committed, Failed, Committed, Unknown]),
];

#[tokio::test]
async fn nothing_acknowledged_is_lost_wherever_the_power_fails() {
    let blank = blank();
    let whole = Disk::new(&blank, NEVER);
    let (_running, acknowledged) = run(&whole).await;
    assert_eq!(acknowledged, AFTER.len() - 1);
    let (mut commits_cut, mut kept_unacknowledged) = ([false; AFTER.len()], 0);
    for operation in 0..=whole.operations() {
        let disk = Disk::new(&blank, operation);
        let (_, acknowledged) = run(&disk).await;
        commits_cut[acknowledged] = true;
        let mut random = fastrand::Rng::with_seed(operation as u64);
        let mut images = vec![
            disk.image(|| false),
            disk.image(|| random.bool()),
            disk.image(|| true),
        ];
        images.dedup();
        for image in images {
            println!("power lost at operation {operation}");
            let recovering = Disk::new(&image, random.usize(..40));
            open(&recovering).await;
            let kept = check(&recovering.image(|| random.bool()), acknowledged).await;
            kept_unacknowledged += kept - acknowledged;
        }
    }
    assert_eq!(commits_cut, [true; AFTER.len()]);
    assert!(kept_unacknowledged > 0);
}

#[tokio::test]
async fn nothing_is_lost_wherever_the_power_fails_again_during_recovery() {
    let first = Disk::new(&blank(), NEVER);
    let (_running, acknowledged) = run(&first).await;
    let crashed = first.image(|| false);
    for operation in 0.. {
        println!("power lost at operation {operation} of recovery");
        let disk = Disk::new(&crashed, operation);
        let recovered = open(&disk).await;
        let mut random = fastrand::Rng::with_seed(operation as u64);
        let mut images = vec![disk.image(|| false), disk.image(|| random.bool())];
        images.dedup();
        for image in images {
            check(&image, acknowledged).await;
        }
        if recovered.is_some() {
            break;
        }
    }
}

/// A store with no records. The state folder gives one its name only when it is whole.
fn blank() -> Vec<u8> {
    let disk = Disk::new(&[], NEVER);
    drop(RedbStore::on(disk.clone()).unwrap());
    disk.image(|| false)
}

async fn open(disk: &Disk) -> Option<Ledger> {
    let store = RedbStore::on(disk.clone()).ok()?;
    Ledger::open(Arc::new(store), minute(0)).await.ok()
}

/// The ledger, still open, and how many commits it acknowledged.
async fn run(disk: &Disk) -> (Option<Ledger>, usize) {
    let Some(ledger) = open(disk).await else {
        return (None, 0);
    };
    let acknowledged = work(&ledger).await;
    (Some(ledger), acknowledged)
}

fn attempt() -> Attempt {
    Attempt::new("t", 1, &comments(3))
}

/// The transitions of one commit are all acknowledged, or none is.
async fn work(ledger: &Ledger) -> usize {
    let (attempt, now) = (attempt(), minute(0));
    let admit = |on| async move {
        ledger
            .admit(self::attempt().intent(id(on), comment(on)), now)
            .await
    };
    if ledger.issue(attempt.issue(now, None)).await.is_err() {
        return 0;
    }
    let admissions = async { tokio::join!(biased; admit(1), admit(2), admit(3)) };
    let [first, second, third] = match in_one_commit(ledger, admissions).await {
        (Ok(first), Ok(second), Ok(third)) => [first, second, third].map(reserved),
        (Err(_), Err(_), Err(_)) => return 1,
        mixed => panic!("{mixed:?}"),
    };
    // The fourth is paid for by the second's refund.
    let outcomes = async {
        tokio::join!(
            biased;
            ledger.settle(first, created(1), now),
            ledger.settle(second, Failed.into(), now),
            ledger.settle(third, Unknown.into(), now),
            admit(4),
        )
    };
    match in_one_commit(ledger, outcomes).await {
        (Ok(_), Ok(_), Ok(_), Ok(_)) => {}
        (Err(_), Err(_), Err(_), Err(_)) => return 2,
        mixed => panic!("{mixed:?}"),
    }
    let found = ledger.resolve(id(3), created(3), "found".into(), now);
    let ending = async { tokio::join!(biased; found, ledger.revoke(attempt.id.clone(), now)) };
    match in_one_commit(ledger, ending).await {
        (Ok(_), Ok(_)) => 4,
        (Err(_), Err(_)) => 3,
        mixed => panic!("{mixed:?}"),
    }
}

/// Keeps the writer busy until `transitions` have queued, so that it takes them as one group.
async fn in_one_commit<T>(ledger: &Ledger, transitions: impl Future<Output = T>) -> T {
    let ((started, mut has_started), (release, released)) =
        (unbounded_channel(), mpsc::channel::<()>());
    let released = Arc::new(Mutex::new(released));
    drop(
        ledger
            .writer
            .apply(move |_| Ok((started.send(()), released.lock().recv()))),
    );
    // On a failed store the job is dropped without being run.
    has_started.recv().await;
    tokio::join!(biased; transitions, async { drop(release) }).0
}

/// Restarts on `image`, and gives the number of commits that it holds: those that were
/// acknowledged, and perhaps the whole of the next.
async fn check(image: &[u8], acknowledged: usize) -> usize {
    let store = RedbStore::on(Disk::new(image, NEVER)).unwrap();
    let ledger = Ledger::open(Arc::new(store), minute(0)).await.unwrap();
    let attempt = attempt();
    let grant = ledger.grant(attempt.id.clone()).await.unwrap();
    let revoked = grant.map(|(standing, _)| standing.revoked);
    let effects = ledger.effects(attempt.task()).await.unwrap();
    let states: Vec<_> = effects.iter().map(|record| record.state).collect();
    let kept = AFTER
        .iter()
        .position(|after| *after == (revoked, &states[..]));
    let kept = kept.unwrap_or_else(|| panic!("part of a commit: {revoked:?}, {states:?}"));
    assert!(
        (acknowledged..=acknowledged + 1).contains(&kept),
        "{kept} commits of {acknowledged}"
    );
    if kept == 0 {
        return kept;
    }
    let bench = Bench {
        ledger,
        now: minute(0),
    };
    let costly = states.iter().filter(|state| **state != Failed).count();
    assert_eq!(bench.spent("t", COMMENTS).await as usize, costly);
    for (on, record) in (1..).zip(effects) {
        let answer = bench.ledger.answer(record.id.clone()).await.unwrap();
        let stored = created(on).answer.filter(|_| record.state == Committed);
        assert_eq!(
            answer.map(|answer| answer.body),
            stored.map(|answer| answer.body)
        );
        let expected = match record.state {
            _ if revoked == Some(true) => Verdict::refused(Code::GrantRevoked),
            Committed => Verdict::Replay(record.id),
            Failed => Verdict::refused(Code::BudgetExhausted),
            _ => Verdict::Held(record.id),
        };
        assert_eq!(bench.ask(&attempt, "retry", comment(on)).await, expected);
    }
    kept
}
