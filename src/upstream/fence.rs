//! Keeps every request of a sandbox from the operator's listeners, whatever a grant or a service names.

use std::{
    io,
    net::{IpAddr, SocketAddr, UdpSocket},
};

use futures_util::future::BoxFuture;

use super::{Network, Parent, Stream};
use crate::effect::{Code, Origin, Refusal};

/// A network without what is behind its fences.
pub struct Fenced<N> {
    pub network: N,
    pub fences: Vec<Fence>,
}

#[derive(Clone)]
pub struct Fence {
    /// The table of the settings that makes the listener.
    pub table: &'static str,
    pub name: &'static str,
    pub listener: SocketAddr,
    pub url: Origin,
}

impl<N: Network> Network for Fenced<N> {
    fn vet(&self, origin: &Origin, addresses: &[SocketAddr]) -> Result<(), Refusal> {
        if let Some(fence) = self.fences.iter().find(|it| it.stops(origin, addresses)) {
            let message = format!("{origin} is {}, which no task may reach.", fence.name);
            return Err(Refusal::new(Code::PrivateAddress, message)
                .by(fence.table)
                .next("Leave it to the operator."));
        }
        self.network.vet(origin, addresses)
    }

    fn resolve(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        self.network.resolve(host, port)
    }

    fn dial(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Stream>> {
        self.network.dial(address)
    }

    fn parent(&self) -> Option<&Parent> {
        self.network.parent()
    }
}

impl Fence {
    fn stops(&self, origin: &Origin, addresses: &[SocketAddr]) -> bool {
        let same_host = origin.host() == self.url.host()
            || origin.is_loopback() && self.url.is_loopback() && origin.address().is_none();
        let literal = origin.address().map(|ip| (ip, origin.port()).into());
        same_host && origin.port() == self.url.port()
            || addresses.iter().chain(&literal).any(|it| self.is_at(*it))
    }

    fn is_at(&self, address: SocketAddr) -> bool {
        let (ip, own) = (
            address.ip().to_canonical(),
            self.listener.ip().to_canonical(),
        );
        // The unspecified address dials this machine, and listens on all of its addresses.
        address.port() == self.listener.port()
            && (ip == own || ip.is_unspecified() || own.is_unspecified() && is_local(ip))
    }
}

/// Only an address of this machine can be bound. Nothing is sent.
fn is_local(ip: IpAddr) -> bool {
    let bound = UdpSocket::bind((ip, 0));
    !bound.is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::upstream::SystemNetwork;

    /// Vetting neither resolves nor dials.
    fn passes(listener: &str, name: &str, resolved: &str) -> bool {
        let fenced = Fenced {
            network: SystemNetwork { parent: None },
            fences: vec![Fence {
                table: "review",
                name: "the review page",
                listener: listener.parse().unwrap(),
                url: Origin::parse(true, "review.example.com").unwrap(),
            }],
        };
        let addresses = Vec::from_iter(resolved.parse().ok());
        let origin = Origin::parse(true, name).unwrap();
        fenced.vet(&origin, &addresses).is_ok()
    }

    #[test]
    fn every_way_to_name_the_page_is_refused() {
        let page = "127.0.0.1:3129";
        for resolved in [page, "[::ffff:127.0.0.1]:3129", "0.0.0.0:3129", "[::]:3129"] {
            assert!(!passes(page, "wiki.example.com:3129", resolved));
        }
        assert!(!passes(page, page, ""));
        assert!(!passes(page, "Review.example.com.", ""));
        assert!(!passes("0.0.0.0:3129", "127.0.0.2:3129", ""));

        assert!(passes(page, "127.0.0.2:3129", ""));
        assert!(passes(page, "wiki.example.com:3130", "127.0.0.1:3130"));
        assert!(passes(page, "review.example.com:8443", ""));
    }
}
