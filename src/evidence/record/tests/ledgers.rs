//! Whatever a real ledger allows gives a record that holds, and that owns up to its gaps.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::new_key;
use crate::{
    evidence::{
        Summary, Window,
        record::{self, Sealed, check_trace},
    },
    ledger::{
        Admission, Lineage, Said, State, Subject, Via,
        tests::{
            format::format_1,
            support::{Attempt, Bench, http, id, minute, writes},
        },
    },
};

const BUDGET: &str = "writes of billing#0";

impl Bench {
    /// The task's entries, once they have passed `verify`.
    async fn verified(&self, task: &str) -> Vec<Value> {
        let key = new_key();
        let signed = record::signed(
            &self.ledger,
            task.parse().unwrap(),
            key.clone(),
            Arc::default(),
        );
        let signed = json!(signed.await.unwrap().unwrap());
        let (_, entries) = Sealed::open(&signed.to_string(), key.public()).unwrap();
        assert_eq!(check_trace(&entries).faults, [""; 0], "{signed:#}");
        signed["entries"].as_array().unwrap().clone()
    }

    fn said(&self) -> Said {
        Said {
            by: "reviewer-1".into(),
            at: self.now,
            why: None,
        }
    }

    async fn approve(&self, subject: Subject) {
        let lasts = Duration::from_secs(3600);
        let approved = self
            .ledger
            .approve(subject, self.said(), Via::Command, lasts);
        approved.await.unwrap().unwrap();
    }

    async fn requests(&self, attempt: &Attempt) -> Vec<Subject> {
        let pending = self.ledger.pending(Some(attempt.task()), self.now).await;
        let ids = pending.unwrap().into_iter().map(|it| it.waiting.id);
        ids.map(|request| Subject::Request { request }).collect()
    }
}

fn all<'a>(entries: &'a [Value], kind: &str, field: &str) -> Vec<&'a Value> {
    let of_kind = entries.iter().filter(|entry| entry["type"] == kind);
    of_kind.map(|entry| &entry[field]).collect()
}

#[tokio::test]
async fn any_run_of_the_ledger_holds_however_its_clock_jumps() {
    let mut seen = Vec::new();
    for seed in 0..12 {
        let (mut bench, mut random) = (Bench::new().await, fastrand::Rng::with_seed(seed));
        let mut attempts = vec![bench.start("parent", 0, &writes("billing", 6)).await];
        for step in 1..80 {
            bench.now = minute(random.i64(0..70));
            take_a_step(&bench, &mut attempts, step, &mut random).await;
        }
        for task in ["parent", "child"] {
            let entries = bench.verified(task).await;
            assert!(all(&entries, "gap", "what").is_empty());
            seen.extend(entries.into_iter().map(|entry| entry["type"].clone()));
        }
    }
    for kind in [
        "revocation",
        "raise",
        "approval",
        "withdrawal",
        "resend",
        "refund",
        "draw",
    ] {
        assert!(seen.contains(&kind.into()), "{kind}");
    }
}

async fn take_a_step(
    bench: &Bench,
    attempts: &mut Vec<Attempt>,
    step: usize,
    random: &mut fastrand::Rng,
) {
    let (ledger, now) = (&bench.ledger, bench.now);
    let attempt = random.choice(attempts.iter().rev().take(2)).unwrap();
    let state = random
        .choice([
            State::Committed,
            State::Failed,
            State::Unknown,
            State::Unknown,
        ])
        .unwrap();
    match if step == 1 { 0 } else { random.u8(..20) } {
        0 | 1 => {
            let task = if step == 1 || random.bool() {
                "child"
            } else {
                "parent"
            };
            let approve = format!("approve = {}", random.bool());
            let new = Attempt::new(
                task,
                step,
                &(writes("billing", random.u32(2..9)) + &approve),
            );
            let lineage = Lineage {
                parent: attempts[0].task(),
                covering: None,
            };
            if bench.issue(&new, Some(lineage)).await.is_ok() {
                attempts.push(new);
            }
        }
        2 => drop(ledger.revoke(attempt.id.clone(), now).await.unwrap()),
        3 => {
            let raised = ledger.raise(
                attempt.task(),
                BUDGET.into(),
                random.u32(..12),
                String::new(),
                now,
            );
            drop(raised.await.unwrap());
        }
        4 => {
            let effects = ledger.effects(attempt.task()).await.unwrap();
            if let Some(effect) = random.choice(effects) {
                let resolved = ledger.resolve(effect.id, state.into(), String::new(), now);
                resolved.await.unwrap();
            }
        }
        action @ 5..9 => {
            for subject in bench.requests(attempt).await {
                match action {
                    5 => drop(ledger.withdraw(subject, None, bench.said()).await.unwrap()),
                    _ => bench.approve(subject).await,
                }
            }
        }
        _ => {
            let effect = http("PUT", random.choice(["/a", "/b"]).unwrap());
            if let Admission::Reserved(it) = bench.admit(attempt.intent(id(step), effect)).await {
                ledger.settle(it, state.into(), now).await.unwrap();
            }
        }
    }
}

#[tokio::test]
async fn what_has_expired_is_stated() {
    let mut bench = Bench::new().await;
    let first = bench.start("t", 1, &writes("billing", 5)).await;
    for (name, state) in [
        ("a", State::Committed),
        ("b", State::Failed),
        ("c", State::Unknown),
    ] {
        bench
            .write(first.intent(id(name), http("POST", "/")), state)
            .await;
    }
    bench.start("t", 2, &writes("billing", 5)).await;
    let day = Duration::from_secs(86_400);
    bench.ledger.expire(day, minute(2000)).await.unwrap();
    let entries = bench.verified("t").await;
    assert_eq!(all(&entries, "gap", "what"), ["expired_writes"]);
    assert_eq!(all(&entries, "unresolved", "id"), ["e-c"]);

    bench.resolve("c", State::Committed).await;
    bench.ledger.expire(day, minute(2000)).await.unwrap();
    bench.now = minute(2000);
    let third = bench.start("t", 3, &writes("billing", 5)).await;
    bench
        .write(third.intent(id("d"), http("POST", "/")), State::Committed)
        .await;
    let entries = bench.verified("t").await;
    assert_eq!(
        all(&entries, "gap", "what"),
        ["early_history", "expired_writes", "order"]
    );
    assert_eq!(all(&entries, "attempt", "grant"), ["g-t-2", "g-t-3"]);
}

#[tokio::test]
async fn a_ledger_from_before_the_journal_has_a_record_too() {
    let bench = Bench::holding(format_1()).await.unwrap();
    let entries = bench.verified("child").await;
    assert_eq!(all(&entries, "gap", "what"), ["early_history", "order"]);
    assert_eq!(all(&entries, "write", "state").len(), 2);
    let entries = bench.verified("root").await;
    assert_eq!(
        all(&entries, "gap", "what"),
        ["early_history", "order", "paths"]
    );
}

#[tokio::test]
async fn a_summary_times_each_wait_until_its_answer() {
    let mut bench = Bench::new().await;
    let rules = writes("billing", 5) + "approve = true";
    for (start, task, wait) in [(0, "a", 2), (10, "b", 4), (20, "c", 9), (30, "d", 0)] {
        bench.now = minute(start);
        let attempt = bench.start(task, 1, &rules).await;
        bench.ask(&attempt, task, http("POST", "/")).await;
        bench.now = minute(start + wait);
        match (task, bench.requests(&attempt).await.remove(0)) {
            ("c", Subject::Request { request }) => {
                bench
                    .ledger
                    .reject(request, bench.said())
                    .await
                    .unwrap()
                    .unwrap();
            }
            ("d", _) => {}
            (_, subject) => {
                bench.approve(subject).await;
                bench.now = minute(start + 8);
                bench
                    .write(
                        attempt.intent(id(task), http("POST", "/")),
                        State::Committed,
                    )
                    .await;
            }
        }
    }
    let summary = async |since, until| {
        json!(
            Summary::of(&bench.ledger, Window { since, until })
                .await
                .unwrap()
        )
    };
    let of_four = |count| json!({"count": count, "of": 4});
    let expected = json!({"answered": of_four(3),
        "requests": {"passed": of_four(2), "rejected": of_four(1), "waiting": of_four(1)},
        "median_seconds": 240, "p90_seconds": 540, "longest_seconds": 540});
    assert_eq!(summary(None, None).await["waiting"], expected);
    let some = summary(Some(minute(10)), Some(minute(30))).await;
    let half = json!({"count": 1, "of": 2});
    assert_eq!(
        some["outcomes"],
        json!({"other_writes": half, "no_writes": half})
    );
}
