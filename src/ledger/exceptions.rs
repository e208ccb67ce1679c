//! The exceptions to the ceiling that a task's grants have needed.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GrantId, Ledger, Result, TaskRecord};
use crate::{
    effect::{Rfc3339, TaskName},
    grant::Excepted,
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExceptionUse {
    pub grant: GrantId,
    #[schemars(with = "Rfc3339")]
    pub at: Timestamp,
    #[serde(flatten)]
    pub exception: Excepted,
}

impl Ledger {
    /// False if the task's record has it for this grant already.
    pub async fn note_exception(
        &self,
        name: TaskName,
        grant: GrantId,
        exception: Excepted,
        at: Timestamp,
    ) -> Result<bool> {
        let noting = self.writer.apply(move |records| {
            let mut task: TaskRecord = records.require(&name)?;
            let is_same =
                |known: &ExceptionUse| known.grant == grant && known.exception == exception;
            if task.exceptions.iter().any(is_same) {
                return Ok(false);
            }
            task.exceptions.push(ExceptionUse {
                grant,
                at,
                exception,
            });
            records.put(&name, &task).map(|()| true)
        });
        noting.await
    }
}

impl std::fmt::Display for ExceptionUse {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.0}  {}  {}", self.at, self.grant, self.exception)
    }
}
