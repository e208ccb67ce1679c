//! `explain` and `check --cases`: offline, and in agreement with the proxy.

use serde_json::Value;

use crate::support::*;

const GRANT: &str = "task = 't'
[[repo]]
service = 'github'
name = '${repo}'
[repo.push]
branch = 'agent/fix'
paths = ['src/**']
[repo.pull_request]
[repo.comment]
on = [1]
deny_after = ['private']
[repo.issue]
approve = true
[repo.rerun]
[[http]]
host = 'docs.example.com'
read = ['GET /**']
websocket = ['/live']
label = 'private'
[[http]]
host = 'db.example.com:5432'
tunnel = true
";
const REPO: &str = "https://api.github.com/repos/acme/parser";

fn site() -> Site {
    let site = Site::new("");
    site.0.write("g.toml", GRANT);
    site
}

/// A question, then the effect's kind, the verdict, the code and the rule.
const QUESTIONS: &str = r#"
get REPO/issues => read allowed null repo[0]
POST REPO/issues/1/comments -d '{"body": "Hi"}' => comment allowed null repo[0].comment
POST REPO/issues/2/comments -d '{"body": "Hi"}' => comment refused request_not_granted repo[0].comment
POST REPO/issues/2/comments -d '{"body": "Hi"}' --own-pull-request 2 => comment allowed null repo[0].comment
POST REPO/issues/1/comments -d '{"body": "Hi"}' --after private => comment refused flow_not_granted repo[0].comment.deny_after
POST REPO/pulls -d 'PULL' => pull_request allowed null repo[0].pull_request
POST REPO/pulls -d 'PULL' --default-branch trunk => pull_request refused ref_not_granted repo[0].pull_request
POST REPO/issues -d '{"title": "A"}' => issue refused approval_required repo[0].issue
POST REPO/issues -d '{"title": "A"}' --approved => issue allowed null repo[0].issue
POST CLONE --ref agent/fix --path src/a.rs => push allowed null repo[0].push
POST CLONE --ref agent/fix --add README.md => push refused path_not_granted repo[0].push.paths
POST CLONE --ref +agent/fix => push refused ref_not_granted repo[0].push.rewrite
POST CLONE --ref :agent/fix => push refused ref_not_granted repo[0].push
GET CLONE => read allowed null repo[0]
POST CLONE --ref main => push refused ref_not_granted repo[0].push
POST REPO/actions/runs/5/rerun => null undecided null null
POST REPO/actions/runs/5/rerun --forge '/repos/acme/parser/actions/runs/5={"head_branch": "main", "head_repository": {"full_name": "acme/parser"}}' => rerun refused ref_not_granted repo[0].rerun
POST https://api.github.com/graphql -d '{"query": "{repository(owner: \"acme\", name: \"other\") {id}}"}' => null refused repo_not_granted repo
GET https://docs.example.com/a/../b => null refused ambiguous_request null
GET wss://docs.example.com/live => websocket allowed null http[0]
CONNECT db.example.com:5432 => tunnel allowed null http[1]
GET https://example.org/ => null refused host_not_granted http
"#;

#[test]
fn each_kind_of_request_gets_its_effect_its_verdict_and_its_rule() {
    let (site, start) = (
        site(),
        "explain --grant g.toml --set repo=acme/parser --json",
    );
    let questions = QUESTIONS.replace("REPO", REPO).replace("PULL", PULL);
    let questions = questions.replace("CLONE", "https://github.com/acme/parser.git");
    for line in questions.trim().lines() {
        let (question, expected) = line.split_once(" => ").unwrap();
        let found: Value = serde_json::from_str(&site.cli(&format!("{start} {question}"))).unwrap();
        let kind = fields(&found["effect"], &["kind"]);
        let verdict = fields(&found, &["verdict", "code", "rule"]);
        assert_eq!(format!("{kind} {verdict}"), expected, "{question}: {found}");
    }
    assert!(!site.state("").exists());
}

#[test]
fn it_says_what_it_assumed_and_what_is_wrong_with_a_question() {
    let (site, start) = (site(), "explain --grant g.toml --set repo=acme/parser");
    let push = "https://github.com/acme/parser.git";
    insta::assert_snapshot!(site.cli(&format!("{start} POST {push} --ref agent/fix --path src/a.rs")), @r"
    Effect   a push to acme/parser refs/heads/agent/fix 111111111111..222222222222, on github
    Verdict  allowed, as a write
    Rule     repo[0].push
    Assumed  Nobody else has moved agent/fix.
             Its commits start from the base, are within the limits, have granted authors, hold no secret and close no other issue.
             The budget of 200 (repo[0].push.max) is not spent, and writes are not stopped.
    ");
    for (question, words) in [
        ("GET docs.example.com/a".to_owned(), "is not a whole URL"),
        (format!("GET {push} --ref main"), "a push is a POST"),
        (format!("POST {push} --path a"), "name its ref too"),
        (format!("GET {REPO} -H Accept"), "is not a header"),
        (format!("GET {REPO} --forge /a"), "is not PATH=JSON"),
    ] {
        site.cli_fails(&format!("{start} {question}"), &[words]);
    }
}

#[test]
fn it_agrees_with_the_proxy_word_for_word() {
    let api = Api::start();
    api.broker.0.write("g.toml", format!("task = 't'\n{RULES}"));
    for method in ["GET", "POST", "PUT", "DELETE", "TRACE"] {
        for path in [
            "/v1/search",
            "/v1/Invoices/",
            "/v1/items/a%2Fb",
            "/v1/%2e%2e/x",
            "/v2",
        ] {
            let reply = api.curl(&format!("--path-as-is -X {method}"), path);
            let printed = api.broker.cli(&format!(
                "explain --grant g.toml --json {method} {}",
                url(path)
            ));
            let explained: Value = serde_json::from_str(&printed).unwrap();
            let keys = ["code", "message"];
            assert_eq!(
                fields(&explained, &keys),
                fields(&reply.json(), &keys),
                "{method} {path}"
            );
        }
    }
}

#[test]
fn a_table_of_cases_passes_or_names_each_case_that_does_not() {
    let site = site();
    let table = format!(
        "grant = '../g.toml'\nset = {{ repo = 'acme/parser' }}
[[case]]\nrequest = 'GET {REPO}'\nexpect = 'read'\nrule = 'repo[0]'
[[case]]\nname = 'main is safe'\nrequest = 'POST https://github.com/acme/parser'\nrefs = ['main']\nexpect = 'ref_not_granted'\n"
    );
    site.0.ok("mkdir ci");
    site.0.write("ci/cases.toml", &table);
    assert!(
        site.cli("check --cases ci/cases.toml")
            .contains("2 of 2 cases pass")
    );
    site.0
        .write("wide.toml", GRANT.replace("agent/fix", "main"));
    let words = [
        "ci/cases.toml:7: \"main is safe\" expects ref_not_granted",
        "allowed, as a write",
        "1 of 2 cases failed",
    ];
    site.cli_fails("check wide.toml --cases ci/cases.toml", &words);
    site.cli_fails(
        "check --cases ci/cases.toml --set repo=acme/other",
        &["2 of 2 cases failed"],
    );
    for (written, instead, words) in [
        ("refs =", "ref =", "did you mean `refs`?"),
        ("'read'", "'pass'", "is not a verdict"),
        ("'GET ", "'", "a method and a URL"),
        ("grant = '../g.toml'", "", "names no grant"),
    ] {
        site.0
            .write("ci/cases.toml", table.replace(written, instead));
        site.cli_fails("check --cases ci/cases.toml", &[words, "error:"]);
    }
}

#[test]
fn cases_and_explain_heed_the_ceiling_and_the_warnings() {
    let site = Site::new("ceiling = 'most.toml'");
    let rules = "[[http]]\nhost = 'a.example.com'\nread = ['GET /**']\n";
    let case =
        "grant = 'g.toml'\n[[case]]\nrequest = 'GET https://a.example.com/'\nexpect = 'read'\n";
    site.0.write("g.toml", format!("task = 't'\n{rules}"));
    site.0.write("cases.toml", case);
    site.0.write("most.toml", rules);
    site.cli("check --strict --cases cases.toml");
    site.cli_fails("check cases.toml", &["effectgate check --cases cases.toml"]);

    site.0.write(
        "typo.toml",
        case.replace("//a.", "//b.").replace("'read'", "'refused'"),
    );
    site.cli("check --cases typo.toml");
    site.cli_fails("check --strict --cases typo.toml", &["misspelt URL"]);

    site.0.write("most.toml", rules.replace("/**", "/a"));
    site.cli_fails("check --cases cases.toml", &["beyond the ceiling"]);
    let said = site.0.ok("effectgate explain --config effectgate.toml --grant g.toml GET https://a.example.com/ 2>&1");
    assert!(
        said.contains("beyond the ceiling") && said.contains("allowed, as a read"),
        "{said}"
    );
}

#[test]
fn a_public_wiki_has_its_repositorys_label() {
    let site = Site::new("");
    let rules = "read_public = ['github']\n[[repo]]\nservice = 'github'\nname = 'a/b'\nlabel = 'p'";
    site.0.write("g.toml", format!("task = 't'\n{rules}"));
    for (name, gains) in [("b.wiki", true), ("c.wiki", false)] {
        let said = site.cli(&format!(
            "explain --grant g.toml GET https://github.com/a/{name}.git"
        ));
        assert_eq!(said.contains("gains the label"), gains, "{said}");
    }
}
