//! Admission: whether a permitted write is new, a retry, or must wait.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Result,
    model::{
        Claim, EffectId, EffectRecord, GrantId, Hold, Listed, Open, Standing, State, TaskRecord,
        Unanswered,
    },
    records::Records,
};
use crate::{
    dialect::{Answer, Made},
    effect::{Act, Code, Digest, Effect, Refusal, TaskName},
    grant::{BranchState, Retry, WritePermit},
};

#[derive(Clone)]
pub struct Intent {
    pub id: EffectId,
    pub grant: GrantId,
    pub task: TaskName,
    pub permit: Arc<WritePermit>,
    /// The same for every spelling of the request.
    pub digest: Digest,
    pub key: Option<String>,
    pub form: Option<Digest>,
    pub author: Option<String>,
    /// The state of the branch that a push was checked against.
    pub checked_against: Option<BranchState>,
    /// An earlier, identical effect whose result has since been closed or deleted.
    pub supersedes: Option<EffectId>,
}

#[derive(Debug)]
pub enum Admission {
    Reserved(Reservation),
    /// It is done already; with the answer, if one was kept.
    Replay(Box<EffectRecord>, Option<Answer>),
    /// This effect must settle first.
    Wait(Box<EffectRecord>),
    /// This effect is unknown, and sending now might repeat it.
    Held(Box<EffectRecord>),
    Refused(Refusal),
}

/// Proof that a write's intent is durable. If it is dropped unsettled, the write is `unknown`
/// at the next start.
#[derive(Debug)]
pub struct Reservation {
    id: EffectId,
    author: Option<String>,
    permit: Arc<WritePermit>,
}

impl Reservation {
    pub fn id(&self) -> &EffectId {
        &self.id
    }

    pub fn author(&self) -> Option<&str> {
        self.author.as_deref()
    }

    pub fn permit(&self) -> &Arc<WritePermit> {
        &self.permit
    }
}

pub fn admit(records: &mut Records<'_>, intent: Intent, now: Timestamp) -> Result<Admission> {
    let standing: Standing = records.require(&intent.grant)?;
    if let Err(refusal) = Standing::check(standing.expires_at, standing.revoked, now) {
        return Ok(Admission::Refused(refusal));
    }
    let mut task: TaskRecord = records.require(&intent.task)?;
    let record = intent.record(&mut task, now);
    if let Some(earlier) = earlier_attempt(records, &record, intent.supersedes.as_ref())? {
        return join(records, intent, &record, earlier);
    }
    if let Some(Hold(id)) = record
        .resource
        .map(|resource| records.get(&resource))
        .transpose()?
        .flatten()
    {
        let holder: EffectRecord = records.require(&id)?;
        return Ok(match holder.state {
            State::Dispatched => Admission::Wait(holder.into()),
            _ if holder.fingerprint == record.fingerprint => resend(records, intent, holder)?,
            _ => Admission::Held(holder.into()),
        });
    }
    if let Err(refusal) =
        check_branch(&mut task, &record, &intent).and_then(|()| task.spend(intent.permit.budget()))
    {
        return Ok(Admission::Refused(refusal));
    }
    let id = &record.id;
    for claim in record.claims() {
        records.put(&claim, &Claim(id.clone()))?;
    }
    if let Some(resource) = &record.resource {
        records.put(resource, &Hold(id.clone()))?;
    }
    records.put(&record.task, &task)?;
    records.put(
        format!("{}\0{id}", record.task).as_str(),
        &Listed(id.clone()),
    )?;
    reserve(records, intent, record)
}

/// The effect that this request is a retry of.
fn earlier_attempt(
    records: &Records<'_>,
    new: &EffectRecord,
    superseded: Option<&EffectId>,
) -> Result<Option<EffectRecord>> {
    let id = match (new.key, new.retry) {
        (Some(key), _) => records.get(&key)?.map(|Claim(id)| id),
        (None, Retry::Replayed) => records
            .get(&new.fingerprint)?
            .map(|Claim(id)| id)
            .filter(|id| Some(id) != superseded),
        (None, Retry::NewUnlessAbandoned) => records
            .get(&new.fingerprint)?
            .and_then(|Unanswered(ids)| ids.into_iter().next()),
        (None, Retry::SentAgain) => None,
    };
    let earlier: Option<EffectRecord> = id.map(|id| records.require(&id)).transpose()?;
    // "Fixed, please look again" is news after each push.
    let is_news = |earlier: &EffectRecord| {
        new.effect.act().is_some_and(Act::is_remark)
            && (new.key, new.retry, earlier.state) == (None, Retry::Replayed, State::Committed)
            && earlier.pushes != new.pushes
    };
    Ok(earlier.filter(|earlier| !is_news(earlier)))
}

fn join(
    records: &mut Records<'_>,
    intent: Intent,
    new: &EffectRecord,
    earlier: EffectRecord,
) -> Result<Admission> {
    if earlier.fingerprint != new.fingerprint {
        let message = format!(
            "This Idempotency-Key was used for another request ({}).",
            earlier.id
        );
        let refusal = Refusal::new(Code::IdempotencyKeyReused, message)
            .next("Give each request a key of its own.");
        return Ok(Admission::Refused(refusal));
    }
    Ok(match earlier.state {
        // The draft on Idempotency-Key asks for 409 here. If the first client has gone, this is
        // its retry, and waiting serves it better.
        State::Dispatched if new.key.is_some() && !earlier.client_left => {
            Admission::Refused(earlier.in_flight())
        }
        State::Dispatched => Admission::Wait(earlier.into()),
        State::Unknown | State::Failed => resend(records, intent, earlier)?,
        State::Committed => {
            records.set_unanswered(&earlier, false)?;
            let answer = records.get(&earlier.id)?;
            Admission::Replay(earlier.into(), answer)
        }
    })
}

/// Sends an unknown effect again, at no cost, where doing it twice is the same as doing it once.
fn resend(records: &mut Records<'_>, intent: Intent, unknown: EffectRecord) -> Result<Admission> {
    if !unknown.effect.is_idempotent() {
        return Ok(Admission::Held(unknown.into()));
    }
    records.set_unanswered(&unknown, false)?;
    let again = EffectRecord {
        state: State::Dispatched,
        resent: true,
        form: intent.form,
        client_left: false,
        ..unknown
    };
    reserve(records, intent, again)
}

fn reserve(records: &mut Records<'_>, intent: Intent, record: EffectRecord) -> Result<Admission> {
    records.put(&record.id, &record)?;
    records.put(&record.id, &Open(record.id.clone()))?;
    Ok(Admission::Reserved(Reservation {
        id: record.id,
        author: record.author,
        permit: intent.permit,
    }))
}

/// Another worker of the task may have pushed while this push was being checked.
fn check_branch(
    task: &mut TaskRecord,
    record: &EffectRecord,
    intent: &Intent,
) -> std::result::Result<(), Refusal> {
    let Effect::Push { updates, .. } = &*record.effect else {
        return Ok(());
    };
    let branches = task
        .repo_of(&record.service, &record.effect)
        .map(|repo| &repo.branches);
    let state_of = |name: &str| branches.and_then(|branches| branches.get(name)).copied();
    if updates
        .iter()
        .all(|update| state_of(&update.name) == intent.checked_against)
    {
        return Ok(());
    }
    Err(Refusal::new(
        Code::StaleRevision,
        "This task moved the branch while this push was being checked.",
    )
    .by(&**intent.permit.scope().place())
    .next("git pull, then push again"))
}

impl Intent {
    fn record(&self, task: &mut TaskRecord, now: Timestamp) -> EffectRecord {
        let scope = self.permit.scope();
        let (service, effect) = (&scope.service().name, scope.effect());
        let in_task =
            |part: &[u8]| Digest::of([self.task.as_str().as_bytes(), service.as_bytes(), part]);
        let resource = match &**effect {
            // Across tasks too: Gitea's own check for a duplicate is racy.
            Effect::Act {
                repo,
                act: act @ Act::PullRequest { .. },
            } => Some(Digest::of([service, repo.as_str(), &act.resource()])),
            Effect::Act { repo, act } => {
                Some(in_task(format!("{repo} {}", act.resource()).as_bytes()))
            }
            Effect::Push { repo, .. } => Some(in_task(format!("{repo} push").as_bytes())),
            Effect::LfsObject { repo, oid, .. } => {
                Some(in_task(format!("{repo} {oid}").as_bytes()))
            }
            _ => None,
        };
        EffectRecord {
            id: self.id.clone(),
            task: self.task.clone(),
            grant: self.grant.clone(),
            service: service.clone(),
            effect: effect.clone(),
            state: State::Dispatched,
            created_at: now,
            settled_at: None,
            status: None,
            made: Made::default(),
            note: None,
            author: self.author.clone(),
            form: self.form,
            budget: self.permit.budget().name.clone(),
            retry: self.permit.retry(),
            fingerprint: in_task(self.digest.as_ref()),
            key: self
                .key
                .as_deref()
                .map(|key| Digest::of([self.task.as_str(), key])),
            resource,
            pushes: task.repo_of(service, effect).map_or(0, |repo| repo.pushes),
            resent: false,
            client_left: false,
        }
    }
}

impl EffectRecord {
    pub(super) fn claims(&self) -> impl Iterator<Item = Digest> + use<> {
        self.key
            .into_iter()
            .chain((self.retry == Retry::Replayed).then_some(self.fingerprint))
    }

    pub fn in_flight(&self) -> Refusal {
        let message = format!(
            "An earlier request for {} ({}) is still on its way; this request was not sent.",
            self.effect, self.id
        );
        Refusal::new(Code::EffectInFlight, message).next("Send the same request again in a moment.")
    }
}
