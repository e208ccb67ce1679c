//! A stand-in for GitHub: git, REST, GraphQL and downloads, for several repositories under one
//! broad token. It is held to GitHub's published descriptions of both APIs.

mod client;
mod commits;
mod description;
mod graphql;
mod hosts;
mod mutations;
mod nodes;
mod rest;
mod state;

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

pub use client::QUIET;
pub use description::Description;
pub use graphql::github_schema;
pub use hosts::STORE;
pub use state::{Kind, LOG, State, TEMPORARY};

use super::local::random;
use super::{Agent, Broker, CANARY, Forge, Mock, Repo, Shell, Site, published};

const DOT_COM: &str = "github.com";

pub struct GitHub {
    pub mock: Mock,
    pub description: &'static Description,
    host: &'static str,
    state: Arc<Mutex<State>>,
}

impl GitHub {
    /// Stands in for github.com, as the built-in service `github`.
    pub fn start() -> Option<Self> {
        Self::at(DOT_COM)
    }

    /// Stands in for an Enterprise Server, declared as the service `github`.
    pub fn enterprise() -> Option<Self> {
        Self::at("github.example.test")
    }

    pub fn at(host: &'static str) -> Option<Self> {
        let description = Description::load(&published(
            "@octokit/openapi/generated/api.github.com.json",
        )?);
        let schema = github_schema()?;
        let api = match host {
            _ if host == DOT_COM || host.ends_with(".ghe.com") => format!("https://api.{host}"),
            _ => format!("https://{host}/api/v3"),
        };
        let state = Arc::new(Mutex::new(State::new(
            format!("https://{host}"),
            api,
            Shell::new(),
        )));
        let names = format!("{host} api.{host} codeload.{host} raw.githubusercontent.com {STORE}");
        let handler = hosts::handler(state.clone(), description, schema);
        let mock = Mock::at(&format!("https://{host}"), &names, handler);
        Some(Self {
            mock,
            description,
            host,
            state,
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// The URL of a repository in the REST API.
    pub fn api(&self, repo: &Repo) -> String {
        format!("{}/repos/{}", self.state().api, repo.name)
    }

    #[track_caller]
    pub fn broker(&self) -> Broker {
        self.broker_with("")
    }

    #[track_caller]
    pub fn broker_with(&self, settings: &str) -> Broker {
        let mut site = Site::new(&(self.service() + settings));
        site.0.env.insert("GH_TOKEN".into(), CANARY.clone());
        Broker::start_at(site)
    }

    /// Issues rules that were written for the service `forge`.
    #[track_caller]
    pub fn grant(broker: &Broker, rules: &str) -> Agent {
        broker.grant(&rules.replace("service = 'forge'", "service = 'github'"))
    }

    /// Someone else carries out an operation of the REST API, such as `issues/create`.
    #[track_caller]
    pub fn someone(&self, operation: &str, repo: &Repo, path: &[&str], body: &Value) -> Value {
        let mut state = self.state();
        let made = state.write(operation, &repo.name, path, body, "someone");
        made.unwrap().1
    }

    /// What a repository holds of one kind, oldest first, as the REST API shows it.
    pub fn held(&self, repo: &Repo, kind: Kind) -> Vec<Value> {
        self.state().all(&repo.name, kind).cloned().collect()
    }

    /// Fills a repository with issues 1 and 2, pull requests 3 and 4 from the branches `granted` and
    /// `other`, a comment on issue 1 and a thread on each pull request, and the branch `release`.
    pub fn furnish(&self, repo: &Repo) {
        repo.meanwhile(
            "echo more >> README.md; git commit -qam More
             git push -q origin @:refs/heads/release @:refs/heads/granted @:refs/heads/other",
        );
        for title in ["First", "Second"] {
            self.someone(
                "issues/create",
                repo,
                &[],
                &json!({"title": title, "body": "It breaks."}),
            );
        }
        self.someone(
            "issues/create-comment",
            repo,
            &["1"],
            &json!({"body": "Theirs."}),
        );
        for (number, branch) in [("3", "granted"), ("4", "other")] {
            self.someone(
                "pulls/create",
                repo,
                &[],
                &json!({"title": branch, "head": branch, "base": "main"}),
            );
            let remark = json!({"path": "README.md", "line": 1, "body": "Why?"});
            self.someone("pulls/create-review-comment", repo, &[number], &remark);
        }
    }
}

impl Forge for GitHub {
    fn service(&self) -> String {
        let declared = self.mock.declared("github", "github");
        let own_url = format!("https://{}", self.host);
        let store = self
            .mock
            .declared("store", "http")
            .replace(&own_url, &format!("https://{STORE}"));
        match self.host {
            DOT_COM => {
                store + &declared.replace("kind = 'github'\nurl = 'https://github.com'\n", "")
            }
            _ => {
                store
                    + &declared.replace(&own_url, &self.state().api)
                    + "credential = { env = 'CANARY' }\n"
            }
        }
    }

    fn repo(&self) -> Repo {
        let name = format!("acme/r{}", random());
        let mut state = self.state();
        state.add_repository(&name);
        Repo::seeded(&state.disk, &state.web, name)
    }

    #[track_caller]
    fn scene(&self, more: &str) -> (Repo, Broker, Agent) {
        let (repo, broker) = (self.repo(), self.broker());
        let agent = Self::grant(&broker, &(repo.rules() + more));
        agent.clone_repo(&repo);
        (repo, broker, agent)
    }
}

impl Drop for GitHub {
    fn drop(&mut self) {
        let misfits = &self.state().misfits;
        let report = format!("requests that GitHub's descriptions do not allow: {misfits:#?}");
        if std::thread::panicking() {
            eprintln!("{report}");
        } else {
            assert!(misfits.is_empty(), "{report}");
        }
    }
}
