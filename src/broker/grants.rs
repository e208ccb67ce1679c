//! Issuing and revoking grants.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Broker, session::Share};
use crate::{
    dialect::git::read_refs,
    effect::{Refusal, Revision, TaskName},
    evidence::{Entry, Verdict},
    grant::{Base, Grant, GrantSource, Mistake, RepoRule},
    ledger::{GrantId, GrantRecord, Issue, Issued, LedgerError},
};

pub struct NewGrant {
    pub id: GrantId,
    pub grant: Arc<Grant>,
    pub token: String,
    pub expires_at: Timestamp,
    pub attempt: u32,
    /// What the operator would not expect from the file alone.
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum GrantError {
    #[error(transparent)]
    Mistake(#[from] Mistake),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the ledger failed: {0}")]
    Ledger(#[from] LedgerError),
    #[error("the token could not be signed: {0}")]
    Token(#[from] jsonwebtoken::errors::Error),
}

impl Broker {
    pub fn check(&self, source: &GrantSource) -> Result<Grant, Mistake> {
        source.read(self.endpoints.services())
    }

    /// Reads where each push branch stands, then spends one of the task's attempts.
    pub async fn issue(self: &Arc<Self>, source: GrantSource) -> Result<NewGrant, GrantError> {
        let mut grant = self.check(&source)?;
        self.audit.ready()?;
        self.reconciled_task(&grant.task).await?;
        let share = self.share(&grant.task);
        let surveys = grant.repos.iter_mut().map(|repo| self.survey(repo, &share));
        let tips = futures_util::future::try_join_all(surveys).await?;
        let now = Timestamp::now();
        let (id, grant) = (GrantId::new(now), Arc::new(grant));
        let expires_at = now.checked_add(grant.ttl).unwrap_or(now);
        let token = self.tokens.mint(&id, expires_at)?;
        let default_branches = grant
            .repos
            .iter()
            .filter_map(|repo| Some((repo.key(), repo.default_branch.clone()?)));
        let issue = Issue {
            id: id.clone(),
            grant: grant.clone(),
            record: GrantRecord {
                source,
                issued_at: now,
                default_branches: default_branches.collect(),
            },
            expires_at,
            lineage: None,
            tips: tips.clone(),
        };
        let issued = self.ledger.issue(issue).await??;
        self.note(Verdict::Issued, &grant.task, &id);
        let warnings = warnings(&grant, &tips, &issued);
        Ok(NewGrant {
            id,
            grant,
            token,
            expires_at,
            attempt: issued.attempt,
            warnings,
        })
    }

    /// Nothing is admitted under the grant once this returns. `None` if there is no such grant.
    pub async fn revoke(&self, id: GrantId) -> Result<Option<TaskName>, LedgerError> {
        let _changing = self.sessions.changing.lock().await;
        // First, so that reads stop even if the ledger can't be written.
        self.sessions.revoke(&id);
        let task = self
            .ledger
            .revoke(id.clone())
            .await?
            .map(|standing| standing.task);
        Ok(task.inspect(|task| self.note(Verdict::Revoked, task, &id)))
    }

    /// Fills in the default branch, and gives the push branch's tip.
    async fn survey(
        self: &Arc<Self>,
        repo: &mut RepoRule,
        share: &Arc<Share>,
    ) -> Result<Option<Revision>, GrantError> {
        let Some(push) = &repo.push else {
            return Ok(None);
        };
        let endpoint = self.endpoints.of(&repo.service)?;
        let branch = push.branch.full_ref();
        let mut names = vec!["HEAD".to_owned(), branch.clone()];
        if let Some(Base::Branch(base)) = &push.base {
            names.push(base.full_ref());
        }
        let refs = read_refs(&*endpoint, &repo.name, &names, None).await?;
        let base = match &push.base {
            Some(Base::Pinned(revision)) => Some(*revision),
            Some(Base::Branch(base))
                if refs.tip(&base.full_ref()).is_none() && !refs.is_empty() =>
            {
                let message = format!(
                    "{}.push.base is {base}, but {} has no such branch",
                    repo.place, repo.name
                );
                return Err(Mistake::anywhere(message).into());
            }
            Some(Base::Branch(base)) => refs.tip(&base.full_ref()),
            None => refs.tip("HEAD"),
        };
        let tip = refs.tip(&branch);
        self.warm(
            &endpoint,
            repo,
            std::future::ready(base.into_iter().chain(tip).collect()),
            share,
        );
        repo.default_branch = refs.default_branch;
        Ok(tip)
    }

    fn note(&self, verdict: Verdict, task: &TaskName, grant: &GrantId) {
        self.audit.record(&Entry {
            time: Timestamp::now(),
            decision: &self.audit.new_decision(),
            verdict,
            task: Some(task),
            grant: Some(grant),
            ..Entry::default()
        });
    }
}

fn warnings(grant: &Grant, tips: &[Option<Revision>], issued: &Issued) -> Vec<String> {
    let capped = issued.capped.iter().map(|(budget, limit)| {
        format!(
            "{} stays at {limit}: a new attempt does not raise a task's limits",
            budget.place
        )
    });
    let stale = grant.repos.iter().zip(tips).filter_map(|(repo, tip)| {
        let branch = &repo.push.as_ref()?.branch;
        let state = issued
            .task
            .repos
            .get(&repo.key())?
            .branches
            .get(&branch.full_ref())?;
        let stale = state.require(branch, *tip).err()?;
        Some(format!(
            "{}.push.expect will refuse every push. {}",
            repo.place, stale.message
        ))
    });
    capped.chain(stale).collect()
}
