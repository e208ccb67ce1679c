//! The connections of the review page and the monitor. They are few and short, so that they can't
//! take the proxy's files.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use crate::upstream::{BoxError, Fence, Stream};

const MOST_CONNECTIONS: usize = 128;
/// Room for the slowest diff.
const LONGEST_CONNECTION: Duration = Duration::from_secs(120);

/// Binds what the settings' `table` asks for. No task may reach it, so it comes with its fence.
pub(super) async fn bind(
    address: SocketAddr,
    table: &'static str,
    name: &'static str,
) -> anyhow::Result<(TcpListener, Fence)> {
    let listener = TcpListener::bind(address).await.with_context(|| {
        format!("{name} can't have {address}; `listen` under [{table}] chooses another address")
    })?;
    let address = listener.local_addr()?;
    let fence = Fence {
        table,
        name,
        listener: address,
        url: crate::effect::Origin::parse(false, &address.to_string())?,
    };
    Ok((listener, fence))
}

/// Accepts connections for as long as it is polled. `patience` is for a handshake, and for a head.
pub(super) async fn serve(
    mut listener: TcpListener,
    tls: Option<TlsAcceptor>,
    routes: Router,
    patience: Duration,
) {
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    loop {
        let place = room.clone().acquire_owned().await;
        let (stream, _) = Listener::accept(&mut listener).await;
        let serving = connection(stream, tls.clone(), routes.clone(), patience);
        tokio::spawn(async move { drop((timeout(LONGEST_CONNECTION, serving).await, place)) });
    }
}

async fn connection(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    routes: Router,
    patience: Duration,
) -> Result<(), BoxError> {
    let stream: Stream = match tls {
        Some(tls) => Box::new(timeout(patience, tls.accept(stream)).await??),
        None => Box::new(stream),
    };
    let serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(patience)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    Ok(serving.await?)
}
