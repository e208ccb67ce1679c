//! Where GitLab shows what writes have made.

use serde_json::Value;

use super::{GitLab, notes::NEW_THREAD, project, writes::path_of};
use crate::{
    dialect::{Made, Objects},
    effect::{Act, Item, RepoName},
};

impl Objects for GitLab {
    fn closing(&self) -> (http::Method, Value) {
        (
            http::Method::PUT,
            serde_json::json!({"state_event": "close"}),
        )
    }

    /// All but discussions come newest first, and in every state.
    fn list(&self, repo: &RepoName, act: &Act) -> Option<String> {
        let list = match act {
            Act::PullRequest { .. } => "merge_requests".to_owned(),
            Act::Issue { .. } => "issues".to_owned(),
            Act::Reply { on, .. } if starts_thread(act) => format!("{}/discussions", path_of(*on)),
            Act::Comment { on, .. } | Act::Reply { on, .. } => format!("{}/notes", path_of(*on)),
            Act::Review { number, .. } => format!("{}/notes", path_of(Item::MergeRequest(*number))),
            _ => return None,
        };
        Some(format!("{}/{list}", project::path(repo)))
    }

    fn object(&self, repo: &RepoName, act: &Act, made: &Made) -> Option<String> {
        let id = if starts_thread(act) {
            made.node.clone()?
        } else {
            made.number?.to_string()
        };
        Some(format!("{}/{id}", self.list(repo, act)?))
    }

    fn item(&self, repo: &RepoName, number: u64, is_pull_request: bool) -> String {
        let item = if is_pull_request {
            Item::MergeRequest(number)
        } else {
            Item::Issue(number)
        };
        format!("{}/{}", project::path(repo), path_of(item))
    }

    fn comment(&self, repo: &RepoName, act: &Act, made: &Made) -> Option<String> {
        let (Act::Comment { on, .. } | Act::Reply { on, .. }) = act else {
            return None;
        };
        Some(format!(
            "{}/{}/notes/{}",
            project::path(repo),
            path_of(*on),
            made.number?
        ))
    }

    fn made(&self, act: &Act, object: &Value) -> Made {
        let key = if act.is_remark() { "id" } else { "iid" };
        Made {
            number: first_note(object)[key].as_u64(),
            node: object["id"].as_str().map(str::to_owned),
            url: object["web_url"].as_str().map(str::to_owned),
            ..Made::default()
        }
    }

    fn written<'v>(&self, object: &'v Value) -> (&'v Value, &'v Value) {
        let object = first_note(object);
        let text = object.get("body").unwrap_or(&object["description"]);
        (text, &object["author"]["id"])
    }
}

fn starts_thread(act: &Act) -> bool {
    matches!(act, Act::Reply { thread, .. } if thread.starts_with(NEW_THREAD))
}

/// A discussion stands for the note that started it; anything else, for itself.
fn first_note(object: &Value) -> &Value {
    object.pointer("/notes/0").unwrap_or(object)
}
