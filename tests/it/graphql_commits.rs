//! `createCommitOnBranch`, which comes under the rules of a push.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::*;

/// The agent has pushed its branch once.
struct Scene {
    agent: Agent,
    broker: Broker,
    repo: Repo,
    github: GitHub,
}

impl Scene {
    fn new(more: &str) -> Option<Self> {
        let github = GitHub::start()?;
        let (repo, broker) = (github.project(), github.broker());
        let agent = GitHub::grant(&broker, &(repo.rules() + more));
        agent.clone_repo(&repo);
        agent.push_work();
        Some(Self {
            agent,
            broker,
            repo,
            github,
        })
    }

    /// A path that starts with `-` is deleted.
    fn input(&self, paths: &[&str], contents: &str) -> Value {
        let contents = BASE64_STANDARD.encode(contents);
        let written = paths.iter().filter(|path| !path.starts_with('-'));
        let deleted = paths.iter().filter_map(|path| path.strip_prefix('-'));
        json!({
            "branch": {"repositoryNameWithOwner": self.repo.name, "branchName": BRANCH},
            "expectedHeadOid": self.repo.tip(BRANCH), "message": {"headline": "Edit", "body": "Why."},
            "fileChanges": {
                "additions": written.map(|path| json!({"path": path, "contents": contents})).collect::<Value>(),
                "deletions": deleted.map(|path| json!({"path": path})).collect::<Value>(),
            },
        })
    }

    #[track_caller]
    fn lands(&self, input: Value) {
        let made = self
            .agent
            .mutate("createCommitOnBranch", input.clone(), "commit { oid }")
            .data();
        let tip = self.repo.tip(BRANCH);
        assert_eq!(made, json!({"m": {"commit": {"oid": tip}}}));
        assert_ne!(json!(tip), input["expectedHeadOid"]);
    }

    #[track_caller]
    fn refused(&self, input: Value, code: &str) -> Reply {
        let before = self.github.mock.writes();
        let reply = self
            .agent
            .mutate("createCommitOnBranch", input, "commit { oid }");
        assert_eq!(self.github.mock.writes(), before, "{reply:?}");
        reply.refused(code)
    }

    fn changed(&self, pointer: &str, value: impl Into<Value>) -> Value {
        let mut input = self.input(&["src/a.rs"], "a");
        *input.pointer_mut(pointer).unwrap() = value.into();
        input
    }
}

#[test]
fn a_commit_moves_the_expected_revision_and_spends_a_push() {
    let Some(scene) = Scene::new("max = 4") else {
        return;
    };
    let first = scene.input(&["src/deep/er/new.rs", "src/lib.rs", "-table"], "one");
    scene.lands(first.clone());
    scene
        .refused(first, "stale_revision")
        .says("an earlier try");
    scene.lands(scene.changed(
        "/branch",
        json!({"id": format!("B_{}:{BRANCH}", scene.repo.name)}),
    ));
    scene
        .agent
        .git(&format!("pull -q --ff-only origin {BRANCH}"));
    assert_eq!(
        scene
            .agent
            .ok("cd work; test ! -e table; cat src/deep/er/new.rs"),
        "one"
    );
    assert_eq!(Some(scene.agent.push_work()), scene.repo.tip(BRANCH));
    scene.refused(scene.input(&["more"], "a"), "budget_exhausted");
    let outcomes = ["push", "commit", "commit", "push"].map(|kind| format!("{kind} committed"));
    assert_eq!(scene.broker.outcomes(), outcomes);
}

#[test]
fn a_commit_goes_only_on_the_branch_where_it_is_expected() {
    let Some(scene) = Scene::new("") else { return };
    scene.refused(
        scene.changed("/branch/branchName", "main"),
        "ref_not_granted",
    );
    scene.refused(
        scene.changed("/branch/branchName", format!("refs/tags/{BRANCH}")),
        "ref_not_granted",
    );
    scene.refused(
        scene.changed("/branch/repositoryNameWithOwner", scene.github.repo().name),
        "repo_not_granted",
    );
    scene.refused(
        scene.changed("/expectedHeadOid", scene.repo.tip("main")),
        "stale_revision",
    );
    scene.lands(scene.changed("/branch/branchName", format!("refs/heads/{BRANCH}")));
    scene.repo.advance(BRANCH);
    scene
        .refused(scene.input(&["a"], "a"), "stale_revision")
        .says("someone else moved it");
}

#[test]
fn a_commit_is_held_to_the_rules_for_contents() {
    let rules = "paths = ['notes.txt', 'src/**', 'src', '**/*.yml']\ndeny_paths = ['src/auth/**']
                 add_only_paths = ['tests/**']\nmax_bytes = 1000";
    let Some(scene) = Scene::new(rules) else {
        return;
    };
    for path in [
        "table",
        "-table",
        ".github/workflows/ci.yml",
        "src/auth/login.rs",
        "tests/old.rs",
        "-tests/old.rs",
        "tests/old.rs/below",
        "-src",
        "src",
    ] {
        scene.refused(scene.input(&["notes.txt", path], "a"), "path_not_granted");
    }
    for path in [
        "src/../table",
        "/table",
        "src//a",
        "src\\..\\table",
        "src/.git/config",
        "notes.txt",
        "notes.txt/a",
    ] {
        scene.refused(scene.input(&["notes.txt", path], "a"), "ambiguous_request");
    }
    scene.refused(
        scene.changed("/fileChanges/additions/0/contents", "YQ==\nYQ=="),
        "ambiguous_request",
    );
    scene.refused(scene.input(&["src/a.rs"], &"a".repeat(1001)), "too_large");
    scene.refused(
        scene.input(&["src/a.rs"], &made_up_token()),
        "secret_detected",
    );
    scene.refused(
        scene.changed("/message/body", made_up_token()),
        "secret_detected",
    );
    scene
        .refused(
            scene.changed("/message/body", "Fixes #7"),
            "request_not_granted",
        )
        .says("#7");
    for (path, contents) in [
        ("tests/new.rs", "added"),
        ("tests/new.rs", "its own"),
        ("-tests/new.rs", ""),
    ] {
        scene.lands(scene.input(&[path], contents));
    }
}

#[test]
fn a_grant_that_names_authors_refuses_a_commit_by_the_forge() {
    let Some(scene) = Scene::new("authors = ['*']") else {
        return;
    };
    scene
        .refused(scene.input(&["a"], "a"), "request_not_granted")
        .says("git push");
}

#[test]
fn a_commit_whose_answer_or_request_is_lost_is_made_once() {
    let Some(scene) = Scene::new("") else { return };
    scene.github.mock.fail(Fault::LoseAnswer);
    scene.lands(scene.input(&["a"], "a"));
    // The broker sends it a second time by itself.
    for _ in 0..2 {
        scene.github.mock.fail(Fault::LoseRequest);
    }
    let second = scene.input(&["b"], "b");
    scene
        .agent
        .mutate("createCommitOnBranch", second.clone(), "__typename")
        .stopped(409, "effect_unknown");
    scene.lands(second);
    assert_eq!(
        scene.broker.outcomes(),
        ["push committed", "commit committed", "commit committed"]
    );
}

#[test]
fn of_racing_commits_on_one_head_only_one_is_sent() {
    let Some(scene) = Scene::new("") else { return };
    let inputs = [0, 1, 2].map(|worker| scene.input(&["a"], &worker.to_string()));
    let before = scene.github.mock.writes();
    let mut codes = race(3, |worker| {
        let reply =
            scene
                .agent
                .mutate("createCommitOnBranch", inputs[worker].clone(), "__typename");
        reply.code().unwrap_or("sent").to_owned()
    });
    codes.sort();
    assert_eq!(codes, ["sent", "stale_revision", "stale_revision"]);
    assert_eq!(scene.github.mock.writes(), before + 1);
}

#[test]
fn a_commit_that_waits_has_its_diff_shown() {
    let Some(mut scene) = Scene::new("") else {
        return;
    };
    scene.agent = GitHub::grant(&scene.broker, &(scene.repo.rules() + "approve = true"));
    let input = scene.input(&["src/new.rs", "-table"], "one\n");
    scene.refused(input.clone(), "approval_required");
    let listed = scene.broker.cli("approvals list");
    let id = listed.split(' ').next().unwrap();
    let shown = scene.broker.cli(&format!("approvals show {id}"));
    for line in ["src/new.rs (nothing -> file)", "+one\n", "-39\n"] {
        assert!(shown.contains(line), "{shown}");
    }
    scene.broker.cli(&format!("approve {id}"));
    scene.lands(input);
}
