//! Writes to GitHub over REST, beyond the table of verdicts.

use serde_json::{Value, json};

use crate::support::*;

const RULES: &str = "[repo.pull_request]
draft = true
[repo.comment]
on = [1, 3]
[repo.review]
on = [3]
[repo.issue]
[repo.label]
names = ['bug']
on = [1]
[repo.rerun]
";

struct Scene {
    agent: Agent,
    _broker: Broker,
    repo: Repo,
    github: GitHub,
}

impl Scene {
    fn start() -> Option<Self> {
        let github = GitHub::start()?;
        let (repo, _broker, agent) = github.scene(RULES);
        github.furnish(&repo);
        agent.push_work();
        Some(Self {
            agent,
            _broker,
            repo,
            github,
        })
    }

    /// As in GitHub's own examples, the JSON goes with curl's default media type.
    #[track_caller]
    fn send(&self, method: &str, path: &str, body: &Value) -> Reply {
        self.agent.curl(&format!(
            "-X {method} -d '{body}' {}{path}",
            self.github.api(&self.repo)
        ))
    }

    fn held(&self, kind: Kind) -> Vec<Value> {
        self.github.held(&self.repo, kind)
    }
}

fn pull() -> Value {
    serde_json::from_str(PULL).unwrap()
}

#[test]
fn a_pull_request_is_a_draft_with_only_the_granted_fields() {
    let Some(scene) = Scene::start() else { return };
    for (field, value) in [
        ("issue", json!(1)),
        ("head_repo", json!("acme/fork")),
        ("head", json!("rival:agent/fix")),
    ] {
        let mut pull = pull();
        pull[field] = value;
        scene.send("POST", "/pulls", &pull).refused_somehow();
    }
    let answer = scene.send("POST", "/pulls", &pull()).is(201).text();
    assert!(!answer.contains(TEMPORARY), "{answer}");
    for change in [
        json!({"assignees": ["someone"]}),
        json!({"milestone": 1}),
        json!({"title": "A", "labels": ["deploy"]}),
    ] {
        scene
            .send("PATCH", "/issues/5", &change)
            .refused("request_not_granted");
    }
    scene
        .send("PATCH", "/issues/1", &json!({"state": "closed"}))
        .refused("request_not_granted");
    scene
        .send(
            "PATCH",
            "/issues/5",
            &json!({"title": "A", "labels": ["bug"]}),
        )
        .is(200);
    assert_eq!(
        fields(&scene.held(Kind::Item)[4], &["title", "draft", "labels"]),
        "A true [{name:bug}]"
    );
}

#[test]
fn what_a_lost_answer_made_is_found_and_not_made_again() {
    let Some(scene) = Scene::start() else { return };
    let (text, thread) = (
        json!({"body": "Once."}),
        &scene.held(Kind::ReviewComment)[0]["id"],
    );
    let remark = json!({"path": "README.md", "line": 1, "side": "RIGHT", "body": "Here."});
    let mut on_a_line = remark.clone();
    on_a_line["commit_id"] = scene.repo.tip("granted").into();
    for (kind, path, body) in [
        (Kind::Item, "/pulls", pull()),
        (Kind::Item, "/issues", json!({"title": "Next"})),
        (Kind::Comment, "/issues/1/comments", text.clone()),
        (
            Kind::ReviewComment,
            &format!("/pulls/3/comments/{thread}/replies"),
            text,
        ),
        (
            Kind::ReviewComment,
            "/pulls/3/comments",
            json!({"in_reply_to": thread, "body": "Twice?", "path": "a"}),
        ),
        (Kind::ReviewComment, "/pulls/3/comments", on_a_line),
        (
            Kind::Review,
            "/pulls/3/reviews",
            json!({"event": "REQUEST_CHANGES", "comments": [remark]}),
        ),
    ] {
        let before = scene.held(kind).len();
        scene.github.mock.fail(Fault::LoseAnswer);
        let found = scene.send("POST", path, &body).is(201);
        assert!(
            scene.send("POST", path, &body).replayed() && !found.text().contains(TEMPORARY),
            "{path}"
        );
        assert_eq!(
            scene.held(kind)[before..]
                .iter()
                .map(|made| &made["id"])
                .collect::<Vec<_>>(),
            [&found.json()["id"]]
        );
    }
}

#[test]
fn replacing_labels_may_change_only_the_named_ones() {
    let Some(scene) = Scene::start() else { return };
    scene.github.someone(
        "issues/add-labels",
        &scene.repo,
        &["1"],
        &json!({"labels": ["deploy"]}),
    );
    scene
        .send("PUT", "/issues/1/labels", &json!({"labels": ["bug"]}))
        .refused("request_not_granted");
    scene
        .send("PATCH", "/issues/1", &json!({"labels": []}))
        .refused("request_not_granted");
    scene
        .send("DELETE", "/issues/1/labels", &json!({}))
        .refused("request_not_granted");
    scene
        .send("POST", "/issues/1/labels", &json!(["bug"]))
        .is(200)
        .says("bug");
    scene
        .send(
            "PATCH",
            "/issues/1",
            &json!({"labels": [{"name": "deploy"}]}),
        )
        .is(200);
    assert_eq!(
        scene.held(Kind::Item)[0]["labels"],
        json!([{"name": "deploy"}])
    );
}

#[test]
fn an_id_must_be_what_its_path_says() {
    let Some(scene) = Scene::start() else { return };
    let (text, elsewhere) = (
        json!({"body": "Mine."}),
        &scene.held(Kind::ReviewComment)[1]["id"],
    );
    scene
        .send(
            "POST",
            &format!("/pulls/3/comments/{elsewhere}/replies"),
            &text,
        )
        .refused("request_not_granted");

    let own = &scene.send("POST", "/issues/1/comments", &text).json()["id"];
    scene
        .send("PATCH", &format!("/issues/comments/{own}"), &text)
        .is(200);
    scene
        .github
        .state()
        .find(
            &scene.repo.name,
            Kind::ReviewComment,
            &elsewhere.to_string(),
        )
        .unwrap()["id"] = own.clone();
    scene
        .send("PATCH", &format!("/pulls/comments/{own}"), &text)
        .refused("ambiguous_request");
    assert_eq!(scene.held(Kind::ReviewComment)[1]["body"], "Why?");
}

#[test]
fn a_forks_job_is_not_rerun_whatever_its_branch_is_called() {
    let Some(scene) = Scene::start() else { return };
    let (name, fork) = (&scene.repo.name, scene.github.repo().name);
    let [own, theirs] = [name, &fork].map(|from| scene.github.state().add_run(name, BRANCH, from));
    let rerun = |job, body| scene.send("POST", &format!("/actions/jobs/{job}/rerun"), &body);
    rerun(theirs, json!({})).refused("ref_not_granted");
    rerun(own, json!({"enable_debugger": true})).refused("request_not_granted");
    rerun(own, json!({})).is(201);
    assert_eq!(
        scene
            .github
            .mock
            .lines()
            .iter()
            .filter(|line| line.ends_with("/rerun"))
            .count(),
        1
    );
}

#[test]
fn the_apis_that_move_refs_point_to_git() {
    let Some(scene) = Scene::start() else { return };
    for (method, path) in [
        ("PUT", "/contents/a"),
        ("PATCH", "/git/refs/heads/agent/fix"),
        ("POST", "/merges"),
        ("PUT", "/pulls/3/update-branch"),
        ("DELETE", "/git/refs/tags/v1"),
    ] {
        scene
            .send(method, path, &json!({}))
            .refused("request_not_granted")
            .says("git push");
    }
    scene
        .agent
        .git_fails("push origin HEAD:main", &["ref_not_granted"]);
    assert_eq!(
        scene.repo.tip(BRANCH).unwrap(),
        scene.agent.git("rev-parse HEAD")
    );
}
