//! The table on the stand-in for GitHub, over GraphQL.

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
    let shown = ["title", "state", "draft", "merged", "requested_reviewers"];
    assert_eq!(
        fields(&items[4], &shown),
        "Better closed false false [{login:reviewer}]"
    );
    assert_eq!(fields(&items[2], &["title", "state"]), "granted open");
    assert_eq!(items[0]["labels"], json!([{"name": "bug"}]));
    assert_eq!(
        fields(&items[5], &["title", "labels"]),
        "A follow-up [{name:bug}]"
    );
    assert_eq!(held(Kind::Comment)[1]["body"], "Edited.");
    assert_eq!(held(Kind::ReviewComment)[0]["resolved"], true);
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
    fn spell(&self, case: Case) -> (&'static str, Value) {
        let id = |kind, index: usize| self.github.node(&self.repo, kind, index);
        let (home, item) = (id(Kind::Repository, 0), |number| {
            id(Kind::Item, number as usize - 1)
        });
        let on_pull = |which: Pull, mut input: Value| {
            input["pullRequestId"] = item(which.number()).into();
            input
        };
        let thread =
            |which| id(Kind::ReviewComment, usize::from(which == Pull::Other)).replace("N_", "T_");
        let label = |name| id(Kind::Label, usize::from(name != "bug"));
        let labelling = |on, name| json!({"labelableId": item(on), "labelIds": [label(name)]});
        let review = |which, event| {
            (
                "addPullRequestReview",
                on_pull(which, json!({"event": event, "body": "Fine."})),
            )
        };
        let comment = |on, body| ("addComment", json!({"subjectId": item(on), "body": body}));
        let edit = |index| {
            (
                "updateIssueComment",
                json!({"id": id(Kind::Comment, index), "body": "Edited."}),
            )
        };
        let plain = |name, which| (name, on_pull(which, json!({})));
        let update = |which, input| ("updatePullRequest", on_pull(which, input));
        match case {
            Case::Read | Case::ReadAnotherRepository => unreachable!("a read is no mutation"),
            Case::Open { head, base } => (
                "createPullRequest",
                json!({"repositoryId": home, "title": "Fix", "headRefName": head, "baseRefName": base, "draft": true}),
            ),
            Case::Retitle(which) => update(which, json!({"title": "Better"})),
            Case::Retarget(which, base) => update(which, json!({"baseRefName": base})),
            Case::MarkReady(which) => plain("markPullRequestReadyForReview", which),
            Case::Close(which) => plain("closePullRequest", which),
            Case::Merge(which) => plain("mergePullRequest", which),
            Case::CommentOnIssue(on, body) => comment(on, body),
            Case::CommentOnPull(which) => comment(which.number(), "Seen."),
            Case::EditTheirComment => edit(0),
            Case::EditOwnComment => edit(1),
            Case::Reply(which) => (
                "addPullRequestReviewThreadReply",
                json!({"pullRequestReviewThreadId": thread(which), "body": "Because."}),
            ),
            Case::Resolve(which) => ("resolveReviewThread", json!({"threadId": thread(which)})),
            Case::Review(which) => review(which, "COMMENT"),
            Case::Approve(which) => review(which, "APPROVE"),
            Case::OpenIssue(title) => (
                "createIssue",
                json!({"repositoryId": home, "title": title, "labelIds": [label("bug")]}),
            ),
            Case::AddLabel(on, name) => ("addLabelsToLabelable", labelling(on, name)),
            Case::RemoveLabel(on, name) => ("removeLabelsFromLabelable", labelling(on, name)),
            Case::RequestReview(which, name) => {
                let user =
                    self.github.state().find("", Kind::User, name).unwrap()["node_id"].clone();
                ("requestReviews", on_pull(which, json!({"userIds": [user]})))
            }
            Case::Rerun(branch) => {
                let suite = id(Kind::Run, usize::from(branch != BRANCH)).replace("N_", "S_");
                (
                    "rerequestCheckSuite",
                    json!({"repositoryId": home, "checkSuiteId": suite}),
                )
            }
            Case::DeleteBranch(branch) => (
                "deleteRef",
                json!({"refId": format!("B_{}:{branch}", self.repo.name)}),
            ),
        }
    }
}

impl Route for Scene {
    fn ask(&mut self, agent: &Agent, case: Case) -> Option<Reply> {
        let read = |repo: &Repo| {
            agent.graphql(
                &format!("{{{}{{issue(number: 1){{title}}}}}}", repo.root()),
                json!({}),
            )
        };
        let reply = match case {
            Case::Read => read(&self.repo),
            Case::ReadAnotherRepository => read(&self.other),
            _ => {
                let (name, input) = self.spell(case);
                agent.mutate(name, input, "clientMutationId")
            }
        };
        assert!(
            reply.status != 200 || reply.json()["errors"].is_null(),
            "{reply:?}"
        );
        Some(reply)
    }

    fn mock(&self) -> &Mock {
        &self.github.mock
    }
}
