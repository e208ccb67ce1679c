//! What people do about waiting writes, and the address at which an agent waits for them.

use std::time::Duration;

use http::StatusCode;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::{Broker, sequence::Exchange};
use crate::{
    dialect::{Answer, Request},
    effect::{Refusal, TaskName, quoted},
    evidence::{Entry, Verdict},
    ledger::{
        Approval, Check, LedgerError, Readiness, RequestId, Said, Subject, Via, Waiting, clock,
    },
};

const LONGEST_WAIT: u64 = 600;

#[derive(Debug, thiserror::Error)]
pub enum ApprovalError {
    #[error("{0}")]
    Objection(String),
    #[error("the ledger failed: {0}")]
    Ledger(#[from] LedgerError),
}

impl Broker {
    /// It lasts for `limits.approval_ttl`, or for less.
    pub async fn approve(
        &self,
        subject: Subject,
        given: Said,
        via: Via,
        lasts: Option<Duration>,
    ) -> Result<Approval, ApprovalError> {
        let (given, longest) = (self.checked(given)?, self.limits.approval_ttl);
        let lasts = lasts.map_or(longest, |lasts| lasts.min(longest));
        let approval = self.ledger.approve(subject, given, via, lasts).await?;
        let approval = approval.map_err(ApprovalError::Objection)?;
        let what = approval.subject();
        self.note_said(Verdict::Approved, &approval.task, &what, &approval.given);
        Ok(approval)
    }

    /// With `only`, just that approver's. Gives those that were withdrawn.
    pub async fn withdraw(
        &self,
        subject: Subject,
        only: Option<String>,
        said: Said,
    ) -> Result<Vec<Approval>, ApprovalError> {
        let said = self.checked(said)?;
        let withdrawn = self.ledger.withdraw(subject, only, said.clone()).await?;
        let withdrawn = withdrawn.map_err(ApprovalError::Objection)?;
        for approval in &withdrawn {
            let what = approval.subject();
            self.note_said(Verdict::Withdrawn, &approval.task, &what, &said);
        }
        Ok(withdrawn)
    }

    pub async fn reject(&self, id: RequestId, said: Said) -> Result<Waiting, ApprovalError> {
        let said = self.checked(said)?;
        let waiting = self.ledger.reject(id, said.clone()).await?;
        let waiting = waiting.map_err(ApprovalError::Objection)?;
        let what = waiting.id.to_string();
        self.note_said(Verdict::Rejected, &waiting.task, &what, &said);
        Ok(waiting)
    }

    pub async fn attest(&self, mut check: Check) -> Result<Check, ApprovalError> {
        check.recorded = self.checked(check.recorded)?;
        check.name = one_line("a check's name", &check.name, 255)?;
        for word in check.run.iter_mut().flat_map(|run| &mut run.command) {
            *word = self.secrets.masked(word);
        }
        let recorded = self.ledger.attest(check.clone()).await?;
        recorded.map_err(ApprovalError::Objection)?;
        let result = if check.passed { "pass" } else { "fail" };
        let what = format!("{result} for {} of {}", check.name, check.revision);
        self.note_said(Verdict::Attested, &check.task, &what, &check.recorded);
        Ok(check)
    }

    /// Names tell approvers apart, and a reason is shown to the agent.
    fn checked(&self, said: Said) -> Result<Said, ApprovalError> {
        let why = said.why.filter(|why| !why.trim().is_empty()).map(|why| {
            let words: Vec<_> = why.split_whitespace().collect();
            one_line("a reason", &self.secrets.masked(&words.join(" ")), 2000)
        });
        Ok(Said {
            by: one_line("a person's name", &said.by, 255)?,
            at: said.at,
            why: why.transpose()?,
        })
    }

    fn note_said(&self, verdict: Verdict, task: &TaskName, what: &str, said: &Said) {
        let why = said.why.iter().map(|why| format!(": {why}"));
        let message = format!("{what}, by {}{}", said.by, why.collect::<String>());
        let entry = Entry {
            message: Some(&message),
            ..Entry::default()
        };
        self.note(verdict, task, entry);
        self.approvals_changed.notify_waiters();
    }
}

impl Exchange<'_> {
    /// Answers `GET /approvals/ID?wait=SECONDS` as soon as there is nothing more to wait for.
    pub async fn await_approval(&self, id: &str, request: &Request) -> Result<Answer, Refusal> {
        let deadline = Instant::now() + patience(request)?;
        loop {
            let changed = self.broker.approvals_changed.notified();
            self.session.check(clock::now())?;
            let progress = self
                .broker
                .ledger
                .progress(id.to_owned().into(), clock::now());
            let progress = (progress.await?)
                .filter(|progress| progress.waiting.task == self.session.grant.task)
                .ok_or_else(|| {
                    Refusal::not_granted(format!("This task has no request {}.", quoted(id)))
                        .next("Use the id from an approval_required refusal.")
                })?;
            let waits = matches!(progress.state, Readiness::Waiting | Readiness::AwaitsChecks);
            if !waits || Instant::now() >= deadline {
                let waiting = &progress.waiting;
                let body = json!({
                    "id": waiting.id,
                    "state": progress.state,
                    "needs": waiting.needs,
                    "approvals": progress.approvers(),
                    "checks": waiting.checks,
                    "rejected": waiting.rejected,
                });
                return Ok(Answer::json(StatusCode::OK, &body));
            }
            // The grant may end, and the task's branch may move, with no word from anyone.
            let next_look = deadline.min(Instant::now() + Duration::from_secs(2));
            drop(timeout_at(next_look, changed).await);
        }
    }
}

fn patience(request: &Request) -> Result<Duration, Refusal> {
    let mut query = form_urlencoded::parse(request.target.query().unwrap_or_default().as_bytes());
    let asked = query.find(|(name, _)| name == "wait");
    let seconds = asked.map_or(Ok(0), |(_, seconds)| seconds.parse::<u64>());
    let seconds = seconds.map_err(|_| Refusal::ambiguous("`wait` is a number of seconds."))?;
    Ok(Duration::from_secs(seconds.min(LONGEST_WAIT)))
}

fn one_line(what: &str, text: &str, longest: usize) -> Result<String, ApprovalError> {
    let text = text.trim();
    if text.is_empty() || text.len() > longest || text.contains(char::is_control) {
        return Err(ApprovalError::Objection(format!(
            "{what} must be one line of 1 to {longest} bytes"
        )));
    }
    Ok(text.to_owned())
}
