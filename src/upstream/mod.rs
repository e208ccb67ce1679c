//! The way out: resolve, vet the address, dial, verify, and keep connections for reuse.

mod address;
mod connect;
mod dial;
mod fence;
mod json;
mod parent;
mod pool;
mod sender;
mod trust;

use std::{error::Error, io, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, Version, header};
use http_body::Body as _;
use http_body_util::{BodyExt, BodyStream, StreamBody, combinators::BoxBody};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

pub use connect::Destination;
pub use dial::{Network, SystemNetwork};
pub use fence::{Fence, Fenced};
pub use parent::{Authorization, Exception, Parent};
pub use pool::Pooled;
pub use trust::{Trust, pem_of, provider};

use crate::{
    dialect::grpc,
    effect::{Code, Limits, Refusal},
};
use connect::Connector;
use pool::Pool;
use sender::Offer;

pub type BoxError = Box<dyn Error + Send + Sync>;
pub type Body = BoxBody<Bytes, BoxError>;

pub type Stream = Box<dyn Io>;

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

pub fn full(bytes: impl Into<Bytes>) -> Body {
    http_body_util::Full::new(bytes.into())
        .map_err(|never| match never {})
        .boxed()
}

/// A body that breaks off at once.
pub fn failing(error: impl Into<BoxError>) -> Body {
    BodyExt::boxed(StreamBody::new(futures_util::stream::iter([Err(
        error.into()
    )])))
}

/// `start`, then `rest`.
pub fn prefixed(start: Bytes, rest: Body) -> Body {
    if start.is_empty() {
        return rest;
    }
    after(http_body::Frame::data(start), rest)
}

pub fn after(first: http_body::Frame<Bytes>, rest: Body) -> Body {
    let frames = futures_util::stream::iter([Ok(first)]);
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
    root: Uri,
    connector: Connector,
    /// One for each [`Offer`].
    pools: [Arc<Mutex<Pool>>; 2],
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
            root: destination.origin.to_string().parse()?,
            connector: Connector::new(destination, network, limits),
            pools: Default::default(),
        })
    }

    /// Sends `request`, whose URI is a path. A write is never written twice.
    pub async fn send(
        &self,
        mut request: Request<Body>,
        purpose: Purpose,
    ) -> Result<Response<Pooled>, SendError> {
        let idle_for = match purpose {
            Purpose::Read => Pool::KEEP,
            Purpose::Write => Duration::from_millis(500),
        };
        let offer = self.offer(&request);
        let pool = &self.pools[offer as usize];
        let mut reused = pool.lock().take(idle_for);
        loop {
            let is_reused = reused.is_some();
            request
                .headers_mut()
                .insert(header::HOST, self.host.clone());
            let mut sender = match reused.take() {
                Some(sender) => sender,
                None => Box::pin(self.connector.connect(offer))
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
            let mut error = match sender.send(request, &self.root).await {
                Ok(response) => {
                    return Ok(response.map(|body| Pooled::new(body, sender, pool.clone())));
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
            // The next connection may speak the other version.
            let target = request.uri().path_and_query().cloned();
            *request.uri_mut() = target.map(Uri::from).unwrap_or_default();
        }
    }

    /// A connection on which nothing has been said, not even TLS.
    pub async fn stream(&self) -> Result<Stream, Refusal> {
        self.connector.stream().await
    }

    pub fn close_idle_connections(&self) {
        self.pools.iter().for_each(|pool| pool.lock().expire());
    }

    /// The client's own version, as it would be without us. Plain text has no way to negotiate,
    /// so there HTTP/2 is only for gRPC, which speaks nothing else.
    fn offer(&self, request: &Request<Body>) -> Offer {
        let follows = request.version() == Version::HTTP_2 && self.connector.origin().tls();
        match follows || grpc::is_in(request.headers()) {
            true => Offer::Http2,
            false => Offer::Http1,
        }
    }

    fn failure(&self, error: &hyper::Error) -> Refusal {
        let host = String::from_utf8_lossy(self.host.as_bytes());
        let why = match cause(error).downcast_ref::<io::Error>() {
            // The TLS library's own words for this are about its API.
            Some(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                "it closed the connection".into()
            }
            _ => cause(error).to_string(),
        };
        Refusal::new(
            Code::UpstreamFailed,
            format!("{host} gave no answer: {why}."),
        )
    }
}

/// The innermost error, which is the one that names the cause.
pub fn cause<'e>(error: &'e (dyn Error + 'static)) -> &'e (dyn Error + 'static) {
    error.source().map_or(error, cause)
}
