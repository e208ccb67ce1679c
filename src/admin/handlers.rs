//! What each operation of the admin API does.

use std::sync::{Arc, atomic::AtomicBool};

use anyhow::{Context, anyhow, bail, ensure};

use super::{
    Environment,
    api::{
        CheckGrant, GrantFile, IssueGrant, IssuedGrant, ListEffects, RaiseBudget, Reconcile,
        Reconciled, ReportTask, ResolveEffect, RevokeGrant, ShowEffect, ShowTask, ShowWrites,
        Summarise, SwitchWrites, UndoEffect,
    },
};
use crate::{
    broker::{Broker, GrantError},
    credential::Offers,
    effect::{Code, TaskName},
    evidence::{EffectView, Summary, TaskView, record::Sealed},
    grant::{Checked, Grant, Mistake},
    ledger::{EffectId, EffectRecord, Raise, State, Stop},
};

pub struct Admin {
    pub broker: Arc<Broker>,
    pub environment: Environment,
    pub upkeep: super::upkeep::Upkeep,
    pub is_stopping: AtomicBool,
}

pub async fn issue(admin: Arc<Admin>, request: IssueGrant) -> anyhow::Result<IssuedGrant> {
    admin.issue(request, &Offers::new()).await
}

pub async fn check(admin: Arc<Admin>, CheckGrant(file): CheckGrant) -> anyhow::Result<Checked> {
    let checked = admin.broker.check(&file.name, &file.source);
    checked.map_err(|error| match error {
        GrantError::Mistake(mistake) => shown(&mistake, &file),
        error => error.into(),
    })
}

pub async fn revoke(
    admin: Arc<Admin>,
    RevokeGrant { grant }: RevokeGrant,
) -> anyhow::Result<TaskName> {
    let task = admin
        .broker
        .revoke(grant)
        .await
        .context("the ledger failed")?;
    task.context(
        "there is no such grant; give the id that `grant issue` printed, which starts with g-",
    )
}

pub async fn list(
    admin: Arc<Admin>,
    ListEffects { task }: ListEffects,
) -> anyhow::Result<Vec<EffectView>> {
    Ok(admin
        .effects_of(task)
        .await?
        .into_iter()
        .map(EffectView::from)
        .collect())
}

pub async fn show(
    admin: Arc<Admin>,
    ShowEffect { effect }: ShowEffect,
) -> anyhow::Result<EffectView> {
    Ok(admin.effect(effect).await?.into())
}

pub async fn reconcile(admin: Arc<Admin>, request: Reconcile) -> anyhow::Result<Reconciled> {
    let mut records = match (request.effect, request.task) {
        (Some(id), _) => vec![admin.effect(id).await?],
        (None, Some(task)) => admin.effects_of(task).await?,
        (None, None) => admin.broker.unknown_effects().await?,
    };
    records.retain(|record| record.state == State::Unknown);
    let mut reconciled = Reconciled {
        effects: Vec::new(),
        failures: Vec::new(),
    };
    for (id, looked_up) in admin.broker.reconcile_each(records).await {
        reconciled
            .failures
            .extend(looked_up.err().map(|refusal| format!("{id}: {refusal}")));
        reconciled.effects.push(admin.effect(id).await?.into());
    }
    Ok(reconciled)
}

pub async fn resolve(admin: Arc<Admin>, request: ResolveEffect) -> anyhow::Result<EffectView> {
    let record = admin.effect(request.effect).await?;
    // What the forge shows beats a guess, and tells which object was made.
    let found = match record.state {
        State::Unknown => admin.broker.reconcile(&record).await,
        _ => Ok(false),
    };
    if found == Ok(true) {
        ensure!(
            request.applied,
            "that effect has just been found on the forge, so it is committed"
        );
    } else {
        let state = if request.applied {
            State::Committed
        } else {
            State::Failed
        };
        let failure = found
            .err()
            .map(|refusal| format!(" (the forge could not be asked: {})", refusal.message));
        let note = format!("settled {}{}", request.note, failure.unwrap_or_default());
        let before = admin.broker.conclude(&record, state.into(), note).await?;
        if let Some(state) = before.filter(|state| *state != State::Unknown) {
            bail!("that effect is {state}; only an unknown one can be settled by hand");
        }
    }
    Ok(admin.effect(record.id).await?.into())
}

pub async fn undo(
    admin: Arc<Admin>,
    UndoEffect { effect, note }: UndoEffect,
) -> anyhow::Result<EffectView> {
    // On a task of its own, so that it is settled even if the operator hangs up.
    let undone = tokio::spawn(
        admin
            .broker
            .clone()
            .undo(effect, format!("asked for {note}")),
    )
    .await?;
    Ok(undone.map_err(|refusal| anyhow!(refusal.message))?.into())
}

pub async fn switch_writes(
    admin: Arc<Admin>,
    SwitchWrites { stop, note }: SwitchWrites,
) -> anyhow::Result<Option<Stop>> {
    // On a task of its own, so that it is logged even if the operator hangs up.
    let switching = async move { admin.broker.switch_writes(stop, note).await };
    tokio::spawn(switching).await?.context("the ledger failed")
}

pub async fn show_writes(admin: Arc<Admin>, _: ShowWrites) -> anyhow::Result<Option<Stop>> {
    Ok(admin.broker.ledger().stop().await?)
}

pub async fn task(admin: Arc<Admin>, ShowTask { task }: ShowTask) -> anyhow::Result<TaskView> {
    admin
        .broker
        .task_view(&task)
        .await?
        .with_context(|| task.never_issued())
}

pub async fn report(admin: Arc<Admin>, ReportTask { task }: ReportTask) -> anyhow::Result<Sealed> {
    let record = admin.broker.task_record(task.clone()).await?;
    record.with_context(|| task.never_issued())
}

pub async fn summarise(admin: Arc<Admin>, Summarise(window): Summarise) -> anyhow::Result<Summary> {
    Ok(Summary::of(admin.broker.ledger(), window).await?)
}

pub async fn raise(admin: Arc<Admin>, request: RaiseBudget) -> anyhow::Result<Raise> {
    let RaiseBudget {
        task,
        budget,
        to,
        note,
    } = request;
    admin
        .broker
        .ledger()
        .task(task.clone())
        .await?
        .with_context(|| task.never_issued())?;
    admin
        .broker
        .raise(&task, budget, to, note)
        .await?
        .map_err(anyhow::Error::msg)
}

impl Admin {
    pub async fn issue(
        &self,
        IssueGrant { file, run }: IssueGrant,
        offers: &Offers,
    ) -> anyhow::Result<IssuedGrant> {
        let new = self
        .broker
        .issue_with(file.source.clone(), run, offers)
        .await
        .map_err(|error| match error {
            GrantError::Mistake(mistake) => shown(&mistake, &file),
            GrantError::Refused(refusal) if refusal.code == Code::UpstreamFailed => {
                anyhow!(
                    "{refusal} Check the repository's name and the service's url and credential."
                )
            }
            error => error.into(),
        })?;
        Ok(self.environment.issued(new))
    }

    /// The grant as this broker's settings have it. Only issuing holds it to the ceiling.
    pub fn read(&self, file: &GrantFile) -> anyhow::Result<Grant> {
        let grant = file.source.read(&self.broker.services());
        grant.map_err(|mistake| shown(&mistake, file))
    }

    async fn effect(&self, id: EffectId) -> anyhow::Result<EffectRecord> {
        let record = self.broker.ledger().effect(id).await?;
        record.context("there is no such effect; `effects list` shows their ids")
    }

    async fn effects_of(&self, task: TaskName) -> anyhow::Result<Vec<EffectRecord>> {
        let ledger = self.broker.ledger();
        ledger
            .task(task.clone())
            .await?
            .with_context(|| task.never_issued())?;
        Ok(ledger.effects(task).await?)
    }
}

fn shown(mistake: &Mistake, file: &GrantFile) -> anyhow::Error {
    anyhow!(mistake.render(&file.name, &file.source.text))
}
