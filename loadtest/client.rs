//! An HTTPS client that knows the right answer to each request, and accepts no other.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::origin;

/// A request, and the answer that it must get.
#[derive(Clone)]
pub struct Exchange {
    pub method: Method,
    pub path: String,
    pub body: Bytes,
    pub status: StatusCode,
    pub answer: Bytes,
}

/// A way to reach the origin.
pub struct Route {
    dial: SocketAddr,
    authority: String,
    tls: TlsConnector,
    /// The CONNECT requests to take turns with; none on a direct route.
    tunnels: Vec<String>,
    authorization: Option<String>,
}

impl Route {
    pub fn new(origin: SocketAddr, trusted_pem: &[u8]) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(trusted_pem).flatten());
        // Every proxy gets the same full handshake, whatever else it supports.
        let mut provider = aws_lc_rs::default_provider();
        provider.kx_groups = vec![aws_lc_rs::kx_group::X25519];
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self {
            dial: origin,
            authority: format!("{}:{}", origin::HOST, origin.port()),
            tls: Arc::new(config).into(),
            tunnels: Vec::new(),
            authorization: None,
        })
    }

    pub fn with_credential(mut self, credential: &str) -> Self {
        self.authorization = Some(format!("Bearer {credential}"));
        self
    }

    /// Tunnels through `proxy`. Each of `identities` is the header lines of one kind of client.
    pub fn through(mut self, proxy: SocketAddr, identities: &[String]) -> Self {
        let to = &self.authority;
        let request = |lines| format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{lines}\r\n");
        self.tunnels = identities.iter().map(request).collect();
        self.dial = proxy;
        self
    }

    pub async fn connect(&self, identity: usize) -> Result<Connection> {
        let mut socket = TcpStream::connect(self.dial).await?;
        socket.set_nodelay(true)?;
        if let Some(identity) = identity.checked_rem(self.tunnels.len()) {
            socket.write_all(self.tunnels[identity].as_bytes()).await?;
            let mut head = Vec::with_capacity(1024);
            while !head.contains_str("\r\n\r\n") && socket.read_buf(&mut head).await? > 0 {}
            let open = head.starts_with(b"HTTP/1.1 200");
            ensure!(open, "CONNECT was answered with {:?}", head.as_bstr());
        }
        let stream = self.tls.connect(origin::HOST.try_into()?, socket).await?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Connection {
            sender,
            authority: self.authority.clone(),
            authorization: self.authorization.clone(),
        })
    }
}

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    authority: String,
    authorization: Option<String>,
}

impl Connection {
    /// Sends the request, and compares the status and every byte of the answer.
    pub async fn check(&mut self, exchange: &Exchange) -> Result<()> {
        let Exchange { method, path, .. } = exchange;
        let (head, mut body) = self.send(exchange).await?.into_parts();
        let status = head.status;
        let mut expected = &exchange.answer[..];
        while let Some(frame) = body.frame().await {
            let data = frame?.into_data().unwrap_or_default();
            let start = data[..data.len().min(500)].as_bstr();
            let right = expected.starts_with(&data);
            ensure!(right, "{method} {path} got {status} with {start:?}");
            expected = &expected[data.len()..];
        }
        ensure!(status == exchange.status, "{method} {path} got {status}");
        ensure!(expected.is_empty(), "{method} {path} was cut short");
        Ok(())
    }

    /// Sends a request that effectgate must refuse with this code.
    pub async fn check_refused(&mut self, exchange: &Exchange, code: &str) -> Result<()> {
        let (head, body) = self.send(exchange).await?.into_parts();
        body.collect().await?;
        let (path, got) = (&exchange.path, head.headers.get("effectgate-code"));
        let right = got.is_some_and(|got| got == code);
        ensure!(right, "{path} got {} with {got:?}, not {code}", head.status);
        Ok(())
    }

    pub async fn send(&mut self, exchange: &Exchange) -> Result<Response<Incoming>> {
        let mut request = Request::builder()
            .method(&exchange.method)
            .uri(&exchange.path);
        request = request.header(HOST, &self.authority);
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        if !exchange.body.is_empty() {
            request = request.header(CONTENT_TYPE, "application/json");
        }
        let request = request.body(Full::new(exchange.body.clone()))?;
        self.sender.ready().await?;
        Ok(self.sender.send_request(request).await?)
    }
}
