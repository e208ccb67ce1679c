//! The CI identity tokens that have been exchanged, and what each job asked for.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Ledger, Result, records::Records};
use crate::effect::Digest;

/// A job may get further tokens for as long as it runs, which on GitHub is up to five days.
const LONGEST_JOB: SignedDuration = SignedDuration::from_hours(6 * 24);

#[derive(Clone)]
pub struct Spending {
    pub token: Digest,
    /// The job that the token is of, where its claims say.
    pub job: Option<Digest>,
    /// The values that the job gave.
    pub inputs: Digest,
    pub valid_until: Timestamp,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Spent {
    Now,
    Before,
    /// The job has asked for other values.
    OnOtherInputs,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Exchanged {
    key: Digest,
    inputs: Digest,
    keep_until: Timestamp,
}

impl Ledger {
    /// Of any number of calls for one token, one gets [`Spent::Now`].
    pub async fn spend_identity(&self, spending: Spending) -> Result<Spent> {
        self.writer
            .apply(move |records| spend(records, spending))
            .await
    }

    /// For a token that certainly bought nothing. Its job stays held to its values.
    pub async fn forget_identities(&self, keys: Vec<Digest>) -> Result<()> {
        let forget = move |records: &mut Records<'_>| {
            keys.iter().for_each(|key| records.remove::<Exchanged>(key));
            Ok(())
        };
        self.writer.apply(forget).await
    }

    /// Goes by each token's own life, so that no setting makes one usable twice.
    pub(super) async fn expire_identities(&self, now: Timestamp) -> Result<()> {
        let all = self.read(|records| records.scan::<Exchanged>("")).await?;
        let due = all.iter().filter(|record| record.keep_until < now);
        for some in Vec::from_iter(due.map(|record| record.key)).chunks(super::retention::AT_ONCE) {
            self.forget_identities(some.to_vec()).await?;
        }
        Ok(())
    }
}

fn spend(records: &mut Records<'_>, spending: Spending) -> Result<Spent> {
    let Spending { token, inputs, .. } = spending;
    if records.get::<Exchanged>(&token)?.is_some() {
        return Ok(Spent::Before);
    }
    if let Some(job) = spending.job
        && let Some(earlier) = records.get::<Exchanged>(&job)?
        && earlier.inputs != inputs
    {
        return Ok(Spent::OnOtherInputs);
    }
    let keep_until = (spending.valid_until.checked_add(LONGEST_JOB)).unwrap_or(Timestamp::MAX);
    for key in std::iter::once(token).chain(spending.job) {
        records.put(
            &key,
            &Exchanged {
                key,
                inputs,
                keep_until,
            },
        )?;
    }
    Ok(Spent::Now)
}
