//! No grant is issued or loaded beyond the ceiling, unless an exception is on the record.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::*;

const READS: &str = "[[http]]\nservice = 'api'\nread = ['GET /v1/**']\n";
const WRITES: &str = "[[http]]\nservice = 'api'\nwrite = ['POST /v1/invoices']\n";

fn under(ceiling: &str, services: &str) -> Broker {
    let site = Site::new(&format!("ceiling = 'most.toml'\n{services}"));
    site.0.write("most.toml", ceiling);
    Broker::start_at(site)
}

fn with_api(ceiling: &str) -> (Mock, Broker) {
    let mock = Mock::start(API, numbered());
    let broker = under(ceiling, &mock.service("api"));
    (mock, broker)
}

#[track_caller]
fn refuses(broker: &Broker, task: &str, rules: &str, words: &[&str]) {
    broker
        .0
        .write("g.toml", format!("task = '{task}'\n{rules}"));
    broker.cli_fails("grant issue g.toml", words);
}

fn exception(expires: Timestamp) -> String {
    let rules = WRITES.replace("[[", "[[exception.");
    format!(
        "{READS}[[exception]]\ntasks = ['t*']\nowner = 'team-1'\nreason = 'the yearly run'\n\
         expires = {expires:.0}\n{rules}"
    )
}

fn in_minutes(minutes: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_mins(minutes)
}

fn exceptions(broker: &Broker, command: &str) -> Vec<Value> {
    let shown: Value = serde_json::from_str(&broker.cli(command)).unwrap();
    shown["exceptions"].as_array().unwrap().clone()
}

#[test]
fn a_grant_beyond_the_ceiling_is_refused_before_its_forge_is_asked() {
    let server = GitServer::start();
    let ceiling = "[[repo]]\nservice = 'forge'\nname = 'acme/*'\n[repo.push]\nbranch = 'agent/*'\n";
    let (repo, broker) = (server.repo(), under(ceiling, &server.service()));
    let to_main = repo.rules().replace(BRANCH, "main");
    let both = ["branch = 'main'", "branch = 'agent/*'", "most.toml:5"];
    refuses(&broker, "t", &to_main, &both);
    broker.cli_fails("check g.toml", &both);
    let run = "effectgate run --config effectgate.toml --grant g.toml -- touch ran";
    broker.0.fails(run, &both);
    assert!(!broker.0.path("ran").exists());
    let elsewhere = repo.rules().replace("acme/", "corp/");
    refuses(&broker, "t", &elsewhere, &["repo[0].name", "acme/*"]);
    assert!(server.mock.seen().is_empty());
    broker.cli_fails("task show --task t", &["no grant"]);

    let agent = broker.grant(&repo.rules());
    agent.clone_repo(&repo);
    assert_eq!(Some(agent.push_work()), repo.tip(BRANCH));
}

#[test]
fn a_ci_job_gets_no_grant_beyond_the_ceiling() {
    let (issuer, mock) = (
        IdentityIssuer::start("ci.example.test"),
        Mock::start(API, numbered()),
    );
    let rule = "grant = 'job.toml'\nclaims = { repository = 'acme/*' }";
    let services = mock.service("api") + REVERSE + &issuer.trust() + rule;
    let site = Site::new(&format!("ceiling = 'most.toml'\n{services}"));
    site.0.write("most.toml", READS);
    site.0.write("job.toml", format!("task = 't'\n{WRITES}"));
    let broker = Broker::start_at(site);
    let body = json!({"token": issuer.token(&json!({"sub": "a job", "repository": "acme/a"}))});
    let request = format!("-d '{body}' http://{}/-/exchange", broker.listeners()[0]);
    let refusal = Shell::new().curl(&request).refused("request_not_granted");
    refusal.says("beyond the ceiling");
    broker.0.write("most.toml", WRITES);
    Shell::new().curl(&request).is(200);
}

#[test]
fn a_default_branch_is_held_against_the_ceiling_once_the_forge_has_named_it() {
    let server = GitServer::start();
    let repo = server.repo();
    let ceiling = |base| format!("{}base = '{base}'", repo.rules());
    let broker = under(&ceiling("release/*"), &server.service());
    refuses(
        &broker,
        "t",
        &repo.rules(),
        &["main does not match release/*"],
    );
    broker.0.write("most.toml", ceiling("main"));
    broker.grant(&repo.rules());
}

#[test]
fn a_limit_binds_only_if_it_is_written_and_then_for_all_rules_together() {
    let (_mock, broker) = with_api(WRITES);
    broker.grant(&format!("ttl = '9h'\n{WRITES}max_writes = 5000"));

    broker
        .0
        .write("most.toml", format!("{WRITES}max_writes = 10"));
    refuses(&broker, "u", WRITES, &["1000 is more than 10", "leaves"]);
    let twice = |max| format!("{WRITES}max_writes = {max}\n").repeat(2);
    refuses(&broker, "u", &twice(6), &["http[1].max_writes", "12"]);
    broker.grant_to("u", &twice(5));
}

#[test]
fn a_stored_grant_is_checked_again_under_a_tighter_ceiling() {
    let (mock, broker) = with_api(&format!("{READS}{WRITES}"));
    let (reader, writer) = (broker.grant_to("r", READS), broker.grant(WRITES));
    let post = || writer.curl(&format!("-d 1 {}", url("/v1/invoices")));
    post().is(200);
    broker.0.write("most.toml", READS);
    broker.restart();
    post().refused("grant_revoked").says("beyond the ceiling");
    reader.curl(&url("/v1/a")).is(200);
    assert_eq!(mock.lines(), ["POST /v1/invoices", "GET /v1/a"]);

    // An exception that it did not need at issue goes on the record too.
    broker.0.write("most.toml", exception(in_minutes(10)));
    post().is(200);
    broker.restart();
    post().is(200);
    assert_eq!(exceptions(&broker, "task show --task t --json").len(), 1);
}

#[test]
fn an_exception_is_for_its_tasks_and_rules_and_ends_the_grant_with_it() {
    let expires = in_minutes(10);
    let (_mock, broker) = with_api(&exception(expires));
    refuses(&broker, "other", WRITES, &["beyond the ceiling"]);
    refuses(&broker, "t", &WRITES.replace("invoices", "pay"), &["pay"]);
    broker.grant_to("t2", READS);
    assert!(exceptions(&broker, "task show --task t2 --json").is_empty());

    let agent = broker.grant(&format!("{READS}{WRITES}"));
    assert_eq!(agent.issued["expires_at"], format!("{expires:.0}"));
    agent.curl(&format!("-d 1 {}", url("/v1/invoices"))).is(200);
    for command in ["task show --task t", "report --task t"] {
        let (text, json) = (
            broker.cli(command),
            broker.cli(&format!("{command} --json")),
        );
        for word in ["team-1", "the yearly run", "http[1].write"] {
            assert!(
                text.contains(word) && json.contains(word),
                "{command}: {text}"
            );
        }
    }
    broker.audited("verdict", "excepted");

    broker.0.write("most.toml", exception(in_minutes(-1)));
    refuses(&broker, "t", WRITES, &["expired", "team-1"]);
    broker.restart();
    agent.curl(&url("/v1/a")).refused("grant_revoked");
}

#[test]
fn an_exception_lifts_no_limit_that_it_is_silent_on() {
    let ceiling = format!("ttl = '1h'\n{}", exception(in_minutes(600)));
    let (_mock, broker) = with_api(&ceiling);
    refuses(&broker, "t", "ttl = '2h'", &["2h is more than 1h"]);
    let lifted = ceiling.replace("owner", "ttl = '2h'\nowner");
    broker.0.write("most.toml", lifted);
    broker.grant("ttl = '2h'");
}

#[test]
fn nothing_is_issued_or_loaded_without_the_ceiling_that_the_settings_name() {
    let (_mock, broker) = with_api(READS);
    let agent = broker.grant(READS);
    broker.restart();
    broker.0.write("most.toml", "tll = '1h'");
    refuses(&broker, "t", READS, &["most.toml:1", "`ttl`"]);
    agent.curl(&url("/v1/a")).refused("grant_revoked");
    broker.0.write("most.toml", READS);
    agent.curl(&url("/v1/a")).is(200);

    broker.kill();
    broker.0.ok("rm most.toml");
    broker.serve_fails(&["ceiling", "most.toml"]);
}
