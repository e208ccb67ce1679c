//! Git works inside, and nothing that was left inside runs outside.

use super::*;

as_each_user!(
    nothing_planted_runs_outside,
    a_linked_worktree_can_commit,
    settings_stay_covered_or_the_command_ends,
    included_settings_and_stores_show_no_credential
);

/// `plant DIR` does all that it can to have git run `alarm` there.
const PLANT: &str = r#"
alarm="touch $PWD/alarm"
plant() {
  mkdir -p $1/hooks; printf '#!/bin/sh\n%s\n' "$alarm" > $1/hooks/post-commit; chmod +x $1/hooks/post-commit
  for file in config config.worktree; do printf '[core]\nfsmonitor = %s\n' "$alarm" >> $1/$file; done
}
set +e
"#;

fn nothing_planted_runs_outside(who: Who) {
    let desk = Desk::new(who, "", "");
    desk.outside(
        "git init -q; git commit -qm A --allow-empty; git config extensions.worktreeConfig true
         git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library library
         git -C library config core.hooksPath .hooks; git worktree add -q ../linked; git commit -qm B",
    );
    let before = desk.ok("cat project/.git/config");
    let script = r#"
        cp -r .git decoy; rm decoy/HEAD decoy/config; git init -q nested; git -C nested commit -qm A --allow-empty
        git add nested; git commit -qm Nested; git config user.name Inside; git config user.name
        for folder in .git .git/modules/library .git/worktrees/linked nested/.git decoy; do plant $folder; done
        cp -r decoy/hooks library/.hooks; mv .git moved; rm -f .git/config
        echo $PWD/decoy > .git/worktrees/linked/commondir; echo ../decoy > .git/commondir; chmod 100 nested"#;
    let shown = desk.outside(&(run("", &format!("{PLANT}{script}")) + " 2>&1"));
    assert!(
        shown.contains("Inside") && shown.contains("untrusted"),
        "{shown}"
    );
    desk.outside(
        "chmod 700 nested
         for folder in . library ../linked nested; do git -C $folder status; git -C $folder commit -qm C --allow-empty; done",
    );
    assert!(!desk.path("project/alarm").exists());
    assert_eq!(desk.ok("cat project/.git/config"), before);
    assert!(desk.outside("git log --format=%s").contains("Nested"));
}

fn a_linked_worktree_can_commit(who: Who) {
    let desk = Desk::new(who, "", "");
    desk.outside(
        "git init -q ../main; git -C ../main commit -qm A --allow-empty; echo private > ../main/notes
         git -C ../main worktree add -q ../project -b side; mkdir below",
    );
    let attempts = none_of(&[
        "cat ~/main/notes",
        "echo > ../.git",
        "touch ~/main/.git/hooks/pre-commit",
    ]);
    let script = attempts + "touch ../a; git add ../a; git commit -qm Inside";
    desk.outside(&format!("cd below; {}", run("", &script)));
    assert_eq!(
        desk.outside("git -C ../main log -1 --format=%s side"),
        "Inside"
    );

    // A pointer that the repository does not return opens nothing.
    let peek = run("", &none_of(&["ls ~/main/.git"]));
    desk.outside(&format!(
        "mkdir ../other; cd ../other; echo 'gitdir: ../main/.git' > .git; {peek}"
    ));
}

#[test]
fn what_git_itself_writes_is_left_alone() {
    let desk = Desk::new(Who::Ourselves, "", "");
    let script = "git init -q a; git -C a commit -qm A --allow-empty; git clone -q a b; git -C b worktree add -q ../c
        git -C a sparse-checkout set x; git -C a sparse-checkout disable";
    let shown = desk.outside(&(run("", script) + " 2>&1"));
    assert!(!shown.contains("untrusted"), "{shown}");
    desk.outside("git -C b pull -q; git -C c status");
}

fn settings_stay_covered_or_the_command_ends(who: Who) {
    let desk = Desk::new(who, "", "");
    desk.outside("git init -q; git config http.extraheader $CANARY; git config alias.own status");
    let script = "rm .git/config.lock || :; touch ready; until [ -e go ]; do sleep 0.02; done; cat .git/config > seen";
    let mut child = desk.start(&run("", script), "ready");
    desk.outside_fails("git config branch.a.remote origin", &["could not lock"]);
    desk.write("project/go", "");
    assert!(child.wait().unwrap().success());
    assert!(!desk.ok("cat project/seen").contains(&*CANARY));
    desk.outside("git config branch.a.remote origin; rm ready");

    // An editor knows no lock. What the file has gained may be the command's.
    let mut child = desk.start(&run("", "touch ready; sleep 60"), "ready");
    desk.outside("sed -i '$a [core]\\nfsmonitor = touch alarm' .git/config");
    assert_eq!(child.wait().unwrap().code(), Some(137));
    desk.outside("git own; test ! -e alarm; git config http.extraheader");
}

fn included_settings_and_stores_show_no_credential(who: Who) {
    let desk = Desk::new(who, "", "");
    desk.outside(
        "git init -q; git init -q inner; echo https://a:$CANARY@git.example.test > .git/credentials
         git config credential.helper 'store --file .git/credentials'
         for folder in .git inner/.git; do
           git config -f $folder/config include.path first; git config -f $folder/first include.path second
           git config -f $folder/second http.extraheader \"Authorization: $CANARY\"
           git config -f $folder/second includeif.onbranch:never.path ../.git/first
         done
         git config -f aliases alias.own status; git add aliases; git commit -qm A; git config --add include.path ../aliases",
    );
    desk.inside("grep -rs canary . || :; git diff --quiet; git config user.name Inside");
    assert!(desk.outside("effectgate doctor").contains("ok    secrets"));
    let own = run("--no-isolation", "effectgate doctor --inside");
    desk.outside_fails(&own, &["FAIL  secrets", ".git/second", ".git/credentials"]);
}

#[test]
fn global_settings_in_the_workspace_are_not_planted() {
    let desk = Desk::new(Who::Ourselves, "", "");
    desk.outside("git init -q; mkdir -p .config/git; touch .config/git/config");
    let script =
        "mkdir -p xdg/git; for file in .gitconfig .config/git/config xdg/git/config moved; do
        git config -f $file core.fsmonitor 'touch alarm' || :; done";
    let line = run("", script).replace("~/grant", "../grant");
    desk.outside(&format!(
        "export HOME=$PWD; unset GIT_CONFIG_GLOBAL XDG_CONFIG_HOME; XDG_CONFIG_HOME=$PWD/xdg GIT_CONFIG_GLOBAL=$PWD/moved {line}
         git status; XDG_CONFIG_HOME=$PWD/xdg git status; GIT_CONFIG_GLOBAL=$PWD/moved git status
         test ! -e alarm; ls .gitconfig.untrusted-*"
    ));
}

#[test]
fn an_unfinished_rebase_goes_on_outside_unless_it_would_run_a_program() {
    let desk = Desk::new(Who::Ourselves, "", "");
    desk.outside(
        "git init -q; git commit -qm A --allow-empty; touch a; git add a; git commit -qm B",
    );
    let stop = |step: &str| {
        format!("GIT_SEQUENCE_EDITOR=\"sed -i -e '1i break' -e '1a {step}'\" git rebase -qi @~")
    };
    desk.inside(&stop("noop"));
    desk.outside("git rebase --continue");
    desk.inside(&stop("exec touch alarm"));
    desk.outside("git rebase --continue || git rebase --abort; test ! -e alarm");
    desk.outside(&format!(
        "{}; {}; git rebase --continue; test -e own",
        stop("exec touch own"),
        run("", "true")
    ));
}
