//! The tables below `[[repo]]`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    budget,
    conditions::{ConditionKeys, WordOrTable},
    fill::{Filler, Text},
    merge::{MergeTable, checks_are_not_the_tasks_own},
};
use crate::{
    effect::{Branch, Item, RepoName, Service, ServiceKind},
    grant::{
        AddressPattern, Budget, ContentRules, Mistake, PathPattern, Spanned,
        rules::{
            Base, CommentRule, ItemRule, LabelRule, PullRequestRule, PushRule, RepoRule, RerunRule,
            ReviewersRule,
        },
    },
};

/// The limit of any effect that has no default of its own.
const FEW: u32 = 10;

type Numbers = Vec<Spanned<Number>>;

/// A number, or a string such as "#7", "!7" or "${issue}".
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number, such as 1234")]
enum Number {
    Bare(u64),
    Written(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RepoTable {
    /// The forge: "github", "gitlab", or a service of the settings.
    pub service: Text,
    /// "OWNER/NAME", or the repository's URL.
    pub name: Text,
    /// The issue or pull request that started this task.
    origin: Option<Spanned<Number>>,
    /// Allows pushing one branch.
    push: Option<PushTable>,
    /// Allows opening a pull request from the push branch, and editing the task's own.
    pull_request: Option<Spanned<PullRequestTable>>,
    /// Allows merging the push branch, once its revision is approved and checked.
    merge: Option<Spanned<MergeTable>>,
    /// Allows comments and replies, and editing the task's own.
    comment: Option<CommentTable>,
    /// Allows resolving and reopening review threads.
    thread: Option<ItemTable>,
    /// Allows reviews that comment or request changes, never approve.
    review: Option<ItemTable>,
    /// Allows opening issues.
    issue: Option<IssueTable>,
    /// As a word, such as "private": a task that uses this repository gains that label for good.
    /// As a table: allows adding and removing the issue labels named.
    label: Option<Spanned<WordOrTable<LabelTable>>>,
    /// The table [repo.label] by another name, for a repository whose `label` is a word.
    issue_label: Option<LabelTable>,
    /// Allows requesting reviews of the task's own pull requests.
    reviewers: Option<ReviewersTable>,
    /// Allows rerunning the jobs of the push branch.
    rerun: Option<RerunTable>,
    /// Labels that close this rule once the task carries one of them.
    #[serde(default)]
    deny_after: Vec<Text>,
    /// How often the task may use this rule, such as "60/min".
    rate: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PushTable {
    /// The branch that the task may push.
    branch: Text,
    /// Work starts from this branch's history (default: the default branch). A full commit id pins it.
    base: Option<Text>,
    /// The commit at which the branch must be now. The default is where it is at issue.
    expect: Option<Text>,
    /// The most pushes. A grant's default is 200.
    max: Option<u32>,
    /// The most LFS uploads. A grant's default is 1,000.
    max_lfs_objects: Option<u32>,
    /// The files that commits may change, such as "src/**". The default is all but protected ones.
    paths: Option<Vec<Text>>,
    /// Files that no commit may change.
    #[serde(default)]
    deny_paths: Vec<Text>,
    /// Files may be added here, but those from before the task stay as they are.
    #[serde(default)]
    add_only_paths: Vec<Text>,
    /// The task may rewrite its own commits.
    #[serde(default)]
    rewrite: bool,
    /// The task may delete its branch.
    #[serde(default)]
    delete: bool,
    /// The most deletions of the branch. A grant's default is 10.
    max_deletes: Option<u32>,
    /// The most changed files in one push. A grant's default is 200,000.
    max_files: Option<u64>,
    /// The most new bytes in one push. A grant's default is 4 GiB.
    max_bytes: Option<u64>,
    /// The most new commits in one push. A grant's default is 50,000.
    max_commits: Option<u64>,
    /// The addresses that commits may have as author, such as "*@example.com".
    authors: Option<Vec<Text>>,
    /// The addresses that commits may have as committer.
    committers: Option<Vec<Text>>,
    /// Each write needs a person's approval first.
    #[serde(default)]
    approve: bool,
    /// Labels that close this rule once the task carries one of them.
    #[serde(default)]
    deny_after: Vec<Text>,
    /// How often the task may use this rule, such as "60/min".
    rate: Option<Text>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct PullRequestTable {
    /// The pull request's base (default: `base`, or the default branch).
    into: Option<Text>,
    /// New pull requests are made drafts, and can't be marked ready.
    draft: bool,
    /// Further issues that a closing keyword may name, besides those in an `on`.
    closes: Numbers,
    /// The most pull requests. A grant's default is 1.
    max: Option<u32>,
    /// The most edits of them. A grant's default is 10.
    max_edits: Option<u32>,
    /// Checks that `attest` must have recorded as passed before one is opened.
    checks: Vec<Text>,
    /// Checks or statuses that must have passed on the forge before one is opened.
    forge_checks: Vec<Text>,
    /// Each write needs a person's approval first.
    approve: bool,
    /// Labels that close this rule once the task carries one of them.
    deny_after: Vec<Text>,
    /// How often the task may use this rule, such as "60/min".
    rate: Option<Text>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct CommentTable {
    /// Numbers of issues and pull requests, besides those that the task opened.
    on: Numbers,
    /// An identical comment is new, not a retry.
    repeat: bool,
    /// The most comments. A grant's default is 20.
    max: Option<u32>,
    /// The most edits of them. A grant's default is 10.
    max_edits: Option<u32>,
    /// Each write needs a person's approval first.
    approve: bool,
    /// Labels that close this rule once the task carries one of them.
    deny_after: Vec<Text>,
    /// How often the task may use this rule, such as "60/min".
    rate: Option<Text>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct ItemTable {
    /// Numbers of pull requests, besides those that the task opened.
    on: Numbers,
    /// The most writes of this kind. A grant's default is 10.
    max: Option<u32>,
    /// Each write needs a person's approval first.
    approve: bool,
    /// Labels that close this rule once the task carries one of them.
    deny_after: Vec<Text>,
    /// How often the task may use this rule, such as "60/min".
    rate: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct IssueTable {
    /// The most issues. A grant's default is 10.
    max: Option<u32>,
    /// Each write needs a person's approval first.
    #[serde(default)]
    approve: bool,
    /// Labels that close this rule once the task carries one of them.
    #[serde(default)]
    deny_after: Vec<Text>,
    /// How often the task may use this rule, such as "60/min".
    rate: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LabelTable {
    /// The labels that may be added and removed.
    names: Vec<Text>,
    /// Numbers of issues and pull requests, besides those that the task opened.
    #[serde(default)]
    on: Numbers,
    /// The most changes of labels. A grant's default is 10.
    max: Option<u32>,
    /// Each write needs a person's approval first.
    #[serde(default)]
    approve: bool,
    /// Labels that close this rule once the task carries one of them.
    #[serde(default)]
    deny_after: Vec<Text>,
    /// How often the task may use this rule, such as "60/min".
    rate: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReviewersTable {
    /// Users, and teams as "OWNER/TEAM".
    names: Vec<Text>,
    /// The most requests. A grant's default is 10.
    max: Option<u32>,
    /// Each write needs a person's approval first.
    #[serde(default)]
    approve: bool,
    /// Labels that close this rule once the task carries one of them.
    #[serde(default)]
    deny_after: Vec<Text>,
    /// How often the task may use this rule, such as "60/min".
    rate: Option<Text>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct RerunTable {
    /// Further branches whose jobs may be rerun.
    branches: Vec<Text>,
    /// The most reruns. A grant's default is 10.
    max: Option<u32>,
    /// Each write needs a person's approval first.
    approve: bool,
    /// Labels that close this rule once the task carries one of them.
    deny_after: Vec<Text>,
    /// How often the task may use this rule, such as "60/min".
    rate: Option<Text>,
}

impl RepoTable {
    pub fn conditions(&self) -> ConditionKeys<'_> {
        let word = |key: &Spanned<_>| match key.get_ref() {
            WordOrTable::Word(word) => Some(Spanned::new(key.span(), word.clone())),
            WordOrTable::Table(_) => None,
        };
        ConditionKeys {
            label: self.label.as_ref().and_then(word),
            deny_after: &self.deny_after,
            rate: self.rate.as_ref(),
        }
    }

    pub fn conditions_of_tables(&self) -> Vec<(&'static str, ConditionKeys<'_>)> {
        macro_rules! of {
            ($($key:literal: $table:expr,)*) => {
                [$($table.map(|table| ($key, ConditionKeys {
                    label: None,
                    deny_after: &table.deny_after,
                    rate: table.rate.as_ref(),
                })),)*]
            };
        }
        let tables = of! {
            "push": self.push.as_ref(),
            "pull_request": self.pull_request.as_ref().map(Spanned::get_ref),
            "merge": self.merge.as_ref().map(Spanned::get_ref),
            "comment": self.comment.as_ref(),
            "thread": self.thread.as_ref(),
            "review": self.review.as_ref(),
            "issue": self.issue.as_ref(),
            "label": self.issue_labels(),
            "reviewers": self.reviewers.as_ref(),
            "rerun": self.rerun.as_ref(),
        };
        tables.into_iter().flatten().collect()
    }

    fn issue_labels(&self) -> Option<&LabelTable> {
        match self.label.as_ref().map(Spanned::get_ref) {
            Some(WordOrTable::Table(table)) => Some(table),
            _ => self.issue_label.as_ref(),
        }
    }
}

/// Reads one `[[repo]]`.
pub struct RepoReader<'a, 'v> {
    pub fill: &'a Filler<'v>,
    pub place: Arc<str>,
    pub service: Arc<Service>,
    pub name: RepoName,
}

impl RepoReader<'_, '_> {
    pub fn read(&self, table: &RepoTable) -> Result<RepoRule, Mistake> {
        let proposing = table
            .pull_request
            .as_ref()
            .map(Spanned::span)
            .or(table.merge.as_ref().map(Spanned::span));
        if let (Some(span), None) = (proposing, &table.push) {
            return Err(Mistake::at(
                span,
                "a pull request comes from the push branch, so add [repo.push]",
            ));
        }
        if let (Some(label), None, Some(_)) =
            (&table.label, table.conditions().label, &table.issue_label)
        {
            let message = "[repo.label] and [repo.issue_label] are the same table; keep one";
            return Err(Mistake::at(label.span(), message));
        }
        let of_pull_requests = |table: &Option<ItemTable>, unit, key| {
            table
                .as_ref()
                .map(|table| self.pull_request_items(table, unit, key))
                .transpose()
        };
        let rule = RepoRule {
            push: table
                .push
                .as_ref()
                .map(|push| self.push(push))
                .transpose()?,
            pull_request: table
                .pull_request
                .as_ref()
                .map(|table| self.pull_request(table.get_ref()))
                .transpose()?,
            merge: (table
                .merge
                .as_ref()
                .map(|table| self.merge(table.get_ref())))
            .transpose()?,
            comment: table
                .comment
                .as_ref()
                .map(|comment| self.comment(comment))
                .transpose()?,
            thread: of_pull_requests(&table.thread, "thread changes", "thread.max")?,
            review: of_pull_requests(&table.review, "reviews", "review.max")?,
            issue: table.issue.as_ref().map(|issue| {
                self.budget("issues", "issue.max", issue.max, FEW)
                    .gated(issue.approve)
            }),
            label: table
                .issue_labels()
                .map(|label| self.label(label))
                .transpose()?,
            reviewers: table
                .reviewers
                .as_ref()
                .map(|reviewers| self.reviewers(reviewers))
                .transpose()?,
            rerun: table
                .rerun
                .as_ref()
                .map(|rerun| self.rerun(rerun))
                .transpose()?,
            place: self.place.clone(),
            service: self.service.clone(),
            name: self.name.clone(),
            default_branch: None,
            origin: self.items(table.origin.as_slice())?.pop(),
        };
        if self.service.kind == ServiceKind::Git && rule.api_budgets().next().is_some() {
            let message = format!(
                "{} is of kind \"git\", which has only fetches and pushes",
                self.service.name
            );
            return Err(Mistake::at(table.service.span(), message));
        }
        checks_are_not_the_tasks_own(&rule).map_err(|why| Mistake::at(table.name.span(), why))?;
        Ok(rule)
    }

    fn push(&self, table: &PushTable) -> Result<PushRule, Mistake> {
        let base = match self.fill.optional(&table.base) {
            Ok(pinned) => pinned.map(Base::Pinned),
            Err(_not_a_commit_id) => self.optional_branch(&table.base)?.map(Base::Branch),
        };
        Ok(PushRule {
            budget: self
                .budget("pushes", "push.max", table.max, 200)
                .gated(table.approve),
            uploads: self
                .budget(
                    "LFS uploads",
                    "push.max_lfs_objects",
                    table.max_lfs_objects,
                    1000,
                )
                .gated(table.approve),
            deletes: table.delete.then(|| {
                self.budget(
                    "branch deletions",
                    "push.max_deletes",
                    table.max_deletes,
                    FEW,
                )
                .gated(table.approve)
            }),
            branch: self.fill.branch(&table.branch)?,
            base,
            expect: self.fill.optional(&table.expect)?,
            contents: self.contents(table)?,
        })
    }

    fn contents(&self, table: &PushTable) -> Result<ContentRules, Mistake> {
        let paths = |texts: &[Text]| self.fill.patterns(texts, PathPattern::escape);
        let addresses = |texts: &[Text]| self.fill.patterns(texts, AddressPattern::escape);
        let default = ContentRules::default();
        Ok(ContentRules {
            paths: table.paths.as_deref().map(paths).transpose()?,
            deny_paths: paths(&table.deny_paths)?,
            add_only_paths: paths(&table.add_only_paths)?,
            rewrite: table.rewrite,
            max_files: table.max_files.unwrap_or(default.max_files),
            max_bytes: table.max_bytes.unwrap_or(default.max_bytes),
            max_commits: table.max_commits.unwrap_or(default.max_commits),
            authors: table.authors.as_deref().map(addresses).transpose()?,
            committers: table.committers.as_deref().map(addresses).transpose()?,
        })
    }

    fn pull_request(&self, table: &PullRequestTable) -> Result<PullRequestRule, Mistake> {
        Ok(PullRequestRule {
            budget: self
                .budget("pull requests", "pull_request.max", table.max, 1)
                .gated(table.approve),
            edits: self
                .budget(
                    "pull request edits",
                    "pull_request.max_edits",
                    table.max_edits,
                    FEW,
                )
                .gated(table.approve),
            into: self.optional_branch(&table.into)?,
            draft: table.draft,
            closes: self.items(&table.closes)?,
            checks: self.checks(&table.checks, &table.forge_checks)?,
        })
    }

    fn comment(&self, table: &CommentTable) -> Result<CommentRule, Mistake> {
        Ok(CommentRule {
            items: ItemRule {
                budget: self
                    .budget("comments", "comment.max", table.max, 20)
                    .gated(table.approve),
                on: self.items(&table.on)?,
            },
            edits: self
                .budget("comment edits", "comment.max_edits", table.max_edits, FEW)
                .gated(table.approve),
            repeat: table.repeat,
        })
    }

    fn label(&self, table: &LabelTable) -> Result<LabelRule, Mistake> {
        Ok(LabelRule {
            items: ItemRule {
                budget: self
                    .budget("label changes", "label.max", table.max, FEW)
                    .gated(table.approve),
                on: self.items(&table.on)?,
            },
            names: self.fill.patterns(&table.names, str::to_owned)?,
        })
    }

    fn reviewers(&self, table: &ReviewersTable) -> Result<ReviewersRule, Mistake> {
        let names: Vec<String> = self.fill.patterns(&table.names, str::to_owned)?;
        Ok(ReviewersRule {
            budget: self
                .budget("review requests", "reviewers.max", table.max, FEW)
                .gated(table.approve),
            names: names
                .iter()
                .map(|name| name.trim_start_matches('@').to_owned())
                .collect(),
        })
    }

    fn rerun(&self, table: &RerunTable) -> Result<RerunRule, Mistake> {
        Ok(RerunRule {
            budget: self
                .budget("reruns", "rerun.max", table.max, FEW)
                .gated(table.approve),
            branches: table
                .branches
                .iter()
                .map(|text| self.fill.branch(text))
                .collect::<Result<_, _>>()?,
        })
    }

    fn optional_branch(&self, text: &Option<Text>) -> Result<Option<Branch>, Mistake> {
        text.as_ref().map(|text| self.fill.branch(text)).transpose()
    }

    /// For a rule about pull requests alone, where a bare number can't mean an issue.
    fn pull_request_items(
        &self,
        table: &ItemTable,
        unit: &'static str,
        key: &str,
    ) -> Result<ItemRule, Mistake> {
        let on = self
            .items(&table.on)?
            .into_iter()
            .map(|item| self.service.pull_request(item.number()));
        Ok(ItemRule {
            budget: self.budget(unit, key, table.max, FEW).gated(table.approve),
            on: on.collect(),
        })
    }

    fn items(&self, values: &[Spanned<Number>]) -> Result<Vec<Item>, Mistake> {
        let item = |value: &Spanned<Number>| {
            let text = match value.get_ref() {
                Number::Bare(number) => number.to_string(),
                Number::Written(text) => text.clone(),
            };
            Ok(match self.fill.parse(&Spanned::new(value.span(), text))? {
                Item::MergeRequest(number) => self.service.pull_request(number),
                issue => issue,
            })
        };
        values.iter().map(item).collect()
    }

    pub(super) fn budget(
        &self,
        unit: &'static str,
        key: &str,
        limit: Option<u32>,
        default: u32,
    ) -> Budget {
        budget(
            unit,
            &self.name.key(&self.service.name),
            &format!("{}.{key}", self.place),
            limit.unwrap_or(default),
        )
    }
}
