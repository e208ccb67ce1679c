//! Whether one grant provably allows no more than another. Where it can't tell, it says no.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    AddressPattern, Budget, ContentRules, Grant, HttpRule, PathPattern, PushRule, RepoRule,
    protected,
    route::Route,
    rules::{Base, ItemRule},
};
use crate::effect::Item;

/// For each budget of the inner grant, the outer grant's budget that covers the same writes.
pub type Covering = BTreeMap<Arc<str>, Arc<str>>;

/// The key of the inner grant that goes further than the outer one.
#[derive(Debug, PartialEq, Eq)]
pub struct Excess(pub String);

/// `is_own` tells the items that the outer grant's task opened, which all its rules cover.
pub fn within(
    inner: &Grant,
    outer: &Grant,
    is_own: &dyn Fn(&RepoRule, Item) -> bool,
) -> Result<Covering, Excess> {
    need(inner.ttl <= outer.ttl, "ttl")?;
    need(
        subset(&inner.read_public, &outer.read_public),
        "read_public",
    )?;
    let mut covering = Covering::new();
    for repo in &inner.repos {
        let wider = outer
            .repo(&repo.service, &repo.name)
            .map_err(|_| Excess(repo.place.to_string()))?;
        repo_within(repo, wider, &|item| is_own(wider, item))
            .map_err(|Excess(key)| Excess(format!("{}.{key}", repo.place)))?;
    }
    for rule in &inner.http {
        if let Some(budget) = http_within(rule, outer)
            .map_err(|Excess(key)| Excess(format!("{}.{key}", rule.place)))?
        {
            covering.insert(rule.budget.name.clone(), budget.name.clone());
        }
    }
    Ok(covering)
}

fn repo_within(
    inner: &RepoRule,
    outer: &RepoRule,
    is_own: &dyn Fn(Item) -> bool,
) -> Result<(), Excess> {
    let items = |inner: &ItemRule, outer: &ItemRule| {
        inner
            .on
            .iter()
            .all(|item| outer.on.contains(item) || is_own(*item))
    };
    let names = |inner: &[String], outer: &[String]| {
        inner.iter().all(|name| {
            outer
                .iter()
                .any(|granted| granted.eq_ignore_ascii_case(name))
        })
    };
    if let Some(push) = &inner.push {
        push_within(
            push,
            outer.push.as_ref().ok_or_else(|| Excess("push".into()))?,
        )?;
        let is_narrower = match (inner.base(), outer.base()) {
            (Some(Base::Branch(inner)), Some(Base::Branch(outer))) => inner == outer,
            (Some(Base::Pinned(inner)), Some(Base::Pinned(outer))) => inner == outer,
            (inner, outer) => inner.is_none() && outer.is_none(),
        };
        need(is_narrower, "push.base")?;
    }
    table(
        &inner.pull_request,
        &outer.pull_request,
        "pull_request",
        |a, b| {
            let may_close =
                |item: &Item| is_own(*item) || outer.named_items().any(|named| named == *item);
            inner.proposes_into() == outer.proposes_into()
                && (a.draft || !b.draft)
                && a.closes.iter().all(may_close)
        },
    )?;
    table(&inner.comment, &outer.comment, "comment", |a, b| {
        items(&a.items, &b.items) && (b.repeat || !a.repeat)
    })?;
    table(&inner.thread, &outer.thread, "thread", items)?;
    table(&inner.review, &outer.review, "review", items)?;
    table(&inner.issue, &outer.issue, "issue", |_, _| true)?;
    table(&inner.label, &outer.label, "label", |a, b| {
        items(&a.items, &b.items) && names(&a.names, &b.names)
    })?;
    table(&inner.reviewers, &outer.reviewers, "reviewers", |a, b| {
        names(&a.names, &b.names)
    })?;
    table(&inner.rerun, &outer.rerun, "rerun", |a, b| {
        a.branches.iter().all(|branch| {
            b.branches.contains(branch)
                || outer
                    .push
                    .as_ref()
                    .is_some_and(|push| push.branch == *branch)
        })
    })
}

fn push_within(inner: &PushRule, outer: &PushRule) -> Result<(), Excess> {
    need(inner.branch == outer.branch, "push.branch")?;
    need(
        outer.expect.is_none() || inner.expect == outer.expect,
        "push.expect",
    )?;
    table(&inner.deletes, &outer.deletes, "push.delete", |_, _| true)?;
    let (inner, outer): (&ContentRules, &ContentRules) = (&inner.contents, &outer.contents);
    need(outer.rewrite || !inner.rewrite, "push.rewrite")?;
    need(inner.max_files <= outer.max_files, "push.max_files")?;
    need(inner.max_bytes <= outer.max_bytes, "push.max_bytes")?;
    need(inner.max_commits <= outer.max_commits, "push.max_commits")?;
    let is_granted = |pattern: &PathPattern| {
        let opens = || protected::names().filter(|name| pattern.names(name));
        let mut granting = outer.paths.iter().flatten().chain(&outer.add_only_paths);
        (outer.paths.is_none() && opens().next().is_none())
            || granting
                .any(|wider| path_within(pattern, wider) && opens().all(|name| wider.names(name)))
    };
    need(
        inner
            .paths
            .as_ref()
            .map_or(outer.paths.is_none(), |paths| paths.iter().all(is_granted)),
        "push.paths",
    )?;
    need(
        inner.add_only_paths.iter().all(is_granted),
        "push.add_only_paths",
    )?;
    let keeps = |restriction: &PathPattern, kept: &[PathPattern]| {
        kept.iter().any(|wider| path_within(restriction, wider))
    };
    need(
        outer
            .deny_paths
            .iter()
            .all(|denied| keeps(denied, &inner.deny_paths)),
        "push.deny_paths",
    )?;
    let stays = |fixed| keeps(fixed, &inner.add_only_paths) || keeps(fixed, &inner.deny_paths);
    need(
        outer.add_only_paths.iter().all(stays),
        "push.add_only_paths",
    )?;
    need(
        addresses_within(&inner.authors, &outer.authors),
        "push.authors",
    )?;
    need(
        addresses_within(&inner.committers, &outer.committers),
        "push.committers",
    )
}

/// Gives the outer budget that covers the rule's writes, if it has any.
fn http_within<'g>(inner: &HttpRule, outer: &'g Grant) -> Result<Option<&'g Budget>, Excess> {
    let peers = || {
        outer
            .http
            .iter()
            .filter(|rule| rule.service == inner.service)
    };
    let fitting = || {
        peers().filter(|rule| {
            subset(&inner.redirects, &rule.redirects) && subset(&inner.keep, &rule.keep)
        })
    };
    let covered = |route: &Route, wider: &[Route]| wider.iter().any(|wider| route.is_within(wider));
    // What the outer grant counts as a write, the inner one may not take as a read.
    let stays_a_read = |route: &Route| {
        let mut writes = peers()
            .flat_map(|rule| &rule.write)
            .filter(|write| route.may_overlap(write));
        writes.all(|write| {
            fitting()
                .flat_map(|rule| &rule.read)
                .any(|read| route.is_within(read) && read.narrowness() > write.narrowness())
        })
    };
    let reads_fit = |route| fitting().any(|rule| covered(route, &rule.read)) && stays_a_read(route);
    need(inner.read.iter().all(reads_fit), "read")?;
    let opens = |route| fitting().any(|rule| covered(route, &rule.websocket));
    need(inner.websocket.iter().all(opens), "websocket")?;
    need(!inner.tunnel || fitting().any(|rule| rule.tunnel), "tunnel")?;
    need(
        inner.mcp.is_none() && peers().all(|rule| rule.mcp.is_none()),
        "mcp",
    )?;
    if inner.write.is_empty() {
        return Ok(None);
    }
    // The outer grant charges a write to its narrowest route, and so must the inner one.
    let is_charged_to = |route: &Route, rule: &HttpRule| {
        let covering = rule.write.iter().filter(|wider| route.is_within(wider));
        let mut rivals = peers()
            .filter(|other| other.place != rule.place)
            .flat_map(|other| &other.write);
        covering
            .map(Route::narrowness)
            .max()
            .is_some_and(|narrowest| {
                rivals.all(|rival| rival.narrowness() < narrowest || !route.may_overlap(rival))
            })
    };
    let wider = fitting().find(|rule| inner.write.iter().all(|route| is_charged_to(route, rule)));
    Ok(Some(&wider.ok_or_else(|| Excess("write".into()))?.budget))
}

fn path_within(inner: &PathPattern, outer: &PathPattern) -> bool {
    // With an escape in it, the text is not what the pattern matches.
    let (text, wider) = (inner.as_str(), outer.as_str());
    text == wider
        || !text.contains('\\') && all_instances(text, wider, |path| outer.matches(path.as_bytes()))
}

fn addresses_within(
    inner: &Option<Vec<AddressPattern>>,
    outer: &Option<Vec<AddressPattern>>,
) -> bool {
    let fits = |pattern: &AddressPattern, wider: &AddressPattern| {
        let text = pattern.as_str();
        text == wider.as_str()
            || !text.contains('\\') && wider.matches(text.replace('*', ANYTHING).as_bytes())
    };
    outer.as_ref().is_none_or(|outer| {
        inner.as_ref().is_some_and(|inner| {
            inner
                .iter()
                .all(|pattern| outer.iter().any(|wider| fits(pattern, wider)))
        })
    })
}

/// Stands where a wildcard was. No pattern spells it, so only another wildcard can match it.
const ANYTHING: &str = "\u{10fffd}";

/// Tries `matches`, for the pattern `wider`, on `pattern` with its wildcards filled in every way
/// that `wider` could tell apart.
pub(super) fn all_instances(pattern: &str, wider: &str, matches: impl Fn(&str) -> bool) -> bool {
    if wider.contains(ANYTHING) || pattern.matches("**").count() > 3 {
        return false;
    }
    let (deepest, mut instances) = (wider.split('/').count() + 1, vec![Vec::new()]);
    let mut segments = pattern.split('/').peekable();
    while let Some(segment) = segments.next() {
        let depths = match segment {
            // At the end it stands for at least one segment.
            "**" => usize::from(segments.peek().is_none())..=deepest.min(32),
            _ => 1..=1,
        };
        let filled = if segment == "**" {
            ANYTHING.to_owned()
        } else {
            segment.replace('*', ANYTHING)
        };
        let grown = |start: &Vec<String>| {
            depths
                .clone()
                .map(|depth| [start.clone(), vec![filled.clone(); depth]].concat())
                .collect::<Vec<_>>()
        };
        instances = instances.iter().flat_map(grown).collect();
    }
    deepest <= 32
        && instances
            .iter()
            .all(|instance| matches(&instance.join("/")))
}

fn table<R>(
    inner: &Option<R>,
    outer: &Option<R>,
    key: &str,
    fits: impl Fn(&R, &R) -> bool,
) -> Result<(), Excess> {
    need(
        inner
            .as_ref()
            .is_none_or(|inner| outer.as_ref().is_some_and(|outer| fits(inner, outer))),
        key,
    )
}

fn subset<T: PartialEq>(inner: &[T], outer: &[T]) -> bool {
    inner.iter().all(|entry| outer.contains(entry))
}

fn need(holds: bool, key: &str) -> Result<(), Excess> {
    if holds {
        Ok(())
    } else {
        Err(Excess(key.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        effect::{Origin, Service, ServiceKind},
        grant::GrantSource,
    };

    fn excess(inner: &str, outer: &str) -> Option<String> {
        let origin = Origin::parse(true, "git.example.com").unwrap();
        let services = [Arc::new(Service::declared(
            "forge",
            ServiceKind::Gitea,
            origin,
            String::new(),
        ))];
        let [inner, outer] = [inner, outer].map(|rules| {
            let text = format!("task = 't'\n{rules}");
            GrantSource {
                text,
                values: BTreeMap::new(),
            }
            .read(&services)
            .unwrap()
        });
        within(&inner, &outer, &|_, item| item == Item::Issue(9))
            .err()
            .map(|Excess(key)| key)
    }

    #[test]
    fn a_repositorys_rules_may_only_narrow() {
        let grant = |rules| {
            format!("[[repo]]\nservice = 'forge'\nname = 'a/b'\n[repo.push]\nbranch = 'w'\n{rules}")
        };
        for (inner, outer, key) in [
            ("paths = ['src/a/*.rs']", "paths = ['src/**']", None),
            ("paths = ['src/**']", "", None),
            ("", "paths = ['src/**']", Some("push.paths")),
            ("paths = ['**/x']", "paths = ['**/*/x']", Some("push.paths")),
            (
                "paths = ['**/workflows/**']",
                "paths = ['**']",
                Some("push.paths"),
            ),
            ("deny_paths = ['a/**']", "deny_paths = ['a/b/**']", None),
            ("", "deny_paths = ['a/**']", Some("push.deny_paths")),
            ("rewrite = true", "", Some("push.rewrite")),
            ("authors = ['x*@a.test']", "authors = ['*@a.test']", None),
            (
                "authors = ['*']",
                "authors = ['*@a.test']",
                Some("push.authors"),
            ),
            (
                "[repo.comment]\non = [1, 9]",
                "[repo.comment]\non = [1, 2]",
                None,
            ),
            (
                "[repo.comment]\non = [3]",
                "[repo.comment]\non = [1, 2]",
                Some("comment"),
            ),
            (
                "[repo.pull_request]",
                "[repo.pull_request]\ndraft = true",
                Some("pull_request"),
            ),
            ("[repo.issue]", "", Some("issue")),
        ] {
            let expected = key.map(|key| format!("repo[0].{key}"));
            assert_eq!(
                excess(&grant(inner), &grant(outer)),
                expected,
                "{inner} within {outer}"
            );
        }
    }

    #[test]
    fn routes_may_only_narrow_and_writes_stay_counted() {
        let grant = |rules| format!("[[http]]\nhost = 'api.example.com'\n{rules}");
        for (inner, outer, key) in [
            (
                "read = ['GET /v1/a/*']",
                "read = ['GET /v1/**']\nwrite = ['POST /v1/**']",
                None,
            ),
            (
                "read = ['GET /v1/**']",
                "read = ['GET /v1/*']",
                Some("read"),
            ),
            (
                "read = ['GET /v1/**']",
                "read = ['GET /v1/*/**', 'GET /v1/*']",
                Some("read"),
            ),
            ("read = ['* /v1/a']", "read = ['GET /v1/**']", Some("read")),
            (
                "read = ['POST /v1/a']",
                "write = ['POST /v1/**']",
                Some("read"),
            ),
            (
                "read = ['POST /v1/**']",
                "read = ['POST /v1/**']\nwrite = ['POST /v1/pay']",
                Some("read"),
            ),
            (
                "read = ['POST /v1/find']",
                "read = ['POST /v1/find']\nwrite = ['POST /v1/**']",
                None,
            ),
            ("write = ['POST /v1/a']", "write = ['* /v1/**']", None),
            (
                "write = ['POST /pay/*']",
                "write = ['POST /**']\n[[http]]\nhost = 'api.example.com'\nwrite = ['POST /pay/big']",
                Some("write"),
            ),
            (
                "write = ['POST /v2/a']",
                "write = ['* /v1/**']",
                Some("write"),
            ),
        ] {
            let expected = key.map(|key| format!("http[0].{key}"));
            assert_eq!(
                excess(&grant(inner), &grant(outer)),
                expected,
                "{inner} within {outer}"
            );
        }
    }
}
