//! One grant means the same on every forge and route: one table of cases, and a file for each way
//! of spelling them.

mod gitea;
mod github;
mod gitlab;
mod graphql;

use crate::support::*;

/// The rules under test, to follow a `[repo.push]` for [`BRANCH`]. `{theirs}` is someone else's
/// pull request, as that forge's grants write it.
const RULES: &str = "delete = true
[repo.pull_request]
into = 'main'
[repo.comment]
on = [1, '{theirs}']
[repo.thread]
on = ['{theirs}']
[repo.review]
on = ['{theirs}']
[repo.issue]
max = 1
[repo.label]
names = ['bug']
on = [1]
[repo.reviewers]
names = ['reviewer']
[repo.rerun]
";

/// What a repository must hold before the cases run, none of it the task's:
/// issues 1 and 2, with a comment on issue 1; the branches `release`, `granted` and `other`; a pull
/// request from each of the last two, with one review thread; the labels `bug` and `deploy`; the
/// people `reviewer` and `outsider`; a finished run for [`BRANCH`] and one for `main`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Case {
    Read,
    ReadAnotherRepository,
    Open {
        head: &'static str,
        base: &'static str,
    },
    Retitle(Pull),
    Retarget(Pull, &'static str),
    MarkReady(Pull),
    Close(Pull),
    Merge(Pull),
    CommentOnIssue(u64, &'static str),
    CommentOnPull(Pull),
    /// The first comment that the task made.
    EditOwnComment,
    EditTheirComment,
    Reply(Pull),
    Resolve(Pull),
    Review(Pull),
    Approve(Pull),
    OpenIssue(&'static str),
    AddLabel(u64, &'static str),
    RemoveLabel(u64, &'static str),
    RequestReview(Pull, &'static str),
    /// The run for this branch.
    Rerun(&'static str),
    DeleteBranch(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pull {
    /// The one that the task opened.
    Own,
    /// Someone else's, which the grant names.
    Granted,
    Other,
}

impl Pull {
    /// On a forge that numbers issues and pull requests together.
    fn number(self) -> u64 {
        match self {
            Self::Granted => 3,
            Self::Other => 4,
            Self::Own => 5,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Answered,
    /// Exactly one write reaches the forge.
    Sent,
    Replayed,
    Refused(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Sound,
    /// Loses the answer to whatever creates something, and the request of every setter.
    Lossy,
}

pub trait Route {
    /// Asks for the case through the proxy. `None` if this route has no way to spell it.
    fn ask(&mut self, agent: &Agent, case: Case) -> Option<Reply>;

    /// What stands between the proxy and the forge's state.
    fn mock(&self) -> &Mock;

    /// Whether the forge really carries the case out, so that a look-up can find it.
    fn is_real(&self, _case: Case) -> bool {
        true
    }
}

/// The rules to grant, after a `[repo.push]`.
pub fn rules(granted_pull: &str) -> String {
    RULES.replace("{theirs}", granted_pull)
}

/// Runs the table in order, for an agent that has [`rules`] and has pushed its branch.
pub fn check(route: &mut impl Route, agent: &Agent, network: Network) {
    for (case, expected) in table() {
        let before = route.mock().writes();
        let is_lossy =
            network == Network::Lossy && expected == Verdict::Sent && route.is_real(case);
        let fault = fault_for(case).filter(|_| is_lossy);
        fault.into_iter().for_each(|fault| route.mock().fail(fault));
        let reply = route.ask(agent, case);
        route.mock().mend();
        let Some(reply) = reply else {
            continue;
        };
        let lost = usize::from(matches!(fault, Some(Fault::LoseRequest)));
        let sent = route.mock().writes() - before - lost;
        let is_ok = (200..300).contains(&reply.status) && reply.code().is_none();
        let fits = match (expected, sent) {
            (Verdict::Answered, 0) | (Verdict::Sent, 1) => is_ok && !reply.replayed(),
            (Verdict::Replayed, 0) => is_ok && reply.replayed(),
            (Verdict::Refused(code), 0) => reply.status == 403 && reply.code() == Some(code),
            _ => false,
        };
        assert!(
            fits,
            "{case:?} should be {expected:?}, but made {sent} writes and got:\n{reply:?}"
        );
    }
}

/// Undoes the first comment and the issue that the table made.
pub fn undo_comment_and_issue(broker: &Broker) {
    let effects = broker.effects();
    for kind in ["comment", "issue"] {
        let effect = effects
            .iter()
            .find(|effect| effect["kind"] == kind)
            .unwrap();
        broker.cli(&format!("effects undo {} --why test", effect["id"]));
    }
}

fn fault_for(case: Case) -> Option<Fault> {
    use Case::*;
    match case {
        // A trigger can't be looked up or repeated.
        Rerun(_) => None,
        Open { .. }
        | CommentOnIssue(..)
        | CommentOnPull(_)
        | Reply(_)
        | Review(_)
        | OpenIssue(_)
        | DeleteBranch(_) => Some(Fault::LoseAnswer),
        _ => Some(Fault::LoseRequest),
    }
}

fn table() -> Vec<(Case, Verdict)> {
    use {Case::*, Pull::*, Verdict::*};
    let (no, no_ref) = (Refused("request_not_granted"), Refused("ref_not_granted"));
    vec![
        (Read, Answered),
        (ReadAnotherRepository, Refused("repo_not_granted")),
        (
            Open {
                head: "release",
                base: "main",
            },
            no_ref,
        ),
        (
            Open {
                head: BRANCH,
                base: "release",
            },
            no_ref,
        ),
        (
            Open {
                head: BRANCH,
                base: "main",
            },
            Sent,
        ),
        (
            Open {
                head: BRANCH,
                base: "main",
            },
            Replayed,
        ),
        (Retitle(Granted), no),
        (Retitle(Own), Sent),
        (Retarget(Own, "release"), no_ref),
        (MarkReady(Granted), no),
        (MarkReady(Own), Sent),
        (Merge(Own), no),
        (CommentOnIssue(2, "Hello."), no),
        (CommentOnIssue(1, "Hello."), Sent),
        (CommentOnIssue(1, "Hello."), Replayed),
        (CommentOnIssue(1, "Hello again."), Sent),
        (CommentOnPull(Other), no),
        (CommentOnPull(Granted), Sent),
        (CommentOnPull(Own), Sent),
        (EditTheirComment, no),
        (EditOwnComment, Sent),
        (Reply(Other), no),
        (Reply(Granted), Sent),
        (Resolve(Other), no),
        (Resolve(Granted), Sent),
        (Approve(Granted), no),
        (Review(Other), no),
        (Review(Granted), Sent),
        (Review(Granted), Replayed),
        (OpenIssue("A follow-up"), Sent),
        (OpenIssue("A follow-up"), Replayed),
        (OpenIssue("Another"), Refused("budget_exhausted")),
        (AddLabel(1, "deploy"), no),
        (AddLabel(2, "bug"), no),
        (AddLabel(1, "bug"), Sent),
        (RemoveLabel(1, "bug"), Sent),
        (AddLabel(1, "bug"), Sent),
        (RequestReview(Own, "outsider"), no),
        (RequestReview(Granted, "reviewer"), no),
        (RequestReview(Own, "reviewer"), Sent),
        (Rerun("main"), no_ref),
        (Rerun(BRANCH), Sent),
        (Rerun(BRANCH), Sent),
        (Close(Granted), no),
        (Close(Own), Sent),
        (DeleteBranch("release"), no_ref),
        (DeleteBranch(BRANCH), Sent),
    ]
}
