//! What a push may change: paths, sizes, addresses and secrets.

use serde_json::json;

use crate::support::*;

on_each_forge! {
    every_kind_of_change_needs_its_path,
    one_refusal_lists_all_that_is_wrong,
}

/// A script that commits a submodule at `path`.
fn submodule(path: &str) -> String {
    format!("mkdir {path}; git update-index --add --cacheinfo 160000,$(git rev-parse @),{path}")
}

fn every_kind_of_change_needs_its_path(forge: &impl Forge) {
    let task = Pusher::on(forge, "paths = ['src/**']\ndeny_paths = ['src/auth/**']");
    for (script, text) in [
        ("put docs/new", "adds \"docs/new\""),
        ("put README.md", "changes \"README.md\""),
        ("rm README.md", "deletes \"README.md\""),
        ("git mv README.md src/", "deletes \"README.md\""),
        ("git mv src/lib.rs lib.rs", "adds \"lib.rs\""),
        ("chmod +x table", "changes \"table\""),
        ("ln -s src/lib.rs link", "adds \"link\""),
        (&submodule("vendor"), "adds \"vendor\""),
        ("put src/auth/login.rs", "deny_paths"),
        ("git mv src/auth/login.rs src/", "deny_paths"),
    ] {
        task.refused(&format!("{script}; save"), &["path_not_granted", text]);
    }
    task.lands(&format!(
        "put src/new; git mv src/lib.rs src/main.rs; chmod +x src/table; ln -s new src/link
         {}; save; rm src/new; save",
        submodule("src/vendor")
    ));
}

fn one_refusal_lists_all_that_is_wrong(forge: &impl Forge) {
    let rules = "paths = ['src/**']\nmax_commits = 1\nauthors = ['agent@example.test']";
    let task = Pusher::on(forge, rules);
    task.lands("put src/a; save");
    let script = format!(
        "put README.md; git commit -a --amend -m One --author 'Eve <eve@example.test>'
         echo {} > src/key; put .gitlab-ci.yml; save",
        made_up_token()
    );
    let words = [
        "6 faults",
        "secret_detected: Commit",
        "ref_not_granted: The push is not a fast-forward",
        "changes \"README.md\"",
        "adds \".gitlab-ci.yml\"",
        "too_large: The push has 2 new commits",
        "request_not_granted: Commit",
    ];
    task.refused(&script, &words);
    assert_eq!(task.broker.outcomes(), ["push committed"]);
}

#[test]
fn existing_tests_stay_as_they_are_and_new_ones_are_welcome() {
    let Some(gitea) = Gitea::find() else { return };
    let task = Pusher::on(&gitea, "paths = ['src/**']\nadd_only_paths = ['tests/**']");
    for script in [
        "put tests/old.rs",
        "rm tests/old.rs",
        "git mv tests/old.rs tests/renamed.rs",
        "chmod +x tests/old.rs",
        "ln -sf ../src/lib.rs tests/old.rs",
    ] {
        task.refused(
            &format!("{script}; save"),
            &["path_not_granted", "add_only_paths"],
        );
    }
    task.lands("put tests/new.rs; save");
    task.lands("put tests/new.rs; save");
}

#[test]
fn only_a_pattern_that_names_a_protected_file_opens_it() {
    let Some(gitea) = Gitea::find() else { return };
    let protected = "put .github/workflows/ci.yml docs/CODEOWNERS .gitmodules; save";
    let task = Pusher::on(&gitea, "paths = ['**', '.github/**']");
    let words = ["path_not_granted", "is protected"];
    assert!(task.refused(protected, &words).contains("3 faults"));
    for script in [
        "put .GitHub/Workflows/new.yml",
        "put .gitea/workflows/new.yml",
        "put codeowners",
        "git rm -r .github",
        "ln -s src .gitea",
    ] {
        task.refused(&format!("{script}; save"), &words);
    }
    task.lands("put .github/README.md docs/owners; save");

    let named = "paths = ['.github/workflows/**', '**/CODEOWNERS', '.gitmodules']";
    Pusher::on(&gitea, named).lands(&protected.replace(" .gitmodules", "; touch .gitmodules"));
}

#[test]
fn limits_hold_to_the_unit() {
    let Some(gitea) = Gitea::find() else { return };
    let task = Pusher::on(&gitea, "max_files = 2\nmax_commits = 2\nmax_bytes = 1000");
    // The commit itself counts, so a first one is made to measure it.
    let bytes = |count| {
        format!(
            "save; rest=$(({count} - $(git cat-file -s @))); git reset -q @~
             head -c $rest /dev/zero > big; save"
        )
    };
    task.refused("put a b c; save", &["too_large", "max_files"]);
    task.refused("save; save; save", &["too_large", "max_commits"]);
    task.refused(&bytes(1001), &["too_large", "max_bytes"]);
    task.lands("put a; save; put b; save");
    task.lands(&bytes(1000));
}

#[test]
fn authors_and_committers_can_be_named() {
    let Some(gitea) = Gitea::find() else { return };
    let rules = "authors = ['*@example.test']\ncommitters = ['agent@example.test']";
    let task = Pusher::on(&gitea, rules);
    task.refused(
        "GIT_AUTHOR_EMAIL=a@example.org save",
        &["request_not_granted", "authors"],
    );
    task.refused(
        "GIT_COMMITTER_EMAIL=a@example.test save",
        &["request_not_granted", "committers"],
    );
    task.lands("GIT_AUTHOR_EMAIL=a@example.test save");
}

/// Secrets, each with the rule that finds it.
fn secrets(agent: &Agent) -> [(String, &'static str); 4] {
    [
        (made_up_token(), "github_token"),
        (
            rcgen::KeyPair::generate().unwrap().serialize_pem(),
            "private_key",
        ),
        (gitea_token().unwrap(), "known_credential"),
        (agent.token().into(), "task_token"),
    ]
}

#[test]
fn no_secret_is_pushed_or_shown() {
    let Some(gitea) = Gitea::find() else { return };
    let task = Pusher::on(&gitea, "");
    for (secret, rule) in secrets(&task.agent) {
        task.agent.write("secret", &secret);
        let in_file = "cp ../secret src/conf; save; git tag -f leak; git rm src/conf; save";
        let said = task.refused(in_file, &["secret_detected", rule, "\"src/conf\""]);
        assert!(
            said.contains(&task.sh("git rev-parse --short leak")),
            "{said}"
        );
        assert!(!task.repo.holds(&task.sh("git hash-object ../secret")));
        let in_message = "git commit -q --allow-empty -F ../secret";
        let said = said + &task.refused(in_message, &["secret_detected", rule, "message"]);
        let evidence = format!("{said} {:?} {}", task.broker.audit(), task.broker.log());
        assert!(!evidence.contains(&secret[secret.len() / 2..][..16]));
    }
    task.lands("echo 'token = ghp_YOUR_TOKEN' > src/conf; save 'Read the token from a file'");
    assert!(task.repo.holds(&task.sh("git hash-object src/conf")));
}

#[test]
fn a_secret_that_the_base_holds_blocks_no_edit() {
    let Some(gitea) = Gitea::find() else { return };
    let repo = gitea.project();
    repo.change(
        "main",
        &format!("echo {} > src/conf; save", made_up_token()),
    );
    let task = Pusher::at(&gitea, repo, "");
    task.refused(
        &format!("echo {} >> src/conf; save", made_up_token()),
        &["secret_detected"],
    );
    task.refused(
        "cat src/conf >> README.md; save",
        &["secret_detected", "README.md"],
    );
    task.lands("put src/conf; save");
    task.lands("git mv src/conf src/settings; put src/settings; save");
}

#[test]
fn no_secret_is_published_in_text() {
    let Some(gitea) = Gitea::find() else { return };
    let task = Pusher::on(
        &gitea,
        "[repo.pull_request]\n[repo.issue]\n[repo.comment]\non = [1]",
    );
    task.lands("put src/a; save");
    gitea.open_issue(&task.repo);
    let publish = |text: &str| {
        [
            (
                "pulls",
                json!({"title": text, "head": BRANCH, "base": "main"}),
            ),
            ("issues", json!({"title": text})),
            ("issues", json!({"title": "Title", "body": text})),
            ("issues/1/comments", json!({"body": text})),
            (
                "pulls",
                json!({"title": "Title", "body": text, "head": BRANCH, "base": "main"}),
            ),
        ]
        .map(|(path, body)| format!("{JSON} -d '{body}' {}/{path}", gitea.api(&task.repo)))
    };
    for (secret, rule) in secrets(&task.agent) {
        for request in publish(&secret) {
            let said = task
                .agent
                .curl(&request)
                .refused("secret_detected")
                .says(rule)
                .text();
            assert!(!said.contains(&secret[secret.len() / 2..][..16]));
        }
    }
    let items = gitea.get(&task.repo, "/issues?state=all");
    assert_eq!(items.as_array().unwrap().len(), 1);
    assert!(gitea.comments(&task.repo).is_empty());
    for request in &publish("Text")[1..] {
        task.agent.curl(request).is(201);
    }
}
