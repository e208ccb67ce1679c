//! The table on the GitLab stand-in, over REST: with the project named by path, and by number.

use serde_json::{Value, json};

use super::{Case, Network, Pull, Route};
use crate::support::*;

struct Scene {
    gitlab: GitLab,
    repo: Repo,
    other: Repo,
    by_number: bool,
    their_comment: Value,
    own_comment: Option<Value>,
    /// For [`BRANCH`], and for main.
    runs: [u64; 2],
}

#[test]
fn the_table_holds_by_path() {
    check(false, Network::Sound);
}

#[test]
fn the_table_holds_by_number() {
    check(true, Network::Sound);
}

#[test]
fn it_holds_when_answers_and_requests_are_lost() {
    check(false, Network::Lossy);
}

fn check(by_number: bool, network: Network) {
    let gitlab = GitLab::start();
    let (repo, broker, agent) = gitlab.work(&super::rules("!1"));
    let mut scene = Scene::furnish(gitlab, repo, by_number);
    super::check(&mut scene, &agent, network);

    let held = |path: &str, names| fields(&scene.gitlab.get(&scene.repo, path), names);
    let summary = ["title", "state"];
    assert_eq!(held("/merge_requests/3", &summary), "Ready closed");
    assert_eq!(held("/merge_requests/1", &summary), "granted opened");
    assert!(held("/merge_requests/3", &["reviewers"]).contains("username:reviewer"));
    assert_eq!(held("/issues/1", &["labels"]), "[bug]");
    assert_eq!(held("/issues/3", &["title", "labels"]), "A follow-up [bug]");
    let own_comment = format!("/issues/1/notes/{}", scene.own_comment.as_ref().unwrap());
    assert_eq!(held(&own_comment, &["body"]), "Edited.");
    let retries = scene
        .runs
        .map(|id| held(&format!("/jobs/{id}"), &["retries"]));
    assert_eq!(retries, ["2", "0"]);
    let thread = &scene
        .gitlab
        .get(&scene.repo, "/merge_requests/1/discussions")[0]["notes"];
    assert!(thread[0]["resolved"] == true && thread[1].is_object());
    assert!(scene.repo.tip(BRANCH).is_none() && scene.repo.tip("release").is_some());

    super::undo_comment_and_issue(&broker);
    assert_eq!(held("/issues/3", &["state"]), "closed");
    assert_eq!(
        scene
            .gitlab
            .get(&scene.repo, "/issues/1/notes")
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

impl Scene {
    fn furnish(gitlab: GitLab, repo: Repo, by_number: bool) -> Self {
        let post = |path: &str, body| gitlab.post(&repo, path, body);
        post("/issues", json!({"title": "Another"}));
        let their_comment = post("/issues/1/notes", json!({"body": "Theirs."}))["id"].clone();
        repo.meanwhile("git push -q origin @:refs/heads/release");
        for branch in ["granted", "other"] {
            let request = json!({"title": branch, "source_branch": branch});
            let number = &post("/merge_requests", request)["iid"];
            let threads = format!("/merge_requests/{number}/discussions");
            post(&threads, json!({"body": "Why?"}));
        }
        Self {
            runs: [BRANCH, "main"].map(|name| gitlab.run(&repo, name, false)),
            other: gitlab.repo(),
            gitlab,
            repo,
            by_number,
            their_comment,
            own_comment: None,
        }
    }

    fn thread(&self, which: Pull) -> String {
        let threads = pull(which, "/discussions");
        let first = &self.gitlab.get(&self.repo, &threads)[0]["id"];
        format!("{threads}/{}", first.as_str().unwrap())
    }

    fn spell(&self, case: Case) -> (&'static str, String, Value) {
        let (text, nothing) = (json!({"body": "Edited."}), json!({}));
        let edit = |which, fields| ("PUT", pull(which, ""), fields);
        let relabel = |issue, fields| ("PUT", format!("/issues/{issue}"), fields);
        let note = |id: &Value| format!("/issues/1/notes/{id}");
        match case {
            Case::Read | Case::ReadAnotherRepository => ("GET", "/issues/1".into(), nothing),
            Case::Open { head, base } => (
                "POST",
                "/merge_requests".into(),
                json!({"title": "Draft: Fix", "source_branch": head, "target_branch": base}),
            ),
            Case::Retitle(which) => edit(which, json!({"title": "Draft: Better"})),
            Case::Retarget(which, base) => edit(which, json!({"target_branch": base})),
            Case::MarkReady(which) => edit(which, json!({"title": "Ready"})),
            Case::Close(which) => edit(which, json!({"state_event": "close"})),
            Case::Merge(which) => ("PUT", pull(which, "/merge"), nothing),
            Case::CommentOnIssue(issue, body) => (
                "POST",
                format!("/issues/{issue}/notes"),
                json!({"body": body}),
            ),
            Case::CommentOnPull(which) => ("POST", pull(which, "/notes"), text),
            Case::EditOwnComment => ("PUT", note(self.own_comment.as_ref().unwrap()), text),
            Case::EditTheirComment => ("PUT", note(&self.their_comment), text),
            Case::Reply(which) => ("POST", self.thread(which) + "/notes", text),
            Case::Resolve(which) => ("PUT", self.thread(which), json!({"resolved": true})),
            Case::Review(which) => (
                "POST",
                pull(which, "/draft_notes/bulk_publish"),
                json!({"note": "Fine.", "reviewer_state": "reviewed"}),
            ),
            Case::Approve(which) => ("POST", pull(which, "/approve"), nothing),
            Case::OpenIssue(title) => (
                "POST",
                "/issues".into(),
                json!({"title": title, "labels": "bug"}),
            ),
            Case::AddLabel(issue, name) => relabel(issue, json!({"add_labels": name})),
            Case::RemoveLabel(issue, name) => relabel(issue, json!({"remove_labels": name})),
            Case::RequestReview(which, name) => {
                let id = if name == "reviewer" { 3 } else { 4 };
                edit(which, json!({"reviewer_ids": [id]}))
            }
            Case::Rerun(branch) => {
                let id = self.runs[usize::from(branch != BRANCH)];
                ("POST", format!("/jobs/{id}/retry"), nothing)
            }
            Case::DeleteBranch(branch) => {
                let branch = branch.replace('/', "%2F");
                ("DELETE", format!("/repository/branches/{branch}"), nothing)
            }
        }
    }
}

impl Route for Scene {
    fn ask(&mut self, agent: &Agent, case: Case) -> Option<Reply> {
        let (method, path, body) = self.spell(case);
        let repo = match case {
            Case::ReadAnotherRepository => &self.other,
            _ => &self.repo,
        };
        let project = if self.by_number {
            self.gitlab.api_by_number(repo)
        } else {
            self.gitlab.api(repo)
        };
        let reply = agent.curl(&format!("-X {method} {JSON} -d '{body}' {project}{path}"));
        if matches!(case, Case::CommentOnIssue(..)) && reply.status == 201 {
            self.own_comment
                .get_or_insert_with(|| reply.json()["id"].clone());
        }
        Some(reply)
    }

    fn mock(&self) -> &Mock {
        &self.gitlab.mock
    }
}

fn pull(which: Pull, rest: &str) -> String {
    let number = match which {
        Pull::Granted => 1,
        Pull::Other => 2,
        Pull::Own => 3,
    };
    format!("/merge_requests/{number}{rest}")
}
