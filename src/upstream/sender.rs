//! One connection, in either version of HTTP.
//!
//! An HTTP/2 connection too carries one request at a time. Tasks share the pool, and on a shared
//! connection one that stops reading would use up the others' window, and a GOAWAY would leave
//! every write on it unknown.

use http::{Request, Response, Uri, header};
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::{
    body::Incoming,
    client::conn::{TrySendError, http1, http2},
    rt::Executor,
};
use tokio::task::AbortHandle;
use tokio_util::sync::CancellationToken;

use super::Body;

/// What a new connection is asked to speak. Over TLS the server may still choose HTTP/1.1.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Offer {
    Http1,
    Http2,
}

/// Each with the means to stop the tasks that drive its connection.
pub enum Sender {
    Http1(http1::SendRequest<Body>, AbortHandle),
    Http2(http2::SendRequest<Body>, Tasks),
}

#[derive(Clone, Default)]
pub struct Tasks(CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

impl Sender {
    /// `root` is the origin's URL. The request comes back in the error only if none of it was written.
    pub async fn send(
        &mut self,
        mut request: Request<Body>,
        root: &Uri,
    ) -> Result<Response<Incoming>, TrySendError<Request<Body>>> {
        match self {
            Self::Http1(sender, _) => {
                *request.version_mut() = http::Version::HTTP_11;
                sender.try_send_request(request).await
            }
            Self::Http2(sender, _) => Box::pin(sender.try_send_request(http2(request, root))).await,
        }
    }

    /// Dropping it is not enough while a request's body waits for an upstream that does not read.
    pub fn hang_up(&self) {
        match self {
            Self::Http1(_, task) => task.abort(),
            Self::Http2(_, tasks) => tasks.0.cancel(),
        }
    }

    pub fn is_ready(&self) -> bool {
        match self {
            Self::Http1(sender, _) => sender.is_ready(),
            Self::Http2(sender, _) => sender.is_ready(),
        }
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender, _) => sender.is_closed(),
            Self::Http2(sender, _) => sender.is_closed(),
        }
    }

    pub async fn ready(&mut self) -> hyper::Result<()> {
        match self {
            Self::Http1(sender, _) => sender.ready().await,
            Self::Http2(sender, _) => sender.ready().await,
        }
    }
}

fn http2(mut request: Request<Body>, root: &Uri) -> Request<Body> {
    let mut url = root.clone().into_parts();
    url.path_and_query = request.uri().path_and_query().cloned();
    *request.uri_mut() = Uri::from_parts(url).unwrap_or_default();
    *request.version_mut() = http::Version::HTTP_2;
    request.headers_mut().remove(header::HOST);
    // A request's trailers are headers that nothing has checked.
    let data_only = |frame: Frame<_>| Frame::data(frame.into_data().unwrap_or_default());
    request.map(|body| body.map_frame(data_only).boxed())
}
