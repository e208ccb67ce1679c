//! Unknown effects are settled without a client: by a look-up, or by a resend that is safe.

use serde_json::json;

use crate::support::*;

const KEYS: &str = "idempotency = { header = 'X-Request-Id', retention = '1h' }\n";

fn keys_seen(mock: &Mock) -> Vec<String> {
    mock.seen()
        .iter()
        .map(|request| header(request, "x-request-id").to_owned())
        .collect()
}

#[track_caller]
fn until_committed(broker: &Broker) {
    eventually("every effect to be found", || {
        broker
            .outcomes()
            .iter()
            .all(|outcome| outcome.ends_with("committed"))
            .then_some(())
    });
}

#[test]
fn what_was_in_flight_is_looked_up_at_start_and_what_lands_late_in_the_background() {
    let Some(work) = Work::on(Gitea::relayed()) else {
        return;
    };
    let relay = work.gitea.relay();
    let curl = format!("curl -f {}", work.posting("/pulls", PULL));
    relay.hold(
        Fault::LoseAnswer,
        || work.agent.fails(&curl, &[]),
        || work.broker.restart(),
    );
    until_committed(&work.broker);

    relay.fail(Fault::LoseRequest);
    work.comment(1, "Late.").stopped(409, "effect_unknown");
    assert!(
        work.broker
            .cli("effects reconcile --task t")
            .contains("unknown")
    );
    let lost = relay
        .seen()
        .into_iter()
        .rfind(|request| request.method() == "POST")
        .unwrap();
    let path = format!("/repos/{}/issues/1/comments", work.repo.name);
    work.gitea
        .send("POST", &path, serde_json::from_slice(lost.body()).unwrap());
    until_committed(&work.broker);
    assert_eq!(work.broker.cli("effects reconcile"), "Nothing is unknown.");
}

#[test]
fn issues_and_reviews_are_found_on_any_page() {
    let Some(gitea) = Gitea::relayed() else {
        return;
    };
    let (repo, broker, agent) = gitea.scene("[repo.pull_request]\n[repo.issue]\n[repo.review]");
    let post =
        |path, body: &str| agent.curl(&format!("{JSON} -d '{body}' {}{path}", gitea.api(&repo)));
    agent.push_work();
    post("/pulls", PULL).is(201);
    gitea.relay().fail(Fault::Status(502));
    assert_eq!(
        post("/pulls/1/reviews", r#"{"event":"COMMENT","body":"Fine."}"#).json()["state"],
        "COMMENT"
    );
    let crowd = || (0..51).for_each(|_| gitea.open_issue(&repo));
    let opened = gitea.relay().hold(
        Fault::LoseAnswer,
        || post("/issues", r#"{"title":"Mine"}"#),
        crowd,
    );
    assert_eq!(
        fields(&opened.is(201).json(), &["number", "title"]),
        "2 Mine"
    );
    assert_eq!(
        gitea
            .get(&repo, "/pulls/1/reviews")
            .as_array()
            .unwrap()
            .len(),
        1
    );
    until_committed(&broker);
}

#[test]
fn a_setter_is_sent_again_and_holds_the_opposing_write_until_it_is_known() {
    let Some(work) = Work::on(Gitea::relayed()) else {
        return;
    };
    work.post("/pulls", PULL).is(201);
    let set = |state| {
        work.agent.curl(&format!(
            "-X PATCH {}",
            work.posting("/pulls/2", &json!({"state": state}).to_string())
        ))
    };
    work.gitea.relay().fail(Fault::LoseRequest);
    set("closed").is(201);
    (0..2).for_each(|_| work.gitea.relay().fail(Fault::LoseRequest));
    set("open").stopped(409, "effect_unknown");
    set("closed").stopped(409, "effect_unknown");
    set("open").is(201);
    assert_eq!(work.pulls()[0]["state"], "open");
    until_committed(&work.broker);
}

#[test]
fn a_setter_that_was_applied_is_found_by_the_state_that_it_set() {
    let Some(work) = Work::on(Gitea::relayed()) else {
        return;
    };
    work.post("/pulls", PULL).is(201);
    (0..2).for_each(|_| work.gitea.relay().fail(Fault::Status(502)));
    let close = format!(
        "-X PATCH {}",
        work.posting("/pulls/2", r#"{"state":"closed"}"#)
    );
    work.agent.curl(&close).stopped(409, "effect_unknown");
    until_committed(&work.broker);
}

#[test]
fn a_key_in_the_providers_own_header_is_the_clients_key() {
    let api = Api::with(KEYS, RULES, numbered());
    let replayed = [(); 2].map(|()| {
        api.invoice("-d a -H 'X-Request-Id: one'")
            .is(200)
            .replayed()
    });
    assert_eq!((replayed, api.mock.writes()), ([false, true], 1));
}

#[test]
fn a_pull_request_waits_for_the_tasks_own_push() {
    let Some(work) = Work::on(Gitea::relayed()) else {
        return;
    };
    std::thread::scope(|scope| {
        let mut opening = None;
        let open = || {
            opening = Some(scope.spawn(|| work.post("/pulls", PULL)));
            // Long enough for it to be refused, were it not waiting.
            work.broker.cli("task show --task t");
        };
        work.gitea
            .relay()
            .hold(Fault::None, || work.agent.push_work(), open);
        opening.unwrap().join().unwrap().is(201);
    });
}

#[test]
fn a_provider_that_honours_keys_gets_a_lost_write_again_under_the_same_key() {
    let api = Api::with(KEYS, RULES, numbered());
    api.mock.fail(Fault::LoseAnswer);
    api.invoice("-d a -H 'X-Request-Id: mine'").is(200);
    api.invoice("-d a").is(200);
    (0..2).for_each(|_| api.mock.fail(Fault::LoseAnswer));
    api.invoice("-d b").stopped(502, "upstream_failed");
    api.broker.restart();
    api.invoice("-d b").is(200);

    let keys = keys_seen(&api.mock);
    let runs: Vec<_> = keys.chunk_by(|a, b| a == b).map(<[String]>::len).collect();
    assert_eq!(runs, [2, 1, 3], "{keys:?}");
    assert!(!keys.contains(&"mine".to_owned()));
    assert_eq!(api.broker.outcomes(), ["http committed"; 3]);
}

#[test]
fn nothing_is_sent_again_once_the_provider_may_have_forgotten_the_key() {
    let api = Api::with(&KEYS.replace("1h", "1ns"), RULES, numbered());
    api.mock.fail(Fault::LoseAnswer);
    for _ in 0..2 {
        api.invoice("-d a").stopped(409, "effect_unknown");
    }
    assert_eq!(api.mock.writes(), 1);
}

#[test]
fn resends_are_not_free_for_ever_and_a_second_delete_may_find_nothing() {
    let api = Api::with("", &format!("{RULES}max_writes = 2\n"), numbered());
    let delete = || api.curl("-X DELETE", "/v1/items/1");
    api.mock.fail(Fault::Status(500));
    api.mock.fail(Fault::Status(404));
    assert_eq!([delete().status, delete().status], [500, 404]);
    assert_eq!(api.broker.outcomes(), ["http committed"]);
    for _ in 0..4 {
        api.mock.fail(Fault::Status(500));
        delete().is(500);
    }
    delete().refused("budget_exhausted");
}
