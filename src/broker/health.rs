//! Whether the broker can serve, and what it has served.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use super::Broker;
use crate::{effect::Code, evidence::Verdict};

const LEDGER_PATIENCE: Duration = Duration::from_secs(2);

/// A small commit can fit into pages that the ledger has already, on a disk that is otherwise full.
const LEAST_FREE_BYTES: u64 = 1 << 20;

const VERDICTS: [Verdict; 4] = [
    Verdict::Allowed,
    Verdict::Refused,
    Verdict::Replayed,
    Verdict::Abandoned,
];

/// A cell for each verdict and code, so that counting a request is one atomic add.
pub struct Requests([[AtomicU64; Code::ALL.len() + 1]; VERDICTS.len()]);

impl Broker {
    /// What keeps it from serving, if anything. The ledger is tried with a real commit, so that
    /// a broker which gets no traffic while it is unready still finds out that it has recovered.
    pub async fn faults(&self) -> Vec<&'static str> {
        let free = rustix::fs::statvfs(&self.scratch);
        let is_full =
            free.is_ok_and(|it| it.f_bavail.saturating_mul(it.f_frsize) < LEAST_FREE_BYTES);
        let commit = tokio::time::timeout(LEDGER_PATIENCE, self.ledger.try_commit()).await;
        let faults = [
            (is_full, "the disk of state_dir is full"),
            (!matches!(commit, Ok(Ok(()))), "the ledger can't be written"),
            (
                self.audit.ready().is_err(),
                "the audit log can't be written",
            ),
            (!self.is_in_touch(), "the database can't be reached"),
        ];
        let found = faults.into_iter().filter(|(is_so, _)| *is_so);
        found.map(|(_, fault)| fault).collect()
    }

    pub fn requests(&self) -> &Requests {
        &self.requests
    }

    pub fn writes_in_flight(&self) -> usize {
        self.flights.count()
    }
}

impl Requests {
    pub(super) fn new() -> Self {
        Self(VERDICTS.map(|_| std::array::from_fn(|_| AtomicU64::new(0))))
    }

    pub(super) fn count(&self, verdict: Verdict, code: Option<Code>) {
        if let Some(row) = VERDICTS.iter().position(|known| *known == verdict) {
            let column = code.map_or(0, |code| code as usize + 1);
            self.0[row][column].fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn counts(&self) -> impl Iterator<Item = (Verdict, Option<Code>, u64)> {
        (VERDICTS.into_iter().zip(&self.0)).flat_map(|(verdict, row)| {
            let codes = std::iter::once(None).chain(Code::ALL.iter().copied().map(Some));
            (codes.zip(row)).map(move |(code, cell)| (verdict, code, cell.load(Ordering::Relaxed)))
        })
    }
}
