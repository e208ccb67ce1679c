//! What the stand-in holds, in the form that the REST API shows, and the writes that change it.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::support::Shell;

/// The account of the broad token.
pub const ROBOT: &str = "robot";

/// In every short-lived token that GitHub puts into an answer.
pub const TEMPORARY: &str = "temporary-token";

/// The log of every job.
pub const LOG: &str = "the tests passed";

pub const WHEN: &str = "2026-01-01T00:00:00Z";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Repository,
    User,
    Label,
    /// An issue or a pull request.
    Item,
    Comment,
    ReviewComment,
    Review,
    /// A run with one job, which has the same id.
    Run,
}

pub struct State {
    pub web: String,
    pub api: String,
    pub disk: Arc<Shell>,
    pub misfits: Vec<String>,
    /// Answers that a test has set, by the id of the operation that reads them.
    pub shown: HashMap<&'static str, Value>,
    /// Each with its repository's name. An object's id is its place here, counted from 1.
    pub objects: Vec<(Kind, String, Value)>,
}

impl State {
    pub fn new(web: String, api: String, disk: Shell) -> Self {
        let mut state = Self {
            web,
            api,
            disk: disk.into(),
            misfits: Vec::new(),
            shown: HashMap::new(),
            objects: Vec::new(),
        };
        for login in [ROBOT, "someone", "reviewer", "outsider"] {
            state.add(Kind::User, "", json!({"login": login, "type": "User"}));
        }
        state
    }

    pub fn add_repository(&mut self, name: &str) {
        let (owner, short) = name.split_once('/').unwrap();
        let repository = json!({
            "name": short, "full_name": name, "owner": {"login": owner}, "private": true,
            "description": format!("All about {name}"), "default_branch": "main",
            "html_url": format!("{}/{name}", self.web), "temp_clone_token": TEMPORARY,
        });
        self.add(Kind::Repository, name, repository);
        for label in ["bug", "deploy"] {
            self.add(Kind::Label, name, json!({"name": label, "color": "aabbcc"}));
        }
    }

    /// A finished run for `branch` of the repository `from`. Gives its id.
    pub fn add_run(&mut self, repo: &str, branch: &str, from: &str) -> u64 {
        let url = format!(
            "{}/repos/{repo}/actions/runs/{}",
            self.api,
            self.objects.len() + 1
        );
        let run = json!({
            "name": "CI", "workflow_id": 1, "event": "push", "run_attempt": 1, "head_branch": branch,
            "status": "completed", "conclusion": "success", "created_at": WHEN, "updated_at": WHEN,
            "repository": self.repository(repo), "head_repository": self.repository(from),
            "jobs_url": format!("{url}/jobs"), "url": url,
        });
        self.add(Kind::Run, repo, run)["id"].as_u64().unwrap()
    }

    pub fn all(&self, repo: &str, kind: Kind) -> impl Iterator<Item = &Value> {
        let found = self
            .objects
            .iter()
            .filter(move |object| object.0 == kind && object.1 == repo);
        found.map(|object| &object.2)
    }

    /// What is said on an issue or a pull request.
    pub fn on(&self, repo: &str, kind: Kind, number: &str) -> Vec<Value> {
        let is_there = |remark: &&Value| {
            remark["issue_url"]
                .as_str()
                .unwrap()
                .ends_with(&format!("/{number}"))
        };
        self.all(repo, kind).filter(is_there).cloned().collect()
    }

    pub fn repository(&self, name: &str) -> Option<&Value> {
        self.all(name, Kind::Repository).next()
    }

    /// By its number if it is an item, by its name if it has no other key, or else by its id.
    pub fn find(&mut self, repo: &str, kind: Kind, key: &str) -> Option<&mut Value> {
        let field = match kind {
            Kind::Item => "number",
            Kind::User => "login",
            Kind::Label => "name",
            Kind::Repository => "full_name",
            _ => "id",
        };
        let mut objects = self.objects.iter_mut();
        let found = objects
            .find(|object| object.0 == kind && object.1 == repo && text(&object.2[field]) == key);
        found.map(|object| &mut object.2)
    }

    /// The standard output of git in a repository, if it succeeds.
    pub fn git(&self, repo: &str, arguments: &str) -> Option<Vec<u8>> {
        let ran = self.disk.run(&format!("git -C {repo}.git {arguments}"));
        ran.succeeded.then_some(ran.stdout)
    }

    pub fn tip(&self, repo: &str, branch: &str) -> Option<String> {
        let tip = self.git(
            repo,
            &format!("rev-parse --verify -q 'refs/heads/{branch}'"),
        )?;
        Some(String::from_utf8(tip).ok()?.trim().to_owned())
    }

    /// Carries out an operation of the REST API. `path` has its parameters after the repository.
    pub fn write(
        &mut self,
        operation: &str,
        repo: &str,
        path: &[&str],
        body: &Value,
        by: &str,
    ) -> Option<(u16, Value)> {
        let mut new =
            json!({"body": "", "user": self.find("", Kind::User, by)?, "created_at": WHEN});
        merge(&mut new, body);
        let created = match operation {
            "issues/create" => self.open(repo, new)?,
            "pulls/create" => self.propose(repo, new)?,
            "issues/create-comment" => self.remark(Kind::Comment, repo, path[0], new)?,
            "pulls/create-review-comment" => {
                self.remark(Kind::ReviewComment, repo, path[0], new)?
            }
            "pulls/create-reply-for-review-comment" => {
                new["in_reply_to_id"] =
                    self.find(repo, Kind::ReviewComment, path[1])?["id"].clone();
                self.remark(Kind::ReviewComment, repo, path[0], new)?
            }
            "pulls/create-review" => {
                return Some((200, self.remark(Kind::Review, repo, path[0], new)?));
            }
            "actions/re-run-workflow"
            | "actions/re-run-workflow-failed-jobs"
            | "actions/re-run-job-for-workflow-run" => {
                let run = self.find(repo, Kind::Run, path[0])?;
                run["run_attempt"] = (run["run_attempt"].as_u64()? + 1).into();
                json!({})
            }
            "pulls/merge" => return self.land(repo, path[0], &body["sha"]),
            "issues/delete-comment" => {
                let id: usize = self.find(repo, Kind::Comment, path[0])?["id"]
                    .as_u64()?
                    .try_into()
                    .ok()?;
                // Ids are places in the list, so it only leaves its repository.
                self.objects[id - 1].1.clear();
                return Some((204, Value::Null));
            }
            "issues/update-comment" => {
                return Some((200, merge(self.find(repo, Kind::Comment, path[0])?, body)));
            }
            "pulls/update-review-comment" => {
                return Some((
                    200,
                    merge(self.find(repo, Kind::ReviewComment, path[0])?, body),
                ));
            }
            _ => {
                return Some((
                    200,
                    change(
                        self.find(repo, Kind::Item, path.first()?)?,
                        operation,
                        path,
                        body,
                    )?,
                ));
            }
        };
        Some((201, created))
    }

    /// Every method ends as a fast-forward.
    fn land(&mut self, repo: &str, number: &str, pinned: &Value) -> Option<(u16, Value)> {
        let pull = self.find(repo, Kind::Item, number)?.clone();
        let tip = self.tip(repo, &text(&pull["head"]["ref"]))?;
        if pinned.as_str().is_some_and(|pinned| pinned != tip) {
            return Some((409, json!({"message": "Head branch was modified."})));
        }
        self.git(
            repo,
            &format!("branch -f {} {tip}", text(&pull["base"]["ref"])),
        )?;
        let merged = json!({"merged": true, "state": "closed", "merge_commit_sha": tip});
        merge(self.find(repo, Kind::Item, number)?, &merged);
        Some((
            200,
            json!({"merged": true, "sha": tip, "message": "Merged."}),
        ))
    }

    fn propose(&mut self, repo: &str, mut pull: Value) -> Option<Value> {
        for end in ["head", "base"] {
            let branch = pull[end].as_str()?.rsplit(':').next()?;
            pull[end] = json!({"ref": branch, "sha": self.tip(repo, branch)?, "repo": self.repository(repo)});
        }
        let defaults = json!({"pull_request": {}, "merged": false, "draft": pull["draft"] == true, "requested_reviewers": []});
        self.open(repo, merge(&mut pull, &defaults))
    }

    fn open(&mut self, repo: &str, mut item: Value) -> Option<Value> {
        let number = self.all(repo, Kind::Item).count() + 1;
        let page = if item["head"].is_null() {
            "issues"
        } else {
            "pull"
        };
        let given = json!({
            "number": number, "state": "open", "labels": named("name", &item["labels"]),
            "html_url": format!("{}/{repo}/{page}/{number}", self.web),
            "repository_url": format!("{}/repos/{repo}", self.api),
        });
        Some(self.add(Kind::Item, repo, merge(&mut item, &given)))
    }

    fn remark(&mut self, kind: Kind, repo: &str, number: &str, mut remark: Value) -> Option<Value> {
        let page = text(&self.find(repo, Kind::Item, number)?["html_url"]);
        let urls = json!({
            "issue_url": format!("{}/repos/{repo}/issues/{number}", self.api),
            "pull_request_url": format!("{}/repos/{repo}/pulls/{number}", self.api),
            "html_url": format!("{page}#issuecomment-{}", self.objects.len() + 1),
        });
        Some(self.add(kind, repo, merge(&mut remark, &urls)))
    }

    fn add(&mut self, kind: Kind, repo: &str, mut object: Value) -> Value {
        let id = self.objects.len() + 1;
        merge(
            &mut object,
            &json!({"id": id, "node_id": format!("N_{id}")}),
        );
        self.objects.push((kind, repo.to_owned(), object.clone()));
        object
    }
}

/// The writes to an issue or a pull request that is already there.
fn change(item: &mut Value, operation: &str, path: &[&str], body: &Value) -> Option<Value> {
    let (labels, people) = (
        named("name", &body["labels"]),
        named("login", &body["reviewers"]),
    );
    let (list, adds, removes) = match operation {
        "issues/update" | "pulls/update" => {
            let mut body = body.clone();
            if let Some(base) = body.as_object_mut()?.remove("base") {
                item["base"]["ref"] = base;
            }
            if body.get("labels").is_some() {
                body["labels"] = labels.into();
            }
            return Some(merge(item, &body));
        }
        "issues/add-labels" => ("labels", labels, Vec::new()),
        "issues/set-labels" | "issues/remove-all-labels" => {
            ("labels", labels, item["labels"].as_array()?.clone())
        }
        "issues/remove-label" => ("labels", Vec::new(), vec![json!({"name": path[1]})]),
        "pulls/request-reviewers" => ("requested_reviewers", people, Vec::new()),
        "pulls/remove-requested-reviewers" => ("requested_reviewers", Vec::new(), people),
        _ => return None,
    };
    let entries = item[list].as_array_mut()?;
    entries.retain(|entry| !removes.contains(entry) && !adds.contains(entry));
    entries.extend(adds);
    Some(if list == "labels" {
        item[list].clone()
    } else {
        item.clone()
    })
}

pub fn merge(object: &mut Value, fields: &Value) -> Value {
    let fields = fields.as_object().cloned().unwrap_or_default();
    object.as_object_mut().unwrap().extend(fields);
    object.clone()
}

/// Text without its quotes, or a number's digits.
pub fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn named(key: &str, names: &Value) -> Vec<Value> {
    list(names).map(|name| json!({key: name})).collect()
}
