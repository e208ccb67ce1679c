//! Keeps other sites from reading the page, framing it, or posting to it.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header};

use super::{Site, frame::Problem};
use crate::effect::Origin;

const POLICY: &str = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; \
    base-uri 'none'; frame-ancestors 'none'";

const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // Under `no-referrer` a browser sends our own forms with `Origin: null`.
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) async fn guard(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let mut response = match check(&site.url, &request) {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    for (name, value) in HEADERS {
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
    }
    response
}

fn check(url: &Origin, request: &Request) -> Result<(), Problem> {
    let header = |name: &str| Some(request.headers().get(name)?.to_str().unwrap_or_default());
    // Someone else's name that resolves to us would make their scripts same-origin. No one owns a
    // loopback name, and a forwarded port may have any number.
    let host = header(header::HOST.as_str()).and_then(|host| Origin::parse(url.tls(), host).ok());
    let Some(host) = host.filter(|host| host == url || host.is_loopback() && url.is_loopback())
    else {
        let advice = "The page is not served under this name. Use the address that \
            `effectgate serve` printed, or set `url` under [review].";
        return Err(Problem::new(StatusCode::MISDIRECTED_REQUEST, advice));
    };
    let is_own = header("origin") == Some(&host.to_string())
        && header("sec-fetch-site").is_none_or(|site| site == "same-origin");
    if request.method().is_safe() || is_own {
        return Ok(());
    }
    let message = "This form did not come from the review page, so nothing was done.";
    Err(Problem::new(StatusCode::FORBIDDEN, message))
}
