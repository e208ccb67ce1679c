//! The stand-in's REST API. Everything is an entry of a list that is named by its path.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::Request;
use regex::Regex;
use serde_json::{Value, json};

use super::reply;
use crate::support::{Answer, answer};

const USERS: [&str; 4] = ["bot", "maintainer", "reviewer", "outsider"];
/// Whose token the broker holds.
const BOT: u64 = 1;
pub const MAINTAINER: u64 = 2;

const TIME: &str = "2024-01-02T03:04:05Z";

pub struct Api {
    url: String,
    projects: Vec<String>,
    lists: BTreeMap<String, Vec<Value>>,
    last_id: u64,
    pub commands: Vec<String>,
    pub failing: Vec<String>,
    /// Answers that a test has set, by the last segment of their path.
    pub shown: BTreeMap<&'static str, Value>,
}

/// One request, as far as it is about a project.
struct Call<'a> {
    project: u64,
    user: u64,
    fields: &'a Value,
}

impl Api {
    pub fn new(url: &str) -> Self {
        Self {
            url: url.to_owned(),
            projects: Vec::new(),
            lists: BTreeMap::new(),
            last_id: 100,
            commands: Vec::new(),
            failing: Vec::new(),
            shown: BTreeMap::new(),
        }
    }

    pub fn add_project(&mut self, name: &str) {
        self.projects.push(name.to_owned());
    }

    pub fn handle(&mut self, request: &Request<Bytes>) -> Answer {
        let (method, path) = (request.method().as_str(), request.uri().path());
        let mut fields = serde_json::from_slice(request.body()).unwrap_or(json!({}));
        for (name, value) in form_urlencoded::parse(request.uri().query().unwrap_or("").as_bytes())
        {
            fields[&*name] = value.into();
        }
        if self.failing.pop_if(|failing| failing == path).is_some() {
            return answer(502, &[], "");
        }
        if path.ends_with("/artifacts") {
            let signed = format!("{}/store/artifacts.zip?signature=1", self.url);
            return answer(302, &[("location", &signed)], "");
        }
        let Some(below) = path.strip_prefix("/api/v4/") else {
            return answer(200, &[], format!("The file at {path}\n"));
        };
        match self.route(BOT, method, below, &fields) {
            None => reply(404, &json!({"message": "404 Not Found"})),
            Some(Value::Null) => answer(204, &[], ""),
            Some(Value::String(text)) => answer(200, &[("content-type", "text/plain")], text),
            Some(Value::Array(all)) => page(&all, &fields, &format!("{}{path}", self.url)),
            Some(one) => reply(if method == "POST" { 201 } else { 200 }, &one),
        }
    }

    pub fn route(&mut self, by: u64, method: &str, path: &str, fields: &Value) -> Option<Value> {
        match (method, &*Vec::from_iter(path.split('/'))) {
            ("GET", ["user"]) => user(by),
            ("GET", ["users", id]) => user(id.parse().ok()?),
            ("GET", ["users"]) => {
                let all = (1..).map_while(user);
                Some(all.filter(|user| matches(user, fields)).collect())
            }
            ("GET", ["version" | "metadata"]) => Some(json!({"version": "18.6.0"})),
            (_, ["projects", id, rest @ ..]) => {
                let (project, user) = (self.project_id(id)?, by);
                let call = Call {
                    project,
                    user,
                    fields,
                };
                match method {
                    "GET" => self.read(&call, rest),
                    _ => self.write(&call, method, rest),
                }
            }
            _ => None,
        }
    }

    pub fn run(&mut self, project: &str, name: &str, tag: bool) -> u64 {
        let (project, id) = (self.project_id(project).unwrap(), self.next_id());
        let run = json!({
            "id": id, "project_id": project, "ref": name, "tag": tag, "name": "tests",
            "stage": "test", "status": "failed", "retries": 0, "user": user(MAINTAINER),
            "created_at": TIME, "pipeline": {"id": id}, "sha": "0".repeat(40),
        });
        for list in ["pipelines", "jobs"] {
            self.list(project, &[list]).push(run.clone());
        }
        id
    }

    fn read(&mut self, call: &Call<'_>, path: &[&str]) -> Option<Value> {
        let project = call.project;
        match *path {
            [] => Some(self.project(project)),
            [.., last] if self.shown.contains_key(last) => self.shown.get(last).cloned(),
            ["jobs", id, "trace"] => Some(format!("Job {id}: 1 test failed\n").into()),
            ["pipelines", id, "jobs"] => Some(json!([self.entry(project, &["jobs"], id)?])),
            ["pipelines", "latest"] => self.read(call, &["pipelines"])?.get(0).cloned(),
            ["repository", "commits", name] => {
                let name = name.replace("%2F", "/");
                let mut pipelines = self.list(project, &["pipelines"]).iter();
                Some(
                    json!({"id": "0".repeat(40), "last_pipeline": pipelines.rfind(|p| p["ref"] == name || p["sha"] == name)}),
                )
            }
            ["merge_requests", _, "approval_state"] => Some(json!({"rules": []})),
            [kind, number, "discussions"] => Some(self.threads(project, kind, number).into()),
            [kind, number, "discussions", id] => {
                let mut threads = self.threads(project, kind, number).into_iter();
                threads.find(|thread| thread["id"] == id)
            }
            [_] | [_, _, _] => {
                let newest_first = self.list(project, path).iter().rev();
                let found = newest_first.filter(|entry| matches(entry, call.fields));
                Some(found.cloned().collect())
            }
            [ref list @ .., id] => self.entry(project, list, id).cloned(),
        }
    }

    fn write(&mut self, call: &Call<'_>, method: &str, path: &[&str]) -> Option<Value> {
        let (project, fields) = (call.project, call.fields);
        self.run_commands(fields);
        match (method, path) {
            ("POST", [kind @ ("issues" | "merge_requests")]) => Some(self.open(call, kind)),
            ("POST", [kind @ ("jobs" | "pipelines"), id, "retry"]) => {
                let run = self.entry(project, &[kind], id)?;
                run["retries"] = (run["retries"].as_u64()? + 1).into();
                Some(run.clone())
            }
            ("POST", [_, _, "notes" | "draft_notes"]) => Some(self.note(call, path, None)),
            ("POST", [kind, number, "discussions"]) => {
                self.note(call, &[kind, number, "notes"], None);
                self.threads(project, kind, number).pop()
            }
            ("POST", [kind, number, "discussions", thread, "notes"]) => {
                Some(self.note(call, &[kind, number, "notes"], Some(thread)))
            }
            ("POST", [kind, number, "draft_notes", "bulk_publish"]) => {
                let fields = &json!({"body": fields["note"], "review": fields["reviewer_state"]});
                self.note(&Call { fields, ..*call }, &[kind, number, "notes"], None);
                Some(Value::Null)
            }
            ("PUT", [kind, number, "discussions", thread]) => {
                let mut notes = self.list(project, &[kind, number, "notes"]).iter_mut();
                apply(notes.find(|note| note["thread"] == *thread)?, fields);
                self.read(call, path)
            }
            ("PUT", ["merge_requests", number, "merge"]) => {
                let request = self.entry(project, &["merge_requests"], number)?;
                request["state"] = "merged".into();
                Some(request.clone())
            }
            ("DELETE", [list @ .., id]) => {
                let gone = self.entry(project, list, id)?.clone();
                self.list(project, list).retain(|entry| *entry != gone);
                Some(Value::Null)
            }
            ("PUT", [list @ .., id]) => {
                let entry = self.entry(project, list, id)?;
                apply(entry, fields);
                Some(entry.clone())
            }
            _ => None,
        }
    }

    /// Keener than GitLab: it trims first, and runs commands in code blocks and quotes too.
    fn run_commands(&mut self, fields: &Value) {
        let command = Regex::new(r"(?mi)^/([a-z_]+)( .*)?\s*$").unwrap();
        for text in ["description", "body", "note"].map(|name| fields[name].as_str()) {
            let text = text.unwrap_or_default().trim().replace('\r', "");
            let found = command.captures_iter(&text);
            (self.commands).extend(found.map(|found| found[1].to_lowercase()));
        }
    }

    fn open(&mut self, call: &Call<'_>, kind: &str) -> Value {
        let (project, id) = (call.project, self.next_id());
        let number = self.list(project, &[kind]).len() + 1;
        let home = self.project(project)["web_url"]
            .as_str()
            .unwrap()
            .to_owned();
        let mut item = json!({
            "id": id, "iid": number, "project_id": project, "source_project_id": project,
            "target_project_id": project, "state": "opened", "author": user(call.user),
            "labels": [], "reviewers": [], "issue_type": "issue", "created_at": TIME,
            "web_url": format!("{home}/-/{kind}/{number}"), "references": {"full": home},
            "user": {"can_merge": true},
        });
        apply(&mut item, call.fields);
        self.list(project, &[kind]).push(item.clone());
        item
    }

    fn note(&mut self, call: &Call<'_>, list: &[&str], thread: Option<&str>) -> Value {
        let id = self.next_id();
        let thread = thread.map_or(format!("{id:040x}"), String::from);
        let mut note =
            json!({"id": id, "thread": thread, "author": user(call.user), "created_at": TIME});
        apply(&mut note, call.fields);
        self.list(call.project, list).push(note.clone());
        note
    }

    fn threads(&mut self, project: u64, kind: &str, number: &str) -> Vec<Value> {
        let mut threads = BTreeMap::<_, Vec<_>>::new();
        for note in self.list(project, &[kind, number, "notes"]).iter() {
            let id = note["thread"].as_str().unwrap();
            threads.entry(id).or_default().push(note);
        }
        let thread = |(id, notes)| json!({"id": id, "notes": notes});
        threads.into_iter().map(thread).collect()
    }

    fn project(&self, id: u64) -> Value {
        let name = &self.projects[id as usize - 1];
        let url = format!("{}/{name}", self.url);
        json!({
            "id": id, "path_with_namespace": name, "default_branch": "main", "web_url": url,
            "http_url_to_repo": format!("{url}.git"), "issues_enabled": true,
            "merge_requests_enabled": true, "merge_requests_access_level": "enabled",
            "issues_access_level": "enabled", "runners_token": "registers-runners",
        })
    }

    /// As on GitLab, a slash in the name has to be encoded.
    fn project_id(&self, id: &str) -> Option<u64> {
        let name = id.to_lowercase().replace("%2f", "/");
        let mut numbered = (1..).zip(&self.projects);
        let found = numbered.find(|(number, own)| **own == name || id.parse() == Ok(*number));
        found.map(|(number, _)| number)
    }

    fn list(&mut self, project: u64, path: &[&str]) -> &mut Vec<Value> {
        let name = format!("{project}/{}", path.join("/"));
        self.lists.entry(name).or_default()
    }

    fn entry(&mut self, project: u64, list: &[&str], id: &str) -> Option<&mut Value> {
        let id: u64 = id.parse().ok()?;
        let mut entries = self.list(project, list).iter_mut();
        entries.find(|entry| *entry.get("iid").unwrap_or(&entry["id"]) == id)
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

fn user(id: u64) -> Option<Value> {
    let name = USERS.get((id as usize).checked_sub(1)?)?;
    Some(json!({"id": id, "username": name, "name": name, "email": format!("{name}@example.test")}))
}

fn matches(entry: &Value, filters: &Value) -> bool {
    let names = ["username", "state", "source_branch", "ref"];
    (names.iter()).all(|name| [&Value::Null, &json!("all"), &entry[name]].contains(&&filters[name]))
}

fn apply(object: &mut Value, fields: &Value) {
    for (name, value) in fields.as_object().unwrap() {
        let names = || {
            value
                .as_str()
                .unwrap()
                .split_terminator(',')
                .map(Value::from)
        };
        match name.as_str() {
            "labels" => object["labels"] = names().collect(),
            "add_labels" | "remove_labels" => {
                let labels = object["labels"].as_array_mut().unwrap();
                labels.retain(|label| !names().any(|name| name == *label));
                labels.extend(names().filter(|_| name == "add_labels"));
            }
            "reviewer_ids" => {
                let ids = value.as_array().unwrap().iter();
                object["reviewers"] = ids.filter_map(|id| user(id.as_u64()?)).collect();
            }
            "state_event" if value == "close" => object["state"] = "closed".into(),
            "state_event" => object["state"] = "opened".into(),
            _ => object[name] = value.clone(),
        }
    }
}

fn page(all: &[Value], fields: &Value, url: &str) -> Answer {
    let number = |name: &str| fields[name].as_str().and_then(|text| text.parse().ok());
    let (page, size) = (
        number("page").unwrap_or(1),
        number("per_page").unwrap_or(20),
    );
    let entries = all.chunks(size).nth(page - 1).unwrap_or_default();
    let mut response = reply(200, &json!(entries))?;
    if page * size < all.len() {
        let next = page + 1;
        let link = format!("<{url}?page={next}&per_page={size}>; rel=\"next\"");
        response.headers_mut().insert("link", link.parse()?);
        response.headers_mut().insert("x-next-page", next.into());
    }
    Ok(response)
}
