//! Containment of labels and rates: an inner rule keeps those of each outer rule that bears on it.

use super::{Judged, Pair};
use crate::grant::{Conditions, Grant, HttpRule, Rate};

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
            judge(&top.at(&place, &bound.place), &kept, bound, is_slower)?;
        }
    }
    Ok(())
}

pub fn of_http(top: &Pair, rule: &HttpRule, inner: &Grant, outer: &Grant) -> Judged {
    for wider in outer.http.iter().filter(|wider| may_overlap(rule, wider)) {
        let Some(bound) = outer.conditions_at(&wider.place) else {
            continue;
        };
        let kept = Vec::from_iter(inner.conditions_at(&rule.place).map(|own| &**own));
        // Splitting a rule in two must not double its rate.
        let sharing = inner.http.iter().filter(|own| may_overlap(own, wider));
        let rates = sharing.flat_map(|own| inner.conditions_at(&own.place)?.rate);
        let rates = Vec::from_iter(rates);
        let is_slower =
            |most: Rate| kept.iter().any(|own| own.rate.is_some()) && most.covers(&rates);
        judge(&top.at(&rule.place, &wider.place), &kept, bound, is_slower)?;
    }
    Ok(())
}

/// An entry of `use` has the same place in every grant.
pub fn of_use(top: &Pair, place: &str, inner: &Grant, outer: &Grant) -> Judged {
    let (own, bound) = (inner.conditions_at(place), outer.conditions_at(place));
    let rate = own.and_then(|own| own.rate);
    let is_slower = |most: Rate| rate.is_some_and(|rate| most.covers(&[rate]));
    let kept = Vec::from_iter(own.map(|own| &**own));
    bound.map_or(Ok(()), |bound| {
        judge(&top.at(place, place), &kept, bound, is_slower)
    })
}

fn judge(
    pair: &Pair,
    kept: &[&Conditions],
    bound: &Conditions,
    is_slower: impl Fn(Rate) -> bool,
) -> Judged {
    if let Some(label) = &bound.label {
        let is_kept = kept.iter().any(|own| own.label == bound.label);
        pair.need(is_kept, "label", || format!("it must be \"{label}\""))?;
    }
    for label in bound.deny_after.keys() {
        let is_kept = kept.iter().any(|own| own.deny_after.contains_key(label));
        pair.need(is_kept, "deny_after", || {
            format!("it must have \"{label}\"")
        })?;
    }
    bound.rate.map_or(Ok(()), |most| {
        pair.need(is_slower(most), "rate", || {
            format!("it must be at most {most}, together with any other rule for the same requests")
        })
    })
}

fn may_overlap(own: &HttpRule, wider: &HttpRule) -> bool {
    let shares = |route| wider.routes().any(|other| other.may_overlap(route));
    own.service == wider.service && (own.tunnel || own.routes().any(shares))
}
