//! Turns what the ledger holds of a task into the entries of its record.

mod approvals;
mod timeline;

use std::collections::HashSet;

use jiff::Timestamp;
use serde::Serialize;

use super::entry::{self, Entry, Gap};
use crate::{
    effect::Effect,
    evidence::summary::Outcome,
    ledger::{Detail, EffectRecord, ExceptionUse, History, Readiness, State},
};

pub fn entries(history: &History, detail: &Detail, now: Timestamp) -> Vec<Entry> {
    let (task, counts) = (&history.task, &history.tally.counts);
    let first =
        (task.budgets.iter()).map(|(name, account)| (name.to_string(), account.first.into()));
    let labels = detail.labels.iter();
    let mut entries = vec![Entry::Task(entry::Task {
        name: history.name.to_string(),
        parent: text(&task.parent),
        reported_at: now,
        outcome: word(Outcome::of(history)),
        first_limits: first.collect(),
        labels: labels
            .map(|(label, by)| (label.to_string(), by.to_string()))
            .collect(),
        exceptions: task.exceptions.iter().map(exception).collect(),
    })];
    let (timeline, unordered) = timeline::timeline(history, detail);
    let gaps = gaps(history, detail, unordered, &timeline);
    entries.extend(timeline);
    entries.extend(history.requests.iter().map(approvals::request));
    entries.extend(detail.refusals.iter().map(|note| Entry::Refusal {
        at: note.time,
        code: note.code.clone(),
        message: note.message.clone(),
    }));
    entries.push(Entry::Counts {
        refusals: counts.refusals.clone(),
        replays: counts.replays,
        resends: counts.resends,
    });
    let balances = balances(history, detail, &entries);
    entries.extend(balances.into_iter().chain(unresolved(history)).chain(gaps));
    entries
}

fn exception(
    ExceptionUse {
        grant,
        at,
        exception,
    }: &ExceptionUse,
) -> entry::Exception {
    entry::Exception {
        at: *at,
        grant: grant.to_string(),
        allows: exception.allows.clone(),
        owner: exception.owner.clone(),
        reason: exception.reason.clone(),
        expires_at: exception.expires,
    }
}

/// Of an ancestor, only the budgets that this task has drawn on.
fn balances(history: &History, detail: &Detail, entries: &[Entry]) -> Vec<Entry> {
    let costs = entries.iter().flat_map(|entry| match entry {
        Entry::Attempt(attempt) => attempt.cost.as_slice(),
        Entry::Write(write) => &write.admission.cost,
        Entry::Resend { admission, .. } => &admission.cost,
        _ => &[],
    });
    let charged: HashSet<_> = costs.map(|it| (&*it.task, &*it.budget)).collect();
    let ancestors = detail.ancestors.iter().map(|(name, task)| (name, task));
    let mut balances = Vec::new();
    for (owner, task) in std::iter::once((&history.name, &history.task)).chain(ancestors) {
        for (name, account) in &task.budgets {
            if *owner != history.name && !charged.contains(&(owner.as_str(), name)) {
                continue;
            }
            let raises = task.raises.iter().filter(|raise| raise.budget == *name);
            let highest = raises.fold(account.first, |most, raise| most.max(raise.to));
            balances.push(Entry::Budget(entry::Budget {
                task: owner.to_string(),
                name: name.to_string(),
                spent: account.spent.into(),
                limit: account.limit().into(),
                highest: highest.into(),
            }));
        }
    }
    balances
}

fn unresolved(history: &History) -> impl Iterator<Item = Entry> {
    let writes = history.effects.iter().filter_map(|it| {
        let how = match it.state {
            State::Dispatched => "is still on its way",
            State::Unknown => "may or may not have been applied",
            _ => return None,
        };
        Some((it.id.to_string(), &it.effect, how))
    });
    let requests = history.requests.iter().filter_map(|it| {
        let how = match it.state {
            Readiness::Waiting => "waits for approval",
            Readiness::AwaitsChecks => "is approved, and waits for its checks",
            Readiness::Approved => "is approved, and has not been sent",
            _ => return None,
        };
        Some((it.waiting.id.to_string(), &it.waiting.effect, how))
    });
    writes
        .chain(requests)
        .map(|(id, effect, how)| Entry::Unresolved {
            id,
            why: format!("{effect} {how}"),
        })
}

fn gaps(history: &History, detail: &Detail, unordered: usize, timeline: &[Entry]) -> Vec<Entry> {
    let has_contents = |record: &&EffectRecord| match &*record.effect {
        Effect::Push { updates, .. } => updates.iter().any(|update| update.new.is_some()),
        effect => matches!(effect, Effect::Commit { .. }),
    };
    let whole = timeline.iter().filter(|entry| {
        matches!(entry, Entry::Write(write) if write.changed.as_ref().is_some_and(|it| it.omitted == 0))
    });
    let pushes = history.effects.iter().filter(|it| it.undoes.is_none());
    let cut = (pushes.filter(has_contents).count()).saturating_sub(whole.count());
    let refusals: u64 = history.tally.counts.refusals.values().sum();
    let untold = refusals.saturating_sub(detail.refusals.len() as u64);
    let counted = [
        (
            Gap::ExpiredWrites,
            history.task.expired_effects,
            "Writes that have expired from the ledger",
        ),
        (
            Gap::Order,
            unordered as u64,
            "Entries that are ordered by the clock alone",
        ),
        (
            Gap::Paths,
            cut as u64,
            "Pushes whose changed paths are not all listed",
        ),
        (
            Gap::Refusals,
            untold,
            "Refusals that are counted but not listed",
        ),
    ];
    let counted = (counted.into_iter().filter(|(_, count, _)| *count > 0))
        .map(|(what, count, why)| (what, format!("{why}: {count}.")));
    let early = "The task's early history has expired, or an earlier release did not keep it: \
        attempts, approvals, checks, refusals and retries may be missing.";
    let early = (!history.tally.whole).then(|| (Gap::EarlyHistory, early.to_owned()));
    let all = early.into_iter().chain(counted);
    all.map(|(what, why)| Entry::Gap { what, why }).collect()
}

fn text(value: &Option<impl ToString>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

/// The name that a variant is stored under.
fn word(variant: impl Serialize) -> String {
    std::fmt::from_fn(|f| variant.serialize(f)).to_string()
}
