//! A request goes to the grant's service with the longest prefix. So a grant that leaves out a
//! service that lies below another would reach its paths under the upper one's rules.

use super::{Excess, Judged, Pair};
use crate::{effect::Service, grant::Grant};

/// `reaches` tells whether the key allows any path below a prefix.
pub fn judge(
    top: &Pair,
    (key, service): (&str, &Service),
    (inner, outer): (&Grant, &Grant),
    reaches: impl Fn(&str) -> bool,
) -> Judged {
    let is_taken = |lower: &Service| {
        let mut between = inner.services.iter().filter(|own| is_below(own, service));
        between.any(|own| own.url() == lower.url() || is_below(lower, own))
    };
    let lower = outer.services.iter().filter(|it| is_below(it, service));
    let mut left_out = lower.filter(|lower| !is_taken(lower) && reaches(&lower.prefix));
    left_out.try_for_each(|lower| {
        let http = outer.http.iter().map(|rule| (&rule.service, &rule.place));
        let repos = outer.repos.iter().map(|rule| (&rule.service, &rule.place));
        let uses = outer.uses.iter().map(|rule| (&rule.service, &rule.place));
        let rule = http.chain(repos).chain(uses).find(|(it, _)| *it == lower);
        let (name, prefix) = (&lower.name, &lower.prefix);
        top.go_on(Err(Excess {
            key: key.into(),
            bound: rule.map_or("read_public", |(_, place)| place).into(),
            why: format!("it reaches {prefix}/, which belongs to {name}; keep off that path, or give {name} a rule too"),
        }))
    })
}

fn is_below(lower: &Service, upper: &Service) -> bool {
    let rest = lower.prefix.strip_prefix(&upper.prefix);
    rest.is_some_and(|rest| rest.starts_with('/')) && lower.origins().any(|it| upper.is_at(it))
}
