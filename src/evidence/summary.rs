//! Figures over many tasks, each with its denominator.

use std::{collections::BTreeMap, fmt, time::Duration};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::document::{Cell, Document, Table};
use crate::{
    effect::{Act, Effect, Rfc3339},
    ledger::{
        Approval, Counts, EffectRecord, GrantRecord, History, Ledger, LedgerError, Readiness,
        Standing, State, clock,
    },
};

/// Picks the tasks that were issued a grant from `since` on, and before `until`.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Window {
    #[schemars(with = "Option<Rfc3339>")]
    pub since: Option<Timestamp>,
    #[schemars(with = "Option<Rfc3339>")]
    pub until: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    #[serde(flatten)]
    pub window: Window,
    pub tasks: u64,
    /// Of tasks. Each has one.
    pub outcomes: BTreeMap<Outcome, Share>,
    /// Of tasks.
    pub with_live_grant: Share,
    pub with_unresolved_writes: Share,
    /// Part of their history has expired, so the other figures miss it.
    pub with_gaps: Share,
    /// Of writes, by state.
    pub writes: BTreeMap<String, Share>,
    pub retries: Retries,
    /// By code.
    pub refusals: BTreeMap<String, Refusals>,
    pub waiting: Waiting,
}

/// The furthest that a task's standing writes got.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Merged,
    Proposed,
    Pushed,
    OtherWrites,
    /// Its writes have expired.
    NotKnown,
    NoWrites,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Share {
    pub count: u64,
    pub of: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Retries {
    /// Tasks with more than one attempt, of all tasks.
    pub tasks: Share,
    /// Attempts after a task's first, of all attempts.
    pub attempts: Share,
    /// Of write requests that were admitted or replayed.
    pub replays: Share,
    /// Of all the times that a write was sent.
    pub resends: Share,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Refusals {
    /// Of all refusals.
    #[serde(flatten)]
    pub share: Share,
    /// Those that met it, of all tasks.
    pub tasks: Share,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    /// Of requests for approval, by state.
    pub requests: BTreeMap<String, Share>,
    /// Those that people have approved or rejected. The times are of these.
    pub answered: Share,
    pub median_seconds: Option<u64>,
    pub p90_seconds: Option<u64>,
    pub longest_seconds: Option<u64>,
}

#[derive(Default)]
struct Sums {
    outcomes: BTreeMap<Outcome, u64>,
    live: u64,
    unresolved: u64,
    with_gaps: u64,
    retried: u64,
    attempts: u64,
    writes: BTreeMap<String, u64>,
    counts: Counts,
    refused_tasks: BTreeMap<String, u64>,
    requests: BTreeMap<String, u64>,
    waits: Vec<u64>,
}

impl Summary {
    pub async fn of(ledger: &Ledger, window: Window) -> Result<Self, LedgerError> {
        let span = window.since.unwrap_or(Timestamp::MIN)..window.until.unwrap_or(Timestamp::MAX);
        let wanted = move |grant: &GrantRecord| span.contains(&grant.issued_at);
        let now = clock::now();
        let add = move |sums: &mut Sums, history| sums.add(&history, now);
        let sums = ledger
            .fold_histories(wanted, now, Sums::default(), add)
            .await?;
        Ok(sums.finish(window))
    }

    pub fn document(&self) -> Document {
        let mut title = format!("Summary of tasks ({})", self.tasks);
        let Window { since, until } = self.window;
        title.extend(since.map(|since| format!(" since {since:.0}")));
        title.extend(until.map(|until| format!(" until {until:.0}")));
        let (retries, waiting) = (&self.retries, &self.waiting);
        let tasks = [
            ("With a live grant", self.with_live_grant),
            ("With unresolved writes", self.with_unresolved_writes),
            ("With history that has expired", self.with_gaps),
        ];
        let retries = [
            ("Tasks with several attempts", retries.tasks),
            ("Attempts after a task's first", retries.attempts),
            ("Write requests that were replayed", retries.replays),
            ("Sends that were resends", retries.resends),
        ];
        let mut refusals = Table::new("Refusals", &["Code", "Of refusals", "Of tasks"]);
        for (code, Refusals { share, tasks }) in &self.refusals {
            refusals.add([Cell::text(code), Cell::own(share), Cell::own(tasks)]);
        }
        let times = [
            ("Median", waiting.median_seconds),
            ("90th percentile", waiting.p90_seconds),
            ("Longest", waiting.longest_seconds),
        ];
        let times = times.into_iter().filter_map(|(name, seconds)| {
            Some((
                name,
                humantime::format_duration(Duration::from_secs(seconds?)).to_string(),
            ))
        });
        let answered = ("Requests answered", waiting.answered.to_string());
        let tables = vec![
            figures("Outcomes", &self.outcomes),
            figures("Tasks", tasks),
            figures("Writes", &self.writes),
            figures("Retries", retries),
            refusals,
            figures("Requests for approval", &waiting.requests),
            figures(
                "Waiting time for approval",
                std::iter::once(answered).chain(times),
            ),
        ];
        let title = vec![Cell::Own(title)];
        Document { title, tables }
    }
}

impl Sums {
    fn add(&mut self, history: &History, now: Timestamp) {
        let History {
            task,
            tally,
            attempts,
            effects,
            ..
        } = history;
        let is_live = |(id, standing, _): &(_, Standing, _)| {
            task.latest.as_ref() == Some(id)
                && Standing::check(standing.expires_at, standing.revoked, now).is_ok()
        };
        *self.outcomes.entry(Outcome::of(history)).or_default() += 1;
        self.live += u64::from(attempts.iter().any(is_live));
        self.unresolved += u64::from(effects.iter().any(|it| it.settled_at.is_none()));
        self.with_gaps += u64::from(!tally.whole || task.expired_effects > 0);
        self.retried += u64::from(attempts.len() > 1);
        self.attempts += attempts.len() as u64;
        for effect in effects {
            *self.writes.entry(effect.state.to_string()).or_default() += 1;
        }
        self.add_requests(history);
        self.counts.add(&tally.counts);
        for code in tally.counts.refusals.keys() {
            *self.refused_tasks.entry(code.clone()).or_default() += 1;
        }
    }

    /// A wait ends with the last approval that was needed, or with a rejection.
    fn add_requests(&mut self, history: &History) {
        let last = |approvals: &[Approval]| approvals.iter().map(|it| it.given.at).max();
        // A write that failed has given its request back, and that is among the others.
        let admitted = (history.effects.iter()).filter(|it| it.state != State::Failed);
        let passed = admitted.filter_map(|effect| {
            let backing = effect.backing.as_ref()?;
            Some((
                Readiness::Passed,
                backing.asked_at?,
                last(&backing.approvals),
            ))
        });
        let others = history.requests.iter().map(|it| {
            let answered_at = match it.approvers() >= it.waiting.needs {
                true => last(&it.approvals),
                false => it.waiting.rejected.as_ref().map(|said| said.at),
            };
            (it.state, it.waiting.asked_at, answered_at)
        });
        for (state, asked_at, answered_at) in passed.chain(others) {
            *self.requests.entry(state.to_string()).or_default() += 1;
            let waited = answered_at.map(|at| asked_at.duration_until(at).as_secs());
            self.waits
                .extend(waited.map(|seconds| u64::try_from(seconds).unwrap_or(0)));
        }
    }

    fn finish(mut self, window: Window) -> Summary {
        let (tasks, writes): (u64, u64) =
            (self.outcomes.values().sum(), self.writes.values().sum());
        let Counts {
            refusals,
            replays,
            resends,
        } = self.counts;
        let share = |count, of| Share { count, of };
        let refusals = shares(refusals)
            .into_iter()
            .zip(self.refused_tasks.into_values());
        let refusals = refusals.map(|((code, of_all), met)| {
            (
                code,
                Refusals {
                    share: of_all,
                    tasks: share(met, tasks),
                },
            )
        });
        let answered = share(self.waits.len() as u64, self.requests.values().sum());
        // The nearest rank, which selection finds without sorting.
        let mut percentile = |percent: usize| {
            let rank = (self.waits.len() * percent).div_ceil(100).checked_sub(1)?;
            Some(*self.waits.select_nth_unstable(rank).1)
        };
        Summary {
            window,
            tasks,
            outcomes: shares(self.outcomes),
            with_live_grant: share(self.live, tasks),
            with_unresolved_writes: share(self.unresolved, tasks),
            with_gaps: share(self.with_gaps, tasks),
            writes: shares(self.writes),
            retries: Retries {
                tasks: share(self.retried, tasks),
                attempts: share(self.attempts - tasks, self.attempts),
                replays: share(replays, writes + replays),
                resends: share(resends, writes + resends),
            },
            refusals: refusals.collect(),
            waiting: Waiting {
                requests: shares(self.requests),
                answered,
                median_seconds: percentile(50),
                p90_seconds: percentile(90),
                longest_seconds: percentile(100),
            },
        }
    }
}

impl Outcome {
    pub(super) fn of(history: &History) -> Self {
        let stands = |it: &&EffectRecord| it.state == State::Committed && it.undoes.is_none();
        let reached = |it: &EffectRecord| match (&*it.effect, it.effect.act()) {
            (_, Some(Act::Merge { .. })) => Self::Merged,
            (_, Some(Act::PullRequest { .. })) => Self::Proposed,
            (Effect::Push { .. } | Effect::Commit { .. }, _) => Self::Pushed,
            _ => Self::OtherWrites,
        };
        let furthest = history.effects.iter().filter(stands).map(reached).min();
        furthest.unwrap_or(match history.task.expired_effects {
            0 => Self::NoWrites,
            _ => Self::NotKnown,
        })
    }
}

fn shares<K: Ord>(counts: BTreeMap<K, u64>) -> BTreeMap<K, Share> {
    let of = counts.values().sum();
    let share = |(key, count)| (key, Share { count, of });
    counts.into_iter().map(share).collect()
}

fn figures(
    title: &str,
    rows: impl IntoIterator<Item = (impl fmt::Display, impl fmt::Display)>,
) -> Table {
    let mut table = Table::new(title, &[]);
    (rows.into_iter()).for_each(|(name, figure)| table.add([Cell::own(name), Cell::own(figure)]));
    table
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Merged => "merged",
            Self::Proposed => "pull request opened",
            Self::Pushed => "branch pushed",
            Self::OtherWrites => "other writes only",
            Self::NotKnown => "not known: its writes have expired",
            Self::NoWrites => "no write stands",
        })
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { count, of } = *self;
        write!(f, "{count} of {of}")?;
        match of {
            0 => Ok(()),
            _ => write!(f, " ({:.1}%)", 100.0 * count as f64 / of as f64),
        }
    }
}
