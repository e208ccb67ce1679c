//! The mutations that spell an effect. Every other is refused.

use crate::{
    dialect::merge::not_now,
    effect::{Refusal, quoted},
};

pub struct Spelling {
    pub name: &'static str,
    pub verb: Verb,
    /// The input field with the id of what it acts on, and the types that this may have.
    pub subject: (&'static str, &'static [&'static str]),
    pub makes: Option<Making>,
}

#[derive(Clone, Copy)]
pub enum Verb {
    Open,
    Update,
    SetClosed(bool),
    SetDraft(bool),
    Merge,
    Comment,
    EditComment,
    Reply,
    SetResolved(bool),
    Review,
    OpenIssue,
    SetLabelled(bool),
    RequestReviewsById,
    RequestReviewsByLogin,
    Rerun,
    DeleteRef,
    Commit,
}

#[derive(Clone, Copy)]
pub struct Making {
    /// The payload's field for the new object, or for an edge to it.
    pub field: &'static str,
    /// Selects what the ledger keeps of it, as `effectgateMade`.
    pub witness: &'static str,
}

const PULL_REQUEST: (&str, &[&str]) = ("pullRequestId", &["PullRequest"]);
const REPOSITORY: (&str, &[&str]) = ("repositoryId", &["Repository"]);
const LABELABLE: (&str, &[&str]) = ("labelableId", &["Issue", "PullRequest"]);
const THREAD: &[&str] = &["PullRequestReviewThread"];

macro_rules! spellings {
    ($($name:ident: $verb:expr, $subject:expr $(, $field:ident $selection:literal)?;)*) => {
        const ALL: &[Spelling] = &[$(Spelling {
            name: stringify!($name),
            verb: $verb,
            subject: $subject,
            makes: spellings!(@makes $($field $selection)?),
        },)*];
    };
    (@makes) => { None };
    (@makes $field:ident $selection:literal) => {
        Some(Making {
            field: stringify!($field),
            witness: concat!("effectgateMade: ", stringify!($field), $selection),
        })
    };
}

spellings! {
    createPullRequest: Verb::Open, REPOSITORY, pullRequest "{id url number}";
    updatePullRequest: Verb::Update, PULL_REQUEST;
    closePullRequest: Verb::SetClosed(true), PULL_REQUEST;
    reopenPullRequest: Verb::SetClosed(false), PULL_REQUEST;
    convertPullRequestToDraft: Verb::SetDraft(true), PULL_REQUEST;
    markPullRequestReadyForReview: Verb::SetDraft(false), PULL_REQUEST;
    mergePullRequest: Verb::Merge, PULL_REQUEST;
    addComment: Verb::Comment, ("subjectId", &["Issue", "PullRequest"]),
        commentEdge "{node{id url number: fullDatabaseId}}";
    updateIssueComment: Verb::EditComment, ("id", &["IssueComment"]);
    updatePullRequestReviewComment: Verb::EditComment,
        ("pullRequestReviewCommentId", &["PullRequestReviewComment"]);
    addPullRequestReviewThreadReply: Verb::Reply, ("pullRequestReviewThreadId", THREAD),
        comment "{id url number: fullDatabaseId}";
    resolveReviewThread: Verb::SetResolved(true), ("threadId", THREAD);
    unresolveReviewThread: Verb::SetResolved(false), ("threadId", THREAD);
    addPullRequestReview: Verb::Review, PULL_REQUEST,
        pullRequestReview "{id url number: fullDatabaseId}";
    createIssue: Verb::OpenIssue, REPOSITORY, issue "{id url number}";
    addLabelsToLabelable: Verb::SetLabelled(true), LABELABLE;
    removeLabelsFromLabelable: Verb::SetLabelled(false), LABELABLE;
    requestReviews: Verb::RequestReviewsById, PULL_REQUEST;
    requestReviewsByLogin: Verb::RequestReviewsByLogin, PULL_REQUEST;
    rerequestCheckSuite: Verb::Rerun, ("checkSuiteId", &["CheckSuite"]);
    deleteRef: Verb::DeleteRef, ("refId", &["Ref"]);
    createCommitOnBranch: Verb::Commit, ("id", &["Ref"]), commit "{id url oid}";
}

impl Spelling {
    pub fn of(name: &str) -> Result<&'static Self, Refusal> {
        ALL.iter().find(|known| known.name == name).ok_or_else(|| {
            if matches!(name, "enablePullRequestAutoMerge" | "enqueuePullRequest") {
                return not_now();
            }
            let next = match name {
                "createRef"
                | "updateRef"
                | "updateRefs"
                | "mergeBranch"
                | "createLinkedBranch"
                | "updatePullRequestBranch" => "git commit && git push origin HEAD",
                _ => "A grant can allow pushing a branch, and work on pull requests and issues.",
            };
            let message = format!("No grant allows the mutation {}.", quoted(name));
            Refusal::not_granted(message).by("repo").next(next)
        })
    }

    /// Its `Input` or `Payload` type.
    pub fn type_name(&self, suffix: &str) -> String {
        let (first, rest) = self.name.split_at(1);
        format!("{}{rest}{suffix}", first.to_ascii_uppercase())
    }
}
