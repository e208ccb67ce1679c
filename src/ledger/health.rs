//! What monitoring asks of the ledger.

use jiff::Timestamp;
use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    histogram::{Histogram, exponential_buckets},
};

use super::{
    Ledger, Result, Standing, State,
    model::{Doubted, Unresolved},
};

/// Of this process alone.
#[derive(Clone)]
pub struct Meters {
    pub commit_seconds: Histogram,
    pub failed_commits: Counter,
    /// How often an effect has been settled or resolved as each state.
    pub outcomes: Family<[(&'static str, String); 1], Counter>,
}

impl Meters {
    pub(super) fn new() -> Self {
        let meters = Self {
            commit_seconds: Histogram::new(exponential_buckets(0.000_25, 2.0, 16)),
            failed_commits: Counter::default(),
            outcomes: Family::default(),
        };
        // A rate can't show a series' first event unless the series was there before it.
        for state in [State::Committed, State::Failed, State::Unknown] {
            meters.outcome(state);
        }
        meters
    }

    pub(super) fn outcome(&self, state: State) -> Counter {
        (self.outcomes).get_or_create_owned(&[("state", state.to_string())])
    }
}

impl Ledger {
    pub fn meters(&self) -> &Meters {
        &self.meters
    }

    /// A durable commit that changes nothing.
    pub async fn try_commit(&self) -> Result<()> {
        let touch = self.writer.apply(|records| {
            records.touch();
            Ok(())
        });
        touch.await
    }

    pub async fn count_unknown(&self) -> Result<usize> {
        self.read(|records| {
            Ok(records.scan::<Unresolved>("")?.len() + records.scan::<Doubted>("")?.len())
        })
        .await
    }

    /// When the last of the grants that are live at `now` will end.
    pub async fn last_expiry(&self, now: Timestamp) -> Result<Option<Timestamp>> {
        self.read(move |records| {
            let standing = records.scan::<Standing>("")?.into_iter();
            let live = standing.filter(|it| !it.revoked && it.expires_at > now);
            Ok(live.map(|it| it.expires_at).max())
        })
        .await
    }
}
