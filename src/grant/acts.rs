//! The decision on a write through a forge's API.

use super::{
    Budget, Facts, RepoRule, Retry, merge, push,
    rules::{ItemRule, PullRequestRule, listed},
};
use crate::effect::{
    Act, Branch, Code, Extras, Item, Names, PullRequestEdit, Refusal, ReviewVerdict, ServiceKind,
    quoted,
};

pub type Allowed<'g> = Result<(&'g Budget, Retry), Refusal>;

/// The table of `[[repo]]` that decides on an act.
pub fn table(act: &Act) -> &'static str {
    match act {
        Act::PullRequest { .. } | Act::EditPullRequest { .. } => "pull_request",
        Act::Comment { .. } | Act::EditComment { .. } | Act::Reply { .. } => "comment",
        Act::ResolveThread { .. } => "thread",
        Act::Review { .. } => "review",
        Act::Issue { .. } => "issue",
        Act::Label { .. } => "label",
        Act::Reviewers { .. } => "reviewers",
        Act::Rerun { .. } => "rerun",
        Act::Merge(_) => "merge",
    }
}

pub fn check<'g>(repo: &'g RepoRule, act: &Act, facts: &Facts) -> Allowed<'g> {
    let judge = Judge { repo, facts };
    let set = |budget| (budget, Retry::SentAgain);
    match act {
        Act::PullRequest {
            head,
            base,
            draft,
            extras,
            ..
        } => judge.open(head, base, *draft, extras),
        Act::EditPullRequest { number, edit } => judge.edit(*number, edit).map(set),
        Act::Comment { on, .. } | Act::Reply { on, .. } => {
            let rule = judge.rule(&repo.comment, "comment", "comment")?;
            let retry = if rule.repeat {
                Retry::NewUnlessAbandoned
            } else {
                Retry::Replayed
            };
            Ok((judge.on(&rule.items, *on, "comment on", "comment")?, retry))
        }
        Act::EditComment { comment, .. } => {
            let rule = judge.rule(&repo.comment, "edit comments", "comment")?;
            if !facts.own.comments.contains(comment) {
                return Err(
                    Refusal::not_granted("This task may edit only its own comments.")
                        .next("Add a comment instead."),
                );
            }
            Ok(set(&rule.edits))
        }
        Act::ResolveThread { on, .. } => {
            let rule = judge.rule(&repo.thread, "resolve review threads", "thread")?;
            judge.on(rule, *on, "resolve threads on", "thread").map(set)
        }
        Act::Review {
            verdict: ReviewVerdict::Approve,
            ..
        } => Err(
            Refusal::not_granted("No grant allows approving a pull request.")
                .next("Send the review as a comment."),
        ),
        Act::Review { number, .. } => {
            let rule = judge.rule(&repo.review, "review", "review")?;
            Ok((
                judge.on(rule, repo.service.pull_request(*number), "review", "review")?,
                Retry::Replayed,
            ))
        }
        Act::Issue { extras, .. } => {
            let budget = judge.rule(&repo.issue, "open issues", "issue")?;
            judge.extras(extras).map(|()| (budget, Retry::Replayed))
        }
        Act::Label { on, labels } => judge
            .on(judge.labels(labels)?, *on, "label", "label")
            .map(set),
        Act::Reviewers { number, reviewers } => {
            let budget = judge.reviewers(reviewers)?;
            judge.own_pull_request(*number).map(|()| set(budget))
        }
        Act::Rerun { branch, .. } => Ok((judge.rerun(branch.as_ref())?, Retry::NewUnlessAbandoned)),
        Act::Merge(asked) => merge::check(repo, asked, facts),
    }
}

struct Judge<'g, 'f> {
    repo: &'g RepoRule,
    facts: &'f Facts,
}

impl<'g> Judge<'g, '_> {
    fn open(&self, head: &Branch, base: &Branch, draft: bool, extras: &Extras) -> Allowed<'g> {
        let rule = self.rule(
            &self.repo.pull_request,
            "open pull requests",
            "pull_request",
        )?;
        let (from, into) = (&push::rule(self.repo)?.branch, self.repo.proposes_into());
        if head != from || Some(base) != into.as_ref() {
            let into = listed(into);
            let message = format!(
                "This task may open a pull request only from {from} into {into}, not from {head} into {base}."
            );
            return Err(Refusal::new(Code::RefNotGranted, message)
                .next(format!("Open it with head {from} and base {into}.")));
        }
        stays_draft(rule, draft)?;
        self.extras(extras)?;
        push::state(self.facts)?.require(head, self.facts.tip)?;
        Ok((&rule.budget, Retry::Replayed))
    }

    fn edit(&self, number: u64, edit: &PullRequestEdit) -> Result<&'g Budget, Refusal> {
        let rule = self.rule(
            &self.repo.pull_request,
            "edit pull requests",
            "pull_request",
        )?;
        self.own_pull_request(number)?;
        let into = self.repo.proposes_into();
        if let Some(base) = edit
            .base
            .as_ref()
            .filter(|base| Some(*base) != into.as_ref())
        {
            let message = format!(
                "This task's pull requests go into {}, not {base}.",
                listed(into)
            );
            return Err(Refusal::new(Code::RefNotGranted, message).next("Leave the base as it is."));
        }
        stays_draft(rule, edit.draft.unwrap_or(true))?;
        self.extras(&edit.extras).map(|()| &rule.edits)
    }

    fn extras(&self, extras: &Extras) -> Result<(), Refusal> {
        if !extras.labels.is_empty() {
            self.labels(&extras.labels)?;
        }
        if !extras.reviewers.is_empty() {
            self.reviewers(&extras.reviewers)?;
        }
        Ok(())
    }

    fn labels(&self, labels: &Names) -> Result<&'g ItemRule, Refusal> {
        let rule = self.rule(&self.repo.label, "change labels", "label")?;
        self.named(&rule.names, labels, "set or remove the label", "label")
            .map(|()| &rule.items)
    }

    fn reviewers(&self, reviewers: &Names) -> Result<&'g Budget, Refusal> {
        let rule = self.rule(&self.repo.reviewers, "request reviews", "reviewers")?;
        self.named(
            &rule.names,
            reviewers,
            "request or withdraw a review by",
            "reviewers",
        )
        .map(|()| &rule.budget)
    }

    /// Rerunning another branch's job could deploy it.
    fn rerun(&self, branch: Option<&Branch>) -> Result<&'g Budget, Refusal> {
        let rule = self.rule(&self.repo.rerun, "rerun jobs", "rerun")?;
        let granted = || {
            rule.branches
                .iter()
                .chain(self.repo.push.iter().map(|push| &push.branch))
        };
        if !granted().any(|granted| Some(granted) == branch) {
            let asked = branch.map_or("a tag or a fork", Branch::as_str);
            let message = format!(
                "This task may rerun the jobs of {}, not of {asked}.",
                listed(granted())
            );
            return Err(Refusal::new(Code::RefNotGranted, message)
                .next("Ask the operator to add it to `branches` in [repo.rerun]."));
        }
        Ok(&rule.budget)
    }

    fn own_pull_request(&self, number: u64) -> Result<(), Refusal> {
        if self.facts.own.pull_requests.contains(&number) {
            return Ok(());
        }
        let item = self.repo.service.pull_request(number);
        Err(Refusal::not_granted(format!(
            "This task may change only its own pull requests, and it did not open {item}."
        )))
    }

    fn on(
        &self,
        rule: &'g ItemRule,
        item: Item,
        action: &str,
        table: &str,
    ) -> Result<&'g Budget, Refusal> {
        let granted = || {
            rule.on
                .iter()
                .copied()
                .chain(self.facts.own.items(&self.repo.service))
        };
        if !granted().any(|granted| granted == item) {
            let message = format!(
                "This task may not {action} {item}. It may {action}: {}.",
                listed(granted())
            );
            return Err(Refusal::not_granted(message).next(format!(
                "Ask the operator to add \"{item}\" to `on` in [repo.{table}]."
            )));
        }
        Ok(&rule.budget)
    }

    fn named(
        &self,
        granted: &[String],
        asked: &Names,
        action: &str,
        table: &str,
    ) -> Result<(), Refusal> {
        // GitLab tells labels apart by case, and makes one that it does not know.
        let is_exact = table == "label" && self.repo.service.kind == ServiceKind::GitLab;
        let is_same = |granted: &String, name: &String| {
            granted == name || !is_exact && granted.eq_ignore_ascii_case(name)
        };
        match asked
            .all()
            .find(|name| !granted.iter().any(|granted| is_same(granted, name)))
        {
            None => Ok(()),
            Some(name) => {
                let granted = listed(granted.iter().map(|name| quoted(name)));
                let message = format!(
                    "This task may not {action} {}. Its grant names: {granted}.",
                    quoted(name)
                );
                let refusal =
                    Refusal::not_granted(message).by(format!("{}.{table}.names", self.repo.place));
                Err(refusal.next(format!(
                    "Ask the operator to add it to `names` in [repo.{table}]."
                )))
            }
        }
    }

    fn rule<R>(&self, rule: &'g Option<R>, action: &str, table: &str) -> Result<&'g R, Refusal> {
        rule.as_ref().ok_or_else(|| {
            Refusal::not_granted(format!("This task may not {action} in {}.", self.repo.name))
                .by(format!("{}.{table}", self.repo.place))
                .next(format!("Ask the operator for a [repo.{table}] rule."))
        })
    }
}

fn stays_draft(rule: &PullRequestRule, draft: bool) -> Result<(), Refusal> {
    if rule.draft && !draft {
        return Err(Refusal::not_granted("This task's pull requests must stay drafts.")
            .next("Leave it for a person to mark ready. Where the title marks a draft, keep that prefix."));
    }
    Ok(())
}
