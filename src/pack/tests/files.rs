//! Paths, secrets, sizes and addresses.

use super::fixture::{CREDENTIAL, Fixture, patterns, scratch};
use crate::effect::Code::{PathNotGranted, RequestNotGranted, SecretDetected, TooLarge};

#[test]
fn every_kind_of_change_needs_its_path() {
    let mut repo = Fixture::new();
    let submodule =
        "mkdir lib; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),lib";
    for (script, text) in [
        ("put other", "adds \"other\""),
        ("put README.md", "changes \"README.md\""),
        ("rm README.md", "deletes \"README.md\""),
        ("chmod +x README.md", "changes \"README.md\""),
        ("mv README.md src/", "deletes \"README.md\""),
        ("mv src/lib.rs .", "adds \"lib.rs\""),
        ("ln -s src link", "adds \"link\""),
        (submodule, "adds \"lib\""),
        ("put other; save; rm other", "adds \"other\""),
    ] {
        repo.sh(&format!("git reset -q --hard main; {script}; save"));
        repo.rules.paths = Some(patterns(&["src/**"]));
        repo.refuses(PathNotGranted, text);
        repo.rules.paths = None;
        repo.passes();
    }
}

#[test]
fn only_a_pattern_that_names_a_protected_file_grants_it() {
    let mut repo = Fixture::new();
    for (script, naming) in [
        (
            "put .github/workflows/ci.yml",
            &[".github/workflows/**"][..],
        ),
        ("put .GiTea/Workflows/x.yml", &[".GiTea/Workflows/*.yml"]),
        ("put .gitlab-ci.yml", &[".gitlab-ci.yml"]),
        ("put docs/CodeOwners", &["**/CodeOwners"]),
        ("put .gitmodules", &[".gitmodules"]),
        ("put .lf\u{17f}config.", &[]),
        ("ln -s src .forgejo", &[".forgejo"]),
    ] {
        repo.sh(&format!("git reset -q --hard main; {script}; save"));
        for paths in [None, Some(patterns(&["**", ".*", ".github/**"]))] {
            repo.rules.paths = paths;
            repo.refuses(PathNotGranted, "protected");
        }
        if !naming.is_empty() {
            repo.rules.paths = Some(patterns(naming));
            repo.passes();
        }
    }
}

#[test]
fn a_denied_path_beats_a_granted_one() {
    let mut repo = Fixture::new();
    repo.rules.deny_paths = patterns(&["src/auth/**"]);
    repo.sh("put src/author.rs; save");
    repo.passes();
    repo.sh("put src/Auth/a.rs; save");
    let refusal = repo.refuses(PathNotGranted, "denied");
    assert_eq!(refusal.rule.as_deref(), Some("repo[0].push.deny_paths"));
}

#[test]
fn add_only_paths_let_a_task_edit_its_own_files_only() {
    let mut repo = Fixture::new();
    repo.rules.add_only_paths = patterns(&["tests/**"]);
    repo.sh("put tests/new.rs; save");
    repo.passes();
    repo.accept();
    repo.sh("put tests/new.rs; save");
    repo.passes();
    repo.floor = Some(repo.id("HEAD~"));
    repo.refuses(PathNotGranted, "tests/new.rs");
    repo.floor = None;
    for script in [
        "put tests/old.rs",
        "rm tests/old.rs; save; put tests/old.rs",
    ] {
        repo.sh(&format!("git reset -q --hard origin/task; {script}; save"));
        repo.refuses(PathNotGranted, "\"tests/old.rs\", which must stay");
    }
}

#[test]
fn secrets_are_found_everywhere_and_never_shown() {
    let mut repo = Fixture::new();
    for (script, place) in [
        ("echo \"$S\" > src/a; save; rm src/a; save", "in \"src/a\""),
        (
            "{ seq 500000; echo \"$S\"; } > src/big; save",
            "in \"src/big\"",
        ),
        ("ln -s \"$S\" src/link; save", "in \"src/link\""),
        (
            "mkdir outside; touch \"outside/$S\"; save",
            "the name of \"outside/\"...",
        ),
        ("save \"$S\"", "message"),
        ("GIT_AUTHOR_EMAIL=\"$S\" save", "headers"),
    ] {
        repo.rules.authors = Some(vec!["*@example.com".parse().unwrap()]);
        repo.sh(&format!(
            "git reset -q --hard main; S=\"{CREDENTIAL}\"; {script}"
        ));
        let refusal = repo.refuses(SecretDetected, place);
        assert!(!format!("{refusal:?}").contains("own-credential"));
    }
    repo.sh("git reset -q --hard main; seq 500000 > src/big; save");
    repo.passes();
}

#[test]
fn a_secret_that_the_file_held_before_is_excused() {
    let mut repo = Fixture::new();
    repo.advance_main(&format!("echo \"{CREDENTIAL}\" > src/key; save"));
    for script in [
        "put src/key",
        "chmod +x src/key",
        "mv src/key src/moved",
        "mv src/key src/moved; put src/moved",
    ] {
        repo.sh(&format!("git reset -q --hard main; {script}; save"));
        repo.passes();
    }
    repo.sh("git reset -q --hard main; cat src/key >> src/lib.rs; save");
    repo.refuses(SecretDetected, "src/lib.rs");
    for source in ["", "put src/key;", "chmod +x src/key;"] {
        repo.sh(&format!(
            "git reset -q --hard main; cp src/key src/copy; {source} save"
        ));
        repo.refuses(SecretDetected, "src/copy");
    }
}

/// A command that prints 1,100 tokens, which is past the count at which a scan stops listing them.
fn many_tokens() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let mut token = || String::from_iter((0..36).map(|_| random.alphanumeric()));
    let tails: Vec<_> = (0..1100).map(|_| token()).collect();
    format!("printf '{}_%s\\n' {}", "ghp", tails.join(" "))
}

#[test]
fn a_file_with_very_many_secrets_may_be_edited_but_gain_none() {
    let mut repo = Fixture::new();
    repo.advance_main(&format!("{} > src/many; save", many_tokens()));
    repo.sh("git reset -q --hard main; put src/many; save");
    repo.passes();
    repo.sh(&format!("echo \"{CREDENTIAL}\" >> src/many; save"));
    repo.refuses(SecretDetected, "src/many");
}

#[test]
fn the_work_on_one_blob_at_many_paths_is_bounded() {
    let mut repo = Fixture::new();
    let spread = "blob=$(git hash-object -w src/many)
        seq -f \"100644 $blob\tsrc/%g\" 4100 | git update-index --index-info; git commit -qm spread";
    repo.advance_main(&format!("{} > src/many; save", many_tokens()));
    repo.sh(&format!("git reset -q --hard main; {spread}"));
    repo.refuses(SecretDetected, "1000 faults");
    repo.sh(&format!(
        "git reset -q main; put src/many; git rm -q --cached src/many; {spread}"
    ));
    repo.refuses(TooLarge, "too many secrets to compare");
}

#[test]
fn a_blob_that_only_the_forge_has_is_scanned_and_counted() {
    let mut repo = Fixture::new();
    repo.sh(&format!(
        "echo \"{CREDENTIAL}\" > src/key; seq 1000 > src/plain; save
         git push -q origin HEAD:refs/heads/other; git reset -q --hard main"
    ));
    let without_blobs = "git rev-parse HEAD HEAD^{tree} HEAD:src | git pack-objects -q --stdout";
    repo.sh("git checkout -q origin/other src/plain; save");
    let contents = repo.inspect(&repo.run(without_blobs, b"")).unwrap();
    assert!(contents.leaks.is_empty() && contents.bytes > 3000);
    repo.sh("git checkout -q origin/other src/key; git commit -q --amend -m work");
    let outcome = repo.judge(&repo.run(without_blobs, b""));
    super::fixture::refused(outcome, SecretDetected, "src/key");
}

#[test]
fn limits_and_addresses_pass_at_the_line_and_one_refusal_lists_all_past_it() {
    let mut repo = Fixture::new();
    repo.sh("printf 12345 > src/a; save m; printf 678 > src/b; save m");
    let size = |commit| repo.sh(&format!("git cat-file -s {commit}")).parse::<u64>();
    let bytes = 8 + size("@").unwrap() + size("@~").unwrap();
    (
        repo.rules.max_files,
        repo.rules.max_bytes,
        repo.rules.max_commits,
    ) = (2, bytes, 2);
    repo.rules.committers = Some(vec!["*@EXAMPLE.com".parse().unwrap()]);
    repo.passes();
    repo.rules.max_bytes = bytes - 1;
    repo.refuses(TooLarge, &format!("{bytes} new bytes"));
    repo.rules.max_bytes = bytes;
    repo.sh("GIT_COMMITTER_EMAIL=x@example.org git commit -q --amend -m m");
    repo.refuses(RequestNotGranted, "committer \"x@example.org\"");

    repo.sh("put $(seq 25); save");
    let refusal = repo.refuses(PathNotGranted, "29 faults in all");
    let codes = refusal
        .details
        .iter()
        .map(|line| line.split(':').next().unwrap());
    let expected = [
        &["path_not_granted"; 21][..],
        &["too_large"; 3],
        &["request_not_granted"],
    ];
    assert_eq!(codes.collect::<Vec<_>>(), expected.concat());
    assert_eq!(refusal.details[20], "path_not_granted: and 5 more.");
}

#[test]
fn temporary_files_count_against_the_tasks_room() {
    let mut repo = Fixture::new();
    repo.sh("seq 600000 > src/big; save; put src/big; save");
    repo.scratch = scratch(1 << 20);
    let refusal = repo.refuses(TooLarge, "disk space");
    assert_eq!(
        refusal.rule.as_deref(),
        Some("limits.spooled_bytes_per_task")
    );
    repo.scratch = scratch(9 << 20);
    // The room is given back each time.
    (0..3).for_each(|_| repo.passes());
}
