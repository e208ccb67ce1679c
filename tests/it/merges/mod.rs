//! A branch that the push rule does not name moves only to a revision that was approved and checked.

mod gitea;
mod github;
mod gitlab;

use crate::support::*;

/// Follows a `[repo.push]`, and ends inside `[repo.merge]`.
const RULES: &str = "[repo.pull_request]\ninto = 'main'\n[repo.merge]\n";

impl Broker {
    #[track_caller]
    pub fn approve(&self, revision: &str, who: &str) {
        self.cli(&format!(
            "approve --task t --revision {revision} --who {who}"
        ));
    }

    #[track_caller]
    pub fn attest(&self, revision: &str, check: &str, result: &str) {
        self.cli(&format!(
            "attest --task t --revision {revision} --check {check} --result {result}"
        ));
    }
}

/// A time on a forge's clock, this many minutes ago.
fn ago(minutes: i64) -> String {
    (jiff::Timestamp::now() - jiff::SignedDuration::from_mins(minutes)).to_string()
}

#[test]
fn a_grant_that_would_merge_on_the_tasks_own_word_is_a_mistake() {
    let site = Site::new("");
    let head = "task = 't'\n[[repo]]\nservice = 'github'\nname = 'acme/app'\n";
    let push = "[repo.push]\nbranch = 'work'\n";
    let workflows = "paths = ['.github/workflows/**']\n";
    for (rules, mistake) in [
        (format!("{push}[repo.merge]\nforge_checks = ['ci']"), None),
        (
            format!("{push}{workflows}[repo.merge]\nchecks = ['ci']"),
            None,
        ),
        (
            format!("{push}{workflows}[repo.merge]\nforge_checks = ['ci']"),
            Some("its own work"),
        ),
        (
            format!("{push}[repo.merge]\napprovals = 0"),
            Some("at least one approval"),
        ),
        (
            format!("{push}[repo.merge]\napprove = false"),
            Some("at least one approval"),
        ),
        ("[repo.merge]".into(), Some("add [repo.push]")),
    ] {
        site.0.write("grant.toml", format!("{head}{rules}"));
        match mistake {
            Some(words) => site.cli_fails("check grant.toml", &[words]),
            None => drop(site.cli("check grant.toml")),
        }
    }
}
