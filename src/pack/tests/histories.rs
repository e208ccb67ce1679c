//! Bases, rewrites, merges, and what is asked of the forge.

use super::fixture::{CREDENTIAL, Fixture, refused};
use crate::effect::Code::{PathNotGranted, RefNotGranted, StaleBase};

#[test]
fn work_starts_from_the_base_or_the_branch() {
    let mut repo = Fixture::new();
    repo.advance_main("put README.md; save");
    repo.passes();
    repo.sh("put README.md; save; git push -q origin HEAD:refs/heads/other");
    repo.refuses(StaleBase, "neither on the base nor");
    repo.sh("put src/a; save");
    repo.refuses(StaleBase, "neither on the base nor");
    repo.sh("git push -q origin HEAD~:refs/heads/task");
    repo.passes();
}

#[test]
fn a_commit_in_the_cache_is_not_taken_to_be_on_the_forge() {
    let mut repo = Fixture::new();
    repo.sh("put README.md; save");
    repo.refuses(PathNotGranted, "README.md");
    let empty = repo.run("git pack-objects -q --stdout", b"");
    refused(
        repo.judge(&empty),
        StaleBase,
        "neither in its pack nor on the forge",
    );
}

#[test]
fn only_an_empty_repository_takes_a_root_commit() {
    for hash in ["sha1", "sha256"] {
        let mut repo = Fixture::empty(hash);
        repo.sh("put src/a; save");
        repo.passes();
        repo.sh("git push -q origin main; git checkout -qb task; put src/a; save");
        repo.passes();
        repo.sh("git checkout -q --orphan unrelated; save");
        repo.refuses(StaleBase, "unrelated");
    }
}

#[test]
fn a_pinned_base_admits_neither_older_nor_newer_starts() {
    let mut repo = Fixture::new();
    repo.advance_main("put README.md; save; put README.md; save");
    repo.pin = Some(repo.id("main~"));
    repo.sh("put src/a; save");
    repo.refuses(StaleBase, "is the base, but");
    repo.sh("git rebase -q main~");
    repo.passes();
    repo.sh("git rebase -q main");
    repo.refuses(StaleBase, "neither on the base nor");
}

#[test]
fn a_rewrite_needs_the_grant_and_spares_the_commits_of_others() {
    let mut repo = Fixture::new();
    repo.sh("put src/theirs; save; put src/mine; save");
    repo.accept();
    repo.floor = Some(repo.id("HEAD~"));
    repo.sh("git commit -q --amend -m reworded");
    repo.refuses(RefNotGranted, "rewriting is not granted");
    repo.rules.rewrite = true;
    repo.passes();
    repo.advance_main("put README.md; save");
    repo.sh("git rebase -q main");
    repo.refuses(RefNotGranted, "did not push");
    repo.floor = None;
    repo.passes();
}

#[test]
fn a_merge_of_the_base_must_be_clean_outside_the_paths() {
    for filters in [true, false] {
        let mut repo = Fixture::new();
        repo.forge.filters = filters;
        repo.sh("put src/lib.rs; save");
        repo.accept();
        repo.advance_main(&format!(
            "put README.md .github/workflows/ci.yml; save \"{CREDENTIAL}\""
        ));
        repo.sh("git merge -q main");
        repo.passes();
        repo.sh("put README.md; git commit -qa --amend -m merge");
        repo.refuses(PathNotGranted, "not a clean merge at \"README.md\"");
        repo.sh("git reset -q --hard origin/task; git merge -q -s ours main");
        repo.refuses(
            PathNotGranted,
            "not a clean merge at \".github/workflows/ci.yml\"",
        );

        repo.advance_main("put src/lib.rs; save");
        repo.sh(
            "git reset -q --hard origin/task; ! git merge -q main; echo settled > src/lib.rs; save",
        );
        repo.passes();
    }
}

/// `table` is outside the paths, and someone else has changed its second line on the branch.
fn carried_on() -> Fixture {
    let repo = Fixture::new();
    repo.advance_main("seq 40 > table; save");
    repo.sh("git merge -q main; sed -i 2s/$/b/ table; save");
    repo.accept();
    repo
}

#[test]
fn lines_that_git_joins_are_not_the_tasks_change() {
    let mut repo = carried_on();
    repo.advance_main("sed -i 20s/$/m/ table; chmod +x table; save");
    repo.sh("git merge -q main");
    repo.passes();
    repo.advance_main("sed -i 30s/$/m/ table; save");
    repo.sh("git merge -q main; git tag clean");
    repo.passes();
    for slipped in [
        "sed -i 10s/$/x/ table",
        "chmod -x table",
        "git checkout -q main table",
        "git checkout -q HEAD^ table",
    ] {
        repo.sh(&format!(
            "git reset -q --hard clean; {slipped}; git commit -qa --amend -m merge"
        ));
        repo.refuses(PathNotGranted, "not a clean merge at \"table\"");
    }
}

#[test]
fn a_conflict_outside_the_paths_is_not_the_tasks_to_settle() {
    let mut repo = carried_on();
    repo.advance_main("sed -i 2s/$/m/ table; save");
    repo.sh("git merge -q -X theirs main");
    repo.refuses(PathNotGranted, "not a clean merge at \"table\"");
    repo.rules.paths = None;
    repo.passes();
}

#[test]
fn octopus_and_criss_cross_merges_are_judged_like_others() {
    let mut repo = Fixture::new();
    repo.sh("git checkout -qb side; put src/side; save; git checkout -q task; put src/a; save");
    repo.advance_main("put README.md; save");
    repo.sh("git merge -q side main");
    repo.passes();
    repo.sh("git checkout -q main~ README.md; git commit -q --amend -m merge");
    repo.refuses(PathNotGranted, "README.md");

    // The base and the task each merge the other, and the base then undoes its own change.
    repo.sh("git reset -q --hard HEAD^; git tag crossed; git merge -q main");
    repo.advance_main("git merge -q crossed; git checkout -q crossed README.md; save");
    assert_eq!(repo.sh("git merge-base --all task main").lines().count(), 2);
    repo.sh("git merge -q main");
    repo.passes();
    repo.sh("git reset -q --hard HEAD^; git merge -q -s ours main");
    repo.refuses(PathNotGranted, "README.md");
}

#[test]
fn commits_of_the_base_in_the_pack_are_not_the_tasks() {
    for filters in [true, false] {
        let mut repo = Fixture::new();
        repo.forge.filters = filters;
        repo.sh("put src/a; save");
        // More commits than the first fetch brings.
        repo.advance_main("put README.md; save; git tag seen; for i in $(seq 70); do git commit -q --allow-empty -m $i; done");
        let everything = "echo HEAD | git pack-objects -q --revs --stdout";
        repo.sh("git merge -q seen");
        let contents = repo.inspect(&repo.run(everything, b"")).unwrap();
        assert_eq!((contents.commits.len(), contents.changes.len()), (2, 1));
        assert_eq!(repo.rules.judge(&contents, "push", |_| None), Ok(()));
    }
}

#[test]
fn a_shallow_partial_clone_can_push() {
    let mut repo = Fixture::new();
    repo.advance_main("put README.md; save");
    repo.sh(
        "git -C ../forge config uploadpack.allowFilter true; cd ..; rm -rf work
             git clone -q --depth 1 --filter=blob:none \"file://$PWD/forge\" work",
    );
    repo.sh("put src/lib.rs; save");
    repo.passes();
    repo.sh("put README.md; save");
    repo.refuses(PathNotGranted, "README.md");
}

#[test]
fn pushes_on_a_warm_cache_fetch_nothing() {
    let mut repo = Fixture::new();
    repo.warm("app");
    for _ in 0..3 {
        repo.advance_main("put src/deep/er/b README.md; save");
        repo.warm("app");
        repo.forge.fetches = 0;
        repo.warm("app");
        for script in [
            "put src/lib.rs; save",
            "git merge -q main",
            "put src/deep/er/b; save",
        ] {
            repo.sh(script);
            assert_eq!(repo.judge(&repo.pack("")), Ok(()));
            repo.accept();
        }
        assert_eq!(repo.forge.fetches, 0);
        repo.sh("git checkout -q main src/deep; save");
        repo.passes();
        repo.accept();
    }
}

#[test]
fn one_repository_never_answers_for_another() {
    let mut repo = Fixture::new();
    repo.warm("other");
    repo.forge.fetches = 0;
    repo.sh("put src/a; save");
    assert_eq!(repo.judge(&repo.pack("")), Ok(()));
    assert!(repo.forge.fetches > 0);
}
