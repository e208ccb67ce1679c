//! Containment of labels and rates: an inner rule keeps those of each outer rule that bears on it.

use std::collections::BTreeMap;

use super::{Excess, Judged, Pair, http::serves_at};
use crate::grant::{
    Conditions, Grant, HttpRule, McpRule, OBSERVE, Rate, Route, ceiling::Guard, decide::Routes,
};

/// For some requests that fit an outer rule, the conditions that the inner grant puts on them all.
pub type Kept<'a> = Vec<&'a Conditions>;

/// `own` and `wider` are the places of two `[[repo]]` rules.
pub fn of_repo(top: &Pair, (inner, own): (&Grant, &str), (outer, wider): (&Grant, &str)) -> Judged {
    for bound in outer.conditions.values() {
        // Empty for the rule itself, and otherwise such as ".push".
        let Some(table) = bound.place.strip_prefix(wider) else {
            continue;
        };
        let place = format!("{own}{table}");
        let below = format!("{place}.");
        if table.is_empty()
            || inner
                .budgets()
                .any(|budget| budget.place.starts_with(&below))
        {
            let kept = [&*place, own].map(|place| inner.conditions_at(place));
            let kept = Vec::from_iter(kept.into_iter().flatten().map(|rule| &**rule));
            let is_slower = |most: Rate| {
                kept.iter()
                    .flat_map(|rule| rule.rate)
                    .any(|rate| most.covers(&[rate]))
            };
            judge(
                &top.at(&place, &bound.place),
                std::slice::from_ref(&kept),
                bound,
                is_slower,
            )?;
        }
    }
    Ok(())
}

pub fn of_http(top: &Pair, rule: &HttpRule, inner: &Grant, outer: &Grant) -> Judged {
    let peers = || inner.http.iter().filter(|own| own.service == rule.service);
    for wider in outer.http.iter().filter(|it| it.service == rule.service) {
        let Some(bound) = outer.conditions_at(&wider.place) else {
            continue;
        };
        let kept = meetings(rule, wider, inner, outer);
        // Splitting a rule in two must not double its rate.
        let is_slower = |most: Rate| {
            let all = Vec::from_iter(peers().flat_map(|own| meetings(own, wider, inner, outer)));
            kept.is_empty() || kept.iter().all(is_rated) && are_within(most, &all)
        };
        judge(&top.at(&rule.place, &wider.place), &kept, bound, is_slower)?;
    }
    Ok(())
}

/// Each way in which a request that `own` allows can fit `wider`. The conditions of all the rules
/// that a request fits apply, so another rule of the grant can keep them for `own`.
fn meetings<'a>(
    own: &HttpRule,
    wider: &HttpRule,
    inner: &'a Grant,
    outer: &Grant,
) -> Vec<Kept<'a>> {
    let mut found = Vec::new();
    let mut meet = |route: &Route, other: &Route, routes: &dyn Fn(&HttpRule) -> Vec<&Route>| {
        let takes_in = |it: &Route| route.is_within(it) || other.resembles_within(it);
        if route.may_overlap(other) {
            found.push(kept_by(inner, wider, |rule| {
                routes(rule).into_iter().any(takes_in)
            }));
        }
    };
    // No plain request reaches an endpoint at which the grant speaks MCP.
    let endpoint = wider.mcp.iter().map(|mcp| &mcp.endpoint);
    let endpoint = endpoint.filter(|at| !inner.speaks_mcp(&own.service, at.path()));
    let plain = (wider.read.iter().chain(&wider.write)).chain(&wider.websocket);
    for route in own.read.iter().chain(&own.write) {
        for other in plain.clone().chain(endpoint.clone()) {
            meet(route, other, &|rule| rule.routes().collect());
        }
    }
    for route in &own.websocket {
        (wider.routes()).for_each(|other| meet(route, other, &|rule| rule.routes().collect()));
    }
    let endpoint = own.mcp.as_ref().map(|mcp| &mcp.endpoint);
    let is_here = |rule: &HttpRule| endpoint.is_some_and(|at| serves_at(rule, at));
    let is_near = |rule: &HttpRule| {
        (rule.mcp.as_ref().zip(endpoint))
            .is_some_and(|(mcp, at)| mcp.endpoint.resembles("", at.path()))
    };
    let subjects: [&[Routes]; 3] = [
        &[McpRule::read_tools, McpRule::write_tools],
        &[McpRule::prompts],
        &[|rule| rule.mcp.as_ref().map_or(&[], |mcp| &mcp.locations)],
    ];
    for lists in subjects {
        let names: &dyn Fn(&HttpRule) -> Vec<&Route> = &|rule| {
            let lists = lists.iter().filter(|_| is_near(rule));
            lists.flat_map(|list| list(rule)).collect()
        };
        for name in names(own) {
            (names(wider).into_iter()).for_each(|other| meet(name, other, names));
        }
    }
    // A tunnel, and the messages of an MCP session that name nothing, go by the first such rule.
    let kinds: [&dyn Fn(&HttpRule) -> bool; 2] = [&|rule| rule.tunnel, &is_here];
    for is_such in kinds {
        let is_first = |grant: &Grant, rule: &HttpRule| {
            let first = (grant.http.iter()).find(|it| it.service == rule.service && is_such(it));
            first.is_some_and(|first| first.place == rule.place)
        };
        if is_first(inner, own) && is_first(outer, wider) {
            found.push(kept_by(inner, wider, |rule| rule.place == own.place));
        }
    }
    found
}

/// The conditions of the inner rules on `wider`'s service that `fit`.
pub fn kept_by<'a>(
    inner: &'a Grant,
    wider: &HttpRule,
    fit: impl Fn(&HttpRule) -> bool,
) -> Kept<'a> {
    let rules = inner.http.iter().filter(|it| it.service == wider.service);
    let rules = rules.filter_map(|rule| inner.conditions_at(&rule.place).filter(|_| fit(rule)));
    rules.map(|kept| &**kept).collect()
}

fn is_rated(kept: &Kept) -> bool {
    kept.iter().any(|own| own.rate.is_some())
}

/// Whether one rate holds all these requests to `most`, or else their slowest rates do together.
fn are_within(most: Rate, all: &[Kept]) -> bool {
    let all = || all.iter().filter(|kept| is_rated(kept));
    let holds_all = |one: &&Conditions| {
        one.rate.is_some_and(|rate| most.covers(&[rate]))
            && all().all(|kept| kept.iter().any(|own| own.place == one.place))
    };
    let slowest = all().filter_map(|kept| {
        let rates = kept.iter().filter_map(|own| Some((&own.place, own.rate?)));
        rates.max_by_key(|(_, rate)| rate.interval())
    });
    let slowest = BTreeMap::from_iter(slowest);
    all().flatten().any(holds_all) || most.covers(&Vec::from_iter(slowest.into_values()))
}

/// An entry of `use` has the same place in every grant.
pub fn of_use(top: &Pair, place: &str, inner: &Grant, outer: &Grant) -> Judged {
    let (own, bound) = (inner.conditions_at(place), outer.conditions_at(place));
    let rate = own.and_then(|own| own.rate);
    let is_slower = |most: Rate| rate.is_some_and(|rate| most.covers(&[rate]));
    let kept = Vec::from_iter(own.map(|own| &**own));
    bound.map_or(Ok(()), |bound| {
        judge(&top.at(place, place), &[kept], bound, is_slower)
    })
}

fn judge(
    pair: &Pair,
    kept: &[Kept],
    bound: &Conditions,
    is_slower: impl Fn(Rate) -> bool,
) -> Judged {
    let mut lacking = lacking(kept, bound, is_slower).into_iter();
    lacking.try_for_each(|(key, why, guard)| pair.fail(pair.excess(key, why), guard))
}

/// For reads that pass under `key`, which has no conditions to set. `remedy` says what would keep them.
pub fn of_unlisted(
    top: &Pair,
    key: &str,
    (kept, bound): (&[Kept], &Conditions),
    remedy: &str,
) -> Judged {
    let is_slower = |most| kept.iter().all(is_rated) && are_within(most, kept);
    let lacking = lacking(kept, bound, is_slower).into_iter();
    // Any label closes an observed read.
    let mut lacking = lacking.filter(|(shed, ..)| key != OBSERVE || *shed != "deny_after");
    lacking.try_for_each(|(shed, _, guard)| {
        let excess = Excess {
            key: key.into(),
            bound: format!("{}.{shed}", bound.place),
            why: format!(
                "it would read {} without its `{shed}`; {remedy}",
                bound.subject
            ),
        };
        top.fail(excess, guard)
    })
}

/// Each key of `bound` that is not kept, and why.
fn lacking(
    kept: &[Kept],
    bound: &Conditions,
    is_slower: impl Fn(Rate) -> bool,
) -> Vec<(&'static str, String, Option<Guard>)> {
    let lacks = |has: &dyn Fn(&Conditions) -> bool| {
        (kept.iter()).any(|kept| !kept.iter().any(|own| has(own)))
    };
    let label = (bound.label.iter())
        .filter(|_| lacks(&|own| own.label == bound.label))
        .map(|label| {
            (
                "label",
                format!("it must be \"{label}\""),
                Some(Guard::Label),
            )
        });
    let closers = (bound.deny_after.keys())
        .filter(|label| lacks(&|own| own.deny_after.contains_key(*label)))
        .map(|label| {
            (
                "deny_after",
                format!("it must have \"{label}\""),
                Some(Guard::DenyAfter),
            )
        });
    let rate = bound.rate.filter(|most| !is_slower(*most)).map(|most| {
        let why = format!(
            "it must be at most {most}, together with any other rule for the same requests"
        );
        ("rate", why, None)
    });
    label.chain(closers).chain(rate).collect()
}
