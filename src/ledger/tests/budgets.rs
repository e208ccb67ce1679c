//! Budgets along a lineage, and raising them.

use super::support::{
    Attempt, Bench, COMMENTS, Verdict, comment, comments, created, http, id, writes,
};
use crate::{
    effect::Code,
    grant::within,
    ledger::{Admission, Lineage, Raise, State},
};

impl Bench {
    /// As when a grant names its `parent`.
    async fn start_under(&self, parent: &Attempt, task: &str, rules: &str) -> Attempt {
        let attempt = Attempt::new(task, 1, rules);
        let lineage = Lineage {
            parent: parent.task(),
            covering: Some(within(&attempt.grant, &parent.grant, &|_, _| false).unwrap()),
        };
        self.issue(&attempt, Some(lineage)).await.unwrap();
        attempt
    }

    async fn raise(&self, task: &str, budget: &str, to: u32) -> Result<Raise, String> {
        let (task, note) = (task.parse().unwrap(), "more to say".into());
        let raised = self.ledger.raise(task, budget.into(), to, note, self.now);
        raised.await.unwrap()
    }

    async fn comments_of(&self, tasks: &[&str]) -> Vec<u32> {
        futures_util::future::join_all(tasks.iter().map(|task| self.spent(task, COMMENTS))).await
    }
}

/// As when a task is started from an issue that `parent` opened.
fn started_from(parent: &str) -> Option<Lineage> {
    let parent = parent.parse().unwrap();
    Some(Lineage {
        parent,
        covering: None,
    })
}

#[tokio::test]
async fn a_write_is_charged_and_refunded_all_the_way_up() {
    let bench = Bench::new().await;
    let root = bench.start("root", 1, &comments(2)).await;
    let child = bench.start_under(&root, "child", &comments(2)).await;
    let leaf = bench.start_under(&child, "leaf", &comments(2)).await;
    let line = ["root", "child", "leaf"];
    bench
        .write(root.intent(id("a"), comment(1)), created(1))
        .await;
    bench
        .write(leaf.intent(id("b"), comment(2)), State::Unknown)
        .await;
    assert_eq!(bench.comments_of(&line).await, [2, 1, 1]);

    let Admission::Refused(refusal) = bench.admit(leaf.intent(id("c"), comment(3))).await else {
        panic!("the root has nothing left");
    };
    assert_eq!(refusal.code, Code::BudgetExhausted);
    assert!(refusal.message.contains("root"), "{}", refusal.message);
    assert_eq!(bench.comments_of(&line).await, [2, 1, 1]);

    bench.resolve("b", State::Failed).await;
    assert_eq!(bench.comments_of(&line).await, [1, 0, 0]);
    assert_eq!(
        bench.ask(&leaf, "c", comment(3)).await,
        Verdict::Reserved(id("c"))
    );
}

#[tokio::test]
async fn an_ancestor_without_the_budget_does_not_hide_those_above_it() {
    let bench = Bench::new().await;
    bench.start("root", 1, &comments(1)).await;
    let (middle, leaf) = (
        Attempt::new("middle", 1, ""),
        Attempt::new("leaf", 1, &comments(5)),
    );
    bench.issue(&middle, started_from("root")).await.unwrap();
    bench.issue(&leaf, started_from("middle")).await.unwrap();
    bench
        .write(leaf.intent(id("a"), comment(1)), created(1))
        .await;
    assert_eq!(
        bench.ask(&leaf, "b", comment(2)).await,
        Verdict::refused(Code::BudgetExhausted)
    );
}

#[tokio::test]
async fn a_rule_draws_on_the_parents_rule_that_covers_it() {
    let bench = Bench::new().await;
    let other = "[[http]]\nservice = 'billing'\nwrite = ['DELETE /drafts/*']\n";
    let root = bench
        .start("root", 1, &format!("{other}{}", writes("billing", 1)))
        .await;
    let child = bench
        .start_under(&root, "child", &writes("billing", 5))
        .await;
    let leaf = bench
        .start_under(&child, "leaf", &writes("billing", 5))
        .await;
    bench
        .write(leaf.intent(id("a"), http("POST", "/a")), created(1))
        .await;
    let accounts = bench.task("root").await.budgets;
    let spent = |rule: usize| accounts[&root.grant.http[rule].budget.name].spent;
    assert_eq!([spent(0), spent(1)], [0, 1]);
    let second = bench.ask(&leaf, "b", http("POST", "/b")).await;
    assert_eq!(second, Verdict::refused(Code::BudgetExhausted));
}

#[tokio::test]
async fn tasks_that_start_each_other_run_out_of_attempts() {
    let bench = Bench::new().await;
    bench.start("ping", 1, "attempts = 4").await;
    let turns = [("pong", "ping"), ("ping", "pong")].into_iter().cycle();
    for (number, (task, parent)) in (2..=5).zip(turns) {
        let attempt = Attempt::new(task, number, "attempts = 4");
        let refusal = bench.issue(&attempt, started_from(parent)).await.err();
        let expected = (number > 4).then_some(Code::BudgetExhausted);
        assert_eq!(refusal.map(|refusal| refusal.code), expected);
    }
    assert_eq!(bench.task("ping").await.parent, None);
}

#[tokio::test]
async fn a_task_keeps_its_first_parent_and_is_never_its_own() {
    let bench = Bench::new().await;
    for task in ["first", "second", "t"] {
        bench.start(task, 1, "").await;
    }
    for (number, (asked, kept)) in (2..).zip([
        ("t", None),
        ("first", Some("first")),
        ("second", Some("first")),
    ]) {
        let attempt = Attempt::new("t", number, "");
        let issued = bench.issue(&attempt, started_from(asked)).await.unwrap();
        assert_eq!(issued.task.parent.as_ref().map(|name| name.as_str()), kept);
    }
}

#[tokio::test]
async fn only_a_raise_gives_more_and_it_is_recorded() {
    let bench = Bench::new().await;
    let first = bench.start("t", 1, &comments(1)).await;
    bench
        .write(first.intent(id("a"), comment(1)), created(1))
        .await;
    let greedy = bench.start("t", 2, &comments(9)).await;
    let exhausted = Verdict::refused(Code::BudgetExhausted);
    assert_eq!(bench.ask(&greedy, "b", comment(2)).await, exhausted);

    bench.raise("t", "comments", 2).await.unwrap();
    let modest = bench.start("t", 3, &comments(1)).await;
    bench
        .write(modest.intent(id("b"), comment(2)), created(2))
        .await;
    assert_eq!(bench.ask(&modest, "c", comment(3)).await, exhausted);
    let [raise] = &bench.task("t").await.raises[..] else {
        panic!("one raise was made");
    };
    assert_eq!(
        (&*raise.budget, raise.from, raise.to, &*raise.note),
        (COMMENTS, 1, 2, "more to say")
    );
}

#[tokio::test]
async fn raising_a_child_does_not_raise_its_parent() {
    let bench = Bench::new().await;
    let root = bench.start("root", 1, &comments(1)).await;
    let child = bench.start_under(&root, "child", &comments(1)).await;
    bench
        .write(child.intent(id("a"), comment(1)), created(1))
        .await;
    bench.raise("child", COMMENTS, 2).await.unwrap();
    assert_eq!(
        bench.ask(&child, "b", comment(2)).await,
        Verdict::refused(Code::BudgetExhausted)
    );
    bench.raise("root", COMMENTS, 2).await.unwrap();
    assert_eq!(
        bench.ask(&child, "b", comment(2)).await,
        Verdict::Reserved(id("b"))
    );
}

#[tokio::test]
async fn a_raise_that_is_unclear_or_no_higher_changes_nothing() {
    let bench = Bench::new().await;
    bench.start("t", 1, &comments(3)).await;
    let before = bench.entries().await;
    for (task, budget, to, why) in [
        ("t", "comment", 9, "must name one"),
        ("t", "pushes", 9, COMMENTS),
        ("t", "comments", 3, "is 3 already"),
        ("absent", "comments", 9, "must name one"),
    ] {
        let mistake = bench.raise(task, budget, to).await.unwrap_err();
        assert!(mistake.contains(why), "{mistake}");
    }
    assert_eq!(bench.entries().await, before);
}
