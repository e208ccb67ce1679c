//! Budgets belong to the task: they outlast races, attempts and crashes.

use crate::support::*;

fn with_budget(max_writes: usize) -> (Api, String) {
    let rules = format!("{RULES}max_writes = {max_writes}");
    (Api::with("", &rules, numbered()), rules)
}

#[test]
fn many_workers_race_for_the_last_unit_and_one_wins() {
    let (api, _) = with_budget(2);
    api.invoice("-d first").is(200);
    let replies = race(24, |worker| api.invoice(&format!("-d worker={worker}")));
    let (won, lost): (Vec<_>, Vec<_>) = replies.into_iter().partition(|r| r.status == 200);
    assert_eq!(won.len(), 1);
    for reply in lost {
        reply.refused("budget_exhausted");
    }
    assert_eq!(api.mock.writes(), 2);
    assert_eq!(api.broker.outcomes(), ["http committed"; 2]);
    api.get("/v1/items").is(200);
}

#[test]
fn neither_a_crash_nor_a_new_attempt_refills_a_budget() {
    let (api, rules) = with_budget(1);
    api.invoice("-d first").is(200);
    api.broker.restart();
    api.invoice("-d second").refused("budget_exhausted");

    let post = format!("-d third {}", url("/v1/invoices"));
    let attempt = api.broker.grant(&rules);
    attempt.curl(&post).refused("budget_exhausted");
    api.broker.grant_to("other", &rules).curl(&post).is(200);
    assert_eq!(api.mock.writes(), 2);
}

#[test]
fn a_rejected_write_costs_nothing() {
    let (api, _) = with_budget(1);
    api.mock.fail(Fault::Status(422));
    api.invoice("-H 'Idempotency-Key: k' -d a").is(422);
    let again = api.invoice("-H 'Idempotency-Key: k' -d a").is(200);
    assert!(!again.replayed());
    api.invoice("-d b").refused("budget_exhausted");
    assert_eq!(api.broker.outcomes(), ["http failed", "http committed"]);
}

#[test]
fn a_replay_costs_nothing_and_outlasts_the_budget() {
    let (api, _) = with_budget(2);
    for key in ["one", "one", "one", "two", "one"] {
        api.invoice(&format!("-H 'Idempotency-Key: {key}' -d a"))
            .is(200);
    }
    api.invoice("-d b").refused("budget_exhausted");
    assert_eq!(api.mock.writes(), 2);
}

#[test]
fn an_unknown_write_keeps_its_unit_until_it_is_found_not_applied() {
    let (api, _) = with_budget(1);
    api.mock.fail(Fault::LoseRequest);
    api.invoice("-d a").stopped(409, "effect_unknown");
    api.invoice("-d b").refused("budget_exhausted");
    api.broker.resolve("--not-applied");
    api.invoice("-d a").is(200);
    assert_eq!(api.broker.outcomes(), ["http failed", "http committed"]);
}

#[test]
fn attempts_run_out_across_crashes() {
    let broker = Broker::start("");
    broker.0.write("grant.toml", "task = 't'\nattempts = 2");
    broker.issue("grant.toml");
    broker.restart();
    broker.issue("grant.toml");
    broker.cli_fails("grant issue grant.toml", &["attempts"]);
    broker.grant_to("other", "attempts = 2");
}

#[test]
fn a_write_that_cannot_be_recorded_is_not_sent() {
    let mock = Mock::start(API, |_| answer(200, &[], vec![b'x'; 256 * 1024]));
    let broker = Broker::start(&mock.service("api"));
    let agent = broker.grant(RULES);
    // A cap on file size stands in for a full disk. `ulimit -f` counts blocks of 512 or 1,024 bytes.
    let size = std::fs::metadata(broker.state("ledger.redb"))
        .unwrap()
        .len();
    broker.restart_with(&format!("trap '' XFSZ; ulimit -f {}", size / 512 + 2048));

    let post = |key| format!("-H 'Idempotency-Key: {key}' -d a {}", url("/v1/invoices"));
    let refusal = (0..200).find_map(|key| {
        let (before, reply) = (mock.writes(), agent.curl(&post(key)));
        (mock.writes() == before).then_some(reply)
    });
    refusal.unwrap().stopped(503, "not_recorded");

    broker.restart();
    assert_eq!(broker.effects().len(), mock.writes(), "each has its record");
    agent.curl(&post(200)).is(200);
}
