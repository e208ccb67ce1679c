//! Pull requests and comments on Gitea: what is granted lands as parsed, and nothing else does.

use serde_json::json;

use crate::support::*;

#[test]
fn clone_push_open_a_pull_request_and_comment() {
    let Some(work) = Work::on(Gitea::find()) else {
        return;
    };
    let tip = work.agent.push_work();
    let opened = work.post("/pulls", PULL).is(201).json();
    assert_eq!(opened["number"], 2);
    for number in [1, 2] {
        let comment = work.comment(number, "Ready for review.").is(201).json();
        assert!(comment["id"].is_number());
    }

    let pulls = work.pulls();
    assert_eq!(pulls.len(), 1);
    assert_eq!(pulls[0]["title"], "Fix it");
    assert_eq!(pulls[0]["base"]["ref"], "main");
    assert_eq!(pulls[0]["head"]["sha"], tip);
    let body = pulls[0]["body"].as_str().unwrap();
    assert!(
        body.starts_with("At last.") && body.trim_end().ends_with("-->"),
        "{body}"
    );
    assert_eq!(work.comments(), ["Ready for review."; 2]);
    let kinds = ["push", "push", "pull_request", "comment", "comment"];
    assert_eq!(
        work.broker.outcomes(),
        kinds.map(|k| format!("{k} committed"))
    );
}

#[test]
fn only_the_granted_pull_request_and_comments_are_sent() {
    let Some(work) = Work::on(Gitea::relayed()) else {
        return;
    };
    let sent = work.gitea.relay().writes();
    for (head, base) in [
        (BRANCH, "release"),
        ("feature", "main"),
        ("main", BRANCH),
        ("someone:agent/fix", "main"),
    ] {
        let pull = json!({"title": "Fix it", "head": head, "base": base});
        work.post("/pulls", &pull.to_string()).refused_somehow();
    }
    work.gitea.open_issue(&work.repo);
    work.comment(2, "Not ours.").refused_somehow();

    let pusher = work.broker.grant_to("pusher", &work.repo.rules());
    for (path, body) in [("/pulls", PULL), ("/issues/1/comments", r#"{"body":"Hi"}"#)] {
        let url = work.gitea.api(&work.repo) + path;
        pusher
            .curl(&format!("{JSON} -d '{body}' {url}"))
            .refused_somehow();
    }
    assert_eq!(work.gitea.relay().writes(), sent);
    work.post("/pulls", PULL).is(201);
    work.comment(3, "Ours.").is(201);
}

#[test]
fn every_other_write_is_refused() {
    let Some(work) = Work::on(Gitea::relayed()) else {
        return;
    };
    work.post("/pulls", PULL).is(201);
    let sent = work.gitea.relay().writes();
    let repo = work.gitea.api(&work.repo);
    let forge = format!("{}/api/v1", work.gitea.url);
    for (method, url) in [
        ("DELETE", repo.clone()),
        ("PATCH", repo.clone()),
        ("POST", format!("{repo}/pulls/2/merge")),
        ("PATCH", format!("{repo}/issues/1")),
        ("DELETE", format!("{repo}/issues/2")),
        ("POST", format!("{repo}/issues")),
        ("POST", format!("{repo}/contents/new.txt")),
        ("POST", format!("{repo}/branches")),
        ("POST", format!("{repo}/tags")),
        ("POST", format!("{repo}/hooks")),
        ("POST", format!("{repo}/keys")),
        ("POST", format!("{forge}/user/repos")),
        ("POST", format!("{forge}/users/{}/tokens", work.gitea.user)),
    ] {
        let body = r#"{"title":"More"}"#;
        let reply = work
            .agent
            .curl(&format!("-X {method} {JSON} -d '{body}' {url}"));
        reply.refused("request_not_granted");
    }
    let deletion = format!("-X DELETE {repo}/branches/{BRANCH}");
    work.agent.curl(&deletion).refused("ref_not_granted");
    assert_eq!(work.gitea.relay().writes(), sent);
}

#[test]
fn a_body_with_two_meanings_is_refused() {
    let Some(work) = Work::on(Gitea::relayed()) else {
        return;
    };
    let sent = work.gitea.relay().writes();
    let with = |more: &str| PULL.replacen('}', &format!(",{more}}}"), 1);
    for body in [
        with(r#""base":"release""#),
        with(r#""BASE":"release""#),
        with(r#""b\u0061se":"release""#),
        with(r#""surprise":true"#),
        format!("{PULL}{PULL}"),
        format!("[{PULL}]"),
        "{".into(),
        "[".repeat(10_000),
    ] {
        work.post("/pulls", &body).refused_somehow();
    }
    let pulls = work.gitea.api(&work.repo) + "/pulls";
    for arguments in [
        format!("-d '{PULL_FORM}&base=release' {pulls}"),
        format!("-d '{PULL_FORM}' '{pulls}?base=release'"),
        format!("-d '{PULL}' {pulls}"),
    ] {
        work.agent.curl(&arguments).refused_somehow();
    }
    assert_eq!(work.gitea.relay().writes(), sent);
    work.agent
        .curl(&format!("-d '{PULL_FORM}' {pulls}"))
        .is(201);
}

#[test]
fn the_client_cannot_act_as_someone_else() {
    let Some(work) = Work::on(Gitea::find()) else {
        return;
    };
    let user = work.gitea.add_user();
    let url = work.gitea.api(&work.repo) + "/issues/1/comments";
    for arguments in [
        format!("-d body=1 -H 'Sudo: {user}' {url}"),
        format!("-d body=2 '{url}?sudo={user}'"),
        format!("-d 'body=3&sudo={user}' {url}"),
        format!("-d 'body=4&token=own' '{url}?access_token=own'"),
        format!("-d body=5 -u {user}:own {url}"),
    ] {
        work.agent.curl(&arguments).is(201);
    }
    let comments = work.gitea.comments(&work.repo);
    let authors: Vec<_> = comments.iter().map(|c| &c["user"]["login"]).collect();
    assert_eq!(authors, [&json!(work.gitea.user); 5]);
    // The repository is private, so either parameter would make Gitea refuse the read.
    work.agent
        .curl(&format!("'{url}?sudo={user}&token=own'"))
        .is(200);
}

#[test]
fn a_pull_request_from_a_branch_that_someone_else_moved_is_stale() {
    let Some(work) = Work::on(Gitea::find()) else {
        return;
    };
    work.repo.advance(BRANCH);
    work.post("/pulls", PULL).refused("stale_revision");
    assert!(work.pulls().is_empty());
}

#[test]
fn many_workers_race_for_the_last_comment_and_one_wins() {
    let Some(work) = Work::on(Gitea::find()) else {
        return;
    };
    for number in 1..MAX_COMMENTS {
        work.comment(1, &format!("Step {number}.")).is(201);
    }
    let replies = race(12, |worker| work.comment(1, &format!("Worker {worker}.")));
    let exhausted = replies
        .iter()
        .filter(|r| r.code() == Some("budget_exhausted"));
    assert_eq!(exhausted.count(), 11, "{replies:?}");
    assert_eq!(work.comments().len(), MAX_COMMENTS);
}

#[test]
fn a_review_does_not_publish_the_accounts_pending_one() {
    let Some(work) = Work::on(Gitea::find()) else {
        return;
    };
    work.post("/pulls", PULL).is(201);
    let (gitea, path) = (&work.gitea, "/pulls/2/reviews");
    let direct = format!("/repos/{}{path}", work.repo.name);
    let remark = json!({"path": "notes.txt", "new_position": 1, "body": "Unfinished"});
    let pending = json!({"event": "PENDING", "body": "Draft", "comments": [remark]});
    let pending = gitea.send("POST", &direct, pending).json();
    let agent = work
        .broker
        .grant(&(work.repo.read_rules() + "[repo.review]\non = [2]"));
    let review = work.posting(path, r#"{"event":"COMMENT","body":"Fine."}"#);
    agent
        .curl(&review)
        .refused("request_not_granted")
        .says("pending review");
    assert_eq!(gitea.get(&work.repo, path)[0]["state"], "PENDING");
    gitea.send("DELETE", &format!("{direct}/{}", pending["id"]), json!({}));
    agent.curl(&review).is(200);
}

#[test]
fn lists_are_bounded_before_they_are_recorded_or_looked_up() {
    let mock = Mock::start(API, |_| answer(200, &[], r#"{"id":1,"name":"bug"}"#));
    let broker =
        Broker::start(&(mock.declared("forge", "gitea") + "credential = { env = 'CANARY' }"));
    let reading = "[[repo]]\nservice = 'forge'\nname = 'acme/app'\n";
    let post = |agent: &Agent, path: &str, body: serde_json::Value| {
        let url = url(&format!("/api/v1/repos/acme/app{path}"));
        agent.curl(&format!("{JSON} -d '{body}' {url}"))
    };
    let (labels, by_id) = ("/issues/1/labels", json!({"labels": vec![5; 100]}));
    post(&broker.grant(reading), labels, by_id.clone()).refused("request_not_granted");
    assert_eq!(mock.lines(), [""; 0]);

    let agent = broker.grant(&format!("{reading}[repo.label]\nnames = ['bug']\non = [1]"));
    let (long, remark) = ("x".repeat(256), json!({"path": "a", "body": "b"}));
    for (path, body) in [
        (labels, json!({"labels": [long]})),
        (
            "/pulls/1/requested_reviewers",
            json!({"reviewers": vec!["a"; 101]}),
        ),
        (
            "/pulls/1/reviews",
            json!({"event": "COMMENT", "comments": vec![remark; 101]}),
        ),
    ] {
        post(&agent, path, body).refused("too_large");
    }
    post(&agent, labels, by_id).is(200);
    let lines = mock.lines();
    assert_eq!(
        lines
            .iter()
            .filter(|line| line.contains("/labels/5"))
            .count(),
        1
    );
    broker.audited("verdict", "allowed");
    assert!(!json!(broker.audit()).to_string().contains(&long));
}
