//! Closing keywords, judged by the issues that Gitea closes.

use serde_json::{Value, json};

use crate::support::*;

const RULES: &str =
    "[repo.pull_request]\ninto = 'main'\ncloses = [1]\n[repo.comment]\n[repo.issue]\n[repo.review]";

/// Issues 1 and 2 are open, and the grant names the first.
fn scene() -> Option<(Gitea, Pusher)> {
    let gitea = Gitea::find()?;
    let task = Pusher::on(&gitea, RULES);
    (0..2).for_each(|_| gitea.open_issue(&task.repo));
    Some((gitea, task))
}

fn send(gitea: &Gitea, task: &Pusher, request: &str, body: &Value) -> Reply {
    let (method, path) = request.split_once(' ').unwrap();
    task.agent.write("body", body.to_string());
    task.agent.curl(&format!(
        "-X {method} {JSON} -H Expect: -d @body {}{path}",
        gitea.api(&task.repo)
    ))
}

fn pull(title: &str, body: &str) -> Value {
    json!({"title": title, "body": body, "head": BRANCH, "base": "main"})
}

/// What Gitea has noted that it will do to an issue once a pull request is merged.
fn pending_actions(gitea: &Gitea, repo: &Repo, issue: usize) -> usize {
    let events = gitea.get(repo, &format!("/issues/{issue}/timeline"));
    let acts = |event: &&Value| event["ref_action"] == "closes" || event["ref_action"] == "reopens";
    events.as_array().into_iter().flatten().filter(acts).count()
}

#[test]
fn a_commit_message_closes_only_what_the_grant_names() {
    let Some((gitea, task)) = scene() else { return };
    let words = ["request_not_granted", "would close or reopen #2", "Refs #2"];
    task.refused("save 'Fixes #1, fixes #2'; save", &words);
    task.refused("save 'Closes other/repo#1'", &["other/repo#1"]);
    let url = format!("{}/{}/issues/2", gitea.url, task.repo.name);
    task.refused(&format!("save 'Resolves {url}'"), &words);
    let both = ["2 faults", "path_not_granted", "request_not_granted"];
    task.refused("put CODEOWNERS; save 'Reopens #2'", &both);
    task.lands("save 'Fixes #1. Refs #2, and implements #2'");

    task.repo
        .change("main", &format!("git merge -q origin/{BRANCH}"));
    let state = |issue| gitea.get(&task.repo, &format!("/issues/{issue}"))["state"].clone();
    eventually("Gitea to close issue 1", || {
        (state(1) == "closed").then_some(())
    });
    assert_eq!(state(2), "open");

    task.repo.change("main", "put README.md; save 'Fixes #2'");
    task.lands("git pull -q origin main; save 'Build on a base that has a keyword'");
}

#[test]
fn a_pull_request_and_its_comments_close_only_what_the_grant_names() {
    let Some((gitea, task)) = scene() else { return };
    task.lands("put src/a; save");
    let refused = |request, body| {
        send(&gitea, &task, request, &body)
            .refused("request_not_granted")
            .says("Refs #2");
    };
    refused("POST /pulls", pull("Fix #2", "Text"));
    refused("POST /pulls", pull("Title", "Fixes #2"));
    send(
        &gitea,
        &task,
        "POST /pulls",
        &pull("Title", "Fixes #1. Refs #2"),
    )
    .is(201);
    refused("POST /issues/3/comments", json!({"body": "Closes #2"}));
    send(
        &gitea,
        &task,
        "POST /issues/3/comments",
        &json!({"body": "Close to #2"}),
    )
    .is(201);
    refused("PATCH /pulls/3", json!({"title": "Fix #2"}));
    refused("PATCH /issues/3", json!({"body": "Fixes #2"}));
    let remark = json!({"path": "src/a", "new_position": 1, "body": "Fixes #2"});
    refused(
        "POST /pulls/3/reviews",
        json!({"event": "COMMENT", "body": "Text", "comments": [remark]}),
    );

    for (bytes, code) in [((1 << 20) + 1, Some("too_large")), (1 << 20, None)] {
        let body = json!({"body": "x".repeat(bytes)});
        let reply = send(&gitea, &task, "POST /issues/3/comments", &body);
        assert_eq!(reply.code(), code);
    }

    // An issue closes nothing, and the task may close its own.
    let inert = json!({"title": "Fix #2", "body": "Fixes #2"});
    send(&gitea, &task, "POST /issues", &inert).is(201);
    send(
        &gitea,
        &task,
        "POST /issues/4/comments",
        &json!({"body": "Fixes #2"}),
    )
    .is(201);
    send(&gitea, &task, "PATCH /pulls/3", &json!({"title": "Fix #4"})).is(201);
    let pending = [1, 2, 4].map(|issue| pending_actions(&gitea, &task.repo, issue));
    assert_eq!(pending, [1, 0, 1]);
}

#[test]
fn gitea_agrees_on_which_spellings_act() {
    let Some((gitea, task)) = scene() else { return };
    task.lands("put src/a; save");
    send(&gitea, &task, "POST /pulls", &pull("Title", "Text")).is(201);
    let name = &task.repo.name;
    for text in [
        "RESOLVED: #2.",
        "(reopens !2)",
        "fixeſ #02",
        "*closes #2*",
        "fix  \nes #2",
        "fixes \\\n#2",
        &format!("closes {}#2", name.to_uppercase()),
        "closes GH-2",
        "closes\n#2",
        "closes  #2",
        "closes #1, #2",
        "closing #2",
        "closes issue #2",
        "encloses #2",
        "closes #2a",
        &format!("closes https://example.test/{name}/issues/2"),
    ] {
        let (body, before) = (
            json!({"body": text}),
            pending_actions(&gitea, &task.repo, 2),
        );
        gitea.send(
            "POST",
            &format!("/repos/{name}/issues/3/comments"),
            body.clone(),
        );
        let acts = pending_actions(&gitea, &task.repo, 2) > before;
        let reply = send(&gitea, &task, "POST /issues/3/comments", &body);
        assert_eq!(
            reply.code(),
            acts.then_some("request_not_granted"),
            "{text:?}"
        );
    }
}
