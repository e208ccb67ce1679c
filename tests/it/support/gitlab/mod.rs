//! A stand-in for GitLab: real git behind its URLs, and the part of its API that tests use.

mod api;
mod lfs;

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Request;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::local::{git, random};
use super::{Agent, Answer, Broker, CANARY, Forge, JSON, Mock, Reply, Repo, Shell, answer, header};
use api::Api;

pub struct GitLab {
    pub mock: Mock,
    pub url: String,
    api: Arc<Mutex<Api>>,
    disk: Arc<Shell>,
}

impl GitLab {
    pub fn start() -> Self {
        Self::at("gitlab.example.test", "")
    }

    /// Serves `host` below the path `prefix`.
    pub fn at(host: &str, prefix: &'static str) -> Self {
        let url = format!("https://{host}{prefix}");
        let (disk, api) = (Arc::new(Shell::new()), Arc::new(Mutex::new(Api::new(&url))));
        let (git, lfs) = (
            git::backend(disk.path(""), CANARY.clone()),
            lfs::backend(url.clone()),
        );
        let shared = api.clone();
        let mock = Mock::at(&url, host, move |mut request: Request<Bytes>| {
            let Some(target) = request
                .uri()
                .to_string()
                .strip_prefix(prefix)
                .map(String::from)
            else {
                return answer(404, &[], "");
            };
            *request.uri_mut() = target.parse()?;
            let is_git = target.contains(".git/");
            match header(&request, "authorization") {
                // A signed URL is its own credential.
                _ if target.starts_with("/store/") => answer(200, &[], target),
                given if given != credential(is_git) => reply(401, &json!({"message": "401"})),
                _ if is_git && target.contains("lfs/") => lfs(request),
                _ if is_git => git(request),
                _ => shared.lock().handle(&request),
            }
        });
        Self {
            mock,
            url,
            api,
            disk,
        }
    }

    /// The URL of a project in the API.
    pub fn api(&self, repo: &Repo) -> String {
        format!("{}/api/v4/projects/{}", self.url, encoded(repo))
    }

    pub fn api_by_number(&self, repo: &Repo) -> String {
        format!("{}/api/v4/projects/{}", self.url, self.get(repo, "")["id"])
    }

    /// The agent sends JSON to `line`, a method and a path below the project.
    #[track_caller]
    pub fn ask(&self, agent: &Agent, repo: &Repo, line: &str, body: &Value) -> Reply {
        let (method, path) = line.split_once(' ').unwrap();
        agent.write("body.json", body.to_string());
        let url = self.api(repo) + path;
        agent.curl(&format!("-X {method} {JSON} -d @body.json '{url}'"))
    }

    /// What it holds at a path below the project.
    #[track_caller]
    pub fn get(&self, repo: &Repo, path: &str) -> Value {
        self.directly(repo, "GET", path, json!({}))
    }

    /// Someone else adds something.
    #[track_caller]
    pub fn post(&self, repo: &Repo, path: &str, fields: Value) -> Value {
        self.directly(repo, "POST", path, fields)
    }

    /// Someone else changes something.
    #[track_caller]
    pub fn put(&self, repo: &Repo, path: &str, fields: Value) {
        self.directly(repo, "PUT", path, fields);
    }

    #[track_caller]
    fn directly(&self, repo: &Repo, method: &str, path: &str, fields: Value) -> Value {
        let path = format!("projects/{}{path}", encoded(repo));
        let found = self
            .api
            .lock()
            .route(api::MAINTAINER, method, &path, &fields);
        found.unwrap_or_else(|| panic!("no route for {method} {path}"))
    }

    /// Adds a failed pipeline with one job. Both have the id that is returned.
    pub fn run(&self, repo: &Repo, name: &str, tag: bool) -> u64 {
        self.api.lock().run(&encoded(repo), name, tag)
    }

    /// Answers every read whose path ends in this segment.
    pub fn show(&self, segment: &'static str, answer: Value) {
        self.api.lock().shown.insert(segment, answer);
    }

    /// Answers the next requests for `path` with 502.
    pub fn fail_reads(&self, path: &str, times: usize) {
        self.api.lock().failing = vec![path.to_owned(); times];
    }

    /// The quick actions that it has run.
    pub fn commands(&self) -> Vec<String> {
        self.api.lock().commands.clone()
    }

    /// [`Forge::scene`], with issue 1 open and the agent's branch pushed.
    #[track_caller]
    pub fn work(&self, more: &str) -> (Repo, Broker, Agent) {
        let (repo, broker, agent) = self.scene(more);
        self.post(&repo, "/issues", json!({"title": "It breaks"}));
        agent.push_work();
        (repo, broker, agent)
    }
}

impl Forge for GitLab {
    fn service(&self) -> String {
        self.mock.declared("forge", "gitlab") + "credential = { env = 'CANARY' }\n"
    }

    fn repo(&self) -> Repo {
        let name = format!("acme/tools/r{}", random());
        self.api.lock().add_project(&name);
        Repo::seeded(&self.disk, &self.url, name)
    }
}

fn encoded(repo: &Repo) -> String {
    repo.name.replace('/', "%2F")
}

/// git takes a token only as a password, and the API never does.
fn credential(is_git: bool) -> String {
    if is_git {
        let pair = format!("oauth2:{}", *CANARY);
        format!("Basic {}", BASE64_STANDARD.encode(pair))
    } else {
        format!("Bearer {}", *CANARY)
    }
}

fn reply(status: u16, body: &Value) -> Answer {
    let json = [("content-type", "application/json")];
    answer(status, &json, body.to_string())
}
