//! What gRPC, MCP and HTTP/2 add to the start and the end of a request.

use http::{HeaderMap, HeaderValue, Version, header, request::Parts};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, Limited, StreamBody};
use tokio::sync::OwnedSemaphorePermit;

use super::{Broker, payload::Payload, sequence::Exchange, stream::RECHECK, trail::Trail};
use crate::{
    dialect::{Shape, grpc, mcp},
    effect::{Code, Refusal, Target},
    ledger::clock,
    upstream::{Body, BoxError, SendError, cause},
};

impl Exchange<'_> {
    /// Such a server may hold back its head until it has something to say.
    pub fn may_be_a_stream(&self, headers: &HeaderMap) -> bool {
        let wants_events = |kinds: &HeaderValue| kinds.as_bytes().ends_with(b"event-stream");
        matches!(self.trail.shape, Shape::Grpc)
            || headers.get(header::ACCEPT).is_some_and(wants_events)
    }

    pub async fn while_granted<T>(
        &self,
        sending: impl Future<Output = Result<T, SendError>>,
    ) -> Result<T, SendError> {
        let mut sending = std::pin::pin!(sending);
        loop {
            let sent = tokio::time::timeout(RECHECK, &mut sending).await;
            match (sent, self.session.check(clock::now())) {
                (Ok(Ok(answer)), _) => return Ok(answer),
                (Ok(failed), Ok(())) => return failed,
                (Err(_), Ok(())) => {}
                (_, Err(ended)) if matches!(self.trail.shape, Shape::Grpc) => {
                    return Err(SendError::Lost(ended));
                }
                // A 403 would promise that nothing was sent.
                (_, Err(ended)) => {
                    let message = format!("The wait for the answer was given up: {ended}");
                    return Err(SendError::Lost(Refusal::new(Code::UpstreamFailed, message)));
                }
            }
        }
    }

    /// A stream takes a connection to the upstream, so it counts as one of its task's.
    pub fn seat_stream(&self, head: &Parts) -> Result<Option<OwnedSemaphorePermit>, Refusal> {
        if head.version != Version::HTTP_2 {
            return Ok(None);
        }
        let seat = self.session.share.connections.clone().try_acquire_owned();
        seat.map(Some).map_err(|_| {
            let limit = self.broker.limits.connections_per_task;
            let what = "The number of this task's connections and streams";
            Refusal::too_large(what, limit, "connections_per_task")
        })
    }
}

impl Broker {
    /// A refusal that comes before the body is read must still carry the id that is in it.
    pub(super) async fn find_request_id(
        &self,
        head: &Parts,
        payload: &mut Payload,
        trail: &mut Trail,
    ) {
        const MOST_BYTES: usize = 1 << 20;
        let is_mcp = || {
            let (grant, origin) = (&trail.session.as_ref()?.grant, trail.origin.as_ref()?);
            let target = Target::parse(head.uri.path_and_query()?).ok()?;
            let (service, _) = grant.service_for(origin, &target).ok()?;
            Some(grant.speaks_mcp(service, target.path()))
        };
        if is_mcp() == Some(true) {
            let reading = Limited::new(payload.take(), MOST_BYTES).boxed().collect();
            if let Ok(Ok(body)) = tokio::time::timeout(self.limits.header_timeout, reading).await {
                trail.shape = mcp::shape_of(&body.to_bytes());
            }
        }
    }
}

/// A gRPC stream that is cut short says why in its trailers. A reset would not.
pub fn ending_with_status(body: Body) -> Body {
    if body.is_end_stream() {
        return body;
    }
    let frames = futures_util::stream::unfold(Some(body), |body| async {
        let mut body = body?;
        let error = match body.frame().await? {
            Ok(frame) => return Some((Ok::<_, BoxError>(frame), Some(body))),
            Err(error) => error,
        };
        let ending = match cause(&*error).downcast_ref::<Refusal>() {
            Some(refusal) => grpc::refused(refusal, &format!("effectgate: {refusal}")),
            None => grpc::broken(&format!(
                "effectgate: The answer broke off: {}.",
                cause(&*error)
            )),
        };
        Some((Ok(Frame::trailers(ending)), None))
    });
    StreamBody::new(frames).boxed()
}
