//! WebSockets and opaque tunnels. They can carry anything, so only a key of their own grants them.

use std::sync::Arc;

use super::{Grant, HttpRule, decide::choose, rules::listed};
use crate::effect::{Origin, Refusal, Service, quoted};

impl Grant {
    pub fn tunnel_to(&self, origin: &Origin) -> Option<&Arc<HttpRule>> {
        (self.http.iter()).find(|rule| rule.tunnel && rule.service.origin == *origin)
    }
}

pub(super) fn websocket<'g>(
    grant: &'g Grant,
    service: &Arc<Service>,
    path: &str,
) -> Result<&'g Arc<HttpRule>, Refusal> {
    let rules = grant.http.iter().filter(|rule| rule.service == *service);
    let chosen = choose(
        rules.clone(),
        (|rule| &rule.websocket, |_| &[]),
        "GET",
        path,
    );
    chosen.map(|chosen| chosen.rule).ok_or_else(|| {
        let granted = rules.clone().flat_map(|rule| &rule.websocket);
        let granted = listed(granted.map(super::Route::path));
        let (path, name) = (quoted(path), &service.name);
        Refusal::not_granted(format!(
            "This task may not open a WebSocket at {path} on {name}. It may at: {granted}."
        ))
        .by(rules.clone().next().map_or("http", |rule| &rule.place))
        .next("Ask the operator to add the path to an [[http]] rule's `websocket`.")
    })
}

pub(super) fn tunnel<'g>(
    grant: &'g Grant,
    service: &Service,
) -> Result<&'g Arc<HttpRule>, Refusal> {
    let rule = grant.tunnel_to(&service.origin);
    rule.ok_or_else(|| grant.host_not_granted(&service.origin))
}
