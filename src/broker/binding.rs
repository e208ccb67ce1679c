//! Listeners that serve one task, and so ask for no token.

use std::{sync::Arc, time::Duration};

use super::{Broker, session::Session};
use crate::{
    effect::{Code, Refusal, TaskName},
    ledger::{GrantId, LedgerError},
};

#[derive(Clone)]
pub enum Binding {
    /// The task's latest grant. When that ends, an earlier one does not come back into use.
    Task(TaskName),
    Grant(GrantId),
}

impl Broker {
    pub(super) async fn bound_session(&self, binding: &Binding) -> Result<Arc<Session>, Refusal> {
        let grant = match binding {
            Binding::Grant(id) => Some(id.clone()),
            Binding::Task(task) => self.latest_grant(task).await?,
        };
        if let Some(grant) = grant
            && let Some(session) = self.session(grant).await?
        {
            return Ok(session);
        }
        let message = match binding {
            Binding::Task(task) => {
                format!("This listener is for the task {task}, which has no grant.")
            }
            Binding::Grant(id) => format!("This listener is for {id}, which was never issued."),
        };
        Err(Refusal::new(Code::GrantMissing, message)
            .next("Ask the operator to run `effectgate grant issue` for this task."))
    }

    async fn latest_grant(&self, task: &TaskName) -> Result<Option<GrantId>, Refusal> {
        if let Some(known) = self.sessions.latest.lock().get(task) {
            return Ok(known.clone());
        }
        Ok(Box::pin(self.load_latest_grant(task)).await?)
    }

    async fn load_latest_grant(&self, task: &TaskName) -> Result<Option<GrantId>, LedgerError> {
        let _changing = self.sessions.changing.lock().await;
        let record = self.ledger.task(task.clone()).await?;
        let latest = record.and_then(|record| record.latest);
        (self.sessions.latest.lock()).insert(task.clone(), latest.clone());
        Ok(latest)
    }

    /// Learns of the grants that other nodes issue, for as long as it is polled.
    pub(super) async fn follow_bound_tasks(&self) {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let tasks = Vec::from_iter(self.sessions.latest.lock().keys().cloned());
            for task in tasks {
                if self.load_latest_grant(&task).await.is_err() {
                    self.forget_latest_grant(&task).await;
                }
            }
        }
    }

    /// The ledger says which of two grants issued at once is the later, so it is asked again.
    pub(super) async fn forget_latest_grant(&self, task: &TaskName) {
        let _changing = self.sessions.changing.lock().await;
        self.sessions.latest.lock().remove(task);
    }
}
