//! The table on the stand-in for GitHub, over REST.

use serde_json::{Value, json};

use super::{Case, Network, Pull, Route};
use crate::support::*;

struct Scene {
    github: GitHub,
    repo: Repo,
    other: Repo,
}

#[test]
fn the_table_holds() {
    check(Network::Sound);
}

#[test]
fn it_holds_when_answers_and_requests_are_lost() {
    check(Network::Lossy);
}

fn check(network: Network) {
    let Some(github) = GitHub::start() else {
        return;
    };
    let (repo, broker, agent) = github.scene(&super::rules("#3"));
    github.furnish(&repo);
    for branch in [BRANCH, "main"] {
        github.state().add_run(&repo.name, branch, &repo.name);
    }
    agent.push_work();
    let mut scene = Scene {
        other: github.repo(),
        github,
        repo,
    };
    super::check(&mut scene, &agent, network);

    let held = |kind| scene.github.held(&scene.repo, kind);
    let items = held(Kind::Item);
    assert_eq!(
        fields(&items[4], &["title", "state", "merged"]),
        "Better closed false"
    );
    assert_eq!(fields(&items[2], &["title", "state"]), "granted open");
    assert_eq!(
        items[4]["requested_reviewers"],
        json!([{"login": "reviewer"}])
    );
    assert_eq!(items[0]["labels"], json!([{"name": "bug"}]));
    assert_eq!(items[5]["title"], "A follow-up");
    assert_eq!(held(Kind::Comment)[1]["body"], "Edited.");
    assert_eq!(held(Kind::Review).len(), 1);
    assert_eq!(held(Kind::Run)[0]["run_attempt"], 3);
    assert_eq!(
        (scene.repo.tip(BRANCH), scene.repo.tip("release").is_some()),
        (None, true)
    );

    super::undo_comment_and_issue(&broker);
    assert_eq!(held(Kind::Item)[5]["state"], "closed");
    assert_ne!(held(Kind::Comment)[1]["body"], "Edited.");
}

impl Scene {
    fn spell(&self, case: Case) -> Option<(&'static str, String, Value)> {
        let id = |kind, at: usize| self.github.held(&self.repo, kind)[at]["id"].clone();
        let pull = |pull: Pull, rest: &str| format!("/pulls/{}{rest}", pull.number());
        let issue = |number: u64, rest: &str| format!("/issues/{number}{rest}");
        let (text, nothing) = (json!({"body": "Edited."}), json!({}));
        Some(match case {
            // Only GraphQL has these.
            Case::MarkReady(_) | Case::Resolve(_) => return None,
            Case::Read | Case::ReadAnotherRepository => ("GET", issue(1, ""), nothing),
            Case::Open { head, base } => (
                "POST",
                "/pulls".into(),
                json!({"title": "Fix", "head": head, "base": base}),
            ),
            Case::Retitle(which) => (
                "PATCH",
                issue(which.number(), ""),
                json!({"title": "Better"}),
            ),
            Case::Retarget(which, base) => ("PATCH", pull(which, ""), json!({"base": base})),
            Case::Close(which) => ("PATCH", pull(which, ""), json!({"state": "closed"})),
            Case::Merge(which) => ("PUT", pull(which, "/merge"), nothing),
            Case::CommentOnIssue(on, body) => {
                ("POST", issue(on, "/comments"), json!({"body": body}))
            }
            Case::CommentOnPull(which) => ("POST", issue(which.number(), "/comments"), text),
            Case::EditTheirComment | Case::EditOwnComment => {
                let comment = id(Kind::Comment, usize::from(case == Case::EditOwnComment));
                ("PATCH", format!("/issues/comments/{comment}"), text)
            }
            Case::Reply(which) => {
                let thread = id(Kind::ReviewComment, usize::from(which == Pull::Other));
                (
                    "POST",
                    pull(which, &format!("/comments/{thread}/replies")),
                    text,
                )
            }
            Case::Review(which) => (
                "POST",
                pull(which, "/reviews"),
                json!({"event": "COMMENT", "body": "Fine."}),
            ),
            Case::Approve(which) => ("POST", pull(which, "/reviews"), json!({"event": "APPROVE"})),
            Case::OpenIssue(title) => (
                "POST",
                "/issues".into(),
                json!({"title": title, "labels": ["bug"]}),
            ),
            Case::AddLabel(on, name) => ("POST", issue(on, "/labels"), json!({"labels": [name]})),
            Case::RemoveLabel(on, name) => {
                ("DELETE", issue(on, &format!("/labels/{name}")), nothing)
            }
            Case::RequestReview(which, name) => (
                "POST",
                pull(which, "/requested_reviewers"),
                json!({"reviewers": [name]}),
            ),
            Case::Rerun(branch) => {
                let run = id(Kind::Run, usize::from(branch != BRANCH));
                ("POST", format!("/actions/runs/{run}/rerun"), nothing)
            }
            Case::DeleteBranch(branch) => {
                ("DELETE", format!("/git/refs/heads%2F{branch}"), nothing)
            }
        })
    }
}

impl Route for Scene {
    fn ask(&mut self, agent: &Agent, case: Case) -> Option<Reply> {
        let (method, path, body) = self.spell(case)?;
        let repo = if case == Case::ReadAnotherRepository {
            &self.other
        } else {
            &self.repo
        };
        Some(agent.curl(&format!(
            "-X {method} {JSON} -d '{body}' {}{path}",
            self.github.api(repo)
        )))
    }

    fn mock(&self) -> &Mock {
        &self.github.mock
    }
}
