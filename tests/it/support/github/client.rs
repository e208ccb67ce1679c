//! Asking the stand-in's GraphQL API through the proxy.

use serde_json::{Value, json};

use super::{GitHub, Kind};
use crate::support::{Agent, Reply, Repo};

/// Keeps gh from calling home.
pub const QUIET: &str = "GH_NO_UPDATE_NOTIFIER=1 GH_TELEMETRY=false DO_NOT_TRACK=1";

impl Agent {
    #[track_caller]
    pub fn graphql(&self, query: &str, variables: Value) -> Reply {
        self.graphql_body(&json!({"query": query, "variables": variables}).to_string())
    }

    #[track_caller]
    pub fn graphql_body(&self, body: &str) -> Reply {
        let (mut tunnel, length) = (self.tunnel("api.github.com"), body.len());
        let length = format!("Content-Length: {length}");
        tunnel.send_head("POST /graphql", &["Host: api.github.com", &length]);
        tunnel.send(body);
        tunnel.reply().unwrap()
    }

    /// One mutation, under the key `m`.
    #[track_caller]
    pub fn mutate(&self, name: &str, input: Value, selection: &str) -> Reply {
        let kind = name[..1].to_uppercase() + &name[1..];
        let query = format!("mutation($i: {kind}Input!){{m: {name}(input: $i){{{selection}}}}}");
        self.graphql(&query, json!({"i": input}))
    }
}

impl Reply {
    /// The `data` of an answer from the upstream that has no errors.
    #[track_caller]
    pub fn data(self) -> Value {
        let mut answer = self.is(200).json();
        assert!(answer["errors"].is_null(), "{answer}");
        answer["data"].take()
    }
}

impl GitHub {
    /// The node id of a repository's first, second or later object of a kind, counted from 0.
    pub fn node(&self, repo: &Repo, kind: Kind, index: usize) -> String {
        self.held(repo, kind)[index]["node_id"]
            .as_str()
            .unwrap()
            .to_owned()
    }
}

impl Repo {
    /// The root field that reads it.
    pub fn root(&self) -> String {
        let (owner, name) = self.name.split_once('/').unwrap();
        format!("repository(owner: \"{owner}\", name: \"{name}\")")
    }
}
