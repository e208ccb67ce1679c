//! A rule's rate belongs to the task.

use crate::support::*;

#[test]
fn a_rate_holds_under_a_race_and_across_attempts() {
    let rules = format!("{RULES}rate = '3/h'\n[[http]]\nservice = 'api'\nread = ['GET /health']");
    let api = Api::with("", &rules, numbered());
    let replies = race(8, |_| api.get("/v1/items"));
    assert_eq!(
        replies.iter().filter(|reply| reply.status == 200).count(),
        3
    );
    let refusal = api.invoice("-d a").stopped(429, "rate_limited");
    let wait: u32 = refusal.header("retry-after").unwrap().parse().unwrap();
    assert!((1..=1200).contains(&wait), "{wait}");
    assert_eq!(refusal.json()["rule"], "http[0].rate");
    assert_eq!(api.mock.seen().len(), 3);
    assert!(api.broker.outcomes().is_empty());
    api.get("/health").is(200);

    let behind_another =
        format!("[[http]]\nservice = 'api'\nread = ['GET /x']\nrate = '9/h'\n{rules}");
    let rewritten = "[[http]]\nservice = 'api'\nread = ['GET /v1/items']\nrate = '3/h'".to_owned();
    for rules in [
        &rules,
        &rules.replace("3/h", "4/h"),
        &behind_another,
        &rewritten,
    ] {
        api.broker
            .grant(rules)
            .curl(&url("/v1/items"))
            .stopped(429, "rate_limited");
    }
    api.broker
        .grant_to("other", &rules)
        .curl(&url("/v1/items"))
        .is(200);
}

#[test]
fn each_rule_of_a_service_starts_with_its_whole_rate() {
    let rule = |path| format!("[[http]]\nservice = 'api'\nread = ['GET {path}']\nrate = '1/h'\n");
    let api = Api::with("", &(rule("/a") + &rule("/b")), numbered());
    api.get("/a").is(200);
    api.get("/b").is(200);
    api.get("/a").stopped(429, "rate_limited");
}

#[test]
fn a_rate_refills() {
    let api = Api::with("", &format!("{RULES}rate = '1/300ms'"), numbered());
    api.get("/v1/items").is(200);
    eventually("the rate to refill", || {
        (api.get("/v1/items").status == 200).then_some(())
    });
}

#[test]
fn the_rate_of_pushes_counts_each_push_once_and_no_fetch() {
    let server = GitServer::start();
    let (repo, _broker, agent) = server.scene("rate = '2/h'");
    agent.push_work();
    let second = agent.push_work();
    agent.commit();
    agent.git_fails(
        &format!("push origin HEAD:{BRANCH}"),
        &["rate_limited", "2 in 1h"],
    );
    agent.git("fetch");
    assert_eq!(repo.tip(BRANCH), Some(second));
}

#[test]
fn a_child_may_not_outrun_its_parent_even_with_two_rules() {
    let api = Api::with("", &format!("{RULES}rate = '10/m'"), numbered());
    let rule = |rate| format!("[[http]]\nservice = 'api'\nread = ['GET /v1/a']\n{rate}\n");
    let child = |rules: String| {
        api.broker
            .0
            .write("child.toml", format!("task = 'c'\nparent = 't'\n{rules}"))
    };
    for rules in [
        rule(""),
        rule("rate = '1/s'"),
        rule("rate = '6/m'") + &rule("rate = '6/m'").replace("/a", "/b"),
    ] {
        child(rules);
        api.broker
            .cli_fails("grant issue child.toml", &["http[0].rate"]);
    }
    child(rule("rate = '5/m'") + &rule("rate = '5/m'").replace("/a", "/b"));
    api.broker.issue("child.toml");
}
