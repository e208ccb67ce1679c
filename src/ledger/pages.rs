//! Lists for people, a page at a time and newest first. The work does not grow with the ledger.

use super::{
    EffectId, EffectRecord, GrantId, GrantRecord, Ledger, Result, Standing, TaskRecord,
    model::{Attempt, Listed},
    records::Records,
};
use crate::effect::TaskName;

pub struct Page<T> {
    pub items: Vec<T>,
    /// Gives the next page, if there is one.
    pub next: Option<String>,
}

pub struct TaskSummary {
    pub task: TaskRecord,
    /// Of its latest grant.
    pub standing: Standing,
    pub grant: GrantRecord,
}

impl Ledger {
    /// By their latest grant. A page may be short, since it passes over earlier attempts.
    pub async fn recent_tasks(
        &self,
        before: Option<String>,
        most: usize,
    ) -> Result<Page<TaskSummary>> {
        self.read(move |records| {
            let Page { items, next } = records.page::<Standing>("", before.as_deref(), most)?;
            let mut tasks = Vec::new();
            for (id, standing) in items {
                let task: TaskRecord = records.require(&standing.task)?;
                if task.latest == Some(GrantId::from(id)) {
                    tasks.extend(summary(records, task)?);
                }
            }
            Ok(Page { items: tasks, next })
        })
        .await
    }

    pub async fn tasks_starting_with(
        &self,
        start: String,
        before: Option<String>,
        most: usize,
    ) -> Result<Page<TaskSummary>> {
        self.read(move |records| {
            let Page { items, next } = records.page(&start, before.as_deref(), most)?;
            let tasks = items.into_iter().map(|(_, task)| summary(records, task));
            let items = tasks.filter_map(Result::transpose).collect::<Result<_>>()?;
            Ok(Page { items, next })
        })
        .await
    }

    pub async fn task_summary(&self, name: TaskName) -> Result<Option<TaskSummary>> {
        self.read(move |records| summary(records, records.get(&name)?.unwrap_or_default()))
            .await
    }

    pub async fn recent_effects(
        &self,
        task: &TaskName,
        before: Option<EffectId>,
        most: usize,
    ) -> Result<Page<EffectRecord>> {
        let (prefix, before) = (format!("{task}\0"), before.map(|id| id.to_string()));
        self.read(move |records| {
            let Page { items, next } = records.page(&prefix, before.as_deref(), most)?;
            let effects = items.iter().map(|(_, Listed(id))| records.require(id));
            let items = effects.collect::<Result<_>>()?;
            Ok(Page { items, next })
        })
        .await
    }

    pub async fn recent_grants(
        &self,
        task: &TaskName,
        most: usize,
    ) -> Result<Vec<(Standing, GrantRecord)>> {
        let prefix = format!("{task}\0");
        self.read(move |records| {
            let attempts = records.page(&prefix, None, most)?.items.into_iter();
            attempts
                .map(|(_, Attempt(id))| Ok((records.require(&id)?, records.require(&id)?)))
                .collect()
        })
        .await
    }
}

fn summary(records: &Records<'_>, task: TaskRecord) -> Result<Option<TaskSummary>> {
    let Some(id) = &task.latest else {
        return Ok(None);
    };
    Ok(Some(TaskSummary {
        standing: records.require(id)?,
        grant: records.require(id)?,
        task,
    }))
}
