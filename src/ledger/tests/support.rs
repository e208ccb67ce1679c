//! Grants, permits and intents as the broker makes them, and a ledger.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};

use crate::{
    dialect::{Answer, Made},
    effect::{
        Act, Code, Effect, IDEMPOTENCY_KEY, Item, Origin, ProviderKeys, Refusal, Service,
        ServiceKind, TaskName,
    },
    grant::{Facts, Grant, GrantSource, Permit, decide},
    ledger::{
        Admission, Asking, EffectId, GrantId, GrantRecord, Intent, Issue, Issued, Ledger, Lineage,
        Outcome, Reservation, Result, State, TaskRecord,
        store::{Changes, Snapshot},
    },
};

pub const COMMENTS: &str = "comments of forge:acme/parser";
pub const REPO: &str = "[[repo]]\nservice = 'forge'\nname = 'acme/parser'\n";

/// Minutes on the tests' own clock. A grant lasts for 60 unless it says otherwise.
pub fn minute(minutes: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000).unwrap() + SignedDuration::from_mins(minutes)
}

/// `payments` honours idempotency keys for ten minutes; `billing` does not know them.
pub fn services() -> [Arc<Service>; 3] {
    let service = |name: &str, kind| {
        let origin = Origin::parse(true, &format!("{name}.example.com")).unwrap();
        Service::declared(name, kind, origin, String::new())
    };
    let payments = Service {
        idempotency: Some(ProviderKeys {
            header: IDEMPOTENCY_KEY,
            retention: Duration::from_secs(600),
        }),
        ..service("payments", ServiceKind::Http)
    };
    let forge = service("forge", ServiceKind::Gitea);
    [forge, service("billing", ServiceKind::Http), payments].map(Arc::new)
}

pub fn comments(max: u32) -> String {
    format!("{REPO}[repo.comment]\non = [1, 2, 3, 4, 5, 6]\nmax = {max}\n")
}

pub fn writes(service: &str, max: u32) -> String {
    format!(
        "[[http]]\nservice = '{service}'\nwrite = ['POST /**', 'PUT /**']\nmax_writes = {max}\n"
    )
}

pub fn act(act: Act) -> Effect {
    let repo = "acme/parser".parse().unwrap();
    Effect::Act { repo, act }
}

pub fn comment(on: u64) -> Effect {
    let (on, body) = (Item::Issue(on), "Fixed.".into());
    act(Act::Comment { on, body })
}

pub fn http(method: &str, path: &str) -> Effect {
    let (method, path) = (method.into(), path.into());
    Effect::Http { method, path }
}

pub fn created(number: u64) -> Outcome {
    Outcome {
        state: State::Committed,
        status: Some(http::StatusCode::CREATED),
        made: Made {
            number: Some(number),
            ..Made::default()
        },
        answer: Some(Answer {
            status: http::StatusCode::CREATED,
            headers: [(http::header::ETAG, "\"a:b\"".parse().unwrap())]
                .into_iter()
                .collect(),
            body: format!("{{\n\n\"id\": {number}}}").into(),
        }),
    }
}

pub fn id(name: impl std::fmt::Display) -> EffectId {
    format!("e-{name}").into()
}

/// One grant of one task.
pub struct Attempt {
    pub id: GrantId,
    pub grant: Arc<Grant>,
    source: GrantSource,
}

impl Attempt {
    pub fn new(task: &str, number: usize, rules: &str) -> Self {
        let source = GrantSource {
            text: format!("task = '{task}'\n{rules}"),
            values: BTreeMap::new(),
        };
        Self {
            id: format!("g-{task}-{number}").into(),
            grant: Arc::new(source.read(&services()).unwrap()),
            source,
        }
    }

    pub fn task(&self) -> TaskName {
        self.grant.task.clone()
    }

    pub fn issue(&self, now: Timestamp, lineage: Option<Lineage>) -> Issue {
        Issue {
            id: self.id.clone(),
            grant: self.grant.clone(),
            record: GrantRecord {
                source: self.source.clone(),
                issued_at: now,
                default_branches: BTreeMap::new(),
                run: Default::default(),
                policy: None,
            },
            expires_at: now + self.grant.ttl,
            tips: vec![None; self.grant.repos.len()],
            lineage,
        }
    }

    pub fn intent(&self, id: EffectId, effect: Effect) -> Intent {
        self.intent_given(id, effect, &Facts::default())
    }

    /// The effect goes to the grant's forge, or else to its first other service.
    pub fn intent_given(&self, id: EffectId, effect: Effect, facts: &Facts) -> Intent {
        let mut services = self.grant.services.iter();
        let service = services.find(|service| service.is_forge() == effect.repo().is_some());
        let effect = Arc::new(effect);
        let Permit::Write(permit) = decide(&self.grant, service.unwrap(), &effect, facts).unwrap()
        else {
            panic!("{effect} is a read");
        };
        Intent {
            id,
            grant: self.id.clone(),
            task: self.task(),
            permit: Arc::new(permit),
            digest: effect.fingerprint(),
            key: None,
            form: None,
            author: None,
            checked_against: facts.branch,
            base: facts.base,
            changed: None,
            supersedes: None,
            undoes: None,
            asking: Some(Arc::new(Asking {
                exactly: effect.fingerprint(),
                words: Vec::new(),
                is_incomplete: false,
                reviews_last: Duration::from_secs(3600),
            })),
        }
    }
}

/// An admission, without its records.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    Reserved(EffectId),
    Replay(EffectId),
    Wait(EffectId),
    Held(EffectId),
    Refused(&'static str),
}

impl Verdict {
    pub fn refused(code: Code) -> Self {
        Self::Refused(code.name())
    }
}

impl From<Admission> for Verdict {
    fn from(admission: Admission) -> Self {
        match admission {
            Admission::Reserved(reservation) => Self::Reserved(reservation.id().clone()),
            Admission::Replay(record, _) => Self::Replay(record.id),
            Admission::Wait(record) => Self::Wait(record.id),
            Admission::Held(record) => Self::Held(record.id),
            Admission::Refused(refusal) => Self::refused(refusal.code),
        }
    }
}

pub fn reserved(admission: Admission) -> Reservation {
    match admission {
        Admission::Reserved(reservation) => reservation,
        other => panic!("not admitted: {other:?}"),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Entries(pub BTreeMap<String, Vec<u8>>);

impl Entries {
    pub fn change(&mut self, changes: Changes) {
        for (key, value) in changes {
            match value {
                Some(value) => self.0.insert(key, value),
                None => self.0.remove(&key),
            };
        }
    }
}

impl Snapshot for Entries {
    fn last(&self, start: &str, end: &str, most: usize) -> Result<Vec<(String, Vec<u8>)>> {
        let all = self.scan(start)?.into_iter().rev();
        Ok(all.filter(|(key, _)| **key < *end).take(most).collect())
    }

    fn load(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.get(key).cloned())
    }

    fn scan(&self, prefix: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        let entries = self.0.iter().filter(|(key, _)| key.starts_with(prefix));
        Ok(entries
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect())
    }
}

/// A ledger with shorthand for steps that must work and a clock that is set by hand.
pub struct Bench {
    pub ledger: Ledger,
    pub now: Timestamp,
}

impl Bench {
    pub async fn new() -> Self {
        Self::holding(Entries::default()).await.unwrap()
    }

    pub async fn holding(entries: Entries) -> Result<Self> {
        let now = minute(0);
        let ledger = Ledger::open(super::stores::holding(entries).await, now).await?;
        Ok(Self { ledger, now })
    }

    pub async fn entries(&self) -> Entries {
        self.ledger.flush().await.unwrap();
        let store = self.ledger.store.clone();
        let reading = tokio::task::spawn_blocking(move || store.snapshot()?.scan(""));
        Entries(reading.await.unwrap().unwrap())
    }

    pub async fn start(&self, task: &str, number: usize, rules: &str) -> Attempt {
        let attempt = Attempt::new(task, number, rules);
        self.issue(&attempt, None).await.unwrap();
        attempt
    }

    pub async fn issue(
        &self,
        attempt: &Attempt,
        lineage: Option<Lineage>,
    ) -> std::result::Result<Issued, Refusal> {
        let issue = attempt.issue(self.now, lineage);
        self.ledger.issue(issue).await.unwrap()
    }

    pub async fn admit(&self, intent: Intent) -> Admission {
        self.ledger.admit(intent, self.now).await.unwrap()
    }

    pub async fn ask(&self, attempt: &Attempt, name: &str, effect: Effect) -> Verdict {
        self.admit(attempt.intent(id(name), effect)).await.into()
    }

    pub async fn write(&self, intent: Intent, outcome: impl Into<Outcome>) -> State {
        let reservation = reserved(self.admit(intent).await);
        let settled = self.ledger.settle(reservation, outcome.into(), self.now);
        settled.await.unwrap()
    }

    pub async fn resolve(&self, name: &str, outcome: impl Into<Outcome>) {
        let note = "checked by hand".into();
        let before = (self.ledger).resolve(id(name), outcome.into(), note, self.now);
        assert_eq!(before.await.unwrap(), Some(State::Unknown));
    }

    pub async fn task(&self, name: &str) -> TaskRecord {
        let task = self.ledger.task(name.parse().unwrap());
        task.await.unwrap().unwrap()
    }

    pub async fn spent(&self, task: &str, budget: &str) -> u32 {
        self.task(task).await.budgets[budget].spent
    }

    pub async fn state(&self, name: &str) -> Option<State> {
        let record = self.ledger.effect(id(name)).await.unwrap();
        record.map(|record| record.state)
    }
}
