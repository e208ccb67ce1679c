//! What happened to a task, in the order in which the ledger decided it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{approvals, text, word};
use crate::{
    effect::{Action, ChangedPaths, Digest},
    evidence::record::entry::{self, Entry},
    ledger::{
        Approval, ApprovalId, Backing, Charge, Check, Detail, EffectId, EffectRecord, Event,
        GrantId, GrantRecord, History, Policy, Raise, Standing, State, Step,
    },
};

/// Also gives how many entries at the start are older than the journal, and so ordered by time.
pub fn timeline(history: &History, detail: &Detail) -> (Vec<Entry>, usize) {
    let (mut unplaced, mut placed) = (Unplaced::new(history, detail), Vec::new());
    for step in &detail.steps {
        if let Some(entry) = unplaced.place(step) {
            placed.extend(approvals::forge_checks(step.backing()).chain([entry]));
        }
    }
    let mut entries = unplaced.by_time();
    let unordered = entries.len();
    entries.extend(placed);
    (entries, unordered)
}

/// What the journal has yet to name.
struct Unplaced<'a> {
    attempts: BTreeMap<&'a GrantId, (&'a Standing, &'a GrantRecord)>,
    revocations: BTreeMap<&'a GrantId, Option<Timestamp>>,
    raises: BTreeMap<usize, &'a Raise>,
    approvals: BTreeMap<&'a ApprovalId, &'a Approval>,
    withdrawals: BTreeMap<&'a ApprovalId, &'a Approval>,
    checks: BTreeMap<usize, &'a Check>,
    writes: BTreeMap<&'a EffectId, &'a EffectRecord>,
    refunds: BTreeMap<&'a EffectId, &'a EffectRecord>,
    unexpired: BTreeSet<&'a EffectId>,
}

impl<'a> Unplaced<'a> {
    fn new(history: &'a History, detail: &'a Detail) -> Self {
        let attempts = history.attempts.iter();
        let revoked = attempts.clone().filter(|(_, standing, _)| standing.revoked);
        let effects = history.effects.iter().map(|it| (&it.id, it));
        let approvals = detail.approvals.iter().map(|it| (&it.id, it));
        Self {
            attempts: (attempts.map(|(id, standing, grant)| (id, (standing, grant)))).collect(),
            revocations: (revoked.map(|(id, standing, _)| (id, standing.revoked_at))).collect(),
            raises: history.task.raises.iter().enumerate().collect(),
            approvals: approvals.clone().collect(),
            withdrawals: approvals.filter(|(_, it)| it.withdrawn.is_some()).collect(),
            checks: detail.checks.iter().enumerate().collect(),
            writes: effects.clone().collect(),
            unexpired: effects.clone().map(|(id, _)| id).collect(),
            refunds: effects
                .filter(|(_, it)| it.state == State::Failed)
                .collect(),
        }
    }

    /// `None` if what the step names has expired.
    fn place(&mut self, step: &Step) -> Option<Entry> {
        let at = step.at;
        Some(match &step.event {
            Event::Issued {
                grant,
                observes,
                limits,
                merges,
                cost,
            } => {
                let (standing, record) = self.attempts.remove(grant)?;
                let limits = limits
                    .iter()
                    .map(|(name, it)| (name.to_string(), (*it).into()));
                let merges = merges
                    .iter()
                    .map(|(repo, it)| (repo.clone(), approvals::needs(it)));
                Entry::Attempt(Box::new(entry::Attempt {
                    observes: Some(*observes),
                    limits: Some(limits.collect()),
                    merges: Some(merges.collect()),
                    cost: charges(cost),
                    ..attempt(grant, standing, record)
                }))
            }
            Event::Revoked(grant) => revocation(grant, self.revocations.remove(grant)?),
            Event::Raised(index) => raise(self.raises.remove(index)?),
            Event::Approved(id) => approvals::approval(self.approvals.remove(id)?),
            Event::Withdrawn(id) => approvals::withdrawal(self.withdrawals.remove(id)?)?,
            Event::Checked(index) => approvals::check(self.checks.remove(index)?),
            Event::Admitted {
                effect, changed, ..
            } => write(
                self.writes.remove(effect)?,
                changed.as_deref(),
                step.backing(),
            ),
            Event::Resent {
                effect,
                grant,
                cost,
                ..
            } => Entry::Resend {
                write: self.unexpired.get(effect)?.to_string(),
                admission: admission(at, grant, cost, step.backing()),
            },
            Event::Refunded(effect) => refund(self.refunds.remove(effect)?),
            Event::Drawn {
                by,
                budget,
                returned,
            } => Entry::Draw {
                at,
                by: by.to_string(),
                budget: budget.to_string(),
                returned: *returned,
            },
            Event::PolicyChanged(new) => Entry::PolicyChange {
                at,
                policy: policy(new),
            },
        })
    }

    fn by_time(self) -> Vec<Entry> {
        let mut timed = Vec::new();
        for (id, (standing, record)) in self.attempts {
            let entry = Entry::Attempt(attempt(id, standing, record).into());
            timed.push((record.issued_at, entry));
        }
        timed.extend(self.raises.into_values().map(|it| (it.at, raise(it))));
        timed.extend(
            (self.approvals.into_values()).map(|it| (it.given.at, approvals::approval(it))),
        );
        timed.extend((self.checks.into_values()).map(|it| (it.recorded.at, approvals::check(it))));
        for (id, effect) in self.writes {
            let backing = effect.backing.as_deref();
            // A refund follows at once, since times can't show that it came before the next write.
            let entries = approvals::forge_checks(backing)
                .chain([write(effect, None, backing)])
                .chain(self.refunds.get(id).map(|it| refund(it)));
            timed.extend(entries.map(|entry| (effect.created_at, entry)));
        }
        let withdrawal =
            |it: &Approval| Some((it.withdrawn.as_ref()?.at, approvals::withdrawal(it)?));
        timed.extend(self.withdrawals.into_values().filter_map(withdrawal));
        for (id, at) in self.revocations {
            timed.push((at.unwrap_or(Timestamp::MAX), revocation(id, at)));
        }
        timed.sort_by_key(|(at, _)| *at);
        timed.into_iter().map(|(_, entry)| entry).collect()
    }
}

fn attempt(id: &GrantId, standing: &Standing, record: &GrantRecord) -> entry::Attempt {
    let (source, run) = (&record.source, &record.run);
    let values = source.values.iter().flat_map(|(name, value)| [name, value]);
    entry::Attempt {
        at: record.issued_at,
        grant: id.to_string(),
        expires_at: standing.expires_at,
        grant_digest: Digest::of(std::iter::once(&source.text).chain(values)).to_string(),
        file_digest: Digest::sha256(&source.text).to_string(),
        values: source.values.clone(),
        policy: record.policy.as_ref().map(policy),
        isolation: word(run.isolation),
        model: run.model.clone(),
        harness: run.harness.clone(),
        ci_job: run.ci_job.clone(),
        observes: None,
        limits: None,
        merges: None,
        cost: Vec::new(),
    }
}

fn policy(policy: &Policy) -> entry::Policy {
    entry::Policy {
        settings_digest: policy.settings.to_string(),
        ceiling_digest: text(&policy.ceiling),
        release: policy.release.clone(),
    }
}

fn revocation(grant: &GrantId, at: Option<Timestamp>) -> Entry {
    let grant = grant.to_string();
    Entry::Revocation { at, grant }
}

fn raise(raise: &Raise) -> Entry {
    Entry::Raise {
        at: raise.at,
        budget: raise.budget.to_string(),
        from: raise.from.into(),
        to: raise.to.into(),
        note: raise.note.clone(),
    }
}

fn write(
    record: &EffectRecord,
    changed: Option<&ChangedPaths>,
    backing: Option<&Backing>,
) -> Entry {
    let updates = record.effect.updates(record.made.revision);
    let moves = updates.as_deref().and_then(<[_]>::first);
    let path = |(path, actions): &(String, BTreeSet<Action>)| entry::Path {
        path: path.clone(),
        actions: actions.iter().map(word).collect(),
    };
    Entry::Write(Box::new(entry::Write {
        id: record.id.to_string(),
        summary: record.effect.to_string(),
        service: record.service.to_string(),
        effect: serde_json::json!(record.effect),
        state: record.state.to_string(),
        settled_at: record.settled_at,
        status: record.status,
        url: record.made.url.clone(),
        made: text(&record.made.revision),
        moves: moves.map(|update| entry::Move {
            name: update.name.clone(),
            from: text(&update.old),
            to: text(&update.new),
        }),
        changed: changed.map(|changed| entry::Changed {
            paths: changed.paths.iter().map(path).collect(),
            omitted: changed.omitted,
        }),
        undoes: text(&record.undoes),
        note: record.note.clone(),
        admission: admission(record.created_at, &record.grant, &record.charges, backing),
    }))
}

fn admission(
    at: Timestamp,
    grant: &GrantId,
    cost: &[Charge],
    backing: Option<&Backing>,
) -> entry::Admission {
    entry::Admission {
        at,
        grant: grant.to_string(),
        cost: charges(cost),
        backing: backing.map(approvals::backing),
    }
}

fn refund(record: &EffectRecord) -> Entry {
    Entry::Refund {
        at: record.settled_at.unwrap_or(record.created_at),
        write: record.id.to_string(),
    }
}

fn charges(cost: &[Charge]) -> Vec<entry::Charge> {
    let charge = |Charge { task, budget }: &Charge| entry::Charge {
        task: task.to_string(),
        budget: budget.to_string(),
    };
    cost.iter().map(charge).collect()
}
