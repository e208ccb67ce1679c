//! The tables below `[[repo]]`.

use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;

use super::{
    budget,
    fill::{Filler, Text},
};
use crate::{
    effect::{Item, RepoName, Service, ServiceKind},
    grant::{
        AddressPattern, Budget, ContentRules, Mistake, PathPattern,
        rules::{
            Base, CommentRule, ItemRule, LabelRule, PullRequestRule, PushRule, RepoRule, RerunRule,
            ReviewersRule,
        },
    },
};

/// The limit of any effect that has no default of its own.
const FEW: u32 = 10;

/// Issue numbers; strings too, since `${name}` stands only in strings.
type Numbers = Vec<Spanned<toml::Value>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RepoTable {
    pub service: Text,
    pub name: Text,
    origin: Option<Spanned<toml::Value>>,
    push: Option<PushTable>,
    pull_request: Option<Spanned<PullRequestTable>>,
    comment: Option<CommentTable>,
    thread: Option<ItemTable>,
    review: Option<ItemTable>,
    issue: Option<IssueTable>,
    label: Option<LabelTable>,
    reviewers: Option<ReviewersTable>,
    rerun: Option<RerunTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PushTable {
    branch: Text,
    base: Option<Text>,
    expect: Option<Text>,
    max: Option<u32>,
    max_lfs_objects: Option<u32>,
    paths: Option<Vec<Text>>,
    #[serde(default)]
    deny_paths: Vec<Text>,
    #[serde(default)]
    add_only_paths: Vec<Text>,
    #[serde(default)]
    rewrite: bool,
    #[serde(default)]
    delete: bool,
    max_deletes: Option<u32>,
    max_files: Option<u64>,
    max_bytes: Option<u64>,
    max_commits: Option<u64>,
    authors: Option<Vec<Text>>,
    committers: Option<Vec<Text>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PullRequestTable {
    into: Option<Text>,
    draft: bool,
    closes: Numbers,
    max: Option<u32>,
    max_edits: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CommentTable {
    on: Numbers,
    repeat: bool,
    max: Option<u32>,
    max_edits: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ItemTable {
    on: Numbers,
    max: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct IssueTable {
    max: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LabelTable {
    names: Vec<Text>,
    #[serde(default)]
    on: Numbers,
    max: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReviewersTable {
    names: Vec<Text>,
    max: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RerunTable {
    branches: Vec<Text>,
    max: Option<u32>,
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
        if let (Some(pull_request), None) = (&table.pull_request, &table.push) {
            return Err(Mistake::at(
                pull_request.span(),
                "a pull request comes from the push branch, so add [repo.push]",
            ));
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
            comment: table
                .comment
                .as_ref()
                .map(|comment| self.comment(comment))
                .transpose()?,
            thread: of_pull_requests(&table.thread, "thread changes", "thread.max")?,
            review: of_pull_requests(&table.review, "reviews", "review.max")?,
            issue: table
                .issue
                .as_ref()
                .map(|issue| self.budget("issues", "issue.max", issue.max, FEW)),
            label: table
                .label
                .as_ref()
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
        Ok(rule)
    }

    fn push(&self, table: &PushTable) -> Result<PushRule, Mistake> {
        let base = match self.fill.optional(&table.base) {
            Ok(pinned) => pinned.map(Base::Pinned),
            Err(_not_a_commit_id) => self.fill.optional(&table.base)?.map(Base::Branch),
        };
        Ok(PushRule {
            budget: self.budget("pushes", "push.max", table.max, 200),
            uploads: self.budget(
                "LFS uploads",
                "push.max_lfs_objects",
                table.max_lfs_objects,
                1000,
            ),
            deletes: table.delete.then(|| {
                self.budget(
                    "branch deletions",
                    "push.max_deletes",
                    table.max_deletes,
                    FEW,
                )
            }),
            branch: self.fill.parse(&table.branch)?,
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
            budget: self.budget("pull requests", "pull_request.max", table.max, 1),
            edits: self.budget(
                "pull request edits",
                "pull_request.max_edits",
                table.max_edits,
                FEW,
            ),
            into: self.fill.optional(&table.into)?,
            draft: table.draft,
            closes: self.items(&table.closes)?,
        })
    }

    fn comment(&self, table: &CommentTable) -> Result<CommentRule, Mistake> {
        Ok(CommentRule {
            items: ItemRule {
                budget: self.budget("comments", "comment.max", table.max, 20),
                on: self.items(&table.on)?,
            },
            edits: self.budget("comment edits", "comment.max_edits", table.max_edits, FEW),
            repeat: table.repeat,
        })
    }

    fn label(&self, table: &LabelTable) -> Result<LabelRule, Mistake> {
        Ok(LabelRule {
            items: ItemRule {
                budget: self.budget("label changes", "label.max", table.max, FEW),
                on: self.items(&table.on)?,
            },
            names: self.fill.patterns(&table.names, str::to_owned)?,
        })
    }

    fn reviewers(&self, table: &ReviewersTable) -> Result<ReviewersRule, Mistake> {
        let names: Vec<String> = self.fill.patterns(&table.names, str::to_owned)?;
        Ok(ReviewersRule {
            budget: self.budget("review requests", "reviewers.max", table.max, FEW),
            names: names
                .iter()
                .map(|name| name.trim_start_matches('@').to_owned())
                .collect(),
        })
    }

    fn rerun(&self, table: &RerunTable) -> Result<RerunRule, Mistake> {
        Ok(RerunRule {
            budget: self.budget("reruns", "rerun.max", table.max, FEW),
            branches: self.fill.patterns(&table.branches, str::to_owned)?,
        })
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
            budget: self.budget(unit, key, table.max, FEW),
            on: on.collect(),
        })
    }

    fn items(&self, values: &[Spanned<toml::Value>]) -> Result<Vec<Item>, Mistake> {
        let item = |value: &Spanned<toml::Value>| {
            let text = value
                .get_ref()
                .as_str()
                .map_or_else(|| value.get_ref().to_string(), str::to_owned);
            Ok(match self.fill.parse(&Spanned::new(value.span(), text))? {
                Item::MergeRequest(number) => self.service.pull_request(number),
                issue => issue,
            })
        };
        values.iter().map(item).collect()
    }

    fn budget(&self, unit: &'static str, key: &str, limit: Option<u32>, default: u32) -> Budget {
        budget(
            unit,
            &self.name.key(&self.service.name),
            &format!("{}.{key}", self.place),
            limit.unwrap_or(default),
        )
    }
}
