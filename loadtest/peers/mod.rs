//! The proxies under test. A new one is a file here, a variant, and its arm in `start`.

pub mod effectgate;
mod squid;

use std::sync::Arc;

use anyhow::Result;
use clap::ValueEnum;

use crate::client::Route;
use crate::origin::Origin;
use crate::process::Process;

#[derive(Clone, Copy, ValueEnum)]
pub enum Peer {
    Effectgate,
    Squid,
}

/// A running peer, which adds the origin's credential to what it lets through.
pub struct Proxy {
    pub process: Process,
    pub route: Arc<Route>,
    /// Whether it records each write durably.
    pub keeps_ledger: bool,
}

impl Peer {
    pub async fn start(self, origin: &Origin, core: usize) -> Result<Proxy> {
        match self {
            Self::Effectgate => effectgate::start(origin, core).await,
            Self::Squid => squid::start(origin, core).await,
        }
    }
}
