//! Holds a permitted request to its rules' conditions, and gives the task the labels of what it reads.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering},
};

use parking_lot::Mutex;

use super::{Broker, GrantError, sequence::Exchange, session::Session};
use crate::{
    effect::Refusal,
    evidence::{Entry, Verdict},
    grant::{Carried, Grant, Label, Permit, Scope},
    ledger::Lineage,
};

/// What the broker remembers of one task's labels, so that its reads need not wait for the ledger.
#[derive(Default)]
pub struct Labels {
    /// Durable, and announced to every task that inherits them.
    gained: Mutex<BTreeSet<Label>>,
    /// With the number of announcements at which the ledger was asked.
    carried: Mutex<Option<(u64, Arc<Carried>)>>,
}

impl Exchange<'_> {
    /// The request is fixed by now, so nothing that the task reads later can be in it.
    pub async fn heed(&mut self, permit: &Permit) -> Result<(), Refusal> {
        let (broker, session, scope) = (self.broker, self.session, permit.scope());
        // For a write, the transaction that admits it has the last word, and may yet replay it.
        if matches!(permit, Permit::Read(_)) {
            broker.check_open(session, scope).await?;
        }
        broker.rates.take(&session.grant, permit)?;
        for rule in scope.conditions() {
            if let Some(label) = &rule.label {
                broker.gain(session, label, &rule.place).await?;
            }
        }
        Ok(())
    }
}

impl Broker {
    pub(super) async fn check_open(&self, session: &Session, scope: &Scope) -> Result<(), Refusal> {
        if !scope.can_close() {
            return Ok(());
        }
        scope.check_open(&session.grant.task, &*self.carried(session).await?)
    }

    pub(super) async fn carried(&self, session: &Session) -> Result<Arc<Carried>, Refusal> {
        let remembered = &session.share.labels.carried;
        let announced = self.closings.load(Ordering::SeqCst);
        // News of a label that was gained on another node could come too late.
        let is_fresh = |(at, _): &(u64, _)| *at == announced && self.ledger.cluster().is_none();
        if let Some((_, carried)) = remembered.lock().clone().filter(is_fresh) {
            return Ok(carried);
        }
        let carried = Arc::new(self.ledger.carried(session.grant.task.clone()).await?);
        *remembered.lock() = Some((announced, carried.clone()));
        Ok(carried)
    }

    async fn gain(&self, session: &Session, label: &Label, place: &str) -> Result<(), Refusal> {
        let (task, gained) = (&session.grant.task, &session.share.labels.gained);
        if gained.lock().contains(label) {
            return Ok(());
        }
        let is_new = self.ledger.gain_label(task.clone(), label.clone()).await?;
        self.announce_closing();
        gained.lock().insert(label.clone());
        if is_new {
            let entry = Entry {
                grant: Some(&session.id),
                rule: Some(place),
                message: Some(&label.to_string()),
                ..Entry::default()
            };
            self.note(Verdict::Labelled, task, entry);
        }
        Ok(())
    }

    /// A task has gained a label or joined a lineage, or writes are stopped. That is durable by now.
    pub(super) fn announce_closing(&self) {
        self.closings.fetch_add(1, Ordering::SeqCst);
    }

    /// A `deny_after` that waits for a label which nothing sets would leave its rule open unnoticed.
    pub(super) async fn check_labels(
        &self,
        grant: &Grant,
        lineage: Option<&Lineage>,
    ) -> Result<(), GrantError> {
        let ceiling = self.ceiling()?;
        let mut elsewhere =
            BTreeSet::from_iter(ceiling.iter().flat_map(|all| all.labels()).cloned());
        for task in std::iter::once(&grant.task).chain(lineage.map(|joined| &joined.parent)) {
            elsewhere.append(&mut self.ledger.labels_in_use(task.clone()).await?);
        }
        let unknown = grant.unknown_labels(&elsewhere).into_iter().next();
        unknown.map_or(Ok(()), |mistake| Err(mistake.into()))
    }
}
