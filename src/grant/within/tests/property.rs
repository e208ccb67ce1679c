//! Whatever a contained grant allows, its ceiling allows.

use std::{collections::BTreeSet, sync::Arc};

use fastrand::Rng;
use jiff::Timestamp;

use super::{
    effects::{self, Attempt, BRANCHES, REPOS},
    pairs::{File, TABLES},
};
use crate::{
    effect::{Effect, Service, Target},
    grant::{
        Base, Budget, Ceiling, Grant, GrantSource, Needs, Occasion, Permit, Retry, decide, within,
    },
};

/// `WITHIN_ROUNDS=100 cargo test` searches further.
const ROUNDS: u64 = 5;

#[test]
fn whatever_a_contained_grant_allows_its_ceiling_allows() {
    let (services, attempts) = (effects::services(), effects::all());
    let at = Occasion {
        now: Timestamp::UNIX_EPOCH,
        is_surveyed: true,
    };
    let rounds = rounds();
    let keys =
        || (0..TABLES.len()).flat_map(|at| (0..TABLES[at].1.len()).map(move |key| (at, key)));
    let (mut contained, mut beyond, mut kinds) = (0, 0, BTreeSet::new());
    for (seed, (table, key)) in (0..rounds).flat_map(|_| keys()).enumerate() {
        let rng = &mut Rng::with_seed(seed as u64);
        let outer = File::any(rng, table);
        let inner = outer.near(rng, table, key).text(with_names);
        let text = outer.text(|_, value| value.into());
        // Some keys can't stand together.
        let (Ok(ceiling), Some(grant)) = (Ceiling::read("c", &text, &services), read(&inner))
        else {
            continue;
        };
        let context = format!("seed {seed}\n\nThe ceiling:{text}\nThe grant:{inner}");
        assert_within_itself(&inner, &grant);
        if ceiling.admit(&grant, "", at).is_ok() {
            contained += 1;
            let most = read(&outer.text(|key, value| at_its_most(key, value, &grant))).unwrap();
            assert!(grant.ttl <= most.ttl && grant.attempts.limit <= most.attempts.limit);
            kinds.extend(compare(&grant, &most, &attempts, true, &context));
        } else {
            beyond += 1;
        }
        let parent = read(&outer.text(with_names)).unwrap();
        if within(&grant, &parent, &|_, _| false).is_ok() {
            compare(
                &grant,
                &parent,
                &attempts,
                false,
                &format!("As a parent, {context}"),
            );
        }
    }
    let all = rounds as usize * keys().count();
    assert!(
        contained * 5 > all && beyond * 5 > all,
        "{contained} and {beyond} of {all}"
    );
    let every: BTreeSet<_> = attempts.iter().map(|(_, effect, _)| kind(effect)).collect();
    assert_eq!(kinds, every, "each kind of effect must have been allowed");
}

#[test]
fn leaving_a_rule_out_sheds_nothing() {
    let mut attempts = effects::all();
    attempts.retain(|(_, effect, _)| {
        effect.repo().is_none() || matches!(**effect, Effect::Read { .. })
    });
    let (mut contained, mut beyond) = (0, 0);
    for seed in 0..rounds() * 160 {
        let rng = &mut Rng::with_seed(seed);
        let outer = File::crowded(rng);
        let (inner, outer) = (outer.thinned(rng).text(with_names), outer.text(with_names));
        let (Some(grant), Some(parent)) = (read(&inner), read(&outer)) else {
            continue;
        };
        assert_within_itself(&outer, &parent);
        if within(&grant, &parent, &|_, _| false).is_ok() {
            contained += 1;
            let context = format!("seed {seed}\n\nThe parent:{outer}\nThe grant:{inner}");
            compare(&grant, &parent, &attempts, false, &context);
        } else {
            beyond += 1;
        }
    }
    assert!(contained >= 40 && beyond >= 40, "{contained} and {beyond}");
}

fn rounds() -> u64 {
    std::env::var("WITHIN_ROUNDS").map_or(ROUNDS, |text| text.parse().unwrap())
}

/// As its own parent, and as its own ceiling.
fn assert_within_itself(rules: &str, grant: &Grant) {
    let excess = within(grant, grant, &|_, _| false).err();
    assert_eq!(excess, None, "as a parent:{rules}");
    let ceiling = Ceiling::read("c", rules, &effects::services()).unwrap();
    let at = Occasion::offline(Timestamp::UNIX_EPOCH);
    let refusal = ceiling.admit(grant, "", at).err().map(|it| it.to_string());
    assert_eq!(refusal, None, "as a ceiling:{rules}");
}

#[test]
fn the_generator_has_every_key_of_the_format() {
    // They name the task, or can only be judged against a forge or a registry.
    let mut known = BTreeSet::from(["task", "parent", "origin", "expect", "url"]);
    for (header, keys) in TABLES {
        known.extend(header.trim_matches(['[', ']']).split('.'));
        known.extend(keys.iter().map(|(key, _)| *key));
    }
    let schema = schemars::schema_for!(crate::grant::GrantFile).to_value();
    let tables = schema["$defs"]
        .as_object()
        .unwrap()
        .values()
        .chain([&schema]);
    for keys in tables.filter_map(|table| table["properties"].as_object()) {
        for key in keys.keys() {
            assert!(known.contains(key.as_str()), "add `{key}` to pairs.rs");
        }
    }
}

fn read(rules: &str) -> Option<Grant> {
    let source = GrantSource {
        text: format!("task = 't'\n{rules}"),
        values: Default::default(),
    };
    let mut grant = source.read(&effects::services()).ok()?;
    grant.repos[0].default_branch = "main".parse().ok();
    Some(grant)
}

/// A grant has a name where a ceiling has a pattern.
fn with_names(key: &str, value: &'static str) -> String {
    let name = match (key, value) {
        ("name", "'acme/*'" | "'*/a'") => "'acme/a'",
        ("branch", "'agent/*'") => "'agent/x'",
        ("branch", "'*'") => "'dev'",
        ("base" | "into" | "branches", _) => &value.replace("d*", "dev"),
        ("names" | "approvers", "['*']") => "['b']",
        _ => value,
    };
    name.into()
}

/// The ceiling as the docs describe it, written out as a grant for the repository and the
/// branches of `grant`. None of the product's containment has a part in this.
fn at_its_most(key: &str, value: &'static str, grant: &Grant) -> String {
    let repo = &grant.repos[0];
    let fitted = |asked: Option<&str>, all: &[&str]| {
        let pattern = value.trim_matches('\'').replace('*', "[^/]*");
        let pattern = regex::Regex::new(&format!("^{pattern}$")).unwrap();
        let mut names = asked.into_iter().chain(all.iter().copied());
        let name = names.find(|name| value == "-" || pattern.is_match(name));
        format!("'{}'", name.unwrap())
    };
    match (key, value) {
        ("name", "'pub/c'") => value.into(),
        ("name", _) => fitted(Some(repo.name.as_str()), &REPOS),
        ("branch", _) => fitted(repo.push.as_ref().map(|it| it.branch.as_str()), &BRANCHES),
        // Of `base`, `decide` sees only that it is the default for `into`.
        ("base", _) => {
            let into = repo.proposes_into().filter(|_| value == "-");
            let base = repo.base().and_then(|base| match base {
                Base::Branch(branch) => Some(branch),
                Base::Pinned(_) => None,
            });
            fitted(into.or(base).as_ref().map(|it| it.as_str()), &BRANCHES)
        }
        ("into", "'d*'") => "'dev'".into(),
        ("branches", _) => with_names(key, value),
        ("ttl", "-") => "'300d'".into(),
        ("on" | "closes", "-") => "[1, 2, 3, '!1', '!2']".into(),
        ("names" | "approvers", "['*']") => "['a', 'A', 'b']".into(),
        (_, "-") if key.starts_with("max") || key == "attempts" => u32::MAX.to_string(),
        _ => value.into(),
    }
}

/// Gives the kinds of effect that the inner grant allowed.
fn compare(
    inner: &Grant,
    outer: &Grant,
    attempts: &[Attempt],
    with_limits: bool,
    context: &str,
) -> BTreeSet<String> {
    let mut kinds = BTreeSet::new();
    for (service, effect, facts) in attempts {
        let judge = |grant: &Grant| {
            let service = &located(grant, service, effect);
            // The broker reads all that is sent to an MCP endpoint as MCP.
            let is_mcp = matches!(&**effect, Effect::Http { method, path }
                if method == "POST" && grant.speaks_mcp(service, path));
            decide(grant, service, effect, facts)
                .ok()
                .filter(|_| !is_mcp)
        };
        let Some(own) = judge(inner) else { continue };
        let lacking =
            judge(outer).map_or(Some("a permit"), |wider| lacks(&own, &wider, with_limits));
        assert!(
            lacking.is_none(),
            "{lacking:?} is lacking for {effect:?}, {:?}\n{context}",
            facts.contents
        );
        kinds.insert(kind(effect));
    }
    kinds
}

/// The service that the broker would take a URL of `service`'s host for.
fn located(grant: &Grant, service: &Arc<Service>, effect: &Effect) -> Arc<Service> {
    let (Effect::Http { path, .. } | Effect::WebSocket { path }) = effect else {
        return service.clone();
    };
    let (origin, target) = (&service.origin, Target::from_text(path).unwrap());
    let named = grant
        .service_for(origin, &target)
        .ok()
        .map(|(it, _)| it.clone());
    let observed = || Some(grant.observing.as_ref()?.service_for(origin, &target)?.0);
    named.or_else(observed).unwrap_or(service.clone())
}

/// What the outer permit asks for, and the inner one does not.
fn lacks(own: &Permit, wider: &Permit, with_limits: bool) -> Option<&'static str> {
    let (scope, bound) = (own.scope(), wider.scope());
    let fits = |own: Option<&Budget>, wider: Option<&Budget>| {
        wider.is_none_or(|most| own.is_some_and(|own| !with_limits || own.limit <= most.limit))
    };
    let keeps_conditions = bound.conditions().iter().all(|most| {
        let kept = || scope.conditions().iter();
        let is_closed =
            |label| kept().any(|own| own.closed_by_any_label || own.deny_after.contains_key(label));
        let mut rates = kept().flat_map(|own| own.rate);
        (most.label.is_none() || kept().any(|own| own.label == most.label))
            && (!most.closed_by_any_label || kept().any(|own| own.closed_by_any_label))
            && most.deny_after.keys().all(is_closed)
            && (most.rate).is_none_or(|most| rates.any(|own| own.interval() >= most.interval()))
    });
    let mut demands = vec![
        (
            scope.is_anonymous() || !bound.is_anonymous(),
            "going without the credential",
        ),
        (
            scope.is_anonymous() || scope.service() == bound.service(),
            "the same service",
        ),
        (fits(scope.meter(), bound.meter()), "a meter"),
        (keeps_conditions, "a label or a rate"),
    ];
    match (own, wider) {
        (Permit::Read(_), Permit::Write(_)) => return Some("counting it as a write"),
        (Permit::Write(own), Permit::Write(wider)) => {
            let none = &Needs::default();
            let (needs, most) = (own.needs().unwrap_or(none), wider.needs().unwrap_or(none));
            let is_checked = most.checks.iter().all(|it| needs.checks.contains(it));
            let has_reviews = needs.reviews.iter().all(|it| most.reviews.contains(it));
            let repeats = wider.retry() == Retry::Replayed && own.retry() != Retry::Replayed;
            demands.extend([
                (fits(own.budget(), wider.budget()), "a budget"),
                (
                    needs.approvals >= most.approvals && has_reviews,
                    "an approval",
                ),
                (is_checked, "a check"),
                (!repeats, "replaying"),
            ]);
        }
        _ => {}
    }
    demands
        .into_iter()
        .find(|(holds, _)| !holds)
        .map(|(_, what)| what)
}

fn kind(effect: &Effect) -> String {
    serde_json::json!(effect)["kind"].to_string()
}
