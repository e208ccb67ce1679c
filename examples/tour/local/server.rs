//! An HTTP server on loopback whose handler is an ordinary blocking function.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// An error closes the connection without an answer.
pub type Answer = Result<Response<Body>>;

/// Every request carries the client's `SocketAddr` as an extension.
pub trait Handler: Fn(Request<Bytes>) -> Answer + Send + Sync + 'static {}
impl<F: Fn(Request<Bytes>) -> Answer + Send + Sync + 'static> Handler for F {}

/// Serves until it is dropped.
pub struct Server {
    pub address: SocketAddr,
    runtime: Option<Runtime>,
}

impl Server {
    pub fn start(tls: Option<Arc<ServerConfig>>, handler: impl Handler) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let address = listener.local_addr()?;
        let handler = Arc::new(handler);
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(socket, tls.clone(), handler.clone()));
            }
        });
        let runtime = Some(runtime);
        Ok(Self { address, runtime })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // A plain drop would wait for handlers that are still blocked.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

pub fn answer(status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Answer {
    let mut response = Response::builder().status(status);
    for (name, value) in headers {
        response = response.header(*name, *value);
    }
    let body = Full::new(body.into()).map_err(|never| match never {});
    Ok(response.body(body.boxed_unsync())?)
}

/// A header's value, or the empty string.
pub fn header<'a>(request: &'a Request<Bytes>, name: &str) -> &'a str {
    let value = request.headers().get(name);
    value.and_then(|value| value.to_str().ok()).unwrap_or("")
}

async fn serve(
    socket: TcpStream,
    tls: Option<Arc<ServerConfig>>,
    handler: Arc<impl Handler>,
) -> Result<()> {
    socket.set_nodelay(true)?;
    let peer = socket.peer_addr()?;
    let stream = match tls {
        Some(tls) => Either::Left(TlsAcceptor::from(tls).accept(socket).await?),
        None => Either::Right(socket),
    };
    let service = service_fn(move |request: Request<Incoming>| {
        let handler = handler.clone();
        async move {
            let (mut head, body) = request.into_parts();
            head.extensions.insert(peer);
            // A request whose body breaks off has still arrived, so the handler hears of it.
            let body = body.collect().await.unwrap_or_default().to_bytes();
            tokio::task::spawn_blocking(move || handler(Request::from_parts(head, body))).await?
        }
    });
    let mut http = http1::Builder::new();
    http.max_headers(1000);
    Ok(http.serve_connection(TokioIo::new(stream), service).await?)
}
