//! Attempts, lineage, retention, and what the operator and the agent are shown of a task.

use serde_json::{Value, json};

use crate::support::*;

fn shown(broker: &Broker, task: &str) -> Value {
    serde_json::from_str(&broker.cli(&format!("task show --task {task} --json"))).unwrap()
}

#[track_caller]
fn not_issued(broker: &Broker, grant: &str, words: &[&str]) {
    broker.0.write("refused.toml", grant);
    broker.cli_fails("grant issue refused.toml", words);
}

fn invoice(agent: &Agent) -> Reply {
    agent.curl(&format!("-d a {}", url("/v1/invoices")))
}

#[test]
fn a_new_attempt_takes_over_the_writes_and_leaves_the_reads() {
    let api = Api::start();
    invoice(&api.agent).is(200);
    let newer = api.broker.grant(RULES);
    invoice(&api.agent)
        .refused("grant_revoked")
        .says("newer attempt");
    api.get("/v1/me").is(200);
    invoice(&newer).is(200);
    assert_eq!(api.mock.writes(), 2);
}

#[test]
fn only_an_operators_recorded_act_raises_a_budget() {
    let rules = format!("attempts = 1\n{RULES}max_writes = 1\n");
    let api = Api::with("", &rules, numbered());
    invoice(&api.agent).is(200);
    invoice(&api.agent).refused("budget_exhausted");
    not_issued(
        &api.broker,
        &format!("task = 't'\nattempts = 9\n{RULES}"),
        &["budget_exhausted", "attempts"],
    );

    api.broker.cli_fails(
        "task raise --task t --budget comments --to 2 --why x",
        &["writes of api"],
    );
    api.broker
        .cli("task raise --task t --budget writes --to 2 --who ops --why 'a second invoice'");
    invoice(&api.agent).is(200);
    invoice(&api.agent).refused("budget_exhausted");
    api.broker
        .cli("task raise --task t --budget attempts --to 2 --why retry");
    invoice(&api.broker.grant(RULES)).refused("budget_exhausted");
    assert_eq!(api.mock.writes(), 2);
    assert_eq!(
        fields(
            &shown(&api.broker, "t")["raises"][0],
            &["from", "to", "note"]
        ),
        "1 2 by ops: a second invoice"
    );
    api.broker.audited("verdict", "raised");
}

#[test]
fn reordering_rules_does_not_trade_their_budgets() {
    let rule =
        |path| format!("[[http]]\nservice = 'api'\nwrite = ['POST {path}']\nmax_writes = 1\n");
    let api = Api::with("", &(rule("/v1/invoices") + &rule("/v1/log")), numbered());
    invoice(&api.agent).is(200);
    not_issued(
        &api.broker,
        &format!("task = 't'\n{}{}", rule("/v1/log"), rule("/v1/invoices")),
        &["in their order"],
    );
    invoice(&api.broker.grant(&(rule("/v1/*") + &rule("/v1/log")))).refused("budget_exhausted");
}

#[test]
fn children_draw_on_their_parent_and_stay_within_its_grant() {
    let api = Api::with("", &format!("{RULES}max_writes = 3\n"), numbered());
    let child = |rules: &str| format!("parent = 't'\n[[http]]\nservice = 'api'\n{rules}\n");
    not_issued(
        &api.broker,
        &format!("task = 'c'\n{}", child("write = ['POST /v1/**']")),
        &["http[0].write", "parent"],
    );
    not_issued(&api.broker, "task = 'c'\nparent = 'nobody'", &["nobody"]);

    let children = ["a", "b"].map(|name| {
        api.broker
            .grant_to(name, &child("write = ['POST /v1/invoices']"))
    });
    let replies = race(8, |worker| invoice(&children[worker % 2]));
    assert_eq!(
        replies.iter().filter(|reply| reply.status == 200).count(),
        3
    );
    invoice(&api.agent).refused("budget_exhausted");
    assert_eq!(api.mock.writes(), 3);
    not_issued(
        &api.broker,
        "task = 'a'\n[[http]]\nservice = 'api'\nread = ['GET /**']",
        &["parent"],
    );
}

#[test]
fn automations_that_start_each_other_run_out_of_attempts() {
    let Some(gitea) = Gitea::relayed() else {
        return;
    };
    let (repo, broker) = (gitea.repo(), Broker::start(&gitea.service()));
    let rules = |origin| {
        format!(
            "attempts = 3\n{}origin = {origin}\n[repo.issue]\n",
            repo.read_rules()
        )
    };
    let open = format!(
        r#"{JSON} -d '{{"title":"Your turn"}}' {}/issues"#,
        gitea.api(&repo)
    );
    gitea.open_issue(&repo);

    let first = broker.grant_to("from-1", &rules(1));
    // The forge's webhook starts the next task before this one has had its answer.
    let mut second = None;
    let start_next = || second = Some(broker.grant_to("from-2", &rules(2)));
    gitea
        .relay()
        .hold(Fault::None, || first.curl(&open).is(201), start_next);
    second.unwrap().curl(&open).is(201);
    broker.grant_to("from-3", &rules(3)).curl(&open).is(201);
    not_issued(
        &broker,
        &format!("task = 'from-4'\n{}", rules(4)),
        &["budget_exhausted", "from-1"],
    );

    assert_eq!(shown(&broker, "from-3")["parent"], "from-2");
    broker.grant_to("by-a-person", &rules(1));
}

#[test]
fn task_show_follows_the_work_to_its_handoff() {
    let Some(gitea) = Gitea::find() else { return };
    let (repo, broker, agent) = gitea.scene("[repo.pull_request]");
    let stage = || shown(&broker, "t")["stage"].clone();
    assert_eq!(stage(), "prepared");
    agent.push_work();
    assert_eq!(stage(), "branch_pushed");
    agent
        .curl(&format!("{JSON} -d '{PULL}' {}/pulls", gitea.api(&repo)))
        .is(201);
    assert_eq!(stage(), "verified");
    broker.revoke(&agent);
    assert_eq!(stage(), "handed_off");
    repo.advance(BRANCH);
    let text = broker.cli("task show --task t");
    for words in [
        "t: proposal created",
        "not at the revision",
        "1 of 1     pull requests of",
        "/pulls/1",
    ] {
        assert!(text.contains(words), "no {words:?} in:\n{text}");
    }
}

#[test]
fn a_new_attempt_reads_what_the_last_one_did_and_no_other_task_can() {
    let api = Api::start();
    invoice(&api.agent).is(200);
    api.mock.fail(Fault::LoseAnswer);
    api.invoice("-d b").stopped(409, "effect_unknown");
    api.get("/admin").refused("request_not_granted");
    shown(&api.broker, "t");
    api.broker.restart();

    let (sent, newer) = (api.mock.seen().len(), api.broker.grant(RULES));
    let own = newer.curl("http://effectgate.internal/task").is(200).json();
    assert!(
        own["grant"]["text"]
            .as_str()
            .unwrap()
            .contains("POST /v1/invoices")
    );
    assert_eq!(
        own["budgets"]["writes of api#0"],
        json!({"spent": 2, "limit": 1000})
    );
    assert_eq!(own["unresolved"], json!([own["effects"][1]["id"]]));
    assert_eq!(own["refusals"][1]["code"], "request_not_granted");
    let other = api
        .broker
        .grant_to("other", RULES)
        .curl("https://effectgate.internal/task")
        .is(200)
        .json();
    assert_eq!(
        (&other["effects"], &other["refusals"]),
        (&json!([]), &json!([]))
    );
    newer
        .curl("-d x http://effectgate.internal/task")
        .refused("request_not_granted");
    assert_eq!(api.mock.seen().len(), sent);
}

#[test]
fn settled_records_expire_but_unknown_ones_and_what_was_spent_do_not() {
    let rules = format!("{RULES}max_writes = 2\n");
    let api = Api::with(
        "[limits]\nretention = '1ms'\n",
        &format!("ttl = '5s'\n{rules}"),
        numbered(),
    );
    invoice(&api.agent).is(200);
    api.mock.fail(Fault::LoseAnswer);
    api.invoice("-d b").stopped(409, "effect_unknown");
    eventually("the settled effect to expire", || {
        (api.broker.outcomes() == ["http unknown"]).then_some(())
    });
    let newer = api.broker.grant(&rules);
    newer
        .curl(&format!("-d b {}", url("/v1/invoices")))
        .stopped(409, "effect_unknown");
    invoice(&newer).refused("budget_exhausted");
}
