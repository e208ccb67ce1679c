//! Metered reads: counted before they are sent, with no record to replay or to settle.

use jiff::Timestamp;

use super::{GrantId, Ledger, Result, Standing, TaskRecord, budgets, model::Charge};
use crate::{effect::Refusal, grant::Budget};

/// Proof that a unit is durably spent. If it is dropped, the unit stays spent.
pub struct Metered(Vec<Charge>);

impl Ledger {
    /// Spends one unit of the grant's task and of its ancestors, if the grant is still in force.
    pub async fn meter(
        &self,
        grant: GrantId,
        budget: Budget,
        now: Timestamp,
    ) -> Result<std::result::Result<Metered, Refusal>> {
        let spending = self.writer.apply(move |records| {
            let standing: Standing = records.require(&grant)?;
            if let Err(refusal) =
                Standing::check(standing.expires_at, standing.revoked, records.time(now))
            {
                return Ok(Err(refusal));
            }
            let mut task: TaskRecord = records.require(&standing.task)?;
            let charges = budgets::spend(records, &standing.task, &mut task, &budget)?;
            if charges.is_ok() {
                records.put(&standing.task, &task)?;
            }
            Ok(charges.map(Metered))
        });
        spending.await
    }

    /// Gives back the unit of a read that was certainly not sent.
    pub async fn unmeter(&self, Metered(charges): Metered) -> Result<()> {
        let refund = self
            .writer
            .apply(move |records| budgets::refund(records, &charges));
        refund.await
    }
}
