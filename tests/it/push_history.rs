//! Which history a push may bring: its base, rewrites and merges.

use crate::support::*;

on_each_forge! {
    a_forbidden_change_is_caught_wherever_it_lies_in_history,
    a_newer_base_may_be_merged_but_not_undone,
    a_task_carries_on_an_existing_branch,
    a_task_rewrites_only_its_own_commits,
    shallow_and_partial_clones_are_inspected_alike,
}

const SOURCES: &str = "paths = ['src/**']\n";

fn a_forbidden_change_is_caught_wherever_it_lies_in_history(forge: &impl Forge) {
    let task = Pusher::on(forge, SOURCES);
    let outside = ["path_not_granted", "\"README.md\""];
    task.refused("put README.md; save; git revert -n @; save", &outside);
    task.refused(
        "git checkout -qb side; put README.md; save; git checkout -q main; git merge -s ours side",
        &outside,
    );

    // The forge has this commit already, so no pack carries it.
    task.repo.change("other", "put README.md; save");
    let foreign = ["stale_base", "neither on the base nor on this branch"];
    task.refused("git pull -q origin other", &foreign);
    task.refused("git pull -q origin other; put src/a; save", &foreign);
    task.refused("put src/a; save; git merge -s ours origin/other", &foreign);
    task.refused(
        "git reset -q --hard $(git commit-tree -m Anew $(git mktree < /dev/null))",
        &["stale_base", "unrelated"],
    );

    task.lands("echo 'An empty pack, for a commit of the base'");
    task.lands("put src/a; save; git revert -n @; save");
}

fn a_newer_base_may_be_merged_but_not_undone(forge: &impl Forge) {
    let task = Pusher::on(forge, SOURCES);
    task.lands("put src/lib.rs; save");
    task.repo
        .change("main", "put README.md .github/workflows/ci.yml src/b; save");
    task.sh("git fetch -q");
    task.refused(
        "git merge --no-commit origin/main; put tests/old.rs; save",
        &["path_not_granted", "not a clean merge at \"tests/old.rs\""],
    );
    task.refused(
        "git merge -s ours origin/main",
        &["path_not_granted", "\"README.md\"", "ci.yml"],
    );
    task.refused(
        "git rebase -q origin/main",
        &["ref_not_granted", "not a fast-forward"],
    );
    task.lands("git merge origin/main");

    task.repo.change("main", "put src/lib.rs README.md; save");
    task.lands("git fetch -q; ! git merge origin/main; echo settled > src/lib.rs; save");
}

fn a_task_carries_on_an_existing_branch(forge: &impl Forge) {
    let repo = forge.project();
    repo.change(
        BRANCH,
        "sed -i 2s/$/b/ table; put .github/workflows/ci.yml; save",
    );
    let task = Pusher::at(forge, repo, SOURCES);
    task.refused("put src/a; save", &["ref_not_granted", "did not push"]);
    task.lands(&format!("git checkout -q {BRANCH}; put src/a; save"));

    task.repo.change("main", "sed -i 30s/$/m/ table; save");
    task.refused(
        "git fetch -q; git merge --no-commit origin/main; sed -i 15d table; save",
        &["path_not_granted", "not a clean merge at \"table\""],
    );
    task.lands("git merge origin/main");
}

fn a_task_rewrites_only_its_own_commits(forge: &impl Forge) {
    let rules = format!("{SOURCES}rewrite = true");
    let task = Pusher::on(forge, &rules);
    task.lands("put src/a; save");
    task.lands("git commit --amend -m Reworded");
    task.repo.change("main", "put README.md; save");
    task.lands("git pull --rebase origin main");
    task.refused(
        "put README.md; git commit -a --amend -m More",
        &["path_not_granted"],
    );

    let next = Pusher::at(forge, task.repo, &rules);
    next.lands(&format!("git checkout -q {BRANCH}; put src/b; save"));
    next.refused(
        "git reset -q --soft @~2; save",
        &["ref_not_granted", "did not push"],
    );
    next.lands("git reset -q --hard @~");
}

fn shallow_and_partial_clones_are_inspected_alike(forge: &impl Forge) {
    for option in ["--depth 1", "--filter=blob:none", "--filter=tree:0"] {
        let task = Pusher::on(forge, SOURCES);
        let url = &task.repo.url;
        task.agent
            .ok(&format!("rm -rf work; git clone -q {option} {url} work"));
        task.repo.change("main", "put README.md; save");
        task.refused("put tests/old.rs; save", &["path_not_granted"]);
        task.lands("put src/table; save");
    }
}

#[test]
fn an_empty_repository_takes_a_first_push() {
    let Some(gitea) = Gitea::find() else { return };
    let task = Pusher::at(&gitea, gitea.repo_with("sha1", false), SOURCES);
    task.sh("save");
    task.refused(
        "put README.md; git add .; git commit --amend -m First",
        &["path_not_granted"],
    );
    task.lands("put src/a; save");
    task.lands("put src/a; save");
}

#[test]
fn a_branch_whose_base_is_gone_takes_no_push() {
    let Some(gitea) = Gitea::find() else { return };
    let repo = gitea.project();
    repo.change("release", "save");
    let task = Pusher::at(&gitea, repo, "base = 'release'");
    task.lands("put src/a; save");
    task.repo.meanwhile("git push -q origin :release");
    task.refused("put src/a; save", &["stale_base", "does not exist"]);
}

#[test]
fn a_sha256_repository_is_inspected_alike() {
    let Some(gitea) = Gitea::find() else { return };
    let task = Pusher::at(&gitea, gitea.repo_with("sha256", true), SOURCES);
    task.refused("put README.md; save", &["path_not_granted"]);
    task.lands("put src/a; save");
    task.repo.change("main", "put README.md; save");
    task.lands("git pull --no-rebase origin main");
    assert_eq!(task.repo.tip(BRANCH).unwrap().len(), 64);
}

#[test]
fn a_pinned_base_admits_nothing_newer() {
    let Some(gitea) = Gitea::find() else { return };
    let repo = gitea.project();
    let rules = format!("base = '{}'", repo.tip("main").unwrap());
    let task = Pusher::at(&gitea, repo, &rules);
    task.repo.change("main", "put README.md; save");
    task.refused("git pull -q; put src/a; save", &["stale_base"]);
    task.refused("git reset -q --hard @~; put src/a; save", &["stale_base"]);
    task.lands("put src/a; save");
}

#[test]
fn apis_that_commit_or_move_refs_point_to_git() {
    let Some(gitea) = Gitea::find() else { return };
    let task = Pusher::on(&gitea, "");
    task.lands("put src/a; save");
    let (api, before) = (gitea.api(&task.repo), task.repo.refs());
    let file = r#""content":"aGk=","operation":"create","path":"src/b""#;
    for (path, fields) in [
        ("contents/src/b", format!(r#""branch":"{BRANCH}",{file}"#)),
        (
            "contents",
            format!(r#""branch":"{BRANCH}","files":[{{{file}}}]"#),
        ),
        ("branches", r#""new_branch_name":"agent/other""#.into()),
    ] {
        let reply = task
            .agent
            .curl(&format!("{JSON} -d '{{{fields}}}' {api}/{path}"));
        reply.refused("request_not_granted").says("git push");
    }
    assert_eq!(task.repo.refs(), before);
    task.agent
        .curl(&format!("{api}/contents/src/a?ref={BRANCH}"))
        .is(200);
}
