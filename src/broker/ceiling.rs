//! Holds grants against the ceiling, when they are issued and when they are loaded.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Broker, GrantError};
use crate::{
    effect::{Code, Digest, Refusal},
    evidence::{Entry, Verdict},
    grant::{Ceiling, Excepted, Grant, Occasion},
    ledger::{GrantId, LedgerError, Policy, clock},
};

/// Gives the ceiling in force, or says why it can't be read.
pub type ReadCeiling = Box<dyn Fn() -> Result<Arc<Ceiling>, String> + Send + Sync>;

/// The terms on which a grant is admitted.
pub(super) struct Terms {
    pub excepted: Vec<Excepted>,
    /// With the digest of the very ceiling that admitted it.
    pub policy: Policy,
}

impl Broker {
    /// `text` is the grant's own.
    pub(super) fn under_ceiling(
        &self,
        grant: &Grant,
        text: &str,
        is_surveyed: bool,
    ) -> Result<Terms, GrantError> {
        let (mut excepted, mut policy) = (Vec::new(), self.setup().policy.clone());
        if let Some(ceiling) = self.ceiling()? {
            let now = clock::now();
            excepted = ceiling.admit(grant, text, Occasion { now, is_surveyed })?;
            policy.ceiling = Some(Digest::sha256(ceiling.text()));
        }
        Ok(Terms { excepted, policy })
    }

    pub(super) fn ceiling(&self) -> Result<Option<Arc<Ceiling>>, GrantError> {
        let read = self.setup().ceiling.as_ref().map(|read| read());
        read.transpose().map_err(GrantError::Ceiling)
    }

    /// For a grant that an earlier ceiling admitted. Gives the time at which it now ends.
    pub(super) async fn still_under_ceiling(
        &self,
        id: &GrantId,
        grant: &Grant,
        expires_at: Timestamp,
    ) -> Result<Timestamp, Refusal> {
        let Terms { excepted, policy } = self.under_ceiling(grant, "", true).map_err(|error| {
            tracing::warn!(grant = %id, %error, "a stored grant is refused");
            let message = match error {
                GrantError::Mistake(mistake) => {
                    format!("This task's grant no longer holds: {mistake}.")
                }
                _ => "The ceiling can't be read, so this task's grant can't be checked.".into(),
            };
            Refusal::new(Code::GrantRevoked, message)
                .by("ceiling")
                .next("Stop, and report what is done. Ask the operator for a new grant.")
        })?;
        self.note_exceptions(id, grant, &excepted).await?;
        self.ledger
            .note_policy(grant.task.clone(), policy, clock::now());
        Ok(Excepted::cut_short(&excepted, expires_at))
    }

    /// Durable before the grant can be used.
    pub(super) async fn note_exceptions(
        &self,
        id: &GrantId,
        grant: &Grant,
        excepted: &[Excepted],
    ) -> Result<(), LedgerError> {
        for used in excepted {
            let (task, now) = (grant.task.clone(), clock::now());
            let noting = self
                .ledger
                .note_exception(task, id.clone(), used.clone(), now);
            if noting.await? {
                let message = used.to_string();
                let entry = Entry {
                    grant: Some(id),
                    message: Some(&message),
                    ..Entry::default()
                };
                self.note(Verdict::Excepted, &grant.task, entry);
            }
        }
        Ok(())
    }
}
