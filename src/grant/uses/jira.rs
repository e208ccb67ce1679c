//! Which Jira issues a task may read, and what it may do to them.

use super::{Cost, refuse};
use crate::{
    effect::{IssueKey, Refusal, Use},
    grant::{Budget, Retry, rules::listed},
};

#[derive(Debug)]
pub struct JiraRule {
    /// Every issue of these may be read.
    pub projects: Vec<String>,
    pub issues: Vec<IssueKey>,
    /// Whether the writes below are allowed on `projects` too, and not just on `issues`.
    pub write_projects: bool,
    pub comments: Option<Budget>,
    pub attachments: Option<Budget>,
    /// With the ids of those that may be taken, or `*`.
    pub transitions: Option<(Budget, Vec<String>)>,
}

impl JiraRule {
    pub(super) fn check(&self, asked: &Use, place: &str) -> Result<Cost<'_>, Refusal> {
        let (issue, key, value, budget, retry) = match asked {
            Use::JiraRead { issue: None } => return Ok(Cost::Nothing),
            Use::JiraRead { issue: Some(issue) } if self.reads(issue) => return Ok(Cost::Nothing),
            Use::JiraRead { issue: Some(issue) } => {
                let issues = self.issues.iter().map(ToString::to_string);
                let granted = listed(self.projects.iter().cloned().chain(issues));
                let message = format!("This task may not read {issue}. It may read: {granted}.");
                return Err(refuse(message, place, "issues", format!("[\"{issue}\"]")));
            }
            Use::JiraComment { issue } => (
                issue,
                "comment",
                "true".into(),
                self.comments.as_ref(),
                Retry::Replayed,
            ),
            Use::JiraAttachment { issue } => (
                issue,
                "attach",
                "true".into(),
                self.attachments.as_ref(),
                Retry::Replayed,
            ),
            // An issue can come back to a status, so the same request again may be meant.
            Use::JiraTransition { issue, transition } => {
                let ids = format!("[\"{transition}\"]");
                (
                    issue,
                    "transitions",
                    ids,
                    self.takes(transition),
                    Retry::NewUnlessAbandoned,
                )
            }
            Use::ModelCall(_) | Use::PackageRead => {
                return Err(Refusal::not_granted(format!("Jira can't serve {asked}.")));
            }
        };
        let Some(budget) = budget else {
            let message = format!("This task may not make {asked}.");
            return Err(refuse(message, place, key, value));
        };
        if !self.writes(issue) {
            let projects = self
                .projects
                .iter()
                .filter(|_| self.write_projects)
                .cloned();
            let granted = listed(projects.chain(self.issues.iter().map(ToString::to_string)));
            let message = format!("This task may not change {issue}. It may change: {granted}.");
            return Err(refuse(message, place, "issues", format!("[\"{issue}\"]")));
        }
        Ok(Cost::Write(budget, retry))
    }

    pub fn budgets(&self) -> impl Iterator<Item = &Budget> {
        let transitions = self.transitions.iter().map(|(budget, _)| budget);
        (self.comments.iter().chain(&self.attachments)).chain(transitions)
    }

    pub fn reads(&self, issue: &IssueKey) -> bool {
        self.issues.contains(issue) || self.projects.iter().any(|it| it == issue.project())
    }

    pub fn writes(&self, issue: &IssueKey) -> bool {
        self.issues.contains(issue) || self.write_projects && self.reads(issue)
    }

    pub fn takes(&self, transition: &str) -> Option<&Budget> {
        let (budget, ids) = self.transitions.as_ref()?;
        (ids.iter().any(|id| id == "*" || id == transition)).then_some(budget)
    }
}
