//! Merges on the stand-in for GitLab, through its API and glab.

use serde_json::{Value, json};

use super::{RULES, ago};
use crate::support::*;

const MERGE: &str = "PUT /merge_requests/1/merge";

/// The task has pushed the revision that is returned, and opened merge request 1.
fn scene(gitlab: &GitLab, rules: &str) -> (Repo, Broker, Agent, String) {
    let (repo, broker, agent) = gitlab.work(&format!("{RULES}{rules}"));
    let request = json!({"title": "Fix", "source_branch": BRANCH, "target_branch": "main"});
    gitlab
        .ask(&agent, &repo, "POST /merge_requests", &request)
        .is(201);
    let revision = repo.tip(BRANCH).unwrap();
    let running = json!({"sha": revision, "pipeline": {"id": 1, "status": "running"}});
    gitlab.put(&repo, "/merge_requests/1", running);
    (repo, broker, agent, revision)
}

fn merges_sent(gitlab: &GitLab) -> Vec<Value> {
    let seen = gitlab.mock.seen().into_iter();
    let merges = seen.filter(|request| request.uri().path().ends_with("/merge"));
    Vec::from_iter(merges.map(|request| serde_json::from_slice(request.body()).unwrap()))
}

#[test]
fn glabs_auto_merge_becomes_the_plain_pinned_merge() {
    let gitlab = GitLab::start();
    if !has("glab") {
        return;
    }
    let (repo, broker, agent, revision) = scene(&gitlab, "");
    let glab =
        "cd work; GLAB_CHECK_UPDATE=false GLAB_SEND_TELEMETRY=false glab mr merge 1 --yes -d";
    agent.fails(glab, &["approval_required"]);
    broker.approve(&revision, "reviewer-1");
    let train = gitlab.ask(
        &agent,
        &repo,
        "POST /merge_trains/merge_requests/1",
        &json!({}),
    );
    train.refused("request_not_granted").says("plain merge");
    assert!(merges_sent(&gitlab).is_empty());

    agent.ok(glab);
    assert!(
        gitlab
            .ask(&agent, &repo, MERGE, &json!({}))
            .is(200)
            .replayed()
    );
    assert_eq!(
        merges_sent(&gitlab),
        [json!({"sha": revision, "should_remove_source_branch": false})]
    );
    assert_eq!(gitlab.get(&repo, "/merge_requests/1")["state"], "merged");
}

#[test]
fn a_fast_forward_is_answered_as_a_merge() {
    let gitlab = GitLab::start();
    let (repo, broker, agent, revision) = scene(&gitlab, "method = 'fast-forward'");
    broker.approve(&revision, "reviewer-1");
    let say = |status| {
        gitlab.put(
            &repo,
            "/merge_requests/1",
            json!({"detailed_merge_status": status}),
        )
    };
    say("not_approved");
    gitlab
        .ask(&agent, &repo, MERGE, &json!({}))
        .refused("request_not_granted")
        .says("never bypasses");
    say("mergeable");
    let merged = gitlab
        .ask(&agent, &repo, MERGE, &json!({"squash": true}))
        .is(200)
        .json();
    assert_eq!(fields(&merged, &["iid", "state"]), "1 merged");
    assert_eq!(repo.tip("main"), Some(revision));
    assert!(merges_sent(&gitlab).is_empty());
}

#[test]
fn an_approval_counts_only_if_it_came_after_the_revision() {
    let gitlab = GitLab::start();
    let rules = "approvers = ['reviewer']\nforge_checks = ['tests']";
    let (repo, _broker, agent, revision) = scene(&gitlab, rules);
    let merge = || gitlab.ask(&agent, &repo, MERGE, &json!({}));
    let version = |id, head: &str, minutes| json!({"id": id, "head_commit_sha": head, "created_at": ago(minutes)});
    let approve = |at: Value| {
        let by = json!([{"user": {"id": 3, "username": "reviewer"}, "approved_at": at}]);
        gitlab.show("approvals", json!({"approved_by": by}));
    };
    let earlier = version(1, &"a".repeat(40), 30);
    gitlab.show("versions", json!([earlier]));
    approve(ago(20).into());
    merge().refused("approval_required");
    gitlab.show("versions", json!([version(2, &revision, 10), earlier]));
    merge().refused("approval_required");
    // Older releases do not say when.
    approve(Value::Null);
    merge().refused("approval_required");

    approve(ago(5).into());
    gitlab.show("statuses", json!([{"name": "tests", "status": "running"}]));
    merge().refused("evidence_missing").says("still running");
    assert!(merges_sent(&gitlab).is_empty());
    gitlab.show("statuses", json!([{"name": "tests", "status": "success"}]));
    merge().is(200);
    assert_eq!(
        merges_sent(&gitlab),
        [json!({"sha": revision, "should_remove_source_branch": false})]
    );
}
