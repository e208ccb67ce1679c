//! One attempt at an operation: by git for a push, and otherwise by one HTTPS request.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::forge::Project;
use crate::plan::{Kind, Operation};
use crate::support::wire::{Tunnel, Wire};
use crate::support::{Agent, Reply, Shell, gitea_token};

const PAGE: usize = 50;

/// The way that a worker takes to Gitea.
pub enum Client<'a> {
    /// With Gitea's own token.
    Direct(&'a Address),
    /// With what `grant issue` printed. The address is Gitea's.
    Brokered(Agent, &'a Address),
}

impl Client<'_> {
    /// Whether the worker was told that the operation is done.
    pub fn attempt(&self, project: &Project, operation: &Operation) -> bool {
        if operation.kind == Kind::Push {
            return self.push(project, operation);
        }
        let Some(mut tunnel) = self.connect() else {
            return false;
        };
        tunnel.send(self.write(project, operation));
        tunnel.reply().is_some_and(|reply| {
            // Gitea's own 409 says that the branch has an open pull request.
            let exists = operation.kind == Kind::PullRequest && reply.status == 409;
            reply.code().is_none() && (reply.status == 201 || exists)
        })
    }

    /// Sends all of an API request but its last byte, and keeps the connection open.
    pub fn begin(&self, project: &Project, operation: &Operation) -> Tunnel {
        let (mut tunnel, mut request) = (self.connect().unwrap(), self.write(project, operation));
        request.pop();
        tunnel.send(request);
        tunnel
    }

    fn push(&self, project: &Project, operation: &Operation) -> bool {
        let (name, clone, repo) = (&operation.name, project.clone_path(), &project.repo.name);
        let git = format!("git -C {clone:?} -c http.userAgent=git/{name}");
        let push = |to: &Address| format!("push https://{}/{repo}.git {name}", to.authority);
        let ran = match self {
            Self::Direct(to) => Shell::new().run(&format!(
                "{git} -c http.sslCAInfo={:?} -c 'http.extraHeader=Authorization: {}' {}",
                to.ca,
                authorization(),
                push(to)
            )),
            Self::Brokered(agent, gitea) => agent.run(&format!("{git} {}", push(gitea))),
        };
        ran.succeeded
    }

    fn write(&self, project: &Project, operation: &Operation) -> Vec<u8> {
        let name = &operation.name;
        let fields = match operation.kind {
            Kind::Comment => json!({"body": name}),
            Kind::Issue => json!({"title": "It is broken", "body": name}),
            _ => json!({"title": "Fix it", "body": name, "head": name, "base": "main"}),
        };
        self.post(&project.collection(operation), fields)
    }

    pub fn post(&self, collection: &str, fields: Value) -> Vec<u8> {
        let mut request = api_request("POST", collection, Some(fields));
        match self {
            Self::Direct(to) => to.encode(&request),
            Self::Brokered(_, gitea) => {
                request.headers_mut().remove("authorization");
                gitea.encode(&request)
            }
        }
    }

    /// `None` if the broker refuses, as it does while it has no database.
    pub fn connect(&self) -> Option<Tunnel> {
        match self {
            Self::Direct(to) => Some(to.connect()),
            Self::Brokered(agent, gitea) => {
                let wire = agent.connect(&gitea.authority).ok()?;
                Some(wire.start_tls(Address::HOST, &agent.ca).unwrap())
            }
        }
    }
}

/// Gitea, or the relay before it.
#[derive(Clone)]
pub struct Address {
    pub authority: String,
    pub ca: PathBuf,
    idle: Arc<Mutex<Vec<Tunnel>>>,
}

impl Address {
    pub const HOST: &str = "127.0.0.1";

    pub fn new(authority: String, ca: PathBuf) -> Self {
        Self {
            authority,
            ca,
            idle: Arc::default(),
        }
    }

    /// `None` if the connection ends before the answer does.
    pub fn send(&self, request: &Request<Bytes>) -> Option<Reply> {
        let idle = self.idle.lock().pop();
        let mut tunnel = idle.unwrap_or_else(|| self.connect());
        tunnel.send(self.encode(request));
        let reply = tunnel.reply()?;
        if reply.header("connection") != Some("close") {
            self.idle.lock().push(tunnel);
        }
        Some(reply)
    }

    /// An API call that must succeed.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, fields: Option<Value>) -> Value {
        let reply = self.send(&api_request(method, path, fields)).unwrap();
        assert!(reply.status < 300, "{method} {path}: {reply:?}");
        reply.json()
    }

    /// The text of everything in a collection, from all its pages.
    pub fn texts(&self, collection: &str) -> Vec<String> {
        let mut texts = Vec::new();
        for page in 1.. {
            let path = format!("{collection}?state=all&type=issues&limit={PAGE}&page={page}");
            let listed = self.call("GET", &path, None);
            let items = listed.as_array().unwrap();
            texts.extend(items.iter().map(|item| item["body"].to_string()));
            // Comments come whole, whatever page is asked for.
            if items.len() < PAGE || collection.ends_with("/comments") {
                break;
            }
        }
        texts
    }

    fn connect(&self) -> Tunnel {
        let wire = Wire::connect(&self.authority);
        wire.start_tls(Self::HOST, &self.ca).unwrap()
    }

    fn encode(&self, request: &Request<Bytes>) -> Vec<u8> {
        let (method, target, body) = (request.method(), request.uri(), request.body());
        let mut head = format!("{method} {target} HTTP/1.1\r\nhost: {}\r\n", self.authority);
        for (name, value) in request.headers() {
            if is_end_to_end(name.as_str()) {
                head += &format!("{name}: {}\r\n", value.to_str().unwrap());
            }
        }
        head += &format!("content-length: {}\r\n\r\n", body.len());
        [head.as_bytes(), body].concat()
    }
}

pub fn is_end_to_end(header: &str) -> bool {
    let own = ["host", "connection", "content-length", "transfer-encoding"];
    !own.iter().any(|name| name.eq_ignore_ascii_case(header))
}

fn api_request(method: &str, path: &str, fields: Option<Value>) -> Request<Bytes> {
    let body = fields.map(|fields| fields.to_string()).unwrap_or_default();
    let head = Request::builder().method(method).uri(path);
    head.header("authorization", authorization())
        .header("content-type", "application/json")
        .body(body.into())
        .unwrap()
}

fn authorization() -> String {
    format!("token {}", gitea_token().unwrap())
}
