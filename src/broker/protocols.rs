//! What gRPC, MCP and HTTP/2 add to the start and the end of a request.

use http::{Version, request::Parts};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, Limited, StreamBody};
use tokio::sync::OwnedSemaphorePermit;

use super::{Broker, payload::Payload, sequence::Exchange, trail::Trail};
use crate::{
    dialect::{grpc, mcp},
    effect::{Refusal, Target},
    upstream::{Body, BoxError, cause},
};

impl Exchange<'_> {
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
