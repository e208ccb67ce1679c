//! All that the ledger holds of a task, as of one moment.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    Approval, Check, EffectRecord, GrantId, GrantRecord, Ledger, Progress, RefusalNote, Result,
    Standing, Step, Tally, TaskRecord, approvals, flow,
    model::{Attempt, Listed, Refused},
    records::Records,
};
use crate::{effect::TaskName, grant::Carried};

pub struct History {
    pub name: TaskName,
    pub task: TaskRecord,
    pub tally: Tally,
    pub attempts: Vec<(GrantId, Standing, GrantRecord)>,
    pub effects: Vec<EffectRecord>,
    /// Those for approval that have not passed.
    pub requests: Vec<Progress>,
}

/// What one task's record needs, and a summary of many does not.
pub struct Detail {
    pub steps: Vec<Step>,
    pub approvals: Vec<Approval>,
    pub checks: Vec<Check>,
    pub refusals: Vec<RefusalNote>,
    pub labels: Carried,
    /// The parent first.
    pub ancestors: Vec<(TaskName, TaskRecord)>,
}

impl Ledger {
    /// `None` if no grant was ever issued for it.
    pub async fn history(
        &self,
        name: TaskName,
        now: Timestamp,
    ) -> Result<Option<(History, Detail)>> {
        self.flush().await?;
        self.read(move |records| {
            let Some(task) = records.get(&name)? else {
                return Ok(None);
            };
            let detail = Detail::load(records, &name)?;
            Ok(Some((History::load(records, name, task, now)?, detail)))
        })
        .await
    }

    /// Adds up the tasks that have an attempt which `wanted` accepts, holding one at a time.
    pub async fn fold_histories<T: Send + 'static>(
        &self,
        wanted: impl Fn(&GrantRecord) -> bool + Send + 'static,
        now: Timestamp,
        mut sum: T,
        add: impl Fn(&mut T, History) + Send + 'static,
    ) -> Result<T> {
        self.flush().await?;
        self.read(move |records| {
            let mut names = BTreeSet::new();
            for Attempt(id) in records.scan("")? {
                if wanted(&records.require(&id)?) {
                    names.insert(records.require::<Standing>(&id)?.task);
                }
            }
            for name in names {
                let task = records.require(&name)?;
                add(&mut sum, History::load(records, name, task, now)?);
            }
            Ok(sum)
        })
        .await
    }
}

impl History {
    fn load(
        records: &Records<'_>,
        name: TaskName,
        task: TaskRecord,
        now: Timestamp,
    ) -> Result<Self> {
        let prefix = format!("{name}\0");
        let attempt = |Attempt(id)| Ok((id.clone(), records.require(&id)?, records.require(&id)?));
        let effect = |Listed(id)| records.require(&id);
        let attempts = records.scan(&prefix)?.into_iter().map(attempt);
        let effects = records.scan(&prefix)?.into_iter().map(effect);
        Ok(Self {
            tally: records.get(&name)?.unwrap_or_default(),
            attempts: attempts.collect::<Result<_>>()?,
            effects: effects.collect::<Result<_>>()?,
            requests: approvals::unpassed(records, &name, now)?,
            name,
            task,
        })
    }
}

impl Detail {
    fn load(records: &Records<'_>, name: &TaskName) -> Result<Self> {
        let prefix = format!("{name}\0");
        Ok(Self {
            steps: records.scan(&prefix)?,
            approvals: records.scan(&prefix)?,
            checks: records.scan(&prefix)?,
            refusals: records.get::<Refused>(name)?.unwrap_or_default().0,
            labels: flow::carried(records, name)?,
            ancestors: flow::lineage(records, name)?.split_off(1),
        })
    }
}
