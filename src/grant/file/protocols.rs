//! The keys of an `[[http]]` rule that are for other protocols: `websocket`, `mcp` and `tunnel`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{HttpTable, Reader, fill::Text};
use crate::{
    effect::{McpSubject, Service, ServiceKind},
    grant::{McpRule, Mistake, Route, Spanned},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct McpTable {
    /// The path of the server's endpoint, such as "/mcp".
    path: Text,
    /// Tools whose calls are passed on uncounted, such as "search" or "get_*".
    #[serde(default)]
    read: Vec<Text>,
    /// Tools whose calls are counted and recorded.
    #[serde(default)]
    write: Vec<Text>,
    /// Prompts that may be fetched.
    #[serde(default)]
    prompts: Vec<Text>,
    /// Resources that may be read, such as "file:///docs/**".
    #[serde(default)]
    resources: Vec<Text>,
}

impl Reader<'_> {
    pub(super) fn websockets(&self, paths: &[Text]) -> Result<Vec<Route>, Mistake> {
        let example = "a path, such as \"/v1/stream\" or \"/rooms/*\"";
        self.each(paths, |path| {
            (format!("GET {path}").parse()).map_err(|_| format!("expected {example}"))
        })
    }

    pub(super) fn mcp(&self, table: &McpTable, service: &Service) -> Result<McpRule, Mistake> {
        let path: String = self.fill.parse(&table.path)?;
        let endpoint = (format!("* {path}").parse::<Route>().ok())
            .filter(|route| !path.contains('*') && route.can_match_below(&service.prefix));
        let prefix = &service.prefix;
        let message = format!("expected the endpoint's whole path, such as \"{prefix}/mcp\"");
        let names = |texts, subject| self.each(texts, |text| McpRule::pattern(subject, text));
        Ok(McpRule {
            endpoint: endpoint.ok_or_else(|| Mistake::at(table.path.span(), message))?,
            read: names(&table.read, McpSubject::Tool)?,
            write: names(&table.write, McpSubject::Tool)?,
            prompts: names(&table.prompts, McpSubject::Prompt)?,
            resources: names(&table.resources, McpSubject::Resource)?,
            locations: self.each(&table.resources, McpRule::location)?,
        })
    }

    fn each(
        &self,
        texts: &[Text],
        parse: impl Fn(&str) -> Result<Route, String>,
    ) -> Result<Vec<Route>, Mistake> {
        let filled: Vec<String> = self.fill.patterns(texts, Route::escape)?;
        let parsed = (filled.iter().zip(texts))
            .map(|(filled, text)| parse(filled).map_err(|why| Mistake::at(text.span(), why)));
        parsed.collect()
    }

    /// Nothing in a tunnel is inspected, so it may not lead where something else is.
    pub(super) fn check_tunnel(&self, spanned: &Spanned<HttpTable>) -> Result<(), Mistake> {
        let (table, mistake) = (spanned.get_ref(), |why| Mistake::at(spanned.span(), why));
        let service = match (&table.service, &table.host) {
            (_, Some(host)) if table.tunnel => &Service::undeclared(self.host(host)?),
            (Some(name), _) => {
                let name: String = self.fill.parse(name)?;
                match self.declared.iter().find(|known| *known.name == name) {
                    Some(service) => &**service,
                    None => return Ok(()),
                }
            }
            _ => return Ok(()),
        };
        let name = &service.name;
        match (table.tunnel, service.kind == ServiceKind::Tcp) {
            (false, false) => return Ok(()),
            (false, true) => return Err(mistake(format!("{name} takes only `tunnel = true`"))),
            (true, false) if service.declared => {
                let why = format!("{name} is inspected; a tunnel needs a service of kind \"tcp\"");
                return Err(mistake(why));
            }
            (true, _) => {}
        }
        let routes = [&table.read, &table.write, &table.websocket];
        if table.mcp.is_some() || routes.iter().any(|routes| !routes.is_empty()) {
            let why = "nothing in a tunnel is inspected, so its rule can have no routes or tools";
            return Err(mistake(why.into()));
        }
        let is_tunnelled = |other: &Arc<Service>| {
            let mut rules = self
                .http
                .iter()
                .filter(|rule| rule.service == *other)
                .peekable();
            other.kind == ServiceKind::Tcp
                || rules.peek().is_some() && rules.all(|rule| rule.tunnel)
        };
        let known = self.declared.iter().chain(&self.services);
        let mut inspected = known.filter(|other| !is_tunnelled(other));
        match inspected.find(|other| would_bypass(service, other)) {
            Some(other) => Err(mistake(format!(
                "this tunnel would be a way around the inspection of {}",
                other.name
            ))),
            None => Ok(()),
        }
    }
}

/// Another port of the same host is the operator's to open, by declaring it.
fn would_bypass(tunnel: &Service, inspected: &Service) -> bool {
    let (host, port) = (tunnel.origin.host(), tunnel.origin.port());
    inspected.origins().any(|origin| {
        // Forges take pushes at names such as ssh.github.com too.
        let is_below = inspected.is_forge()
            && (host.strip_suffix(origin.host())).is_some_and(|start| start.ends_with('.'));
        match tunnel.declared {
            true => host == origin.host() && port == origin.port(),
            false => host == origin.host() || is_below,
        }
    })
}
