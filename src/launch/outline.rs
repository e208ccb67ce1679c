//! What must be known of a grant to build its sandbox, before an attempt is spent on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    admin::presets,
    effect::{Origin, Service},
    grant::{Grant, Options, RepoRule, UseRule},
};

#[derive(Default, Serialize, Deserialize)]
pub struct Outline {
    pub task: String,
    pub origins: Vec<Address>,
    pub forges: Vec<Forge>,
    /// The grant, for a person.
    pub lines: Vec<String>,
    /// The names of the services whose credentials it may need.
    pub services: Vec<String>,
    /// For package managers, by their place below the home folder.
    pub files: BTreeMap<String, String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

#[derive(Serialize, Deserialize)]
pub struct Forge {
    pub host: String,
    pub url: String,
}

impl Outline {
    pub fn of(grant: &Grant, declared: &[Arc<Service>]) -> Self {
        let granted = (grant.services.iter()).flat_map(|service| service.origins());
        let redirects = grant.http.iter().flat_map(|rule| &rule.redirects);
        // Clients take no proxy to loopback, and an answer may link to any declared service.
        let linked = (declared.iter()).map(|service| Address::from(&service.origin));
        let origins = (granted.chain(redirects).map(Address::from))
            .chain(linked.filter(Address::is_loopback));
        let forges = grant.services.iter().filter(|service| service.is_forge());
        let forges = forges.map(|service| Forge {
            host: service.origin.host().into(),
            url: format!("{}{}", service.origin, service.prefix),
        });
        let declared = grant.services.iter().filter(|service| service.declared);
        Self {
            task: grant.task.to_string(),
            origins: Vec::from_iter(BTreeSet::from_iter(origins)),
            forges: forges.collect(),
            lines: lines(grant),
            files: presets::files(grant),
            services: declared.map(|service| service.name.to_string()).collect(),
        }
    }
}

impl Address {
    pub fn is_loopback(&self) -> bool {
        let is_named_so = self.host == "localhost" || self.host.ends_with(".localhost");
        is_named_so || self.host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
    }
}

impl From<&Origin> for Address {
    fn from(origin: &Origin) -> Self {
        Self {
            host: origin.host().into(),
            port: origin.port(),
        }
    }
}

fn lines(grant: &Grant) -> Vec<String> {
    let http = grant.http.iter().map(|rule| match rule.writes() {
        true => format!(
            "{}: its listed routes, and up to {} writes",
            rule.service.name, rule.budget.limit
        ),
        false => format!("{}: its listed routes, to read", rule.service.name),
    });
    let uses = grant.uses.iter().map(use_line);
    let public = (grant.read_public.iter())
        .map(|service| format!("{}: read public repositories", service.name));
    let repos = grant.repos.iter().map(repo_line);
    repos.chain(public).chain(uses).chain(http).collect()
}

fn use_line(rule: &UseRule) -> String {
    let what = match &rule.options {
        Options::Model(model) => format!("up to {} calls", model.calls.limit),
        Options::Registry => "download packages".into(),
        Options::Jira(_) if rule.budgets().is_empty() => "read its listed issues".into(),
        Options::Jira(_) => "read and change its listed issues".into(),
    };
    format!("{}: {what}, at {}", rule.service.name, rule.service.origin)
}

fn repo_line(repo: &RepoRule) -> String {
    let mut parts = vec!["read".to_owned()];
    parts.extend(repo.push.as_ref().map(|push| match push.contents.rewrite {
        true => format!("push and rewrite {}", push.branch),
        false => format!("push {}", push.branch),
    }));
    let proposals = repo.pull_request.as_ref().map(|rule| rule.budget.limit);
    parts.extend(proposals.map(|most| match most {
        1 => "open 1 pull request".into(),
        _ => format!("open {most} pull requests"),
    }));
    parts.extend(repo.comment.as_ref().map(|rule| {
        let named = rule.items.on.iter().map(|item| format!(" and on {item}"));
        format!("comment on its own{}", named.collect::<String>())
    }));
    let others = [
        (repo.merge.is_some(), "merge"),
        (repo.review.is_some(), "review"),
        (repo.thread.is_some(), "resolve threads"),
        (repo.issue.is_some(), "open issues"),
        (repo.label.is_some(), "label"),
        (repo.reviewers.is_some(), "ask for reviews"),
        (repo.rerun.is_some(), "rerun jobs"),
    ];
    let others = others.into_iter().filter(|(is_granted, _)| *is_granted);
    parts.extend(others.map(|(_, name)| name.into()));
    format!(
        "{} on {}: {}",
        repo.name,
        repo.service.name,
        parts.join("; ")
    )
}
