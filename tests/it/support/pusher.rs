//! The usual scene for the contents of pushes: an agent in a clone of a small project.

use super::local::random;
use super::{Agent, BRANCH, Broker, Forge, Repo};

/// `put` appends a new line to files, and `save` commits everything.
const VERBS: &str = r#"
    put() { for f; do mkdir -p "$(dirname "$f")"; echo "$f $$ $((n += 1))" >> "$f"; done; }
    save() { git add -A; git commit -q --allow-empty -m "${1:-Work}"; }
"#;

const PROJECT: &str = "put src/lib.rs src/auth/login.rs tests/old.rs .github/workflows/ci.yml
                       seq 400 > src/table; seq 40 > table; save";

pub struct Pusher {
    pub agent: Agent,
    pub broker: Broker,
    pub repo: Repo,
}

impl Pusher {
    /// `more` is appended to [`Repo::rules`].
    #[track_caller]
    pub fn on(forge: &impl Forge, more: &str) -> Self {
        Self::at(forge, forge.project(), more)
    }

    #[track_caller]
    pub fn at(forge: &impl Forge, repo: Repo, more: &str) -> Self {
        let broker = Broker::start(&forge.service());
        let agent = broker.grant(&(repo.rules() + more));
        agent.clone_repo(&repo);
        Self {
            agent,
            broker,
            repo,
        }
    }

    /// Runs a script in the clone.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.agent.ok(&format!("cd work; {VERBS} {script}"))
    }

    /// Runs a script and pushes. The forge must then have the branch at the new commit.
    #[track_caller]
    pub fn lands(&self, script: &str) {
        self.sh(&format!(
            "{script}; git push -f origin HEAD:refs/heads/{BRANCH}"
        ));
        assert_eq!(self.repo.tip(BRANCH), Some(self.sh("git rev-parse @")));
    }

    /// Runs a script whose push must be refused with `words`, and undoes it. Gives what git said.
    #[track_caller]
    pub fn refused(&self, script: &str, words: &[&str]) -> String {
        let (start, refs) = (self.sh("git rev-parse @"), self.repo.refs());
        self.sh(script);
        let new = self.sh("git rev-parse @");
        let held = self.repo.holds(&new);
        let ran = self.agent.run(&format!(
            "git -C work push -f origin HEAD:refs/heads/{BRANCH}"
        ));
        assert!(!ran.succeeded, "`{script}` landed");
        for word in words {
            assert!(
                ran.text.contains(word),
                "`{script}` lacks {word:?}:\n{}",
                ran.text
            );
        }
        assert_eq!((self.repo.refs(), self.repo.holds(&new)), (refs, held));
        self.sh(&format!("git reset -q --hard {start}; git clean -qfd"));
        ran.text
    }
}

impl Repo {
    /// Someone else runs a script on `branch`, which starts from main if it is new, and pushes.
    #[track_caller]
    pub fn change(&self, branch: &str, script: &str) {
        self.meanwhile(&format!(
            "{VERBS} git checkout -q {branch} || git checkout -qb {branch}
             {script}; git push -q origin {branch}"
        ));
    }

    pub(super) fn with_project(self) -> Self {
        self.change("main", PROJECT);
        self
    }
}

/// It has the shape of a GitHub token.
pub fn made_up_token() -> String {
    format!("{}_{}Zq7K", "ghp", random())
}
