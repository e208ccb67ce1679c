//! Observes what a merge or a new pull request is bound to: the base, the reviews and the checks.

use super::{access::Access, sequence::Exchange};
use crate::{
    dialect::git::read_refs,
    effect::{Act, Merge, PullState, Refusal, Revision},
    grant::{Base, Checks, Facts, RepoRule},
    pack::Tips,
};

impl Exchange<'_> {
    /// Comes before the task's record is read, so that the record knows of whatever the task's own
    /// merge has done to these facts.
    pub async fn observe_merge(
        &self,
        access: &Access,
        repo: &RepoRule,
        merge: &Merge,
        facts: &mut Facts,
    ) -> Result<(), Refusal> {
        let is_own_branch = (repo.push.as_ref()).is_some_and(|push| push.branch == merge.head);
        let (Some(rule), Some(onto), PullState::Open, true) =
            (&repo.merge, merge.onto, merge.state, is_own_branch)
        else {
            return Ok(());
        };
        let head = [merge.head.full_ref()];
        let refs = read_refs(access, &repo.name, &head, Some(onto)).await?;
        facts.tip = refs.tip(&head[0]);
        if facts.tip != Some(merge.revision) {
            return Ok(());
        }
        let task = self
            .broker
            .ledger
            .task(self.session.grant.task.clone())
            .await?;
        let record = task.and_then(|mut task| task.repos.remove(&repo.key()));
        let is_same_base = matches!(repo.base(), Some(Base::Branch(base)) if base == merge.base);
        let tips = Tips {
            revision: merge.revision,
            base: onto,
            earlier_base: record
                .and_then(|record| record.base)
                .filter(|_| is_same_base),
        };
        let ancestry = self
            .broker
            .ancestry(access, repo, tips, &self.session.share);
        facts.ancestry = self.session.share.inspect(ancestry).await?;
        if let Some(forge) = access
            .endpoint
            .dialect
            .merges()
            .filter(|_| !rule.approvers.is_empty())
        {
            facts.vouchers.reviews = forge.reviews(access, &repo.name, merge).await?;
        }
        forge_checks(access, repo, &rule.checks, merge.revision, facts).await
    }

    pub async fn observe_proposal(
        &self,
        access: &Access,
        repo: &RepoRule,
        act: &Act,
        facts: &mut Facts,
    ) -> Result<(), Refusal> {
        let (Act::PullRequest { head, .. }, Some(push), Some(rule), Some(state)) =
            (act, &repo.push, &repo.pull_request, facts.branch)
        else {
            return Ok(());
        };
        if *head != push.branch {
            return Ok(());
        }
        let head = [head.full_ref()];
        let refs = read_refs(access, &repo.name, &head, state.expected).await?;
        facts.tip = refs.tip(&head[0]);
        match facts.tip {
            Some(tip) => forge_checks(access, repo, &rule.checks, tip, facts).await,
            None => Ok(()),
        }
    }
}

async fn forge_checks(
    access: &Access,
    repo: &RepoRule,
    checks: &Checks,
    revision: Revision,
    facts: &mut Facts,
) -> Result<(), Refusal> {
    if let Some(forge) = access
        .endpoint
        .dialect
        .merges()
        .filter(|_| !checks.on_forge.is_empty())
    {
        facts.vouchers.checks = forge.checks(access, &repo.name, revision).await?;
    }
    Ok(())
}
