//! The most that any grant may give, and the exceptions to it.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Excess, Grant, Label, Mistake, Places,
    mistake::Excerpt,
    within::{Noted, Outer, every_excess, excesses},
};
use crate::effect::{Rfc3339, quoted};

pub struct Ceiling {
    pub(super) file: Arc<str>,
    pub(super) text: Arc<str>,
    pub(super) rules: Bounds,
    pub(super) exceptions: Vec<Exception>,
}

/// Rules in the grant format. Their names may be patterns, so they never decide on a request.
pub(super) struct Bounds {
    pub grant: Grant,
    pub written: Places,
}

/// For some tasks and for a time, rules that stand in for the ceiling's own.
pub(super) struct Exception {
    pub tasks: globset::GlobSet,
    pub owner: String,
    pub reason: String,
    pub expires: Timestamp,
    pub lifts: Vec<Guard>,
    pub rules: Bounds,
}

/// What a grant must keep of the ceiling's rule, even under an exception that is silent on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Guard {
    Label,
    DenyAfter,
    Approve,
}

/// A grant's use of an exception, as the task's record keeps it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Excepted {
    /// All of one rule or key that went beyond the ceiling, and how.
    pub allows: String,
    pub owner: String,
    pub reason: String,
    #[schemars(with = "Rfc3339")]
    pub expires: Timestamp,
}

/// When a grant is held against the ceiling.
#[derive(Clone, Copy)]
pub struct Occasion {
    pub now: Timestamp,
    /// Until the forge is asked, a default branch is given the benefit of the doubt.
    pub is_surveyed: bool,
}

impl Occasion {
    pub fn offline(now: Timestamp) -> Self {
        let is_surveyed = false;
        Self { now, is_surveyed }
    }
}

impl Ceiling {
    /// Gives the exceptions that the grant needs. `text` is the grant's own.
    pub fn admit(&self, grant: &Grant, text: &str, at: Occasion) -> Result<Vec<Excepted>, Mistake> {
        let beyond = self.rules.exceeded_by(grant, at);
        let exceptions = self.exceptions.iter().filter(|_| !beyond.is_empty());
        let mut exceptions: Vec<_> = exceptions
            .filter(|exception| exception.tasks.is_match(grant.task.as_str()))
            .map(|exception| (exception, exception.rules.exceeded_by(grant, at)))
            .collect();
        exceptions.sort_by_key(|(exception, _)| std::cmp::Reverse(exception.expires));
        let noted = match exceptions.is_empty() {
            true => Vec::new(),
            false => every_excess(grant, &self.rules.grant, self.rules.as_outer(at)),
        };
        let excepted = |excess: &Excess| {
            let part = excess.part();
            let all = Vec::from_iter(noted.iter().filter(|(it, _)| it.part() == part));
            let covering = exceptions.iter().filter(|(exception, left)| {
                // An exception that is silent on a limit does not lift it.
                let is_limit = matches!(part, "ttl" | "attempts");
                let is_named = !is_limit || exception.rules.written.has(part);
                is_named && left.iter().all(|left| left.part() != part)
            });
            let covering = covering.map(|(exception, _)| (*exception, exception.leaves(&all)));
            match covering.min_by_key(|(it, left)| (at.now >= it.expires, left.is_some())) {
                Some((exception, None)) if at.now < exception.expires => Ok(Excepted {
                    allows: described(excess, &all),
                    owner: exception.owner.clone(),
                    reason: exception.reason.clone(),
                    expires: exception.expires,
                }),
                Some((exception, Some(left))) if at.now < exception.expires => {
                    let help = "an exception lifts `label`, `deny_after` and `approve` only if its `lifts` names them";
                    Err(self.refusal(left, text, None).help(help))
                }
                lapsed => Err(self.refusal(excess, text, lapsed.map(|(it, _)| it))),
            }
        };
        beyond.iter().map(excepted).collect()
    }

    /// The labels that grants must set, should they have rules for that data.
    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        self.rules.grant.labels()
    }

    pub fn file(&self) -> &str {
        &self.file
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn refusal(&self, excess: &Excess, text: &str, lapsed: Option<&Exception>) -> Mistake {
        let Excess { key, bound, why } = excess;
        let excerpt = self.rules.written.nearest(bound).map(|span| Excerpt {
            file: self.file.clone(),
            text: self.text.clone(),
            span,
        });
        let advice = match lapsed {
            Some(Exception { owner, expires, .. }) => format!(
                "the exception for this expired at {expires:.0}; ask its owner, {}",
                quoted(owner)
            ),
            None => format!(
                "narrow the grant, or ask for an [[exception]] in {}",
                self.file
            ),
        };
        let message = format!("{key} goes beyond the ceiling: {why}");
        let places = Places::in_text(text);
        let mut mistake = places.mistake(key, message).beside(excerpt);
        let last = key.rsplit('.').next().unwrap_or_default();
        if !places.has(key) && !last.contains('[') {
            mistake = mistake.help(format!(
                "the grant leaves `{last}` out, so its default counts"
            ));
        }
        mistake.help(advice)
    }
}

fn described(first: &Excess, all: &[&Noted]) -> String {
    let mut seen = BTreeSet::new();
    let all = std::iter::once(first).chain(all.iter().map(|(excess, _)| excess));
    let lines = all.map(|excess| format!("{}: {}", excess.key, excess.why));
    Vec::from_iter(lines.filter(|line| seen.insert(line.clone()))).join("; ")
}

impl Exception {
    /// The first of these that drops a guard which it does not lift.
    fn leaves<'n>(&self, all: &[&'n Noted]) -> Option<&'n Excess> {
        let stays = |guard: Guard| !self.lifts.contains(&guard);
        let found = all.iter().find(|(_, guard)| guard.is_some_and(stays));
        found.map(|(excess, _)| excess)
    }
}

impl Bounds {
    fn exceeded_by(&self, grant: &Grant, at: Occasion) -> Vec<Excess> {
        excesses(grant, &self.grant, self.as_outer(at)).1
    }

    fn as_outer(&self, at: Occasion) -> Outer<'_> {
        Outer::Ceiling {
            written: &self.written,
            is_surveyed: at.is_surveyed,
        }
    }
}

impl Excepted {
    /// A grant can't outlive an exception that it needs.
    pub fn cut_short(all: &[Self], end: Timestamp) -> Timestamp {
        all.iter().map(|used| used.expires).fold(end, Ord::min)
    }

    pub fn warning(&self) -> String {
        format!("this grant needs an exception to the ceiling, and can't outlive it: {self}")
    }
}

impl std::fmt::Display for Excepted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (owner, reason) = (quoted(&self.owner), quoted(&self.reason));
        write!(
            f,
            "{}; excepted by {owner} until {:.0}, for {reason}",
            self.allows, self.expires
        )
    }
}
