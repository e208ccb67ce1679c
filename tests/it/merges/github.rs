//! Merges on the stand-in for GitHub, through REST, GraphQL and gh.

use serde_json::{Value, json};

use super::{RULES, ago};
use crate::support::*;

/// The task has pushed `revision`, and opened pull request 1.
struct Scene {
    agent: Agent,
    broker: Broker,
    repo: Repo,
    github: GitHub,
    revision: String,
}

impl Scene {
    fn with(rules: &str) -> Option<Self> {
        let github = GitHub::start()?;
        let (repo, broker, agent) = github.scene(&format!("{RULES}{rules}"));
        let revision = agent.push_work();
        agent
            .curl(&format!("-d '{PULL}' {}/pulls", github.api(&repo)))
            .is(201);
        Some(Self {
            agent,
            broker,
            repo,
            github,
            revision,
        })
    }

    fn put(&self, route: &str, body: &str) -> Reply {
        let api = self.github.api(&self.repo);
        self.agent
            .curl(&format!("-X PUT -d '{body}' {api}/pulls/1/{route}"))
    }

    fn mutate(&self, name: &str) -> Reply {
        let id = self.github.node(&self.repo, Kind::Item, 0);
        self.agent
            .mutate(name, json!({"pullRequestId": id}), "clientMutationId")
    }

    fn last_write(&self) -> Value {
        let mut seen = self.github.mock.seen().into_iter();
        let is_merge = |body: &[u8]| String::from_utf8_lossy(body).contains(&self.revision);
        let found = seen.rfind(|it| !it.uri().path().contains(".git/") && is_merge(it.body()));
        serde_json::from_slice(found.unwrap().body()).unwrap()
    }

    fn is_merged(&self) -> bool {
        self.repo.tip("main").as_ref() == Some(&self.revision)
    }
}

#[test]
fn every_route_is_pinned_or_refused_and_one_merge_answers_them_all() {
    let Some(scene) = Scene::with("") else { return };
    scene.put("merge", "").refused("approval_required");
    scene
        .mutate("mergePullRequest")
        .refused("approval_required");
    scene.broker.approve(&scene.revision, "reviewer-1");
    for later in [
        scene.put("merge-async", "{}"),
        scene.mutate("enablePullRequestAutoMerge"),
        scene.mutate("enqueuePullRequest"),
    ] {
        later.refused("request_not_granted").says("plain merge");
    }
    let set_state = |state: &str| {
        let mut held = scene.github.state();
        held.find(&scene.repo.name, Kind::Item, "1").unwrap()["mergeable_state"] = state.into();
    };
    set_state("blocked");
    scene
        .put("merge", "")
        .refused("request_not_granted")
        .says("never bypasses");
    assert!(!scene.is_merged());

    set_state("clean");
    let asked = r#"{"merge_method":"squash","commit_title":"In one"}"#;
    assert_eq!(scene.put("merge", asked).is(200).json()["merged"], true);
    assert_eq!(
        scene.last_write(),
        json!({"sha": scene.revision, "merge_method": "squash", "commit_title": "In one"})
    );
    assert!(scene.is_merged());
    let writes = scene.github.mock.writes();
    assert!(scene.put("merge", "").is(200).replayed());
    assert!(scene.mutate("mergePullRequest").data()["m"].is_object());
    assert_eq!(scene.github.mock.writes(), writes);
}

#[test]
fn gh_is_told_what_is_missing_and_then_merges_the_pinned_head() {
    for rules in ["", "method = 'fast-forward'"] {
        let Some(scene) = Scene::with(rules).filter(|_| has("gh")) else {
            return;
        };
        let gh = format!("cd work; {QUIET} gh pr merge 1 --rebase --admin");
        scene.agent.fails(&gh, &["approval_required", "0 given"]);
        scene.broker.approve(&scene.revision, "reviewer-1");
        assert!(!scene.is_merged());
        scene.agent.ok(&gh);
        assert!(scene.is_merged());
        if rules.is_empty() {
            let input = &scene.last_write()["variables"]["effectgateInput"];
            let pinned = fields(input, &["expectedHeadOid", "mergeMethod"]);
            assert_eq!(pinned, format!("{} REBASE", scene.revision));
        }
    }
}

#[test]
fn reviews_and_check_runs_count_only_for_the_revision_and_while_fresh() {
    let rules = "approvers = ['reviewer', 'robot']\nforge_checks = ['test', 'deploy/preview']";
    let Some(scene) = Scene::with(rules) else {
        return;
    };
    let review = |by: &str, commit: &str, minutes| {
        let review =
            json!({"state": "APPROVED", "commit_id": commit, "submitted_at": ago(minutes)});
        let mut held = scene.github.state();
        held.write("pulls/create-review", &scene.repo.name, &["1"], &review, by);
    };
    let show = |operation, answer| drop(scene.github.state().shown.insert(operation, answer));
    let runs = |conclusions: &[Value]| {
        let runs = conclusions
            .iter()
            .map(|it| json!({"name": "test", "conclusion": it}));
        show(
            "checks/list-for-ref",
            json!({"check_runs": Vec::from_iter(runs)}),
        );
    };
    review("robot", &scene.revision, 1);
    review("reviewer", &scene.revision, 25 * 60);
    scene.put("merge", "").refused("approval_required");
    review("reviewer", &"a".repeat(40), 2);
    scene.put("merge", "").refused("approval_required");
    review("reviewer", &scene.revision, 1);

    let status = |id, state| json!({"id": id, "context": "deploy/preview", "state": state});
    show(
        "repos/list-commit-statuses-for-ref",
        json!([status(2, "success"), status(1, "pending")]),
    );
    for conclusions in [
        vec![],
        vec![Value::Null],
        vec!["skipped".into()],
        vec!["success".into(), "failure".into()],
    ] {
        runs(&conclusions);
        scene.put("merge", "").refused("evidence_missing");
    }
    assert!(!scene.is_merged());
    runs(&["success".into()]);
    scene.put("merge", "").is(200);
    assert!(scene.is_merged());
}
