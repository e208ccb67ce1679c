//! The decision on a merge: which pull request, at which revision, onto which base.

use super::{Budget, Checks, Facts, RepoRule, Retry, acts::Allowed, push, rules::listed};
use crate::effect::{Ancestry, Code, Merge, MergeMethod, PullState, Refusal, shell_word};

#[derive(Debug)]
pub struct MergeRule {
    pub budget: Budget,
    /// At least one.
    pub approvals: u32,
    /// The accounts whose reviews on the forge count as approvals.
    pub approvers: Vec<String>,
    pub checks: Checks,
    /// Replaces the one that the client asks for.
    pub method: Option<MergeMethod>,
}

pub fn check<'g>(repo: &'g RepoRule, merge: &Merge, facts: &Facts) -> Allowed<'g> {
    let rule = rule(repo)?;
    let (push, into) = (push::rule(repo)?, repo.proposes_into());
    let Merge { head, base, .. } = merge;
    if *head != push.branch || Some(base) != into.as_ref() {
        let message = format!(
            "This task may merge only {} into {}, not {head} into {base}.",
            push.branch,
            listed(into)
        );
        return Err(Refusal::new(Code::RefNotGranted, message)
            .next("Leave that pull request for a person to merge."));
    }
    if merge.deletes_branch && push.deletes.is_none() {
        return Err(Refusal::not_granted(format!(
            "This task may not delete {head}."
        )));
    }
    if let Some(method) = rule.method.filter(|method| merge.method != Some(*method)) {
        return Err(Refusal::not_granted(format!(
            "This task may merge only by the method {method}."
        )));
    }
    // Its own merge has moved the base, so a retry could not pass what follows.
    if already_merged(merge, facts).is_none() {
        is_open(merge)?;
        is_current(merge, facts)?;
    }
    Ok((&rule.budget, Retry::Replayed))
}

pub fn rule(repo: &RepoRule) -> Result<&MergeRule, Refusal> {
    repo.merge.as_ref().ok_or_else(|| {
        Refusal::not_granted(format!("This task may not merge in {}.", repo.name))
            .by(format!("{}.merge", repo.place))
            .next("Leave the pull request for a person to merge.")
    })
}

pub fn already_merged(merge: &Merge, facts: &Facts) -> Option<Refusal> {
    let number = merge.number;
    facts.own.merged.contains(&number).then(|| {
        Refusal::not_granted(format!(
            "This task has merged pull request {number} already."
        ))
        .next("There is nothing more to do.")
    })
}

fn is_open(merge: &Merge) -> Result<(), Refusal> {
    let (state, next) = match merge.state {
        PullState::Open => return Ok(()),
        PullState::Draft => ("is a draft", "It must be marked ready first."),
        PullState::Blocked => (
            "does not meet the forge's own rules for its base, which effectgate never bypasses",
            "Wait for the reviews and checks that the forge requires.",
        ),
        PullState::Undetermined => (
            "is still being checked by the forge",
            "Send the same request again in a few seconds.",
        ),
        PullState::Closed => (
            "is not open",
            "See whether someone has merged or closed it.",
        ),
    };
    let number = merge.number;
    Err(Refusal::not_granted(format!("Pull request {number} {state}.")).next(next))
}

fn is_current(merge: &Merge, facts: &Facts) -> Result<(), Refusal> {
    let (head, base, revision) = (&merge.head, &merge.base, merge.revision.short());
    let state = push::state(facts)?;
    state.require(head, facts.tip)?;
    if state.expected != Some(merge.revision) {
        let message = format!("The merge names {revision}, which is not the head of {head}.");
        return Err(Refusal::new(Code::StaleRevision, message)
            .next("Name the revision that this task pushed last, or none."));
    }
    let (stale, origin) = (Code::StaleBase, shell_word(base.as_str()));
    let rebases = merge.method == Some(MergeMethod::Rebase);
    let refusal = match facts.ancestry {
        Ancestry::LacksBase => {
            let message = format!(
                "{base} has commits that {revision} lacks, so the result is not what was checked."
            );
            Refusal::new(stale, message).next(match rebases {
                true => format!("git pull --rebase origin {origin} && git push --force-with-lease"),
                false => format!("git pull --no-rebase origin {origin} && git push"),
            })
        }
        Ancestry::BaseRewound => {
            let message = format!(
                "Commits were taken off {base} after {revision} was pushed, and merging it could bring them back."
            );
            Refusal::new(stale, message).next(format!(
                "Move this task's own commits onto origin/{origin}, and push."
            ))
        }
        // A rebase drops merge commits, and with them whatever they changed or took out.
        Ancestry::WithMerges if rebases => {
            let message = format!(
                "{revision} has merge commits, so rebasing it may give other files than it has."
            );
            Refusal::not_granted(message)
                .next("Merge or squash it instead, or rebase it yourself and push.")
        }
        Ancestry::WithMerges | Ancestry::Linear => return Ok(()),
    };
    Err(refusal.next("A new revision needs approvals and checks of its own."))
}

impl MergeRule {
    pub fn counts(&self, login: &str) -> bool {
        let mut approvers = self.approvers.iter();
        approvers.any(|name| name.eq_ignore_ascii_case(login))
    }
}
