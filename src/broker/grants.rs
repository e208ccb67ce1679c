//! Issuing and revoking grants.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{Broker, access::Access, ceiling::Terms, session::Share};
use crate::{
    credential::{Holder, Offers},
    dialect::git::read_refs,
    effect::{Refusal, Revision, TaskName, clipped},
    evidence::{Entry, Verdict},
    grant::{Base, Checked, Excepted, Grant, GrantSource, Mistake, RepoRule},
    ledger::{GrantId, GrantRecord, Issue, Issued, LedgerError, Run, clock},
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
    #[error("no grant is issued while the ceiling can't be read: {0}")]
    Ceiling(String),
    #[error("the ledger failed: {0}")]
    Ledger(#[from] LedgerError),
    #[error("the token could not be signed: {0}")]
    Token(#[from] jsonwebtoken::errors::Error),
}

impl Broker {
    pub fn check(&self, file: &str, source: &GrantSource) -> Result<Checked, GrantError> {
        let (declared, ceiling) = (self.services(), self.ceiling()?);
        Ok(source.check(file, &declared, ceiling.as_deref(), clock::now())?)
    }

    /// Reads where each push branch stands, then spends one of the task's attempts.
    pub async fn issue(
        self: &Arc<Self>,
        source: GrantSource,
        run: Run,
    ) -> Result<NewGrant, GrantError> {
        self.issue_with(source, run, &Offers::new()).await
    }

    /// The grant then uses what is offered, in place of the broker's own credentials.
    pub async fn issue_with(
        self: &Arc<Self>,
        source: GrantSource,
        run: Run,
        offers: &Offers,
    ) -> Result<NewGrant, GrantError> {
        const WHILE_ISSUING: SignedDuration = SignedDuration::from_mins(5);
        let grant = source.read(self.setup().endpoints.services())?;
        // Before any credential is used, and again once the default branches are known.
        self.under_ceiling(&grant, &source.text, false)?;
        self.audit.ready()?;
        let holder = Holder::of(&grant, clock::now() + WHILE_ISSUING);
        self.borrow(&holder, offers)?;
        let issued = self.issue_checked(source, run, grant, &holder).await;
        issued.inspect_err(|_| holder.end())
    }

    async fn issue_checked(
        self: &Arc<Self>,
        source: GrantSource,
        run: Run,
        mut grant: Grant,
        holder: &Arc<Holder>,
    ) -> Result<NewGrant, GrantError> {
        self.check_credentials(&grant, holder).await?;
        // Where a branch stands counts as the task's own doing only once its push is settled.
        let task = self
            .reconciled_task(&grant.task, |record| record.effect.act().is_none())
            .await?;
        let share = self.share(&grant.task);
        let surveys = grant
            .repos
            .iter_mut()
            .map(|repo| self.survey(repo, holder, &share));
        let tips = futures_util::future::try_join_all(surveys).await?;
        let Terms { excepted, policy } = self.under_ceiling(&grant, &source.text, true)?;
        let lineage = self.lineage(&grant, &task).await?;
        self.check_labels(&grant, lineage.as_ref()).await?;
        let now = clock::now();
        let (id, grant) = (GrantId::new(now), Arc::new(grant));
        let expires_at = Excepted::cut_short(&excepted, now.checked_add(grant.ttl).unwrap_or(now));
        let token = self.keys.load().tokens.mint(&id, expires_at)?;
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
                run: run.map_texts(|text| clipped(&self.secrets.masked(text)).into()),
                policy: Some(policy),
            },
            expires_at,
            lineage,
            tips: tips.clone(),
        };

        let issued = self.ledger.issue(issue).await??;
        self.announce_closing();
        self.note_exceptions(&id, &grant, &excepted).await?;
        holder.last_until(expires_at);
        self.open_session(id.clone(), grant.clone(), holder.clone(), expires_at, false);
        self.forget_latest_grant(&grant.task).await;
        self.note(
            Verdict::Issued,
            &grant.task,
            Entry {
                grant: Some(&id),
                ..Entry::default()
            },
        );
        let mut warnings = warnings(&grant, &tips, &issued);
        warnings.extend(excepted.iter().map(Excepted::warning));
        let stop = self.ledger.stop().await?;
        warnings
            .extend(stop.map(|_| "all writes are stopped; see `effectgate writes status`".into()));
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
    pub async fn revoke(self: &Arc<Self>, id: GrantId) -> Result<Option<TaskName>, LedgerError> {
        let changing = self.sessions.changing.lock().await;
        // First, so that reads stop even if the ledger can't be written.
        self.sessions.revoke(&id);
        let task = self
            .ledger
            .revoke(id.clone(), clock::now())
            .await?
            .map(|standing| standing.task);
        drop(changing);
        let task = task.inspect(|task| {
            self.note(
                Verdict::Revoked,
                task,
                Entry {
                    grant: Some(&id),
                    ..Entry::default()
                },
            )
        });
        self.revoke_unused_tokens(false).await;
        Ok(task)
    }

    /// Reading public repositories takes no credential.
    async fn check_credentials(&self, grant: &Grant, holder: &Holder) -> Result<(), Refusal> {
        for service in &grant.services {
            let needs_one = !service.is_forge() || grant.repos_on(service).next().is_some();
            let endpoint = self.setup().endpoints.of(service)?;
            if let Some(keyring) = endpoint.keyring().filter(|_| needs_one) {
                keyring.check_for(holder, service).await.map_err(|refusal| Refusal {
                    next: vec![format!(
                        "Give it to `effectgate run` or `serve`, or set services.{}.credential.",
                        service.name
                    )],
                    ..refusal
                })?;
            }
        }
        Ok(())
    }

    /// Fills in the default branch, and gives the push branch's tip.
    async fn survey(
        self: &Arc<Self>,
        repo: &mut RepoRule,
        holder: &Arc<Holder>,
        share: &Arc<Share>,
    ) -> Result<Option<Revision>, GrantError> {
        let Some(push) = &repo.push else {
            return Ok(None);
        };
        let access = Access::new(
            self.setup().endpoints.of(&repo.service)?,
            holder,
            Some(&repo.name),
        );
        let branch = push.branch.full_ref();
        let mut names = vec!["HEAD".to_owned(), branch.clone()];
        if let Some(Base::Branch(base)) = &push.base {
            names.push(base.full_ref());
        }
        let refs = read_refs(&access, &repo.name, &names, None).await?;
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
            &access,
            repo,
            std::future::ready(base.into_iter().chain(tip).collect()),
            share,
        );
        repo.default_branch = refs.default_branch;
        Ok(tip)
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
