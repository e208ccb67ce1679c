//! Admission: whether a permitted write is new, a retry, or must wait.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Asking, Backing, Event, Result,
    approvals::backing,
    budgets, flow,
    model::{
        Claim, Doubted, EffectId, EffectRecord, GrantId, Hold, Listed, Open, Standing, State,
        TaskRecord, Unanswered, Unresolved,
    },
    records::Records,
    settle::Turn,
};
use crate::{
    dialect::{Answer, Made},
    effect::{Act, ChangedPaths, Code, Digest, Effect, Refusal, RepoName, Revision, TaskName},
    grant::{BranchState, RepoRule, Retry, WritePermit},
};

/// Past these, each costs as a new write does, or a budget would not bound what is sent.
const FREE_RESENDS: u32 = 3;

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
    pub base: Option<Revision>,
    pub changed: Option<Arc<ChangedPaths>>,
    /// An earlier, identical effect whose result has since been closed or deleted.
    pub supersedes: Option<EffectId>,
    pub undoes: Option<Undoing>,
    /// Set if the permit has needs.
    pub asking: Option<Arc<Asking>>,
}

#[derive(Clone)]
pub struct Undoing {
    pub effect: EffectId,
    /// Who asked for it, and why.
    pub note: String,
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
    pub(super) turn: Turn,
    author: Option<String>,
    admitted_at: Timestamp,
    resend_until: Option<Timestamp>,
    permit: Arc<WritePermit>,
}

impl Reservation {
    pub fn id(&self) -> &EffectId {
        &self.turn.effect
    }

    /// Whether sending it once more can't apply it twice.
    pub fn may_resend(&self, now: Timestamp) -> bool {
        self.resend_until.is_some_and(|until| now < until)
    }

    pub fn admitted_at(&self) -> Timestamp {
        self.admitted_at
    }

    pub fn author(&self) -> Option<&str> {
        self.author.as_deref()
    }

    pub fn permit(&self) -> &Arc<WritePermit> {
        &self.permit
    }
}

pub fn admit(records: &mut Records<'_>, intent: Intent, now: Timestamp) -> Result<Admission> {
    let now = records.time(now);
    let mut task: TaskRecord = records.require(&intent.task)?;
    if let Err(refusal) = check_authority(records, &task, &intent, now)? {
        return Ok(Admission::Refused(refusal));
    }
    let mut record = intent.record(&mut task, now);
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
            _ if holder.fingerprint == record.fingerprint => resend(records, intent, holder, now)?,
            _ => Admission::Held(holder.into()),
        });
    }
    if let Some(refusal) = flow::objection(records, &intent)? {
        return Ok(Admission::Refused(refusal));
    }
    if let Err(refusal) = check_branch(&mut task, &record, &intent) {
        return Ok(Admission::Refused(refusal));
    }
    match backing::find(records, &intent, &task, &record.id, now)? {
        Ok(found) => record.backing = found,
        Err(refusal) => return Ok(Admission::Refused(refusal)),
    }
    if let Some(budget) = intent.permit.budget() {
        match budgets::spend(records, &intent.task, &mut task, budget)? {
            Ok(charges) => record.charges = charges,
            Err(refusal) => return Ok(Admission::Refused(refusal)),
        }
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
    let admitted = Event::Admitted {
        effect: id.clone(),
        changed: intent.changed.clone(),
        backing: record.backing.clone(),
    };
    records.journal_draws(&record.charges, false, now)?;
    records.journal(&record.task, now, admitted)?;
    reserve(records, intent, record)
}

/// A write needs the task's latest grant, still in force. An operator's undo needs only that its
/// effect has not been undone already.
fn check_authority(
    records: &Records<'_>,
    task: &TaskRecord,
    intent: &Intent,
    now: Timestamp,
) -> Result<std::result::Result<(), Refusal>> {
    if let Some(Undoing { effect: id, .. }) = &intent.undoes {
        let state = records.require::<EffectRecord>(id)?.state;
        let refuse =
            || Refusal::not_granted(format!("{id} is {state}, so there is nothing to undo."));
        return Ok((state == State::Committed).then_some(()).ok_or_else(refuse));
    }
    let standing: Standing = records.require(&intent.grant)?;
    Ok(Standing::check(standing.expires_at, standing.revoked, now).and_then(|()| {
        if task.latest.as_ref() == Some(&intent.grant) {
            return Ok(());
        }
        let message = "A newer attempt of this task has taken over. This one may still read, but not write.";
        Err(Refusal::new(Code::GrantRevoked, message).by("attempts").next("Stop, and leave the work to the newer attempt."))
    }))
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
            && !earlier.client_left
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
        // Only an unknown effect gets here: the other two have given up their claims.
        State::Unknown | State::Failed | State::Compensated => {
            resend(records, intent, earlier, new.created_at)?
        }
        State::Committed => {
            if earlier.client_left {
                records.set_unanswered(&earlier, false)?;
                records.remove::<Open>(&earlier.open_key());
                let told = EffectRecord {
                    node: records.node(),
                    client_left: false,
                    pushes: new.pushes,
                    ..earlier.clone()
                };
                records.put(&told.id, &told)?;
                if told.tracks_delivery() {
                    // A crash may cut this answer off too.
                    records.put(told.open_key().as_str(), &Open(told.id.clone()))?;
                }
            }
            let answer = records.get(&earlier.id)?;
            Admission::Replay(earlier.into(), answer)
        }
    })
}

/// Sends an unknown effect again, where doing it twice is the same as doing it once.
fn resend(
    records: &mut Records<'_>,
    intent: Intent,
    mut unknown: EffectRecord,
    now: Timestamp,
) -> Result<Admission> {
    if unknown.resend_until.is_none_or(|until| until <= now) {
        return Ok(Admission::Held(unknown.into()));
    }
    if let Some(refusal) = flow::objection(records, &intent)? {
        return Ok(Admission::Refused(refusal));
    }
    let mut task = records.require(&intent.task)?;
    let backing = match backing::find(records, &intent, &task, &unknown.id, now)? {
        Ok(found) => found,
        Err(refusal) => return Ok(Admission::Refused(refusal)),
    };
    unknown.add_backing(backing.clone());
    let mut cost = Vec::new();
    if let Some(budget) = intent
        .permit
        .budget()
        .filter(|_| unknown.resent >= FREE_RESENDS)
    {
        match budgets::spend(records, &intent.task, &mut task, budget)? {
            Ok(charges) => cost = charges,
            Err(refusal) => return Ok(Admission::Refused(refusal)),
        }
        records.put(&intent.task, &task)?;
    }
    records.journal_draws(&cost, false, now)?;
    let resent = Event::Resent {
        effect: unknown.id.clone(),
        grant: intent.grant.clone(),
        cost,
        backing,
    };
    records.journal(&intent.task, now, resent)?;
    records.set_unanswered(&unknown, false)?;
    records.remove::<Unresolved>(&unknown.id);
    records.remove::<Doubted>(&unknown.id);
    let again = EffectRecord {
        state: State::Dispatched,
        resent: unknown.resent + 1,
        form: intent.form,
        client_left: false,
        ..unknown
    };
    reserve(records, intent, again)
}

fn reserve(
    records: &mut Records<'_>,
    intent: Intent,
    mut record: EffectRecord,
) -> Result<Admission> {
    record.node = records.node();
    backing::spend(records, &record)?;
    records.put(&record.id, &record)?;
    records.put(record.open_key().as_str(), &Open(record.id.clone()))?;
    Ok(Admission::Reserved(Reservation {
        turn: Turn::of(&record),
        author: record.author,
        admitted_at: record.created_at,
        resend_until: record.resend_until,
        permit: intent.permit,
    }))
}

/// Another worker of the task may have pushed while this push was being checked.
fn check_branch(
    task: &mut TaskRecord,
    record: &EffectRecord,
    intent: &Intent,
) -> std::result::Result<(), Refusal> {
    let Some(updates) = record.effect.updates(None) else {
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

/// What a write holds while it is in flight or unknown. With no act, it is a push.
pub fn resource(task: &TaskName, service: &str, repo: &RepoName, act: Option<&Act>) -> Digest {
    let (task, repo) = (task.as_str(), repo.as_str());
    match act {
        None => Digest::of([task, service, repo, "push"]),
        // Across tasks too: Gitea's own check for a duplicate is racy.
        Some(act @ Act::PullRequest { .. }) => Digest::of([service, repo, &act.resource()]),
        Some(act) => Digest::of([task, service, &format!("{repo} {}", act.resource())]),
    }
}

impl Intent {
    fn record(&self, task: &mut TaskRecord, now: Timestamp) -> EffectRecord {
        let scope = self.permit.scope();
        let (service, effect) = (&scope.service().name, scope.effect());
        let in_task =
            |part: &[u8]| Digest::of([self.task.as_str().as_bytes(), service.as_bytes(), part]);
        let resource = match &**effect {
            Effect::Act { repo, .. } | Effect::Push { repo, .. } | Effect::Commit { repo, .. } => {
                Some(resource(&self.task, service, repo, effect.act()))
            }
            Effect::Undo { .. } => self
                .undoes
                .as_ref()
                .map(|undoing| in_task(undoing.effect.to_string().as_bytes())),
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
            note: self.undoes.as_ref().map(|undoing| undoing.note.clone()),
            author: self.author.clone(),
            form: self.form,
            has_text: !effect.texts().is_empty(),
            undoes: self.undoes.as_ref().map(|undoing| undoing.effect.clone()),
            resend_until: match &scope.service().idempotency {
                _ if effect.is_idempotent() => Some(Timestamp::MAX),
                // A tenth is left for the request's own journey, and for the provider's clock.
                keys => keys
                    .as_ref()
                    .and_then(|keys| now.checked_add(keys.retention.mul_f32(0.9)).ok()),
            },
            backing: None,
            base: self.base,
            node: None,
            charges: Vec::new(),
            retry: self.permit.retry(),
            fingerprint: in_task(self.digest.as_ref()),
            key: self
                .key
                .as_deref()
                .map(|key| Digest::of([self.task.as_str(), key])),
            resource,
            pushes: task.repo_of(service, effect).map_or(0, |repo| repo.pushes),
            resent: 0,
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

    /// What an earlier try was admitted on stays, since that try may be the one that was applied.
    fn add_backing(&mut self, found: Option<Box<Backing>>) {
        match (&mut self.backing, found) {
            (Some(earlier), Some(found)) => {
                let new = found
                    .approvals
                    .into_iter()
                    .filter(|it| it.spent_by.is_none());
                earlier.approvals.extend(new);
            }
            (earlier, found) => *earlier = earlier.take().or(found),
        }
    }

    pub fn is_in(&self, repo: &RepoRule) -> bool {
        self.service == repo.service.name && self.effect.repo() == Some(&repo.name)
    }

    pub fn in_flight(&self) -> Refusal {
        let message = format!(
            "An earlier request for {} ({}) is still on its way; this request was not sent.",
            self.effect, self.id
        );
        Refusal::new(Code::EffectInFlight, message).next("Send the same request again in a moment.")
    }
}
