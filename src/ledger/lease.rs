//! Lets one node at a time do something outside the ledger, such as spend a refresh token.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Ledger, Result, clock, records::Records};

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub(super) struct Leased {
    holder: u64,
    until: Timestamp,
}

/// Ends when it is dropped, or by itself if its node dies.
pub struct Lease<'l> {
    ledger: &'l Ledger,
    name: String,
    holder: u64,
}

impl Ledger {
    /// Waits for its turn. `None` if the store is not shared, so that there is nobody to wait for.
    pub async fn lease(&self, name: &str, longest: Duration) -> Result<Option<Lease<'_>>> {
        if self.cluster().is_none() {
            return Ok(None);
        }
        let lease = Lease {
            ledger: self,
            name: name.into(),
            holder: fastrand::u64(..),
        };
        let (name, holder) = (lease.name.clone(), lease.holder);
        let take = move |records: &mut Records<'_>| {
            let now = records.time(clock::now());
            let is_free = (records.get::<Leased>(&name)?).is_none_or(|held| held.until <= now);
            if is_free {
                let until = now.checked_add(longest).unwrap_or(now);
                records.put(name.as_str(), &Leased { holder, until })?;
            }
            Ok(is_free)
        };
        while !self.writer.apply(take.clone()).await? {
            tokio::time::sleep(ASK_AGAIN_AFTER).await;
        }
        Ok(Some(lease))
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let (name, holder) = (self.name.clone(), self.holder);
        drop(self.ledger.writer.apply(move |records| {
            if (records.get::<Leased>(&name)?).is_some_and(|held| held.holder == holder) {
                records.remove::<Leased>(&name);
            }
            Ok(())
        }));
    }
}
