//! What expires, and what never does.

use std::time::Duration;

use super::support::{Bench, COMMENTS, Verdict, comment, comments, created, id, minute};
use crate::{
    effect::{Code, Digest},
    ledger::{Intent, Spending, Spent, State},
};

impl Bench {
    /// Records are kept for 100 minutes, so those of a grant issued at 0 last until 160.
    async fn expire_at(&mut self, at: i64) {
        self.now = minute(at);
        let expired = self.ledger.expire(Duration::from_secs(6000), self.now);
        expired.await.unwrap();
    }
}

#[tokio::test]
async fn a_settled_effect_goes_with_its_claims_and_its_cost_stays() {
    let mut bench = Bench::new().await;
    let first = bench.start("t", 1, &comments(2)).await;
    let keyed = |intent| Intent {
        key: Some("k".into()),
        ..intent
    };
    bench
        .write(keyed(first.intent(id("a"), comment(1))), created(1))
        .await;
    bench.expire_at(160).await;
    assert_eq!(bench.state("a").await, Some(State::Committed));

    bench.expire_at(161).await;
    let entries = bench.entries().await;
    let tables: Vec<_> = entries
        .0
        .keys()
        .flat_map(|key| key.split('/').next())
        .collect();
    assert_eq!(tables, ["attempt", "format", "grant", "standing", "task"]);
    assert_eq!(bench.task("t").await.expired_effects, 1);

    let second = bench.start("t", 2, &comments(2)).await;
    bench
        .write(keyed(second.intent(id("b"), comment(1))), created(2))
        .await;
    assert_eq!(
        bench.ask(&second, "c", comment(2)).await,
        Verdict::refused(Code::BudgetExhausted)
    );
}

#[tokio::test]
async fn an_unknown_effect_stays_until_it_has_been_settled_for_long_enough() {
    let mut bench = Bench::new().await;
    let first = bench.start("t", 1, &comments(2)).await;
    bench
        .write(first.intent(id("a"), comment(1)), State::Unknown)
        .await;
    bench.expire_at(1_000_000).await;
    let second = bench.start("t", 2, &comments(2)).await;
    assert_eq!(
        bench.ask(&second, "b", comment(1)).await,
        Verdict::Held(id("a"))
    );

    bench.expire_at(2_000_000).await;
    bench.resolve("a", created(1)).await;
    bench.expire_at(2_000_100).await;
    assert_eq!(bench.state("a").await, Some(State::Committed));
    bench.expire_at(2_000_101).await;
    assert_eq!(bench.state("a").await, None);
    assert_eq!(bench.spent("t", COMMENTS).await, 1);
}

#[tokio::test]
async fn a_new_attempt_keeps_the_tasks_records_and_only_the_last_grant_outlasts_them() {
    let mut bench = Bench::new().await;
    let first = bench.start("t", 1, &comments(2)).await;
    bench
        .write(first.intent(id("a"), comment(1)), created(1))
        .await;
    bench.now = minute(150);
    let second = bench.start("t", 2, &comments(2)).await;
    bench.expire_at(200).await;
    assert_eq!(
        bench.ask(&second, "b", comment(1)).await,
        Verdict::Replay(id("a"))
    );

    bench.expire_at(311).await;
    assert!(bench.ledger.grant(first.id).await.unwrap().is_none());
    assert!(bench.ledger.grant(second.id).await.unwrap().is_some());
    assert_eq!(bench.spent("t", "attempts of task").await, 2);
}

#[tokio::test]
async fn a_long_history_expires_whole_and_spares_a_task_with_a_like_name() {
    let mut bench = Bench::new().await;
    let long = bench.start("t", 1, &comments(1)).await;
    for number in 0..300 {
        bench
            .write(long.intent(id(number), comment(1)), State::Failed)
            .await;
    }
    bench.now = minute(150);
    let other = bench.start("t-2", 1, &comments(1)).await;
    bench
        .write(other.intent(id("other"), comment(1)), created(1))
        .await;
    bench.expire_at(161).await;
    assert!(bench.ledger.effects(long.task()).await.unwrap().is_empty());
    assert_eq!(bench.task("t").await.expired_effects, 300);
    assert_eq!(bench.state("other").await, Some(State::Committed));
}

#[tokio::test]
async fn an_identity_token_stays_spent_for_longer_than_it_or_its_job_lasts() {
    let mut bench = Bench::new().await;
    let spending = Spending {
        token: Digest::sha256("token"),
        job: None,
        inputs: Digest::sha256(""),
        valid_until: minute(5),
    };
    for (day, expected) in [(0, Spent::Now), (5, Spent::Before), (7, Spent::Now)] {
        bench.expire_at(day * 24 * 60).await;
        let spent = bench.ledger.spend_identity(spending.clone()).await;
        assert_eq!(spent.unwrap(), expected);
    }
}
