//! The labels that tasks have gained, and the operator's switch on all writes.

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Intent, Ledger, Result, TaskRecord, records::Records};
use crate::{
    effect::{Code, Refusal, Rfc3339, TaskName},
    grant::{Carried, Label},
};

/// While this is stored, no agent's write is admitted.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Stop {
    #[schemars(with = "Rfc3339")]
    pub since: Timestamp,
    /// Who, and why.
    pub note: String,
}

const ALL_WRITES: &str = "writes";

impl Stop {
    pub fn refusal(&self) -> Refusal {
        let message = format!(
            "The operator stopped all writes at {:.0}. Reads go on.",
            self.since
        );
        Refusal::new(Code::WritesStopped, message)
            .next("Report what is done and what is left.")
            .next("The operator can let writes go on: effectgate writes resume")
    }
}

impl Ledger {
    /// True if the task had not gained it before.
    pub async fn gain_label(&self, name: TaskName, label: Label) -> Result<bool> {
        let gain = move |records: &mut Records<'_>| {
            let mut task: TaskRecord = records.require(&name)?;
            let is_new = task.labels.insert(label);
            if is_new {
                records.put(&name, &task)?;
                records.announce_label();
            }
            Ok(is_new)
        };
        self.writer.apply(gain).await
    }

    pub async fn carried(&self, name: TaskName) -> Result<Carried> {
        self.read(move |records| carried(records, &name)).await
    }

    /// The labels that any grant of this task, or of an ancestor, has had a rule for.
    pub async fn labels_in_use(&self, name: TaskName) -> Result<BTreeSet<Label>> {
        self.read(move |records| {
            let tasks = lineage(records, &name)?.into_iter();
            Ok(tasks.flat_map(|(_, task)| task.labels_in_use).collect())
        })
        .await
    }

    /// `None` lets writes go on. Gives the stop that was in force; a second one does not replace it.
    pub async fn switch_writes(&self, stop: Option<Stop>) -> Result<Option<Stop>> {
        let switch = move |records: &mut Records<'_>| {
            let before = records.get(ALL_WRITES)?;
            match (stop, &before) {
                (Some(stop), None) => {
                    records.put(ALL_WRITES, &stop)?;
                    // As after a label, other nodes look at their open streams again.
                    records.announce_label();
                }
                (None, Some(_)) => records.remove::<Stop>(ALL_WRITES),
                _ => {}
            }
            Ok(before)
        };
        self.writer.apply(switch).await
    }

    pub async fn stop(&self) -> Result<Option<Stop>> {
        self.read(|records| records.get(ALL_WRITES)).await
    }
}

/// Why this write may not be sent now. An operator's undo is how a stop is often followed up, so it may.
pub(super) fn objection(records: &Records<'_>, intent: &Intent) -> Result<Option<Refusal>> {
    if intent.undoes.is_some() {
        return Ok(None);
    }
    if let Some(stop) = records.get::<Stop>(ALL_WRITES)? {
        return Ok(Some(stop.refusal()));
    }
    let scope = intent.permit.scope();
    if !scope.can_close() {
        return Ok(None);
    }
    let carried = carried(records, &intent.task)?;
    Ok(scope.check_open(&intent.task, &carried).err())
}

/// Looked up afresh and never copied down, so that an ancestor's later label counts too.
pub(super) fn carried(records: &Records<'_>, name: &TaskName) -> Result<Carried> {
    let mut carried = Carried::new();
    for (name, task) in lineage(records, name)? {
        for label in task.labels {
            carried.entry(label).or_insert_with(|| name.clone());
        }
    }
    Ok(carried)
}

/// The task, then its ancestors.
pub(super) fn lineage(
    records: &Records<'_>,
    name: &TaskName,
) -> Result<Vec<(TaskName, TaskRecord)>> {
    let (mut tasks, mut next) = (Vec::new(), Some(name.clone()));
    while let Some(name) = next {
        let task: TaskRecord = records.get(&name)?.unwrap_or_default();
        next = task.parent.clone();
        tasks.push((name, task));
    }
    Ok(tasks)
}
