//! Proof that a decision allowed an effect. Nothing outside this folder can make one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Conditions, HttpRule, Needs};
use crate::effect::{Code, Effect, Origin, Refusal, Service, TaskName, quoted};

#[derive(Debug)]
pub enum Permit {
    Read(ReadPermit),
    Write(WritePermit),
}

#[derive(Debug)]
pub struct ReadPermit(pub(super) Scope);

#[derive(Debug)]
pub struct WritePermit {
    pub(super) scope: Scope,
    /// An operator's undo costs none.
    pub(super) budget: Option<Budget>,
    pub(super) retry: Retry,
    pub(super) needs: Option<Box<Needs>>,
}

/// What a permit is for.
#[derive(Debug)]
pub struct Scope {
    pub(super) service: Arc<Service>,
    pub(super) effect: Arc<Effect>,
    pub(super) place: Arc<str>,
    pub(super) http: Option<Arc<HttpRule>>,
    pub(super) anonymous: bool,
    pub(super) conditions: Vec<Arc<Conditions>>,
    pub(super) meter: Option<Budget>,
}

/// A count that belongs to the task, whichever attempt spends it.
#[derive(Clone, Debug)]
pub struct Budget {
    /// Its durable name, which does not depend on the order of the grant's repositories.
    pub name: Arc<str>,
    pub limit: u32,
    /// The key in the grant that sets the limit.
    pub place: Arc<str>,
    pub unit: &'static str,
    /// Each write that it counts needs a person's approval.
    pub approve: bool,
}

/// What an identical request with no `Idempotency-Key` means after a success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retry {
    /// A retry: it gets the first answer.
    Replayed,
    /// A deliberate repeat, unless the first client left before its answer.
    NewUnlessAbandoned,
    /// The forge's own precondition or addressing makes a second request harmless.
    SentAgain,
}

impl Permit {
    pub fn scope(&self) -> &Scope {
        match self {
            Self::Read(permit) => permit.scope(),
            Self::Write(permit) => permit.scope(),
        }
    }
}

impl ReadPermit {
    pub fn scope(&self) -> &Scope {
        &self.0
    }
}

impl WritePermit {
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn budget(&self) -> Option<&Budget> {
        self.budget.as_ref()
    }

    pub fn needs(&self) -> Option<&Needs> {
        self.needs.as_deref()
    }

    pub fn retry(&self) -> Retry {
        self.retry
    }
}

impl Scope {
    pub fn service(&self) -> &Arc<Service> {
        &self.service
    }

    pub fn effect(&self) -> &Arc<Effect> {
        &self.effect
    }

    /// The rule that allowed it.
    pub fn place(&self) -> &Arc<str> {
        &self.place
    }

    /// Whether it must go out with no credential, so that it can show only what is public.
    pub fn is_anonymous(&self) -> bool {
        self.anonymous
    }

    /// The budget that a read is counted against before it is sent.
    pub fn meter(&self) -> Option<&Budget> {
        self.meter.as_ref()
    }

    pub fn http_rule(&self) -> Option<&Arc<HttpRule>> {
        self.http.as_ref()
    }

    pub fn keep(&self) -> &[String] {
        self.http.as_ref().map_or(&[], |rule| &rule.keep)
    }

    pub fn may_redirect_to(&self, origin: &Origin) -> bool {
        self.http
            .as_ref()
            .is_some_and(|rule| rule.redirects.contains(origin))
    }
}

impl Budget {
    #[must_use]
    pub(super) fn gated(self, approve: bool) -> Self {
        Self { approve, ..self }
    }

    /// `limit` is the one in force: an earlier attempt's, or that of the ancestor that ran out.
    pub fn exhausted(&self, limit: u32, ancestor: Option<&TaskName>) -> Refusal {
        let unit = self.unit;
        let message = match ancestor {
            None => format!("This task has used all of its {unit}: {limit} of {limit}."),
            Some(name) => format!(
                "This task draws on {}, which has used all of its {unit}: {limit} of {limit}.",
                quoted(name.as_str())
            ),
        };
        Refusal::new(Code::BudgetExhausted, message)
            .by(&*self.place)
            .next("Report what is done and what is left. A new attempt does not refill a budget.")
            .next("The operator can raise it: effectgate task raise")
    }
}
