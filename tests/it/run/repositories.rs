//! Git works inside, and nothing that was left inside runs outside.

use super::*;

as_each_user!(nothing_planted_runs_outside, a_linked_worktree_can_commit);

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
    let script = "git init -q a; git -C a commit -qm A --allow-empty; git clone -q a b; git -C b worktree add -q ../c";
    let shown = desk.outside(&(run("", script) + " 2>&1"));
    assert!(!shown.contains("untrusted"), "{shown}");
    desk.outside("git -C b pull -q; git -C c status");
}
