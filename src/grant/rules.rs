//! A grant once it is read and checked, and how a request finds its rule.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Budget, Checks, Conditions, ContentRules, McpRule, MergeRule, Observing, UseRule, merge,
    route::Route,
};
use crate::effect::{
    Branch, Code, Item, Origin, Refusal, RepoName, Revision, Service, Target, TaskName,
};

#[derive(Debug)]
pub struct Grant {
    pub task: TaskName,
    pub parent: Option<TaskName>,
    pub ttl: Duration,
    pub attempts: Budget,
    pub repos: Vec<RepoRule>,
    pub http: Vec<Arc<HttpRule>>,
    pub uses: Vec<UseRule>,
    /// Forges whose other repositories may be read, with no credential.
    pub read_public: Vec<Arc<Service>>,
    pub observing: Option<Observing>,
    /// The labels and rates of every kind of rule, by the rule's place.
    pub conditions: BTreeMap<Arc<str>, Arc<Conditions>>,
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
    /// The issue or pull request that this task was started from.
    pub origin: Option<Item>,
    pub push: Option<PushRule>,
    pub pull_request: Option<PullRequestRule>,
    pub merge: Option<MergeRule>,
    pub comment: Option<CommentRule>,
    pub thread: Option<ItemRule>,
    pub review: Option<ItemRule>,
    pub issue: Option<Budget>,
    pub label: Option<LabelRule>,
    pub reviewers: Option<ReviewersRule>,
    pub rerun: Option<RerunRule>,
}

#[derive(Debug)]
pub struct PushRule {
    pub budget: Budget,
    pub uploads: Budget,
    /// Set if the task may delete its branch.
    pub deletes: Option<Budget>,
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
    pub edits: Budget,
    pub into: Option<Branch>,
    pub draft: bool,
    pub closes: Vec<Item>,
    /// They must have passed before one is opened.
    pub checks: Checks,
}

/// Allows something on the items named, and on those that the task opened.
#[derive(Debug)]
pub struct ItemRule {
    pub budget: Budget,
    pub on: Vec<Item>,
}

#[derive(Debug)]
pub struct CommentRule {
    pub items: ItemRule,
    pub edits: Budget,
    pub repeat: bool,
}

#[derive(Debug)]
pub struct LabelRule {
    pub items: ItemRule,
    pub names: Vec<String>,
}

#[derive(Debug)]
pub struct ReviewersRule {
    pub budget: Budget,
    pub names: Vec<String>,
}

#[derive(Debug)]
pub struct RerunRule {
    pub budget: Budget,
    /// Besides the push branch.
    pub branches: Vec<Branch>,
}

#[derive(Debug)]
pub struct HttpRule {
    pub place: Arc<str>,
    pub service: Arc<Service>,
    pub read: Vec<Route>,
    pub write: Vec<Route>,
    pub websocket: Vec<Route>,
    pub mcp: Option<McpRule>,
    pub tunnel: bool,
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
        self.services.iter().find(|service| service.is_at(origin))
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

    pub fn repos_on(&self, service: &Service) -> impl Iterator<Item = &RepoRule> {
        self.repos
            .iter()
            .filter(|rule| rule.service.name == service.name)
    }

    pub fn repo(&self, service: &Service, name: &RepoName) -> Result<&RepoRule, Refusal> {
        let mut rules = self.repos.iter();
        rules
            .find(|rule| rule.name == *name && rule.service.name == service.name)
            .ok_or_else(|| {
                let granted = listed(self.repos_on(service).map(|rule| &rule.name));
                let message = format!("This task may not use {name}. It may use: {granted}.");
                Refusal::new(Code::RepoNotGranted, message)
                    .by("repo")
                    .next(format!(
                        "Ask the operator for a [[repo]] rule with name = \"{name}\"."
                    ))
            })
    }

    /// Whether a dialect must make a new pull request in this repository a draft.
    pub fn forces_drafts(&self, service: &Service, name: &RepoName) -> bool {
        self.repo(service, name)
            .is_ok_and(|repo| repo.pull_request.as_ref().is_some_and(|rule| rule.draft))
    }

    pub fn budgets(&self) -> impl Iterator<Item = &Budget> {
        let of_repos = self.repos.iter().flat_map(|repo| {
            let push = repo.push.iter().flat_map(|rule| {
                [&rule.budget, &rule.uploads]
                    .into_iter()
                    .chain(&rule.deletes)
            });
            push.chain(repo.api_budgets())
        });
        let writing = self.http.iter().filter(|rule| rule.writes());
        of_repos
            .chain(writing.map(|rule| &rule.budget))
            .chain(self.uses.iter().flat_map(UseRule::budgets))
            .chain([&self.attempts])
    }
}

impl HttpRule {
    pub fn writes(&self) -> bool {
        let opens = self.tunnel || !self.websocket.is_empty();
        !self.write.is_empty()
            || !McpRule::write_tools(self).is_empty()
            || opens && self.budget.approve
    }
}

impl RepoRule {
    pub fn key(&self) -> String {
        self.name.key(&self.service.name)
    }

    /// The budgets of the rules that need the forge's API.
    pub fn api_budgets(&self) -> impl Iterator<Item = &Budget> {
        (self.item_rules().map(|rule| &rule.budget))
            .chain(
                self.pull_request
                    .iter()
                    .flat_map(|rule| [&rule.budget, &rule.edits]),
            )
            .chain(self.comment.iter().map(|rule| &rule.edits))
            .chain(self.merge.iter().map(|rule| &rule.budget))
            .chain(&self.issue)
            .chain(self.reviewers.iter().map(|rule| &rule.budget))
            .chain(self.rerun.iter().map(|rule| &rule.budget))
    }

    pub fn merge_rule(&self) -> Result<&MergeRule, Refusal> {
        merge::rule(self)
    }

    pub fn writes_through_api(&self) -> bool {
        self.api_budgets().next().is_some()
    }

    pub fn no_api_writes(&self) -> Refusal {
        let message = format!(
            "This task may not change pull requests, issues or jobs in {}.",
            self.name
        );
        Refusal::not_granted(message).by(&*self.place).next(
            "Ask the operator for the rule that allows it, such as [repo.pull_request] or [repo.comment].",
        )
    }

    /// Every issue and pull request that the rule names.
    pub fn named_items(&self) -> impl Iterator<Item = Item> {
        let closes = self.pull_request.iter().flat_map(|rule| &rule.closes);
        self.item_rules()
            .flat_map(|rule| &rule.on)
            .chain(closes)
            .copied()
    }

    fn item_rules(&self) -> impl Iterator<Item = &ItemRule> {
        (self.comment.iter().map(|rule| &rule.items))
            .chain(self.label.iter().map(|rule| &rule.items))
            .chain(&self.thread)
            .chain(&self.review)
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
