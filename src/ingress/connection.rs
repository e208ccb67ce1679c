//! One client connection: absolute-form requests, and at most one CONNECT with requests inside it.

use std::sync::Arc;

use http::{Method, Request, Response};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio_rustls::TlsAcceptor;

use super::{
    Proxy,
    http::Client,
    watched::{Turn, Watched},
};
use crate::{
    broker::{Caller, Tunnel},
    upstream::{Body, BoxError},
};

impl Proxy {
    pub(super) async fn proxied(
        &self,
        stream: Watched,
        turn: Arc<Turn>,
        caller: Arc<Caller>,
    ) -> Result<(), BoxError> {
        // Boxed, so that an idle tunnel does not keep the memory of the steps before it.
        let Some((mut tunnel, stream)) =
            Box::pin(self.until_connect(stream, &turn, &caller)).await?
        else {
            return Ok(());
        };
        if !tunnel.origin.tls() {
            return Box::pin(self.inside(stream, &turn, caller.inside(tunnel))).await;
        }
        turn.expect_head();
        let acceptor = TlsAcceptor::from(self.authority.load().config_for(tunnel.origin.host())?);
        let stream = Box::new(Box::pin(acceptor.accept(stream)).await?);
        turn.rest();
        tunnel.server_name = stream.get_ref().1.server_name().map(str::to_owned);
        self.inside(stream, &turn, caller.inside(tunnel)).await
    }

    async fn until_connect(
        &self,
        stream: Watched,
        turn: &Arc<Turn>,
        caller: &Arc<Caller>,
    ) -> Result<Option<(Tunnel, Watched)>, BoxError> {
        let opened = Arc::new(Mutex::new(None::<(Tunnel, OnUpgrade)>));
        let (broker, caller, slot) = (self.broker.clone(), caller.clone(), opened.clone());
        let answer = move |request: Request<Body>| {
            let (broker, caller, slot) = (broker.clone(), caller.clone(), slot.clone());
            async move {
                if request.method() != Method::CONNECT {
                    return broker.handle(caller, request).await;
                }
                let upgrade = request.extensions().get::<OnUpgrade>().cloned();
                let (head, body) = request.into_parts();
                match broker.open_tunnel(&caller, &head).await {
                    Ok(tunnel) if tunnel.is_opaque() => {
                        return broker.handle(caller, Request::from_parts(head, body)).await;
                    }
                    Ok(tunnel) => *slot.lock() = upgrade.map(|upgrade| (tunnel, upgrade)),
                    Err(refusal) => return refusal,
                }
                Response::default()
            }
        };
        self.serve_http1(stream, turn, answer).await?;
        let Some((tunnel, upgrade)) = opened.lock().take() else {
            return Ok(None);
        };
        let parts = upgrade
            .await?
            .downcast::<TokioIo<Watched>>()
            .map_err(|_| "not the stream that was served")?;
        Ok(Some((tunnel, parts.io.into_inner().after(&parts.read_buf))))
    }

    async fn inside(
        &self,
        stream: impl Client,
        turn: &Arc<Turn>,
        caller: Caller,
    ) -> Result<(), BoxError> {
        let (broker, caller) = (self.broker.clone(), Arc::new(caller));
        let answer = move |request| broker.clone().handle(caller.clone(), request);
        self.serve_http(stream, turn, answer).await
    }
}
