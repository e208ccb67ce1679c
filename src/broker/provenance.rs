//! What passes between a reverse listener and the sequence, in a request's and an answer's extensions.

use std::sync::Arc;

use super::{Broker, classify::Classified, session::Session};
use crate::{
    credential::seal::Seals,
    effect::{Code, Origin, Refusal, Service, Target},
    ledger::GrantId,
};

/// What a client showed in place of a proxy password.
#[derive(Clone)]
pub enum Presented {
    Key(Option<Vec<u8>>),
    /// A URL that an answer gave this grant.
    Link(GrantId),
}

/// Where an answer comes from. Only a request that has a [`Presented`] gets one.
#[derive(Clone)]
pub struct Provenance {
    session: Arc<Session>,
    /// `None` if nothing was classified.
    pub service: Option<Arc<Service>>,
    /// The route gives a file that the service keeps, and not its own words.
    pub is_file: bool,
}

impl Broker {
    pub fn seals(&self) -> Arc<Seals> {
        self.keys.load().tokens.seals.clone()
    }

    pub(super) async fn presented_session(
        &self,
        shown: &Presented,
    ) -> Result<Arc<Session>, Refusal> {
        let challenge = |message| {
            Refusal::new(Code::KeyRequired, message)
                .next("Give the task token as the API key, or to git as the password.")
        };
        let grant = match shown {
            Presented::Key(None) => return Err(challenge("This request has no task token.")),
            Presented::Key(Some(token)) => self.keys.load().tokens.verify(token),
            Presented::Link(grant) => Some(grant.clone()),
        };
        let not_ours = || challenge("The key is not a task token from this broker.");
        (self.session(grant.ok_or_else(not_ours)?).await?).ok_or_else(not_ours)
    }
}

impl Provenance {
    pub(super) fn of(session: &Arc<Session>) -> Self {
        Self {
            session: session.clone(),
            service: None,
            is_file: false,
        }
    }

    pub(super) fn note(&mut self, Classified { endpoint, call, .. }: &Classified) {
        self.service = Some(endpoint.service.clone());
        self.is_file = call.download && call.edit.is_none();
    }

    pub fn grant(&self) -> &GrantId {
        &self.session.id
    }

    /// Whether an answer has granted this very URL.
    pub fn is_link(&self, origin: &Origin, target: &str) -> bool {
        Target::from_text(target)
            .is_ok_and(|target| self.session.links.find(origin, &target).is_some())
    }
}
