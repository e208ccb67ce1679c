//! Gathers where a task stands, for `task show` and for the agent's own address.

use http::StatusCode;

use super::{Broker, access::Access, sequence::Exchange};
use crate::{
    credential::Holder,
    dialect::{self, Answer, Request, git::read_refs},
    effect::{Act, Effect, OWN_HOST, Refusal, TaskName},
    evidence::{
        BudgetView, EffectView, Entry, GrantView, Stage, TaskView, Verdict,
        record::{self, Sealed},
    },
    ledger::{GrantId, LedgerError, Raise, Standing, State, clock},
};

impl Exchange<'_> {
    /// From the ledger alone: an agent can't make the broker ask the forge this way.
    pub async fn own_status(&self, request: &Request) -> Result<Answer, Refusal> {
        if let Some(id) = own_route(request)? {
            return self.await_approval(id, request).await;
        }
        let _turn = self.session.share.inspections.acquire().await;
        let view = self
            .broker
            .recorded_view(&self.session.grant.task, Some(self.session.id.clone()))
            .await?;
        Ok(Answer::json(StatusCode::OK, &serde_json::json!(view)))
    }
}

/// Gives the id, if the request is about an approval.
pub fn own_route(request: &Request) -> Result<Option<&str>, Refusal> {
    let path = request.target.path();
    let id = path.strip_prefix("/approvals/");
    if !request.is_get() || id.is_none() && !matches!(path, "/" | "/task") {
        return Err(Refusal::not_granted(format!(
            "{OWN_HOST} answers only GET /task and GET /approvals/ID."
        )));
    }
    Ok(id)
}

impl Broker {
    /// `None` if no grant was ever issued for it.
    pub async fn task_view(&self, name: &TaskName) -> Result<Option<TaskView>, LedgerError> {
        self.reconciled_task(name, |_| true).await?;
        let Some(mut view) = self.recorded_view(name, None).await? else {
            return Ok(None);
        };
        if view.stage == Stage::ProposalCreated {
            let mut doubts = Vec::new();
            let proposals: Vec<_> = view
                .effects
                .iter()
                .filter(|effect| is_proposal(effect))
                .collect();
            for proposal in &proposals {
                doubts.extend(
                    self.doubt(&view, proposal)
                        .await
                        .unwrap_or_else(|refusal| Some(refusal.message)),
                );
            }
            let is_live =
                Standing::check(view.grant.expires_at, view.grant.revoked, clock::now()).is_ok();
            view.stage = match (
                doubts.len() < proposals.len(),
                is_live || !view.unresolved.is_empty(),
            ) {
                (false, _) => Stage::ProposalCreated,
                (true, true) => Stage::Verified,
                (true, false) => Stage::HandedOff,
            };
            view.doubts = doubts;
        }
        Ok(Some(view))
    }

    /// `None` if no grant was ever issued for it.
    pub async fn task_record(&self, name: TaskName) -> Result<Option<Sealed>, LedgerError> {
        record::signed(
            &self.ledger,
            name,
            self.keys.load().record.clone(),
            self.secrets.clone(),
        )
        .await
    }

    pub async fn raise(
        &self,
        task: &TaskName,
        budget: String,
        to: u32,
        note: String,
    ) -> Result<Result<Raise, String>, LedgerError> {
        let raised = self
            .ledger
            .raise(task.clone(), budget, to, note, clock::now())
            .await?;
        if let Ok(Raise {
            budget,
            from,
            to,
            note,
            ..
        }) = &raised
        {
            let message = format!("{budget} from {from} to {to}, {note}");
            self.note(
                Verdict::Raised,
                task,
                Entry {
                    message: Some(&message),
                    ..Entry::default()
                },
            );
        }
        Ok(raised)
    }

    /// With the task's latest grant, unless another is named.
    async fn recorded_view(
        &self,
        name: &TaskName,
        grant: Option<GrantId>,
    ) -> Result<Option<TaskView>, LedgerError> {
        let task = self.ledger.task(name.clone()).await?.unwrap_or_default();
        let Some(id) = grant.or(task.latest.clone()) else {
            return Ok(None);
        };
        let Some((standing, record)) = self.ledger.grant(id.clone()).await? else {
            return Ok(None);
        };
        let effects: Vec<_> = self
            .ledger
            .effects(name.clone())
            .await?
            .into_iter()
            .map(EffectView::from)
            .collect();
        let budgets = task
            .budgets
            .iter()
            .map(|(name, account)| {
                (
                    name.clone(),
                    BudgetView {
                        spent: account.spent,
                        limit: account.limit(),
                    },
                )
            })
            .collect();
        let branches = || {
            task.repos
                .iter()
                .flat_map(|(key, repo)| repo.branches.iter().map(move |branch| (key, branch)))
        };
        let has_pushed = branches().any(|(_, (_, state))| state.expected != state.floor);
        Ok(Some(TaskView {
            task: name.clone(),
            stage: match (effects.iter().any(is_proposal), has_pushed) {
                (true, _) => Stage::ProposalCreated,
                (false, true) => Stage::BranchPushed,
                (false, false) => Stage::Prepared,
            },
            doubts: Vec::new(),
            grant: GrantView {
                superseded: task.latest.as_ref() != Some(&id),
                id,
                expires_at: standing.expires_at,
                revoked: standing.revoked,
                source: record.source,
            },
            budgets,
            expected: branches()
                .map(|(key, (name, state))| (format!("{key} {name}"), state.expected))
                .collect(),
            unresolved: effects
                .iter()
                .filter(|effect| effect.settled_at.is_none())
                .map(|effect| effect.id.clone())
                .collect(),
            effects,
            refusals: self.ledger.refusals(name.clone()).await?,
            parent: task.parent,
            labels: self.ledger.carried(name.clone()).await?,
            raises: task.raises,
            exceptions: task.exceptions,
            expired_effects: task.expired_effects,
        }))
    }

    /// What the forge says against a pull request being open at the expected revision.
    async fn doubt(
        &self,
        view: &TaskView,
        proposal: &EffectView,
    ) -> Result<Option<String>, Refusal> {
        let Effect::Act {
            repo,
            act: Act::PullRequest { head, .. },
        } = &*proposal.effect
        else {
            return Ok(None);
        };
        let endpoint = self.setup().endpoints.named(&proposal.service)?;
        let holder = Holder::passing(&endpoint.service, repo, clock::now());
        let access = Access::new(endpoint, &holder, Some(repo));
        if !dialect::stands(
            access.endpoint.dialect,
            &access,
            &proposal.effect,
            &proposal.made,
        )
        .await?
        {
            return Ok(Some(format!(
                "The pull request from {head} is no longer open."
            )));
        }
        let name = head.full_ref();
        let expected = view
            .expected
            .get(&format!("{} {name}", repo.key(&proposal.service)))
            .copied()
            .flatten();
        let tip = read_refs(&access, repo, std::slice::from_ref(&name), expected)
            .await?
            .tip(&name);
        Ok((tip != expected)
            .then(|| format!("{head} is not at the revision that the task left it at.")))
    }
}

fn is_proposal(effect: &EffectView) -> bool {
    effect.state == State::Committed && matches!(effect.effect.act(), Some(Act::PullRequest { .. }))
}
