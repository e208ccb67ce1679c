//! Hosts that only a grant names, on a network that opens no socket.

use std::{io, net::SocketAddr};

use futures_util::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::upstream::{Parent, Stream, provider};

/// Every name has this address, where each answer takes 45 seconds.
struct Slow(&'static str);

impl Network for Slow {
    fn resolve(&self, _: &str, port: u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        let address = SocketAddr::new(self.0.parse().unwrap(), port);
        Box::pin(async move { Ok(vec![address]) })
    }

    fn dial(&self, _: SocketAddr) -> BoxFuture<'static, io::Result<Stream>> {
        let (near, mut far) = tokio::io::duplex(1024);
        tokio::spawn(async move {
            far.read_u8().await?;
            tokio::time::sleep(Duration::from_secs(45)).await;
            far.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await
        });
        Box::pin(async { Ok(Box::new(near) as Stream) })
    }

    fn parent(&self) -> Option<&Parent> {
        None
    }
}

fn at(address: &'static str) -> Arc<Endpoint> {
    let tls = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let network = Arc::new(Slow(address));
    let endpoints = Endpoints::new(Vec::new(), tls.into(), network, Limits::default());
    let service = Service::undeclared(Origin::parse(false, "slow.example.test").unwrap());
    endpoints.unwrap().of(&service.into()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_head_that_takes_45_seconds_is_waited_for() {
    let endpoint = at("1.2.3.4");
    for purpose in [Purpose::Read, Purpose::Write] {
        let dispatch = Dispatch {
            origin: &endpoint.service.origin,
            audience: Audience::Api,
            purpose,
            patience: Patience::Response,
        };
        let response = at("1.2.3.4").send(Request::default(), None, dispatch).await;
        assert_eq!(response.unwrap().status(), StatusCode::NO_CONTENT);
    }
}

#[tokio::test]
async fn a_tunnel_meets_the_address_guard() {
    for (address, code) in [("1.2.3.4", None), ("10.0.0.1", Some(Code::PrivateAddress))] {
        let endpoint = at(address);
        let upstream = endpoint.upstream(&endpoint.service.origin).unwrap();
        let refusal = upstream.stream().await.err();
        assert_eq!(refusal.map(|refusal| refusal.code), code);
    }
}
