//! Warnings for `[[http]]` rules.

use super::Lint;
use crate::grant::{Grant, HttpRule, Preset, Route, mistake::likeliest};

const SAFE_METHODS: [&str; 6] = ["GET", "HEAD", "OPTIONS", "QUERY", "PROPFIND", "REPORT"];
const CHANGING_METHODS: [&str; 10] = [
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
];

impl Lint<'_> {
    pub(super) fn http(&mut self, rule: &HttpRule, grant: &Grant) {
        let place = &rule.place;
        let routes = [&rule.read, &rule.write, &rule.websocket];
        if routes.iter().all(|routes| routes.is_empty()) && rule.mcp.is_none() && !rule.tunnel {
            let help = "give it routes, such as read = [\"GET /**\"]";
            self.warn(place, "this rule allows no request", help);
        }
        let mut declared = self.declared.iter().filter(|_| !rule.service.declared);
        if let Some(service) = declared.find(|service| service.is_at(&rule.service.origin)) {
            let name = &service.name;
            let help = match Preset::of(service.kind) {
                Some(_) => format!("write use = [\"{name}\"] instead"),
                None if service.is_forge() => {
                    format!("name its repositories in [[repo]], with service = \"{name}\"")
                }
                None => format!("write service = \"{name}\" instead"),
            };
            let message = format!(
                "this is a host of {name}, but `host` gets no credential and none of that service's checks"
            );
            self.warn(&format!("{place}.host"), message, help);
        }
        let peers = grant
            .http
            .iter()
            .filter(|peer| peer.service == rule.service);
        let writes = peers.flat_map(|peer| &peer.write);
        for (index, route) in rule.read.iter().enumerate() {
            let place = format!("{place}.read[{index}]");
            self.route(&place, route);
            let wins =
                |write: &&Route| route.is_within(write) && write.narrowness() >= route.narrowness();
            if let Some(write) = writes.clone().find(wins) {
                let message = format!("this is never a read, since \"{write}\" is a write");
                self.warn(&place, message, "remove one of the two");
            } else if changes_things(route) {
                let message = "this passes requests that change things, uncounted and unrecorded";
                self.warn(
                    &place,
                    message,
                    "move it to `write`, or name only what reads",
                );
            }
        }
        for (index, route) in rule.write.iter().enumerate() {
            let place = format!("{place}.write[{index}]");
            self.route(&place, route);
            if route.method().is_none() {
                let message = "this allows every method, DELETE too";
                self.warn(&place, message, "name the methods that the task needs");
            }
        }
    }

    fn route(&mut self, place: &str, route: &Route) {
        let known = || SAFE_METHODS.iter().chain(&CHANGING_METHODS);
        if let Some(method) = (route.method()).filter(|own| known().all(|known| known != own)) {
            let help = match likeliest(method, known()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => "write a method such as GET or POST, or `*` for any".into(),
            };
            self.warn(place, format!("{method} is not a usual HTTP method"), help);
        }
        let mut segments = route.path().split('/');
        if let Some(name) = segments.find(|segment| segment.starts_with(['{', ':', '<'])) {
            let message = format!("`{}` matches only that very text", name.escape_debug());
            self.warn(place, message, "write `*` for any one segment");
        }
    }
}

/// A POST to a named route can be a search. One to all routes below a path can't be known to be.
fn changes_things(route: &Route) -> bool {
    route.method().is_none_or(|method| match method {
        "POST" => route.path().ends_with('*'),
        other => CHANGING_METHODS.contains(&other),
    })
}
