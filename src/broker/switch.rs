//! The operator's switch on all writes.

use super::Broker;
use crate::{
    evidence::{Entry, Verdict},
    ledger::{LedgerError, Stop, clock},
};

impl Broker {
    /// Once a stop returns, no write is admitted. Gives the stop that was in force before.
    pub async fn switch_writes(
        &self,
        stop: bool,
        note: String,
    ) -> Result<Option<Stop>, LedgerError> {
        let time = clock::now();
        let wanted = stop.then(|| Stop {
            since: time,
            note: note.clone(),
        });
        let before = self.ledger.switch_writes(wanted).await?;
        self.announce_closing();
        if before.is_some() != stop {
            self.audit.record(&Entry {
                time,
                decision: &self.audit.new_decision(),
                verdict: if stop {
                    Verdict::Stopped
                } else {
                    Verdict::Resumed
                },
                message: Some(&note),
                ..Entry::default()
            });
        }
        Ok(before)
    }
}
