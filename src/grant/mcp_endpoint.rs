//! Keeps routes and WebSockets, whose messages are not read, away from an MCP server.
//!
//! Servers are often mounted by prefix, so `/mcp/x` and `/mcp.json` may well be `/mcp`.

use super::{Grant, HttpRule, McpRule, Route, route::fold};
use crate::effect::{Effect, Refusal, Service, quoted};

impl Grant {
    /// Whether a server could take `path` for an MCP endpoint. No route grants anything there.
    pub fn speaks_mcp(&self, service: &Service, path: &str) -> bool {
        (self.mcp_servers(service)).any(|(_, mcp)| mcp.endpoint.resembles("", path))
    }

    /// Beside an endpoint, only a route that names the place may carry what could be a message.
    pub(super) fn keep_off_mcp(&self, service: &Service, effect: &Effect) -> Result<(), Refusal> {
        let (method, path) = match effect {
            Effect::Http { method, path } if method == "POST" => ("POST", path),
            Effect::WebSocket { path } => ("GET", path),
            _ => return Ok(()),
        };
        let is_named = |mcp: &McpRule| {
            let names = |route: &Route| route.matches(method, path) && mcp.is_told_from(route);
            let mut rules = self.http.iter().filter(|rule| *rule.service == *service);
            rules.any(|rule| match effect {
                Effect::WebSocket { .. } => rule.websocket.iter().any(names),
                _ => rule.read.iter().chain(&rule.write).any(names),
            })
        };
        let mut servers = self.mcp_servers(service);
        let reached = servers.find(|(_, mcp)| mcp.beyond(path).is_some() && !is_named(mcp));
        let Some((rule, mcp)) = reached else {
            return Ok(());
        };
        let (path, endpoint) = (quoted(path), mcp.endpoint.path());
        Err(Refusal::not_granted(format!(
            "This could reach the MCP server at {endpoint} by way of {path}, past the rules for its tools."
        ))
        .by(format!("{}.mcp.path", rule.place))
        .next(format!("POST MCP messages to {endpoint}. Anything else beside it needs a route that spells out its path.")))
    }

    fn mcp_servers(&self, service: &Service) -> impl Iterator<Item = (&HttpRule, &McpRule)> {
        let rules = (self.http.iter()).filter(|rule| rule.service.name == service.name);
        rules.filter_map(|rule| Some((&**rule, rule.mcp.as_ref()?)))
    }
}

impl McpRule {
    /// Whether `route` spells out a place beside the endpoint, as `/mcp/files/*` does.
    pub(super) fn is_told_from(&self, route: &Route) -> bool {
        let literal = route.path().split('*').next().unwrap_or_default();
        (self.beyond(literal)).is_some_and(|rest| !rest.trim_matches(is_boundary).is_empty())
    }

    /// False only if `route` matches neither the endpoint nor anything beside it.
    pub(super) fn may_be_reached_by(&self, route: &Route) -> bool {
        let (endpoint, pattern) = (fold(self.endpoint.path()), fold(route.path()));
        let (mut names, mut parts) = (endpoint.split('/').peekable(), pattern.split('/'));
        while let Some(name) = names.next() {
            match parts.next() {
                Some("**") => return true,
                Some(part) if part == name || part.contains('*') => {}
                Some(part) if names.peek().is_none() && after(name, part).is_some() => {}
                _ => return false,
            }
        }
        true
    }

    /// What `path` adds to the endpoint, if it is at it, below it, or has only a suffix more.
    fn beyond(&self, path: &str) -> Option<String> {
        after(&fold(self.endpoint.path()), &fold(path)).map(Into::into)
    }
}

fn after<'t>(start: &str, text: &'t str) -> Option<&'t str> {
    let rest = text.strip_prefix(start)?;
    rest.chars().next().is_none_or(is_boundary).then_some(rest)
}

fn is_boundary(character: char) -> bool {
    matches!(character, '/' | '.') || character.is_whitespace()
}
