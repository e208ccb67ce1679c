//! An undo is a recorded effect with a precondition of its own.

use serde_json::json;

use crate::support::*;

fn undo(broker: &Broker, index: usize) -> String {
    format!(
        "effects undo {} --why 'not wanted'",
        broker.effects()[index]["id"]
    )
}

#[test]
fn pushes_are_taken_back_newest_first_unless_the_branch_has_moved() {
    let forge = GitServer::start();
    let (repo, broker, agent) = forge.scene("");
    let (first, second) = (agent.push_work(), agent.push_work());
    broker.revoke(&agent);
    broker.cli_fails(&undo(&broker, 0), &["has moved"]);
    assert_eq!(repo.tip(BRANCH), Some(second));
    broker.cli(&undo(&broker, 1));
    assert_eq!(repo.tip(BRANCH), Some(first));
    broker.cli(&undo(&broker, 0));
    assert_eq!(repo.tip(BRANCH), None);
    assert_eq!(
        broker.outcomes(),
        ["compensated", "compensated", "committed", "committed"]
            .map(|state| format!("push {state}"))
    );
    crate::record::verified(&broker, "t");
    broker.cli_fails(&undo(&broker, 0), &["compensated"]);
    broker.cli_fails(&undo(&broker, 3), &["itself an undo"]);

    let newer = broker.grant(&repo.rules());
    newer.clone_repo(&repo);
    newer.push_work();
    repo.advance(BRANCH);
    broker.cli_fails(&undo(&broker, 4), &["has moved"]);
    assert!(repo.tip(BRANCH).is_some());
}

#[test]
fn a_pull_request_is_closed_and_a_comment_deleted() {
    let Some(work) = Work::on(Gitea::relayed()) else {
        return;
    };
    work.post("/pulls", PULL).is(201);
    work.comment(1, "Wrong issue.").is(201);
    let gone = work.comment(1, "Deleted by hand.").is(201).json();
    work.gitea.send(
        "DELETE",
        &format!("/repos/{}/issues/comments/{}", work.repo.name, gone["id"]),
        json!({}),
    );

    let said = work.broker.cli(&undo(&work.broker, 1));
    assert!(said.contains("can't be undone"), "{said}");
    work.gitea.relay().fail(Fault::LoseAnswer);
    work.broker.cli(&undo(&work.broker, 2));
    work.broker.cli_fails(&undo(&work.broker, 3), &["deleted"]);
    assert_eq!(
        (&work.pulls()[0]["state"], work.comments().len()),
        (&json!("closed"), 0)
    );

    let effects = work.broker.effects();
    assert_eq!(effects[5]["undoes"], effects[2]["id"]);
    let shown = work
        .broker
        .cli(&format!("effects show {}", effects[5]["id"]));
    assert!(
        shown.contains("committed") && shown.contains("not wanted"),
        "{shown}"
    );
    assert!(!work.comment(1, "Wrong issue.").is(201).replayed());
    work.post("/pulls", PULL).refused("budget_exhausted");
}

#[test]
fn it_says_what_cannot_be_undone() {
    let api = Api::start();
    api.invoice("-d a").is(200);
    api.broker
        .cli_fails(&undo(&api.broker, 0), &["no undo for POST"]);
    assert_eq!(
        (api.mock.writes(), api.broker.outcomes()),
        (1, vec!["http committed".to_owned()])
    );
}
