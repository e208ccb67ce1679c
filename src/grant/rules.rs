//! A grant once it is read and checked, and how a request finds its rule.

use std::{sync::Arc, time::Duration};

use super::{Budget, ContentRules, route::Route};
use crate::effect::{Branch, Code, Origin, Refusal, RepoName, Revision, Service, Target, TaskName};

#[derive(Debug)]
pub struct Grant {
    pub task: TaskName,
    pub ttl: Duration,
    pub attempts: Budget,
    pub repos: Vec<RepoRule>,
    pub http: Vec<Arc<HttpRule>>,
    /// Each service that a rule names, once, those with longer prefixes first.
    pub services: Vec<Arc<Service>>,
}

#[derive(Debug)]
pub struct RepoRule {
    pub place: Arc<str>,
    pub service: Arc<Service>,
    pub name: RepoName,
    /// As the forge named it when the grant was issued.
    pub default_branch: Option<Branch>,
    pub push: Option<PushRule>,
    pub pull_request: Option<PullRequestRule>,
    pub comment: Option<CommentRule>,
}

#[derive(Debug)]
pub struct PushRule {
    pub budget: Budget,
    pub uploads: Budget,
    pub branch: Branch,
    pub base: Option<Base>,
    pub expect: Option<Revision>,
    pub contents: ContentRules,
}

#[derive(Clone, Debug)]
pub enum Base {
    Branch(Branch),
    Pinned(Revision),
}

#[derive(Debug)]
pub struct PullRequestRule {
    pub budget: Budget,
    pub into: Option<Branch>,
}

#[derive(Debug)]
pub struct CommentRule {
    pub budget: Budget,
    pub on: Vec<u64>,
    pub repeat: bool,
}

#[derive(Debug)]
pub struct HttpRule {
    pub place: Arc<str>,
    pub service: Arc<Service>,
    pub read: Vec<Route>,
    pub write: Vec<Route>,
    pub budget: Budget,
    pub redirects: Vec<Origin>,
    /// Lower-case names of headers and parameters that only look like credentials.
    pub keep: Vec<String>,
}

impl Grant {
    /// The service that a request is for, and the part of the path below it.
    pub fn service_for<'t>(
        &self,
        origin: &Origin,
        target: &'t Target,
    ) -> Result<(&Arc<Service>, &'t str), Refusal> {
        let mut services = self.services.iter();
        let found = services.find_map(|service| Some((service, service.locate(origin, target)?)));
        found.ok_or_else(|| match self.reaching(origin) {
            Some(service) => Refusal::not_granted(format!(
                "On {origin} this task may reach only paths below {}/.",
                service.prefix
            )),
            None => self.host_not_granted(origin),
        })
    }

    pub fn reaching(&self, origin: &Origin) -> Option<&Arc<Service>> {
        self.services
            .iter()
            .find(|service| service.origin == *origin)
    }

    pub fn host_not_granted(&self, origin: &Origin) -> Refusal {
        let granted = listed(self.services.iter().map(|service| &service.origin));
        let message = format!("This task may not reach {origin}. It may reach: {granted}.");
        Refusal::new(Code::HostNotGranted, message)
            .by("http")
            .next(format!(
                "Ask the operator for an [[http]] rule with host = \"{}\".",
                origin.authority()
            ))
    }

    pub fn repo(&self, service: &Service, name: &RepoName) -> Result<&RepoRule, Refusal> {
        let on_service = || {
            self.repos
                .iter()
                .filter(|rule| rule.service.name == service.name)
        };
        on_service().find(|rule| rule.name == *name).ok_or_else(|| {
            let granted = listed(on_service().map(|rule| &rule.name));
            let message = format!("This task may not use {name}. It may use: {granted}.");
            Refusal::new(Code::RepoNotGranted, message)
                .by("repo")
                .next(format!(
                    "Ask the operator for a [[repo]] rule with name = \"{name}\"."
                ))
        })
    }

    pub fn budgets(&self) -> impl Iterator<Item = &Budget> {
        let of_repos = self.repos.iter().flat_map(|repo| {
            let push = repo
                .push
                .iter()
                .flat_map(|rule| [&rule.budget, &rule.uploads]);
            push.chain(repo.pull_request.iter().map(|rule| &rule.budget))
                .chain(repo.comment.iter().map(|rule| &rule.budget))
        });
        let writing = self.http.iter().filter(|rule| !rule.write.is_empty());
        of_repos
            .chain(writing.map(|rule| &rule.budget))
            .chain([&self.attempts])
    }
}

impl RepoRule {
    pub fn key(&self) -> String {
        self.name.key(&self.service.name)
    }

    pub fn base(&self) -> Option<Base> {
        let named = self.push.as_ref().and_then(|push| push.base.clone());
        named.or_else(|| self.default_branch.clone().map(Base::Branch))
    }

    /// The branch that pull requests go into.
    pub fn proposes_into(&self) -> Option<Branch> {
        let named = self
            .pull_request
            .as_ref()
            .and_then(|rule| rule.into.clone());
        named.or_else(|| match self.base() {
            Some(Base::Branch(base)) => Some(base),
            _ => self.default_branch.clone(),
        })
    }
}

/// A short list for a message.
pub(super) fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown: Vec<_> = items
        .by_ref()
        .take(SHOWN)
        .map(|item| item.to_string())
        .collect();
    match (shown.is_empty(), items.count()) {
        (true, _) => "nothing".to_owned(),
        (false, 0) => shown.join(", "),
        (false, more) => format!("{} and {more} more", shown.join(", ")),
    }
}
