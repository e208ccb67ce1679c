//! Reads without a credential need no rule, so leaving a rule out must not shed its conditions.

use super::{Judged, Pair, conditions};
use crate::{
    effect::Service,
    grant::{Grant, OBSERVE, Options, Route},
};

const REPEAT: &str = "repeat that rule in the grant";

pub fn public(top: &Pair, inner: &Grant, outer: &Grant) -> Judged {
    let mut services = inner.read_public.iter().enumerate();
    services.try_for_each(|(index, service)| {
        let key = format!("read_public[{index}]");
        repos(top, &key, inner, outer, |it| *it == **service)
    })
}

pub fn observed(top: &Pair, inner: &Grant, outer: &Grant) -> Judged {
    if inner.observing.is_none() {
        return Ok(());
    }
    repos(top, OBSERVE, inner, outer, |_| true)?;
    for wider in &outer.uses {
        let is_unlisted =
            matches!(wider.options, Options::Registry) && inner.use_of(&wider.service).is_none();
        if let Some(bound) = outer.conditions_at(&wider.place).filter(|_| is_unlisted) {
            conditions::of_unlisted(top, OBSERVE, (&[Vec::new()], bound), REPEAT)?;
        }
    }
    for wider in &outer.http {
        let Some(bound) = outer.conditions_at(&wider.place) else {
            continue;
        };
        let is_read = |route: &&Route| matches!(route.method(), None | Some("GET" | "HEAD"));
        let kept = Vec::from_iter(wider.routes().filter(is_read).map(|route| {
            conditions::kept_by(inner, wider, |own| {
                own.routes().any(|it| route.resembles_within(it))
            })
        }));
        conditions::of_unlisted(top, OBSERVE, (&kept, bound), REPEAT)?;
    }
    Ok(())
}

/// A repository that the grant names is read under its rule, which is judged by itself.
fn repos(
    top: &Pair,
    key: &str,
    inner: &Grant,
    outer: &Grant,
    is_open: impl Fn(&Service) -> bool,
) -> Judged {
    for wider in outer.repos.iter().filter(|it| is_open(&it.service)) {
        let is_unlisted = inner.repo(&wider.service, &wider.name).is_err();
        if let Some(bound) = outer.conditions_at(&wider.place).filter(|_| is_unlisted) {
            let remedy = match wider.name.as_str().contains('*') {
                true => "name the repositories that the task reads instead",
                false => REPEAT,
            };
            conditions::of_unlisted(top, key, (&[Vec::new()], bound), remedy)?;
        }
    }
    Ok(())
}
