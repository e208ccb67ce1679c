//! Grants that a ceiling must refuse, each with a twin that it admits.

use jiff::Timestamp;

use super::effects::services;
use crate::grant::{Ceiling, GrantSource, Occasion};

/// The refusal, or else what the exceptions allow.
fn verdict(ceiling: &str, rules: &str) -> String {
    let text = format!("task = 't'\n{rules}");
    let values = Default::default();
    let grant = GrantSource { text, values }.read(&services()).unwrap();
    let ceiling = Ceiling::read("c", ceiling, &services()).unwrap();
    match ceiling.admit(&grant, "", Occasion::offline(Timestamp::UNIX_EPOCH)) {
        Ok(used) => used.iter().map(|it| it.allows.as_str()).collect(),
        Err(mistake) => mistake.to_string(),
    }
}

/// `None` is for a grant that is admitted.
#[track_caller]
fn holds(ceiling: &str, rules: &str, key: Option<&str>) {
    let said = verdict(ceiling, rules);
    let refused = said.split_once(" goes beyond").map(|(key, _)| key);
    assert_eq!(refused, key, "{said}\n{rules}");
}

fn repo(name: &str, keys: &str) -> String {
    format!("[[repo]]\nservice = 'forge'\nname = '{name}'\n{keys}\n")
}

fn http(service: &str, keys: &str) -> String {
    format!("[[http]]\nservice = '{service}'\n{keys}\n")
}

#[test]
fn a_wiki_is_held_to_its_repositorys_rule() {
    let (push, label) = ("push.branch = 'w'", "label = 'p'");
    let ceiling = repo("acme/*", push) + &repo("acme/pay", label);
    for name in ["acme/pay.wiki", "acme/Pay.WIKI.git", "acme/pay.design"] {
        holds(&ceiling, &repo(name, ""), Some("repo[0].label"));
        holds(&ceiling, &repo(name, push), Some("repo[0].push"));
        holds(&ceiling, &repo(name, label), None);
    }
    holds(&ceiling, &repo("acme/other.wiki", push), None);
    let wiki = repo("acme/pay.wiki", push);
    holds(
        &(ceiling.clone() + &repo("acme/*.wiki", push)),
        &wiki,
        Some("repo[0].push"),
    );
    holds(&(ceiling + &wiki), &wiki, None);
}

#[test]
fn reads_without_a_credential_shed_no_label_and_no_rate() {
    for (top, key) in [
        ("read_public = ['forge']\n", "read_public[0]"),
        ("observe = true\n", "observe"),
    ] {
        for keys in ["label = 'p'", "rate = '1/m'"] {
            let ceiling = format!("{top}{}", repo("acme/inbox", keys));
            holds(&ceiling, top, Some(key));
            holds(&ceiling, &ceiling, None);
        }
    }
    for rule in [
        http("api", "read = ['GET /a']\nlabel = 'p'"),
        "use = ['npm']\npreset.npm.label = 'p'".into(),
    ] {
        let ceiling = format!("observe = true\n{rule}");
        holds(&ceiling, "observe = true", Some("observe"));
        holds(&ceiling, &ceiling, None);
    }
}

#[test]
fn a_service_below_another_cannot_be_left_out() {
    let (upper, lower) = (
        http("api", "read = ['GET /**']"),
        http("nested", "read = ['GET /v1/b/a']"),
    );
    let ceiling = upper.clone() + &lower;
    holds(&ceiling, &upper, Some("http[0]"));
    holds(&ceiling, &ceiling, None);
    holds(&ceiling, &upper.replace("/**", "/v2/**"), None);
}

#[test]
fn rules_that_share_requests_keep_conditions_together() {
    let tools = |list| format!("mcp = {{ path = '/mcp', {list} }}\n");
    for (first, second, alone) in [
        (
            "read = ['GET /**']",
            "read = ['GET /hr/**']\nlabel = 'p'",
            Some("http[0].label"),
        ),
        (
            "read = ['GET /**']\nrate = '100/m'",
            "read = ['GET /slow/**']\nrate = '5/m'",
            Some("http[0].rate"),
        ),
        (
            "read = ['GET /users']",
            "read = ['GET /users/*/salary']\nlabel = 'p'",
            None,
        ),
        (
            "write = ['POST /i']\nmax_writes = 1",
            "write = ['POST /i/*/c']\nmax_writes = 5",
            None,
        ),
        (
            "write = ['POST /**']",
            "write = ['POST /pay']\napprove = true",
            Some("http[0].write[0]"),
        ),
        (
            "read = ['POST /search']",
            "write = ['POST /search/reindex']",
            None,
        ),
        (
            &(tools("read = ['get_*']") + "label = 'p'"),
            &(tools("write = ['post']") + "deny_after = ['p']"),
            None,
        ),
    ] {
        let ceiling = http("api", first) + &http("api", second);
        holds(&ceiling, &ceiling, None);
        holds(&ceiling, &http("api", first), alone);
    }
}

#[test]
fn closes_bounds_every_item_that_a_grant_names() {
    let rules = |closes, on| {
        repo(
            "acme/a",
            &format!("push.branch = 'w'\npull_request = {{ {closes} }}\ncomment = {{ {on} }}"),
        )
    };
    let grant = rules("", "on = [5]");
    holds(
        &rules("closes = []", ""),
        &grant,
        Some("repo[0].comment.on[0]"),
    );
    holds(&rules("closes = [5]", ""), &grant, None);
    holds(&rules("", ""), &grant, None);
}

#[test]
fn an_exception_lifts_guards_only_by_name_and_all_that_it_lifts_is_recorded() {
    let workflows = "push = { branch = 'w', paths = ['.github/workflows/**', 'infra/**'] }";
    let guarded = "label = 'p'\npush = { branch = 'w', approve = true, deny_after = ['q'], deny_paths = ['infra/**'], max = 5 }";
    let grant = repo("acme/a", workflows);
    let excepting = |ceiling: &str, grant: &str, lifts: &str| {
        let terms = "[[exception]]\ntasks = ['t']\nowner = 'o'\nreason = 'r'\nexpires = 2999-01-01";
        format!(
            "{ceiling}{terms}\nlifts = [{lifts}]\n{}",
            grant.replace("[[", "[[exception.")
        )
    };
    let ceiling = |lifts| excepting(&repo("acme/*", guarded), &grant, lifts);
    holds(&ceiling(""), &grant, Some("repo[0].push.approve"));
    holds(&ceiling("'approve'"), &grant, Some("repo[0].label"));
    holds(
        &ceiling("'approve', 'label'"),
        &grant,
        Some("repo[0].push.deny_after"),
    );
    let lifting = ceiling("'approve', 'label', 'deny_after'");
    holds(&lifting, &grant, None);
    let allows = verdict(&lifting, &grant);
    for key in [
        "paths[0]:",
        "deny_paths:",
        "approve:",
        "max:",
        "label:",
        "deny_after:",
    ] {
        assert!(allows.contains(key), "{key} in {allows}");
    }

    let (gated, broad) = (
        http("api", "write = ['POST /pay']\napprove = true"),
        http("api", "write = ['POST /**']"),
    );
    holds(
        &excepting(&gated, &broad, ""),
        &broad,
        Some("http[0].approve"),
    );
    let other = http("api", "write = ['POST /notes']");
    holds(&excepting(&gated, &other, ""), &other, None);
}
