//! Whom a credential is for: the repositories and rights that it must cover, and for how long.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{Loan, renewed::later, serial, unavailable};
use crate::{
    effect::{Refusal, RepoName, Service},
    grant::{Grant, RepoRule},
};

/// A minted token lives for as long as one of its holders does.
pub struct Holder {
    id: u64,
    repos: Vec<(Arc<str>, RepoName, Rights)>,
    expires_at: Mutex<Timestamp>,
    /// By service.
    loans: OnceLock<Vec<(Arc<str>, Loan)>>,
}

/// What rules allow beyond reading, in the terms in which forges divide their permissions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rights {
    pub push: bool,
    /// Pushing GitHub's workflow files.
    pub workflows: bool,
    /// Opening pull requests, and reviews and their threads.
    pub pull_requests: bool,
    pub merge: bool,
    pub resolve_threads: bool,
    pub open_issues: bool,
    pub comments: bool,
    pub labels: bool,
    /// A comment or a label may go on something that is not the task's own.
    pub on_others: bool,
    pub jobs: bool,
}

/// What one request asks of a service's credential.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub holder: &'a Arc<Holder>,
    pub service: &'a Service,
    /// `None` if the request is about no repository, or it is not yet known which.
    pub repo: Option<&'a RepoName>,
    pub only_reads: bool,
}

impl Holder {
    pub fn of(grant: &Grant, expires_at: Timestamp) -> Arc<Self> {
        let repos = grant.repos.iter();
        let repos = repos.map(|rule| (rule.service.name.clone(), rule.name.clone(), rule.into()));
        Self::new(repos.collect(), expires_at)
    }

    /// For look-ups that belong to no grant.
    pub fn passing(service: &Service, repo: &RepoName, now: Timestamp) -> Arc<Self> {
        let repo = (service.name.clone(), repo.clone(), Rights::default());
        Self::new(vec![repo], later(now, Duration::from_secs(10)))
    }

    /// For the operator's own questions to a service.
    pub fn for_probe(service: &Service, repo: Option<&RepoName>, now: Timestamp) -> Arc<Self> {
        match repo {
            Some(repo) => Self::passing(service, repo, now),
            None => Self::new(Vec::new(), later(now, Duration::from_secs(10))),
        }
    }

    fn new(repos: Vec<(Arc<str>, RepoName, Rights)>, expires_at: Timestamp) -> Arc<Self> {
        Arc::new(Self {
            id: serial(),
            repos,
            expires_at: expires_at.into(),
            loans: OnceLock::new(),
        })
    }

    /// Once, before its first use.
    pub fn lend(&self, loans: Vec<(Arc<str>, Loan)>) {
        self.loans.get_or_init(|| loans);
    }

    pub(super) fn loan(&self, service: &Service) -> Option<&Loan> {
        let mut loans = self.loans.get()?.iter();
        Some(&loans.find(|(name, _)| *name == service.name)?.1)
    }

    pub fn last_until(&self, expires_at: Timestamp) {
        *self.expires_at.lock() = expires_at;
    }

    pub fn end(&self) {
        self.last_until(Timestamp::MIN);
    }

    pub(super) fn id(&self) -> u64 {
        self.id
    }

    pub(super) fn is_live(&self, now: Timestamp) -> bool {
        now < *self.expires_at.lock()
    }
}

impl From<&RepoRule> for Rights {
    fn from(rule: &RepoRule) -> Self {
        let comments = rule.comment.as_ref().map(|comment| &comment.items);
        let labels = rule.label.as_ref().map(|label| &label.items);
        Self {
            push: rule.push.is_some(),
            workflows: (rule.push.as_ref()).is_some_and(|push| push.contents.names("workflows")),
            pull_requests: rule.pull_request.is_some()
                || rule.thread.is_some()
                || rule.review.is_some()
                || rule.reviewers.is_some(),
            merge: rule.merge.is_some(),
            resolve_threads: rule.thread.is_some(),
            open_issues: rule.issue.is_some(),
            comments: comments.is_some(),
            labels: labels.is_some(),
            on_others: comments
                .iter()
                .chain(&labels)
                .any(|items| !items.on.is_empty()),
            jobs: rule.rerun.is_some(),
        }
    }
}

impl std::ops::BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            push: self.push | other.push,
            workflows: self.workflows | other.workflows,
            pull_requests: self.pull_requests | other.pull_requests,
            merge: self.merge | other.merge,
            resolve_threads: self.resolve_threads | other.resolve_threads,
            open_issues: self.open_issues | other.open_issues,
            comments: self.comments | other.comments,
            labels: self.labels | other.labels,
            on_others: self.on_others | other.on_others,
            jobs: self.jobs | other.jobs,
        }
    }
}

impl<'a> Need<'a> {
    /// The holder's repositories on this service.
    pub fn repos(self) -> impl Iterator<Item = (&'a RepoName, Rights)> {
        let repos = self.holder.repos.iter();
        let on_service = repos.filter(|(service, ..)| *service == self.service.name);
        on_service.map(|(_, repo, rights)| (repo, *rights))
    }

    /// The repository whose token serves. No token is ever minted for one that is not held.
    pub(super) fn repo(self) -> Result<&'a RepoName, Refusal> {
        let mut held = self.repos().map(|(repo, _)| repo);
        let found = held.find(|held| self.repo.is_none_or(|repo| repo == *held));
        found.ok_or_else(|| unavailable("tokens are minted only for a grant's own repositories"))
    }
}
