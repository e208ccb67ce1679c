//! The decision on a push: every command, the expected revision, then the contents.

use super::{
    BranchState, Budget, Facts, PushRule, RepoRule, Retry, closing::Closable, rules::listed,
};
use crate::effect::{Code, Commit, RefUpdate, Refusal, quoted, shell_word};

pub fn check<'g>(
    repo: &'g RepoRule,
    updates: &[RefUpdate],
    facts: &Facts,
    closable: &Closable,
) -> Result<(&'g Budget, Retry), Refusal> {
    let rule = rule(repo)?;
    let update = rule.only_update(updates)?;
    let state = state(facts)?;
    state.require(&rule.branch, facts.tip)?;
    state.require(&rule.branch, update.old)?;
    if let (None, Some(deletes)) = (update.new, &rule.deletes) {
        return Ok((deletes, Retry::SentAgain));
    }
    let contents = facts.contents.as_ref();
    let contents = contents.ok_or_else(|| Refusal::ambiguous("The push was not inspected."))?;
    rule.contents
        .judge(contents, &format!("{}.push", repo.place), |found| {
            closable.objection(found)
        })?;
    Ok((&rule.budget, Retry::SentAgain))
}

pub fn check_commit<'g>(
    repo: &'g RepoRule,
    commit: &Commit,
    facts: &Facts,
    closable: &Closable,
) -> Result<(&'g Budget, Retry), Refusal> {
    let (rule, updates) = (rule(repo)?, [commit.update(None)]);
    rule.only_update(&updates)?;
    if rule.contents.authors.is_some() || rule.contents.committers.is_some() {
        let message =
            "This task's commits must have certain addresses, and the forge would choose its own.";
        return Err(Refusal::not_granted(message).next("git commit && git push origin HEAD"));
    }
    let (state, branch) = (state(facts)?, &rule.branch);
    state.require(branch, facts.tip)?;
    if state.expected != Some(commit.parent) {
        let parent = commit.parent.short();
        let message =
            format!("The commit is to follow {parent}, which is not the head of {branch}.");
        return Err(Refusal::new(Code::StaleRevision, message).next(
            "Read the branch: an earlier try may have made this commit. If it is absent, push it first.",
        ));
    }
    check(repo, &updates, facts, closable)
}

pub fn check_upload(repo: &RepoRule, size: u64) -> Result<(&Budget, Retry), Refusal> {
    let rule = rule(repo)?;
    let limit = rule.contents.max_bytes;
    if size > limit {
        let message = format!("An LFS object has {size} bytes, past the limit of {limit}.");
        let refusal =
            Refusal::new(Code::TooLarge, message).by(format!("{}.push.max_bytes", repo.place));
        return Err(refusal.next("Push less, or ask for a grant with a higher limit."));
    }
    Ok((&rule.uploads, Retry::SentAgain))
}

pub fn rule(repo: &RepoRule) -> Result<&PushRule, Refusal> {
    repo.push.as_ref().ok_or_else(|| {
        let message = format!("This task may read {} but not push to it.", repo.name);
        Refusal::new(Code::RefNotGranted, message).next("Ask the operator for a [repo.push] rule.")
    })
}

pub fn state(facts: &Facts) -> Result<&BranchState, Refusal> {
    facts.branch.as_ref().ok_or_else(|| {
        Refusal::new(
            Code::StaleRevision,
            "The task's record does not say where its branch should be.",
        )
    })
}

impl PushRule {
    /// The push's one command, if it moves this rule's branch and does nothing else.
    pub fn only_update<'u>(&self, updates: &'u [RefUpdate]) -> Result<&'u RefUpdate, Refusal> {
        let branch = &self.branch;
        let others = updates.iter().filter(|update| !branch.is(&update.name));
        let others: Vec<_> = others.map(|update| short_name(&update.name)).collect();
        let message = match updates {
            _ if !others.is_empty() => {
                format!(
                    "This task may push only to {branch}, not {}.",
                    listed(others)
                )
            }
            [update]
                if update
                    .new
                    .or(update.old.filter(|_| self.deletes.is_some()))
                    .is_some() =>
            {
                return Ok(update);
            }
            [_] if self.deletes.is_some() => {
                format!("{branch} does not exist, so there is nothing to delete.")
            }
            [_] => format!("This task may push to {branch} but not delete it."),
            _ => {
                return Err(Refusal::ambiguous(format!(
                    "A push must name {branch} exactly once."
                )));
            }
        };
        let refspec = shell_word(&format!("HEAD:{branch}"));
        Err(Refusal::new(Code::RefNotGranted, message).next(format!("git push origin {refspec}")))
    }
}

fn short_name(full_ref: &str) -> String {
    let name = full_ref.strip_prefix("refs/heads/").unwrap_or(full_ref);
    if name.len() <= 200 && name.bytes().all(|byte| byte.is_ascii_graphic()) {
        name.to_owned()
    } else {
        quoted(name).to_string()
    }
}
