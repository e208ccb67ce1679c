//! A byte stream to a host. The addresses that are vetted are the ones dialled: nothing resolves twice.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{net::TcpStream, time::timeout};

use super::{BoxError, Parent, Stream, address::is_public};
use crate::effect::{Code, Origin, Refusal};

/// Name resolution and TCP, apart so that tests can watch them.
pub trait Network: Send + Sync {
    fn resolve(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>>;
    fn dial(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Stream>>;
    fn parent(&self) -> Option<&Parent>;

    /// Refuses a destination that not even a declared service may be.
    fn vet(&self, _: &Origin, _resolved: &[SocketAddr]) -> Result<(), Refusal> {
        Ok(())
    }
}

pub struct SystemNetwork {
    pub parent: Option<Parent>,
}

impl Network for SystemNetwork {
    fn resolve(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        let name = (host.to_owned(), port);
        Box::pin(async { Ok(tokio::net::lookup_host(name).await?.collect()) })
    }

    fn dial(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Stream>> {
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Stream)
        })
    }

    fn parent(&self) -> Option<&Parent> {
        self.parent.as_ref()
    }
}

pub(super) struct Dialler {
    pub origin: Origin,
    pub connect_to: Option<Origin>,
    pub may_be_private: bool,
    pub dns_timeout: Duration,
    pub network: Arc<dyn Network>,
}

impl Dialler {
    /// RFC 8305's delay before the next address is tried beside the last.
    const STAGGER: Duration = Duration::from_millis(250);
    /// Where only the parent can resolve names, every new connection may wait this out.
    const BRIEF_LOOK: Duration = Duration::from_secs(1);

    pub async fn dial(&self) -> Result<Stream, BoxError> {
        self.network.vet(&self.origin, &[])?;
        let parent = self.network.parent();
        match parent.filter(|parent| self.connect_to.is_none() && parent.carries(&self.origin)) {
            Some(parent) => self.through(parent).await,
            None => {
                let peer = self.connect_to.as_ref().unwrap_or(&self.origin);
                let addresses = self.vetted(self.resolve(peer, self.dns_timeout).await?)?;
                first_to_answer(addresses, |address| self.network.dial(address)).await
            }
        }
    }

    async fn through(&self, parent: &Parent) -> Result<Stream, BoxError> {
        let (host, port) = (self.origin.host(), self.origin.port());
        let open = async |target: String| {
            let stream = async {
                let addresses = self.resolve(&parent.origin, self.dns_timeout).await?;
                first_to_answer(addresses, |address| self.network.dial(address)).await
            };
            parent.connect(stream, &target).await
        };
        if self.origin.address().is_none() && (self.may_be_private || parent.resolves_names) {
            if !self.may_be_private {
                self.vet_by_name().await?;
            }
            return open(format!("{host}:{port}")).await;
        }
        let addresses = self.resolve(&self.origin, self.dns_timeout).await;
        let addresses = addresses.map_err(|error| {
            format!(
                "{error}; if only the parent proxy can resolve it, see parent_proxy.resolves_names"
            )
        })?;
        first_to_answer(self.vetted(addresses)?, |to| open(to.to_string())).await
    }

    /// All that can be told of a name that the parent will resolve for itself.
    async fn vet_by_name(&self) -> Result<(), Refusal> {
        const LOCAL: [&str; 5] = ["localhost", "localdomain", "local", "internal", "arpa"];
        let last_label = self.origin.host().rsplit_once('.').map(|(_, last)| last);
        if last_label.is_none_or(|last| LOCAL.contains(&last)) {
            return Err(self.private());
        }
        let patience = self.dns_timeout.min(Self::BRIEF_LOOK);
        let known = self.resolve(&self.origin, patience).await;
        self.vetted(known.unwrap_or_default()).map(drop)
    }

    async fn resolve(&self, peer: &Origin, within: Duration) -> Result<Vec<SocketAddr>, BoxError> {
        if let Some(address) = peer.address() {
            return Ok(vec![SocketAddr::new(address, peer.port())]);
        }
        let resolved = timeout(within, self.network.resolve(peer.host(), peer.port())).await;
        Ok(resolved.map_err(|_| "its name did not resolve within limits.dns_timeout")??)
    }

    fn vetted(&self, addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, Refusal> {
        let peer = self.connect_to.as_ref().unwrap_or(&self.origin);
        self.network.vet(peer, &addresses)?;
        if !self.may_be_private && !addresses.iter().all(|address| is_public(address.ip())) {
            return Err(self.private());
        }
        Ok(addresses)
    }

    fn private(&self) -> Refusal {
        let host = self.origin.host();
        let message =
            format!("{host} has a private address, which only a declared service may have.");
        Refusal::new(Code::PrivateAddress, message)
            .by("services")
            .next("Ask the operator to declare it under [services] in the settings.")
    }
}

async fn first_to_answer<F, E: Into<BoxError>>(
    addresses: Vec<SocketAddr>,
    dial: impl Fn(SocketAddr) -> F,
) -> Result<Stream, BoxError>
where
    F: Future<Output = Result<Stream, E>>,
{
    let (mut waiting, mut dialling) = (addresses.into_iter(), FuturesUnordered::new());
    let mut failure = "its name has no address".into();
    loop {
        dialling.extend(waiting.next().map(&dial));
        match timeout(Dialler::STAGGER, dialling.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(error))) => failure = error.into(),
            Ok(None) => return Err(failure),
            Err(_still_dialling) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    use super::*;

    const PARENT: &str = "10.9.9.9";

    /// Gives each answer once, and opens no socket.
    #[derive(Default)]
    struct Stub {
        answers: Mutex<Vec<&'static str>>,
        /// Addresses that were dialled, and what the parent was asked for.
        seen: Arc<Mutex<Vec<String>>>,
        parent: Option<Parent>,
    }

    impl Network for Stub {
        fn resolve(&self, _: &str, port: u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
            let answer = self.answers.lock().remove(0).split_whitespace();
            let addresses = answer.map(|ip| SocketAddr::new(ip.parse().unwrap(), port));
            let found = Some(Vec::from_iter(addresses)).filter(|all| !all.is_empty());
            Box::pin(async { found.ok_or(io::Error::other("no such name")) })
        }

        fn dial(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Stream>> {
            if address.ip().to_string() != PARENT {
                self.seen.lock().push(address.ip().to_string());
                return Box::pin(async { Err(io::ErrorKind::ConnectionRefused.into()) });
            }
            let ((near, far), seen) = (tokio::io::duplex(1024), self.seen.clone());
            tokio::spawn(async move {
                let (mut far, mut line) = (BufReader::new(far), String::new());
                far.read_line(&mut line).await.unwrap();
                seen.lock().push(line.replace(" HTTP/1.1\r\n", ""));
                far.write_all(b"HTTP/1.1 502 No\r\n\r\n").await.unwrap();
            });
            Box::pin(async { Ok(Box::new(near) as Stream) })
        }

        fn parent(&self) -> Option<&Parent> {
            self.parent.as_ref()
        }
    }

    fn parent(resolves_names: bool) -> Option<Parent> {
        Some(Parent {
            origin: Origin::parse(false, PARENT).unwrap(),
            tls: None,
            authorization: None,
            except: [".direct.test", "1.9.0.0/16"]
                .map(|text| text.parse().unwrap())
                .into(),
            resolves_names,
        })
    }

    /// What was seen of one attempt, or `private` if the guard stopped it.
    async fn attempt(
        parent: Option<Parent>,
        host: &str,
        answer: &'static str,
        may_be_private: bool,
    ) -> String {
        let network = Arc::new(Stub {
            answers: vec![answer].into(),
            parent,
            ..Stub::default()
        });
        let dialler = Dialler {
            origin: Origin::parse(true, host).unwrap(),
            connect_to: None,
            may_be_private,
            dns_timeout: Duration::from_secs(60),
            network: network.clone(),
        };
        let refusal = dialler.dial().await.err().unwrap().downcast::<Refusal>();
        let mut seen = network.seen.lock().clone();
        if refusal.is_ok_and(|refusal| refusal.code == Code::PrivateAddress) {
            seen.push("private".into());
        }
        seen.join(", ")
    }

    #[tokio::test]
    async fn a_name_that_turns_private_is_not_dialled() {
        for (answer, seen) in [
            ("1.2.3.4 1.2.3.5", "1.2.3.4, 1.2.3.5"),
            ("10.0.0.1", "private"),
            ("1.2.3.4 ::ffff:127.0.0.1", "private"),
        ] {
            assert_eq!(attempt(None, "docs.example.com", answer, false).await, seen);
        }
    }

    #[tokio::test]
    async fn only_a_declared_service_may_be_a_private_literal() {
        let mapped = "[::ffff:10.0.0.1]";
        assert_eq!(attempt(None, mapped, "", false).await, "private");
        assert_eq!(attempt(None, "10.0.0.1", "", true).await, "10.0.0.1");
    }

    #[tokio::test]
    async fn a_parent_is_asked_for_the_address_that_was_vetted() {
        for (host, answer, declared, seen) in [
            ("a.test", "1.2.3.4", false, "CONNECT 1.2.3.4:443"),
            (
                "a.test",
                "2606:2800::1",
                false,
                "CONNECT [2606:2800::1]:443",
            ),
            ("a.test", "1.2.3.4 10.0.0.1", false, "private"),
            ("a.test", "", false, ""),
            ("10.0.0.1", "", false, "private"),
            ("a.test", "", true, "CONNECT a.test:443"),
            ("a.direct.test", "1.2.3.4", false, "1.2.3.4"),
            ("a.direct.test", "10.0.0.1", false, "private"),
            ("indirect.test", "1.2.3.4", false, "CONNECT 1.2.3.4:443"),
            ("1.9.1.1", "", false, "1.9.1.1"),
            ("localhost", "127.0.0.1", true, "127.0.0.1"),
        ] {
            let attempt = attempt(parent(false), host, answer, declared);
            assert_eq!(attempt.await, seen, "{host} at {answer}");
        }
    }

    #[tokio::test]
    async fn a_parent_that_resolves_is_given_no_name_known_to_be_private() {
        for (host, answer, seen) in [
            ("a.test", "", "CONNECT a.test:443"),
            ("a.test", "1.2.3.4", "CONNECT a.test:443"),
            ("a.test", "10.0.0.1", "private"),
            ("10.0.0.1", "", "private"),
            ("intranet", "", "private"),
            ("wiki.corp.internal", "", "private"),
        ] {
            let attempt = attempt(parent(true), host, answer, false);
            assert_eq!(attempt.await, seen, "{host} at {answer}");
        }
    }
}
