//! Normalising: one reading of a request's head, or a refusal.

use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Version, header, request::Parts, uri::PathAndQuery,
};

use super::streams::{WEBSOCKET, names_websocket};
use crate::effect::{Limits, Origin, Refusal, Target, quoted};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub origin: Origin,
    pub target: Target,
    /// End-to-end headers only. The framing of what is sent is worked out afresh.
    pub headers: HeaderMap,
    pub idempotency_key: Option<String>,
}

impl Request {
    /// `tunnel` is the origin that the connection's CONNECT named.
    pub fn normalise(
        parts: Parts,
        tunnel: Option<&Origin>,
        limits: &Limits,
    ) -> Result<Self, Refusal> {
        check_size(&parts, limits)?;
        if tunnel.is_none() && parts.method == Method::CONNECT && parts.version != Version::HTTP_2 {
            return Self::connect(&parts);
        }
        let origin = agreed_origin(&parts, tunnel)?;
        let root = PathAndQuery::from_static("/");
        let target = Target::parse(parts.uri.path_and_query().unwrap_or(&root))?;
        check_method(&parts.method)?;
        let mut headers = parts.headers;
        let may_upgrade = parts.method == Method::GET && parts.version == Version::HTTP_11;
        check_headers(&headers, may_upgrade)?;
        if parts.version == Version::HTTP_2 {
            join_cookies(&mut headers);
        }
        let is_websocket = names_websocket(&headers);
        let takes_trailers = (headers.get(header::TE))
            .is_some_and(|list| list.to_str().is_ok_and(|list| list.contains("trailers")));
        let idempotency_key = take_idempotency_key(&mut headers, limits)?;
        drop_hop_headers(&mut headers, |name| {
            matches!(name, "host" | "content-length" | "expect" | "trailer")
        });
        if is_websocket {
            headers.insert(header::UPGRADE, WEBSOCKET);
        }
        if takes_trailers {
            headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        Ok(Self {
            method: parts.method,
            origin,
            target,
            headers,
            idempotency_key,
        })
    }

    /// Nothing but its target counts: none of it is sent on.
    fn connect(parts: &Parts) -> Result<Self, Refusal> {
        let authority = parts
            .uri
            .authority()
            .map_or("", http::uri::Authority::as_str);
        Ok(Self {
            method: Method::CONNECT,
            origin: Origin::parse(true, authority)
                .map_err(|error| Refusal::ambiguous(format!("{error}.")))?,
            target: Target::from_text("/")?,
            headers: HeaderMap::new(),
            idempotency_key: None,
        })
    }

    pub fn media_type(&self) -> Option<String> {
        media_type(&self.headers)
    }

    pub fn is_get(&self) -> bool {
        matches!(self.method, Method::GET | Method::HEAD)
    }
}

/// The media type of a body in lower case, without parameters.
pub fn media_type(headers: &HeaderMap) -> Option<String> {
    let value = headers.get(header::CONTENT_TYPE)?;
    let value = String::from_utf8_lossy(value.as_bytes());
    Some(
        value
            .split([';', ',', ' ', '\t'])
            .next()?
            .to_ascii_lowercase(),
    )
}

/// Drops the headers that describe one connection (RFC 9110, 7.6.1), and those that `also` names.
pub fn drop_hop_headers(headers: &mut HeaderMap, also: impl Fn(&str) -> bool) {
    let named_by_connection = (headers.get_all(header::CONNECTION).iter())
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|name| !name.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|name| HeaderName::from_bytes(name).ok());
    let is_hop = |name: &str| {
        name.starts_with("proxy-") && name != "proxy-status"
            || matches!(
                name,
                "connection" | "keep-alive" | "te" | "transfer-encoding" | "upgrade"
            )
    };
    let known = headers
        .keys()
        .filter(|name| is_hop(name.as_str()) || also(name.as_str()));
    for name in known
        .cloned()
        .chain(named_by_connection)
        .collect::<Vec<_>>()
    {
        headers.remove(name);
    }
}

fn check_size(parts: &Parts, limits: &Limits) -> Result<(), Refusal> {
    if parts.headers.len() > limits.header_count {
        return Err(Refusal::too_large(
            "The number of headers",
            limits.header_count,
            "header_count",
        ));
    }
    let line = parts
        .uri
        .path_and_query()
        .map_or(0, |target| target.as_str().len());
    let headers = parts
        .headers
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len() + 4);
    if line + headers.sum::<usize>() > limits.header_bytes {
        let limit = format!("{} bytes", limits.header_bytes);
        return Err(Refusal::too_large(
            "The request's head",
            limit,
            "header_bytes",
        ));
    }
    Ok(())
}

/// The CONNECT target, the URL and the `Host` header must all name the same place.
fn agreed_origin(parts: &Parts, tunnel: Option<&Origin>) -> Result<Origin, Refusal> {
    let in_url = parts
        .uri
        .authority()
        .map(|_| Origin::of(&parts.uri))
        .transpose();
    let in_url = in_url.map_err(|error| Refusal::ambiguous(format!("{error}.")))?;
    let origin = match (tunnel, in_url) {
        (Some(tunnel), Some(in_url)) if *tunnel != in_url => {
            return Err(Refusal::ambiguous(format!(
                "This tunnel leads to {tunnel}, not {in_url}."
            )));
        }
        (Some(tunnel), _) => tunnel.clone(),
        (None, Some(in_url)) => in_url,
        (None, None) => {
            return Err(
                Refusal::ambiguous("This is a proxy: send CONNECT, or a full URL.")
                    .next("Set HTTPS_PROXY as `effectgate grant issue` prints it."),
            );
        }
    };
    let mut hosts = parts.headers.get_all(header::HOST).iter();
    match (hosts.next(), hosts.next()) {
        (None, _) if parts.version == Version::HTTP_10 => Ok(origin),
        (None, _) if parts.version == Version::HTTP_2 && parts.uri.authority().is_some() => {
            Ok(origin)
        }
        (Some(host), None) => match String::from_utf8_lossy(host.as_bytes()) {
            host if origin.is_named_by(&host) => Ok(origin),
            host => Err(Refusal::ambiguous(format!(
                "The request is for {origin}, but its Host header says {}.",
                quoted(&host)
            ))),
        },
        _ => Err(Refusal::ambiguous(
            "A request needs exactly one Host header.",
        )),
    }
}

fn check_method(method: &Method) -> Result<(), Refusal> {
    let name = method.as_str();
    if name.len() > 32 || !name.bytes().all(|byte| byte.is_ascii_uppercase()) {
        return Err(Refusal::ambiguous(format!(
            "The method {} is not one word in capitals.",
            quoted(name)
        )));
    }
    // TRACE would reflect the credential, and CONNECT would open a way past inspection.
    if matches!(name, "CONNECT" | "TRACE" | "TRACK") {
        return Err(Refusal::not_granted(format!(
            "No grant allows {name} here."
        )));
    }
    Ok(())
}

/// HTTP/2 sends them apart, and HTTP/1.1 allows only one (RFC 9113, 8.2.3).
fn join_cookies(headers: &mut HeaderMap) {
    let cookies = Vec::from_iter(
        headers
            .get_all(header::COOKIE)
            .iter()
            .map(HeaderValue::as_bytes),
    );
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::try_from(cookies.join(&b"; "[..]))
    {
        headers.insert(header::COOKIE, joined);
    }
}

fn check_headers(headers: &HeaderMap, may_upgrade: bool) -> Result<(), Refusal> {
    for (name, value) in headers {
        let fault = match name.as_str() {
            "transfer-encoding" if !value.as_bytes().eq_ignore_ascii_case(b"chunked") => {
                "must be `chunked`"
            }
            "transfer-encoding" if headers.contains_key(header::CONTENT_LENGTH) => {
                "conflicts with Content-Length"
            }
            "transfer-encoding" | "content-type" | "content-encoding" | "idempotency-key"
                if headers.get_all(name).iter().any(|other| other != value) =>
            {
                "is given twice, with different values"
            }
            "upgrade" if may_upgrade && names_websocket(headers) => continue,
            // A client that offers h2c carries on in HTTP/1.1 when the offer is ignored.
            "upgrade" if value != "h2c" && !value.as_bytes().starts_with(b"TLS/") => {
                let protocol = String::from_utf8_lossy(value.as_bytes());
                let message = format!(
                    "This task may not upgrade a connection to {}.",
                    quoted(&protocol)
                );
                return Err(Refusal::not_granted(message).next("Use plain requests instead."));
            }
            name if name.starts_with('x') && overrides_request_line(name) => {
                "would change the method or path after it was checked"
            }
            _ => continue,
        };
        return Err(Refusal::ambiguous(format!("The header {name} {fault}.")));
    }
    Ok(())
}

fn overrides_request_line(name: &str) -> bool {
    // CGI gateways make no difference between `_` and `-`.
    matches!(
        name.replace('_', "-").as_str(),
        "x-http-method-override"
            | "x-http-method"
            | "x-method-override"
            | "x-original-url"
            | "x-rewrite-url"
    )
}

/// The draft makes the key a quoted string; most clients send it bare. Both mean the same key.
fn take_idempotency_key(
    headers: &mut HeaderMap,
    limits: &Limits,
) -> Result<Option<String>, Refusal> {
    let Some(value) = headers.remove("idempotency-key") else {
        return Ok(None);
    };
    let text = value.to_str().unwrap_or_default();
    let key = text
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .unwrap_or(text);
    if key.is_empty() {
        return Err(Refusal::ambiguous(
            "The Idempotency-Key must be ASCII text, and not empty.",
        ));
    }
    if key.len() > limits.idempotency_key_bytes {
        let limit = format!("{} bytes", limits.idempotency_key_bytes);
        return Err(Refusal::too_large(
            "The Idempotency-Key",
            limit,
            "idempotency_key_bytes",
        ));
    }
    Ok(Some(key.to_owned()))
}
