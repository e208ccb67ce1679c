mod ceilings;
mod effects;
mod pairs;
mod property;

use super::*;
use crate::{
    effect::{Origin, Service, ServiceKind},
    grant::{Ceiling, GrantSource},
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
        .map(|excess| excess.key.trim_end_matches("[0]").to_owned())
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
            Some("comment.on"),
        ),
        (
            "[repo.pull_request]",
            "[repo.pull_request]\ndraft = true",
            Some("pull_request.draft"),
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
fn a_ceilings_limits_bind_under_either_name_of_the_label_table() {
    let services = effects::services();
    let rules = |table, max| {
        format!(
            "[[repo]]\nservice = 'forge'\nname = 'a/b'\n{table} = {{ names = ['x'], max = {max} }}"
        )
    };
    let source = GrantSource {
        text: format!("task = 't'\n{}", rules("label", 3)),
        values: BTreeMap::new(),
    };
    for (table, max, fits) in [
        ("label", 2, false),
        ("issue_label", 2, false),
        ("issue_label", 3, true),
    ] {
        let ceiling = Ceiling::read("c", &rules(table, max), &services).unwrap();
        let checked = source.check("g", &services, Some(&ceiling), jiff::Timestamp::UNIX_EPOCH);
        assert_eq!(checked.is_ok(), fits, "{table} with {max}");
    }
}

#[test]
fn observing_takes_in_no_get_that_counts_as_a_write() {
    let rule =
        |method| format!("observe = true\n[[http]]\nhost = 'a.test'\nwrite = ['{method} /go']");
    assert_eq!(
        excess("observe = true", &rule("GET")),
        Some("observe".into())
    );
    assert_eq!(excess("observe = true", &rule("POST")), None);
    assert_eq!(excess(&rule("GET"), &rule("GET")), None);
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
