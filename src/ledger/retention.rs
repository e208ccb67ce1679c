//! Forgets settled effects and ended grants. Unknown effects stay, and so does what was spent.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    EffectId, EffectRecord, GrantRecord, Ledger, Result, Standing, Step, Tally, TaskRecord,
    model::{Attempt, Due, Listed, Open, Refused},
    records::Records,
};
use crate::{dialect::Answer, effect::TaskName};

/// Few enough that admissions are not kept waiting behind them.
pub const AT_ONCE: usize = 256;

impl Ledger {
    /// Expires what belongs to tasks whose last grant ended more than `retention` ago.
    pub async fn expire(&self, retention: Duration, now: Timestamp) -> Result<()> {
        self.expire_identities(now).await?;
        let before = now.checked_sub(retention).unwrap_or(Timestamp::MIN);
        let due = self.read(move |records| {
            let mut due = Vec::new();
            for Due(name) in records.scan("")? {
                due.extend(has_ended(records, &name, before)?.map(|_| name));
            }
            Ok(due)
        });
        for name in due.await? {
            let prefix = format!("{name}\0");
            let listed = self
                .read(move |records| records.scan::<Listed>(&prefix))
                .await?;
            let mut all_gone = true;
            for some in listed.chunks(AT_ONCE) {
                let (name, ids): (_, Vec<_>) = (
                    name.clone(),
                    some.iter().map(|Listed(id)| id.clone()).collect(),
                );
                all_gone &= self
                    .writer
                    .apply(move |records| forget_effects(records, &name, &ids, before))
                    .await?;
            }
            self.forget_steps(&name, all_gone, before).await?;
            if all_gone {
                self.writer
                    .apply(move |records| forget_attempts(records, &name, before))
                    .await?;
            }
        }
        Ok(())
    }

    /// While some effects stay, so does every step but those of the effects that went.
    async fn forget_steps(&self, name: &TaskName, all: bool, before: Timestamp) -> Result<()> {
        let prefix = format!("{name}\0");
        let due = self.read(move |records| {
            let mut due = Vec::new();
            for step in records.scan::<Step>(&prefix)? {
                let effect = step.effect().map(|id| records.get::<EffectRecord>(id));
                if all || effect.transpose()?.is_some_and(|left| left.is_none()) {
                    due.push(step.number);
                }
            }
            Ok(due)
        });
        for some in due.await?.chunks(AT_ONCE) {
            let (name, numbers) = (name.clone(), some.to_vec());
            let forget = move |records: &mut Records<'_>| {
                if has_ended(records, &name, before)?.is_some() {
                    for number in numbers {
                        records.remove::<Step>(&Step::key(&name, number));
                    }
                }
                Ok(())
            };
            self.writer.apply(forget).await?;
        }
        Ok(())
    }
}

/// Asked again in each transition, since a new attempt may start at any time.
fn has_ended(
    records: &Records<'_>,
    name: &TaskName,
    before: Timestamp,
) -> Result<Option<TaskRecord>> {
    Ok(records
        .get::<TaskRecord>(name)?
        .filter(|task| task.ends_at < before))
}

/// True if none of them is left.
fn forget_effects(
    records: &mut Records<'_>,
    name: &TaskName,
    ids: &[EffectId],
    before: Timestamp,
) -> Result<bool> {
    let Some(mut task) = has_ended(records, name, before)? else {
        return Ok(false);
    };
    let expired_before = task.expired_effects;
    for id in ids {
        let record: Option<EffectRecord> = records.get(id)?;
        if let Some(record) =
            record.filter(|record| record.settled_at.is_some_and(|at| at < before))
        {
            records.release_claims(&record)?;
            records.remove::<Open>(&record.open_key());
            records.remove::<Answer>(id);
            records.remove::<EffectRecord>(id);
            records.remove::<Listed>(&format!("{name}\0{id}"));
            task.expired_effects += 1;
        }
    }
    if task.expired_effects > expired_before {
        records.put(name, &task)?;
    }
    Ok(task.expired_effects - expired_before == ids.len() as u64)
}

/// The latest grant stays, as the bound on tasks that name this one as their parent.
fn forget_attempts(records: &mut Records<'_>, name: &TaskName, before: Timestamp) -> Result<()> {
    let Some(task) = has_ended(records, name, before)? else {
        return Ok(());
    };
    for Attempt(id) in records.scan(&format!("{name}\0"))? {
        if task.latest.as_ref() != Some(&id) {
            records.remove::<Standing>(&id);
            records.remove::<GrantRecord>(&id);
            records.remove::<Attempt>(&format!("{name}\0{id}"));
        }
    }
    for step in records.scan::<Step>(&format!("{name}\0"))? {
        records.remove::<Step>(&Step::key(name, step.number));
    }
    records.remove::<Tally>(name);
    super::approvals::forget(records, name)?;
    records.remove::<Refused>(name);
    records.remove::<Due>(name);
    Ok(())
}
