//! The table on real Gitea, over REST.

use serde_json::{Value, json};

use super::{Case, Network, Pull, Route};
use crate::support::*;

struct Scene {
    gitea: Gitea,
    repo: Repo,
    other: Repo,
    their_comment: Value,
    own_comment: Option<Value>,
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
    let Some(gitea) = Gitea::relayed().map(Gitea::with_newer_routes) else {
        return;
    };
    let (repo, broker, agent) = gitea.scene(&super::rules("#3"));
    let mut scene = Scene::furnish(gitea, repo);
    agent.push_work();
    super::check(&mut scene, &agent, network);

    let held = |path| scene.gitea.get(&scene.repo, path);
    assert_eq!(
        fields(&held("/pulls/5"), &["title", "state", "merged"]),
        "Ready closed false"
    );
    assert_eq!(
        fields(&held("/pulls/3"), &["title", "state"]),
        "granted open"
    );
    assert_eq!(held("/issues/1/labels")[0]["name"], "bug");
    assert_eq!(held("/issues/1/comments")[1]["body"], "Edited.");
    assert_eq!(held("/issues/6")["title"], "A follow-up");
    let reviews = held("/pulls/3/reviews");
    let states: Vec<_> = reviews
        .as_array()
        .unwrap()
        .iter()
        .map(|review| &review["state"])
        .collect();
    assert_eq!(states, ["COMMENT"; 2]);
    assert_eq!(
        (scene.repo.tip(BRANCH), scene.repo.tip("release").is_some()),
        (None, true)
    );

    super::undo_comment_and_issue(&broker);
    assert_eq!(held("/issues/6")["state"], "closed");
    assert_eq!(held("/issues/1/comments").as_array().unwrap().len(), 2);
}

impl Scene {
    fn furnish(gitea: Gitea, repo: Repo) -> Self {
        let post = |path: &str, body| {
            gitea
                .send("POST", &format!("/repos/{}{path}", repo.name), body)
                .json()
        };
        gitea.open_issue(&repo);
        gitea.open_issue(&repo);
        let their_comment = post("/issues/1/comments", json!({"body": "Theirs."}))["id"].clone();
        repo.meanwhile("echo more >> README.md; git commit -qam More; git push -q origin @:refs/heads/release @:refs/heads/granted @:refs/heads/other");
        for branch in ["granted", "other"] {
            let number = &post(
                "/pulls",
                json!({"title": branch, "head": branch, "base": "main"}),
            )["number"];
            let remark = json!({"path": "README.md", "new_position": 1, "body": "Why?"});
            post(
                &format!("/pulls/{number}/reviews"),
                json!({"event": "COMMENT", "comments": [remark]}),
            );
        }
        for name in ["bug", "deploy"] {
            post("/labels", json!({"name": name, "color": "#aabbcc"}));
        }
        gitea.add_named_user("reviewer");
        gitea.send(
            "PUT",
            &format!("/repos/{}/collaborators/reviewer", repo.name),
            json!({}),
        );
        Self {
            other: gitea.repo(),
            gitea,
            repo,
            their_comment,
            own_comment: None,
        }
    }

    fn thread(&self, pull: Pull) -> Value {
        let reviews = format!("/pulls/{}/reviews", pull.number());
        let review = &self.gitea.get(&self.repo, &reviews)[0]["id"];
        self.gitea
            .get(&self.repo, &format!("{reviews}/{review}/comments"))[0]["id"]
            .clone()
    }

    fn label(&self, name: &str) -> Value {
        let labels = self.gitea.get(&self.repo, "/labels");
        labels
            .as_array()
            .unwrap()
            .iter()
            .find(|label| label["name"] == name)
            .unwrap()["id"]
            .clone()
    }

    #[expect(clippy::too_many_lines, reason = "one arm for each case")]
    fn spell(&self, case: Case) -> (&'static str, String, Value) {
        let pull = |pull: Pull, rest: &str| format!("/pulls/{}{rest}", pull.number());
        let (text, nothing) = (json!({"body": "Edited."}), json!({}));
        match case {
            Case::Read | Case::ReadAnotherRepository => ("GET", "/issues/1".into(), nothing),
            Case::Open { head, base } => (
                "POST",
                "/pulls".into(),
                json!({"title": "WIP: Fix", "head": head, "base": base}),
            ),
            Case::Retitle(which) => (
                "PATCH",
                format!("/issues/{}", which.number()),
                json!({"title": "WIP: Better"}),
            ),
            Case::Retarget(which, base) => ("PATCH", pull(which, ""), json!({"base": base})),
            Case::MarkReady(which) => ("PATCH", pull(which, ""), json!({"title": "Ready"})),
            Case::Close(which) => ("PATCH", pull(which, ""), json!({"state": "closed"})),
            Case::Merge(which) => ("POST", pull(which, "/merge"), json!({"Do": "merge"})),
            Case::CommentOnIssue(issue, body) => (
                "POST",
                format!("/issues/{issue}/comments"),
                json!({"body": body}),
            ),
            Case::CommentOnPull(which) => {
                ("POST", format!("/issues/{}/comments", which.number()), text)
            }
            Case::EditOwnComment => (
                "PATCH",
                format!("/issues/comments/{}", self.own_comment.as_ref().unwrap()),
                text,
            ),
            Case::EditTheirComment => (
                "PATCH",
                format!("/issues/1/comments/{}", self.their_comment),
                text,
            ),
            Case::Reply(which) => (
                "POST",
                pull(which, &format!("/comments/{}/replies", self.thread(which))),
                text,
            ),
            Case::Resolve(which) => (
                "POST",
                format!("/pulls/comments/{}/resolve", self.thread(which)),
                nothing,
            ),
            Case::Review(which) => (
                "POST",
                pull(which, "/reviews"),
                json!({"event": "COMMENT", "body": "Fine."}),
            ),
            Case::Approve(which) => (
                "POST",
                pull(which, "/reviews"),
                json!({"event": "APPROVED"}),
            ),
            Case::OpenIssue(title) => (
                "POST",
                "/issues".into(),
                json!({"title": title, "labels": [self.label("bug")]}),
            ),
            Case::AddLabel(issue, name) => (
                "POST",
                format!("/issues/{issue}/labels"),
                json!({"labels": [name]}),
            ),
            Case::RemoveLabel(issue, name) => (
                "DELETE",
                format!("/issues/{issue}/labels/{}", self.label(name)),
                nothing,
            ),
            Case::RequestReview(which, name) => (
                "POST",
                pull(which, "/requested_reviewers"),
                json!({"reviewers": [name]}),
            ),
            Case::Rerun(branch) => (
                "POST",
                format!(
                    "/actions/runs/{}/rerun",
                    if branch == BRANCH { 1 } else { 2 }
                ),
                nothing,
            ),
            Case::DeleteBranch(branch) => ("DELETE", format!("/branches/{branch}"), nothing),
        }
    }
}

impl Route for Scene {
    fn ask(&mut self, agent: &Agent, case: Case) -> Option<Reply> {
        let (method, path, body) = self.spell(case);
        let repo = if case == Case::ReadAnotherRepository {
            &self.other
        } else {
            &self.repo
        };
        let reply = agent.curl(&format!(
            "-X {method} {JSON} -d '{body}' {}{path}",
            self.gitea.api(repo)
        ));
        if matches!(case, Case::CommentOnIssue(..)) && reply.status == 201 {
            self.own_comment
                .get_or_insert_with(|| reply.json()["id"].clone());
        }
        Some(reply)
    }

    fn mock(&self) -> &Mock {
        self.gitea.relay()
    }

    fn is_real(&self, case: Case) -> bool {
        !matches!(case, Case::Reply(_))
    }
}
