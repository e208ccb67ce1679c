//! HTTP on a client's stream, in whichever version the client speaks.

use std::{convert::Infallible, io, pin::pin, sync::Arc};

use futures_util::FutureExt;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    upgrade::OnUpgrade,
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio_rustls::server::TlsStream;
use tower::ServiceBuilder;
use tracing::Instrument;

use super::{
    Proxy,
    watched::{Turn, Watched},
};
use crate::{
    broker::{Relay, stall},
    upstream::{Body, BoxError, Io},
};

/// An upload that waits for its upstream holds this much, and a sixteenth of its connection's window.
const STREAM_WINDOW: u32 = 256 * 1024;

/// A stream on which no request has been read yet.
pub(super) trait Client: Io {
    fn speaks_http2(&mut self) -> impl Future<Output = io::Result<bool>> + Send;
}

impl Client for Watched {
    async fn speaks_http2(&mut self) -> io::Result<bool> {
        self.starts_with(b"PRI ").await
    }
}

impl Client for TlsStream<Watched> {
    async fn speaks_http2(&mut self) -> io::Result<bool> {
        Ok(self.get_ref().1.alpn_protocol() == Some(b"h2"))
    }
}

impl<C: Client> Client for Box<C> {
    async fn speaks_http2(&mut self) -> io::Result<bool> {
        C::speaks_http2(self).await
    }
}

impl Proxy {
    /// Serves requests until the connection ends. Each way in brings its own `answer`.
    ///
    /// All but HTTP/1.1 is boxed, so that its connections do not pay for the others' size.
    pub(super) async fn serve_http<F: Future<Output = Response<Body>> + Send + 'static>(
        &self,
        mut stream: impl Client,
        turn: &Arc<Turn>,
        answer: impl Fn(Request<Body>) -> F + Clone + Send + 'static,
    ) -> Result<(), BoxError> {
        if stream.speaks_http2().await? {
            return Box::pin(self.serve_http2(stream, turn, answer)).await;
        }
        self.serve_http1(stream, turn, answer).await
    }

    pub(super) async fn serve_http1<F: Future<Output = Response<Body>> + Send + 'static>(
        &self,
        stream: impl Io,
        turn: &Arc<Turn>,
        answer: impl Fn(Request<Body>) -> F + Clone + Send + 'static,
    ) -> Result<(), BoxError> {
        let limits = self.broker.limits();
        // hyper's own limits sit above ours, so that a head just past ours is told which it crossed.
        let connection = http1::Builder::new()
            .max_headers(limits.header_count * 2)
            .max_buf_size((limits.header_bytes * 2).max(128 * 1024))
            .header_read_timeout(None)
            .serve_connection(TokioIo::new(stream), stack(turn, answer.clone()))
            .with_upgrades();
        (self
            .closing
            .attend(pin!(connection), |it| it.graceful_shutdown()))
        .await?;
        // `answer` holds the connection's place among its task's, and is kept until the relay ends.
        if let Some(handover) = turn.take_handover() {
            let _serving = turn.serve();
            let (relay, upgrade) = *handover;
            Box::pin(async { Ok::<_, BoxError>(relay.run(TokioIo::new(upgrade.await?)).await?) })
                .await?;
        }
        Ok(())
    }

    async fn serve_http2<F: Future<Output = Response<Body>> + Send + 'static>(
        &self,
        stream: impl Io,
        turn: &Arc<Turn>,
        answer: impl Fn(Request<Body>) -> F + Clone + Send + 'static,
    ) -> Result<(), BoxError> {
        let limits = self.broker.limits();
        turn.multiplex();
        // hyper leaves the body out of an answer to HEAD only in HTTP/1.
        let answer = move |request: Request<Body>| {
            let is_head = request.method() == Method::HEAD;
            let bare = move |body| if is_head { Body::default() } else { body };
            answer(request).map(move |response| response.map(bare))
        };
        // Each field counts 32 bytes beside its text (RFC 9113, 6.5.2).
        let most_head = 2 * (limits.header_bytes + 32 * limits.header_count);
        let connection = http2::Builder::new(Streams)
            .max_concurrent_streams(limits.streams_per_connection as u32)
            .max_header_list_size(most_head as u32)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(16 * STREAM_WINDOW)
            .timer(TokioTimer::new())
            .keep_alive_interval(limits.idle_stream_timeout)
            .keep_alive_timeout(limits.idle_stream_timeout)
            .serve_connection(TokioIo::new(stream), stack(turn, answer));
        (self
            .closing
            .attend(pin!(connection), |it| it.graceful_shutdown()))
        .await
    }
}

/// Gives each HTTP/2 stream a task. Dropping one resets the stream.
#[derive(Clone)]
struct Streams;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        tokio::spawn(stall::until_lapsed(stream));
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
        .service_fn(move |request: Request<Body>| {
            let span = tracing::debug_span!("request", method = %request.method());
            let (serving, upgrade) = (
                turn.serve(),
                request.extensions().get::<OnUpgrade>().cloned(),
            );
            let answering = answer(request).map(|response| {
                if let Some(upgrade) = upgrade
                    && let Some(relay) = Relay::of(&response)
                {
                    serving.hand_over(relay, upgrade);
                }
                // The turn lasts until the answer's body has been sent.
                Ok(response.map(|body| body.map_err(move |error| serving.cut_short(error))))
            });
            answering.instrument(span)
        });
    TowerToHyperService::new(service)
}
