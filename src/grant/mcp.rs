//! Which tools, prompts and resources of an MCP server a task may use.

use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{
    Grant, HttpRule,
    decide::{Chosen, Routes, choose},
    route::Route,
    rules::listed,
};
use crate::effect::{McpMessage, McpSubject, Refusal, Service, Target, decoded, quoted};

/// Names are matched as paths are, so that their wildcards and their precedence are the same.
#[derive(Debug)]
pub struct McpRule {
    /// The server's endpoint, for any method. It has no wildcard.
    pub endpoint: Route,
    pub read: Vec<Route>,
    pub write: Vec<Route>,
    pub prompts: Vec<Route>,
    pub resources: Vec<Route>,
    /// Each of `resources` up to its query. A URI must fit both, or `a.key?.md` would be a `*.md`.
    pub locations: Vec<Route>,
}

const IN_URI: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'`');
/// A tool's or a prompt's name is one segment.
const IN_NAME_PATTERN: &AsciiSet = &IN_URI.add(b'/').add(b';');
const IN_NAME: &AsciiSet = &IN_NAME_PATTERN.add(b'%');

impl McpRule {
    pub fn pattern(subject: McpSubject, text: &str) -> Result<Route, String> {
        let (escaped, example) = match subject {
            McpSubject::Resource => (IN_URI, "a URI, such as \"file:///docs/**\""),
            _ => (IN_NAME_PATTERN, "a name, such as \"search\" or \"get_*\""),
        };
        if subject == McpSubject::Resource && text.contains('#') {
            return Err("a resource's URI can have no fragment (`#`)".into());
        }
        let route = format!("* /{}", utf8_percent_encode(text, escaped));
        let route = route.parse().ok().filter(|_| !text.is_empty());
        route.ok_or_else(|| format!("expected {example}"))
    }

    pub fn location(text: &str) -> Result<Route, String> {
        Self::pattern(McpSubject::Resource, without_query(text))
    }

    pub fn read_tools(rule: &HttpRule) -> &[Route] {
        rule.mcp.as_ref().map_or(&[], |mcp| &mcp.read)
    }

    pub fn write_tools(rule: &HttpRule) -> &[Route] {
        rule.mcp.as_ref().map_or(&[], |mcp| &mcp.write)
    }

    pub fn prompts(rule: &HttpRule) -> &[Route] {
        rule.mcp.as_ref().map_or(&[], |mcp| &mcp.prompts)
    }

    pub fn resources(rule: &HttpRule) -> &[Route] {
        rule.mcp.as_ref().map_or(&[], |mcp| &mcp.resources)
    }

    /// Whether a lenient server could take one of the message's names for one of this rule's.
    pub(super) fn bears_on(&self, message: &McpMessage) -> bool {
        let lists: [&[Route]; 2] = match message.subject {
            McpSubject::Tool => [&self.read, &self.write],
            McpSubject::Prompt => [&self.prompts, &[]],
            // A query can be reordered and added to, so it tells no two resources apart.
            McpSubject::Resource => [&self.locations, &[]],
            McpSubject::Session | McpSubject::Unknown => return false,
        };
        let fits = |name: &String| {
            let name = match message.subject {
                McpSubject::Resource => without_query(name),
                _ => name,
            };
            let mut spellings = [name, name.trim()].into_iter();
            spellings.any(|name| {
                let (mut routes, path) =
                    (lists.into_iter().flatten(), as_path(message.subject, name));
                path.is_some_and(|path| routes.any(|route| route.resembles("", path.path())))
            })
        };
        self.endpoint.resembles("", &message.path) && message.names.iter().any(fits)
    }

    /// Each resource pattern, with its location.
    pub(super) fn resource_pairs(&self) -> impl Iterator<Item = (&Route, &Route)> {
        self.resources.iter().zip(&self.locations)
    }

    fn has_resource(&self, uri: &Target, location: &Target) -> bool {
        (self.resource_pairs()).any(|(whole, start)| {
            whole.matches("", uri.path()) && start.matches("", location.path())
        })
    }
}

pub(super) fn check<'g>(
    grant: &'g Grant,
    service: &Arc<Service>,
    message: &McpMessage,
) -> Result<Chosen<'g>, Refusal> {
    // Some servers redirect to their endpoint with a final slash, and others without.
    let path = message.path.trim_end_matches('/');
    let is_here = |mcp: &McpRule| mcp.endpoint.path().trim_end_matches('/') == path;
    let rules = (grant.http.iter())
        .filter(|rule| rule.service == *service && rule.mcp.as_ref().is_some_and(is_here));
    let Some(first) = rules.clone().next() else {
        let (path, name) = (quoted(&message.path), &service.name);
        let message = format!("This task may use no MCP server at {path} on {name}.");
        return Err(Refusal::not_granted(message)
            .by("http")
            .next("Spell the path as the grant's `mcp.path` does."));
    };
    let (read, write, keys): (Routes, Routes, _) = match message.subject {
        McpSubject::Session => return Ok(Chosen::read(first)),
        McpSubject::Tool => (
            McpRule::read_tools,
            McpRule::write_tools,
            "`mcp.read` or `mcp.write`",
        ),
        McpSubject::Prompt => (McpRule::prompts, |_| &[], "`mcp.prompts`"),
        McpSubject::Resource => (McpRule::resources, |_| &[], "`mcp.resources`"),
        McpSubject::Unknown => {
            return Err(Refusal::not_granted(format!("No grant allows {message}."))
                .by(&*first.place)
                .next("Use the server's tools, prompts and resources."));
        }
    };
    let refuse = |name: &str| {
        let granted = (rules.clone()).flat_map(|rule| read(rule).iter().chain(write(rule)));
        let granted = listed(granted.map(|route| decoded(&route.path()[1..])));
        let (name, server) = (quoted(name), &service.name);
        Refusal::not_granted(format!(
            "This task may not use {name} on {server}. It may use: {granted}."
        ))
        .by(format!("{}.mcp", first.place))
        .next(format!("Ask the operator to add it to the rule's {keys}."))
    };
    let mut chosen: Option<Chosen<'g>> = None;
    for name in &message.names {
        let path = as_path(message.subject, name).ok_or_else(|| refuse(name))?;
        let location = (message.subject == McpSubject::Resource)
            .then(|| as_path(message.subject, without_query(name)).ok_or_else(|| refuse(name)))
            .transpose()?;
        let fitting = rules.clone().filter(|rule| {
            (rule.mcp.as_ref().zip(location.as_ref()))
                .is_none_or(|(mcp, location)| mcp.has_resource(&path, location))
        });
        let found = choose(fitting, (read, write), "", path.path());
        let found = found.ok_or_else(|| refuse(name))?;
        // A rule's labels and rates would otherwise be dodged by naming another's resource first.
        if (chosen.replace(found)).is_some_and(|other| other.rule.place != found.rule.place) {
            let message = "This message names resources of more than one rule.";
            return Err(Refusal::ambiguous(message).next("Send one message for each."));
        }
    }
    chosen.ok_or_else(|| refuse(""))
}

/// `None` if a server could resolve it to something else, as with a dot segment.
fn as_path(subject: McpSubject, name: &str) -> Option<Target> {
    let escaped = match subject {
        // URL parsers drop tabs, line breaks and a fragment.
        McpSubject::Resource if name.contains(|c: char| c.is_control() || c == '#') => return None,
        McpSubject::Resource => {
            let path = without_query(name).trim_end();
            Target::from_text(&format!("/{}", utf8_percent_encode(path, IN_URI))).ok()?;
            IN_URI
        }
        _ => IN_NAME,
    };
    Target::from_text(&format!("/{}", utf8_percent_encode(name, escaped))).ok()
}

fn without_query(uri: &str) -> &str {
    uri.split_once('?').map_or(uri, |(location, _)| location)
}
