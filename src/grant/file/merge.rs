//! `[repo.merge]`, and the checks that it and `[repo.pull_request]` can name.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{fill::Text, repo::RepoReader};
use crate::{
    effect::{MergeMethod, ServiceKind},
    grant::{Checks, MergeRule, Mistake, RepoRule, Spanned, protected},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MergeTable {
    /// How many people must approve the revision. The default is 1, which is also the least.
    approvals: Option<Spanned<u32>>,
    /// Accounts whose review of the revision on the forge counts as an approval.
    approvers: Vec<Text>,
    /// Checks that `attest` must have recorded as passed for the revision.
    checks: Vec<Text>,
    /// Checks or statuses that must have passed for the revision on the forge.
    forge_checks: Vec<Text>,
    /// Replaces the client's choice. Only "fast-forward" pins the base as well as the head.
    method: Option<Spanned<MergeMethod>>,
    /// The most merges. A grant's default is 1.
    max: Option<u32>,
    /// Accepted for symmetry: a merge always needs approval.
    approve: Option<Spanned<bool>>,
    /// Labels that close this rule once the task carries one of them.
    pub deny_after: Vec<Text>,
    /// How often the task may use this rule, such as "60/min".
    pub rate: Option<Text>,
}

impl RepoReader<'_, '_> {
    pub(super) fn merge(&self, table: &MergeTable) -> Result<MergeRule, Mistake> {
        let none = table.approvals.as_ref().filter(|n| *n.get_ref() == 0);
        let unapproved = table.approve.as_ref().filter(|approve| !approve.get_ref());
        if let Some(span) = none.map(Spanned::span).or(unapproved.map(Spanned::span)) {
            return Err(Mistake::at(span, "a merge needs at least one approval"));
        }
        if let Some(method) = &table.method
            && (self.service.kind, *method.get_ref()) == (ServiceKind::GitLab, MergeMethod::Rebase)
        {
            let message = "on GitLab that is a setting of the project; leave `method` out";
            return Err(Mistake::at(method.span(), message));
        }
        let approvers: Vec<String> = self.fill.patterns(&table.approvers, str::to_owned)?;
        let login = |name: &String| name.trim_start_matches('@').to_owned();
        Ok(MergeRule {
            budget: self.budget("merges", "merge.max", table.max, 1),
            approvals: table.approvals.as_ref().map_or(1, |n| *n.get_ref()),
            approvers: approvers.iter().map(login).collect(),
            checks: self.checks(&table.checks, &table.forge_checks)?,
            method: table.method.as_ref().map(|method| *method.get_ref()),
        })
    }

    pub(super) fn checks(&self, attested: &[Text], on_forge: &[Text]) -> Result<Checks, Mistake> {
        Ok(Checks {
            attested: self.fill.patterns(attested, str::to_owned)?,
            on_forge: self.fill.patterns(on_forge, str::to_owned)?,
        })
    }
}

/// The forge runs the revision's own CI files, so a task that may edit them could pass any check.
pub fn checks_are_not_the_tasks_own(rule: &RepoRule) -> Result<(), String> {
    let gates = (rule.merge.iter().map(|merge| &merge.checks))
        .chain(rule.pull_request.iter().map(|proposal| &proposal.checks));
    let relies_on_forge = gates.into_iter().any(|checks| !checks.on_forge.is_empty());
    let is_opened = |name: &&str| (rule.push.iter()).any(|push| push.contents.names(name));
    match protected::ci_names().find(is_opened) {
        Some(name) if relies_on_forge => Err(format!(
            "this task may edit CI files ({name}), so `forge_checks` would be its own work; \
             use `checks` with `effectgate attest`"
        )),
        _ => Ok(()),
    }
}
