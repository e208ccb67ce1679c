//! What a client sends on an open connection may be a write, so a label or a stop closes that too.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU64, Ordering},
};

use crate::{
    broker::{Broker, session::Session},
    effect::Refusal,
    grant::{Conditions, Scope},
};

pub struct Gate {
    broker: Arc<Broker>,
    session: Arc<Session>,
    conditions: Vec<Arc<Conditions>>,
    /// The broker's count of closings at which it was last found open.
    open_at: AtomicU64,
    closed: OnceLock<Refusal>,
}

impl Gate {
    pub fn new(broker: &Arc<Broker>, session: &Arc<Session>, scope: &Scope) -> Self {
        Self {
            broker: broker.clone(),
            session: session.clone(),
            conditions: scope.conditions().to_vec(),
            open_at: u64::MAX.into(),
            closed: OnceLock::new(),
        }
    }

    /// Once closed it stays so. It asks the ledger only when something may have closed it.
    pub async fn check(&self) -> Result<(), Refusal> {
        let announced = self.broker.closings.load(Ordering::SeqCst);
        // News of a label that was gained on another node could come too late.
        let may_be_stale = self.broker.ledger.cluster().is_some()
            && self.conditions.iter().any(|rule| rule.can_close());
        if may_be_stale || self.open_at.load(Ordering::SeqCst) != announced {
            match self.ask().await {
                Ok(()) => self.open_at.store(announced, Ordering::SeqCst),
                Err(refusal) => drop(self.closed.set(refusal)),
            }
        }
        self.closed.get().cloned().map_or(Ok(()), Err)
    }

    /// Never returns once it is closed: whoever ends the connection gives the reason.
    pub async fn pass(&self) {
        if self.check().await.is_err() {
            std::future::pending().await
        }
    }

    async fn ask(&self) -> Result<(), Refusal> {
        if let Some(stop) = self.broker.ledger.stop().await? {
            return Err(stop.refusal());
        }
        for rule in self.conditions.iter().filter(|rule| rule.can_close()) {
            let carried = self.broker.carried(&self.session).await?;
            rule.check_open(&self.session.grant.task, &carried)?;
        }
        Ok(())
    }
}
