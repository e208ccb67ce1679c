//! What waits, one request in full, and an approver's decision on it.

use std::sync::Arc;

use askama::Template;
use axum::{
    extract::{Path, Query, State},
    response::{IntoResponse, Redirect},
};
use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;

use super::{
    Site,
    describe::{self, Badge},
    diff,
    frame::{Problem, Shown, show as render},
    login::{Posted, Reviewer},
    text,
};
use crate::{
    broker::ApprovalError,
    effect::{Refusal, patch::Patch},
    ledger::{Progress, Readiness, RequestId, Said, Subject, Via, clock},
};

const REQUESTS_A_PAGE: usize = 50;

#[derive(Deserialize)]
pub(super) struct Skipping {
    #[serde(default)]
    skip: usize,
}

#[derive(Template)]
#[template(path = "waiting.html")]
struct WaitingPage {
    reviewer: Reviewer,
    undecided: Vec<Progress>,
    decided: Vec<Progress>,
    skip: usize,
    next: Option<usize>,
}

pub(super) async fn list(
    State(site): State<Arc<Site>>,
    reviewer: Reviewer,
    Query(Skipping { skip }): Query<Skipping>,
) -> Shown {
    let mut all = site.broker.ledger().pending(None, clock::now()).await?;
    all.retain(|it| it.state != Readiness::Outdated);
    all.reverse();
    all.sort_by_key(|it| it.state != Readiness::Waiting);
    let next = Some(skip.saturating_add(REQUESTS_A_PAGE)).filter(|next| *next < all.len());
    let page = all.into_iter().skip(skip).take(REQUESTS_A_PAGE);
    let (undecided, decided) = page.partition(|it| it.state == Readiness::Waiting);
    render(&WaitingPage {
        reviewer,
        undecided,
        decided,
        skip,
        next,
    })
}

#[derive(Template)]
#[template(path = "request.html")]
struct RequestPage {
    reviewer: Reviewer,
    progress: Progress,
    patch: Result<Option<Patch>, Refusal>,
}

pub(super) async fn show(
    State(site): State<Arc<Site>>,
    reviewer: Reviewer,
    Path(id): Path<RequestId>,
) -> Shown {
    let progress = site.progress(&id).await?;
    render(&RequestPage {
        reviewer,
        patch: site.broker.patch(&progress.waiting).await,
        progress,
    })
}

impl RequestPage {
    fn is_open(&self) -> bool {
        !matches!(self.progress.state, Readiness::Passed | Readiness::Outdated)
    }

    fn has_approved(&self) -> bool {
        let mut approvals = self.progress.approvals.iter();
        approvals.any(|it| it.given.by.eq_ignore_ascii_case(&self.reviewer.name))
    }

    /// Without what the effect has said already.
    fn words(&self) -> impl Iterator<Item = &(String, String)> {
        let fields = describe::fields(&self.progress.waiting.effect);
        let words = self.progress.waiting.words.iter();
        words.filter(move |(name, said)| !fields.contains(&(text::capitalised(name), said.clone())))
    }

    fn shown_patch(&self) -> Option<&Patch> {
        self.patch.as_ref().ok()?.as_ref()
    }

    fn moves_a_branch(&self) -> bool {
        let updates = self.progress.waiting.effect.updates(None);
        updates.is_some_and(|all| all.iter().any(|update| update.old.is_some()))
    }

    fn is_incomplete(&self) -> bool {
        self.progress.waiting.is_incomplete
            || self.patch.is_err()
            || self.shown_patch().is_some_and(|it| it.omissions() > 0)
    }
}

#[derive(Deserialize)]
pub(super) struct Decision {
    verdict: Verdict,
    /// The id covers all that was shown, but the same write may wait again once it has passed.
    asked_at: Timestamp,
    why: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Approve,
    Reject,
    Withdraw,
}

pub(super) async fn decide(
    State(site): State<Arc<Site>>,
    Path(id): Path<RequestId>,
    Posted(reviewer, decision): Posted<Decision>,
) -> Shown {
    if site.progress(&id).await?.waiting.asked_at != decision.asked_at {
        let message = "The request that you saw has passed, and the task has asked again. \
            Nothing was done; look at it afresh.";
        return Err(Problem::new(StatusCode::CONFLICT, message));
    }
    let (broker, request) = (&site.broker, id.clone());
    let said = Said {
        by: reviewer.name.clone(),
        at: clock::now(),
        why: decision.why,
    };
    let subject = Subject::Request { request };
    match decision.verdict {
        Verdict::Approve => drop(broker.approve(subject, said, Via::Page, None).await?),
        Verdict::Reject => drop(broker.reject(id.clone(), said).await?),
        Verdict::Withdraw => drop(broker.withdraw(subject, Some(reviewer.name), said).await?),
    }
    Ok(Redirect::to(&format!("/requests/{id}")).into_response())
}

impl Site {
    async fn progress(&self, id: &RequestId) -> Result<Progress, Problem> {
        let progress = self.broker.ledger().progress(id.clone(), clock::now());
        let gone = Problem::not_found("There is no such request. It may have expired.");
        progress.await?.ok_or(gone)
    }
}

impl From<ApprovalError> for Problem {
    fn from(error: ApprovalError) -> Self {
        match error {
            ApprovalError::Objection(why) => {
                Self::new(StatusCode::CONFLICT, format!("Nothing was done: {why}."))
            }
            ApprovalError::Ledger(error) => error.into(),
        }
    }
}
