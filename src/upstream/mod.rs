//! The way out: resolve, vet the address, dial, verify, and keep connections for reuse.

mod address;
mod connect;
mod pool;
mod trust;

use std::{error::Error, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use http_body::Body as _;
use http_body_util::{BodyExt, BodyStream, StreamBody, combinators::BoxBody};
use parking_lot::Mutex;

pub use connect::{Destination, Network, SystemNetwork};
pub use pool::Pooled;
pub use trust::{Trust, provider};

use crate::effect::{Code, Limits, Refusal};
use connect::Connector;
use pool::Pool;

pub type BoxError = Box<dyn Error + Send + Sync>;
pub type Body = BoxBody<Bytes, BoxError>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    http_body_util::Full::new(bytes.into())
        .map_err(|never| match never {})
        .boxed()
}

/// `start`, then `rest`.
pub fn prefixed(start: Bytes, rest: Body) -> Body {
    if start.is_empty() {
        return rest;
    }
    let frames = futures_util::stream::iter([Ok(http_body::Frame::data(start))]);
    BodyExt::boxed(StreamBody::new(futures_util::StreamExt::chain(
        frames,
        BodyStream::new(rest),
    )))
}

/// Why there is no answer, and whether the request may have arrived all the same.
#[derive(Debug)]
pub enum SendError {
    /// No byte of it was written.
    Unsent(Refusal),
    Lost(Refusal),
}

impl From<SendError> for Refusal {
    fn from(error: SendError) -> Self {
        let (SendError::Unsent(refusal) | SendError::Lost(refusal)) = error;
        refusal
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Read,
    /// A connection that the peer closes as it is reused looks just like a lost answer, so a write
    /// takes only one that is new or was just in use.
    Write,
}

/// One origin, and the connections to it that all tasks share.
pub struct Upstream {
    host: HeaderValue,
    connector: Connector,
    pool: Arc<Mutex<Pool>>,
}

impl Upstream {
    pub fn new(
        destination: Destination,
        network: Arc<dyn Network>,
        limits: &Limits,
    ) -> Result<Self, BoxError> {
        let host = destination.origin.authority().to_string().try_into()?;
        Ok(Self {
            host,
            connector: Connector::new(destination, network, limits)?,
            pool: Arc::default(),
        })
    }

    /// Sends `request`, whose URI is a path. A write is never written twice.
    pub async fn send(
        &self,
        mut request: Request<Body>,
        purpose: Purpose,
    ) -> Result<Response<Pooled>, SendError> {
        request
            .headers_mut()
            .insert(header::HOST, self.host.clone());
        let idle_for = match purpose {
            Purpose::Read => Pool::KEEP,
            Purpose::Write => Duration::from_millis(500),
        };
        let mut reused = self.pool.lock().take(idle_for);
        loop {
            let is_reused = reused.is_some();
            let mut sender = match reused.take() {
                Some(sender) => sender,
                None => Box::pin(self.connector.connect())
                    .await
                    .map_err(SendError::Unsent)?,
            };
            let repeatable =
                is_reused && purpose == Purpose::Read && request.body().is_end_stream();
            let spare = repeatable.then(|| {
                (
                    request.method().clone(),
                    request.uri().clone(),
                    request.headers().clone(),
                )
            });
            let mut error = match sender.try_send_request(request).await {
                Ok(response) => {
                    return Ok(response.map(|body| Pooled::new(body, sender, self.pool.clone())));
                }
                Err(error) => error,
            };
            request = match (error.take_message(), spare) {
                (Some(unsent), _) if is_reused => unsent,
                (Some(_), _) => return Err(SendError::Unsent(self.failure(&error.into_error()))),
                (None, Some((method, uri, headers))) => {
                    let mut again = Request::new(Body::default());
                    (*again.method_mut(), *again.uri_mut(), *again.headers_mut()) =
                        (method, uri, headers);
                    again
                }
                (None, None) => return Err(SendError::Lost(self.failure(&error.into_error()))),
            };
        }
    }

    pub fn close_idle_connections(&self) {
        self.pool.lock().expire();
    }

    fn failure(&self, error: &hyper::Error) -> Refusal {
        let host = String::from_utf8_lossy(self.host.as_bytes());
        Refusal::new(
            Code::UpstreamFailed,
            format!("{host} gave no answer: {}.", cause(error)),
        )
    }
}

/// The innermost error, which is the one that names the cause.
pub fn cause<'e>(error: &'e (dyn Error + 'static)) -> &'e (dyn Error + 'static) {
    error.source().map_or(error, cause)
}
