//! The most that any grant may give, and the exceptions to it.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Excess, Grant, Label, Mistake, Places,
    mistake::Excerpt,
    within::{Outer, excesses},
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
    pub rules: Bounds,
}

/// A grant's use of an exception, as the task's record keeps it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Excepted {
    /// What went beyond the ceiling, and how.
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
        let excepted = |excess: &Excess| {
            let part = excess.part();
            let covering = exceptions.iter().find(|(exception, left)| {
                // An exception that is silent on a limit does not lift it.
                let is_limit = matches!(part, "ttl" | "attempts");
                let is_named = !is_limit || exception.rules.written.has(part);
                is_named && left.iter().all(|left| left.part() != part)
            });
            match covering.map(|(exception, _)| exception) {
                Some(exception) if at.now < exception.expires => Ok(Excepted {
                    allows: format!("{}: {}", excess.key, excess.why),
                    owner: exception.owner.clone(),
                    reason: exception.reason.clone(),
                    expires: exception.expires,
                }),
                lapsed => Err(self.refusal(excess, text, lapsed.copied())),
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

impl Bounds {
    fn exceeded_by(&self, grant: &Grant, at: Occasion) -> Vec<Excess> {
        let outer = Outer::Ceiling {
            written: &self.written,
            is_surveyed: at.is_surveyed,
        };
        excesses(grant, &self.grant, outer).1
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
