//! The transitions that people ask for: approve, withdraw, reject and attest.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Answered, Approval, Check, Said, Subject, Via, Waiting, check_key, key, model::Pending, save,
};
use crate::{
    effect::{Act, TaskName},
    ledger::{ApprovalId, Event, RequestId, TaskRecord, records::Records},
};

/// Passes on what is wrong with the request, having changed nothing.
macro_rules! ask {
    ($answered:expr) => {
        match $answered? {
            Ok(found) => found,
            Err(objection) => return Ok(Err(objection)),
        }
    };
}

pub fn approve(
    records: &mut Records<'_>,
    subject: Subject,
    given: Said,
    via: Via,
    lasts: Duration,
) -> Answered<Approval> {
    let (task, request, revision) = match subject {
        Subject::Revision { task, revision } => {
            ask!(known_task(records, &task));
            (task, None, Some(revision))
        }
        Subject::Request { request } => {
            let waiting = ask!(still_open(records, &request));
            (waiting.task, Some(request), waiting.revision)
        }
    };
    let earlier = records.scan::<Approval>(&key(&task, ""))?.len();
    let approval = Approval {
        id: ApprovalId::numbered(earlier + 1),
        task,
        request,
        revision,
        expires_at: given.at.checked_add(lasts).unwrap_or(Timestamp::MAX),
        given,
        via,
        withdrawn: None,
        spent_by: None,
    };
    save(records, &approval)?;
    Ok(Ok(approval))
}

/// One that is spent is withdrawn too, in case its write fails or has to be sent again.
pub fn withdraw(
    records: &mut Records<'_>,
    subject: &Subject,
    only: Option<&str>,
    said: &Said,
) -> Answered<Vec<Approval>> {
    let (task, waiting, revision) = match subject {
        Subject::Revision { task, revision } => (task.clone(), None, Some(*revision)),
        Subject::Request { request } => {
            let waiting = ask!(known_request(records, request));
            (waiting.task.clone(), Some(waiting), None)
        }
    };
    let mut record = ask!(known_task(records, &task));
    // The task can ask for one merge under many ids, and chooses when the forge's reviews are read.
    let merge = waiting
        .as_ref()
        .filter(|it| matches!(it.effect.act(), Some(Act::Merge(_))));
    let revision = revision.or(merge.and_then(|merge| merge.revision));
    if let (Some(revision), None) = (revision, only) {
        record.reviews_void_until.insert(revision, said.at);
        records.put(&task, &record)?;
    }
    let mut approvals: Vec<Approval> = records.scan(&key(&task, ""))?;
    approvals.retain(|approval| {
        (revision.is_some() && approval.revision == revision
            || waiting.as_ref().is_some_and(|it| approval.serves(it)))
            && approval.is_live(said.at)
            && only.is_none_or(|name| approval.approver() == name.to_lowercase())
    });
    for approval in &mut approvals {
        approval.withdrawn = Some(said.clone());
        save(records, approval)?;
    }
    Ok(Ok(approvals))
}

/// Voids every approval so far. Only later ones can let the request through.
pub fn reject(records: &mut Records<'_>, id: &RequestId, said: Said) -> Answered<Waiting> {
    let mut waiting = ask!(still_open(records, id));
    let request = id.clone();
    ask!(withdraw(
        records,
        &Subject::Request { request },
        None,
        &said
    ));
    waiting.rejected = Some(said);
    records.put(id, &waiting)?;
    Ok(Ok(waiting))
}

pub fn attest(records: &mut Records<'_>, check: &Check) -> Answered<()> {
    ask!(known_task(records, &check.task));
    let earlier = records.scan::<Check>(&key(&check.task, ""))?.len();
    records.journal(&check.task, check.recorded.at, Event::Checked(earlier))?;
    records
        .put(check_key(&check.task, earlier).as_str(), check)
        .map(Ok)
}

fn still_open(records: &Records<'_>, id: &RequestId) -> Answered<Waiting> {
    let waiting = ask!(known_request(records, id));
    let task = ask!(known_task(records, &waiting.task));
    let is_pending = records.get::<Pending>(&key(&waiting.task, id))?.is_some();
    Ok(match &waiting.passed_as {
        Some(effect) => Err(format!("{id} has passed already, as {effect}")),
        None if waiting.is_outdated(&task) || !is_pending => Err(format!(
            "{id} is out of date: the task's branch has moved since it asked"
        )),
        None => Ok(waiting),
    })
}

fn known_request(records: &Records<'_>, id: &RequestId) -> Answered<Waiting> {
    Ok(records.get(id)?.ok_or_else(|| id.unknown()))
}

fn known_task(records: &Records<'_>, name: &TaskName) -> Answered<TaskRecord> {
    Ok(records.get(name)?.ok_or_else(|| name.never_issued()))
}
