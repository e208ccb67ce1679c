//! The part of admission that looks for a write's approvals and checks, and spends the approvals.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Approval, Backing, Check, Progress, Readiness, Said, Via, Waiting, key,
    model::{Asked, Pending, Unannounced},
    pending,
    progress::Given,
    save,
};
use crate::{
    effect::{Code, Digest, OWN_HOST, Refusal},
    grant::{CheckResult, Needs},
    ledger::{
        ApprovalId, EffectId, EffectRecord, Intent, LedgerError, RequestId, Result, TaskRecord,
        records::Records,
    },
};

/// For one task. It bounds the ledger, and what an agent can put before people.
const MOST_PENDING: usize = 50;

/// What only the broker knows of a write that needs approval.
pub struct Asking {
    /// Covers all that would be sent.
    pub exactly: Digest,
    pub words: Vec<(String, String)>,
    pub is_incomplete: bool,
    /// How long a review on the forge counts.
    pub reviews_last: Duration,
}

/// Finds what `effect` needs, or else notes that it waits. Nothing is spent yet.
pub fn find(
    records: &mut Records<'_>,
    intent: &Intent,
    task: &TaskRecord,
    effect: &EffectId,
    now: Timestamp,
) -> Result<std::result::Result<Option<Box<Backing>>, Refusal>> {
    let Some(needs) = intent.permit.needs() else {
        return Ok(Ok(None));
    };
    let asking = intent
        .asking
        .as_ref()
        .ok_or_else(|| LedgerError::new("a write was not described"))?;
    if let Some(refusal) = &needs.only_replay {
        return Ok(Err(refusal.clone()));
    }
    let mut waiting = request(intent, needs, asking, now);
    let earlier: Option<Waiting> = records.get(&waiting.id)?;
    let earlier = earlier.filter(|it| it.passed_as.as_ref().is_none_or(|passed| passed == effect));
    if let Some(earlier) = &earlier {
        (waiting.asked_at, waiting.rejected) = (earlier.asked_at, earlier.rejected.clone());
    }
    note_reviews(records, &waiting, needs, asking.reviews_last, now)?;
    let given = Given::load(records, &intent.task)?;
    let progress = given.progress(waiting, task, Some(effect), now);
    let waiting = &progress.waiting;
    let exhausted = (intent.permit.budget()).and_then(|budget| task.exhausted(budget));
    let is_resent = records.get::<EffectRecord>(effect)?.is_some();
    let refusal = match progress.state {
        Readiness::Approved => {
            let asked_at = earlier.map(|earlier| earlier.asked_at);
            return Ok(Ok(Some(backing(progress, &given, asked_at, now).into())));
        }
        Readiness::Outdated | Readiness::Passed => {
            let message = "This task moved its branch while this request was being checked.";
            Refusal::new(Code::StaleRevision, message).next("Send the same request again.")
        }
        // People are not asked to approve what could not be sent.
        _ if let Some(refusal) = exhausted.filter(|_| !is_resent) => return Ok(Err(refusal)),
        _ if waiting.needs > 0 && !enlist(records, waiting, task, earlier.is_none())? => {
            let message =
                format!("This task has {MOST_PENDING} requests that wait or were rejected.");
            Refusal::new(Code::BudgetExhausted, message)
                .next("Send one of those again once it is approved, and ask for nothing new.")
        }
        _ => shortfall(&progress),
    };
    Ok(Err(refusal.by(&**intent.permit.scope().place())))
}

/// Every approval that counted is spent, so that none is left for a second time.
pub fn spend(records: &mut Records<'_>, record: &EffectRecord) -> Result<()> {
    set_spender(records, record, Some(&record.id))
}

/// The write was certainly not applied.
pub fn give_back(records: &mut Records<'_>, record: &EffectRecord) -> Result<()> {
    set_spender(records, record, None)
}

fn set_spender(
    records: &mut Records<'_>,
    record: &EffectRecord,
    spender: Option<&EffectId>,
) -> Result<()> {
    let Some(backing) = &record.backing else {
        return Ok(());
    };
    for Approval { id, task, .. } in &backing.approvals {
        let approval = Approval {
            spent_by: spender.cloned(),
            ..records.require(key(task, id).as_str())?
        };
        save(records, &approval)?;
    }
    let id = &backing.request;
    let Some(mut waiting) = records.get::<Waiting>(id)? else {
        return Ok(());
    };
    waiting.passed_as = spender.cloned();
    match spender {
        Some(_) => records.remove::<Pending>(&key(&record.task, id)),
        None => records.put(key(&record.task, id).as_str(), &Pending(id.clone()))?,
    }
    records.put(id, &waiting)
}

fn request(intent: &Intent, needs: &Needs, asking: &Asking, now: Timestamp) -> Waiting {
    let scope = intent.permit.scope();
    let service = scope.service().name.clone();
    let parts = [
        intent.task.to_string(),
        service.to_string(),
        asking.exactly.to_string(),
        needs.revision.map(String::from).unwrap_or_default(),
    ];
    Waiting {
        id: RequestId::of(Digest::of(parts)),
        task: intent.task.clone(),
        grant: intent.grant.clone(),
        service,
        effect: scope.effect().clone(),
        rule: scope.place().clone(),
        revision: needs.revision,
        needs: needs.approvals,
        checks: needs.checks.clone(),
        words: asking.words.clone(),
        is_incomplete: asking.is_incomplete,
        asked_at: now,
        rejected: None,
        passed_as: None,
    }
}

/// Brings the ledger's copies of the forge's reviews in line with what the forge shows now.
fn note_reviews(
    records: &mut Records<'_>,
    waiting: &Waiting,
    needs: &Needs,
    lasts: Duration,
    now: Timestamp,
) -> Result<()> {
    let said = |by: &str, at, why: Option<&str>| Said {
        by: by.into(),
        at,
        why: why.map(Into::into),
    };
    let mut gone: Vec<Approval> = records.scan(&key(&waiting.task, ""))?;
    gone.retain(|known| known.via == Via::Forge && known.serves(waiting) && known.is_live(now));
    for review in &needs.reviews {
        let id = ApprovalId::of(Digest::of([&*waiting.service, &review.id]));
        gone.retain(|known| known.id != id);
        let known = records.get(key(&waiting.task, &id).as_str())?;
        let approval = Approval {
            request: Some(waiting.id.clone()),
            ..known.unwrap_or_else(|| Approval {
                id,
                task: waiting.task.clone(),
                request: None,
                revision: waiting.revision,
                given: said(&review.login, review.given_at, None),
                via: Via::Forge,
                expires_at: review.given_at.checked_add(lasts).unwrap_or(now),
                withdrawn: None,
                spent_by: None,
            })
        };
        save(records, &approval)?;
    }
    gone.into_iter().try_for_each(|mut approval| {
        let why = Some("the review no longer stands");
        approval.withdrawn = Some(said(&waiting.service, now, why));
        save(records, &approval)
    })
}

fn backing(
    progress: Progress,
    given: &Given,
    asked_at: Option<Timestamp>,
    now: Timestamp,
) -> Backing {
    let waiting = &progress.waiting;
    let checks = waiting.checks.iter().filter_map(|check| {
        if !check.on_forge {
            return given.latest(waiting, &check.name).cloned();
        }
        Some(Check {
            task: waiting.task.clone(),
            revision: waiting.revision?,
            name: check.name.clone(),
            passed: check.result == CheckResult::Pass,
            recorded: Said {
                by: waiting.service.to_string(),
                at: now,
                why: None,
            },
            via: Via::Forge,
            run: None,
        })
    });
    Backing {
        request: waiting.id.clone(),
        revision: waiting.revision,
        needed: waiting.needs,
        checks: checks.collect(),
        approvals: progress.approvals,
        asked_at,
    }
}

/// False if the task has too many requests that wait.
fn enlist(
    records: &mut Records<'_>,
    waiting: &Waiting,
    task: &TaskRecord,
    is_new: bool,
) -> Result<bool> {
    let (id, listed) = (&waiting.id, key(&waiting.task, &waiting.id));
    if is_new {
        let mut count = 0;
        for other in pending(records, &key(&waiting.task, ""))? {
            let is_past = other.rejected.is_some() && other.grant != waiting.grant;
            if is_past || other.is_outdated(task) {
                records.remove::<Pending>(&key(&other.task, &other.id));
            } else {
                count += 1;
            }
        }
        if count >= MOST_PENDING {
            return Ok(false);
        }
        records.put(listed.as_str(), &Asked(id.clone()))?;
        records.put(id, &Unannounced(id.clone()))?;
    }
    records.put(listed.as_str(), &Pending(id.clone()))?;
    records.put(id, waiting).map(|()| true)
}

fn shortfall(progress: &Progress) -> Refusal {
    let Waiting {
        id, needs, checks, ..
    } = &progress.waiting;
    let effect = &progress.waiting.effect;
    let at = (progress.waiting.revision).map_or(String::new(), |it| format!(" at {}", it.short()));
    let unmet = (checks.iter()).filter(|check| check.result != CheckResult::Pass);
    let unmet: Vec<_> = unmet.map(ToString::to_string).collect();
    let refusal = match (progress.state, &progress.waiting.rejected) {
        (Readiness::AwaitsChecks, _) => {
            let message = format!("For {effect}{at}, {}.", unmet.join(", and "));
            Refusal::new(Code::EvidenceMissing, message)
                .next("Wait for a check that has no result yet, then send the same request again.")
                .next("If one failed, mend the fault and push; the new revision is checked afresh.")
        }
        (Readiness::Rejected, Some(Said { by, why, .. })) => {
            let why = why.as_ref().map_or(".".into(), |why| format!(": {why}"));
            let message = format!("{by} rejected {effect}{at} ({id}){why}");
            Refusal::new(Code::ApprovalRequired, message).next("Do not ask for the same again.")
        }
        _ => {
            let (has, plural) = (progress.approvers(), if *needs == 1 { "" } else { "s" });
            let message =
                format!("{needs} approval{plural} needed for {effect}{at}, {has} given ({id}).");
            let refusal = Refusal::new(Code::ApprovalRequired, message)
                .next(format!("curl 'https://{OWN_HOST}/approvals/{id}?wait=300'"))
                .next("Once that says \"approved\", send exactly the same request again.")
                .next(format!("A person can approve it: effectgate approve {id}"));
            (unmet.iter()).fold(refusal, |all, check| all.detail(format!("Also, {check}.")))
        }
    };
    Refusal {
        approval: (*needs > 0).then(|| id.to_string().into()),
        ..refusal
    }
}
