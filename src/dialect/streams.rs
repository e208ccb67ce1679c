//! Requests that open a WebSocket or an opaque tunnel.

use http::{HeaderMap, HeaderValue, Method, header};

use super::{Audience, Call, Content, Outbound, Request};
use crate::effect::Effect;

pub const WEBSOCKET: HeaderValue = HeaderValue::from_static("websocket");

pub fn names_websocket(headers: &HeaderMap) -> bool {
    (headers.get(header::UPGRADE))
        .is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// `None` for an ordinary request. It is the same for every kind of service.
pub fn classify(request: &Request) -> Option<Call> {
    let asked = || Outbound::as_asked(request, Content::Empty);
    if request.method == Method::CONNECT {
        let outbound = Outbound {
            audience: Audience::Anonymous,
            ..asked()
        };
        return Some(Call::new(Effect::Tunnel, outbound));
    }
    names_websocket(&request.headers).then(|| {
        let path = request.target.path().to_owned();
        let outbound = Outbound {
            headers: Some(handshake(request.headers.clone())),
            ..asked()
        };
        Call::new(Effect::WebSocket { path }, outbound)
    })
}

fn handshake(mut headers: HeaderMap) -> HeaderMap {
    // A secret can't be found in compressed frames.
    headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
    // With the headers of a gRPC call it would go out over HTTP/2, which has no upgrade.
    headers.remove(header::CONTENT_TYPE);
    headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    // Browsers can set no header, so some services take a key as a subprotocol.
    let is_key = |name: &str| {
        ["api-key.", "bearer."]
            .iter()
            .any(|sign| name.contains(sign))
    };
    let offered = headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).iter();
    let offered = offered.flat_map(|list| list.to_str().unwrap_or_default().split(','));
    let kept = Vec::from_iter(offered.map(str::trim).filter(|name| !is_key(name))).join(", ");
    headers.remove(header::SEC_WEBSOCKET_PROTOCOL);
    let kept = HeaderValue::try_from(kept)
        .ok()
        .filter(|kept| !kept.is_empty());
    headers.extend(kept.map(|kept| (header::SEC_WEBSOCKET_PROTOCOL, kept)));
    headers
}
