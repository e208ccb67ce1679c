//! Whose budgets a new grant draws on: its `parent`'s, or those of the task that made its `origin`.

use super::{Broker, GrantError};
use crate::{
    effect::{Act, Item, ServiceKind, TaskName, quoted},
    grant::{Excess, Grant, Mistake, RepoRule, within},
    ledger::{Lineage, TaskRecord},
};

impl Broker {
    pub(super) async fn lineage(
        &self,
        grant: &Grant,
        task: &TaskRecord,
    ) -> Result<Option<Lineage>, GrantError> {
        if let (Some(named), Some(joined)) = (&grant.parent, &task.parent)
            && named != joined
        {
            let message = format!("this task's parent is already {}", quoted(joined.as_str()));
            return Err(Mistake::anywhere(message).into());
        }
        // Leaving `parent` out of a later attempt must not free the task from it.
        if let Some(parent) = grant
            .parent
            .as_ref()
            .or(task.parent.as_ref().filter(|_| task.within_parent))
        {
            return self.as_child_of(parent, grant).await.map(Some);
        }
        for repo in &grant.repos {
            if let Some(origin) = repo.origin
                && let Some(parent) = self.maker_of(repo, origin).await?
            {
                return Ok(Some(Lineage {
                    parent,
                    covering: None,
                }));
            }
        }
        Ok(None)
    }

    async fn as_child_of(&self, parent: &TaskName, grant: &Grant) -> Result<Lineage, GrantError> {
        let shown = quoted(parent.as_str()).to_string();
        let record = self.ledger.task(parent.clone()).await?.unwrap_or_default();
        let wider = match record.latest.clone().filter(|_| *parent != grant.task) {
            Some(id) => self.stored_grant(id).await?,
            None => None,
        };
        let (wider, _) = wider.ok_or_else(|| {
            Mistake::anywhere(format!(
                "the parent {shown} must be another task, and one that has had a grant"
            ))
        })?;
        let is_own = |repo: &RepoRule, item| {
            record
                .repos
                .get(&repo.key())
                .is_some_and(|made| made.own.items(&repo.service).any(|own| own == item))
        };
        let covering = within(grant, &wider, &is_own).map_err(|Excess { key, why, .. }| {
            Mistake::anywhere(format!(
                "{key} goes beyond the grant of the parent {shown}: {why}"
            ))
        })?;
        Ok(Lineage {
            parent: parent.clone(),
            covering: Some(covering),
        })
    }

    async fn maker_of(
        &self,
        repo: &RepoRule,
        origin: Item,
    ) -> Result<Option<TaskName>, GrantError> {
        let kinds: &[bool] = match (repo.service.kind, origin) {
            (_, Item::MergeRequest(_)) => &[true],
            (ServiceKind::GitLab, _) => &[false],
            _ => &[false, true],
        };
        // The forge's webhook can start this task before the write that it tells of is settled.
        // These are read first, so that one that settles meanwhile is found below.
        let unsettled = self.ledger.unsettled().await?;
        for is_pull_request in kinds {
            if let Some(task) = self
                .ledger
                .maker(&repo.key(), *is_pull_request, origin.number())
                .await?
            {
                return Ok(Some(task));
            }
        }
        for record in unsettled {
            let fits = match record.effect.act() {
                Some(Act::PullRequest { .. }) => kinds.contains(&true),
                Some(Act::Issue { .. }) => kinds.contains(&false),
                _ => false,
            };
            if fits
                && record.is_in(repo)
                && self
                    .look_up(&record)
                    .await?
                    .is_some_and(|made| made.number == Some(origin.number()))
            {
                return Ok(Some(record.task));
            }
        }
        Ok(None)
    }
}
