//! What is particular to GitLab's writes. `verdicts` has what every forge shares.

use serde_json::{Value, json};

use super::{RULES, visible};
use crate::support::*;

/// Issue 1 is someone else's.
struct Scene {
    agent: Agent,
    broker: Broker,
    repo: Repo,
    gitlab: GitLab,
}

impl Scene {
    fn with(rules: &str) -> Self {
        let gitlab = GitLab::start();
        let (repo, broker, agent) = gitlab.work(rules);
        Self {
            agent,
            broker,
            repo,
            gitlab,
        }
    }

    #[track_caller]
    fn ask(&self, line: &str, body: Value) -> Reply {
        self.gitlab.ask(&self.agent, &self.repo, line, &body)
    }

    #[track_caller]
    fn open(&self, mut fields: Value) -> Reply {
        fields["source_branch"] = BRANCH.into();
        fields["target_branch"] = "main".into();
        self.ask("POST /merge_requests", fields)
    }

    #[track_caller]
    fn held(&self, path: &str) -> Value {
        self.gitlab.get(&self.repo, path)
    }
}

#[test]
fn no_text_runs_a_quick_action() {
    let scene = Scene::with(RULES);
    let text = "/merge\r\n/APPROVE\n\r/clo\rse\t\n```\n/rebase\n```\n>>>\n/lock\n>>>\n/target_branch a\n/new_one";
    scene
        .gitlab
        .post(&scene.repo, "/issues/1/notes", json!({"body": text}));
    assert_eq!(scene.gitlab.commands().len(), 7);

    let (description, body) = (
        json!({"title": "Fix", "description": text}),
        json!({"body": text}),
    );
    scene.open(description.clone()).is(201);
    scene
        .ask("PUT /merge_requests/1", description.clone())
        .is(200);
    scene.ask("POST /issues", description).is(201);
    let note = scene
        .ask("POST /issues/1/notes", body.clone())
        .is(201)
        .json();
    let edit = format!("PUT /issues/1/notes/{}", note["id"]);
    scene.ask(&edit, body.clone()).is(200);
    let threads = "POST /merge_requests/1/discussions";
    let thread = scene.ask(threads, body.clone()).is(201).json();
    let reply = format!("{threads}/{}/notes", thread["id"].as_str().unwrap());
    scene.ask(&reply, body).is(201);
    let review = "POST /merge_requests/1/draft_notes/bulk_publish";
    scene.ask(review, json!({"note": text})).is(201);
    assert_eq!(scene.gitlab.commands().len(), 7);

    let paths = "/usr/bin/env is missing.\n\n```\n/etc/hosts: denied\n```";
    let note = scene.ask("POST /issues/1/notes", json!({"body": paths}));
    assert_eq!(visible(&note.is(201).json()["body"]), paths);
    let with_head = json!({"body": "/merge", "merge_request_diff_head_sha": "ab"});
    let note = scene.ask("POST /merge_requests/1/notes", with_head);
    note.refused("request_not_granted");
}

#[test]
fn a_carriage_return_hides_no_closing_keyword() {
    let scene = Scene::with("[repo.pull_request]\ncloses = [1]");
    let open = |text| scene.open(json!({"title": "Fix", "description": text}));
    open("Imple\rments #2").refused_somehow().says("#2");
    open("Imple\rments #1").is(201).says("Implements #1");
}

#[test]
fn query_form_and_json_are_one_request() {
    let scene = Scene::with(RULES);
    let form = "title=Fix&source_branch=agent%2Ffix&target_branch=main&labels[]=bug&labels%5B%5D=docs&reviewer_ids[]=3";
    let url = scene.gitlab.api(&scene.repo) + "/merge_requests";
    let send = |arguments: String| scene.agent.curl(&arguments);
    send(format!("-d '{form}&labels[]=a' {url}")).refused("request_not_granted");
    send(format!("-d '{form}&reviewer_ids[]=4' {url}")).refused("request_not_granted");
    send(format!("-d '{form}' {url}?target_branch=next")).refused("ambiguous_request");
    send(format!("-d '{form}&Title=Other' {url}")).refused("ambiguous_request");

    assert!(!send(format!("-d '{form}' {url}")).is(201).replayed());
    assert!(send(format!("-X POST '{url}?{form}'")).is(201).replayed());
    let as_json = json!({"title": "Fix", "labels": "bug, docs", "reviewer_ids": [3]});
    assert!(scene.open(as_json).is(201).replayed());
    assert_eq!(
        scene.held("/merge_requests/1")["labels"],
        json!(["bug", "docs"])
    );
}

#[test]
fn a_merge_request_stays_in_its_project_and_a_draft() {
    let scene = Scene::with("delete = true\n[repo.pull_request]\ndraft = true");
    scene.gitlab.repo();
    let elsewhere = scene.open(json!({"title": "Fix", "target_project_id": 2}));
    elsewhere.refused("repo_not_granted");
    let here = json!({"title": "Fix", "target_project_id": 1, "squash": true, "remove_source_branch": true});
    scene.open(here).is(201);
    let names = ["title", "squash", "remove_source_branch"];
    assert_eq!(
        fields(&scene.held("/merge_requests/1"), &names),
        "Draft: Fix true true"
    );

    let retitle = |title| scene.ask("PUT /merge_requests/1", json!({"title": title}));
    for ready in ["Fix", "WIP: Fix", "Fix [Draft]", "Draft - Fix"] {
        retitle(ready).refused("request_not_granted").says("drafts");
    }
    retitle("[DRAFT] Better").is(200);
    for (line, fields) in [
        ("PUT /merge_requests/1/merge", json!({"auto_merge": true})),
        ("POST /merge_trains/merge_requests/1", json!({})),
    ] {
        scene
            .ask(line, fields)
            .refused("request_not_granted")
            .says("merge");
    }
    let commit = scene.ask("POST /repository/commits", json!({"branch": BRANCH}));
    commit.refused("request_not_granted").says("git push");
}

#[test]
fn issues_and_merge_requests_are_numbered_apart() {
    let scene =
        Scene::with("[repo.comment]\non = [1, '!2']\n[repo.label]\nnames = ['bug']\non = ['!2']");
    for list in ["/issues", "/merge_requests", "/merge_requests"] {
        scene
            .gitlab
            .post(&scene.repo, list, json!({"title": "Theirs"}));
    }
    let note = |item| scene.ask(&format!("POST /{item}/notes"), json!({"body": "Hello."}));
    note("issues/1").is(201);
    note("merge_requests/2").is(201);
    note("issues/2").refused("request_not_granted");
    note("merge_requests/1").refused("request_not_granted");

    let label = |title| {
        scene.ask(
            "PUT /merge_requests/2",
            json!({"title": title, "add_labels": "bug"}),
        )
    };
    label("Mine").refused("request_not_granted");
    label("Theirs").is(200);
}

#[test]
fn replacing_a_set_is_judged_by_what_it_takes_away() {
    let scene = Scene::with(&RULES.replace("on = [1]", "on = [2]"));
    let issue = json!({"title": "Theirs", "labels": "blocked"});
    scene.gitlab.post(&scene.repo, "/issues", issue);
    let set = |labels: Value| scene.ask("PUT /issues/2", json!({"labels": labels}));
    for labels in [
        json!("bug"),
        json!(""),
        json!([]),
        json!(["blocked", "bug,deploy"]),
    ] {
        set(labels).refused("request_not_granted");
    }
    set(json!("blocked,bug")).is(200);
    assert_eq!(scene.held("/issues/2")["labels"], json!(["blocked", "bug"]));

    scene.open(json!({"title": "Fix"})).is(201);
    scene.gitlab.put(
        &scene.repo,
        "/merge_requests/1",
        json!({"reviewer_ids": [2]}),
    );
    let set = |ids: &[u64]| scene.ask("PUT /merge_requests/1", json!({"reviewer_ids": ids}));
    for ids in [&[][..], &[0], &[3], &[2, 99]] {
        set(ids).refused("request_not_granted");
    }
    set(&[2, 3]).is(200);
}

#[test]
fn a_run_is_judged_by_the_branch_that_it_ran_for() {
    let scene = Scene::with(RULES);
    let (gitlab, repo) = (&scene.gitlab, &scene.repo);
    scene.open(json!({"title": "Fix"})).is(201);
    for (branch, project) in [("other", 1), (BRANCH, 2)] {
        let request = json!({"source_branch": branch, "source_project_id": project});
        gitlab.post(repo, "/merge_requests", request);
    }
    for (name, tag, status) in [
        (BRANCH, false, 201),
        (BRANCH, true, 403),
        ("refs/merge-requests/1/head", false, 201),
        ("refs/merge-requests/1/merge", false, 201),
        ("refs/merge-requests/1/train", false, 403),
        ("refs/merge-requests/2/head", false, 403),
        ("refs/merge-requests/3/head", false, 403),
    ] {
        let run = format!("/pipelines/{}", gitlab.run(repo, name, tag));
        let reply = scene.ask(&format!("POST {run}/retry"), Value::Null);
        assert_eq!(reply.status, status, "{name}");
        assert_eq!(scene.held(&run)["retries"], u64::from(status == 201));
    }
    let foreign = gitlab.run(&gitlab.repo(), BRANCH, false);
    let retry = scene.ask(&format!("POST /jobs/{foreign}/retry"), json!({}));
    retry.refused("request_not_granted");
}

#[test]
fn threads_on_the_diff_are_found_again_after_a_lost_answer() {
    let scene = Scene::with(RULES);
    scene.open(json!({"title": "Fix"})).is(201);
    let threads = "/merge_requests/1/discussions";
    let at = |line: u64| json!({"head_sha": "ab", "new_path": "a.rs", "new_line": line, "line_range": {"start": {"type": "new"}}});
    let start = |line| {
        scene.ask(
            &format!("POST {threads}"),
            json!({"body": "Why?", "position": at(line)}),
        )
    };
    scene.gitlab.mock.fail(Fault::LoseAnswer);
    let thread = start(1).is(201).json();
    assert_eq!(thread["notes"][0]["position"], at(1));
    let form = "body=Why%3F&position[new_line]=1&position[new_path]=a.rs&position[head_sha]=ab&position[line_range][start][type]=new";
    let url = scene.gitlab.api(&scene.repo) + threads;
    assert!(
        scene
            .agent
            .curl(&format!("-d '{form}' {url}"))
            .is(201)
            .replayed()
    );
    assert!(!start(2).is(201).replayed());

    scene.gitlab.mock.fail(Fault::LoseAnswer);
    let reply = format!("POST {threads}/{}/notes", thread["id"].as_str().unwrap());
    scene
        .ask(&reply, json!({"body": "Because."}))
        .is(201)
        .says("Because.");
    let edit = format!("PUT /merge_requests/1/notes/{}", thread["notes"][0]["id"]);
    scene.ask(&edit, json!({"body": "How?"})).is(200);
    assert_eq!(
        scene
            .held("/merge_requests/1/notes")
            .as_array()
            .unwrap()
            .len(),
        3
    );
    assert!(
        scene
            .broker
            .effects()
            .iter()
            .all(|effect| effect["state"] == "committed")
    );
}

#[test]
fn a_review_never_publishes_the_accounts_pending_comments() {
    let scene = Scene::with(RULES);
    scene.open(json!({"title": "Fix"})).is(201);
    let pending = "/merge_requests/1/draft_notes";
    let review = |note, state| {
        let fields = json!({"note": note, "reviewer_state": state});
        scene.ask(&format!("POST {pending}/bulk_publish"), fields)
    };
    review("Fine.", "approved").refused("request_not_granted");
    review("Not yet.", "requested_changes").is(201);
    assert_eq!(
        scene.held("/merge_requests/1/notes")[0]["review"],
        "requested_changes"
    );
    scene
        .gitlab
        .post(&scene.repo, pending, json!({"note": "Unfinished"}));
    review("Fine.", "reviewed")
        .refused("request_not_granted")
        .says("pending");
}
