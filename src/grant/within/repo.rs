//! Containment of one `[[repo]]`.

use super::{Excess, Judged, Outer, Pair, conditions, nested, patterns::admits, push};
use crate::{
    effect::{Branch, Item, Service, ServiceKind, quoted},
    grant::rules::{
        Base, CommentRule, Grant, ItemRule, LabelRule, PullRequestRule, RepoRule, RerunRule,
        ReviewersRule,
    },
    grant::{Checks, MergeRule},
};

/// A wiki has its repository's data, so it is held to that one's rules too, unless a rule is for it.
pub fn judge(top: &Pair, own: &RepoRule, inner: &Grant, outer: &Grant) -> Judged {
    let (service, name) = (&own.service, own.name.as_str());
    let rules = deciding(outer, service, name);
    within_one(top, own, &rules, (inner, outer))?;
    let main = service
        .main_repo(name)
        .map_or(Vec::new(), |main| deciding(outer, service, main));
    let is_meant = |rule: &&RepoRule| {
        let of = service.main_repo(rule.name.as_str());
        rule.name == own.name || main.iter().any(|main| Some(main.name.as_str()) == of)
    };
    if !main.is_empty() && !rules.iter().any(is_meant) {
        within_one(top, own, &main, (inner, outer))?;
    }
    let path = format!("{}/{name}/", service.prefix);
    nested::judge(
        top,
        (&format!("{}.name", own.place), service),
        (inner, outer),
        |prefix| path.starts_with(&format!("{prefix}/")),
    )
}

/// Of the outer rules whose names take this repository in, those that spell out most of it.
fn deciding<'g>(outer: &'g Grant, service: &'g Service, name: &str) -> Vec<&'g RepoRule> {
    let narrowness = |rule: &RepoRule| {
        let name = rule.name.as_str();
        (!name.contains('*'), name.replace('*', "").len())
    };
    let mut rules: Vec<_> = outer.repos_on(service).collect();
    rules.retain(|rule| admits(rule.name.as_str(), name));
    let narrowest = rules.iter().map(|rule| narrowness(rule)).max();
    rules.retain(|rule| Some(narrowness(rule)) == narrowest);
    rules
}

fn within_one(
    top: &Pair,
    own: &RepoRule,
    rules: &[&RepoRule],
    (inner, outer): (&Grant, &Grant),
) -> Judged {
    let judge = |top: &Pair, wider: &RepoRule| {
        (Repos { own, wider }).judge(&top.at(&own.place, &wider.place))?;
        conditions::of_repo(top, (inner, &own.place), (outer, &wider.place))
    };
    // The rule for the same branches is the one that its writer had in mind.
    let distance = |wider: &&&RepoRule| {
        let excess = judge(&top.trial(), wider).err();
        excess.map(|it| it.key.ends_with(".push.branch") || it.key.ends_with(".push"))
    };
    if let Some(nearest) = rules.iter().min_by_key(distance) {
        return judge(top, nearest);
    }
    let first = outer.repos_on(&own.service).next();
    Err(Excess {
        key: format!("{}.name", own.place),
        bound: first.map_or("repo".into(), |rule| format!("{}.name", rule.place)),
        why: format!("no rule covers {} on {}", own.name, own.service.name),
    })
}

struct Repos<'a> {
    own: &'a RepoRule,
    wider: &'a RepoRule,
}

impl Repos<'_> {
    fn judge(&self, pair: &Pair) -> Judged {
        let RepoRule {
            place: _,
            service,
            name: _,
            default_branch: _,
            // It can only add budgets to draw on.
            origin: _,
            push,
            pull_request,
            merge,
            comment,
            thread,
            review,
            issue,
            label,
            reviewers,
            rerun,
        } = self.own;
        let wider = self.wider;
        let items = |pair: &Pair, own: &_, wider: &_| self.items(pair, own, wider);
        pair.table("push", (push, &wider.push), |pair, own, wider| {
            push::judge(pair, own, wider)?;
            self.base(pair)
        })?;
        let pull_requests = (pull_request, &wider.pull_request);
        pair.table("pull_request", pull_requests, |pair, own, wider| {
            self.pull_request(pair, own, wider)
        })?;
        pair.table("merge", (merge, &wider.merge), |pair, own, wider| {
            judge_merge(pair, own, wider)?;
            self.target(pair)
        })?;
        pair.table("comment", (comment, &wider.comment), |pair, own, wider| {
            let CommentRule {
                items,
                edits,
                repeat,
            } = own;
            self.items(pair, items, &wider.items)?;
            pair.permission("repeat", *repeat, wider.repeat)?;
            pair.budget(edits, &wider.edits)
        })?;
        pair.table("thread", (thread, &wider.thread), items)?;
        pair.table("review", (review, &wider.review), items)?;
        pair.table("issue", (issue, &wider.issue), Pair::budget)?;
        pair.table("label", (label, &wider.label), |pair, own, wider| {
            let LabelRule { items, names } = own;
            let is_exact = service.kind == ServiceKind::GitLab;
            judge_names(pair, "names", (names, &wider.names), is_exact)?;
            self.items(pair, items, &wider.items)
        })?;
        let reviewers = (reviewers, &wider.reviewers);
        pair.table("reviewers", reviewers, |pair, own, wider| {
            let ReviewersRule { budget, names } = own;
            judge_names(pair, "names", (names, &wider.names), false)?;
            pair.budget(budget, &wider.budget)
        })?;
        pair.table("rerun", (rerun, &wider.rerun), |pair, own, wider| {
            let RerunRule { budget, branches } = own;
            let pushed = self.wider.push.iter().map(|push| &push.branch);
            pair.each("branches", branches, |branch| {
                let mut granted = wider.branches.iter().chain(pushed.clone());
                granted.any(|pattern| admits(pattern.as_str(), branch.as_str()))
            })?;
            pair.budget(budget, &wider.budget)
        })
    }

    fn base(&self, pair: &Pair) -> Judged {
        match (self.own.base(), self.wider.base()) {
            (Some(Base::Pinned(own)), Some(Base::Pinned(wider))) if own == wider => Ok(()),
            (_, Some(Base::Pinned(wider))) => pair.need(false, "base", || {
                format!("it must be the commit {}", wider.short())
            }),
            (Some(Base::Pinned(_)), _) => pair.need(pair.is_open("base"), "base", || {
                "nothing shows which branch a commit id is on; name the branch".into()
            }),
            (own, wider) => {
                let branch = |base| match base {
                    Some(Base::Branch(branch)) => Some(branch),
                    _ => None,
                };
                judge_branch(pair, "base", branch(own), branch(wider))
            }
        }
    }

    fn pull_request(&self, pair: &Pair, own: &PullRequestRule, wider: &PullRequestRule) -> Judged {
        let PullRequestRule {
            budget,
            edits,
            into: _,
            draft,
            closes,
            checks,
        } = own;
        self.target(pair)?;
        judge_checks(pair, checks, &wider.checks)?;
        pair.restriction("draft", *draft, wider.draft)?;
        let may_close = |item: &Item| {
            pair.is_open("closes")
                || self.is_outers_own(pair, *item)
                || self.wider.named_items().any(|named| named == *item)
        };
        pair.each("closes", closes.iter().copied(), may_close)?;
        pair.budget(budget, &wider.budget)?;
        pair.budget(edits, &wider.edits)
    }

    /// The branch that pull requests and merges go into.
    fn target(&self, pair: &Pair) -> Judged {
        let (into, bound) = (self.own.proposes_into(), self.wider.proposes_into());
        // With no `into`, the outer rule's base is what bounds it.
        let named = (self.wider.pull_request.iter()).any(|rule| rule.into.is_some());
        let key = if named {
            "pull_request.into"
        } else {
            "push.base"
        };
        let trial = Pair {
            noted: None,
            own: pair.own.clone(),
            wider: pair.wider.clone(),
            ..*pair
        };
        pair.go_on(
            judge_branch(&trial, "into", into, bound).map_err(|excess| Excess {
                bound: format!("{}.{key}", self.wider.place),
                ..excess
            }),
        )
    }

    fn items(&self, pair: &Pair, own: &ItemRule, wider: &ItemRule) -> Judged {
        let ItemRule { budget, on } = own;
        pair.each("on", on, |item| {
            pair.is_open("on") || wider.on.contains(item) || self.is_outers_own(pair, **item)
        })?;
        // A closing keyword may name each of them.
        let closes = format!("{}.pull_request.closes", self.wider.place);
        let is_bounded =
            matches!(pair.outer, Outer::Ceiling { written, .. } if written.has(&closes));
        for (index, item) in on.iter().enumerate().filter(|_| is_bounded) {
            if self.wider.named_items().all(|named| named != *item) {
                pair.go_on(Err(Excess {
                    key: format!("{}on[{index}]", pair.own),
                    bound: closes.clone(),
                    why: format!(
                        "naming {item} lets the task close it, and `closes` does not have it"
                    ),
                }))?;
            }
        }
        pair.budget(budget, &wider.budget)
    }

    fn is_outers_own(&self, pair: &Pair, item: Item) -> bool {
        matches!(pair.outer, Outer::Parent(is_own) if is_own(self.wider, item))
    }
}

fn judge_merge(pair: &Pair, own: &MergeRule, wider: &MergeRule) -> Judged {
    let MergeRule {
        budget,
        approvals,
        approvers,
        checks,
        method,
    } = own;
    pair.need(*approvals >= wider.approvals, "approvals", || {
        format!("{approvals} is fewer than {}", wider.approvals)
    })?;
    judge_names(pair, "approvers", (approvers, &wider.approvers), false)?;
    judge_checks(pair, checks, &wider.checks)?;
    if let Some(only) = wider.method {
        pair.need(*method == Some(only), "method", || {
            format!("it must be \"{only}\"")
        })?;
    }
    pair.budget(budget, &wider.budget)
}

fn judge_checks(pair: &Pair, own: &Checks, wider: &Checks) -> Judged {
    let Checks { attested, on_forge } = own;
    for (key, own, required) in [
        ("checks", attested, &wider.attested),
        ("forge_checks", on_forge, &wider.on_forge),
    ] {
        for name in required {
            pair.need(own.contains(name), key, || {
                format!("it must have {}", quoted(name))
            })?;
        }
    }
    Ok(())
}

/// `None` is a default branch that is not known. A ceiling never has one.
fn judge_branch(pair: &Pair, key: &str, own: Option<Branch>, wider: Option<Branch>) -> Judged {
    let fits = match (&own, &wider, pair.outer) {
        (Some(own), Some(wider), _) => admits(wider.as_str(), own.as_str()),
        (None, Some(_), Outer::Ceiling { is_surveyed, .. }) => !is_surveyed,
        (own, wider, _) => wider.is_none() && (own.is_none() || pair.is_ceiling()),
    };
    pair.need(fits, key, || {
        let [own, wider] = [&own, &wider].map(|branch| {
            let branch = branch.as_ref();
            branch.map_or("the default branch", Branch::as_str)
        });
        format!("{own} does not match {wider}")
    })
}

/// In a ceiling, `*` is any name.
fn judge_names(
    pair: &Pair,
    key: &str,
    (own, wider): (&[String], &[String]),
    is_exact: bool,
) -> Judged {
    pair.each(key, own, |name| {
        wider.iter().any(|granted| {
            granted == *name
                || !is_exact && granted.eq_ignore_ascii_case(name)
                || granted == "*" && pair.is_ceiling()
        })
    })
}
