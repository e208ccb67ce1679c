//! A task's record: what it says, that it verifies, and that it does not once it is changed.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

/// Leaves it in `record.json`, once it has passed `verify`.
#[track_caller]
pub fn verified(site: &Site, task: &str) -> Value {
    let text = site.cli(&format!("report --task {task} --json"));
    site.0.write("record.json", &text);
    site.cli("verify record.json");
    serde_json::from_str(&text).unwrap()
}

/// These fields of each entry of a kind, as lines.
fn lines(record: &Value, kind: &str, names: &[&str]) -> Vec<String> {
    let entries = record["entries"].as_array().unwrap().iter();
    let of_kind = entries.filter(|entry| entry["type"] == kind);
    of_kind.map(|entry| fields(entry, names)).collect()
}

fn first<'a>(record: &'a Value, kind: &str) -> &'a Value {
    let mut entries = record["entries"].as_array().unwrap().iter();
    entries.find(|entry| entry["type"] == kind).unwrap()
}

#[test]
fn a_merged_task_has_its_whole_story_on_the_record() {
    let Some(gitea) = Gitea::find() else { return };
    let rules = "[repo.pull_request]\ninto = 'main'\n[repo.merge]\nchecks = ['tests']";
    let (repo, broker, agent) = gitea.scene(rules);
    let revision = agent.push_work();
    let work = Work {
        agent,
        broker,
        repo,
        gitea,
    };
    let (broker, merge) = (&work.broker, || {
        work.post("/pulls/1/merge", r#"{"Do":"merge"}"#)
    });
    work.post("/pulls", PULL).is(201);
    work.post("/pulls", PULL).is(201);
    work.comment(1, "Not granted.")
        .refused("request_not_granted");
    broker.approve(&revision, "reviewer-1");
    broker.cli(&format!(
        "approvals withdraw --task t --revision {revision} --who reviewer-1"
    ));
    broker.attest(&revision, "tests", "fail");
    broker.attest(&revision, "tests", "pass");
    eventually("Gitea to check the pull request", || {
        (work.pulls()[0]["mergeable"] == true).then_some(())
    });
    merge().refused("approval_required");
    assert_eq!(
        lines(&verified(broker, "t"), "request", &["state"]),
        ["waiting"]
    );
    broker.approve(&revision, "reviewer-2");
    eventually("the merge", || (merge().status == 200).then_some(()));
    broker.cli("task raise --task t --budget attempts --to 11 --who ops --why 'one more'");
    broker.revoke(&work.agent);

    let record = verified(broker, "t");
    assert_eq!(first(&record, "task")["outcome"], "merged");
    let push = first(&record, "write");
    assert_eq!(push["moves"]["to"], revision);
    let changed = work.agent.git("diff --name-only HEAD~ HEAD");
    assert_eq!(push["changed"]["paths"][0]["path"], changed);
    assert_eq!(
        lines(&record, "approval", &["by"]),
        ["reviewer-1", "reviewer-2"]
    );
    assert_eq!(lines(&record, "withdrawal", &["approval"]), ["a-0001"]);
    assert_eq!(lines(&record, "check", &["passed"]), ["false", "true"]);
    let refusals = json!({"approval_required": 1, "request_not_granted": 1});
    assert_eq!(first(&record, "counts")["refusals"], refusals);
    assert_eq!(first(&record, "counts")["replays"], 1);
    assert!(lines(&record, "unresolved", &[]).is_empty() && lines(&record, "gap", &[]).is_empty());
    let url = work.pulls()[0]["html_url"].as_str().unwrap().to_owned();
    for form in ["", "--markdown"] {
        let shown = broker.cli(&format!("report --task t {form}"));
        for part in [
            &*url,
            &revision,
            &changed,
            "reviewer-2",
            "one more",
            "revoked",
            "holds",
        ] {
            assert!(shown.contains(part), "no {part} in:\n{shown}");
        }
    }
}

#[test]
fn an_altered_reordered_or_shortened_record_fails() {
    let api = Api::start();
    api.invoice("-d a").is(200);
    api.invoice("-d b").is(200);
    let record = verified(&api.broker, "t");
    api.broker.kill();
    let fails = |change: fn(&mut Vec<Value>), words| {
        let mut record = record.clone();
        change(record["entries"].as_array_mut().unwrap());
        api.broker.0.write("changed.json", record.to_string());
        api.broker.cli_fails("verify changed.json", &[words]);
    };
    fails(
        |entries| entries[2]["state"] = "failed".into(),
        "entry 3 was changed",
    );
    fails(|entries| entries.swap(2, 3), "entry 3 was changed or moved");
    fails(|entries| drop(entries.pop()), "were signed");

    // Elsewhere, only the key that the reviewer brings counts.
    let other = Api::start().broker;
    other.0.write("record.json", record.to_string());
    other.cli_fails("verify record.json", &["it names the key", "--key"]);
    other.cli_fails(
        "verify record.json --key state/ca.pem",
        &["not an Ed25519 public key"],
    );
    let key = api.broker.state("record.pub");
    let said = other.0.ok(&format!(
        "effectgate verify record.json --key {}",
        key.display()
    ));
    assert!(said.contains("writes 2"), "{said}");
}

#[test]
fn the_documented_steps_verify_a_record_without_effectgate() {
    if !(has("jq") && has("basenc")) {
        return;
    }
    let api = Api::start();
    api.invoice("-d a").is(200);
    verified(&api.broker, "t");
    let page = include_str!("../../docs/record.md");
    let (_, rest) = page.split_once("### Verifying it yourself").unwrap();
    let script = rest.split("```").nth(1).unwrap().trim_start_matches("sh");
    let script = format!("cp state/record.pub .\n{script}");
    api.broker.0.ok(&script);
    api.broker
        .0
        .ok("jq '.entries[0].name = \"u\"' record.json > new; mv new record.json");
    api.broker.0.fails(&script, &[]);
}

#[test]
fn an_attempt_says_how_it_ran_and_under_which_policy() {
    let api = Api::start();
    let broker = &api.broker;
    broker
        .0
        .write("grant.toml", format!("task = 'u-${{n}}'\n{RULES}"));
    let issue = "effectgate grant issue grant.toml --set n=1 --config effectgate.toml";
    broker.0.ok(&format!(
        "CI_JOB_URL=https://ci.example.test/7 {issue} --model m-1 --harness $CANARY"
    ));
    let record = verified(broker, "u-1");
    let attempt = first(&record, "attempt");
    let described = fields(attempt, &["isolation", "model", "ci_job"]);
    assert_eq!(described, "not_arranged m-1 https://ci.example.test/7");
    assert!(!record.to_string().contains(&*CANARY));
    assert_eq!(
        attempt["file_digest"],
        broker.0.ok("sha256sum grant.toml")[..64]
    );
    assert!(
        broker
            .cli("report --task u-1")
            .contains("not arranged by effectgate")
    );

    broker.restart();
    api.get("/v1/me").is(200);
    assert!(lines(&verified(broker, "t"), "policy_change", &[]).is_empty());
    broker
        .0
        .ok("printf '[limits]\\nheader_count = 50\\n' >> effectgate.toml");
    broker.restart();
    api.get("/v1/me").is(200);
    let record = verified(broker, "t");
    let digest = |kind| {
        first(&record, kind)["policy"]["settings_digest"]
            .as_str()
            .unwrap()
    };
    assert_eq!(attempt["policy"]["settings_digest"], digest("attempt"));
    assert_ne!(digest("attempt"), digest("policy_change"));
}

#[test]
fn every_refusal_is_counted_and_only_the_latest_are_kept() {
    let api = Api::start();
    let many = format!("curl -s -Z --parallel-max 8 '{}'", url("/other/[1-300]"));
    api.agent.ok(&many);
    api.broker.revoke(&api.agent);
    api.get("/v1/me").refused("grant_revoked");
    let record = verified(&api.broker, "t");
    let counts = json!({"grant_revoked": 1, "request_not_granted": 300});
    assert_eq!(first(&record, "counts")["refusals"], counts);
    assert_eq!(
        lines(&record, "refusal", &["code"]),
        ["request_not_granted"; 20]
    );
    assert!(lines(&record, "gap", &["why"])[0].ends_with("281."));
}

#[test]
fn labels_and_exceptions_to_the_ceiling_are_shown() {
    let mock = Mock::start(API, numbered());
    let site = Site::new(&format!(
        "ceiling = 'ceiling.toml'\n{}",
        mock.service("api")
    ));
    let ceiling = "observe = true\n[[exception]]\ntasks = ['t']\nowner = 'platform'\nreason = 'a trial'\n\
        expires = 2999-01-01\n[[exception.http]]\nservice = 'api'\nread = ['GET /**']";
    site.0.write("ceiling.toml", ceiling);
    let broker = Broker::start_at(site);
    let agent = broker.grant(
        "observe = true\n[[http]]\nservice = 'api'\nread = ['GET /v1/**']\nlabel = 'private'",
    );
    agent.curl(&url("/v1/me")).is(200);
    let record = verified(&broker, "t");
    let (task, attempt) = (first(&record, "task"), first(&record, "attempt"));
    assert_eq!(task["labels"], json!({"private": "t"}));
    assert_eq!(task["exceptions"][0]["owner"], "platform");
    assert_eq!(attempt["observes"], true);
    let digest = broker.0.ok("sha256sum ceiling.toml");
    assert_eq!(attempt["policy"]["ceiling_digest"], digest[..64]);
    let shown = broker.cli("report --task t");
    for part in ["private, gained by t", "a trial", "Observing"] {
        assert!(shown.contains(part), "no {part} in:\n{shown}");
    }
}

#[test]
fn secrets_stay_out_and_the_agents_text_stays_text() {
    let api = Api::start();
    let secret = format!("ghp_{}", "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6");
    for name in [&secret, api.agent.token()] {
        api.curl("-X PUT", &format!("/v1/items/{name}")).is(200);
    }
    let why = "a|b `c` <img src=x> [d](https://example.test) @all ##[error]\n::error::\x1b[2J";
    api.broker.cli(&format!(
        "task raise --task t --budget writes --to 2000 --why '{why}'"
    ));
    api.get("/![a](b)@all").refused("request_not_granted");
    verified(&api.broker, "t");
    for form in ["", "--markdown", "--json"] {
        let shown = api.broker.cli(&format!("report --task t {form}"));
        let signature = api.agent.token().rsplit('.').next().unwrap();
        for unwanted in [&secret[4..], signature, "##[", "\n::", "\x1b"] {
            assert!(!shown.contains(unwanted), "{unwanted:?} in:\n{shown}");
        }
        assert_eq!(shown.matches("@all").count(), 2, "{shown}");
    }
    let markdown = api.broker.cli("report --task t --markdown");
    let outside_code: String = markdown.split('`').step_by(2).collect();
    assert!(!outside_code.contains(['@', '[', '<']), "{markdown}");
}

#[test]
fn it_works_with_no_broker_and_keeps_an_earlier_key() {
    let api = Api::start();
    api.invoice("-d a").is(200);
    let before = verified(&api.broker, "t");
    api.broker.kill();
    let after = verified(&api.broker, "t");
    assert_eq!(
        lines(&after, "write", &["id", "state"]),
        lines(&before, "write", &["id", "state"])
    );
    assert!(api.broker.cli("report --summary").contains("1 of 1"));
    api.broker
        .cli_fails("report --task other", &["no grant was ever issued"]);

    fs::remove_file(api.broker.state("record.key")).unwrap();
    api.broker.restart();
    api.broker
        .cli_fails("verify record.json", &["it names the key"]);
    let key = before["key"].as_str().unwrap();
    api.broker
        .cli(&format!("verify record.json --key state/record-{key}.pub"));

    let unused = Site::new("");
    unused.cli_fails("report --summary", &["has no ledger"]);
    assert!(!unused.state("").exists());
}

#[test]
fn a_summary_gives_each_figure_with_its_denominator() {
    let api = Api::start();
    for _ in 0..3 {
        api.invoice("-d a -H 'Idempotency-Key: k'").is(200);
    }
    api.get("/other").refused("request_not_granted");
    let second = [(); 2].map(|()| api.broker.grant_to("second", RULES));
    second[1]
        .curl(&url("/other"))
        .refused("request_not_granted");
    second[0]
        .curl(&format!("-d a {}", url("/v1/invoices")))
        .refused("grant_revoked");
    api.broker.revoke(&api.broker.grant_to("third", RULES));

    let summary = |more: &str| -> Value {
        serde_json::from_str(&api.broker.cli(&format!("report --summary --json {more}"))).unwrap()
    };
    let (all, share) = (
        summary(""),
        |count: u8, of: u8| json!({"count": count, "of": of}),
    );
    assert_eq!(
        all["outcomes"],
        json!({"other_writes": share(1, 3), "no_writes": share(2, 3)})
    );
    assert_eq!(all["with_live_grant"], share(2, 3));
    let retries = json!({"tasks": share(1, 3), "attempts": share(1, 4), "replays": share(2, 3), "resends": share(0, 1)});
    assert_eq!(all["retries"], retries);
    let refusals = json!({"count": 2, "of": 3, "tasks": share(2, 3)});
    assert_eq!(all["refusals"]["request_not_granted"], refusals);
    for (window, tasks) in [
        ("--since 1h", 3),
        ("--until 1h", 0),
        ("--since 2020-01-01 --until 2020-02-01T00:00:00Z", 0),
    ] {
        assert_eq!(summary(window)["tasks"], tasks);
    }
    let markdown = api.broker.cli("report --summary --markdown");
    assert!(
        markdown.contains("| `grant_revoked` | 1 of 3 (33.3%) | 1 of 3 (33.3%) |"),
        "{markdown}"
    );
    api.broker
        .cli_fails("report --summary --since yesterday", &["such as 7d"]);
    api.broker
        .cli_fails("report --summary --since 1h --until 2h", &["earlier"]);
}
