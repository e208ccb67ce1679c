//! Whether a grant provably allows no more than its parent's grant, or than a ceiling. Where it
//! can't tell, it says no.
//!
//! Each rule is taken apart without `..`, so that a new key does not compile until it is judged.

mod anonymous;
mod conditions;
mod http;
mod nested;
mod patterns;
mod push;
mod repo;
mod uses;

use std::{cell::RefCell, collections::BTreeMap, fmt::Display, sync::Arc};

pub(super) use patterns::{ANYTHING, admits, all_instances, path_within};

use super::{Budget, Grant, Places, RepoRule, ceiling::Guard};
use crate::effect::{Item, quoted};

/// For each budget of the inner grant, the outer grant's budget that covers the same writes.
pub type Covering = BTreeMap<Arc<str>, Arc<str>>;

/// A key of the inner grant that goes further than the outer one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excess {
    /// Such as `repo[0].push.paths[1]`.
    pub key: String,
    /// The place in the outer grant that it was held against.
    pub bound: String,
    pub why: String,
}

/// What the outer grant is, which decides what its silence means.
#[derive(Clone, Copy)]
pub(super) enum Outer<'a> {
    /// Its defaults bind, and its budgets are drawn on instead of compared. The function tells
    /// the items that its task opened, which all its rules cover.
    Parent(&'a dyn Fn(&RepoRule, Item) -> bool),
    /// A limit binds only if it is `written`.
    Ceiling {
        written: &'a Places,
        /// Whether the forge has been asked for the inner grant's default branches.
        is_surveyed: bool,
    },
}

/// A rule of the inner grant and the one that it is held against, by their places.
struct Pair<'a> {
    outer: Outer<'a>,
    /// If set, an excess is put here and the judging goes on.
    noted: Option<&'a RefCell<Vec<Noted>>>,
    own: String,
    wider: String,
}

/// An excess, and the guard that it drops, if it is one.
pub(super) type Noted = (Excess, Option<Guard>);

type Judged = Result<(), Excess>;

/// `is_own` tells the items that the parent's task opened.
pub fn within(
    child: &Grant,
    parent: &Grant,
    is_own: &dyn Fn(&RepoRule, Item) -> bool,
) -> Result<Covering, Excess> {
    let (covering, excesses) = excesses(child, parent, Outer::Parent(is_own));
    excesses.into_iter().next().map_or(Ok(covering), Err)
}

/// At most one excess for each [part](Excess::part) of `inner`.
pub(super) fn excesses(inner: &Grant, wider: &Grant, outer: Outer) -> (Covering, Vec<Excess>) {
    judge(&Pair::top(outer, None), inner, wider)
}

/// All in which `inner` goes further, where [`excesses`] stops at the first of each part.
pub(super) fn every_excess(inner: &Grant, wider: &Grant, outer: Outer) -> Vec<Noted> {
    let noted = RefCell::default();
    let (_, last) = judge(&Pair::top(outer, Some(&noted)), inner, wider);
    let last = last.into_iter().map(|excess| (excess, None));
    noted.into_inner().into_iter().chain(last).collect()
}

fn judge(top: &Pair, inner: &Grant, wider: &Grant) -> (Covering, Vec<Excess>) {
    let Grant {
        task: _,
        parent: _,
        ttl,
        attempts,
        repos,
        http,
        uses,
        read_public,
        observing,
        // Judged with the rules that have them.
        conditions: _,
        // These follow from the rules.
        services: _,
    } = inner;
    let mut judged = vec![
        top.need(top.is_open("ttl") || *ttl <= wider.ttl, "ttl", || {
            let [own, most] = [*ttl, wider.ttl].map(humantime::format_duration);
            format!("{own} is more than {most}")
        }),
        top.budget(attempts, &wider.attempts),
        (top.permission("observe", observing.is_some(), wider.observing.is_some()))
            .and_then(|()| top.go_on(http::observes_no_write(inner, wider)))
            .and_then(|()| anonymous::observed(top, inner, wider)),
        top.each(
            "read_public",
            read_public.iter().map(|service| &service.name),
            |name| wider.read_public.iter().any(|other| other.name == **name),
        )
        .and_then(|()| anonymous::public(top, inner, wider)),
    ];
    judged.extend(
        repos
            .iter()
            .map(|rule| repo::judge(top, rule, inner, wider)),
    );
    judged.extend(uses.iter().map(|rule| uses::judge(top, rule, inner, wider)));
    let mut charges = http::Charges::default();
    judged.extend((http.iter()).map(|rule| http::judge(top, rule, inner, wider, &mut charges)));
    let excesses = judged.into_iter().filter_map(Result::err);
    (charges.covering, excesses.collect())
}

impl Excess {
    /// The top-level key or the whole rule that it is in, such as `ttl` or `repo[0]`.
    pub fn part(&self) -> &str {
        let part = self.key.split('.').next().unwrap_or_default();
        match part.split_once('[') {
            Some((list @ "read_public", _)) => list,
            None if part == "preset" => match self.key.match_indices('.').nth(1) {
                Some((end, _)) => &self.key[..end],
                None => &self.key,
            },
            _ => part,
        }
    }
}

impl<'a> Pair<'a> {
    fn top(outer: Outer<'a>, noted: Option<&'a RefCell<Vec<Noted>>>) -> Self {
        Self {
            outer,
            noted,
            own: String::new(),
            wider: String::new(),
        }
    }

    /// The top, for trying a rule out: nothing is noted.
    fn trial(&self) -> Self {
        Self::top(self.outer, None)
    }

    fn go_on(&self, judged: Judged) -> Judged {
        judged.or_else(|excess| self.fail(excess, None))
    }

    fn fail(&self, excess: Excess, guard: Option<Guard>) -> Judged {
        let Some(noted) = self.noted else {
            return Err(excess);
        };
        noted.borrow_mut().push((excess, guard));
        Ok(())
    }

    fn at(&self, own: &str, wider: &str) -> Self {
        Self {
            outer: self.outer,
            noted: self.noted,
            own: format!("{}{own}.", self.own),
            wider: format!("{}{wider}.", self.wider),
        }
    }

    fn is_ceiling(&self) -> bool {
        matches!(self.outer, Outer::Ceiling { .. })
    }

    /// Whether a ceiling leaves this key out, and so to the grant.
    fn is_open(&self, key: &str) -> bool {
        matches!(self.outer, Outer::Ceiling { written, .. } if !written.has(&format!("{}{key}", self.wider)))
    }

    fn excess(&self, key: &str, why: String) -> Excess {
        Excess {
            key: format!("{}{key}", self.own),
            bound: format!("{}{key}", self.wider),
            why,
        }
    }

    fn need(&self, holds: bool, key: &str, why: impl FnOnce() -> String) -> Judged {
        match holds {
            true => Ok(()),
            false => self.fail(self.excess(key, why()), None),
        }
    }

    /// A switch that gives more when it is on.
    fn permission(&self, key: &str, own: bool, wider: bool) -> Judged {
        self.need(wider || !own, key, || format!("`{key}` is not allowed"))
    }

    /// A switch that gives less when it is on.
    fn restriction(&self, key: &str, own: bool, wider: bool) -> Judged {
        self.need(own || !wider, key, || format!("`{key}` must be true"))
    }

    fn approval(&self, own: &Budget, wider: &Budget) -> Judged {
        if own.approve || !wider.approve {
            return Ok(());
        }
        let excess = self.excess("approve", "`approve` must be true".into());
        self.fail(excess, Some(Guard::Approve))
    }

    fn limit(&self, key: &str, own: u64, most: u64) -> Judged {
        self.need(self.is_open(key) || own <= most, key, || {
            format!("{own} is more than {most}")
        })
    }

    fn budget(&self, own: &Budget, wider: &Budget) -> Judged {
        let Budget {
            name: _,
            limit,
            place,
            unit: _,
            approve: _,
        } = own;
        self.approval(own, wider)?;
        let key = place.rsplit('.').next().unwrap_or_default();
        match self.is_ceiling() {
            true => self.limit(key, (*limit).into(), wider.limit.into()),
            false => Ok(()),
        }
    }

    /// A list whose entries each give more.
    fn each<T: Display>(
        &self,
        key: &str,
        entries: impl IntoIterator<Item = T>,
        fits: impl Fn(&T) -> bool,
    ) -> Judged {
        let entries = entries.into_iter().enumerate();
        let mut beyond = entries.filter(|(_, entry)| !fits(entry));
        beyond.try_for_each(|(index, entry)| {
            let why = format!("{} is not covered", quoted(&entry.to_string()));
            self.go_on(Err(Excess {
                key: format!("{}{key}[{index}]", self.own),
                ..self.excess(key, why)
            }))
        })
    }

    /// A table that allows a kind of write.
    fn table<R>(
        &self,
        key: &str,
        (own, wider): (&Option<R>, &Option<R>),
        judge: impl FnOnce(&Self, &R, &R) -> Judged,
    ) -> Judged {
        match (own, wider) {
            (None, _) => Ok(()),
            (Some(own), Some(wider)) => judge(&self.at(key, key), own, wider),
            (Some(_), None) => self.need(false, key, || format!("[repo.{key}] is not allowed")),
        }
    }
}

#[cfg(test)]
mod tests;
