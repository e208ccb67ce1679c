//! `approve = true`: a write waits for a person, and then exactly that write passes, once.

use serde_json::{Value, json};

use crate::support::*;

const PAY: &str = "-H 'X-Account: 1' -d amount=5";

fn gated(settings: &str) -> Api {
    Api::with(
        settings,
        &format!("{RULES}approve = true\nmax_writes = 3"),
        numbered(),
    )
}

#[track_caller]
fn waits(reply: Reply) -> String {
    let problem = reply.refused("approval_required").json();
    problem["approval"].as_str().unwrap().to_owned()
}

fn state_of(agent: &Agent, id: &str, seconds: u32) -> Value {
    let url = format!("'https://effectgate.internal/approvals/{id}?wait={seconds}'");
    agent.curl(&url).is(200).json()["state"].clone()
}

#[test]
fn exactly_the_approved_write_passes_once() {
    let api = gated("");
    api.get("/v1/items").is(200);
    let id = waits(api.invoice(PAY));
    assert_eq!(
        waits(api.invoice(&format!("{PAY} -H 'X-Request-Id: 7' -A other"))),
        id
    );
    let shown = api.broker.cli(&format!("approvals show {id}"));
    for words in ["0 of 1", "POST /v1/invoices", "x-account: 1", "| amount=5"] {
        assert!(shown.contains(words), "no {words:?} in:\n{shown}");
    }
    assert_eq!(state_of(&api.agent, &id, 0), "waiting");
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| state_of(&api.agent, &id, 50));
        api.broker.cli(&format!("approve {id} --who reviewer-1"));
        assert_eq!(waiting.join().unwrap(), "approved");
    });

    api.broker.restart();
    for other in [
        api.invoice("-H 'X-Account: 1' -d amount=500"),
        api.invoice("-H 'X-Account: 2' -d amount=5"),
        api.curl(PAY, "/v1/invoices?all=1"),
    ] {
        assert_ne!(waits(other), id);
    }
    assert_eq!(api.mock.writes(), 0);
    let replies = race(6, |_| api.invoice(PAY));
    assert_eq!(
        replies.iter().filter(|reply| reply.status == 200).count(),
        1
    );
    assert_eq!(api.mock.writes(), 1);
    assert_eq!(state_of(&api.agent, &id, 0), "waiting");
    api.broker.audited("verdict", "approved");
}

#[test]
fn an_approval_is_given_back_only_by_a_definite_rejection() {
    let api = gated("");
    let id = waits(api.invoice(PAY));
    api.broker.cli(&format!("approve {id}"));
    api.mock.fail(Fault::Status(422));
    api.invoice(PAY).is(422);
    assert_eq!(state_of(&api.agent, &id, 0), "approved");
    api.mock.fail(Fault::Status(500));
    api.invoice(PAY).is(500);
    assert_eq!(state_of(&api.agent, &id, 0), "passed");
    api.broker
        .cli_fails(&format!("approve {id}"), &["passed already"]);
    api.invoice(PAY).stopped(409, "effect_unknown");
    api.broker.resolve("--not-applied");
    api.invoice(PAY).is(200);
}

#[test]
fn an_approval_ends_by_time_withdrawal_or_rejection() {
    let api = gated("");
    let id = waits(api.invoice(PAY));
    api.broker.cli(&format!("approve {id} --for 1ms"));
    eventually("it to expire", || {
        (state_of(&api.agent, &id, 0) == "waiting").then_some(())
    });
    waits(api.invoice(PAY));

    api.broker.cli(&format!("approve {id} --who reviewer-1"));
    let withdraw = |who| format!("approvals withdraw {id} --approver {who}");
    api.broker
        .cli_fails(&withdraw("reviewer-2"), &["no such approval"]);
    api.broker.cli(&withdraw("Reviewer-1"));
    waits(api.invoice(PAY));

    api.broker.cli(&format!("approve {id} --who reviewer-1"));
    api.broker.cli(&format!(
        "approvals reject {id} --who reviewer-2 --why 'Too much.'"
    ));
    assert_eq!(state_of(&api.agent, &id, 50), "rejected");
    let reply = api.invoice(PAY).refused("approval_required");
    reply.says("reviewer-2 rejected").says("Too much.");
    assert_eq!(api.mock.writes(), 0);

    api.broker.cli(&format!("approve {id} --who reviewer-2"));
    api.invoice(PAY).is(200);
}

#[test]
fn a_task_sees_and_spends_only_its_own_approvals_and_asks_for_few() {
    let api = gated("");
    let id = waits(api.invoice(PAY));
    api.broker.cli(&format!("approve {id}"));
    let other = api
        .broker
        .grant_to("other", &format!("{RULES}approve = true"));
    assert_ne!(
        waits(other.curl(&format!("{PAY} {}", url("/v1/invoices")))),
        id
    );
    let address = format!("https://effectgate.internal/approvals/{id}");
    other.curl(&address).refused("request_not_granted");
    api.agent
        .curl(&format!("-d '' {address}"))
        .refused("request_not_granted");

    let flood = format!("curl -s -X PUT '{}'", url("/v1/items/[1-60]"));
    assert_eq!(
        api.agent
            .ok(&flood)
            .matches("50 requests that wait or were rejected.\"")
            .count(),
        11
    );
    let listed = api.broker.cli("approvals list --task t --json");
    assert_eq!(
        serde_json::from_str::<Vec<Value>>(&listed).unwrap().len(),
        50
    );
    api.invoice(PAY).is(200);
}

#[test]
fn an_approver_is_told_when_a_body_cannot_be_read_whole() {
    let api = gated("");
    api.agent
        .ok("printf 'a%300000sb' '' > long; echo amount=5 | gzip > packed; echo plain > short");
    for (options, is_whole) in [
        ("--data-binary @short", true),
        ("--data-binary @long", false),
        ("-H 'Content-Encoding: gzip' --data-binary @packed", false),
    ] {
        let id = waits(api.invoice(&format!("{JSON} {options}")));
        let shown = api.broker.cli(&format!("approvals show {id}"));
        assert_eq!(
            shown.contains("Not all that would be sent is shown"),
            !is_whole
        );
    }
}

#[test]
fn mistakes_in_approving_are_named() {
    let api = gated("");
    let revision = "a".repeat(40);
    for (arguments, words) in [
        ("approve w-1".into(), "nothing waits"),
        (
            "approve --task t --revision abc123".into(),
            "full commit id",
        ),
        (
            format!("approve --task u --revision {revision}"),
            "no grant was ever issued",
        ),
        (
            format!("approve --task t --revision {revision} --who ' '"),
            "name must be one line",
        ),
        (
            format!("approve --task t --revision {revision} --for soon"),
            "not a duration",
        ),
        (
            format!("attest --task u --revision {revision} --check c --result pass"),
            "no grant",
        ),
    ] {
        api.broker.cli_fails(&arguments, &[words]);
    }
}

#[test]
fn a_push_waits_and_its_revision_is_what_is_approved() {
    let server = GitServer::start();
    let (repo, broker, agent) = server.scene("approve = true\npaths = ['*.txt']");
    let push = format!("push origin HEAD:{BRANCH}");
    let first = agent.commit();
    agent.git_fails(&push, &["approval_required", "effectgate approve w-"]);
    broker.approve(&first, "reviewer-1");
    let second = agent.commit();
    agent.git_fails(&push, &["approval_required"]);
    assert!(!repo.holds(&first));

    let listed = broker.cli("approvals list");
    let line = listed.lines().find(|line| line.contains(&second)).unwrap();
    agent.git(&format!("push origin {first}:refs/heads/{BRANCH}"));
    assert!(broker.cli("approvals list").contains("Nothing waits"));
    broker.cli_fails(&format!("approve {}", &line[..42]), &["out of date"]);

    // An approval adds to the rule, and excuses nothing.
    agent.ok("touch work/script.sh");
    broker.approve(&agent.commit(), "reviewer-1");
    agent.git_fails(&push, &["path_not_granted"]);
    assert_eq!(repo.tip(BRANCH), Some(first));
}

#[test]
fn a_label_that_needs_approval_needs_it_on_every_route() {
    let Some(github) = GitHub::start() else {
        return;
    };
    let rules = "[repo.issue]\n[repo.label]\nnames = ['deploy']\napprove = true";
    let (repo, broker, agent) = github.scene(rules);
    let open = |issue: Value| agent.curl(&format!("-d '{issue}' {}/issues", github.api(&repo)));
    open(json!({"title": "Plain"})).is(201);
    let labelled = |title| json!({"title": title, "labels": ["deploy"]});
    let id = waits(open(labelled("Ship \u{1b}[2J it")));
    let shown = broker.cli(&format!("approvals show {id}"));
    assert!(shown.contains("| Ship \\u{1b}[2J it"), "{shown}");
    broker.cli(&format!("approve {id}"));
    waits(open(labelled("Ship something else")));
    open(labelled("Ship \u{1b}[2J it")).is(201);
    assert!(open(labelled("Ship \u{1b}[2J it")).is(201).replayed());
    assert_eq!(github.held(&repo, Kind::Item).len(), 2);
}

#[test]
fn the_webhook_hears_once_of_each_request_even_after_a_failure() {
    let chat = Mock::start(OTHER, numbered());
    let url = format!("{{ command = ['echo', 'https://{OTHER}/hooks/1?key=2'] }}");
    let api = gated(&format!("[webhook]\nurl = {url}\n{}", chat.dialling()));
    let heard = |count| eventually("the webhook", || (chat.writes() >= count).then_some(()));
    chat.fail(Fault::Status(503));
    let ask = || waits(api.curl("-X PUT -d '<!channel>'", "/v1/items/@everyone"));
    let id = ask();
    heard(2);
    ask();
    let next = waits(api.invoice(PAY));
    heard(3);

    assert_eq!(chat.lines(), ["POST /hooks/1?key=2"; 3]);
    let bodies = chat
        .seen()
        .into_iter()
        .map(|it| serde_json::from_slice(it.body()).unwrap());
    let bodies: Vec<Value> = bodies.collect();
    let ids = Vec::from_iter(bodies.iter().map(|body| body["id"].as_str().unwrap()));
    assert_eq!(ids, [&id, &id, &next]);
    let first = bodies[0].to_string();
    assert!(first.contains("The task t waits for approval"), "{first}");
    assert!(
        !first.contains("everyone") && !first.contains("channel"),
        "{first}"
    );
}
