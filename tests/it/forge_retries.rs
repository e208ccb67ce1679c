//! However a forge write is retried, Gitea ends up with one of it.

use serde_json::json;

use crate::support::*;

#[test]
fn racing_and_respelled_retries_make_one_pull_request_and_one_comment() {
    let Some(work) = Work::on(Gitea::find()) else {
        return;
    };
    let api = work.gitea.api(&work.repo);
    let shouted = api.replace(&work.repo.name, &work.repo.name.to_uppercase());
    let reordered =
        r#"{ "BASE": "main", "Body": "At last.", "head": "agent\/fix", "title": "Fix \u0069t" }"#;
    let pulls = [
        format!("{JSON} -d '{PULL}' {api}/pulls"),
        format!("{JSON} -d '{reordered}' {shouted}/pulls"),
        format!("-d '{PULL_FORM}' {api}/pulls"),
    ];
    let comments = [
        format!(r#"{JSON} -d '{{"body":"All done."}}' {api}/issues/1/comments"#),
        format!(r#"{JSON} -d '{{ "Body": "All\u0020done." }}' {shouted}/issues/1/comments"#),
        format!("-d body=All+done. {api}/issues/%31/comments"),
    ];
    for spellings in [pulls, comments] {
        let send = |worker: usize| work.agent.curl(&spellings[worker % 3]).is(201);
        let mut replies = race(9, send);
        work.broker.restart();
        replies.extend(race(3, send));
        assert_eq!(replies.iter().filter(|r| !r.replayed()).count(), 1);
        let id = &replies[0].json()["id"];
        assert!(replies.iter().all(|reply| reply.json()["id"] == *id));
    }
    assert_eq!(work.pulls().len(), 1);
    assert_eq!(work.comments(), ["All done."]);
}

#[test]
fn reworded_pull_requests_racing_make_one() {
    let Some(work) = Work::on(Gitea::find()) else {
        return;
    };
    race(6, |worker| {
        work.post("/pulls", &PULL.replace("Fix it", &format!("Try {worker}")))
    });
    assert_eq!(work.pulls().len(), 1);
}

#[test]
fn a_lost_answer_is_an_ordinary_success() {
    for fault in [Fault::LoseAnswer, Fault::Status(502)] {
        let Some(work) = Work::on(Gitea::relayed()) else {
            return;
        };
        for (path, body) in WRITES {
            work.gitea.relay().fail(fault);
            let id = work.post(path, body).is(201).json()["id"].clone();
            assert_eq!(work.post(path, body).is(201).json()["id"], id);
        }
        work.assert_one_of_each();
    }
}

#[test]
fn a_write_that_landed_before_a_crash_is_found_by_the_retry() {
    let Some(work) = Work::on(Gitea::relayed()) else {
        return;
    };
    for (path, body) in WRITES {
        let curl = format!("curl -f {}", work.posting(path, body));
        let (send, crash) = (|| work.agent.fails(&curl, &[]), || work.broker.restart());
        work.gitea.relay().hold(Fault::LoseAnswer, send, crash);
        for reply in race(4, |_| work.post(path, body)) {
            reply.is(201);
        }
    }
    work.assert_one_of_each();
}

#[test]
fn a_write_that_is_not_found_stays_unknown_reworded_or_not() {
    let Some(work) = Work::on(Gitea::relayed()) else {
        return;
    };
    let relay = work.gitea.relay();
    for (path, body) in WRITES {
        relay.fail(Fault::LoseRequest);
        work.post(path, body).stopped(409, "effect_unknown");
        let sent = relay.writes();
        work.broker.restart();
        for body in [body, &body.replace('.', "!")] {
            work.post(path, body).stopped(409, "effect_unknown");
        }
        assert_eq!(relay.writes(), sent);
        work.broker.resolve("--not-applied");
        work.post(path, body).is(201);
    }
    work.assert_one_of_each();
}

#[test]
fn a_write_that_lands_late_is_found_unless_a_stranger_made_it() {
    let Some(work) = Work::on(Gitea::relayed()) else {
        return;
    };
    let (relay, stranger) = (work.gitea.relay(), work.gitea.add_user());
    let repo = format!("/repos/{}", work.repo.name);
    let invite = format!("{repo}/collaborators/{stranger}");
    work.gitea
        .send("PUT", &invite, json!({"permission": "write"}));
    relay.fail(Fault::LoseRequest);
    work.comment(1, "Late.").stopped(409, "effect_unknown");
    let lost = relay.seen().into_iter().rfind(|r| r.method() == "POST");
    let marked: serde_json::Value = serde_json::from_slice(lost.unwrap().body()).unwrap();

    let comments = format!("{repo}/issues/1/comments");
    work.gitea.send(
        "POST",
        &format!("{comments}?sudo={stranger}"),
        marked.clone(),
    );
    work.comment(1, "Late.").stopped(409, "effect_unknown");
    let landed = work.gitea.send("POST", &comments, marked).json();
    assert_eq!(work.comment(1, "Late.").is(201).json()["id"], landed["id"]);
    assert_eq!(work.comments().len(), 2);
}

#[test]
fn a_comment_is_new_again_after_a_push_or_once_it_is_gone() {
    let Some(work) = Work::on(Gitea::find()) else {
        return;
    };
    work.comment(1, "Please look.").is(201);
    work.agent.push_work();
    let second = work.comment(1, "Please look.").is(201).json();
    assert_eq!(work.comments().len(), 2);

    let path = format!("/repos/{}/issues/comments/{}", work.repo.name, second["id"]);
    work.gitea.send("DELETE", &path, json!({}));
    assert!(!work.comment(1, "Please look.").is(201).replayed());
    assert_eq!(work.comments().len(), 2);
}

#[test]
fn a_pull_request_is_replayed_only_while_it_is_open() {
    let Some(work) = Work::on(Gitea::find()) else {
        return;
    };
    work.post("/pulls", PULL).is(201);
    let path = format!("/repos/{}/pulls/2", work.repo.name);
    work.gitea.send("PATCH", &path, json!({"state": "closed"}));
    work.post("/pulls", PULL).refused("budget_exhausted");
    assert_eq!(work.pulls().len(), 1);
}

const WRITES: [(&str, &str); 2] = [
    ("/pulls", PULL),
    ("/issues/1/comments", r#"{"body":"All done."}"#),
];

impl Work {
    #[track_caller]
    fn assert_one_of_each(&self) {
        assert_eq!(self.pulls().len(), 1);
        assert_eq!(self.comments(), ["All done."]);
        let mut outcomes = self.broker.outcomes();
        outcomes.retain(|outcome| !outcome.ends_with("failed"));
        let kinds = ["push", "pull_request", "comment"];
        assert_eq!(outcomes, kinds.map(|kind| format!("{kind} committed")));
    }
}
