//! The Gitea that `tests/with-gitea` started. All tests share it, each with repositories of its own.

use std::env::var;
use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use serde_json::{Value, json};

use super::local::random;
use super::{Answer, Forge, JSON, Mock, Reply, Repo, Shell, answer, skip};

pub struct Gitea {
    pub url: String,
    /// The administrator whose token the broker holds.
    pub user: String,
    /// What the agent and the broker call it.
    public_url: String,
    relay: Option<Mock>,
    outside: Arc<Shell>,
}

pub fn token() -> Option<String> {
    var("TEST_GITEA_TOKEN").ok()
}

impl Gitea {
    /// `None`, after saying that the test is skipped, if there is no Gitea.
    pub fn find() -> Option<Self> {
        let Ok(url) = var("TEST_GITEA_URL") else {
            skip("Gitea (tests/run starts one)");
            return None;
        };
        let mut outside = Shell::new();
        for name in ["GIT_SSL_CAINFO", "CURL_CA_BUNDLE"] {
            let ca = var("TEST_GITEA_CA").unwrap();
            outside.env.insert(name.into(), ca);
        }
        Some(Self {
            public_url: url.clone(),
            url,
            user: var("TEST_GITEA_USER").unwrap(),
            relay: None,
            outside: Arc::new(outside),
        })
    }

    /// The same, reached by the broker through a mock that can record and fail.
    pub fn relayed() -> Option<Self> {
        let mut gitea = Self::find()?;
        let (url, outside) = (gitea.url.clone(), gitea.outside.clone());
        let handler = move |request| forward(&outside, &url, &request);
        gitea.relay = Some(Mock::at(&gitea.url, "127.0.0.1", handler));
        Some(gitea)
    }

    /// The relay itself plays the routes that Gitea gained after the version under test: replying
    /// to and resolving threads, and rerunning. Run 1 is for the task's branch, run 2 for main.
    pub fn with_newer_routes(mut self) -> Self {
        let (url, outside) = (self.url.clone(), self.outside.clone());
        let handler = move |request: Request<Bytes>| {
            let played = match request.uri().path().rsplit('/').collect::<Vec<_>>()[..] {
                ["replies" | "resolve" | "rerun", ..] => json!({"id": 1_000_000}),
                ["1", "runs", ..] => json!({"head_branch": super::BRANCH}),
                ["2", "runs", ..] => json!({"head_branch": "main"}),
                _ => return forward(&outside, &url, &request),
            };
            answer(200, &[], played.to_string())
        };
        self.relay = Some(Mock::at(&self.url, "127.0.0.1", handler));
        self
    }

    /// The same under a host name, for git-lfs, which uses no proxy for a loopback address.
    pub fn named() -> Option<Self> {
        let mut gitea = Self::find()?;
        gitea.public_url = gitea.url.replace("127.0.0.1", "gitea.example.test");
        Some(gitea)
    }

    pub fn relay(&self) -> &Mock {
        self.relay.as_ref().unwrap()
    }

    /// The URL of a repository's REST API.
    pub fn api(&self, repo: &Repo) -> String {
        format!("{}/api/v1/repos/{}", self.url, repo.name)
    }

    /// Reads from a repository's API as the administrator, past the broker.
    #[track_caller]
    pub fn get(&self, repo: &Repo, path: &str) -> Value {
        let url = format!("'{}{path}'", self.api(repo));
        self.as_admin(&url).is(200).json()
    }

    /// Writes as the administrator, past the broker. `path` is below `/api/v1`.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: Value) -> Reply {
        let url = format!("{}/api/v1{path}", self.url);
        let reply = self.as_admin(&format!("-X {method} {JSON} -d '{body}' {url}"));
        assert!(reply.status < 300, "{reply:?}");
        reply
    }

    pub fn repo_with(&self, hash: &str, first_commit: bool) -> Repo {
        let short = format!("r{}", random());
        let options = json!({"name": short, "private": true, "auto_init": first_commit,
                             "readme": "Default", "default_branch": "main", "object_format_name": hash});
        self.send("POST", "/user/repos", options);
        let name = format!("{}/{short}", self.user);
        let url = format!("{}/{name}.git", self.url);
        let login = format!("://{}:{}@", self.user, token().unwrap());
        Repo {
            name,
            direct: url.replace("://", &login),
            url: url.replace(&self.url, &self.public_url),
            outside: self.outside.clone(),
        }
    }

    /// Whether the repository's LFS store has the object.
    pub fn holds_lfs(&self, repo: &Repo, oid: &str) -> bool {
        // Its LFS server takes only Basic authentication.
        let url = format!("{}/info/lfs/objects/{oid}", repo.direct);
        let status = self.outside.curl(&url).status;
        assert!(matches!(status, 200 | 404), "{status}");
        status == 200
    }

    /// Opens an issue. A repository's first is number 1.
    pub fn open_issue(&self, repo: &Repo) {
        let path = format!("/repos/{}/issues", repo.name);
        self.send("POST", &path, json!({"title": "It is broken"}));
    }

    pub fn add_user(&self) -> String {
        self.add_named_user(&format!("u{}", random()))
    }

    pub fn add_named_user(&self, name: &str) -> String {
        let email = format!("{name}@example.test");
        let user = json!({"username": name, "email": email, "password": random(),
                          "must_change_password": false});
        let url = format!("{}/api/v1/admin/users", self.url);
        let reply = self.as_admin(&format!("{JSON} -d '{user}' {url}"));
        // Tests share the server, so another may have added this name.
        assert!(
            reply.status == 201 || reply.text().contains("already exists"),
            "{reply:?}"
        );
        name.to_owned()
    }

    /// Every comment in the repository, oldest first.
    pub fn comments(&self, repo: &Repo) -> Vec<Value> {
        serde_json::from_value(self.get(repo, "/issues/comments")).unwrap()
    }

    #[track_caller]
    fn as_admin(&self, arguments: &str) -> Reply {
        let authorization = format!("-H 'Authorization: token {}'", token().unwrap());
        self.outside.curl(&format!("{authorization} {arguments}"))
    }
}

impl Forge for Gitea {
    fn service(&self) -> String {
        let table = match &self.relay {
            Some(relay) => relay.declared("forge", "gitea"),
            None => format!(
                "[services.forge]\nkind = 'gitea'\nurl = '{}'\nconnect_to = '{}'\nca_file = '{}'\n",
                self.public_url,
                self.url.trim_start_matches("https://"),
                self.outside.env["CURL_CA_BUNDLE"]
            ),
        };
        table + "credential = { env = 'GITEA_TOKEN' }\n"
    }

    fn repo(&self) -> Repo {
        self.repo_with("sha1", true)
    }
}

fn forward(outside: &Shell, origin: &str, request: &Request<Bytes>) -> Answer {
    let end_to_end = |name: &str| {
        let framing = ["connection", "content-length", "transfer-encoding"];
        !framing.contains(&name.to_ascii_lowercase().as_str())
    };
    let url = format!("{origin}{}", request.uri());
    let mut words = vec!["-X".into(), request.method().to_string(), url];
    for (name, value) in request.headers() {
        if end_to_end(name.as_str()) {
            words.extend(["-H".into(), format!("{name}: {}", value.to_str()?)]);
        }
    }
    if !request.body().is_empty() {
        let file = random();
        outside.write(&file, request.body());
        words.extend(["--data-binary".into(), format!("@{file}")]);
    }
    let reply = outside.curl(&shlex::try_join(words.iter().map(String::as_str))?);
    let headers: Vec<_> = reply.headers().filter(|(n, _)| end_to_end(n)).collect();
    answer(reply.status, &headers, reply.body.clone())
}
