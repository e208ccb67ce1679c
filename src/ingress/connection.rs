//! One client connection: absolute-form requests, and at most one CONNECT with requests inside it.

use std::{convert::Infallible, sync::Arc};

use futures_util::{FutureExt, TryFutureExt};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, upgrade::OnUpgrade};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;
use tower::ServiceBuilder;
use tracing::Instrument;

use super::{
    Proxy,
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
        let acceptor = TlsAcceptor::from(self.authority.config_for(tunnel.origin.host())?);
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
        let answer = move |mut request: Request<Body>| {
            let (broker, caller, slot) = (broker.clone(), caller.clone(), slot.clone());
            async move {
                if request.method() != Method::CONNECT {
                    return broker.handle(caller, request).await;
                }
                let upgrade = hyper::upgrade::on(&mut request);
                match broker.open_tunnel(&caller, &request.into_parts().0).await {
                    Ok(tunnel) => *slot.lock() = Some((tunnel, upgrade)),
                    Err(refusal) => return refusal,
                }
                Response::default()
            }
        };
        self.http()
            .serve_connection(TokioIo::new(stream), stack(turn, answer))
            .with_upgrades()
            .await?;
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
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        turn: &Arc<Turn>,
        caller: Caller,
    ) -> Result<(), BoxError> {
        let (broker, caller) = (self.broker.clone(), Arc::new(caller));
        let answer = move |request| broker.clone().handle(caller.clone(), request);
        self.serve_http(stream, turn, answer).await
    }

    /// Serves requests until the connection ends. Each way in brings its own `answer`.
    pub(super) async fn serve_http<F: Future<Output = Response<Body>> + Send + 'static>(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        turn: &Arc<Turn>,
        answer: impl Fn(Request<Body>) -> F + Clone + Send + 'static,
    ) -> Result<(), BoxError> {
        Ok(self
            .http()
            .serve_connection(TokioIo::new(stream), stack(turn, answer))
            .await?)
    }

    /// hyper's own limits sit above ours, so that a head just past ours is told which it crossed.
    fn http(&self) -> http1::Builder {
        let limits = self.broker.limits();
        let mut http = http1::Builder::new();
        http.max_headers(limits.header_count * 2)
            .max_buf_size((limits.header_bytes * 2).max(128 * 1024))
            .header_read_timeout(None);
        http
    }
}

/// Wraps the sequence in what every listener needs: tracing, and the connection's timeouts.
fn stack<A, F>(
    turn: &Arc<Turn>,
    answer: A,
) -> TowerToHyperService<
    impl tower::Service<
        Request<Incoming>,
        Response = Response<
            impl http_body::Body<Data = bytes::Bytes, Error = BoxError> + Send + use<A, F>,
        >,
        Error = Infallible,
        Future: Send,
    > + Clone
    + use<A, F>,
>
where
    A: Fn(Request<Body>) -> F + Clone + Send + 'static,
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let turn = turn.clone();
    let service = ServiceBuilder::new()
        .map_request(|request: Request<Incoming>| {
            request.map(|body| body.map_err(BoxError::from).boxed())
        })
        .map_future(move |answering| {
            let serving = turn.serve();
            // The turn lasts until the answer's body has been sent.
            TryFutureExt::map_ok(answering, |response: Response<Body>| {
                response.map(|body| body.map_err(move |error| serving.cut_short(error)))
            })
        })
        .service_fn(move |request: Request<Body>| {
            let span = tracing::debug_span!("request", method = %request.method());
            answer(request).map(Ok::<_, Infallible>).instrument(span)
        });
    TowerToHyperService::new(service)
}
