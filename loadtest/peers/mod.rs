//! The proxies under test. A new one is a file here, a variant, and its arm in `start`.

mod crowd;
pub mod effectgate;
mod haproxy;
mod mitmproxy;
mod nginx;
mod squid;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use clap::ValueEnum;

use crate::client::Route;
use crate::origin::{Origin, authority, leaf};
use crate::process::{Home, Process, free_address};
use crate::workloads::Workload;
use crowd::Crowd;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Peer {
    Effectgate,
    Squid,
    Nginx,
    Haproxy,
    Mitmproxy,
    /// effectgate with 10,000 more live tasks
    Tasks,
    /// effectgate with 1,000 rules in the grant
    Rules,
    /// effectgate with a million rows in its ledger
    Rows,
}

/// How a proxy treats the origin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Passage {
    Plain,
    /// To all but effectgate the same as `Plain`.
    Forge,
    /// It copies the client's TLS unread.
    Opaque,
}

/// A running peer, which adds the origin's credential to what it intercepts.
pub struct Proxy {
    pub process: Process,
    pub route: Arc<Route>,
    /// Whether it records each write durably.
    pub keeps_ledger: bool,
}

impl Proxy {
    fn without_ledger(process: Process, route: Route) -> Self {
        Self {
            process,
            route: route.into(),
            keeps_ledger: false,
        }
    }
}

impl Peer {
    pub fn offers(self, workload: Workload) -> bool {
        let passage = workload.passage();
        match self {
            // It keeps a second connection for each, to the origin, and would run out of descriptors.
            Self::Mitmproxy if matches!(workload, Workload::Memory) => false,
            Self::Effectgate | Self::Squid | Self::Haproxy => true,
            Self::Nginx | Self::Mitmproxy => passage != Passage::Opaque,
            Self::Tasks | Self::Rules | Self::Rows => passage == Passage::Plain,
        }
    }

    pub async fn start(self, origin: &Origin, core: usize, passage: Passage) -> Result<Proxy> {
        let crowd = match self {
            Self::Squid => return squid::start(origin, core, passage).await,
            Self::Nginx => return nginx::start(origin, core).await,
            Self::Haproxy => return haproxy::start(origin, core, passage).await,
            Self::Mitmproxy => return mitmproxy::start(origin, core).await,
            Self::Effectgate => Crowd::None,
            Self::Tasks => Crowd::Tasks,
            Self::Rules => Crowd::Rules,
            Self::Rows => Crowd::Rows,
        };
        let proxy = effectgate::start(origin, core, passage, crowd).await?;
        crowd.gather(&proxy).await?;
        Ok(proxy)
    }
}

/// A home for a reverse proxy, with `front.pem` to show and `origin-ca.pem` to trust.
fn fixed_front(origin: &Origin) -> Result<(Home, SocketAddr, Route)> {
    let (home, address, ca) = (Home::new()?, free_address()?, authority("front CA")?);
    home.write("front.pem", leaf(&ca)?)?;
    home.write("origin-ca.pem", &origin.ca_pem)?;
    let route = Route::new(origin.address, ca.pem().as_bytes())?;
    Ok((home, address, route.through(address, &[])))
}
